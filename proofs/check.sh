#!/usr/bin/env bash
# Build the Lean proofs, audit their axioms, and check the names that docs/proofs.md cites.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

if ! command -v lake >/dev/null; then
    cat >&2 <<'MESSAGE'
The proofs need Lean 4.33, but `lake` is not on the PATH. Get it from conda-forge:

    micromamba create -y -p "$HOME/lean" -c conda-forge lean4=4.33
    export PATH="$HOME/lean/bin:$PATH"

Or install elan (https://github.com/leanprover/elan), which follows proofs/lean-toolchain.
MESSAGE
    exit 1
fi

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Audit every proof file, together with the Lean text given as the argument.
audit() {
    {
        find ReRoute -name '*.lean' | sort | sed 's|/|.|g; s|\.lean$||; s|^|import |'
        cat Audit.lean
        printf '%s\n#audit\n' "$1"
    } | lake env lean --stdin
}

lake build

# The page sets Lean names, and nothing else, in bold code.
cited=$(grep -oE '\*\*`[^`]+`\*\*' ../docs/proofs.md | tr -d '*`') ||
    fail "Expected Lean names in docs/proofs.md, and found none."

report=.lake/axioms.txt
audit "$(sed 's|^|#guard_msgs (drop info) in #check ReRoute.|' <<<"$cited")" >"$report" ||
    fail "$(grep 'error' "$report")" "The audit failed: see proofs/$report."

# A check that cannot fail proves nothing, so the audit must reject each of these.
planted=$(audit '
theorem planted_sorry : False := sorry
theorem planted_native : 2 ^ 10 = 1024 := by native_decide
axiom planted_axiom : False') && fail "The audit accepted planted faults."
for fault in planted_sorry planted_native planted_axiom; do
    grep -q "error: $fault rests on" <<<"$planted" || fail "The audit missed $fault."
done

echo "$(tail -n 1 "$report") None needs an axiom beyond Lean's three: see proofs/$report."

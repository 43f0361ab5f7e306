import Lean

/-!
# The axiom audit

`check.sh` puts an import of every proof file before this text and `#audit` after it, so a new file
or theorem cannot be left out.
-/

open Lean Elab Command

/-- Lean's own three axioms. `sorry` and `native_decide` each show up as a further one. -/
def standardAxioms : List Name := [``propext, ``Classical.choice, ``Quot.sound]

/-- Run `#print axioms` on every theorem of the project, and fail on any declaration, theorem or
not, that is or uses an axiom beyond the standard three. -/
elab "#audit" : command => do
  let env ← getEnv
  let imported := (env.header.moduleNames.zip env.header.moduleData).flatMap fun (name, data) =>
    if name.getRoot == `ReRoute then data.constNames else #[]
  let declaredHere := env.constants.map₂.toArray.map (·.1)
  let mut theorems : Nat := 0
  for name in imported ++ declaredHere do
    -- Lemmas that tactics generate have no place in the source: check them, but do not list them.
    if (← getConstInfo name).isTheorem && (← findDeclarationRanges? name).isSome then
      elabCommand (← `(#print axioms $(mkCIdent name)))
      theorems := theorems + 1
    let extra := (← collectAxioms name).filter (· ∉ standardAxioms)
    unless extra.isEmpty do
      logError m!"{name} rests on {extra}, but only {standardAxioms} are allowed"
  if theorems == 0 then
    throwError "found no theorem to audit"
  logInfo m!"Audited {theorems} theorems."

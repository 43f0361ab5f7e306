"""Run every example on the published seeds, and write the figures that the docs quote. It takes six minutes."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)  # The examples' settings were chosen on seeds from 100 up.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds the solar measurements")
    cases = {
        "reactor": ["reactor"],
        "reactor_scatter_0.02": ["reactor", "--scatter", "0.02"],
        "glucose": ["glucose"],
        "solar": ["solar", parser.parse_args().data],
    }
    results: dict[str, list[object]] = {case: [] for case in cases}
    for case, (name, *options) in cases.items():
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as out:
                script = ROOT / "examples" / f"{name}.py"
                subprocess.run(
                    [sys.executable, script, *options, "--seed", str(seed), "--out", out], check=True
                )
                results[case].append(json.loads(Path(out, "scores.json").read_text()))
                if case == name and seed == SEEDS[0]:
                    shutil.copy(Path(out, f"example-{name}.png"), ROOT / "docs" / "images")
    (ROOT / "benchmarks" / "results" / "examples.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

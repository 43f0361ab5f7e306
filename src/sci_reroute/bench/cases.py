"""What-if cases with a known answer, each a folder with `job.yaml`, `train.csv` and `truth.csv`.

Each is trained as `reroute run` trains it, and scored as `reroute score` scores it. Where `factual.csv` pairs with
the truth, the true effect is known, and the interval is scored too.
"""

import json
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sci_reroute as rr
from sci_reroute.bench.intervals import score_interval
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.finished import MODELS
from sci_reroute.jobs.origin import read_job
from sci_reroute.jobs.running import run_job
from sci_reroute.jobs.schema import Source
from sci_reroute.jobs.scoring import score_run

VERSION = 1
HORIZON = 10  # Of the dynamic cases. All else is the default.
ARMS = ("rerouted", "baseline", "ridge")

Row = dict[str, Any]


def run(folder: Path, out: Path, seeds: Sequence[int], say: Callable[[str], None]) -> None:
    """The results go under the folder's name. Those that `out` holds for other folders stay."""
    cases = sorted(path.parent for path in folder.glob("*/job.yaml") if path.with_name("truth.csv").exists())
    if not cases:
        raise ReRouteError(f"Expected folders with job.yaml and truth.csv in {folder}, found none.")
    results, rows = _read(out), []
    for case in cases:
        say(f"Running {case.name}...")
        rows += [score_case(case, seed) for seed in seeds]
    table = summarise(rows)
    results["sets"][folder.resolve().name] = {"summary": headline(table), "runs": rows}
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, json.dumps(results, indent=1).encode() + b"\n")
    say(table.to_string(float_format="{:.3g}".format, na_rep=""))
    for name, value in headline(table).items():
        say(f"{name}: {value:.3g}")


def score_case(case: Path, seed: int) -> Row:
    job, origin = read_job(case / "job.yaml")
    dynamic = bool(set(job.emulator.inputs) & set(job.emulator.outputs))
    training = job.training.model_copy(update={"seed": seed, "horizon": HORIZON if dynamic else 1})
    with tempfile.TemporaryDirectory() as temporary:
        folder, began = Path(temporary) / "run", time.process_time()
        run_job(job.model_copy(update={"training": training}), origin, folder, keep_data=True)
        row: Row = {"case": case.name, "seed": seed, "processor seconds": time.process_time() - began}
        scores = score_run(folder, Source(path=[str((case / "truth.csv").resolve())]))["models"]
        model = rr.load(folder / MODELS / "rerouted")
    row |= {arm: scores[arm]["error"] for arm in ARMS}
    if (case / "factual.csv").exists():
        factual, truth = (rr.open_trajectories(case / f"{name}.csv") for name in ("factual", "truth"))
        answer = rr.what_if(model, factual, {name: truth[name] for name in model.rerouted}, progress=False)
        row |= score_interval(answer, truth - factual)
        row["varies on its own"] = all(tie is None for tie in model.record["trust"]["ties"].values())
    return {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}


def summarise(rows: list[Row]) -> pd.DataFrame:
    """Means over the seeds. A model that blew up has an infinite error."""
    table = pd.DataFrame(rows).astype(dict.fromkeys(ARMS, float)).fillna(dict.fromkeys(ARMS, math.inf))
    means = table.drop(columns="seed").groupby("case").mean(numeric_only=True)
    return means.assign(**{f"over {arm}": means["rerouted"] / means[arm] for arm in ARMS[1:]})


def headline(table: pd.DataFrame) -> dict[str, float]:
    found = {}
    for arm in ARMS[1:]:
        found[f"geometric mean over {arm}"] = float(np.exp(np.log(table[f"over {arm}"]).mean()))
        found[f"worst over {arm}"] = float(table[f"over {arm}"].max())
    return {name: float(f"{value:.4g}") for name, value in found.items()}


def _read(out: Path) -> dict[str, Any]:
    empty = {"benchmark": "cases", "version": VERSION, "sets": {}}
    try:
        results = json.loads(out.read_bytes()) if out.exists() else empty
    except (OSError, ValueError):
        results = None
    if not isinstance(results, dict) or results | {"sets": {}} != empty:
        raise ReRouteError(
            f"Expected {out} to be new or to hold this benchmark's results, found something else."
        )
    return results

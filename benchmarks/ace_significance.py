"""How often weather alone gives a significant cell, and what the diagnostics add to a rollout.

    python benchmarks/ace_significance.py

Twelve members of the demo's emulator start from one state, perturbed by 0.1 K, and run for 240 days under the
same CO2. Random pairs of disjoint sets of them are then tested as a what-if's two arms would be, for each of
its variables. It takes about ten minutes of one core, and writes benchmarks/results/ace-significance.json.
"""

import json
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr

from sci_reroute import ace
from sci_reroute.ace.analysis import Analysis
from sci_reroute.climate.comparison import GLOBE, Comparison
from sci_reroute.climate.extremes import Extremes
from sci_reroute.systems.climate import demo

MEMBERS, DAYS, SPIN_UP_DAYS, PAIRS = 12, 240, 30, 25


def false_discoveries(model, forcing, initial, folder: Path) -> list[dict]:
    random = np.random.default_rng(0)
    members = initial.isel(time=[0] * MEMBERS)
    for name in (f"air_temperature_{layer}" for layer in range(8)):
        members[name] = members[name] + 0.1 * random.standard_normal(members[name].shape, np.float32)
    answers = ace.what_if(
        model, forcing, folder, initial=members, steps=4 * DAYS, mean=120, report=False, progress=False
    )
    run, rows = answers["rerouted"].factual.compute().drop_vars("init_time"), []
    for size, days in ((1, DAYS), (3, 90), (3, DAYS), (6, 90), (6, DAYS)):
        maps, means = [], []
        for _ in range(PAIRS):
            sets = random.permutation(MEMBERS)[: 2 * size].reshape(2, size)
            arms = (run.isel(trajectory=each, time=slice(days // 30)) for each in sets)
            pair = Comparison(*arms, spin_up_days=SPIN_UP_DAYS)
            maps += [pair.maps(name).effect.significant.any() for name in pair.names]
            means += [pair.mean(pair.means(name).series[GLOBE]).significant for name in pair.names]
        rows.append({"members": size, "days": days, "maps": len(maps)})
        rows[-1] |= {"with_a_significant_cell": np.mean(maps), "significant_global_means": np.mean(means)}
    return rows


def cost(model, forcing, initial, folder: Path) -> dict:
    """CPU seconds in the demo's what-if, with one model: three starts of 90 days, in two arms."""
    seconds = dict.fromkeys(("analysis", "report", "extremes"), 0.0)

    def timed(owner, method, part):
        original = getattr(owner, method)

        def call(*arguments):
            began, result = time.process_time(), original(*arguments)
            seconds[part] += time.process_time() - began
            return result

        return mock.patch.object(owner, method, call)

    asked = {
        "co2": "4x",
        "extremes": ["air_temperature_7"],
        "thresholds": ["PRATEsfc>20mm/day"],
        "progress": False,
    }
    with (
        timed(Analysis, "write", "analysis"),
        timed(Analysis, "_write_report", "report"),
        timed(Extremes, "__call__", "extremes"),
    ):
        began = time.process_time()
        ace.what_if(model, forcing, folder, initial=initial, steps=360, **asked)
    seconds["rollout"] = time.process_time() - began - seconds["analysis"] - seconds["extremes"]
    seconds["analysis"] -= seconds["report"]
    return {name: round(value, 2) for name, value in seconds.items()}


if __name__ == "__main__":
    case = (
        ace.load(demo.FILES / "ours.tar"),
        *demo.forcing_and_starts(xr.load_dataset(demo.FILES / "world.nc")),
    )
    with tempfile.TemporaryDirectory() as scratch:
        results = {"cpu_seconds": cost(*case, Path(scratch, "cost"))}
        print(results, flush=True)
        results["no_effect"] = false_discoveries(*case, Path(scratch, "members"))
    print(text := json.dumps(results, indent=1))
    (Path(__file__).parent / "results" / "ace-significance.json").write_text(text + "\n")

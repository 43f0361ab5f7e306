"""Run the arms on the scenarios, and gather every published figure."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sci_reroute import ace
from sci_reroute.bench.climate import figures, scoring
from sci_reroute.bench.climate.benchmark import Benchmark
from sci_reroute.bench.climate.protocol import ARMS, BASELINE, OURS
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError
from sci_reroute.systems.climate.variables import OUTPUTS

VERSION = 1
HEADLINE = ("abrupt_4x", "random_co2", "amip", "sst_plus_4k")
FLOOR = "noise_floor"


def choose_arms(names: Sequence[str]) -> list[str]:
    """By default all. The baseline and "ours" are always among them, since they make the headline."""
    if unknown := [name for name in names if name not in ARMS]:
        raise ReRouteError(f"Expected each arm to be one of {list(ARMS)}, found {unknown[0]!r}.")
    return [name for name in ARMS if not names or name in (*names, BASELINE, OURS)]


def develop(benchmark: Benchmark, names: Sequence[str]) -> dict[str, Any]:
    """The scores on the development scenarios, which are the only ones to choose settings by."""
    scenarios = benchmark.experiments.development()
    arms, stds = benchmark.arms(names, scenarios), _stds(benchmark)
    return {
        scenario: scoring.score({name: arms[name][scenario] for name in names}, truth, stds, BASELINE)
        for scenario, truth in benchmark.truth(scenarios).items()
    }


def publish(
    benchmark: Benchmark, names: Sequence[str], chosen: Sequence[str], out: Path, images: Path
) -> dict[str, Any]:
    """Score the chosen held-out scenarios, or else all, and write the results and their figures."""
    held_out = benchmark.experiments.held_out()
    if unknown := [name for name in chosen if name not in held_out]:
        raise ReRouteError(f"Expected each scenario to be one of {list(held_out)}, found {unknown[0]!r}.")
    held_out = {name: runs for name, runs in held_out.items() if not chosen or name in chosen}
    arms, stds, truth = benchmark.arms(names, held_out), _stds(benchmark), benchmark.truth(held_out)
    twins = benchmark.truth(
        {name: runs for name, runs in benchmark.experiments.twins().items() if name in held_out}
    )
    scenarios = {
        scenario: scoring.score(
            {name: arms[name][scenario] for name in names}, truth[scenario], stds, BASELINE
        )
        for scenario in held_out
    }
    for scenario, twin in twins.items():
        scenarios[scenario] |= scoring.score({FLOOR: twin}, truth[scenario], stds, BASELINE)
    results = {
        "version": VERSION,
        "headline": {scenario: _reduction(scenarios.get(scenario, {}).get(OURS)) for scenario in HEADLINE},
        "random_co2_excess_removed": _excess_removed(scenarios),
        "lowest_layer_warming_kelvin": {
            name: {
                scenario: _rounded(scoring.warming(runs[scenario]))
                for scenario in ("amip", "fixed_co2")
                if scenario in runs
            }
            for name, runs in ({"gcm": truth} | arms).items()
        },
        "gains": {name: benchmark.model(name).gains for name in names if ARMS[name].calibrate},
        "scenarios": scenarios,
        "compute": benchmark.compute(names),
        "size": dataclasses.asdict(benchmark.size),
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, json.dumps(results, indent=1).encode() + b"\n")
    figures.draw_all(scenarios, truth, arms, benchmark.experiments.season_days, images)
    return results


def _stds(benchmark: Benchmark) -> dict[str, float]:
    stds: Any = ace.load(benchmark.pretrain()).stds
    return {name: stds[name] for name in OUTPUTS}


def _reduction(arm: Any) -> float | None:
    return arm["reduction"]["member_wise"]["value"] if arm and "reduction" in arm else None


def _excess_removed(scenarios: dict[str, Any]) -> float | None:
    """Of the baseline's error under random CO2 beyond its error under AMIP, the share that ours lacks."""
    wanted = (("random_co2", BASELINE), ("random_co2", OURS), ("amip", BASELINE))
    found = [scenarios.get(scenario, {}).get(arm) for scenario, arm in wanted]
    if not all(found):
        return None
    baseline, ours, unshifted = (each["member_wise"]["value"] for each in found)
    return _rounded((baseline - ours) / (baseline - unshifted)) if baseline > unshifted else None


def _rounded(value: float) -> float | None:
    return round(value, 4) if math.isfinite(value) else None

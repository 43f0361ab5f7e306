"""Run the arms on the scenarios, and gather every published figure."""

import dataclasses
import importlib.util
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from sci_reroute import ace
from sci_reroute.bench.climate import figures, responses, scoring
from sci_reroute.bench.climate.benchmark import Benchmark, Scenarios
from sci_reroute.bench.climate.experiments import TWIN
from sci_reroute.bench.climate.protocol import ARMS, BASELINE, CONTROLLED, DETERMINISTIC, OURS
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError
from sci_reroute.systems.climate.variables import OUTPUTS, SURFACE

VERSION = 2
HEADLINE = ("abrupt_4x", "abrupt_4x_slab", "random_co2", "amip", "sst_plus_4k")
FLOOR = "noise_floor"
TRAINING_PASSES = 3  # A backward pass costs two forward ones.


def choose_arms(names: Sequence[str]) -> list[str]:
    """By default all that can run here. The baseline and "ours" are always among them: they make the headline."""
    if unknown := [name for name in names if name not in ARMS]:
        raise ReRouteError(f"Expected each arm to be one of {list(ARMS)}, found {unknown[0]!r}.")
    names = names or [name for name in ARMS if name != "rrtmg" or importlib.util.find_spec("climt")]
    wanted = {*names, *(ARMS[name].baseline for name in names), BASELINE, OURS}
    return [name for name in ARMS if name in wanted]


def develop(benchmark: Benchmark, names: Sequence[str]) -> dict[str, Any]:
    """The scores on the development scenarios, which are the only ones to choose settings by."""
    scenarios = benchmark.experiments.development()
    return _scores(benchmark, benchmark.arms(dict.fromkeys(names, scenarios)), benchmark.truth(scenarios))


def publish(
    benchmark: Benchmark, names: Sequence[str], chosen: Sequence[str], out: Path, images: Path
) -> dict[str, Any]:
    """Score the chosen held-out scenarios, or else all and the diagnostics, and write the results and figures."""
    held_out = benchmark.experiments.held_out()
    if unknown := [name for name in chosen if name not in held_out]:
        raise ReRouteError(f"Expected each scenario to be one of {list(held_out)}, found {unknown[0]!r}.")
    held_out = {name: runs for name, runs in held_out.items() if not chosen or name in chosen}
    arms = benchmark.arms({name: asked_of(name, held_out) for name in names})
    truth = benchmark.truth(held_out)
    scenarios = _scores(benchmark, arms, truth)
    twins = {name: runs for name, runs in benchmark.experiments.twins().items() if name in held_out}
    for scenario, twin in benchmark.truth(twins).items():
        first = truth[scenario].sel(run=[run.name.removesuffix(TWIN) for run in twins[scenario]])
        scenarios[scenario] |= scoring.score({FLOOR: twin.expand_dims("seed")}, first, _stds(benchmark), {})
    answers = {"gcm": truth} | arms
    results = {
        "version": VERSION,
        "headline": {scenario: _reduction(scenarios.get(scenario, {}).get(OURS)) for scenario in HEADLINE},
        "random_co2_excess_removed": _excess_removed(scenarios),
        "lowest_layer_warming_kelvin": {
            name: {
                each: _rounded(scoring.warming(runs[each])) for each in ("amip", "fixed_co2") if each in runs
            }
            for name, runs in answers.items()
        },
        "slab_final_bias_kelvin": {
            name: _rounded(_surface_bias(runs["abrupt_4x_slab"], truth["abrupt_4x_slab"]))
            for name, runs in arms.items()
            if "abrupt_4x_slab" in runs
        },
        "responses": None if chosen else responses.check(benchmark),
        "gains": {name: benchmark.model(name).gains for name in (OURS, "rrtmg") if name in names},
        "scenarios": scenarios,
        "compute": benchmark.compute(names) | {"times_ours": _times_ours(benchmark, names)},
        "size": dataclasses.asdict(benchmark.size),
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, json.dumps(results, indent=1).encode() + b"\n")
    figures.draw_all(results, truth, arms, benchmark.experiments.season_days, images)
    return results


def asked_of(name: str, scenarios: Scenarios) -> Scenarios:
    return {each: runs for each, runs in scenarios.items() if each in (ARMS[name].scenarios or scenarios)}


def _scores(benchmark: Benchmark, arms: Any, truth: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    stds, baselines = _stds(benchmark), {name: ARMS[name].baseline for name in arms}
    return {
        each: scoring.score(
            {name: runs[each] for name, runs in arms.items() if each in runs}, true, stds, baselines
        )
        for each, true in truth.items()
    }


def _stds(benchmark: Benchmark) -> dict[str, float]:
    stds: Any = ace.load(benchmark.pretrain(DETERMINISTIC)[-1]).stds
    return {name: stds[name] for name in OUTPUTS}


def _times_ours(benchmark: Benchmark, names: Sequence[str]) -> dict[str, float]:
    """Each controlled arm's passes through the network in training, over those of our fine-tune."""
    ours, theirs = (benchmark.size.backbones[name] for name in (DETERMINISTIC, CONTROLLED))
    passes = dataclasses.replace(ours.phases[-1], updates=ours.updates).steps * (
        TRAINING_PASSES + 1
    )  # It is held.
    return {
        name: round(
            TRAINING_PASSES * sum(each.steps for each in theirs.phases[: ARMS[name].phase + 1]) / passes, 2
        )
        for name in names
        if ARMS[name].backbone == CONTROLLED
    }


def _surface_bias(runs: xr.Dataset, truth: xr.Dataset) -> float:
    """The global mean surface temperature in the last period, beyond the GCM's."""
    ours, theirs = (
        each["global_means"].sel(variable=SURFACE).isel(period=-1).values.mean() for each in (runs, truth)
    )
    return float(ours - theirs)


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

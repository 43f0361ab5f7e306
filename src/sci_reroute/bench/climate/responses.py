"""The diagnostics of `reroute ace what-if`, beside the same quantities of the GCM."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from sci_reroute import ace
from sci_reroute.bench.climate.benchmark import Benchmark
from sci_reroute.bench.climate.experiments import PATCH
from sci_reroute.bench.climate.protocol import BASELINE, OURS
from sci_reroute.climate import seas
from sci_reroute.climate.diagnostics import NET_FLUX, OUTGOING, RAIN
from sci_reroute.systems.climate.variables import SPACE, STATE, SURFACE, global_mean

# For each of the GCM's runs, the question that it answers and the diagnostic that is compared.
QUESTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "quadrupled": ({"co2": "4x"}, "effective radiative forcing"),
    "warm_seas": ({"sst_offset": 4}, "feedback parameter"),
    "warm_patch": ({"sst_patches": [PATCH]}, NET_FLUX),
}
MODELS = {"rerouted": OURS, "baseline": BASELINE}
MM_A_DAY = 86_400


def check(benchmark: Benchmark) -> dict[str, Any]:
    """Each quantity for the GCM and the first seed of both emulators. The first season is left out."""
    runs, simulator = benchmark.experiments.responses(), benchmark.simulator
    simulator.ensure(runs.values())
    seasons = {
        name: simulator.summary(run)["seasons"].isel(season=slice(1, None)) for name, run in runs.items()
    }
    found: dict[str, Any] = {}
    for name, (_, quantity) in QUESTIONS.items():
        change = global_mean(seasons[name] - seasons["unforced"])
        flux = -change.sel(variable=list(OUTGOING)).sum("variable").values
        if name == "warm_seas":
            flux /= float(change.sel(variable=SURFACE).mean())
        half_width = stats.t.ppf(0.975, len(flux) - 1) * stats.sem(flux)
        found[name] = {
            "quantity": quantity,
            "gcm": _described(*(flux.mean() + half_width * np.array([0, -1, 1]))),
        }
        table = pd.read_csv(ask(benchmark, name) / "diagnostics.csv").set_index(["quantity", "model"])
        for model, arm in MODELS.items():
            if (quantity, model) in table.index:  # A run of a few weeks is too short for a ratio.
                found[name][arm] = _described(*table[["value", "low", "high"]].xs((quantity, model)))
    rain = (seasons["warm_patch"] - seasons["unforced"]).sel(variable=RAIN, drop=True).mean("season")
    with xr.open_dataset(ask(benchmark, "warm_patch") / "effects.nc") as effects:
        maps = effects[RAIN].sel(statistic="effect").isel(run=0)
        emulated = {arm: rain.copy(data=maps.sel(model=model).values) for model, arm in MODELS.items()}
    found["warm_patch"]["rain"] = {
        name: _rain(each, rain) for name, each in ({"gcm": rain} | emulated).items()
    }
    return found


def ask(benchmark: Benchmark, name: str) -> Path:
    """The folder of one what-if."""
    out, unforced = benchmark.work / "responses" / name, benchmark.experiments.responses()["unforced"]
    if not (out / "time_mean.nc").exists():
        forcing = benchmark.simulator.data(unforced).load()
        first = benchmark.simulator.summary(unforced)["first"].sel(variable=[*STATE, SURFACE])
        ace.what_if(
            benchmark.model(OURS),
            forcing,
            out,
            initial=first.to_dataset("variable").expand_dims(time=forcing["time"].values[:1]),
            baseline=benchmark.model(BASELINE),
            mean=unforced.steps // 24,
            spin_up_days=benchmark.experiments.season_days,
            variables=[*OUTGOING, RAIN, SURFACE],
            progress=False,
            **QUESTIONS[name][0],
        )
    return out


def _rain(effect: xr.DataArray, truth: xr.DataArray) -> dict[str, float]:
    """Its mean, weighted by the patch's warming, and the uncentred correlation of its map with the GCM's."""
    patch = truth.copy(data=seas.patch(PATCH, *(truth[dim].values for dim in SPACE))[1].values)
    inside = global_mean(effect * patch) / global_mean(patch)
    likeness = global_mean(effect * truth) / np.sqrt(global_mean(effect**2) * global_mean(truth**2))
    return {"mm_a_day": round(MM_A_DAY * float(inside), 3), "correlation": round(float(likeness), 3)}


def _described(value: Any, low: Any, high: Any) -> dict[str, Any]:
    interval = None if np.isnan(low) else [round(float(end), 3) for end in (low, high)]
    return {"value": round(float(value), 3), "interval": interval}

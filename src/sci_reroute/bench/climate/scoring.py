"""Aggregate errors against the GCM, and each arm's reduction of the baseline's, with jackknife intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from sci_reroute.climate.scores import aggregate_error
from sci_reroute.systems.climate.variables import LOWEST, TOP, global_mean

LEVEL = 0.95
RUNAWAY_KELVIN = 100  # A run can grow without bound and still be finite at its end.
KINDS = ("member_wise", "ensemble_mean")


@dataclass
class Estimate:
    """`values[0]` is the estimate from all the data. Each later value leaves out one part of them."""

    values: np.ndarray

    def describe(self) -> dict[str, Any]:
        value, left_out = float(self.values[0]), self.values[1:]
        count = len(left_out)
        half_width = stats.t.ppf((1 + LEVEL) / 2, count - 1) * np.sqrt((count - 1) * left_out.var())
        return {
            "value": round(value, 5),
            "interval": [round(value + side * half_width, 5) for side in (-1, 1)],
        }

    def reduction_of(self, baseline: "Estimate") -> "Estimate":
        """Both leave out the same parts, so weather that they share cancels."""
        return Estimate(1 - self.values / baseline.values)


def errors(predicted: xr.DataArray, truth: xr.DataArray, stds: Mapping[str, float]) -> dict[str, Estimate]:
    """Both kinds of aggregate error of the time mean, from seasonal means (run, variable, season, *space).

    Runs of one season are left out in turn. Of longer runs, one season at a time is.
    """
    bias = (predicted - truth.values).rename(latitude="lat", longitude="lon").drop_vars("run")

    def of_each(maps: xr.DataArray) -> np.ndarray:
        by_name = maps.to_dataset("variable")
        return aggregate_error(by_name, xr.zeros_like(by_name), stds).members

    if bias.sizes["season"] == 1:
        members = xr.DataArray(of_each(bias), dims="run")
        member_wise, pooled = _means_without_each(members, "run").values, _means_without_each(bias, "run")
    else:
        means = _means_without_each(bias, "season").transpose("part", "run", ...)
        member_wise, pooled = of_each(means).reshape(means.shape[:2]).mean(1), means.mean("run")
    return dict(zip(KINDS, (Estimate(member_wise), Estimate(of_each(pooled))), strict=True))


def score(arms: Mapping[str, xr.Dataset], truth: xr.Dataset, stds: Mapping[str, float], baseline: str) -> Any:
    """One scenario's figures for each arm. An arm that blew up has none."""
    drifts = {
        name: (arm["seasons"] - truth["seasons"].values).sel(variable=LOWEST) for name, arm in arms.items()
    }
    finite = {name: arms[name] for name, drift in drifts.items() if (abs(drift) < RUNAWAY_KELVIN).all()}
    found = {name: errors(arm["seasons"], truth["seasons"], stds) for name, arm in finite.items()}
    results: dict[str, Any] = dict.fromkeys(arms)
    for name, kinds in found.items():
        results[name] = {kind: error.describe() for kind, error in kinds.items()}
        if baseline in found:
            reductions = {kind: kinds[kind].reduction_of(found[baseline][kind]) for kind in KINDS}
            results[name]["reduction"] = {kind: each.describe() for kind, each in reductions.items()}
        bias = global_mean(arms[name]["seasons"] - truth["seasons"].values).mean(["run", "season"])
        results[name]["bias_kelvin"] = {
            layer: round(float(bias.sel(variable=variable)), 3)
            for layer, variable in (("top_layer", TOP), ("lowest_layer", LOWEST))
        }
    return results


def warming(run: xr.Dataset) -> float:
    """The lowest layer's global mean in the second half of a run, minus that in the first."""
    first, second = np.split(run["global_means"].sel(variable=LOWEST).mean("run", skipna=False).values, 2)
    change = float(second.mean() - first.mean())
    return change if abs(change) < RUNAWAY_KELVIN else np.nan


def _means_without_each(values: xr.DataArray, dim: str) -> xr.DataArray:
    """Along a new dimension `part`: the mean over `dim`, then the mean without each entry in turn."""
    count, total = values.sizes[dim], values.sum(dim)
    without = ((total - values) / (count - 1)).rename({dim: "part"})
    return xr.concat([(total / count).expand_dims("part"), without.transpose("part", ...)], "part")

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
ENOUGH_RUNS = 4
ROUNDING = 1e-12
RUNAWAY_KELVIN = 100  # A run can grow without bound and still be finite at its end.
KINDS = ("member_wise", "ensemble_mean")


@dataclass
class Estimate:
    """A value from all the data, and from all but each one in turn of the `parts` of the weather and the `seeds`."""

    value: float
    parts: np.ndarray
    seeds: np.ndarray

    def describe(self) -> dict[str, Any]:
        """The two jackknife variances add, with Satterthwaite's degrees of freedom.

        The emulator's own weather is in both, so the interval errs on the wide side.
        """
        sources = [
            (len(each) - 1, each.var()) for each in (self.parts, self.seeds) if np.ptp(each) > ROUNDING
        ]
        variance, half_width = sum(freedom * spread for freedom, spread in sources), 0.0
        if sources:
            freedom = variance**2 / sum(freedom * spread**2 for freedom, spread in sources)
            half_width = stats.t.ppf((1 + LEVEL) / 2, freedom) * np.sqrt(variance)
        interval = [round(float(self.value + side * half_width), 5) for side in (-1, 1)]
        return {"value": round(float(self.value), 5), "interval": interval}

    def reduction_of(self, baseline: "Estimate") -> "Estimate":
        """Both leave out the same parts, so weather that they share cancels."""
        pairs = zip(vars(self).values(), vars(baseline).values(), strict=True)
        return Estimate(*(1 - ours / theirs for ours, theirs in pairs))


def errors(predicted: xr.DataArray, truth: xr.DataArray, stds: Mapping[str, float]) -> dict[str, Estimate]:
    """Both kinds of aggregate error of the time mean, from seasonal means (seed, run, variable, season, *space).

    Each is the mean over seeds. Runs are left out in turn, or seasons where the runs are few and long.
    """
    biases = (predicted - truth.values).rename(latitude="lat", longitude="lon").drop_vars("run")

    def of_each(maps: xr.DataArray) -> np.ndarray:
        by_name = maps.to_dataset("variable")
        return aggregate_error(by_name, xr.zeros_like(by_name), stds).members

    def of_seed(bias: xr.DataArray) -> list[np.ndarray]:
        if bias.sizes["season"] == 1 or bias.sizes["run"] >= ENOUGH_RUNS:
            members = xr.DataArray(of_each(bias := bias.mean("season")), dims="run")
            return [_means_without_each(members, "run").values, of_each(_means_without_each(bias, "run"))]
        means = _means_without_each(bias, "season").transpose("part", "run", ...)
        return [of_each(means).reshape(means.shape[:2]).mean(1), of_each(means.mean("run"))]

    found = {}
    for kind, values in zip(KINDS, np.swapaxes([of_seed(bias) for bias in biases], 0, 1), strict=True):
        whole, count = values[:, 0], len(values)
        without_each = (whole.sum() - whole) / (count - 1) if count > 1 else whole
        found[kind] = Estimate(whole.mean(), values[:, 1:].mean(0), without_each)
    return found


def score(
    arms: Mapping[str, xr.Dataset], truth: xr.Dataset, stds: Mapping[str, float], baselines: Mapping[str, str]
) -> Any:
    """One scenario's figures for each arm, and against its baseline. An arm that blew up has none."""
    biases = {name: arm["seasons"] - truth["seasons"].values for name, arm in arms.items()}
    finite = [
        name for name, bias in biases.items() if (abs(bias.sel(variable=LOWEST)) < RUNAWAY_KELVIN).all()
    ]
    found = {name: errors(arms[name]["seasons"], truth["seasons"], stds) for name in finite}
    results: dict[str, Any] = dict.fromkeys(arms)
    for name, kinds in found.items():
        results[name] = {kind: error.describe() for kind, error in kinds.items()}
        if baseline := found.get(baselines.get(name, "")):
            results[name]["reduction"] = {
                kind: kinds[kind].reduction_of(baseline[kind]).describe() for kind in KINDS
            }
        error = kinds["member_wise"]
        each = len(error.seeds) * error.value - (len(error.seeds) - 1) * error.seeds
        results[name]["member_wise_by_seed"] = each.round(5).tolist()
        bias = global_mean(biases[name]).mean(["seed", "run", "season"])
        results[name]["bias_kelvin"] = {
            layer: round(float(bias.sel(variable=variable)), 3)
            for layer, variable in (("top_layer", TOP), ("lowest_layer", LOWEST))
        }
    return results


def warming(run: xr.Dataset) -> float:
    """The lowest layer's global mean in the second half of a run, minus that in the first."""
    series = run["global_means"].sel(variable=LOWEST)
    first, second = np.split(series.values.reshape(-1, series.sizes["period"]).mean(0), 2)
    change = float(second.mean() - first.mean())
    return change if abs(change) < RUNAWAY_KELVIN else np.nan


def _means_without_each(values: xr.DataArray, dim: str) -> xr.DataArray:
    """Along a new dimension `part`: the mean over `dim`, then the mean without each entry in turn."""
    count, total = values.sizes[dim], values.sum(dim)
    without = ((total - values) / (count - 1)).rename({dim: "part"})
    return xr.concat([(total / count).expand_dims("part"), without.transpose("part", ...)], "part")

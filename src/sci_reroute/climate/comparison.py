"""One scenario against the factual run: each variable's effect as a map and as means, with their uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.climate.scores import VALUES_PER_BLOCK, after_start
from sci_reroute.climate.significance import ENOUGH_VALUES, Estimate, block_starts, estimate
from sci_reroute.data.time.steps import elapsed
from sci_reroute.errors import ReRouteError

ENSEMBLE = ("member", "trajectory")
GLOBE, LAND, OCEAN = "global", "land", "ocean"
SCENARIO = "scenario"


@dataclass
class Maps:
    """Time means after the spin-up: the effect over (lat, lon), and each arm over (member, lat, lon)."""

    effect: Estimate
    factual: np.ndarray
    counterfactual: np.ndarray


@dataclass
class Means:
    """
    Attributes:
        series: each region's mean effect over (member, record), from the start.
        zonal, factual: the effect's zonal mean and the factual run's global mean, after the spin-up.
    """

    series: dict[str, np.ndarray]
    zonal: Estimate
    factual: float


class Comparison:
    """Both arms are over (member, trajectory, time, lat, lon). With no counterfactual, the run itself is shown.

    Every start and noise member counts as a member.

    Args:
        land: the share of land in each cell.
        spin_up_days: records that begin before this are left out of every time mean.
    """

    def __init__(
        self,
        factual: xr.Dataset,
        counterfactual: xr.Dataset | None,
        land: xr.DataArray | None = None,
        spin_up_days: float = 0,
    ) -> None:
        self.factual, self.counterfactual = factual, counterfactual
        self.names = [str(name) for name in factual.data_vars]
        self.template = after_start(factual[self.names[0]])
        self.ensemble = {dim: factual.sizes[dim] for dim in ENSEMBLE if dim in factual.dims}
        self.members = int(np.prod(list(self.ensemble.values())))
        self.steps, self.days = record_lengths(self.template)
        self.first = first_kept(self.days, spin_up_days)
        self.starts = self.first + block_starts(self.days[self.first :], self.members)
        self.lengths = np.add.reduceat(self.steps, self.starts)
        area = np.cos(np.radians(factual["lat"].values.astype(float)))[:, None] * np.ones(
            factual.sizes["lon"]
        )
        shares: dict[str, Any] = (
            {GLOBE: 1.0} if land is None else {GLOBE: 1.0, LAND: land.values, OCEAN: 1 - land.values}
        )
        self.regions = {
            name: area * share / (area * share).sum() for name, share in shares.items() if np.any(share)
        }
        self._means: dict[str, Means] = {}

    def means(self, name: str) -> Means:
        if name not in self._means:
            self.maps(name)
        return self._means[name]

    def mean(self, series: np.ndarray) -> Estimate:
        """The time mean of a (member, record) series."""
        return estimate(
            np.add.reduceat(series * self.steps, self.starts, axis=1) / self.lengths, self.lengths
        )

    def ratio(self, above: np.ndarray, below: np.ndarray) -> Estimate | None:
        """Of two series' time means, by the delta method. None unless the lower is well clear of zero."""
        top, bottom = self.mean(above), self.mean(below)
        # A warming that still grows has no standard error, but it is clear if every block shows it.
        blocks = np.add.reduceat(below * self.steps, self.starts, axis=1)
        one_sign = blocks.size >= ENOUGH_VALUES and (blocks * bottom.mean > 0).all()
        if not (one_sign or abs(bottom.mean) > 2 * bottom.half_width):
            return None
        ratio = top.mean / bottom.mean
        noise = self.mean((above - ratio * below) / bottom.mean)
        return Estimate(ratio, noise.error, noise.freedom)

    def remedy(self, found: Estimate) -> str:
        """In words, what would settle the part of an estimate that is still noise."""
        if found.significant.all() or not (found.mean.any() or found.error.any()):
            return ""
        times = found.shortfall(
            self.regions[GLOBE] if found.mean.shape == self.regions[GLOBE].shape else None
        )
        if np.isnan(times):
            return "too short to judge: add members"
        if np.isinf(times):
            return "no sign of an effect"
        days = times * self.days[self.first :].sum()
        length = f"{days / 365:,.0f} years" if days > 730 else f"{np.ceil(days / 30):.0f} months"
        return f"needs about {np.ceil(times * self.members):,.0f} members or {length}"

    def maps(self, name: str) -> Maps:
        """Reads the variable, a few times at once, and keeps its `means` as it goes."""
        arms = [self.factual] if self.counterfactual is None else [self.factual, self.counterfactual]
        variables = [
            after_start(arm[name]).variable.transpose(*self.ensemble, "time", "lat", "lon") for arm in arms
        ]
        grid, count = variables[0].shape[-2:], len(self.steps)
        weights = np.stack(list(self.regions.values())).reshape(len(self.regions), -1)
        series = np.empty((len(self.regions), self.members, count))
        blocks, totals = (
            np.zeros((self.members, len(self.starts), *grid)),
            np.zeros((len(arms), self.members, *grid)),
        )
        block_of = np.searchsorted(self.starts, np.arange(count), side="right") - 1  # The spin-up's is -1.
        at_once = max(1, VALUES_PER_BLOCK * count // variables[0].size)
        for first in range(0, count, at_once):
            span = slice(first, first + at_once)
            read = [
                each.isel(time=span).values.reshape(self.members, -1, *grid).astype(float)
                for each in variables
            ]
            shown = read[-1] - read[0] if len(arms) > 1 else read[0]
            series[:, :, span] = np.einsum("rc,mtc->rmt", weights, shown.reshape(*shown.shape[:2], -1))
            kept = self.steps[span] * (block_of[span] >= 0)
            for total, values in zip(totals, read, strict=True):
                total += np.tensordot(kept, values, (0, 1))
            for block in set(block_of[span]) - {-1}:
                blocks[:, block] += np.tensordot(kept * (block_of[span] == block), shown, (0, 1))
        blocks /= self.lengths[:, None, None]
        totals /= self.lengths.sum()
        by_region = dict(zip(self.regions, series, strict=True))
        factual = float((totals[0].mean(0) * self.regions[GLOBE]).sum())
        self._means[name] = Means(by_region, estimate(blocks.mean(-1), self.lengths), factual)
        return Maps(estimate(blocks, self.lengths), totals[0], totals[-1])


def compare(
    arms: Mapping[str, tuple[xr.Dataset, xr.Dataset | None]],
    land: xr.DataArray | None = None,
    spin_up_days: float = 0,
) -> dict[str | None, dict[str, Comparison]]:
    """By scenario, or None if there is but one, and then by model, from each model's two arms."""
    first = next(iter(arms.values()))[0]
    found = {}
    for scenario in first[SCENARIO].values.tolist() if SCENARIO in first.dims else [None]:
        chosen = {} if scenario is None else {SCENARIO: scenario}
        found[scenario] = {
            model: Comparison(
                factual.sel(chosen), None if other is None else other.sel(chosen), land, spin_up_days
            )
            for model, (factual, other) in arms.items()
        }
    return found


def record_lengths(values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's length in steps and in days. A lone record's days are not known, and count as one."""
    steps = (
        values["steps_averaged"].values
        if "steps_averaged" in values.coords
        else np.ones(values.sizes["time"])
    )
    step_days = elapsed(values["time"].values[:2])[1] / 86400 / steps[0] if len(steps) > 1 else 1 / steps[0]
    return steps.astype(float), steps * step_days


def first_kept(days: np.ndarray, spin_up_days: float) -> int:
    """The first record after the spin-up. It may begin up to a day early, as the month after a start at 06Z does."""
    if not isinstance(spin_up_days, int | float) or not spin_up_days >= 0:
        raise ReRouteError(f"Expected the spin-up to be a number of days, found {spin_up_days!r}.")
    begins = np.cumsum(days) - days
    first = int(np.searchsorted(begins, spin_up_days - min(1, days.max() / 30)))
    if first == len(days):
        raise ReRouteError(
            f"A spin-up of {spin_up_days:g} days leaves nothing: the run's last mean begins after "
            f"{begins[-1]:g} days. Run for longer, or keep shorter means."
        )
    return first

"""An answer in a few numbers and sentences, for the top of a report and for the terminal."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.trust.findings import number
from sci_reroute.trust.sampling import evenly
from sci_reroute.trust.sensitivity import at_end

BOUND = "bound"
LATITUDES = ("lat", "latitude")


@dataclass(frozen=True)
class Estimate:
    """An average effect, and the `interval` (low, high) about it. Each is over the sweep, if there is one."""

    value: np.ndarray
    interval: np.ndarray | None

    @property
    def ends(self) -> tuple[float, float] | None:
        return _ends(self.value)

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.interval is None else _ends(self.interval)


@dataclass(frozen=True)
class Summary:
    """Of one variable: its effect as a `mean` over each run's own steps, and at each run's `end` if it has one."""

    name: str
    units: str
    mean: Estimate
    end: Estimate | None

    def sentence(self) -> str:
        """As in "T would be 2.1 K higher on average (90% interval: +1.5 to +2.8 K)."."""
        if (ends := self.mean.ends) is None:
            return f"The effect on {self.name} is unknown."
        low, high = ends
        if self.mean.value.size > 1:
            text = f"{self.name} would change by {signed(ends, self.units)} on average, across the sweep"
        elif low == high == 0:
            text = f"{self.name} would not change on average"
        else:
            size = f"{number(abs(low))} {self.units}".strip()
            text = f"{self.name} would be {size} {'higher' if low > 0 else 'lower'} on average"
        if (bounds := self.mean.bounds) is None:
            return f"{text}."
        unsure = (
            ", so it could go either way" if self.mean.value.size == 1 and bounds[0] < 0 < bounds[1] else ""
        )
        return f"{text} (90% interval: {signed(bounds, self.units)}{unsure})."


def summarise(effect: xr.DataArray, interval: xr.DataArray | None = None, most: float = math.inf) -> Summary:
    """Means are by area on a sphere. Bounds are averaged too, as if every row erred the same way at once.

    Of an effect with more than `most` values, evenly spaced times are read.
    """
    times = effect.sizes.get(TIME, 1)
    kept = evenly(times, max(16, int(min(times, most * times / max(1, effect.size)))))
    start = effect.isel({TIME: 0}, missing_dims="ignore")
    steps = effect.coords.get("steps_averaged")  # There if the results are time means.
    if steps is None and times > 1 and not start.fillna(0).any():
        kept = kept[1:]  # The starting state, which no intervention can change.
    weights = xr.DataArray(1) if steps is None else steps.isel({TIME: kept}).compute().variable

    def averaged(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        values = values.isel({TIME: kept}, missing_dims="ignore").astype(float)
        values = over_space(values, space_of(effect)).compute()
        runs = [dim for dim in (MEMBER, TRAJECTORY) if dim in values.dims]
        own = values.weighted(xr.DataArray(weights)).mean(TIME) if TIME in values.dims else values
        return own.mean(runs), at_end(values).mean(runs)

    bounds = (
        (None, None)
        if interval is None
        else averaged(interval.transpose(BOUND, *effect.dims, missing_dims="ignore"))
    )
    mean, end = (
        Estimate(value.values, None if about is None else about.values)
        for value, about in zip(averaged(effect), bounds, strict=True)
    )
    return Summary(str(effect.name), str(effect.attrs.get("units", "")), mean, end if len(kept) > 1 else None)


def space_of(values: xr.DataArray) -> list[Hashable]:
    return [dim for dim in values.dims[values.dims.index(TRAJECTORY) + 1 :] if dim not in (TIME, BOUND)]


def over_space(values: xr.DataArray, space: Sequence[Hashable]) -> xr.DataArray:
    """The mean: by area, on a sphere."""
    for dim in LATITUDES:
        if dim in space and dim in values.coords and float(abs(values[dim]).max()) <= 90:
            return values.weighted(xr.ufuncs.cos(xr.ufuncs.deg2rad(values[dim]))).mean(space)
    return values.mean(space) if space else values


def signed(ends: Sequence[float] | None, units: str = "") -> str:
    if ends is None:
        return "unknown"
    return f"{' to '.join(dict.fromkeys(number(end, '+') for end in ends))} {units}".strip()


def _ends(values: np.ndarray) -> tuple[float, float] | None:
    known = values[np.isfinite(values)]
    return (float(known.min()), float(known.max())) if known.size else None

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
    """Of one variable's effect.

    Attributes:
        mean: over each run's own steps, and then over runs.
        end: at each run's last time, if there are several times.
        size: the mean of its absolute value, which is larger than `mean` where rises and falls cancel.
    """

    name: str
    units: str
    mean: Estimate
    end: Estimate | None
    size: Estimate

    @property
    def cancels(self) -> bool:
        mean, size = self.mean.ends, self.size.ends
        return bool(mean and size and max(map(abs, mean)) < size[1] / 2)

    def sentence(self) -> str:
        """As in: T would be 2.1 K higher on average (90% interval: +1.5 to +2.8 K)."""
        if (ends := self.mean.ends) is None or self.size.ends is None:
            return f"The effect on {self.name} is unknown."
        swept, bounds = self.mean.value.size > 1, self.mean.bounds
        if self.cancels:
            text = (
                f"{self.name} would typically change by {'up to ' * swept}{self._amount(self.size.ends[1])}"
            )
            text += f", with rises and falls that largely cancel. The average is {signed(ends, self.units)}"
        elif swept:
            text = f"{self.name} would change by {signed(ends, self.units)} on average, across the sweep"
        elif ends[0] == 0:
            text = f"{self.name} would not change"
        else:
            text = f"{self.name} would be {self._amount(ends[0])} {'higher' if ends[0] > 0 else 'lower'} on average"
        if bounds is None or bounds == (0, 0):
            return f"{text}."
        unsure = not (swept or self.cancels) and bounds[0] < 0 < bounds[1]
        return f"{text} (90% interval: {signed(bounds, self.units)}{', so it could go either way' * unsure})."

    def _amount(self, value: float) -> str:
        return f"{number(abs(value))} {self.units}".strip()


def summarise(effect: xr.DataArray, interval: xr.DataArray | None = None, most: float = math.inf) -> Summary:
    """Means are by area on a sphere. Bounds are averaged too, as if every row erred the same way at once.

    Of an effect with more than `most` values, evenly spaced times are read.
    """
    times = effect.sizes.get(TIME, 1)
    kept = evenly(times, max(16, int(min(times, most * times / max(1, effect.size)))))
    steps = effect.coords.get("steps_averaged")  # There if the results are time means.
    if steps is None and times > 1 and not effect.isel({TIME: 0}).fillna(0).any():
        kept = kept[1:]  # The starting state, which no intervention can change.
    weights = xr.DataArray(1 if steps is None else steps.isel({TIME: kept}).compute().variable)

    def read(values: xr.DataArray) -> xr.DataArray:
        return values.isel({TIME: kept}, missing_dims="ignore").astype(float)

    def averaged(values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and that at the end."""
        values = over_space(values, space_of(effect)).compute()
        runs = [dim for dim in (MEMBER, TRAJECTORY) if dim in values.dims]
        own = values.weighted(weights).mean(TIME) if TIME in values.dims else values
        return own.mean(runs).values, at_end(values).mean(runs).values

    bounds = (None, None) if interval is None else averaged(read(interval.transpose(BOUND, ...)))
    mean, end = map(Estimate, averaged(read(effect)), bounds)
    size = Estimate(averaged(abs(read(effect)))[0], None)
    return Summary(
        str(effect.name), str(effect.attrs.get("units", "")), mean, end if len(kept) > 1 else None, size
    )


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

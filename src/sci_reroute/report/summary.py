"""An answer in a few numbers and sentences, for the top of a report and for the terminal."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import xarray as xr

from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.trust.findings import number
from sci_reroute.trust.sampling import evenly
from sci_reroute.trust.sensitivity import at_end

BOUND = "bound"
LATITUDES = ("lat", "latitude")


Reduce = Callable[[xr.DataArray], xr.DataArray]
IntervalOf = Callable[[Callable[[xr.Dataset], xr.Dataset]], xr.Dataset | None]


@dataclass(frozen=True)
class Estimate:
    """An average effect, over the sweep if there is one. `interval` runs more members, so it waits to be called."""

    value: xr.DataArray
    interval: Callable[[], xr.DataArray | None]

    def at(self, point: dict[Hashable, int]) -> "Estimate":
        return Estimate(
            self.value[point], lambda: None if (found := self.interval()) is None else found[point]
        )

    @property
    def ends(self) -> tuple[float, float] | None:
        return _ends(self.value)

    @property
    def bounds(self) -> tuple[float, float] | None:
        interval = self.interval()
        return None if interval is None else _ends(interval)


@dataclass(frozen=True)
class Summary:
    """Of one variable's effect.

    Attributes:
        mean: over each run's own steps, and then over runs.
        end: at each run's last time, if there are several times.
        curve: over runs, at each time.
        size: the mean of its absolute value, which is larger than `mean` where rises and falls cancel.
    """

    name: str
    units: str
    mean: Estimate
    end: Estimate | None
    curve: Estimate
    size: Estimate

    @property
    def cancels(self) -> bool:
        mean, size = self.mean.ends, self.size.ends
        return bool(mean and size and max(map(abs, mean)) < size[1] / 2)

    def sentence(self) -> str:
        """As in: T would be 2.1 K higher on average (90% interval: 1.5 to 2.8 K higher)."""
        if (ends := self.mean.ends) is None or self.size.ends is None:
            return f"{self.name} would change by an unknown amount."
        if self.mean.value.ndim == 1 and self.mean.value.size > 1:  # The two ends of a sweep.
            labels = self.mean.value[(dim := self.mean.value.dims[0])]
            return " ".join(
                f"At {dim} = {_label(labels[index])}, {self._at({dim: index}).sentence()}"
                for index in (0, -1)
            )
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
        plain = not (swept or self.cancels)
        if plain and bounds[0] * bounds[1] > 0:
            least, most = sorted(map(abs, bounds))
            side = "higher" if bounds[0] > 0 else "lower"
            return f"{text} (90% interval: {number(least)} to {self._amount(most)} {side})."
        unsure = plain and bounds[0] < 0 < bounds[1]
        return f"{text} (90% interval: {signed(bounds, self.units)}{', so it could go either way' * unsure})."

    def _at(self, point: dict[Hashable, int]) -> "Summary":
        return replace(self, mean=self.mean.at(point), size=self.size.at(point))

    def _amount(self, value: float) -> str:
        return f"{number(abs(value))} {self.units}".strip()


def summarise(
    effect: xr.Dataset, interval_of: IntervalOf | None = None, most: float = math.inf
) -> dict[str, Summary]:
    """Means are by area on a sphere. Of an effect with more than `most` values, evenly spaced times are read.

    `interval_of` is the answer's. The interval of a mean is not the mean of the intervals, since errors may cancel.
    """
    times, largest = effect.sizes.get(TIME, 1), max(values.size for values in effect.values())
    shown = kept = evenly(times, max(16, int(min(times, most * times / max(1, largest)))))
    steps = effect.coords.get("steps_averaged")  # There if the results are time means.
    if steps is None and times > 1 and not any(x.any() for x in effect.isel({TIME: 0}).fillna(0).values()):
        kept = kept[1:]  # The starting state, which no intervention can change.
    weights = xr.DataArray(1 if steps is None else steps.isel({TIME: kept}).compute().variable)

    def by_run(values: xr.DataArray, rows: np.ndarray = kept) -> xr.DataArray:
        values = values.isel({TIME: rows}, missing_dims="ignore").astype(float)
        return over_space(values, space_of(values)).compute()

    def mean(values: xr.DataArray) -> xr.DataArray:
        own = by_run(values)
        return _over_runs(own.weighted(weights).mean(TIME) if TIME in own.dims else own)

    def end(values: xr.DataArray) -> xr.DataArray:
        return _over_runs(at_end(by_run(values)))

    def curve(values: xr.DataArray) -> xr.DataArray:
        return _over_runs(by_run(values, shown))

    @cache
    def interval(reduce: Reduce) -> xr.Dataset | None:
        return interval_of and interval_of(
            lambda each: xr.Dataset({name: reduce(each[name]) for name in effect})
        )

    def estimate(reduce: Reduce, name: Hashable) -> Estimate:
        return Estimate(
            reduce(effect[name]), lambda: None if (found := interval(reduce)) is None else found[name]
        )

    return {
        str(name): Summary(
            str(name),
            str(values.attrs.get("units", "")),
            mean=estimate(mean, name),
            end=estimate(end, name) if len(kept) > 1 else None,
            curve=estimate(curve, name),
            size=Estimate(mean(abs(values)), lambda: None),
        )
        for name, values in effect.items()
    }


def _over_runs(values: xr.DataArray) -> xr.DataArray:
    return values.mean([dim for dim in (MEMBER, TRAJECTORY) if dim in values.dims])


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
    if not all(map(math.isfinite, ends)):
        return "unbounded"
    return f"{' to '.join(dict.fromkeys(number(end, '+') for end in ends))} {units}".strip()


def _label(label: xr.DataArray) -> str:
    return (
        f"{label.item():.6g} {label.attrs.get('units', '')}".strip()
        if label.dtype.kind == "f"
        else str(label.values)
    )


def _ends(values: xr.DataArray) -> tuple[float, float] | None:
    return (float(values.min()), float(values.max())) if values.notnull().any() else None

"""Each year's extremes and days beyond a threshold, gathered from every step while a what-if runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data import units
from sci_reroute.data.drafts import draft_of
from sci_reroute.data.files.gridded import open_groups
from sci_reroute.data.files.sources import locate
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.stores import netcdf_writing
from sci_reroute.errors import ReRouteError

WATER_DENSITY = 1000.0


@dataclass(frozen=True)
class Statistic:
    """`kind` is "max" or "min", or "above" or "below" the `threshold`, which is in the variable's `units`."""

    variable: str
    kind: str
    units: str
    threshold: float | None = None

    @property
    def name(self) -> str:
        if self.threshold is None:
            return f"{self.variable}_{self.kind}"
        return f"{self.variable}_days_{self.kind}_{self.threshold:.6g}".replace("-", "m").replace(".", "p")

    @property
    def attributes(self) -> dict[str, str]:
        if self.threshold is None:
            return {"units": self.units, "cell_methods": f"time: {self.kind}imum"}
        return {
            "units": "d",
            "long_name": f"days with {self.variable} {self.kind} {self.threshold:.6g} {self.units}",
        }

    def of(self, values: np.ndarray, axis: int, step_days: float) -> np.ndarray:
        if self.threshold is None:
            return values.max(axis) if self.kind == "max" else values.min(axis)
        beyond = values > self.threshold if self.kind == "above" else values < self.threshold
        return beyond.sum(axis, dtype=np.float32) * np.float32(step_days)

    def joined(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return {"max": np.maximum, "min": np.minimum}.get(self.kind, np.add)(one, other)


def parse_statistics(
    extremes: Sequence[str], thresholds: Sequence[str], outputs: Mapping[str, str]
) -> list[Statistic]:
    """From names, and conditions such as "TMP2m>35degC" or "PRATEsfc>50mm/day". `outputs` has their units."""

    def units_of(name: str) -> str:
        if name not in outputs:
            raise ReRouteError(f"Expected extremes of one of the outputs {list(outputs)}, found {name!r}.")
        return outputs[name]

    found = [Statistic(name, kind, units_of(name)) for name in extremes for kind in ("max", "min")]
    for text in thresholds:
        if not (match := re.fullmatch(r"\s*(\w+)\s*([<>])(.+)", text)):
            raise ReRouteError(f"Expected a threshold such as 'TMP2m>35degC', found {text!r}.")
        name, own = match[1], units_of(match[1])
        if own.startswith("kg") and re.search(r"\d\s*[mc]m\b", match[3]):  # Rain, as a depth of water.
            value = WATER_DENSITY * units.convert(match[3], "m/s", name)
        else:
            value = units.convert(match[3], own or None, name)
        if own == "K" and value < 100:
            raise ReRouteError(
                f"Expected {name} in K, found {value:g}. For Celsius write '{text.strip()}degC'."
            )
        found.append(Statistic(name, "above" if match[2] == ">" else "below", own, value))
    return list(dict.fromkeys(found))


class Extremes:
    """An observer of one rollout. What it has gathered is kept in the netCDF file `path`, a group for each arm.

    Args:
        times: all of the rollout's, of which the first is its given state. Years are the calendar's if these
            are dates, and else runs of 365 days, numbered from 1.
    """

    def __init__(
        self, statistics: Sequence[Statistic], times: np.ndarray, step_days: float, path: Path
    ) -> None:
        self.statistics, self.times, self.step_days, self.path = statistics, times, step_days, path
        if times.dtype.kind == "m":
            self.years = np.ceil(times / np.timedelta64(365, "D")).astype(int)
        else:
            self.years = xr.DataArray(times).dt.year.values
        self.done = 1
        self.arms: dict[str, xr.Dataset] = {}

    def __call__(self, arms: dict[str, xr.Dataset]) -> None:
        times = next(iter(arms.values()))["time"].values
        first = int(np.searchsorted(self.times, times[0]))
        # A resume may go back a little before what was saved here, and nothing may count twice.
        fresh = np.arange(max(first, self.done), first + len(times))
        for arm, chunk in arms.items():
            gathered = self.arms[arm] if arm in self.arms else self.arms.setdefault(arm, self._blank(chunk))
            for year in np.unique(self.years[fresh]):
                own = fresh[self.years[fresh] == year] - first
                for each in self.statistics:
                    variable, kept = chunk.variables[each.variable], gathered.variables[each.name].values
                    axis, index = variable.get_axis_num("time"), year - self.years[1]
                    found = each.of(variable.values.take(own, axis), axis, self.step_days)
                    kept[index] = found if np.isnan(kept[index].flat[0]) else each.joined(kept[index], found)
        self.done = max(self.done, first + len(times))
        if self.done == len(
            self.times
        ):  # Before the results are marked complete, so that a kill loses nothing.
            self.state()

    def state(self) -> None:
        with draft_of(self.path) as draft, netcdf_writing():
            xr.DataTree.from_dict({"/": xr.Dataset(attrs={"done": self.done}), **self.arms}).to_netcdf(draft)

    def restore(self, state: None) -> None:
        self.done, self.arms = read_extremes(self.path)

    def _blank(self, chunk: xr.Dataset) -> xr.Dataset:
        years, steps = np.unique(self.years[1:], return_counts=True)
        coordinates: dict[str, Any] = {"year": years, "days_in_year": ("year", steps * self.step_days)}
        maps = chunk.isel(time=0, drop=True).drop_vars("init_time", errors="ignore")
        return xr.Dataset(
            {
                each.name: (
                    ("year", *maps[each.variable].dims),
                    np.full((len(years), *maps[each.variable].shape), np.nan, np.float32),
                    each.attributes,
                )
                for each in self.statistics
            },
            dict(maps.coords) | coordinates,
        )


def read_extremes(path: Path) -> tuple[int, dict[str, xr.Dataset]]:
    """How many times have been seen, and each arm's statistics."""
    groups, close = open_groups(locate(path), [FACTUAL, COUNTERFACTUAL], decode_timedelta=False)
    try:
        return int(groups.pop("").attrs["done"]), {arm: each.load() for arm, each in groups.items()}
    finally:
        close()

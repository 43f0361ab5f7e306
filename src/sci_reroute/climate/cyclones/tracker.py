"""The streaming tracker: it sees each chunk of a run once, and keeps only the candidates."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.climate.cyclones.dates import check_spacing, date_text, elapsed_hours, split_times
from sci_reroute.climate.cyclones.detect import POINT, detect
from sci_reroute.climate.cyclones.fields import (
    choose_fields,
    find_fields,
    sea_level_pressure,
    select_levels,
    to_si,
)
from sci_reroute.climate.cyclones.grid import Grid
from sci_reroute.climate.cyclones.stitching import ENSEMBLE, Candidates, stitch
from sci_reroute.data.drafts import draft_of
from sci_reroute.errors import ReRouteError

FORMAT_VERSION = 1
# Fields are searched in blocks of about this many values each: 32 steps at 1 degree.
BLOCK_VALUES = 1 << 21

Date = tuple[int, ...]


@dataclass
class _Series:
    """One member of one arm: its candidates by date, packed as bytes to keep a long run small."""

    calendar: str
    first: Date
    steps: dict[Date, bytes] = field(default_factory=dict)
    restored: set[Date] = field(default_factory=set)


class Tracker:
    """Finds cyclones in a stream of Datasets, so that the fields need never be stored.

    `surface` holds the surface height (HGTsfc), for chunks that do not. `variables` gives the user's own
    name for any field, as in `{"slp": "my_pressure"}`.

    Examples:
        >>> import xarray as xr
        >>> from sci_reroute.climate import cyclones
        >>> run, tracker = xr.load_dataset("run.nc"), cyclones.Tracker()
        >>> for first in (0, 7):
        ...     tracker.feed(run.isel(time=slice(first, first + 7)), arm="factual")
        >>> tracker.tracks()["track_id"].nunique()
        3
    """

    def __init__(
        self,
        criteria: Criteria | None = None,
        *,
        surface: xr.Dataset | xr.DataArray | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.criteria = criteria or Criteria()
        self.variables = dict(variables or {})
        self._series: dict[tuple[tuple[str, Any], ...], _Series] = {}
        self._grids: dict[tuple[bytes, bytes], Grid] = {}
        self._surface: dict[str, xr.DataArray] = {}
        if isinstance(surface, xr.DataArray):
            self._surface = find_fields(surface.to_dataset(name="zs"), {})
            self._surface = {role: array.rename(surface.name) for role, array in self._surface.items()}
        elif surface is not None:
            self._surface = {k: v for k, v in find_fields(surface, self.variables).items() if k == "zs"}
        self._surface = {role: first_map(array).compute() for role, array in self._surface.items()}

    def feed(self, chunk: xr.Dataset, **labels: Any) -> None:
        """Searches some time steps. `labels`, such as `arm="factual"`, say which run they belong to.

        Every dimension besides time, latitude and longitude makes separate series, labelled by its
        coordinate, or by position without one. Chunks may come in any order, and may overlap.
        """
        found = self._surface | find_fields(chunk, self.variables)
        roles = choose_fields(set(found), self.criteria, self.variables)
        self.feed_fields({role: select_levels(role, found[role]) for role in roles}, labels)

    def feed_fields(self, arrays: Mapping[str, xr.DataArray], labels: Mapping[str, Any]) -> None:
        """`feed`, for fields that have been found and chosen already, pressure first."""
        pressure = next(iter(arrays.values()))
        if "time" not in pressure.dims:
            raise ReRouteError(f"{pressure.name}: cyclones need a time dimension, found {pressure.dims}.")
        grid = self._grid(pressure)
        for array in arrays.values():
            if not self._grid(array).matches(grid):
                raise ReRouteError(
                    f"{array.name}: expected the grid of {pressure.name}, {grid}, found {self._grid(array)}."
                )
        # An arm's other fields may vary along a dimension that its pressure lacks.
        sizes = {d: n for role, a in arrays.items() if role != "zs" for d, n in a.sizes.items()}
        sizes = {d: n for d, n in sizes.items() if d not in ("time", "level", "lat", "lon")}
        coordinates = {
            name: c for a in reversed(list(arrays.values())) for name, c in a.coords.variables.items()
        }
        scalars = [name for name in ENSEMBLE if name != "number" and name in pressure.coords]
        for index in np.ndindex(*sizes.values()):
            where = dict(zip(sizes, index, strict=True))
            own = {
                name: coordinates[name].values if name in coordinates else None for name in [*sizes, *scalars]
            }
            own = {k: where[k] if v is None else v[where.get(k, ())] for k, v in own.items()}
            key = tuple((str(name), _plain(value)) for name, value in [*labels.items(), *own.items()])
            self._feed_series(key, arrays, where, grid)

    def _feed_series(self, key: tuple, arrays: Mapping[str, xr.DataArray], where: dict, grid: Grid) -> None:
        times = valid_times(next(iter(arrays.values()))).isel(where, missing_dims="ignore").values
        if not len(times):
            return
        rows, calendar = split_times(times)
        dates = [tuple(row) for row in rows.tolist()]
        series = self._series.setdefault(key, _Series(calendar, dates[0]))
        if calendar != series.calendar:
            raise ReRouteError(f"Time: expected the {series.calendar} calendar throughout, found {calendar}.")
        if len(series.steps) < 2 and len(dates) > 1:
            check_spacing(np.unique(elapsed_hours(rows, calendar)), self.criteria.step_hours)

        wanted = np.flatnonzero((rows[:, 3] - series.first[3]) % self.criteria.step_hours == 0)
        size = max(1, BLOCK_VALUES // (grid.shape[0] * grid.shape[1]))
        for start in range(0, len(wanted), size):
            steps = wanted[start : start + size]
            values = {role: self._read(role, array, where, steps) for role, array in arrays.items()}
            # A rollout starts at its given state, where diagnostics have no value yet.
            may_be_given = len(dates) > 1 or dates[0] == series.first or dates[0] in series.steps
            if steps[0] == 0 and may_be_given and any(np.isnan(v[0]).all() for v in values.values()):
                steps, values = steps[1:], {role: v if role == "zs" else v[1:] for role, v in values.items()}
            if len(steps):
                block = [dates[step] for step in steps]
                found = detect(_prepare(values, arrays, block), grid, self.criteria)
                for date, points in zip(block, found, strict=True):
                    _record(series, date, points.tobytes())

    def _read(self, role: str, array: xr.DataArray, where: dict, steps: np.ndarray) -> np.ndarray:
        if role == "zs":
            variable = first_map(array).variable
        elif "time" in array.dims:
            is_range = steps[-1] - steps[0] + 1 == len(steps)
            time = slice(steps[0], steps[-1] + 1) if is_range else steps
            variable = array.variable.isel(where | {"time": time}, missing_dims="ignore")
        else:
            raise ReRouteError(f"{array.name}: cyclones need a time dimension, found {array.dims}.")
        order = [axis for axis in ("time", "level", "lat", "lon") if axis in variable.dims]
        return self._grid(array).orient(variable.transpose(*order).values.astype(np.float32, copy=False))

    def _grid(self, array: xr.DataArray) -> Grid:
        lat, lon = (array.coords.variables[axis].values for axis in ("lat", "lon"))
        if (key := (lat.tobytes(), lon.tobytes())) not in self._grids:
            self._grids[key] = Grid(lat, lon)
        return self._grids[key]

    def candidates(self) -> list[Candidates]:
        """The candidates of each series so far."""
        return [Candidates.from_steps(s.steps, s.calendar, **dict(key)) for key, s in self._series.items()]

    def tracks(self) -> pd.DataFrame:
        """The tracks of every series so far, as `stitch` describes them."""
        return stitch(self.candidates(), self.criteria)

    def save(self, path: str | Path) -> None:
        """Writes what has been found to one file, replacing it only once the new one is complete."""
        candidates = self.candidates()
        header = {
            "version": FORMAT_VERSION,
            "criteria": asdict(self.criteria),
            "series": [
                {"labels": k, "calendar": s.calendar, "first": s.first} for k, s in self._series.items()
            ],
        }
        arrays: dict[str, Any] = {
            f"{name}_{number}": getattr(series, name)
            for number, series in enumerate(candidates)
            for name in ("dates", "counts", "points")
        }
        with draft_of(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, header=json.dumps(header, default=float), **arrays)

    def restore(self, path: str | Path) -> None:
        """Goes back to what `save` wrote. A restored step that is fed again is replaced."""
        restored = {}
        try:
            with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as saved:
                header = json.loads(str(saved["header"]))
                if header["version"] > FORMAT_VERSION:
                    raise ValueError(f"format {header['version']} is from a later release")
                for number, entry in enumerate(header["series"]):
                    points = np.split(saved[f"points_{number}"], saved[f"counts_{number}"].cumsum())
                    dates = map(tuple, saved[f"dates_{number}"].tolist())
                    steps = {date: found.tobytes() for date, found in zip(dates, points, strict=False)}
                    series = _Series(entry["calendar"], tuple(entry["first"]), steps, set(steps))
                    restored[tuple(map(tuple, entry["labels"]))] = series
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise ReRouteError(f"{path}: expected a saved cyclone tracker; {error}.") from None
        for name, value in header["criteria"].items():
            if name in (*Criteria.DETECTION, "step_hours") and value != (now := getattr(self.criteria, name)):
                raise ReRouteError(f"{path} was tracked with {name}={value}, but this run has {name}={now}.")
        self._series = restored


def first_map(array: xr.DataArray) -> xr.DataArray:
    """A field that never changes, without the time and ensemble axes that it is often stored along."""
    others = {dim: 0 for dim in array.dims if dim not in ("lat", "lon")}
    return array.isel(others, drop=True) if others else array


def valid_times(array: xr.DataArray) -> xr.Variable:
    """The dates of a field. In fme's files `time` is the lead, and each sample has its own `valid_time`."""
    coordinates = array.coords.variables
    has_own = "valid_time" in coordinates and "time" in coordinates["valid_time"].dims
    return coordinates["valid_time"] if has_own else array["time"].variable


def _plain(value: Any) -> Any:
    """A label as JSON can hold it."""
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.integer):
        return int(value)
    return value if type(value) in (int, float, bool) else str(value)


def _prepare(
    values: Mapping[str, np.ndarray], arrays: Mapping[str, xr.DataArray], dates: list[Date]
) -> dict[str, np.ndarray]:
    """The fields that `detect` takes. A gap in one would hide storms, so it is refused."""
    for role, block in values.items():
        # 1e20 and above are fill values that a file has not declared.
        if not -1e19 < block.min() <= block.max() < 1e19:
            step = 0 if role == "zs" else np.argwhere(~(np.abs(block) < 1e19))[0, 0]
            raise ReRouteError(
                f"{arrays[role].name}: cyclones need finite values, found missing or infinite ones at "
                f"{date_text(dates[step])}."
            )
    fields = {role: to_si(role, arrays[role], block) for role, block in values.items()}
    if "geopotential" in fields:
        fields["temperature"] = fields["geopotential"]
    if "slp" not in fields:
        fields["slp"] = sea_level_pressure(fields["ps"], fields["t2m"], fields["zs"])
    return fields


def _record(series: _Series, date: Date, points: bytes) -> None:
    if date in series.steps and date not in series.restored:
        before, now = (np.frombuffer(packed, POINT) for packed in (series.steps[date], points))
        if not all(np.array_equal(before[name], now[name]) for name in ("lon", "lat", "slp")):
            raise ReRouteError(
                f"{date_text(date)} comes twice with different weather. Track separate runs separately, "
                "or give them a member coordinate."
            )
    series.restored.discard(date)
    series.steps[date] = points

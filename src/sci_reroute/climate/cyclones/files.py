"""Streams netCDF files and zarr stores through the tracker, a few steps at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.climate.cyclones.dates import date_text, split_times
from sci_reroute.climate.cyclones.fields import FIELDS, choose_fields, find_fields, select_levels
from sci_reroute.climate.cyclones.stitching import ENSEMBLE, Candidates, stitch
from sci_reroute.climate.cyclones.tracker import BLOCK_VALUES, Tracker, first_map, valid_times
from sci_reroute.data.files.gridded import open_groups
from sci_reroute.data.files.keywords import Keywords
from sci_reroute.data.files.markers import blank_variables
from sci_reroute.data.files.sources import locate, reading
from sci_reroute.errors import ReRouteError

ARMS = ("factual", "counterfactual")
# Reads grow to a file's own chunks, so that none is decompressed twice, up to this many values a field.
MAX_READ_VALUES = 1 << 25

DIGITS = np.array([1_000_000, 10_000, 100, 1])

Source = str | Path | xr.Dataset


@dataclass
class _Part:
    """One file, or one arm in a file."""

    name: str
    data: xr.Dataset
    fields: dict[str, xr.DataArray]
    arm: str | None
    # Closes the file, which reopens by itself when it is next read.
    release: Callable[[], None] = lambda: None

    @cached_property
    def dates(self) -> np.ndarray:
        """A number for the date of each step, YYYYMMDDHH."""
        timed = [array for array in self.fields.values() if "time" in array.dims and array.size]
        if not timed:
            return np.empty(0, int)
        times = valid_times(timed[0])
        with reading(self.name):
            return split_times(times.isel({dim: 0 for dim in times.dims if dim != "time"}).values)[0] @ DIGITS

    def goes_with(self, other: "_Part") -> bool:
        """Whether both can hold fields of the same arm and member."""
        shared = [name for name in ENSEMBLE if name in self.data.coords and name in other.data.coords]
        return self.arm in (other.arm, None) and all(
            np.array_equal(self.data[n], other.data[n]) for n in shared
        )


def track(
    sources: Source | Iterable[Source],
    criteria: Criteria | None = None,
    *,
    surface: Source | None = None,
    variables: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The cyclone tracks in Datasets, netCDF files or zarr stores, as `stitch` describes them.

    The sources make up one run between them. They may split it by time and by variable, in any order.
    `surface` is one more, of which only the surface height is used. `variables` is as in `Tracker`.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> tracks = cyclones.track("run.nc")
        >>> tracks["track_id"].nunique()
        3
    """
    return stitch(find_candidates(sources, criteria, surface=surface, variables=variables), criteria)


def find_candidates(
    sources: Source | Iterable[Source],
    criteria: Criteria | None = None,
    *,
    surface: Source | None = None,
    variables: Mapping[str, str] | None = None,
) -> list[Candidates]:
    """The first half of `track`: the candidates of each arm and member.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> (candidates,) = cyclones.find_candidates("run.nc")
        >>> len(candidates.dates)
        14
    """
    tracker = Tracker(criteria, variables=variables)
    sources = [sources] if isinstance(sources, str | Path | xr.Dataset) else list(sources)
    if not sources:
        raise ReRouteError("Cyclones: expected files or Datasets to track, found none.")
    with ExitStack() as stack:
        parts = [part for source in sources for part in _open(source, tracker.variables, stack)]
        if surface is None and not any("zs" in part.fields for part in parts):
            surface = _forcing_beside(sources)
        for part in [] if surface is None else _open(surface, tracker.variables, stack):
            parts.append(replace(part, fields={k: v for k, v in part.fields.items() if k == "zs"}))
        roles = choose_fields(
            {role for part in parts for role in part.fields}, tracker.criteria, tracker.variables
        )
        _check_all_used(parts, roles)
        blocks = _blocks(parts, roles, tracker.criteria.step_hours)
        # The next block is read and decompressed on another core while this one is searched.
        reader = stack.enter_context(ThreadPoolExecutor(1))
        upcoming = reader.submit(next, blocks, None)
        while block := upcoming.result():
            upcoming = reader.submit(next, blocks, None)
            part, arrays = block
            with reading(part.name):
                tracker.feed_fields(arrays, {"arm": part.arm} if part.arm else {})
    return tracker.candidates()


def _open(source: Source, variables: Mapping[str, str], stack: ExitStack) -> list[_Part]:
    if isinstance(source, xr.Dataset):
        return [_Part("Dataset", source, find_fields(source, variables), None)]
    with reading(path := locate(source)):
        groups, release = open_groups(path, ARMS)
        groups = {name: blank_variables(data, Keywords()) for name, data in groups.items()}
    stack.callback(release)
    arms: dict[str | None, xr.Dataset] = {arm: groups[arm] for arm in ARMS if arm in groups}
    parts = []
    for arm, data in (arms or {None: groups[""]}).items():
        # A group may leave the coordinates that it shares in the root.
        shared = {
            name: c
            for name, c in groups[""].coords.items()
            if name not in data and set(c.dims) <= set(data.dims)
        }
        with reading(str(path)):
            parts.append(
                _Part(str(path), data, find_fields(data.assign_coords(shared), variables), arm, release)
            )
    release()
    return parts


def _forcing_beside(sources: list[Source]) -> Path | None:
    """fme leaves the surface height out of its predictions, and writes it to a file next to them."""
    paths = [Path(source) for source in sources if not isinstance(source, xr.Dataset)]
    beside = [
        path.with_stem("autoregressive_target") for path in paths if path.stem == "autoregressive_predictions"
    ]
    return next((path for path in beside if path.exists()), None)


def _check_all_used(parts: list[_Part], roles: list[str]) -> None:
    """A file with weather but no pressure for any of its dates would be passed over, and its storms lost."""
    for part in parts:
        if roles[0] not in part.fields and set(roles) - {"zs"} & set(part.fields):
            leads = (other for other in parts if roles[0] in other.fields)
            if not any(np.isin(part.dates, lead.dates).any() for lead in leads):
                raise ReRouteError(f"{part.name}: found no {FIELDS[roles[0]][0]} for its dates in any file.")


def _blocks(
    parts: list[_Part], roles: list[str], step_hours: int
) -> Iterator[tuple[_Part, dict[str, xr.DataArray]]]:
    """Reads each file that has pressure in blocks of time, with the other fields wherever they are."""
    leads = [part for part in parts if roles[0] in part.fields]
    for part in leads:
        if len(np.unique(part.dates)) < len(part.dates):
            raise ReRouteError(f"{part.name}: expected each date once, found some twice.")
        if not len(part.dates):
            found = dict(part.fields[roles[0]].sizes)
            raise ReRouteError(f"{part.name}: cyclones need a time dimension with steps, found {found}.")
        wanted = np.arange(len(part.dates))
        if len(np.unique(part.dates % 100)) > 24 // step_hours:
            wanted = wanted[(part.dates % 100 - leads[0].dates[0] % 100) % step_hours == 0]
        holders = {role: [part] for role in roles if role in part.fields}
        for role in set(roles) - set(holders):
            holders[role] = [other for other in parts if role in other.fields and other.goes_with(part)]
        heights = [other.fields["zs"] for other in [part, *reversed(parts)] if "zs" in other.fields]
        surface = {"zs": first_map(heights[0]).compute()} if heights else {}

        in_use: dict[int, _Part] = {}
        for steps in _time_blocks(part.fields[roles[0]], wanted):
            with reading(part.name):
                arrays = {r: _read(r, part.dates[steps], holders[r], in_use) for r in roles if r != "zs"}
            yield part, arrays | surface
        # An open netCDF file holds on to a cache of its chunks.
        for finished in in_use.values():
            finished.release()


def _time_blocks(pressure: xr.DataArray, steps: np.ndarray) -> list[np.ndarray]:
    per_step = pressure.size // pressure.sizes["time"]
    preferred = pressure.encoding.get("preferred_chunks", {})
    stored = preferred.get("time", preferred.get("valid_time", 1))
    size = max(1, min(max(1, BLOCK_VALUES // per_step // stored) * stored, MAX_READ_VALUES // per_step))
    return [steps[start : start + size] for start in range(0, len(steps), size)]


def _read(role: str, dates: np.ndarray, holders: list[_Part], in_use: dict[int, _Part]) -> xr.DataArray:
    """One field at the given dates, from whichever files hold them."""
    pieces, positions, missing = [], [], np.ones(len(dates), bool)
    for part in holders:
        at, steps = np.nonzero((dates[:, None] == part.dates) & missing[:, None])
        if len(steps):
            in_use[id(part)], missing[at] = part, False
            time = slice(steps[0], steps[-1] + 1) if (np.diff(steps) == 1).all() else steps
            pieces.append(
                select_levels(role, part.fields[role]).isel(time=time, missing_dims="ignore").compute()
            )
            positions.append(at)
    if missing.any():
        date = dates[missing][0] // DIGITS % [10**6, 100, 100, 100]
        raise ReRouteError(f"found no {FIELDS[role][0]} for {date_text(date)} in any file.")
    if len(pieces) == 1:
        return pieces[0]
    try:
        joined = xr.concat(pieces, "time", join="exact", coords="minimal", compat="override")
    except ValueError:
        raise ReRouteError(
            f"expected one grid in all the files of {pieces[0].name}, found several."
        ) from None
    return joined.isel(time=np.argsort(np.concatenate(positions)))

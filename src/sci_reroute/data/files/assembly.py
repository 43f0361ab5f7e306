"""One or more Datasets, still on disk, to one over (trajectory, time, *space) with even steps."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data.files.joining import join_in_time, require_one_clock, require_same
from sci_reroute.data.files.keywords import Join
from sci_reroute.data.files.lazy import Tile, mosaic
from sci_reroute.data.files.names import TIME, TRAJECTORY, list_names
from sci_reroute.data.files.placement import RECORDED_TIME, place
from sci_reroute.data.time.steps import RepeatedTimeError
from sci_reroute.errors import ReRouteError


@dataclass
class _Part:
    """A file's contents, and the index in the whole of each of its trajectories and times."""

    file: str
    data: xr.Dataset
    places: dict[str, np.ndarray] = field(default_factory=dict)


_Record = list[_Part]
"""Parts that hold the same trajectories, one after another in time."""


def assemble(files: dict[str, xr.Dataset], join: Join, even: bool = True) -> xr.Dataset:
    """Files with the same variables join in time or as trajectories; files with other variables merge."""
    stamps = [data[TIME] for data in files.values() if TIME in data.coords and not data[TIME].ndim]
    are_snapshots = join != TRAJECTORY and 1 < len(files) == len({stamp.item() for stamp in stamps})
    groups: dict[frozenset[Hashable], list[_Part]] = {}
    for file, data in files.items():
        if not data.data_vars or 0 in (data.sizes.get(TIME), data.sizes.get(TRAJECTORY)):
            raise ReRouteError(f"expected variables with values in {file}, found none.")
        data = _with_time_axis(data) if are_snapshots else data
        groups.setdefault(_main_variables(data), []).append(_Part(file, data))
    if sum(map(len, groups)) > len(frozenset().union(*groups)):
        require_same("variables", {parts[0].file: names for names, parts in groups.items()})
    joined = [_join(parts, join, even) for parts in groups.values()]
    if len(joined) == 1:
        return joined[0]
    try:
        return xr.merge(joined, join="exact", compat="no_conflicts", combine_attrs="override")
    except ValueError as error:
        raise ReRouteError(
            f"{list_names(parts[0].file for parts in groups.values())} hold different variables, so they "
            f"must share their trajectories, times and grid: {error}"
        ) from error


def _main_variables(data: xr.Dataset) -> frozenset[Hashable]:
    """What a file is about: not the cell bounds and grid constants that files of any variable repeat."""
    names = [name for name in data.data_vars if not str(name).endswith(("bnds", "bounds"))]
    return frozenset([name for name in names if TIME in data.variables[name].dims] or names)


def _with_time_axis(snapshot: xr.Dataset) -> xr.Dataset:
    """`expand_dims`, without loading the values."""
    places = {TRAJECTORY: np.arange(snapshot.sizes.get(TRAJECTORY, 1)), TIME: np.zeros(1, int)}
    data = snapshot.coords.to_dataset().expand_dims(TIME)
    for name, variable in snapshot.data_vars.items():
        shape = {dim: len(places[dim]) for dim in places if dim in (TIME, *variable.dims)}
        data[name] = _lay_out(name, [_Part("", snapshot, places)], shape | dict(variable.sizes))
    return data.assign_attrs(snapshot.attrs)


def _join(parts: list[_Part], join: Join, even: bool) -> xr.Dataset:
    _require_alike(parts)
    first = parts[0].data
    records = _find_records(parts, join)
    labels = _number_trajectories(records)
    coords: dict[Hashable, Any] = {} if labels is None else {TRAJECTORY: labels}
    variables: dict[Hashable, Any] = {}
    # What a file holds as a constant gains the dimension along which the files differ in it.
    changing = {name for record in records for name in _differing(record, {TIME})}
    distinct = _differing([record[0] for record in records], {TIME, TRAJECTORY})

    if TIME in first.dims:
        if first[TIME].ndim > 1:
            records = [[single] for part in parts for single in _split_by_clock(part)]
        coords[TIME], recorded = _place_records(records, labels, even)
        variables = {} if recorded is None else {RECORDED_TIME: recorded}

    sizes = dict(first.sizes) | {dim: len(values) for dim, values in coords.items()}
    largest_first = sorted(first.data_vars.values(), key=lambda variable: -variable.ndim)
    order = [TRAJECTORY, TIME, *(dim for variable in largest_first for dim in variable.dims), *first.dims]
    order = sorted(dict.fromkeys(order), key=lambda dim: str(dim).startswith("component"))
    parts = [part for record in records for part in record]
    for name in [name for name in first.variables if name not in coords]:
        dims = {*first.variables[name].dims, *[TIME] * (name in changing)}
        if name in distinct or (TIME in dims and len(records) > 1):
            dims.add(TRAJECTORY)
        is_coord = name in first.coords and name not in changing | distinct
        shape = {dim: sizes[dim] for dim in order if dim in dims}
        (coords if is_coord else variables)[name] = _lay_out(name, parts, shape)
    return xr.Dataset(variables, coords, first.attrs)


def _differing(parts: list[_Part], without: set[str]) -> set[Hashable]:
    """The variables that have none of the dimensions `without` and are not the same in all parts."""
    return {
        name
        for name, variable in parts[0].data.variables.items()
        if without.isdisjoint(variable.dims)
        and not all(variable.equals(part.data.variables[name]) for part in parts[1:])
    }


def _require_alike(parts: list[_Part]) -> None:
    def describe(name: Hashable, variable: xr.Variable) -> str:
        units = [f"[{variable.attrs['units']}]"] if "units" in variable.attrs else []
        dims = [dim if dim in (TRAJECTORY, TIME) else f"{dim}={size}" for dim, size in variable.sizes.items()]
        return " ".join([str(name), *units, f"({', '.join(sorted(map(str, dims)))})"])

    contents = {part.file: {describe(*entry) for entry in part.data.variables.items()} for part in parts}
    require_same("variables, units and sizes", contents)
    for dim in set(parts[0].data.indexes) - {TRAJECTORY, TIME}:
        for part in parts[1:]:
            if not parts[0].data.variables[dim].equals(part.data.variables[dim]):
                raise ReRouteError(
                    f"expected one grid, found other values of {dim!r} in {parts[0].file} and {part.file}."
                )


def _own_labels(data: xr.Dataset) -> tuple[Any, ...]:
    return tuple(data[TRAJECTORY].values) if TRAJECTORY in data.variables else ()


def _find_records(parts: list[_Part], join: Join) -> list[_Record]:
    first = parts[0].data
    if TIME not in first.dims or first[TIME].ndim > 1 or (TIME not in first.variables and join is None):
        return [[part] for part in parts]
    alike: dict[Any, _Record] = {}
    for part in parts:
        alike.setdefault((_own_labels(part.data), part.data.sizes.get(TRAJECTORY)), []).append(part)
    records = []
    for group in alike.values():
        times = {part.file: part.data[TIME].values for part in group}
        is_unlike = TIME not in first.variables or (join is None and _differing(group, {TIME}))
        new = None if is_unlike else join_in_time(times, join)
        for part in group:
            part.data = part.data.isel({TIME: new[part.file]}) if new else part.data
        records += [group] if new or join == TIME else [[part] for part in group]
    return records


def _number_trajectories(records: list[_Record]) -> np.ndarray | None:
    """Give each part its rows of the whole, and return the rows' labels: None for one unlabelled run."""
    labels: list[Any] = []
    with_files: list[str] = []
    for record in records:
        file, count = record[0].file, record[0].data.sizes.get(TRAJECTORY)
        rows = len(labels) + np.arange(count or 1)
        for part in record:
            part.places[TRAJECTORY] = rows
        own = [file] if count is None else _own_labels(record[0].data) or list(rows)
        labels += own
        with_files += [f"{file}/{label}" for label in own]
    if len(records) == 1:
        return np.array(labels) if TRAJECTORY in records[0][0].data.dims else None
    return np.array(labels if len(set(labels)) == len(labels) else with_files)


def _split_by_clock(part: _Part) -> list[_Part]:
    """Trajectories with times of their own, one by one and without their padding."""
    clock = part.data.variables[TIME]
    times = clock.transpose(TRAJECTORY, TIME).values
    data = part.data.drop_vars(TIME)
    if (times == times[0]).all():
        return [_Part(part.file, data.assign_coords({TIME: (TIME, times[0], clock.attrs)}), part.places)]
    singles = []
    for row, own in enumerate(times):
        kept = np.flatnonzero(pd.notna(own))
        if not len(kept):
            raise ReRouteError(f"expected times for trajectory number {row} of {part.file}, found none.")
        single = data.isel({TRAJECTORY: slice(row, row + 1), TIME: kept})
        single = single.assign_coords({TIME: (TIME, own[kept], clock.attrs)})
        singles.append(_Part(part.file, single, {TRAJECTORY: part.places[TRAJECTORY][row : row + 1]}))
    return singles


def _place_records(records: list[_Record], labels: np.ndarray | None, even: bool) -> tuple[xr.Variable, Any]:
    """Give each part its steps of the whole. Return the time axis, and the recorded times if it loses any."""
    parts = [part for record in records for part in record]
    clock = parts[0].data[TIME]
    require_one_clock({part.file: part.data[TIME].values for part in parts})
    times = [np.concatenate([part.data[TIME].values for part in record]) for record in records]
    if TIME not in parts[0].data.variables:
        times = [np.arange(len(own)) for own in times]
    rows = [record[0].places[TRAJECTORY] for record in records]
    owners = np.repeat(np.arange(len(records)), [len(own) for own in times])
    names = [labels[own[0]] for own in rows] if labels is not None and len(records) > 1 else None
    try:
        placed = place(np.concatenate(times), owners, names, even)
    except RepeatedTimeError as error:
        raise ReRouteError(f"{error} If these are separate samples and not steps, give time=False.") from None
    ends = np.cumsum([part.data.sizes[TIME] for part in parts])
    for part, steps in zip(parts, np.split(placed.steps, ends[:-1]), strict=True):
        part.places[TIME] = steps
    axis = xr.Variable(TIME, placed.axis, clock.attrs)
    if placed.recorded is None:
        return axis, None
    if len(records) == 1:
        return axis, (TIME, placed.recorded[0])
    return axis, ((TRAJECTORY, TIME), np.repeat(placed.recorded, [len(own) for own in rows], axis=0))


def _lay_out(name: Hashable, parts: list[_Part], shape: dict[Any, int]) -> xr.Variable:
    first = parts[0].data.variables[name]
    laid = [dim for dim in (TRAJECTORY, TIME) if dim in shape]
    in_place = all(np.array_equal(parts[0].places[dim], np.arange(shape[dim])) for dim in laid)
    if in_place and first.dims == tuple(shape):
        return first
    # Files that join in time each repeat what has no time. One copy is enough.
    tiles = {
        tuple(int(part.places[dim][0]) for dim in laid): Tile(part.data.variables[name], part.places)
        for part in parts
    }
    return mosaic(list(tiles.values()), shape, first.attrs)

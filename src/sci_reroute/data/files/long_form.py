"""Tables with one row for each trajectory, time and place, to a Dataset."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data.files.joining import join_in_time, require_same
from sci_reroute.data.files.keywords import Keywords, axis_names
from sci_reroute.data.files.layout import Cells
from sci_reroute.data.files.names import TIME, TRAJECTORY, could_be, find_role, list_names
from sci_reroute.data.files.placement import MAX_GROWTH, RECORDED_TIME, SMALL_GRID, blank, place
from sci_reroute.data.files.tables import guess_time, interpret
from sci_reroute.data.time.parsing import NotTimesError
from sci_reroute.data.time.steps import JITTER, RepeatedTimeError, elapsed
from sci_reroute.errors import ReRouteError

# Where times repeat, these are tried as the trajectory, and then as space.
_STATIONS = ("station", "station_id", "site", "site_id", "location", "sensor", "sensor_id")
_PLACES = ("depth", "height", "altitude", "layer", "position", "lat", "latitude", "lon", "longitude", *"xyz")


def find_roles(cells: Cells, how: Keywords) -> tuple[Keywords, pd.DataFrame]:
    """The table, and the keywords that read it: dates are its time only if they make a series."""
    guess = guess_time(cells.columns) if how.time is None else []
    tried = replace(how, time=guess) if guess else how
    try:
        frame = interpret(cells, tried)
        keys = [name for name in (TRAJECTORY, TIME) if name in frame]
        stations, places = (list(frame.columns[could_be(own, frame)]) for own in (_STATIONS, _PLACES))
        if stations and keys == [TIME] and how.trajectory is None and frame.duplicated(keys).any():
            tried, keys = replace(tried, trajectory=stations[0]), [TRAJECTORY, TIME]
            frame = interpret(cells, tried)
        if places and TIME in keys and how.axes is None and frame.duplicated(keys).any():
            groups = frame.groupby(keys, observed=True)
            places = [name for name in places if groups[name].nunique().max() > 1]
            if places and groups.ngroups * frame[places].nunique().prod() < 2 * len(frame):
                tried = replace(tried, axes=places)
                how.show("axes", places)
        if not guess or how.resample or _is_series(frame, tried):
            return tried, frame
        why = "its values repeat or are unevenly spaced"
    except NotTimesError as error:
        if not guess:
            raise
        why = str(error).partition(". For")[0].rstrip(".")
    how.notes.append(
        f"Each row is a separate sample, and {list_names(guess)} is not used as time: {why}. To use it, give "
        "time=, with trajectory= or resample= as needed; time=False says that it is not wanted."
    )
    return (how := replace(how, time=False)), interpret(cells, how)


def _is_series(frame: pd.DataFrame, how: Keywords) -> bool:
    """Whether most of the first trajectory's times, at its first place, are one step apart."""
    keys = [name for name in (TRAJECTORY, *_axes(frame, how)) if name in frame]
    times = frame[TIME][(frame[keys] == frame[keys].iloc[0]).all(axis=1)] if keys else frame[TIME]
    spans = np.diff(np.sort(elapsed(times.to_numpy())))
    return len(spans) > 1 and np.mean(np.abs(spans - np.median(spans)) < JITTER * np.median(spans)) >= 0.75


def _axes(frame: pd.DataFrame, how: Keywords) -> list[str]:
    named = [name for name in axis_names(how.axes) if name not in (TRAJECTORY, TIME)]
    return [str(find_role("axes", name, frame)) for name in named]


def to_dataset(frame: pd.DataFrame, how: Keywords | None = None) -> xr.Dataset:
    """Spread a table from `read_table` over (trajectory, time, *axes)."""
    how, keys = how or Keywords(), [name for name in (TRAJECTORY, TIME) if name in frame]
    axes, units = _axes(frame, how), frame.attrs.pop("units", {})  # pandas would copy them for each column.
    names = [name for name in frame if name not in (*keys, *axes)]
    advice = f"For several runs or places, name one of {list_names(names)} with trajectory= or axes="
    index: dict[str, Any] = {}  # Each row's position along each dimension.
    data = xr.Dataset()
    if TRAJECTORY in frame:
        labels = frame[TRAJECTORY].array
        index[TRAJECTORY], data[TRAJECTORY] = labels.codes, labels.categories.to_numpy()
    elif not (keys or axes):
        index[TRAJECTORY] = data[TRAJECTORY] = pd.RangeIndex(len(frame))
    if TIME in frame:
        moment: Any = frame.groupby(keys, observed=True).ngroup().to_numpy() if axes else slice(None)
        once = np.unique(moment, return_index=True)[1] if axes else moment
        owners, labels = index.get(TRAJECTORY, np.zeros(len(frame), np.int8)), data.indexes.get(TRAJECTORY)
        try:
            placed = place(frame[TIME].to_numpy()[once], owners[once], labels, how.resample is None)
        except RepeatedTimeError as error:
            raise ReRouteError(f"{error} {advice}. If rows are separate samples, give time=False.") from None
        index[TIME], data[TIME] = placed.steps[moment], placed.axis
        if placed.recorded is not None:
            data[RECORDED_TIME] = keys, placed.recorded if TRAJECTORY in frame else placed.recorded[0]
    for name in axes:
        index[name], data[name] = pd.factorize(frame[name].to_numpy(), sort=True, use_na_sentinel=False)

    dims, shape = list(index), [data.sizes[dim] for dim in index]
    if prod(shape) > max(MAX_GROWTH * len(frame), SMALL_GRID):
        raise ReRouteError(f"expected rows that fill a grid over {axes}, found {len(frame):,} for {shape}.")
    cells = np.ravel_multi_index(tuple(index.values()), shape)
    in_order = len(frame) == prod(shape) and bool((cells[1:] > cells[:-1]).all())
    if not in_order and (axes or TIME not in frame) and (again := pd.Index(cells).duplicated()).any():
        raise ReRouteError(
            f"{', '.join(f'{dim} {frame[dim].iloc[again.argmax()]}' for dim in dims)} has several rows. {advice}, "
            "or the time with time=. If rows are separate samples, give trajectory=False."
        )

    # A column that is constant within each trajectory, or over the places at each time, loses those axes.
    coarser = []
    for count in range(1, min(len(keys) + 1, len(dims))):
        if prod(shape[count:]) > 1:
            group, some_row = cells // prod(shape[count:]), np.zeros(prod(shape[:count]), np.int64)
            some_row[group] = np.arange(len(frame))
            coarser.append((count, group, some_row))
    variables = {}
    for name in names:
        values = _values(frame[name])
        fitting = (own for own in coarser if _is_constant(values, *own[1:], dims[own[0] - 1] == TIME))
        count, where, _ = next(fitting, (len(dims), cells, None))
        grid = values if in_order and where is cells else blank((prod(shape[:count]),), values.dtype)
        if grid is not values:
            grid[where] = values
        variables[name] = xr.Variable(dims[:count], grid.reshape(shape[:count]))
    data = xr.Dataset(dict(data.data_vars) | variables, data.coords)
    for name, unit in units.items():
        data.variables[name].attrs["units"] = unit
    return data


def join_frames(frames: dict[str, pd.DataFrame], how: Keywords) -> pd.DataFrame:
    """Several tables as one. Where they would clash, each file's name sets its trajectories apart."""
    files, keys, shared = list(frames), {TRAJECTORY, TIME}, set.intersection(*map(set, frames.values()))
    needed = keys if shared - keys else set().union(*frames.values())
    require_same("columns", {file: set(own) & needed for file, own in frames.items()})
    units = {(file, name): own.attrs["units"].get(name, "") for file, own in frames.items() for name in own}
    for name in dict.fromkeys(name for _, name in units):
        require_same(
            "units", {file: {f"{name} [{units[file, name]}]"} for file in files if name in frames[file]}
        )
    if partial := {name for _, name in units} - shared:
        how.notes.append(
            f"Only some files have {list_names(sorted(partial))}, which is missing in the others."
        )
    labels = [label for own in frames.values() if TRAJECTORY in own for label in own[TRAJECTORY].unique()]
    are_apart = 0 < len(set(labels)) == len(labels)
    new = None
    if TIME in shared and not are_apart:
        new = join_in_time({file: own[TIME].to_numpy() for file, own in frames.items()}, how.join)
    parts = [own[new[file]] if new else own for file, own in frames.items()]
    table = pd.concat(parts, ignore_index=True)
    table.attrs["units"] = {name: unit for (_, name), unit in units.items() if unit}
    file_of_row = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    if TRAJECTORY in table:
        codes, labels = pd.factorize(table[TRAJECTORY])
        # A label in two files is one trajectory only if the second file carries on from the first.
        if not (new or are_apart):
            pairs, codes = np.unique(file_of_row * len(labels) + codes, return_inverse=True)
            labels = [f"{files[pair // len(labels)]}/{labels[pair % len(labels)]}" for pair in pairs]
        table[TRAJECTORY] = pd.Categorical.from_codes(codes, list(labels))
    elif TIME in table and not new:
        table[TRAJECTORY] = pd.Categorical.from_codes(file_of_row, files)
    return table


def _values(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        (values := column.to_numpy()).setflags(write=True)  # pandas lends read-only views of what is ours.
        return values
    # Repeated text shares one object, which is quicker to build and to compare.
    codes, distinct = pd.factorize(column)
    return np.append(distinct.to_numpy(object), np.nan)[codes]


def _is_constant(values: np.ndarray, group: np.ndarray, some_row: np.ndarray, nan_too: bool) -> bool:
    pairs = ((values[rows], values[some_row][group[rows]]) for rows in (slice(100), slice(None)))
    return all(((own == usual) | (nan_too and pd.isna(own) & pd.isna(usual))).all() for own, usual in pairs)

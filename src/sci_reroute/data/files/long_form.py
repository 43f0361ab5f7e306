"""Tables with one row for each trajectory, time and place, to a Dataset."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data.files.bare_arrays import axis_names
from sci_reroute.data.files.joining import join_in_time, require_same
from sci_reroute.data.files.keywords import Keywords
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
    logging.getLogger("sci_reroute").warning(how.notes[-1])
    return (how := replace(how, time=False)), interpret(cells, how)


def _is_series(frame: pd.DataFrame, how: Keywords) -> bool:
    """Whether most of the first trajectory's times, at its first place, are one step apart."""
    keys = [name for name in (TRAJECTORY, *_axes(frame, how)) if name in frame]
    times = frame[TIME][(frame[keys] == frame[keys].iloc[0]).all(axis=1)] if keys else frame[TIME]
    spans = np.diff(np.sort(elapsed(times.to_numpy())))
    return len(spans) > 1 and np.mean(np.abs(spans - np.median(spans)) < JITTER * np.median(spans)) >= 0.75


def _axes(frame: pd.DataFrame, how: Keywords) -> list[str]:
    named = [name for name in axis_names(how.axes or ()) if name not in (TRAJECTORY, TIME)]
    return [str(find_role("axes", name, frame)) for name in named]


def to_dataset(frame: pd.DataFrame, how: Keywords | None = None) -> xr.Dataset:
    """Spread a table from `read_table` over (trajectory, time, *axes)."""
    axes, keys = (
        _axes(frame, how := how or Keywords()),
        [name for name in (TRAJECTORY, TIME) if name in frame],
    )
    columns = {name: frame[name] for name in frame if name not in (*keys, *axes)}
    index: dict[str, np.ndarray] = {}
    coords: dict[str, Any] = {}
    variables: dict[Any, Any] = {}
    if TRAJECTORY in frame:
        index[TRAJECTORY], coords[TRAJECTORY] = (
            frame[TRAJECTORY].cat.codes.to_numpy(),
            frame[TRAJECTORY].cat.categories.to_numpy(),
        )
    elif not (keys or axes):
        index[TRAJECTORY], coords[TRAJECTORY] = np.arange(len(frame)), pd.RangeIndex(len(frame))
    advice = f"For several runs or places, name one of {list_names(columns)} with trajectory= or axes="
    if TIME in frame:
        moment: Any = frame.groupby(keys, observed=True).ngroup().to_numpy() if axes else slice(None)
        once = np.unique(moment, return_index=True)[1] if axes else moment
        owners = index.get(TRAJECTORY, np.zeros(len(frame), np.int8))[once]
        try:
            placed = place(frame[TIME].to_numpy()[once], owners, coords.get(TRAJECTORY), how.resample is None)
        except RepeatedTimeError as error:
            raise ReRouteError(
                f"{error} {advice}; if each row is a separate sample, give time=False."
            ) from None
        index[TIME], coords[TIME] = placed.steps[moment], placed.axis
        if placed.recorded is not None:
            variables[RECORDED_TIME] = (keys, placed.recorded if TRAJECTORY in frame else placed.recorded[0])
    for name in axes:
        index[name], coords[name] = pd.factorize(frame[name].to_numpy(), sort=True, use_na_sentinel=False)

    shape = tuple(map(len, coords.values()))
    if np.prod(shape, dtype=float) > max(MAX_GROWTH * len(frame), SMALL_GRID):
        raise ReRouteError(
            f"expected the rows to fill a grid over {axes}, found {len(frame):,} rows for {shape}."
        )
    cells = np.ravel_multi_index(tuple(index.values()), shape)
    in_order = len(frame) == np.prod(shape) and bool((cells[1:] > cells[:-1]).all())
    if not in_order and (axes or TIME not in frame) and (again := pd.Index(cells).duplicated()).any():
        place_of = ", ".join(f"{name} {frame[name].iloc[again.argmax()]}" for name in (*keys, *axes))
        raise ReRouteError(
            f"{place_of} has several rows. {advice}, or its time with time=. Give trajectory=False if each row "
            "is a separate sample."
        )

    # A column that is constant within each trajectory, or over the places at each time, loses those axes.
    coarser = []
    for count in range(
        1 if TRAJECTORY in frame else len(shape) - len(axes), len(shape) - max(len(axes), 1) + 1
    ):
        if count and np.prod(shape[count:]) > 1:
            group, some_row = cells // np.prod(shape[count:]), np.zeros(np.prod(shape[:count]), np.int64)
            some_row[group] = np.arange(len(frame))
            coarser.append((count, group, some_row))
    for name, column in columns.items():
        values, count, where = _values(column), len(shape), None if in_order else cells
        for fewer, group, some_row in coarser:
            if all(
                _same(values[rows], values[some_row[group[rows]]], fewer > 1 or TRAJECTORY not in frame)
                for rows in (slice(100), slice(None))
            ):
                count, where = fewer, group
                break
        grid = values if where is None else blank((np.prod(shape[:count]),), values.dtype)
        if where is not None:
            grid[where] = values
        variables[name] = (list(coords)[:count], grid.reshape(shape[:count]))

    data = xr.Dataset(variables, coords)
    for name, units in frame.attrs.get("units", {}).items():
        data[name].attrs["units"] = units
    return data


def join_frames(frames: dict[str, pd.DataFrame], how: Keywords) -> pd.DataFrame:
    """Several tables as one. Where they would clash, each file's name sets its trajectories apart."""
    files, keys = list(frames), {TRAJECTORY, TIME}
    shared = set.intersection(*map(set, frames.values()))
    require_same(
        "columns", {file: set(own) & keys if shared - keys else set(own) for file, own in frames.items()}
    )
    require_same(
        "units",
        {
            file: {f"{name} [{unit}]" for name, unit in own.attrs["units"].items() if name in shared}
            for file, own in frames.items()
        },
    )
    units = [own.attrs["units"] for own in frames.values()]
    # A column that only some files have, in units that differ, has no one meaning.
    unlike = {
        name
        for name, _ in set().union(*(own.items() for own in units))
        if len({own.attrs["units"].get(name) for own in frames.values() if name in own}) > 1
    }
    new = (
        join_in_time({file: own[TIME].to_numpy() for file, own in frames.items()}, how.join)
        if TIME in shared and not _apart(frames)
        else None
    )
    parts = [own[new[file]] if new else own for file, own in frames.items()]
    table = pd.concat(parts, ignore_index=True).drop(columns=list(unlike))
    table.attrs["units"] = {name: unit for own in units for name, unit in own.items() if name in table}
    if partial := [name for name in table if name not in shared]:
        how.notes.append(
            f"Only some of the files have {list_names(partial)}, which the others read as missing."
        )
    file_of_row = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    if TRAJECTORY in table:
        codes, labels = pd.factorize(table[TRAJECTORY])
        # A label in two files is one trajectory only if the second file carries on from the first.
        if not (new or _apart(frames)):
            pairs, codes = np.unique(file_of_row * len(labels) + codes, return_inverse=True)
            labels = [f"{files[pair // len(labels)]}/{labels[pair % len(labels)]}" for pair in pairs]
        table[TRAJECTORY] = pd.Categorical.from_codes(codes, list(labels))
    elif TIME in table and not new:
        table[TRAJECTORY] = pd.Categorical.from_codes(file_of_row, files)
    return table


def _apart(frames: dict[str, pd.DataFrame]) -> bool:
    """Whether each file labels trajectories that no other has."""
    labels = [
        label for own in frames.values() if TRAJECTORY in own for label in own[TRAJECTORY].cat.categories
    ]
    return bool(labels) and len(set(labels)) == len(labels)


def _values(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        return column.to_numpy(copy=True)  # pandas lends only read-only views.
    # Repeated text shares one object, which is quicker to build and to compare.
    codes, distinct = pd.factorize(column)
    return np.append(distinct.to_numpy(object), np.nan)[codes]


def _same(values: np.ndarray, others: np.ndarray, with_nan: bool) -> bool:
    return bool(((values == others) | (with_nan and pd.isna(values) & pd.isna(others))).all())

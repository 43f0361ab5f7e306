"""Tables with one row for each trajectory and time, to a Dataset."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data.files.joining import Join, require_same, should_join_in_time
from sci_reroute.data.files.names import TIME, TRAJECTORY, list_names
from sci_reroute.data.files.placement import RECORDED_TIME, blank, place
from sci_reroute.data.time.steps import RepeatedTimeError
from sci_reroute.errors import ReRouteError


def to_dataset(frame: pd.DataFrame) -> xr.Dataset:
    """Spread a table from `read_table` over (trajectory, time)."""
    has_labels = TRAJECTORY in frame
    owners = frame[TRAJECTORY].cat.codes.to_numpy() if has_labels else np.zeros(len(frame), np.int8)
    labels = frame[TRAJECTORY].cat.categories.to_numpy() if has_labels else None
    columns = {name: frame[name] for name in frame if name not in (TRAJECTORY, TIME)}
    coords: dict[str, Any] = {} if labels is None else {TRAJECTORY: labels}
    variables: dict[Any, Any] = {}

    if TIME not in frame:
        if labels is not None and len(labels) < len(frame):
            raise ReRouteError(
                f"trajectory {labels[np.bincount(owners).argmax()]} has several rows, but no column is "
                f"called 'time'. Name one of {list_names(columns)} with time=, or give trajectory=False if "
                "each row is a separate sample."
            )
        order = slice(None) if labels is None else np.argsort(owners)
        coords.setdefault(TRAJECTORY, pd.RangeIndex(len(frame)))
        variables = {name: (TRAJECTORY, _values(column)[order]) for name, column in columns.items()}
    else:
        try:
            placed = place(frame[TIME].to_numpy(), owners, labels)
        except RepeatedTimeError as error:
            if labels is not None:
                raise
            raise ReRouteError(
                f"{error} If the table holds several trajectories, name one of {list_names(columns)} with "
                "trajectory=; if each row is a separate sample, give time=False."
            ) from None
        coords[TIME] = placed.axis
        shape = (1 if labels is None else len(labels), len(placed.axis))
        cells = owners.astype(np.int64) * shape[1] + placed.steps
        is_full = len(frame) == shape[0] * shape[1]
        in_order = is_full and bool((cells[1:] > cells[:-1]).all())
        some_row = np.empty(shape[0], np.int64)
        some_row[owners] = np.arange(len(frame))

        for name, column in columns.items():
            values = _values(column)
            if labels is not None and shape[1] > 1 and _is_constant(values, values[some_row], owners):
                variables[name] = (TRAJECTORY, values[some_row])
                continue
            if in_order:
                grid = values.reshape(shape)
            else:
                grid = blank(shape, values.dtype)
                grid.reshape(-1)[cells] = values
            variables[name] = (TIME, grid[0]) if labels is None else ((TRAJECTORY, TIME), grid)
        if placed.recorded is not None:
            recorded = xr.Variable((TRAJECTORY, TIME), placed.recorded)
            variables.setdefault(RECORDED_TIME, recorded[0] if labels is None else recorded)

    data = xr.Dataset(variables, coords)
    for name, units in frame.attrs.get("units", {}).items():
        data[name].attrs["units"] = units
    return data


def join_frames(frames: list[pd.DataFrame], files: list[str], join: Join) -> pd.DataFrame:
    """Several tables as one. Where they would clash, each file's name sets its trajectories apart."""
    units = {file: frame.attrs["units"] for file, frame in zip(files, frames, strict=True)}
    require_same("columns", {file: set(frame) for file, frame in zip(files, frames, strict=True)})
    require_same(
        "units", {file: {f"{name} [{unit}]" for name, unit in units[file].items()} for file in files}
    )
    continues = _continues(frames, files, join)
    table = pd.concat(frames, ignore_index=True)
    table.attrs["units"] = units[files[0]]
    file_of_row = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])

    if TRAJECTORY in table:
        codes, labels = pd.factorize(table[TRAJECTORY])
        pairs, owners = np.unique(file_of_row * len(labels) + codes, return_inverse=True)
        # A label in two files is one trajectory only if the second file carries on from the first.
        if len(pairs) == len(labels) or continues:
            table[TRAJECTORY] = pd.Categorical.from_codes(codes, list(labels))
        else:
            names = [f"{files[pair // len(labels)]}/{labels[pair % len(labels)]}" for pair in pairs]
            table[TRAJECTORY] = pd.Categorical.from_codes(owners, names)
    elif TIME in table and not continues:
        table[TRAJECTORY] = pd.Categorical.from_codes(file_of_row, files)
    return table


def _continues(frames: list[pd.DataFrame], files: list[str], join: Join) -> bool:
    if TIME not in frames[0]:
        return False
    times = {file: frame[TIME].to_numpy() for file, frame in zip(files, frames, strict=True)}
    return should_join_in_time(times, join)


def _values(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        return column.to_numpy(copy=True)  # pandas lends only read-only views.
    # Repeated text shares one object, which is quicker to build and to compare.
    codes, distinct = pd.factorize(column)
    return np.append(distinct.to_numpy(object), np.nan)[codes]


def _is_constant(values: np.ndarray, per_trajectory: np.ndarray, owners: np.ndarray) -> bool:
    return all((values[rows] == per_trajectory[owners[rows]]).all() for rows in (slice(100), slice(None)))

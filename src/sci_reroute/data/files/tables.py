"""One table, as people save it, to a clean DataFrame."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.data.files.delimited import read_delimited
from sci_reroute.data.files.keywords import Keywords, axis_names, listed
from sci_reroute.data.files.layout import Cells, Layout
from sci_reroute.data.files.markers import blank_markers, markers_for
from sci_reroute.data.files.names import RUN_NAMES, TIME, TRAJECTORY, find_name, find_role, natural_order
from sci_reroute.data.files.numbers import as_numbers, blank_missing, cast, is_text, read_numbers
from sci_reroute.data.files.sources import PARQUET, TABLES, WORKBOOK, File, Location, locate, reading
from sci_reroute.data.files.workbook import read_workbook
from sci_reroute.data.time.parsing import CLOCK, NotTimesError, as_whole, date_parts, read_times
from sci_reroute.errors import ReRouteError


def read_table(path: Location, **keywords: Any) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, with its rows in the file's order.

    Columns of numbers become floats, and other columns stay text. The trajectory and time columns, if there
    are any, are renamed `trajectory` and `time`; times become numbers, dates or durations, and need not be
    even. `frame.attrs["units"]` maps columns to the units that the header gives. The keywords are those of
    `open_trajectories`.

    Examples:
        >>> from pathlib import Path
        >>> from sci_reroute.data.files import read_table
        >>> _ = Path("samples.csv").write_text("sample;mass [g]\\na;1,5\\nb;2,25\\n")
        >>> table = read_table("samples.csv")
        >>> table["mass"].tolist(), table.attrs["units"]
        ([1.5, 2.25], {'mass': 'g'})
    """
    how = Keywords(**keywords)
    with reading(file := locate(path, how.storage_options)):
        first, *others = read_cells(file, how).values()
        if others or how.resample:
            raise ReRouteError("expected one table as it is. Give sheet=, or use open_trajectories.")
        return interpret(first, how)


def read_cells(file: File, how: Keywords) -> dict[str, Cells]:
    """Each sheet by its name, which is "" for a file that has none."""
    if file.kind not in TABLES:
        raise ReRouteError(
            f"expected a table (CSV, TSV, xlsx or Parquet), found {file.kind or 'another kind'}."
        )
    if file.kind != PARQUET:
        return read_workbook(file, how) if file.kind == WORKBOOK else {"": read_delimited(file, how)}
    with file.open() as opened:
        return {"": cells_of(pd.read_parquet(opened))}


def cells_of(frame: pd.DataFrame) -> Cells:
    """The cells of a table whose columns already have types."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and not find_name(TIME, frame):
        frame = frame.reset_index(names=TIME)
    if frame.empty:
        raise ReRouteError("expected rows of data, found none.")
    typed = [own if own.dtype.kind in "biufmM" else own.astype("string") for _, own in frame.items()]
    columns = [pa.chunked_array(pa.array(own)).combine_chunks() for own in typed]
    cells = Layout([str(name).strip() for name in frame], [], 0).name(columns)
    if isinstance(units := frame.attrs.get("units"), dict):
        cells.units |= {name: str(units[name]) for name in cells.columns if name in units}
    return cells


def guess_time(names: Collection[str]) -> list[str]:
    """The columns that may hold the time, where none is called so."""
    if find_name(TIME, names):
        return []
    for pattern in ("date.?time.*|time.?stamp.*", "date"):
        if stamps := [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]:
            return stamps[:1]
    parts = date_parts(names)
    return list(parts.values()) if "year" in parts and len(parts) > 1 else []


def interpret(cells: Cells, how: Keywords) -> pd.DataFrame:
    """Decide what each column holds."""
    trajectory, time, times = _find_keys(cells.columns, how)
    chosen = {find_role("columns", name, cells.columns) for name in (*how.columns, *axis_names(how.axes))}
    labels = {trajectory, *(find_role("text_columns", name, cells.columns) for name in how.text_columns)}
    kept = {*chosen, trajectory, *times} if how.columns else cells.columns
    columns = {name: column for name, column in cells.columns.items() if name in kept}
    text = {name: column for name, column in columns.items() if is_text(column) and name not in labels}
    for name in text:
        if words := [own for own in markers_for(name, how.missing) or () if isinstance(own, str)]:
            text[name] = blank_missing(text[name], words)
    numbers = {name: as_numbers(column) for name, column in columns.items() if not is_text(column)}
    numbers |= read_numbers(text, how.decimal, cells.mark, cells.points_group)

    # A column that has a role's name without playing that role keeps its values under another.
    names = {TRAJECTORY: "trajectory_column", TIME: "time_column", trajectory: TRAJECTORY, time: TIME}
    values: dict[str, Any] = {}
    for name, column in columns.items():
        if name in (trajectory, time):
            values[names[name]] = _read_labels(name, column) if name == trajectory else None
        elif name in numbers:
            values[names.get(name, name)] = blank_markers(name, how, numbers[name])
        else:
            values[names.get(name, name)] = _tidy_text(column).to_pandas()
    if times:
        parts = {name: _filled(name, numbers.get(name, columns[name])) for name in times}
        values[TIME] = read_times(parts, how.dayfirst, how.calendar)
    frame = pd.DataFrame(values, copy=False)
    units = {names.get(name, name): unit for name, unit in cells.units.items() if name in kept}
    frame.attrs["units"] = {name: unit for name, unit in units.items() if values[name].dtype.kind in "iuf"}
    how.show("decimal", cells.mark)
    how.shown |= {TRAJECTORY: [trajectory], TIME: [times if times[1:] else time]}
    return frame


def _find_keys(columns: dict[str, pa.Array], how: Keywords) -> tuple[str | None, str | None, list[str]]:
    """The columns that become `trajectory` and `time`, and all those that the time is read from."""
    choices = [None] if how.time is None else listed(how.time)
    times = [name for choice in choices if (name := find_role(TIME, choice, columns))]
    time = times[0] if len(times) == 1 else find_name(TIME, times)
    if len(times) == 1 and re.match(CLOCK, str(columns[times[0]][0]).strip()):
        times = list(dict.fromkeys([find_name("date", columns) or times[0], *times]))
    trajectory = find_role(TRAJECTORY, how.trajectory, columns)
    if how.trajectory is None and trajectory is None and times:
        # Ignoring a column such as `run`, whose values repeat, could join separate runs into one.
        runs = [name for alias in RUN_NAMES if (name := find_name(alias, columns))]
        runs = [name for name in runs if 0 < pc.count_distinct(columns[name]).as_py() < len(columns[name])]
        if len(runs) > 1:
            raise ReRouteError(
                f"both {runs[0]!r} and {runs[1]!r} could name the trajectory: give trajectory=."
            )
        trajectory = runs[0] if runs else None
    if trajectory in times:
        raise ReRouteError(f"expected two columns for trajectory and time, found {trajectory!r} for both.")
    return trajectory, time, times


def _tidy_text(column: pa.Array) -> pa.Array:
    column = pc.utf8_trim_whitespace(column)
    if pc.all(pc.string_is_ascii(column)).as_py():
        return column
    distinct = pc.unique(column).drop_null()  # Before version 26, pyarrow's own NFC splits accents off.
    composed = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], column.type)
    return composed.take(pc.index_in(column, distinct))


def _filled(name: str, times: Any) -> Any:
    is_array = isinstance(times, np.ndarray)
    if (absent := ~np.isfinite(times) if is_array else times.is_null().to_numpy(zero_copy_only=False)).any():
        raise NotTimesError(f"column {name!r}, data row {absent.argmax() + 1}: expected a time, found none.")
    return as_whole(times) if is_array else pc.ascii_trim_whitespace(times)


def _read_labels(name: str, column: pa.Array) -> pd.Categorical:
    """Labels in natural order, so that the order of the rows does not matter. Numbers stay numbers."""
    if column.null_count:
        at = pc.index(column.is_null(), True).as_py()
        raise ReRouteError(f"column {name!r}, data row {at + 1}: expected a trajectory's label, found none.")
    coded = column.dictionary_encode()
    labels = _tidy_text(coded.dictionary) if is_text(column) else coded.dictionary
    numbers = (cast(labels, pa.int64()) or cast(labels, pa.float64())) if is_text(labels) else None
    # 1.1 and 1.10 are two labels, though one number.
    if numbers and np.isfinite(numbers).all() and len(numbers.unique()) == len(labels.unique()):
        labels = numbers
    ordered = labels.unique().sort()
    if is_text(labels) and len(pc.ascii_rtrim(ordered, "0123456789").unique()) > 1:
        ordered = pa.array(sorted(ordered.to_pylist(), key=natural_order), labels.type)
    elif is_text(labels):  # One stem and a counter: the longer number is the larger.
        ordered = ordered.take(pc.sort_indices(pc.binary_length(ordered)))
    codes = pc.index_in(labels, ordered).to_numpy()[coded.indices.to_numpy()]
    categories = ordered.to_pandas() if is_text(labels) else as_whole(ordered.to_numpy(zero_copy_only=False))
    return pd.Categorical.from_codes(codes, pd.Index(categories))

"""One table, as people save it, to a clean DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.data.files.delimited import read_delimited
from sci_reroute.data.files.layout import Cells, Layout, name_columns
from sci_reroute.data.files.names import (
    RUN_NAMES,
    TIME,
    TRAJECTORY,
    Choice,
    Roles,
    find_name,
    find_role,
    natural_order,
)
from sci_reroute.data.files.numbers import blank_missing, cast_numbers, is_text, read_numbers
from sci_reroute.data.files.sources import PARQUET, TABLES, WORKBOOK, format_of, reading
from sci_reroute.data.files.workbook import read_workbook
from sci_reroute.data.time.parsing import is_clock, read_dates, unpack_dates
from sci_reroute.errors import ReRouteError


@dataclass
class Spelling:
    """What a user can say about a table where the file alone is ambiguous."""

    decimal: str | None = None
    dayfirst: bool | None = None
    calendar: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    text_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ReRouteError(f"decimal: expected '.' or ',', found {self.decimal!r}.")
        if isinstance(self.text_columns, str):
            self.text_columns = [self.text_columns]


def read_table(
    path: str | PathLike[str],
    *,
    trajectory: Choice = None,
    time: Choice = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    calendar: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text_columns: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, with its rows in the file's order.

    Columns of numbers become floats, and other columns stay text. The trajectory and time columns, if there
    are any, are renamed `trajectory` and `time`; times become numbers, dates or durations, and need not be
    even. `frame.attrs["units"]` maps columns to the units that the header gives. The keywords are those of
    `open_trajectories`.
    """
    spelling = Spelling(decimal, dayfirst, calendar, encoding, sheet, text_columns)
    return read_frame(Path(path).expanduser(), Roles(trajectory, time), spelling)


def read_frame(path: Path, roles: Roles, spelling: Spelling) -> pd.DataFrame:
    with reading(path):
        kind = format_of(path)
        if kind not in TABLES:
            raise ReRouteError(f"expected a table (CSV, TSV, xlsx or Parquet), found {kind}.")
        if kind == WORKBOOK:
            cells = read_workbook(path, spelling.sheet)
        elif kind == PARQUET:
            cells = cells_of(pd.read_parquet(path))
        else:
            labels = [roles.trajectory or TRAJECTORY, *RUN_NAMES, *spelling.text_columns]
            cells = read_delimited(path, spelling.encoding, spelling.decimal, labels)
        return interpret(cells, roles, spelling)


def cells_of(frame: pd.DataFrame) -> Cells:
    """The cells of a table whose columns already have types."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and not find_name(TIME, frame):
        frame = frame.reset_index(names=TIME)
    if frame.empty:
        raise ReRouteError("expected rows of data, found none.")
    columns = []
    for _, column in frame.items():
        if column.dtype.kind not in "biufmM":
            column = column.astype("string")
        columns.append(pa.chunked_array(pa.array(column)).combine_chunks())
    cells = name_columns(columns, Layout([str(name).strip() for name in frame], [], 0))
    if isinstance(units := frame.attrs.get("units"), dict):
        cells.units |= {name: str(units[name]) for name in cells.columns if name in units}
    return cells


def interpret(cells: Cells, roles: Roles, spelling: Spelling) -> pd.DataFrame:
    """Decide what each column holds."""
    columns = dict(cells.columns)
    time = find_role(TIME, roles.time, columns)
    trajectory = find_role(TRAJECTORY, roles.trajectory, columns)
    if roles.trajectory is None and trajectory is None and time is not None:
        trajectory = _run_column(columns)
    if time is not None and time == trajectory:
        raise ReRouteError(f"expected two columns for trajectory and time, found {time!r} for both.")
    labels = {trajectory, *(find_role("text_columns", name, columns) for name in spelling.text_columns)}

    text = {name: column for name, column in columns.items() if is_text(column)}
    unread = {name: column for name, column in text.items() if name not in labels}
    values: dict[str, object] = dict(
        read_numbers(unread, spelling.decimal, cells.separator, cells.shown_mark)
    )
    for name, column in columns.items():
        if name == trajectory:
            values[name] = _read_labels(name, column)
        elif name == time:
            values[name] = _read_times(name, columns, values.get(name), spelling)
        elif name not in values:
            values[name] = _tidy_text(column).to_pandas() if name in text else _typed(column)

    renames = {old: new for old, new in ((trajectory, TRAJECTORY), (time, TIME)) if old is not None}
    # A column that has a role's name without playing that role keeps its values under another.
    renames |= {
        name: f"{name}_column" for name in (TRAJECTORY, TIME) if name in columns and name not in renames
    }
    frame = pd.DataFrame({renames.get(name, name): values[name] for name in columns}, copy=False)
    frame.attrs["units"] = {
        renames.get(name, name): units
        for name, units in cells.units.items()
        if frame[renames.get(name, name)].dtype.kind in "iuf"
    }
    return frame


def _typed(column: pa.Array) -> np.ndarray:
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False, writable=True)


def _tidy_text(column: pa.Array) -> pa.Array:
    column = pc.utf8_trim_whitespace(column)
    return column if pc.all(pc.string_is_ascii(column)).as_py() else pc.utf8_normalize(column, "NFC")


def _run_column(columns: dict[str, pa.Array]) -> str | None:
    """A column such as `run`, whose values repeat. Ignoring it could join separate runs into one."""
    found = [name for alias in RUN_NAMES if (name := find_name(alias, columns))]
    found = [name for name in found if 0 < pc.count_distinct(columns[name]).as_py() < len(columns[name])]
    if len(found) > 1:
        raise ReRouteError(f"both {found[0]!r} and {found[1]!r} could name the trajectory: give trajectory=.")
    return found[0] if found else None


def _require_filled(name: str, missing: np.ndarray, what: str) -> None:
    if missing.any():
        raise ReRouteError(f"column {name!r}, data row {missing.argmax() + 1}: expected {what}, found none.")


def _read_labels(name: str, column: pa.Array) -> pd.Categorical:
    """Labels in natural order, so that the order of the rows does not matter. Numbers stay numbers."""
    _require_filled(name, column.is_null().to_numpy(zero_copy_only=False), "a trajectory's label")
    coded = column.dictionary_encode()
    labels = coded.dictionary
    if is_text(labels):
        labels = _tidy_text(labels)
        numbers = cast_numbers(labels)
        # 1.1 and 1.10 are two labels, though one number.
        if numbers is not None and np.isfinite(numbers).all() and len(set(numbers)) == len(labels.unique()):
            labels = pa.array(numbers)
    ordered = _sort_naturally(labels.unique()) if is_text(labels) else labels.unique().sort()
    codes = pc.index_in(labels, ordered).to_numpy()[coded.indices.to_numpy()]
    categories = ordered.to_pandas() if is_text(labels) else _whole(ordered.to_numpy(zero_copy_only=False))
    return pd.Categorical.from_codes(codes, pd.Index(categories))


def _sort_naturally(labels: pa.Array) -> pa.Array:
    if len(pc.ascii_rtrim(labels, "0123456789").unique()) > 1:
        return pa.array(sorted(labels.to_pylist(), key=natural_order), labels.type)
    # One stem and a counter, as thousands of runs have: the longer number is the larger.
    labels = labels.sort()
    return labels.take(pc.sort_indices(pc.binary_length(labels)))


def _read_times(name: str, columns: dict[str, pa.Array], numbers: object, spelling: Spelling) -> np.ndarray:
    column = columns[name]
    if numbers is None and is_text(column):
        column = pc.ascii_trim_whitespace(column)
        day = find_name("date", columns) if is_clock(column) else None
        if day is not None and day != name:
            days = pc.replace_substring(blank_missing(columns[day].cast(column.type)), " 00:00:00", "")
            column = pc.binary_join_element_wise(days, column, pa.scalar(" ", column.type))
        _require_filled(name, pc.equal(column, "").fill_null(True).to_numpy(zero_copy_only=False), "a time")
        return read_dates(name, column, spelling.dayfirst, spelling.calendar)
    times = (
        numbers if isinstance(numbers, np.ndarray) else column.to_numpy(zero_copy_only=False, writable=True)
    )
    _require_filled(name, ~np.isfinite(times), "a time")
    times = _whole(times)
    return unpack_dates(times) if times.dtype.kind == "i" else times


def _whole(values: np.ndarray) -> np.ndarray:
    """Floats as integers, if they all are."""
    if values.dtype.kind == "f" and (values == np.rint(values)).all() and np.abs(values).max() <= 2**53:
        return values.astype(np.int64)
    return values

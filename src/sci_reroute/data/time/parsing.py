"""A column of text to dates or durations.

Each cell is split into a day and a clock time, and only the distinct ones of each are parsed: a million
rows hold few days and at most 86,400 seconds. One spelling must fit every day in the column.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from sci_reroute.errors import ReRouteError

# Marks between the parts of a day are made spaces first.
_BY_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y", "%d%b%Y")
_UNAMBIGUOUS = (
    "%Y %m %d",
    "%Y %m",
    "%m %Y",
    "%Y%m%d",
    *_BY_NAME,
    *(short.replace("b", "B") for short in _BY_NAME),
)
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_CLOCK = (
    r"^(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>(?i:[ap]m))?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_ISO = re.compile(r"(\d{1,6})-(\d\d?)-(\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d))?)?")
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def read_dates(name: str, column: pa.Array, dayfirst: bool | None, calendar: str | None) -> np.ndarray:
    """Dates (in UTC where they name a zone), or durations where the cells name no day."""
    if calendar:
        return _read_in_calendar(name, column, calendar)
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns")):
        try:
            column[:100].cast(kind)
            return column.cast(kind).to_numpy(zero_copy_only=False, writable=True)
        except pa.ArrowInvalid:
            continue

    if re.match(r"[\d/.-]+T\d", column[0].as_py()):
        column = pc.replace_substring(column, "T", " ", max_replacements=1)
    first = column[0].as_py().split()
    day_words = next((at for at, word in enumerate(first) if ":" in word), len(first))
    if not day_words:
        clock = _read_clocks(name, column, column)
        _require_one_day(name, column, clock)
        return clock
    days, clocks = _split_day_and_clock(column, day_words)
    return _read_days(name, days, column, dayfirst) + _read_clocks(name, clocks, column)


def is_clock(column: pa.Array) -> bool:
    """Whether the column begins with a time of day and no date."""
    return bool(pc.any(pc.match_substring_regex(column[:1], _CLOCK)).as_py())


def unpack_dates(times: np.ndarray) -> np.ndarray:
    """Whole numbers such as 20240131 as dates, if all are. As numbers, each month would end in a gap."""
    low, high = str(times.min()), str(times.max())
    if len(low) != len(high) or len(low) not in _PACKED or not "1800" <= low[:4] <= high[:4] <= "2200":
        return times
    distinct, inverse = np.unique(times, return_inverse=True)
    dates = pd.to_datetime(distinct.astype(str), format=_PACKED[len(low)], errors="coerce")
    return times if dates.hasnans else dates.to_numpy("M8[us]")[inverse]


def _split_day_and_clock(column: pa.Array, day_words: int) -> tuple[pa.Array, pa.Array]:
    column = column.cast(pa.string())
    # Where the clock starts at one place in every cell, slicing is three times quicker than splitting.
    cut = len(" ".join(column[0].as_py().split()[:day_words]).encode())
    if pc.all(pc.equal(pc.binary_slice(raw := column.view(pa.binary()), cut, cut + 1), b" ")).as_py():
        return pc.binary_slice(raw, 0, cut).view(pa.string()), pc.binary_slice(raw, cut + 1, 2**20).view(
            pa.string()
        )
    words = pc.ascii_split_whitespace(column, max_splits=day_words)
    return pc.binary_join(pc.list_slice(words, 0, day_words), " "), pc.binary_join(
        pc.list_slice(words, day_words), " "
    )


def _read_days(name: str, days: pa.Array, cells: pa.Array, dayfirst: bool | None) -> np.ndarray:
    coded = days.dictionary_encode()
    rows = coded.indices.to_numpy()
    written = pd.Series(coded.dictionary.to_pylist())
    if written.str.fullmatch(r"-?\d{1,6} days?,?").all():
        return written.str.split().str[0].astype(int).to_numpy().astype("m8[D]")[rows]
    spaced = written.str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    if dayfirst is None and re.match(r"\d\d?\.", written[0]):
        dayfirst = True  # Nobody writes month.day.year.
    spellings = _UNAMBIGUOUS + _DAY_FIRST * (dayfirst is not False) + _MONTH_FIRST * (dayfirst is not True)
    if dayfirst is None and "-" in written[0]:
        spellings += ("%y %m %d",)
    readings = [
        pd.to_datetime(spaced, format=spelling, errors="coerce").to_numpy("M8[us]")
        for spelling in spellings
        if pd.notna(pd.to_datetime(spaced[0], format=spelling, errors="coerce"))
    ]
    complete = [reading for reading in readings if not np.isnat(reading).any()]
    if not complete:
        unread = max((int(np.isnat(reading).argmax()) for reading in readings), default=0)
        raise _unreadable(name, cells, int(np.argmax(rows == unread)))
    differs = complete[0] != complete[-1]
    if differs.any():
        at = int(differs.argmax())
        one, other = (np.datetime_as_string(complete[which][at], "D") for which in (0, -1))
        raise ReRouteError(
            f"column {name!r}, data row {np.argmax(rows == at) + 1}: {written[at]!r} could be {one} or "
            f"{other}, and no other row settles it. Give dayfirst=True or False, or write dates like 2024-01-31."
        )
    return complete[0][rows]


def _read_clocks(name: str, clocks: pa.Array, cells: pa.Array) -> np.ndarray:
    coded = clocks.dictionary_encode()
    rows = coded.indices.to_numpy()
    # Spreadsheets leave out the clock at midnight.
    written = pc.ascii_trim_whitespace(coded.dictionary)
    parts = pc.extract_regex(pc.if_else(pc.equal(written, ""), "0:00", written), _CLOCK)
    if parts.null_count:
        raise _unreadable(name, cells, int(np.argmax(parts.is_null().to_numpy(zero_copy_only=False)[rows])))

    def number(part: str) -> np.ndarray:
        text = pc.replace_substring(parts.field(part), ",", ".")
        return pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()).to_numpy()

    half = pc.ascii_lower(parts.field("half")).to_numpy(zero_copy_only=False)
    hours = np.where(half == "", number("hours"), number("hours") % 12 + 12 * (half == "pm"))
    zone = number("zone_hours") * 60 + np.copysign(number("zone_minutes"), number("zone_hours"))
    seconds = (hours * 60 + number("minutes") - zone) * 60 + number("seconds")
    return np.rint(seconds * 1e6).astype("m8[us]")[rows]


def _require_one_day(name: str, column: pa.Array, clock: np.ndarray) -> None:
    """Sorting a log that runs past midnight would put its end before its start."""
    spans = np.diff(clock / np.timedelta64(1, "D"))
    if (spans > 0).any() and clock[0] > clock.min():
        wraps = (spans < 0) & (spans > -1) & (spans + 1 < 1.5 * np.median(spans[spans > 0]))
        if wraps.any():
            at = int(wraps.argmax())
            raise ReRouteError(
                f"column {name!r}, data row {at + 2}: the clock passes midnight ({column[at].as_py()} and "
                f"then {column[at + 1].as_py()}) with no day given. Add a column called 'date'."
            )


def _read_in_calendar(name: str, column: pa.Array, calendar: str) -> np.ndarray:
    try:
        from_parts = type(xr.date_range("2000", periods=1, calendar=calendar, use_cftime=True)[0])
    except ValueError as error:
        raise ReRouteError(f"calendar={calendar!r}: {error}.") from error
    coded = column.dictionary_encode()
    rows = coded.indices.to_numpy()
    dates = np.empty(len(coded.dictionary), dtype=object)
    for at, text in enumerate(coded.dictionary.to_pylist()):
        parts = _ISO.fullmatch(text)
        try:
            dates[at] = from_parts(*(int(part) for part in parts.groups("0"))) if parts else None
        except ValueError:
            dates[at] = None
        if dates[at] is None:
            raise ReRouteError(
                f"column {name!r}, data row {np.argmax(rows == at) + 1}: expected a date of the {calendar} "
                f"calendar, written like 2024-01-30 12:00, found {text[:60]!r}."
            )
    return dates[rows]


def _unreadable(name: str, cells: pa.Array, at: int) -> ReRouteError:
    return ReRouteError(
        f"column {name!r}, data row {at + 1}: expected numbers, or dates in one spelling such as "
        f"2024-01-31 12:00, found {cells[at].as_py()[:60]!r}. For a model's calendar give calendar='360_day' "
        "or the like; for a table without time, time=False."
    )

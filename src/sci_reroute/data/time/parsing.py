"""The one parser of dates: as text, as packed digits such as 20240131, or in parts over several columns.

Text is split into a day and a clock time, and only the distinct ones of each are parsed: a million rows
hold few days and at most 86,400 seconds. One spelling must fit every day in the column.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from sci_reroute.errors import ReRouteError

ISO_DAY = r"(\d{1,6}(?=-)|\d{4})(?:-?(\d\d?)(?:-?(\d\d?))?)?"
# Marks between the parts of a day are made spaces first.
_BY_NAME = [
    f.replace("b", b)
    for f in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y", "%d%b%Y")
    for b in "bB"
]
_UNAMBIGUOUS = ("%Y %m %d", "%Y %m", "%m %Y", "%Y%m%d", *_BY_NAME)
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
CLOCK = (
    r"^(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>(?i:[ap]m))?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_PARTS = {"year": "year|yr|yy|yyyy", "month": "month|mnth|mon?|mm", "day": "day|dy|dd|doy|jday|day.?of.?year"}
_PARTS |= {"hour": "hour|hr|hh", "minute": "minute|min|mn|mm", "second": "second|sec|ss"}


class NotTimesError(ReRouteError):
    """A column holds something other than times."""


def read_times(columns: Mapping[str, Any], dayfirst: bool | None, calendar: str | None) -> np.ndarray:
    """Numbers, dates or durations from one column, or dates from several. Each is NumPy or Arrow text."""
    read = {
        name: unpack_dates(own, calendar)
        if isinstance(own, np.ndarray)
        else _read_text(name, own, dayfirst, calendar)
        for name, own in columns.items()
    }
    if len(read) > 1:
        return _join_parts(read, calendar)
    [(name, times)] = read.items()
    if times.dtype.kind == "m" and not isinstance(columns[name], np.ndarray):
        _require_one_day(name, columns[name], times)
    return times


def date_parts(names: Collection[str]) -> dict[str, str]:
    """The names that are a year, a month, a day and so on, as far as they follow one another."""
    found: dict[str, str] = {}
    for part, pattern in _PARTS.items():
        if own := [
            name for name in names if re.fullmatch(pattern, name, re.I) and name not in found.values()
        ]:
            found[part] = own[0]
        elif found and part != "month":  # A day may be of the year.
            break
    return found


def as_whole(values: np.ndarray) -> np.ndarray:
    """Floats as integers, if they all are."""
    is_whole = (
        values.dtype.kind == "f" and (values == np.rint(values)).all() and np.abs(values).max() <= 2**53
    )
    return values.astype(np.int64) if is_whole else values


def unpack_dates(times: np.ndarray, calendar: str | None = None) -> np.ndarray:
    """Numbers from YYYYMM to YYYYMMDDhhmmss as dates, if all are. As numbers, each month would end in a gap."""
    if times.dtype.kind not in "iuf" or not 1e5 < times.min() <= times.max() < 1e14:
        return times
    low, high = str(int(times.min())), str(int(times.max()))
    digits, whole = len(low), times.astype(np.int64)
    if digits != len(high) or not "1800" <= low[:4] <= high[:4] <= "2200":
        return times
    if digits == 7 and low[:4] != high[:4] and (whole == times).all() and (whole % 1000 <= 366).all():
        return _join_parts({"year": whole // 1000, "day": whole % 1000}, calendar)
    days, clock = np.divmod(whole * 10 ** (14 - digits), 10**6)
    hours, minutes, seconds = clock // 10**4, clock // 100 % 100, clock % 100
    # Only a day takes a fraction, as CDO writes it.
    if (
        digits % 2
        or clock.max() > 240000
        or max(minutes.max(), seconds.max()) > 59
        or (digits != 8 and (whole != times).any())
    ):
        return times
    for tried in [calendar] if calendar else [None, "360_day"]:
        if pd.notna(dates := _from_digits(days + (digits == 6), tried)).all():
            return _later(dates, (hours * 60 + minutes) * 60 + seconds + np.rint((times - whole) * 1440) * 60)
    return times


def _from_digits(days: np.ndarray, calendar: str | None) -> np.ndarray:
    """YYYYMMDD as dates, which are missing where the calendar has no such day."""
    rows, distinct = pd.factorize(days)
    try:
        some = (
            xr.date_range("2000", periods=1, calendar=calendar, use_cftime=True)[0]
            if calendar
            else datetime.min
        )
    except ValueError as error:
        raise ReRouteError(f"calendar={calendar!r}: {error}.") from error
    dates = np.full(len(distinct), None)
    for at, digits in enumerate(distinct.tolist()):
        with suppress(ValueError, OverflowError):
            dates[at] = some.replace(year=digits // 10**4, month=digits // 100 % 100, day=digits % 100)
    return (dates if calendar else dates.astype("M8[us]"))[rows]


def _with_year(days: np.ndarray) -> np.ndarray:
    """MMDD as YYYYMMDD in 2001, or so that 29 February is in 2000. A log may pass New Year once."""
    rows, distinct = pd.factorize(days)
    wraps = np.diff(distinct, prepend=0) < -1000
    later = np.cumsum(wraps) * (wraps.sum() == 1)
    first = 2000 - later[distinct == 229][0] if 229 in distinct else 2001
    return ((first + later) * 10**4 + distinct)[rows]


def _later(days: np.ndarray, seconds: Any) -> np.ndarray:
    spans = np.rint(seconds * 1e6).astype("m8[us]")
    return days + (spans.astype(object) if days.dtype.kind == "O" else spans)


def _join_parts(columns: dict[str, np.ndarray], calendar: str | None) -> np.ndarray:
    """Numbers go by their names, or else are in order from the year (from the hour, beside a date)."""
    numbers = {name: own for name, own in columns.items() if own.dtype.kind in "iuf"}
    dates = [own for own in columns.values() if own.dtype.kind in "MO"]
    if len(names := date_parts(numbers)) < len(numbers):
        names = dict(zip(list(_PARTS)[3 * len(dates) :], numbers, strict=False))
    parts: dict[str, Any] = {part: numbers[name] for part, name in names.items()}
    if len(names) < len(numbers) or len(dates) + bool(parts.keys() & {"year", "month", "day"}) != 1:
        raise NotTimesError(
            f"time={list(columns)}: expected the parts of one date, such as year, month and day."
        )
    hour, day = parts.get("hour", np.zeros(1)), parts.get("day", np.ones(1, int))
    seconds = (hour // 100 * 60 + hour % 100 if hour.max() > 24 else hour * 60) * 60  # Loggers write 1330.
    seconds = seconds + parts.get("minute", 0) * 60 + parts.get("second", 0)
    seconds = sum(
        (own / np.timedelta64(1, "s") for own in columns.values() if own.dtype.kind == "m"), seconds
    )
    if not dates:
        in_month = "month" in parts
        digits = (parts["month"] * 100 + day).astype(int) if in_month else np.full(len(day), 101)
        digits = (parts["year"] * 10**4 + digits).astype(int) if "year" in parts else _with_year(digits)
        dates, seconds = (
            [_from_digits(digits, calendar)],
            seconds + (day % 1 if in_month else day - 1) * 86400,
        )
    if (absent := pd.isna(dates[0])).any():
        raise _unreadable(
            ", ".join(columns), [own[absent.argmax()] for own in columns.values()], absent.argmax()
        )
    return _later(dates[0], seconds)


def _read_text(name: str, column: pa.Array, dayfirst: bool | None, calendar: str | None) -> np.ndarray:
    """Dates (in UTC where they name a zone), or durations where the cells name no day."""
    for kind in () if calendar else (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns")):
        with suppress(pa.ArrowInvalid):
            column[:100].cast(kind)  # Failing on every cell of a long column is slow.
            return column.cast(kind).to_numpy(zero_copy_only=False, writable=True)
    if joiner := re.match(r"[\d/.-]+([T_])\d", column[0].as_py()):
        column = pc.replace_substring(column, joiner[1], " ", max_replacements=1)
    first = column[0].as_py().split()
    day_words = next((at for at, word in enumerate(first) if ":" in word), len(first))
    if not day_words:
        return _later(np.zeros(1, "m8[us]"), _read_clocks(name, column, column))
    # Where the clock starts at one place in every cell, slicing is three times quicker than splitting.
    cut, raw = len(" ".join(first[:day_words]).encode()), column.cast(pa.binary())
    if pc.all(pc.equal(pc.binary_slice(raw, cut, cut + 1), b" ")).as_py():
        days, clocks = pc.binary_slice(raw, 0, cut), pc.binary_slice(raw, cut + 1, 2**20)
    else:
        words = pc.ascii_split_whitespace(column.cast(pa.string()), max_splits=day_words)
        days, clocks = (
            pc.binary_join(pc.list_slice(words, *part), " ") for part in ((0, day_words), (day_words,))
        )
    return _later(_read_days(name, days, column, dayfirst, calendar), _read_clocks(name, clocks, column))


def _read_days(
    name: str, days: pa.Array, cells: pa.Array, dayfirst: bool | None, calendar: str | None
) -> Any:
    coded = days.dictionary_encode()
    rows, written = coded.indices.to_numpy(), pd.Series(coded.dictionary.cast(pa.string()).to_pylist())
    if written.str.fullmatch(r"-?\d{1,6} days?,?").all():
        return written.str.split().str[0].astype(int).to_numpy().astype("m8[D]")[rows]
    spaced = written.str.replace(r"[-/., ]+", " ", regex=True).str.strip()
    if dayfirst is None and re.match(r"\d\d?\.", written[0]):
        dayfirst = True  # Nobody writes month.day.year.
    # With no clock, 03/05 could be March 2005.
    no_year = ":" in cells[0].as_py() and spaced.str.fullmatch(r"(\d\d?|\D+) (\d\d?|\D+)").all()
    if no_year:
        spaced += " 2000"
    spellings = _UNAMBIGUOUS + _DAY_FIRST * (dayfirst is not False) + _MONTH_FIRST * (dayfirst is not True)
    spellings += ("%y %m %d",) * (dayfirst is None and "-" in written[0] and not no_year)
    if calendar:
        parts = written.str.extract(f"^{ISO_DAY}$").astype(float).fillna({1: 1, 2: 1})
        readings = [_from_digits((parts @ [10**4, 100, 1]).fillna(0).to_numpy(int), calendar)]
    else:
        fitting = [
            own for own in spellings if pd.notna(pd.to_datetime(spaced[0], format=own, errors="coerce"))
        ]
        readings = [pd.to_datetime(spaced, format=own, errors="coerce").to_numpy("M8[us]") for own in fitting]
    complete = [reading for reading in readings if pd.notna(reading).all()]
    if not complete:
        at = int(np.argmax(rows == max((pd.isna(reading).argmax() for reading in readings), default=0)))
        raise _unreadable(name, cells[at].as_py(), at)
    # Within one day of no stated year, either reading gives the same steps.
    if (differs := complete[0] != complete[-1]).any() and not (no_year and len(written) == 1):
        at = int(differs.argmax())
        one, other = (
            np.datetime_as_string(reading[at], "D")[5 * no_year :] for reading in (complete[0], complete[-1])
        )
        raise ReRouteError(
            f"column {name!r}, data row {np.argmax(rows == at) + 1}: {written[at]!r} could be {one} or "
            f"{other}, and no other row settles it. Give dayfirst=True or False, or write dates like 2024-01-31."
        )
    if no_year and not calendar:
        return _from_digits(_with_year(pd.Index(complete[-1]).strftime("%m%d").to_numpy(int)), None)[rows]
    return complete[0][rows]


def _read_clocks(name: str, clocks: pa.Array, cells: pa.Array) -> np.ndarray:
    """In seconds. Spreadsheets leave out the clock at midnight."""
    coded = clocks.dictionary_encode()
    rows, written = coded.indices.to_numpy(), pc.ascii_trim_whitespace(coded.dictionary.cast(pa.string()))
    parts = pc.extract_regex(pc.if_else(pc.equal(written, ""), "0:00", written), CLOCK)
    if parts.null_count:
        at = int(np.argmax(parts.is_null().to_numpy(zero_copy_only=False)[rows]))
        raise _unreadable(name, cells[at].as_py(), at)

    def number(part: str) -> np.ndarray:
        text = pc.replace_substring(parts.field(part), ",", ".")
        return pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()).to_numpy()

    half = pc.ascii_lower(parts.field("half")).to_numpy(zero_copy_only=False)
    hours = np.where(half == "", number("hours"), number("hours") % 12 + 12 * (half == "pm"))
    zone = number("zone_hours") * 60 + np.copysign(number("zone_minutes"), number("zone_hours"))
    return ((hours * 60 + number("minutes") - zone) * 60 + number("seconds"))[rows]


def _require_one_day(name: str, column: pa.Array, clock: np.ndarray) -> None:
    """Sorting a log that runs past midnight would put its end before its start."""
    spans = np.diff(clock / np.timedelta64(1, "D"))
    if (spans > 0).any() and clock[0] > clock.min():
        wraps = (spans < 0) & (spans > -1) & (spans + 1 < 1.5 * np.median(spans[spans > 0]))
        if wraps[at := int(wraps.argmax())]:
            raise ReRouteError(
                f"column {name!r}, data row {at + 2}: the clock passes midnight ({column[at].as_py()} and "
                f"then {column[at + 1].as_py()}) with no day given. Name the day's column too: time=[DAY, CLOCK]."
            )


def _unreadable(name: str, cell: Any, at: Any) -> NotTimesError:
    return NotTimesError(
        f"column {name!r}, data row {at + 1}: expected numbers, or dates in one spelling such as 2024-01-31 "
        f"12:00, found {cell if isinstance(cell, str) else ' '.join(map(str, cell))!r:.62}. For a model's "
        "calendar give calendar='360_day' or the like; for a table without time, time=False."
    )

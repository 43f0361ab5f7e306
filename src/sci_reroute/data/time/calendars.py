"""Dates in a climate model's calendar. They are all cftime dates here, whichever type the file gave."""

import re
from collections.abc import Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from sci_reroute.data.time.parsing import read_times
from sci_reroute.errors import ReRouteError

GREGORIAN = "proleptic_gregorian"


def as_dates(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "M":
        seconds = times.astype("datetime64[s]").astype(np.int64)
        return np.asarray(cftime.num2date(seconds, "seconds since 1970-01-01", GREGORIAN))
    if not len(times) or not isinstance(times[0], cftime.datetime):
        raise ReRouteError(f"Expected the times to be dates, found the type {times.dtype}.")
    return times


def parse_date(value: Any, calendar: str) -> cftime.datetime:
    """A date, or ISO text such as "2001", "2001-03-01" or "2001-03-01T06:00", in this calendar."""
    text = str(pd.Timestamp(value)) if isinstance(value, np.datetime64) else str(value).strip()
    clocked = re.sub(r"(?<=\d)[T ](\d\d)(\d\d)?$", lambda clock: f"T{clock[1]}:{clock[2] or '00'}", text)
    try:
        return as_dates(read_times({"date": pa.array([clocked])}, None, calendar))[0]
    except ReRouteError:
        raise ReRouteError(
            f"Expected a date of the {calendar} calendar, as in 2001-03-01, found {text!r}."
        ) from None


def monthly(first: str, count: int) -> list[str]:
    """The same day and hour in `count` months, as ISO text."""
    date = parse_date(first, "all_leap")
    if date.day > 28:
        raise ReRouteError(f"Expected monthly starts on a day that every month has, found {first}.")
    months = (divmod(12 * date.year + date.month - 1 + later, 12) for later in range(count))
    length = None if re.search(r"\d[T ]\d", first) else len("2001-03-01")  # No hour is added.
    return [date.replace(year=year, month=month + 1).isoformat()[:length] for year, month in months]


def require_same_calendar(one: np.ndarray, one_name: str, other: np.ndarray, other_name: str) -> None:
    # The standard calendar differs from the proleptic one only before 1582.
    calendars = [dates[0].calendar.replace("standard", GREGORIAN) for dates in (one, other)]
    if calendars[0] != calendars[1]:
        raise ReRouteError(
            f"Expected one calendar, found {one[0].calendar!r} in {one_name} "
            f"and {other[0].calendar!r} in {other_name}."
        )


def find_dates(dates: np.ndarray, wanted: Sequence[Any] | np.ndarray, holder: str) -> np.ndarray:
    """The index in `dates` of each wanted date."""
    places = {_parts(date): index for index, date in enumerate(dates)}
    for date in wanted:
        if _parts(date) not in places:
            raise ReRouteError(
                f"Expected {date} in {holder}, found {len(dates):,} times from {dates[0]} to {dates[-1]}."
            )
    return np.array([places[_parts(date)] for date in wanted])


def decimal_years(dates: np.ndarray) -> np.ndarray:
    """The middle of 1940 is 1940.5, in any calendar."""
    flat = xr.DataArray(dates.ravel(), dims="time")
    return flat.dt.decimal_year.values.reshape(dates.shape)


def _parts(date: cftime.datetime) -> tuple[int, ...]:
    return date.year, date.month, date.day, date.hour, date.minute

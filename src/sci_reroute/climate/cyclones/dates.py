"""Dates in any CF calendar, held as rows of (year, month, day, hour), as TempestExtremes' files hold them."""

from datetime import timedelta

import cftime
import numpy as np
import pandas as pd

from sci_reroute.data.time.calendars import GREGORIAN
from sci_reroute.errors import ReRouteError

DATE = ["year", "month", "day", "hour"]
CALENDARS = (GREGORIAN, "noleap", "360_day", "julian", "all_leap")


def date_text(date: np.ndarray | tuple[int, ...]) -> str:
    return "{:04d}-{:02d}-{:02d} {:02d}:00".format(*date)


def split_times(times: np.ndarray) -> tuple[np.ndarray, str]:
    """Rows of (year, month, day, hour) and the calendar, from numpy or cftime dates."""
    if pd.isna(times).any():
        raise ReRouteError("Time: expected a date at every step, found a missing one.")
    moments = times.astype("datetime64[us]").tolist() if times.dtype.kind == "M" else times.tolist()
    if not hasattr(moments[0], "hour"):
        raise ReRouteError(f"Time: cyclones need dates, found {times.dtype} values such as {times[0]}.")
    # Times stored as fractions of a day come back a little either side of the hour.
    rounded = [moment + timedelta(seconds=30) for moment in moments]
    for moment, nearest in zip(moments, rounded, strict=True):
        if nearest.minute:
            raise ReRouteError(f"Time: cyclones need whole hours, found {moment}.")
    calendar = getattr(moments[0], "calendar", GREGORIAN)
    if calendar == "standard" and moments[0].year > 1582:
        calendar = GREGORIAN
    return np.array([(t.year, t.month, t.day, t.hour) for t in rounded]), calendar


def elapsed_hours(dates: np.ndarray, calendar: str) -> np.ndarray:
    """Hours since the calendar's own epoch."""
    try:
        days = [cftime.datetime(y, m, d, h, calendar=calendar).toordinal() for y, m, d, h in dates.tolist()]
    except ValueError as error:
        raise ReRouteError(f"Time: expected dates of the {calendar} calendar; {error}.") from None
    return 24 * np.array(days, np.int64) + dates[:, 3]


def infer_calendar(dates: np.ndarray) -> str:
    """The calendar in which a list of every time step is most evenly spaced."""
    breaks = {}
    for calendar in CALENDARS:
        try:
            steps = np.diff(elapsed_hours(dates, calendar))
        except ReRouteError:
            continue
        breaks[calendar] = np.count_nonzero(np.diff(steps))
        if not breaks[calendar]:
            break
    # Where none fits, the first one reports the impossible date when it is used.
    return min(breaks, key=breaks.__getitem__, default=GREGORIAN)


def check_spacing(hours: np.ndarray, step_hours: int) -> None:
    """Refuses increasing times that cannot be thinned to one every `step_hours`."""
    if len(hours) > 1 and step_hours % (spacing := np.diff(hours).min()):
        raise ReRouteError(
            f"Time: the criteria expect a step of {step_hours} hours, found {spacing}. Use more "
            "frequent data, or set step_hours and scale min_points to match."
        )

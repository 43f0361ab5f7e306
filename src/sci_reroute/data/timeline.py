"""Time labels along a rollout, which may run past the end of the data."""

from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import xarray as xr

from sci_reroute.data.time.calendars import GREGORIAN, parse_date
from sci_reroute.data.time.steps import count_steps, elapsed, show_time
from sci_reroute.errors import ReRouteError

LABEL_TOLERANCE = 0.05  # of a step


def extend(times: np.ndarray, length: int, trained_step: float | None = None) -> np.ndarray:
    """The first `length` labels of a time axis, continued at its own step, or else the trained one."""
    extra = length - len(times)
    if extra <= 0:
        return times[:length]
    dated = times.dtype.kind in "MO"
    if dated and len(times) >= 3 and (frequency := xr.infer_freq(xr.DataArray(times))):
        calendar = getattr(times[0], "calendar", "standard")
        dates = xr.date_range(
            times[-1],
            periods=extra + 1,
            freq=frequency,
            calendar=calendar,
            use_cftime=times.dtype.kind == "O",
        )
        return np.concatenate([times, dates.values[1:]])
    step = count_steps(times)[1] if len(times) > 1 else trained_step
    if times.dtype.kind in "iuf":
        step = step or 1
        whole = times.dtype.kind in "iu" and step == int(step)
        return np.concatenate([times, times[-1] + np.arange(1, extra + 1) * (int(step) if whole else step)])
    if step is None:  # One date says nothing about the next, so the steps are numbered.
        return np.arange(length)
    span = timedelta(seconds=step)
    stride: Any = span if times.dtype.kind == "O" else np.timedelta64(span)
    return np.concatenate([times, times[-1] + np.arange(1, extra + 1) * stride])


def locate(labels: np.ndarray, wanted: np.ndarray, what: str) -> np.ndarray:
    """The index in `labels` of each wanted time, or -1. Rounding in the labels is forgiven."""
    if _kind(labels) != _kind(wanted):
        raise ReRouteError(f"Expected the times of {what} to be {_kind(wanted)}, found {_kind(labels)}.")
    positions, targets = np.split(elapsed(np.concatenate([labels, wanted])), [len(labels)])
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    if (repeated := np.flatnonzero(np.diff(positions) == 0)).size:
        raise ReRouteError(
            f"Expected distinct times in {what}, found {show_time(labels[order[repeated[0]]])} twice."
        )
    spacings = [np.median(np.abs(np.diff(axis))) for axis in (positions, targets) if len(axis) > 1]
    nearest = np.searchsorted((positions[1:] + positions[:-1]) / 2, targets)
    close = np.abs(positions[nearest] - targets) <= LABEL_TOLERANCE * min(spacings, default=0)
    return np.where(close, order[nearest], -1)


def as_label(value: Any, like: np.ndarray) -> np.ndarray:
    """One time, given as a number, a date or ISO text, in the type of an existing axis."""
    if like.dtype.kind == "M":
        return np.array([parse_date(value, GREGORIAN).isoformat()], "M8[us]")
    if isinstance(value, str) and isinstance(like[0], cftime.datetime):
        return np.array([parse_date(value, like[0].calendar)])
    return np.array([value])


def _kind(times: np.ndarray) -> str:
    if isinstance(times[0], cftime.datetime):
        return f"dates of the {times[0].calendar} calendar"
    return {"M": "dates", "m": "durations", "i": "numbers", "u": "numbers", "f": "numbers"}.get(
        times.dtype.kind, "text"
    )

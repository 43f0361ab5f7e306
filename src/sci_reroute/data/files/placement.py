"""Place recorded times on one even axis that all trajectories share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sci_reroute.data.time.steps import DRIFT_WINDOW, JITTER, count_steps, elapsed, show_span, show_time
from sci_reroute.errors import ReRouteError

RECORDED_TIME = "recorded_time"
# Filling is refused once it would make data this many times larger, unless they stay small.
MAX_GROWTH, SMALL_AXIS, SMALL_GRID = 20, 10_000, 10_000_000
MONTH = 365.25 / 12 * 86400


@dataclass
class Placement:
    steps: np.ndarray
    """For each time given, its index on the axis."""
    axis: np.ndarray
    recorded: np.ndarray | None
    """The times given, over (trajectory, time), if the axis does not hold them all."""


def place(times: np.ndarray, owners: np.ndarray, labels: Any = None, even: bool = True) -> Placement:
    """Give each time an index, counted from its own trajectory's start, that skips the missing steps.

    `owners` numbers each time's trajectory from 0, and `labels` names the numbers. The axis holds the
    recorded times where the trajectories start together, and otherwise the time since the start. Times that
    are to be resampled need not be `even`, and are only numbered.
    """
    order = _order(elapsed(times), owners)
    if order is not None:
        times, owners = times[order], owners[order]
    counts, step = count_steps(times, owners, labels, even)
    starts = np.concatenate([[0], np.flatnonzero(counts == 0) + 1])
    lengths = np.diff(starts, append=len(times))
    _require_modest_gaps(times, counts, starts, step)
    steps = np.zeros(len(times), np.int64)
    np.cumsum(counts, out=steps[1:])
    steps -= np.repeat(steps[starts], lengths)
    shape = (int(owners[-1]) + 1, int(steps.max()) + 1)
    if shape[0] * shape[1] > max(MAX_GROWTH * len(times), SMALL_GRID):
        raise ReRouteError(
            f"padding {shape[0]:,} trajectories to the longest, of {shape[1]:,} steps, would make "
            f"{len(times):,} records over {MAX_GROWTH} times larger. Split the long trajectories."
        )

    axis, known = np.empty(shape[1], times.dtype), np.zeros(shape[1], bool)
    axis[steps], known[steps] = times, True
    exact = even and bool((axis[steps] == times).all())
    if exact and not known.all():
        axis = _fill_gaps(axis, known, step)
    # Times from several clocks, or spread over a long gap, may not be even together.
    is_pieced = shape[0] > 1 or counts.max(initial=0) > DRIFT_WINDOW
    if not even:
        axis = np.arange(shape[1])
    elif not exact or (is_pieced and not _is_even(axis)):
        exact, ramp = False, np.arange(shape[1]) * step
        together = np.ptp(elapsed(times[starts])) <= JITTER * step
        axis = shift(times[starts].min(), ramp) if together else _spans(ramp, times)

    recorded = None
    if not exact:
        recorded = blank(shape, times.dtype)
        recorded[owners, steps] = times
    if order is not None:
        steps[order] = steps.copy()
    return Placement(steps, axis, recorded)


def blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array of missing values, of a type that holds both them and `dtype`."""
    if dtype.kind in "mM":
        return np.full(shape, "NaT", dtype)
    return np.full(shape, np.nan, np.result_type(dtype, np.float32) if dtype.kind in "biufc" else object)


def _order(offsets: np.ndarray, owners: np.ndarray) -> np.ndarray | None:
    """The order by trajectory and then time, or None if that is how they stand."""
    moves = np.diff(owners)
    if ((moves > 0) | ((moves == 0) & (offsets[1:] >= offsets[:-1]))).all():
        return None
    by_time = np.argsort(offsets)
    return by_time[np.argsort(owners[by_time], kind="stable")]


def _require_modest_gaps(times: np.ndarray, counts: np.ndarray, starts: np.ndarray, step: float) -> None:
    """Refuse gaps that would swamp the data, and runs of equal gaps, which are really a longer step."""
    gaps = np.flatnonzero(counts > 1)
    if not len(gaps):
        return
    usual = show_span(step, times)
    if counts.sum(dtype=float) > max(MAX_GROWTH * len(times), SMALL_AXIS):
        at = int(counts.argmax())
        raise ReRouteError(
            f"time has gaps that would make {len(times):,} records over {MAX_GROWTH} times larger, the "
            f"longest of {counts[at]:,} steps of {usual} between {show_time(times[at])} and "
            f"{show_time(times[at + 1])}. Label the stretches as separate trajectories, or give time=False "
            "if the rows are separate samples."
        )
    firsts = np.concatenate([[0], np.flatnonzero(np.diff(counts)) + 1])
    runs = np.diff(firsts, append=len(counts))
    is_whole = np.isin(firsts, starts) & np.isin(firsts + runs + 1, [*starts, len(times)])
    slower = (counts[firsts] > 1) & (runs >= np.where(is_whole, 3, DRIFT_WINDOW))
    if slower.any():
        at = int(firsts[slower.argmax()])
        raise ReRouteError(
            f"time has uneven steps: expected steps of {usual}, found {runs[slower.argmax()]} in a row of "
            f"{show_span(counts[at] * step, times)} from {show_time(times[at])}. "
            "Give one step length with resample=."
        )


def _is_even(axis: np.ndarray) -> bool:
    try:
        return bool((count_steps(axis)[0] == 1).all())
    except ReRouteError:
        return False


def _fill_gaps(axis: np.ndarray, known: np.ndarray, step: float) -> np.ndarray:
    """Times for the missing steps: evenly between their neighbours, or on the same day of each month."""
    have, missing = np.flatnonzero(known), np.flatnonzero(~known)
    offsets = elapsed(axis[have])
    before = have[np.searchsorted(have, missing) - 1]
    months = round(step / MONTH)
    is_monthly = axis.dtype.kind in "MO" and abs(step / MONTH - months) < 0.08 * months
    if is_monthly and not np.allclose(np.diff(offsets) / np.diff(have), step):
        axis[missing] = [
            _add_months(axis[at], n * months) for at, n in zip(before, missing - before, strict=True)
        ]
        return axis
    filled = shift(axis[0], np.interp(missing, have, offsets))
    axis = axis.astype(np.result_type(axis, filled) if axis.dtype.kind in "iu" else axis.dtype)
    axis[missing] = filled
    return axis


def _add_months(date: Any, months: int) -> Any:
    date = pd.Timestamp(date) if isinstance(date, np.datetime64) else date
    year, month = divmod(date.year * 12 + date.month - 1 + int(months), 12)
    first = date.replace(year=year, month=month + 1, day=1)
    last_before, last = (getattr(day, "days_in_month", None) or day.daysinmonth for day in (date, first))
    return first.replace(day=last if date.day == last_before else min(date.day, last))


def _spans(offsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Offsets as durations if `times` are dates, else as numbers without the noise of arithmetic."""
    if times.dtype.kind not in "iuf":
        return np.rint(offsets * 1e6).astype("m8[us]")
    if times.dtype.kind != "f" and (offsets == np.rint(offsets)).all():
        return offsets.astype(np.int64)
    return _tidy(offsets)


def shift(start: Any, offsets: np.ndarray) -> np.ndarray:
    spans = _spans(offsets, np.asarray(start))
    if spans.dtype.kind == "m" and not isinstance(start, np.generic):
        return start + spans.astype(object)  # cftime
    return _tidy(start + spans) if spans.dtype.kind == "f" else start + spans


def _tidy(values: np.ndarray) -> np.ndarray:
    """0.30000000000000004 as 0.3, so that a scenario's labels match."""
    return np.round(values, 13 - int(np.log10(np.abs(values).max() or 1)))

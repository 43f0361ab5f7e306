"""What counts as one time step.

An emulator learns one step of one length, so data must lie on an even time axis. Real clocks are not
exact: loggers jitter, float32 rounds, and months have 28 to 31 days. Times are accepted as even when

* every step is within 25% of the usual step, and their root-mean-square deviation within 10%, and
* the mean of any 8 steps in a row is within 5% of it. Jitter averages out; a changed rate does not.

A step that is a whole multiple of the usual one is a gap. Anything else is uneven.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.errors import ReRouteError

JITTER = 0.25
TYPICAL_JITTER = 0.1
DRIFT = 0.05
DRIFT_WINDOW = 8


class RepeatedTimeError(ReRouteError):
    """Two records share a time, as when a table holds several trajectories and none is named."""


def require_even_steps(time: xr.DataArray) -> None:
    """Raise a `ReRouteError` that names the first gap, repeat or reversal, unless `time` is even."""
    times = np.atleast_1d(time.values)
    if times.ndim != 1:
        raise ReRouteError(f"time: expected one dimension, found {time.dims}.")
    counts, step = count_steps(times)
    if (counts > 1).any():
        at = int(np.argmax(counts > 1))
        raise ReRouteError(
            f"time has a gap: expected steps of {show_span(step, times)}, found {counts[at]} steps "
            f"{_between(times, at)}. Add the missing times as NaN, as open_trajectories does."
        )


def count_steps(
    times: np.ndarray, owners: np.ndarray | None = None, labels: Any = None, even: bool = True
) -> tuple[np.ndarray, float]:
    """The number of steps from each time to the next, and the length of a step (seconds, for dates).

    `times` may hold several trajectories end to end: `owners` then numbers each entry's trajectory,
    `labels` names those numbers, and the count from one trajectory to the next is 0. Unless `even`, any
    increasing times are one step apart.
    """
    spans = np.diff(elapsed(times))
    within = np.ones(len(spans), bool) if owners is None else owners[1:] == owners[:-1]
    counts, spans = within.astype(np.int64), spans[within]
    if not len(spans):
        return counts, 0.0
    if 0 < spans.max() <= spans.min() * (1 + DRIFT):
        return counts, float(spans.mean())

    def locate(span: int) -> tuple[int, str]:
        at = int(np.flatnonzero(within)[span])
        return at, "" if owners is None or labels is None else f" in trajectory {labels[owners[at]]}"

    if (spans <= 0).any():
        first = int(np.argmax(spans <= 0))
        at, whose = locate(first)
        found = f"expected increasing times, found {show_time(times[at])} and then {show_time(times[at + 1])}"
        if spans[first] == 0:
            raise RepeatedTimeError(f"time repeats{whose}: {found}.")
        raise ReRouteError(f"time runs backwards{whose}: {found}.")
    if not even:
        return counts, 0.0

    step = _usual_step(spans)
    whole = np.clip(np.rint(spans / step), 1, 2.0**53)
    # Over a long gap the clock's phase is unknown and does not matter: no window crosses it.
    error = np.where(whole > DRIFT_WINDOW, 0, spans / step - whole)
    uneven = _first_uneven(error, _rounding(times) / step)
    if uneven is not None:
        at, whose = locate(uneven)
        raise ReRouteError(
            f"time has uneven steps{whose}: expected steps of {show_span(step, times)}, found "
            f"{show_span(spans[uneven], times)} {_between(times, at)}. Give one step length with resample=."
        )
    counts[within] = whole
    return counts, step


def _first_uneven(error: np.ndarray, rounding: float) -> int | None:
    """The first span whose `error`, in steps, is more than jitter by the rules at the top of this file."""
    size = np.abs(error)
    if size.max() > (limit := min(JITTER + rounding, 0.45) + 1e-9):
        return int(np.argmax(size > limit))
    if np.sqrt(np.mean(error**2)) > TYPICAL_JITTER + rounding:
        return int(np.argmax(size > TYPICAL_JITTER))
    total = np.concatenate([[0], np.cumsum(error)])
    drifts = np.abs(total[DRIFT_WINDOW:] - total[:-DRIFT_WINDOW]) > DRIFT * DRIFT_WINDOW + rounding
    if not drifts.any():
        return None
    start = int(drifts.argmax())
    return start + int(size[start : start + DRIFT_WINDOW].argmax())


def elapsed(times: np.ndarray) -> np.ndarray:
    """Each time minus the first, as floats: in seconds for dates and durations."""
    missing = ~np.isfinite(times) if times.dtype.kind == "f" else pd.isna(times)
    if missing.any():
        raise ReRouteError(f"time: expected a value at every step, found none at index {missing.argmax()}.")
    if times.dtype.kind == "f":
        return np.subtract(times, times[:1], dtype=float)
    if times.dtype.kind in "mM" and np.datetime_data(times.dtype)[0] in "YM":
        times = times.astype(f"{times.dtype.kind}8[s]")
    if times.dtype.kind in "iumM":
        ticks, per_second = times.astype(np.int64, copy=False), 1.0
        if times.dtype.kind in "mM":
            per_second = np.timedelta64(1, "s") / np.array(1, times.dtype.str.replace("M8", "m8"))
        # Integers subtract exactly, but overflow across 292 years of nanoseconds.
        overflows = len(ticks) and int(ticks.max()) - int(ticks.min()) >= 2**63
        return np.subtract(ticks, ticks[:1], dtype=float if overflows else np.int64) / per_second
    try:
        return np.array([(time - times[0]).total_seconds() for time in times])
    except (TypeError, AttributeError):
        raise ReRouteError(
            f"time: expected numbers, durations or dates of one calendar, found {str(times[0])!r}."
        ) from None


def show_time(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    if isinstance(time, np.timedelta64):
        return str(pd.Timedelta(time)).removeprefix("0 days ")
    return f"{time:.12g}" if isinstance(time, float) else str(time)


def show_span(span: float, times: np.ndarray) -> str:
    if times.dtype.kind in "iuf":
        return f"{span:.6g}"
    units = (("days", 86400), ("h", 3600), ("min", 60))
    name, seconds = next((unit for unit in units if span >= 2 * unit[1]), ("s", 1))
    return f"{span / seconds:.6g} {name}"


def _between(times: np.ndarray, at: int) -> str:
    return f"between {show_time(times[at])} and {show_time(times[at + 1])}"


def _usual_step(spans: np.ndarray) -> float:
    """The mean of the spans near the lower quartile, which is one step unless most spans are gaps."""
    quartile = np.quantile(spans, 0.25, method="lower")
    return float(spans[(spans > quartile / 1.55) & (spans < quartile * 1.55)].mean())


def _rounding(times: np.ndarray) -> float:
    """How far the storage type alone can move a step."""
    return float(np.spacing(np.abs(times).max())) if times.dtype.kind == "f" else 0.0

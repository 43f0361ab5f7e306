"""Time labels along a rollout, which may run past the end of the data."""

from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import xarray as xr

from sci_reroute.core.record import Layout
from sci_reroute.data.time.calendars import GREGORIAN, parse_date
from sci_reroute.data.time.steps import count_steps, elapsed, show_time
from sci_reroute.data.units import convert, convert_array
from sci_reroute.errors import ReRouteError

LABEL_TOLERANCE = 0.05  # of a step
STEP_TOLERANCE = 0.01
MONTH_TOLERANCE, SHORTEST_MONTH = 0.12, 28 * 86400  # A month has 28 to 31 days.


def is_dated(times: np.ndarray) -> bool:
    """Whether the times are dates or durations, whose steps are measured in seconds."""
    return times.dtype.kind not in "fiu"


def trained_step(trained: Layout | None, times: np.ndarray, units: str | None) -> float | None:
    """The step that a model was trained on, in the units of `times`. Bare numbers are in the model's own."""
    if not trained or not (step := trained["time_step"]):
        return None
    own, other = (
        "s" if dated else name
        for dated, name in ((trained["dated"], trained.get("time_units")), (is_dated(times), units))
    )
    if trained["dated"] != is_dated(times) and not (own and other):
        if not own and "time_units" not in trained:  # Version 1 of the format kept no unit.
            return None
        raise ReRouteError(
            f"The model was trained on time steps of {step:g} {own or 'with no unit'}, found times that are "
            f"{_kind(times)}{' with no unit' * (not other)}. Give `time` the same form, or a `units` attribute."
        )
    if not (own and other) or own == other:
        return step
    return convert(f"{step!r} {own.partition(' since ')[0]}", other.partition(" since ")[0], "The time step")


def require_trained_step(times: np.ndarray, units: str | None, trained: Layout | None) -> None:
    """Refuse times whose step is not the model's, beyond their own jitter and the lengths of months."""
    if len(times) < 2 or (expected := trained_step(trained, times, units)) is None:
        return
    step, spans = count_steps(times)[1], np.diff(elapsed(times))
    tolerance = STEP_TOLERANCE + 2 * np.abs(spans / step - 1).max() / len(spans)
    months = step >= SHORTEST_MONTH if is_dated(times) else 28 <= step <= 31 and str(units).startswith("day")
    if abs(step / expected - 1) > max(tolerance, MONTH_TOLERANCE * months):
        unit = " s" if is_dated(times) else f" {units}" if units else ""
        raise ReRouteError(
            f"The model was trained on time steps of {expected:g}{unit}, found steps of {step:g}{unit}. "
            "open_trajectories(resample=) puts data on another step."
        )


def in_units(labels: xr.DataArray, like: np.ndarray, units: str | None, what: str) -> np.ndarray:
    """Times as an axis with these `units` would write them. Bare numbers are taken to be so already."""
    given, name = labels.attrs.get("units"), f"The times of {what}"
    if labels.dtype.kind == "m" and not is_dated(like) and units:
        labels = (labels / np.timedelta64(1, "s")).assign_attrs(units="s")
    elif is_dated(labels.values) or not given:
        return labels.values
    if like.dtype.kind == "m":
        return np.rint(convert_array(labels.drop_vars(labels.coords), "s", name).values * 1e6).astype(
            "m8[us]"
        )
    if is_dated(like) or not units:
        return labels.values
    return convert_array(labels.drop_vars(labels.coords), units, name).values


def extend(times: np.ndarray, length: int, trained: float | None = None) -> np.ndarray:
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
    step = count_steps(times)[1] if len(times) > 1 else trained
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

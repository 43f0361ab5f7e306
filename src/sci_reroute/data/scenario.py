"""Finds the row of a scenario that each step of each trajectory reads."""

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data.files.placement import RECORDED_TIME
from sci_reroute.data.time.steps import count_steps, elapsed, show_time
from sci_reroute.data.time.timeline import in_units, locate
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.errors import ReRouteError

SINCE_START = "time_since_start"
CLOCKS = (RECORDED_TIME, SINCE_START)  # Names for a scenario's dimension that say which time it means.


class Scenario:
    """A value of `do` that varies in time.

    Where runs start at different times, the data's `time` is the time since each one's start, and
    `recorded_time` is the clock. A scenario whose dimension is just `time` must then fit only the clock.
    """

    def __init__(self, name: str, value: xr.DataArray, clock: str | None, data: Trajectories) -> None:
        self.name, self.length, self.clock, self.data = name, value.sizes[TIME], clock, data
        self.what = f"the scenario for {name!r}"
        self.labels = None
        if TIME in value.coords and self.length:
            self.labels = in_units(value[TIME], data.times, data.time_units, self.what)

    def rows(self, times: np.ndarray, first: int, steps: int, start: int) -> np.ndarray:
        """(step, trajectory or 1) rows for the data's `times` from index `first`, needed from step `start` on."""
        wanted = times[first : first + steps]
        if self.labels is None:
            rows = np.arange(first, first + steps)[:, None]
            rows[rows >= self.length] = -1
        elif self.clock == SINCE_START or (clock := self._own_clocks()) is None:
            rows = locate(self.labels, wanted, self.what)[:, None]
        else:
            return self._rows_by_clock(self.labels, clock, wanted, first, start)
        self._require_cover(rows, wanted[:, None], start)
        return np.where(rows < 0, rows[start], rows)

    def _own_clocks(self) -> np.ndarray | None:
        """The recorded times as (time, trajectory), if the axis does not stand for them."""
        recorded = self.data.data.get(RECORDED_TIME)
        if recorded is None or set(recorded.dims) != {TRAJECTORY, TIME}:
            return None
        clock, axis = recorded.transpose(TIME, TRAJECTORY).values, self.data.times
        known = pd.notna(clock)
        earliest = known.argmax(0)
        firsts = clock[earliest, np.arange(clock.shape[1])]
        if (axis.dtype.kind == "m") == (clock.dtype.kind == "m") and len(axis) > 1:
            shifts = np.split(elapsed(np.concatenate([firsts, axis[earliest]])), 2)
            if np.abs(shifts[0] - shifts[1]).max() < count_steps(axis)[1] / 2:
                return None  # They differ by a logger's jitter alone.
        elif self.labels is not None and self.labels.dtype.kind == "m":
            return None  # Durations can only be times since the start.
        return clock

    def _rows_by_clock(
        self, labels: np.ndarray, clock: np.ndarray, wanted: np.ndarray, first: int, start: int
    ) -> np.ndarray:
        axis, runs = self.data.times, np.arange(clock.shape[1])
        known = pd.notna(clock)
        earliest = known.argmax(0)
        spans = wanted[:, None] - axis[earliest]
        if clock.dtype.kind == "O":  # cftime's dates add Python's own durations.
            spans = spans.astype("m8[us]").astype(object)
        times = clock[earliest, runs] + spans
        rows = np.stack([locate(labels, run, self.what) for run in times.T], axis=1)
        last = len(clock) - 1 - known[::-1].argmax(0)
        ended = (first + np.arange(len(wanted))[:, None] > last) & (last < len(clock) - 1)
        undeclared = self.clock is None and labels.dtype.kind in "fiu"
        if undeclared and (locate(labels, wanted, self.what)[start:] >= 0).all():
            raise ReRouteError(
                f"The runs start at different times, from {show_time(clock[earliest, runs].min())} to "
                f"{show_time(clock[earliest, runs].max())}, so the times of {self.what} could be on their "
                f"clock or since each one's start. Call its times {RECORDED_TIME!r} or {SINCE_START!r}."
            )
        self._require_cover(np.where(ended, 0, rows), times, start)
        return rows.clip(min=0)

    def _require_cover(self, rows: np.ndarray, times: np.ndarray, start: int) -> None:
        if (uncovered := rows[start:] < 0).any():
            raise ReRouteError(
                f"Expected {self.what} to cover every step from {show_time(times[start].min())} to "
                f"{show_time(times[-1].max())}, found no value at {show_time(times[start:][uncovered][0])}. "
                f"It has {self.length} times."
            )

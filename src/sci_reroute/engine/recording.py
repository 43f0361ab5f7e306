"""Thins a stream of chunks in time: every step, every n-th, or means over periods."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.engine.rollout import Chunk
from sci_reroute.errors import ReRouteError, require_count

CALENDAR_PERIODS = {"day": ("year", "month", "day"), "month": ("year", "month"), "year": ("year",)}


class Recorder:
    """Record r is the mean of the rollout's entries from `starts[r]` up to `stops[r]`.

    Means leave out the `given` starting state, and are summed in float64 on the device. `sums` holds the
    period in progress. A trajectory that takes fewer steps, by `ends`, is averaged over its own.
    """

    def __init__(
        self,
        times: np.ndarray,
        given: int,
        names: Sequence[str],
        every: int,
        mean: int | str | None,
        ends: Tensor | None = None,
    ) -> None:
        require_count(every, "every")
        if mean is not None and every != 1:
            raise ReRouteError(f"Expected every= or mean=, found both: every={every}, mean={mean!r}.")
        self.names, self.every, self.averaged = names, every, mean is not None
        if mean is None:
            self.starts = np.arange(0, len(times), every)
            self.stops = self.starts + 1
        else:
            self.starts = given + _period_starts(times[given:], mean)
            self.stops = np.append(self.starts[1:], len(times))
        self.times = times[self.starts]
        self.sums: Fields = {}
        ragged = self.averaged and ends is not None and int(ends.min()) + given < len(times)
        self._ends = ends + given if ends is not None and ragged else None

    @property
    def counts(self) -> np.ndarray:
        """How many entries each record is the mean of: (record,), or (trajectory, record) if that differs."""
        stops = self.stops if self._ends is None else np.minimum(self.stops, self._ends.numpy()[:, None])
        return (stops - self.starts).clip(min=0)

    def finished(self, entries: int) -> int:
        """How many records are complete once the rollout has passed on this many entries."""
        return int(np.searchsorted(self.stops, entries, side="right"))

    def add(self, chunk: Chunk) -> Chunk | None:
        """The records that this chunk completes."""
        first, stop = chunk.first, chunk.first + len(chunk)
        record = self.finished(first)
        if not self.averaged:
            kept = slice(-first % self.every, None, self.every)
            fields = {name: chunk.fields[name][kept] for name in self.names}
            return Chunk(record, fields) if self.finished(stop) > record else None
        means = []
        for start, end in zip(self.starts[record:], self.stops[record:], strict=True):
            if start >= stop:
                break
            for name in self.names:
                entries = chunk.fields[name][max(start - first, 0) : end - first]
                if self._ends is not None:
                    ended = (max(start, first) + torch.arange(len(entries)))[:, None] >= self._ends
                    shape = len(entries), 1, 1, len(self._ends), *[1] * (entries.dim() - 4)
                    entries = entries.masked_fill(ended.view(shape).to(entries.device), 0)
                part = entries.sum(0, dtype=torch.float64)
                self.sums[name] = self.sums[name] + part if name in self.sums else part
            if end <= stop:
                means.append(
                    {name: total / self._count(start, end, total) for name, total in self.sums.items()}
                )
                self.sums = {}
        if not means:
            return None
        return Chunk(record, {name: torch.stack([mean[name] for mean in means]) for name in self.names})

    def _count(self, start: int, stop: int, like: Tensor) -> Tensor | int:
        if self._ends is None:
            return int(stop - start)
        counts = (self._ends.clamp(start, stop) - start).to(like.device)  # None at all gives 0 / 0.
        return counts.view(-1, *[1] * (like.dim() - 3))


def _period_starts(times: np.ndarray, mean: int | str) -> np.ndarray:
    if not isinstance(mean, str):
        require_count(mean, "mean")
        return np.arange(0, len(times), mean)
    if mean == "all":
        return np.array([0])
    if mean not in CALENDAR_PERIODS:
        raise ReRouteError(
            f"Expected mean to be a number of steps or one of {['all', *CALENDAR_PERIODS]}, found {mean!r}."
        )
    if times.dtype.kind not in "MO":
        raise ReRouteError(f"mean={mean!r} needs times that are dates, found the type {times.dtype}.")
    dates = xr.DataArray(times).dt
    periods = np.stack([getattr(dates, part).values for part in CALENDAR_PERIODS[mean]])
    return np.append(0, 1 + np.flatnonzero(np.diff(periods).any(0)))

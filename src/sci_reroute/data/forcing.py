"""Everything that a rollout reads from outside the emulator, for the factual arm and each what-if."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, lagged
from sci_reroute.data.intervention import Intervention
from sci_reroute.data.layout import working_dtype
from sci_reroute.data.time.steps import show_time
from sci_reroute.data.timeline import as_label, extend, locate
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories, as_tensor
from sci_reroute.errors import ReRouteError, require_count

MOST_STEPS = 100_000_000
VALUES_PER_SCAN = 2**23


@dataclass(frozen=True)
class Feed:
    """A variable that is read at every step: at time t + `offset`, for the inputs or for the constraint."""

    name: str
    offset: int
    prescribed: bool


def feeds_of(model: Emulator) -> list[Feed]:
    drivers = [Feed(name, int(name in model.next_step), False) for name in model.drivers]
    return drivers + [Feed(name, 1, True) for name in model.prescribed]


def starting_inputs(model: Emulator) -> dict[str, tuple[str, int]]:
    """For the state and every lagged input: its variable, and its time relative to the first step's."""
    return {
        lagged(name, lag): (name, int(name in model.next_step) - lag)
        for name in model.inputs
        for lag in range(0 if name in model.state else 1, model.history)
    }


class Forcing:
    """The starting state and the drivers of a rollout, all checked when this is made.

    Arm 0 is factual, and the others are the points of the sweep. With `ragged`, a trajectory ends where
    its drivers do; `ends` holds how many steps each one takes.
    """

    def __init__(
        self,
        model: Emulator,
        trajectories: Trajectories,
        do: Mapping[str, Any] | None = None,
        steps: int | None = None,
        start: Any = 0,
        ragged: bool = False,
    ) -> None:
        self.model, self.trajectories = model, trajectories
        self.dtype = working_dtype(model, trajectories)
        self.feeds = feeds_of(model)
        self.intervention = Intervention(do, model, trajectories)
        self.arms = 1 + self.intervention.points if self.intervention.values else 1
        self.origin = model.history - 1  # The data's index of the first step's time.
        self.steps = self._count_steps(steps)
        self._all_times = self._label_times()
        self.times = self._all_times[self.origin :]
        self.start = self._first_intervened_step(start)
        self._scenario_rows = {feed: self._align(feed) for feed in self.feeds}
        self.ends = torch.full((trajectories.count,), self.steps)
        self.initial = self._read_initial()
        self.fingerprint = self._scan(ragged)

    def read(self, feed: Feed, first: int, stop: int) -> Tensor:
        """Values for steps `first` to `stop`: (step, arm, trajectory, *space), size 1 where they repeat."""
        shift = self.origin + feed.offset
        factual = self.trajectories.span(feed.name, first + shift, stop + shift)[:, None]
        if feed.name not in self.intervention.values or stop <= self.start:
            return factual.to(self.dtype)
        value, rows = self.intervention.values[feed.name].variable, self._scenario_rows[feed]
        if rows is not None:
            value = value.isel({TIME: rows[first:stop]})
        sweep = self.intervention.sweep
        asked = as_tensor(value, (TIME, *sweep, TRAJECTORY, *self.trajectories.space))
        factual, asked = factual.to(self.dtype), asked.to(self.dtype)
        rest = asked.shape[1 + len(sweep) :]
        asked = asked.expand(len(asked), *map(len, sweep.values()), *rest).reshape(len(asked), -1, *rest)
        if first < self.start:
            begun = (torch.arange(first, stop) >= self.start).view(-1, *[1] * (asked.dim() - 1))
            asked = torch.where(begun, asked, factual)
        factual, asked = torch.broadcast_tensors(factual, asked)
        return torch.cat([factual[:, :1], asked], dim=1)

    def blocks(self, feed: Feed) -> Iterator[tuple[int, Tensor]]:
        """All of a feed's values in pieces that fit in memory, each with its first step."""
        length = max(1, VALUES_PER_SCAN // self.read(feed, self.steps - 1, self.steps).numel())
        for first in range(0, self.steps, length):
            yield first, self.read(feed, first, min(first + length, self.steps))

    def _count_steps(self, steps: int | None) -> int:
        available = self.trajectories.length - self.origin - self.model.lead
        if steps is None:
            if available < 1:
                raise ReRouteError(
                    "The data hold only the starting state, so steps= must say how far to go. "
                    f"Their dimensions are {dict(self.trajectories.data.sizes)}."
                )
            return available
        require_count(steps, "steps", most=MOST_STEPS)
        if not self.model.state and TIME not in self.trajectories.data.dims and steps != 1:
            raise ReRouteError(f"A static emulator takes no steps, found steps={steps}.")
        return int(steps)

    def _label_times(self) -> np.ndarray:
        times, length = self.trajectories.times, self.origin + self.steps + self.model.lead
        if len(times) == 1:  # Data that hold only a starting state take their later times from a scenario.
            for name, value in self.intervention.values.items():
                if TIME in value.dims and TIME in value.coords:
                    labels = np.sort(value[TIME].values)
                    labelled = TIME in self.trajectories.data.coords
                    first = locate(labels, times, f"the scenario for {name!r}")[0] if labelled else 0
                    times = labels[first:] if first >= 0 else times
                    break
        layout = self.model.record.get("layout", {})
        same_kind = layout.get("dated") == (times.dtype.kind not in "fiu")
        return extend(times, length, layout["time_step"] if same_kind else None)

    def _first_intervened_step(self, start: Any) -> int:
        if start is None:
            return 0
        counted = isinstance(start, Integral)
        step = int(start) if counted else locate(self.times, as_label(start, self.times), "the data")[0]
        if not 0 <= step < self.steps:
            raise ReRouteError(
                f"Expected start to be a whole number of steps from 0 to {self.steps - 1}, or one of the times "
                f"from {show_time(self.times[0])} to {show_time(self.times[self.steps - 1])}, found {start!r}."
            )
        return int(step)

    def _align(self, feed: Feed) -> np.ndarray | None:
        """Check that data and scenario last long enough, and find the scenario's row for each step."""
        first = self.origin + feed.offset
        if TIME in self.trajectories.arrays[feed.name].dims and self.trajectories.length < first + self.steps:
            raise ReRouteError(
                f"{self.steps} steps need {feed.name!r} at {first + self.steps} times, but the data end after "
                f"{self.trajectories.length}, at {show_time(self.trajectories.times[-1])}. "
                "A driver with no time dimension is held constant."
            )
        value = self.intervention.values.get(feed.name)
        if value is None or TIME not in value.dims:
            return None
        wanted = self._all_times[first : first + self.steps]
        if TIME in value.coords and value.sizes[TIME]:
            rows = locate(value[TIME].values, wanted, f"the scenario for {feed.name!r}")
        else:
            rows = np.arange(first, first + self.steps)
            rows[rows >= value.sizes[TIME]] = -1
        if (uncovered := np.flatnonzero(rows[self.start :] < 0)).size:
            raise ReRouteError(
                f"Expected the scenario for {feed.name!r} to cover every step from {show_time(wanted[self.start])} "
                f"to {show_time(wanted[-1])}, found no value at {show_time(wanted[self.start + uncovered[0]])}. "
                f"It has {value.sizes[TIME]} times."
            )
        return np.where(rows < 0, rows[self.start], rows)

    def _read_initial(self) -> Fields:
        initial = {}
        for key, (name, offset) in starting_inputs(self.model).items():
            time = self.origin + offset
            values = self.trajectories.span(name, time, time + 1)[0].to(self.dtype)
            if not (finite := values.isfinite().reshape(len(values), -1).all(1)).all():
                where = self.trajectories.place(int(finite.int().argmin()), time)
                raise ReRouteError(
                    f"Expected a finite starting value of {name!r}, found NaN or inf at {where}."
                )
            initial[key] = values.expand(self.trajectories.count, *values.shape[1:])
        return initial

    def _scan(self, ragged: bool) -> str:
        """Check every value that the rollout will read, and return a hash of them all."""
        digest = hashlib.sha256()
        for values in self.initial.values():
            digest.update(values.contiguous().numpy().data)
        for feed in self.feeds:
            ended = torch.zeros(self.trajectories.count, dtype=torch.bool)
            for first, values in self.blocks(feed):
                digest.update(values.contiguous().numpy().data)
                finite = values.isfinite()
                if (known := values if finite.all() else values[finite]).numel():
                    self.model.check_range(feed.name, known.min().item(), known.max().item())
                if known is not values or ended.any():
                    ended = self._check_missing(feed, first, values, ended, ragged)
        return digest.hexdigest()

    def _check_missing(self, feed: Feed, first: int, values: Tensor, ended: Tensor, ragged: bool) -> Tensor:
        """Refuse NaN and inf, except in the padding at the end of a short trajectory, which sets its end."""
        cells = values.reshape(*values.shape[:3], math.prod(values.shape[3:]))
        cells = cells.expand(-1, -1, self.trajectories.count, -1)
        # A prescribed field need only be known where it is used, such as on a boundary.
        usable = cells.isfinite().any(-1) if feed.prescribed else cells.isfinite().all(-1)
        padding = cells[:, 0].isnan().all(-1) & ragged
        if first == 0:
            padding[0] = False
        over = padding.cummax(0).values | ended
        self.ends = torch.where(over[-1], self.ends.minimum(first + (~over).sum(0)), self.ends)
        wrong = torch.where(over[:, None], ~padding[:, None], ~usable)
        if wrong.any():
            step, arm, trajectory = wrong.nonzero()[0].tolist()
            step = min(first + step, int(self.ends[trajectory]))  # Values after a gap blame the gap.
            time = self._all_times[self.origin + feed.offset + step]
            raise ReRouteError(
                f"Expected finite values of {feed.name!r}{' in do' if arm else ''}, found NaN or inf at "
                f"trajectory {self.trajectories.labels[trajectory]}, time {show_time(time)}."
            )
        return over[-1]

"""Everything that a rollout reads from outside the emulator, for the factual arm and each what-if."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, lagged, mask_of, past_of
from sci_reroute.core.memory import AGE
from sci_reroute.data.intervention import Intervention
from sci_reroute.data.layout import working_dtype
from sci_reroute.data.time.parts import DATE_PARTS, date_part
from sci_reroute.data.time.steps import show_time
from sci_reroute.data.time.timeline import as_label, extend, locate, require_trained_step, trained_step
from sci_reroute.data.trajectories import TIME, TRAJECTORY, VALUES_PER_SCAN, Trajectories, as_tensor
from sci_reroute.errors import ReRouteError, require_count

MOST_STEPS = 100_000_000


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


def read_context(
    model: Emulator, data: Trajectories, runs: Tensor, times: Tensor, dtype: torch.dtype
) -> Fields:
    """What a first step at each of `times` takes beside its inputs: their past, and the masks of the states."""
    lengths, context = dict(model.past), {}
    if (memory := model.original.memory) is not None:
        context[AGE] = (times - model.history + 1).clamp(max=memory.steps)
        needed = max(1, int(context[AGE].max()) + model.history - 1)
        lengths = dict.fromkeys(model.inputs, max(needed, *lengths.values(), 0))
    for name, steps in lengths.items():
        context[past_of(name)] = data.past(name, runs, times + int(name in model.next_step), steps)
    context |= {mask_of(name): data.masks[name].cells[runs] for name in model.state if name in data.masks}
    return {key: values.to(dtype) for key, values in context.items()}


def _known(values: xr.DataArray) -> np.ndarray:
    """(time, trajectory): whether any of a field is known. A large one is read a piece at a time."""
    values = values.chunk({TIME: "auto"}) if values.size > VALUES_PER_SCAN else values
    return values.notnull().any(set(values.dims) - {TIME, TRAJECTORY}).transpose(TIME, TRAJECTORY).values


class Forcing:
    """The starting state and the drivers of a rollout, all checked when this is made.

    Arm 0 is factual, and the others are the points of the sweep. With `ragged`, a trajectory ends where
    its data do; `ends` holds how many steps each one takes.
    """

    def __init__(
        self,
        model: Emulator,
        trajectories: Trajectories,
        do: Mapping[str, Any] | None = None,
        steps: int | None = None,
        start: Any = 0,
        ragged: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.model, self.trajectories = model, trajectories
        self.dtype = dtype or working_dtype(model, trajectories)
        self.feeds = feeds_of(model)
        self.intervention = Intervention(do, model, trajectories)
        self.arms = 1 + self.intervention.points if self.intervention.values else 1
        self.origin = model.origin  # The data's index of the first step's time.
        self.steps = self._count_steps(steps)
        self._all_times = self._label_times()
        self.times = self._all_times[self.origin :]
        self.start = self._first_intervened_step(start)
        self._scenario_rows = {feed: self._align(feed) for feed in self.feeds}
        self.ends = torch.full((trajectories.count,), self.steps)
        self.initial = self._read_initial()
        if ragged and not any(TIME in trajectories.arrays[feed.name].dims for feed in self.feeds):
            self._end_with_the_state()
        self.fingerprint = self._scan(ragged)

    def read(self, feed: Feed, first: int, stop: int) -> Tensor:
        """Values for steps `first` to `stop`: (step, arm, trajectory, *space), size 1 where they repeat."""
        shift = self.origin + feed.offset
        if self._follows_the_dates(feed.name):
            dates = xr.DataArray(self._all_times[first + shift : stop + shift], dims=TIME)
            factual = as_tensor(
                date_part(feed.name, dates).variable, (TIME, TRAJECTORY, *self.trajectories.space)
            )
        else:
            factual = self.trajectories.span(feed.name, first + shift, stop + shift)
        factual = self._filled(feed, factual)[:, None]
        if feed.name not in self.intervention.values or stop <= self.start:
            return factual.to(self.dtype)
        value, rows = self.intervention.values[feed.name].variable, self._scenario_rows[feed]
        if rows is not None and rows.shape[1] == 1:
            value = value.isel({TIME: rows[first:stop, 0]})
        elif rows is not None:
            each = (
                {TRAJECTORY: xr.Variable(TRAJECTORY, np.arange(rows.shape[1]))}
                if TRAJECTORY in value.dims
                else {}
            )
            value = value.isel({TIME: xr.Variable((TIME, TRAJECTORY), rows[first:stop])} | each)
        sweep = self.intervention.sweep
        asked = as_tensor(value, (TIME, *sweep, TRAJECTORY, *self.trajectories.space))
        factual, asked = factual.to(self.dtype), asked.to(self.dtype)
        rest = asked.shape[1 + len(sweep) :]
        asked = asked.expand(len(asked), *map(len, sweep.values()), *rest).reshape(len(asked), -1, *rest)
        if first < self.start:
            begun = (torch.arange(first, stop) >= self.start).view(-1, *[1] * (asked.dim() - 1))
            asked = torch.where(begun, asked, factual)
        factual, asked = torch.broadcast_tensors(factual, asked)
        return self._filled(feed, torch.cat([factual[:, :1], asked], dim=1))

    def _filled(self, feed: Feed, values: Tensor) -> Tensor:
        return values if feed.prescribed else self.trajectories.filled(feed.name, values)

    def _follows_the_dates(self, name: str) -> bool:
        """Then it goes on past the end of the data."""
        return name in DATE_PARTS and self._all_times.dtype.kind in "MO"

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
        data, layout = self.trajectories, self.model.record.get("layout")
        times, length = data.times, self.origin + self.steps + self.model.lead
        labelled = TIME in data.data.coords
        if len(times) > 1 or length == 1:
            return extend(times, length)
        # Data that hold only a starting state go on at the trained step, or else at that of a scenario.
        scenario = next(
            (each for each in self.intervention.scenarios.values() if each.labels is not None), None
        )
        if scenario is not None and scenario.labels is not None:
            labels = np.sort(scenario.labels)
            first = locate(labels, times, scenario.what)[0] if labelled else 0
            if first >= 0:
                times, labelled = labels[first:][:length], True
                require_trained_step(times, data.time_units, layout)
        if not labelled and layout and layout["dated"]:
            return extend(times, length)
        return extend(times, length, trained_step(layout, times, data.time_units))

    def _first_intervened_step(self, start: Any) -> int:
        """A whole number counts steps. Where the times are whole numbers too, it may be one of them."""
        if start is None or (isinstance(start, Integral) and start == 0):
            return 0
        times, counted = self.times[: self.steps], isinstance(start, Integral)
        readings = {int(start)} if counted else set()
        if not counted or (times.dtype.kind in "fiu" and (times % 1 == 0).all()):
            readings.add(int(locate(self.times, as_label(start, self.times), "the data")[0]))
        steps = sorted(step for step in readings if 0 <= step < self.steps)
        if not steps:
            raise ReRouteError(
                f"Expected start to be a whole number of steps from 0 to {self.steps - 1}, or one of the times "
                f"from {show_time(times[0])} to {show_time(times[-1])}, found {start!r}."
            )
        if len(steps) > 1:
            raise ReRouteError(
                f"start={start} could be a time, or a number of steps, which ends at the time "
                f"{show_time(times[start])}. Give the time with a decimal point: "
                f"{float(start)} or {float(times[start])}."
            )
        return steps[0]

    def _align(self, feed: Feed) -> np.ndarray | None:
        """Check that data and scenario last long enough, and find the scenario's row for each step."""
        first = self.origin + feed.offset
        ends = TIME in self.trajectories.arrays[feed.name].dims and not self._follows_the_dates(feed.name)
        if ends and self.trajectories.length < first + self.steps:
            raise ReRouteError(
                f"{self.steps} steps need {feed.name!r} at {first + self.steps} times, but the data end after "
                f"{self.trajectories.length}, at {show_time(self.trajectories.times[-1])}. "
                "A driver with no time dimension is held constant."
            )
        scenario = self.intervention.scenarios.get(feed.name)
        return None if scenario is None else scenario.rows(self._all_times, first, self.steps, self.start)

    def _read_initial(self) -> Fields:
        initial = {}
        for key, (name, offset) in starting_inputs(self.model).items():
            time = self.origin + offset
            values = self.trajectories.filled(name, self.trajectories.span(name, time, time + 1)[0]).to(
                self.dtype
            )
            if not (finite := values.isfinite().reshape(len(values), -1).all(1)).all():
                where = self.trajectories.place(int(finite.int().argmin()), time)
                raise ReRouteError(
                    f"Expected a finite starting value of {name!r}, found NaN or inf at {where}."
                )
            initial[key] = values.expand(self.trajectories.count, *values.shape[1:])
        everyone = torch.arange(self.trajectories.count)
        return initial | read_context(
            self.model, self.trajectories, everyone, torch.full_like(everyone, self.origin), self.dtype
        )

    def _end_with_the_state(self) -> None:
        """Steady drivers never end. Where one run's state is known to the last time, shorter runs end with theirs."""
        data = self.trajectories
        states = [
            data.arrays[name]
            for name in self.model.state
            if {TIME, TRAJECTORY} <= set(data.arrays[name].dims)
        ]
        if not states or data.count == 1 or data.length <= self.origin + 1:
            return
        if (
            at_last := np.any([_known(state.isel({TIME: [-1]})) for state in states], axis=0)
        ).any() and not at_last.all():
            known = np.any([_known(state) for state in states], axis=0)
            steps = torch.from_numpy(data.length - 1 - known[::-1].argmax(0) - self.origin)
            self.ends = torch.where(steps > 0, self.ends.minimum(steps), self.ends)  # A start alone runs on.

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

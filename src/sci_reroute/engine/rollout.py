"""The rollout loop: every arm, member and trajectory in one batch, as a stream of chunks in time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.files.time_axis import show_time
from sci_reroute.data.forcing import Feed, Forcing
from sci_reroute.engine.noise import label_numbers, mix
from sci_reroute.engine.preflight import preflight
from sci_reroute.engine.stepper import Position, Stepper, map_fields
from sci_reroute.errors import ReRouteError, require_count

BYTES_PER_CHUNK = 2**24
MOST_STEPS_PER_CHUNK = 512
MOST_BYTES_PER_STEP = 2**32


@dataclass
class Chunk:
    """Outputs as (time, arm, member, trajectory, *space), from index `first` of the rollout's times."""

    first: int
    fields: Fields

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))


class BlowUp(ReRouteError):
    """A rollout stopped being finite. Everything before that step has been passed on."""


class Rollout:
    """Iterate over it for its chunks. `position` and `done` are all that a resume must restore."""

    def __init__(
        self,
        stepper: Stepper,
        forcing: Forcing,
        members: Sequence[int] = (0,),
        seed: int = 0,
        chunk: int | None = None,
    ) -> None:
        require_count(seed, "seed", least=0)
        self.stepper, self.forcing, self.members = stepper, forcing, members
        self.model, data = stepper.model, forcing.trajectories
        self.layout = (forcing.arms, len(members), data.count)
        rows = int(np.prod(self.layout, dtype=float))
        grid = (1,) * len(data.space)
        cells = sum(
            int(np.prod(data.shape(name) if name in data.arrays else grid)) for name in self.model.outputs
        )
        if (size := rows * cells * forcing.dtype.itemsize) > MOST_BYTES_PER_STEP:
            raise ReRouteError(
                f"One step of {forcing.arms:,} arms, {len(members):,} members and {data.count:,} trajectories takes "
                f"{size / 2**30:.1f} GiB. Expected at most {MOST_BYTES_PER_STEP / 2**30:g} GiB: ask in parts."
            )

        self.done = 0  # Entries of `forcing.times` that have been passed on.
        self.failed = False  # If so, `position` is past the last good step, and nothing may resume from it.
        self.position = Position(
            map_fields(forcing.initial, lambda values: self._spread(values[None, None])[0]), {}
        )
        drivers, prescribed = self._split(
            {feed: self._spread(forcing.read(feed, 0, 1))[0] for feed in forcing.feeds}
        )
        self.trial = preflight(stepper, data, self.position.fields, drivers, prescribed)
        self.shapes = {name: tuple(self.trial[name].shape[1:]) for name in self.model.outputs}
        step_bytes = rows * sum(values[0].nbytes for values in (self.trial | drivers | prescribed).values())
        self.chunk = (
            max(1, min(BYTES_PER_CHUNK // step_bytes, MOST_STEPS_PER_CHUNK)) if chunk is None else chunk
        )
        require_count(self.chunk, "chunk")
        if stepper.stochastic:
            row_seeds = mix(seed, label_numbers(data.labels), np.array(members)[:, None])
            self._seeds = np.broadcast_to(row_seeds, self.layout).ravel()
        # (arm, trajectory): whether the intervention has yet changed anything there.
        self.diverged = torch.zeros(forcing.arms, data.count, dtype=torch.bool)
        self.diverged[0] = True

    def __iter__(self) -> Iterator[Chunk]:
        lead = self.model.lead
        if self.done < lead:
            self.done = lead
            yield self._initial_chunk()
        while (first := self.done - lead) < self.forcing.steps:
            fields = self._advance(first, min(first + self.chunk, self.forcing.steps))
            good, failure = self._find_blow_up(fields, first)
            self.done += good
            self.failed = failure is not None
            if good:
                yield Chunk(first + lead, {name: values[:good] for name, values in fields.items()})
            if failure:
                raise failure

    @torch.no_grad()
    def _advance(self, first: int, stop: int) -> Fields:
        read = {feed: self.forcing.read(feed, first, stop) for feed in self.forcing.feeds}
        twins = self._factual_twins(read, stop - first)
        spread = {feed: self._spread(values) for feed, values in read.items()}
        fed = {feed: values.unbind() * ((stop - first) // len(values)) for feed, values in spread.items()}
        results = []
        for index, step in enumerate(range(first, stop)):
            drivers, prescribed = self._split({feed: values[index] for feed, values in fed.items()})
            seeds = mix(self._seeds, step) if self.stepper.stochastic else None
            outputs, self.position = self.stepper(self.position, drivers, prescribed, seeds)
            if (source := twins[index]) is not None:
                outputs = map_fields(outputs, itemgetter(source))
                self.position = self.position.map(itemgetter(source))
            results.append(outputs)
        return {
            name: torch.stack([outputs[name] for outputs in results]).view(stop - first, *self.layout, *shape)
            for name, shape in self.shapes.items()
        }

    def _factual_twins(self, read: dict[Feed, Tensor], steps: int) -> list[Tensor | None]:
        """For each step, the row that each row copies, or None if every row stands on its own.

        Until its drivers first differ, a counterfactual row is the factual one. Matrix products round
        differently from row to row, and chaos would grow that into a false effect, so it is copied.
        """
        if self.diverged.all():
            return [None] * steps
        diverged = self.diverged.expand(steps, -1, -1).clone()
        for values in read.values():
            if values.shape[1] > 1:
                differs = (values != values[:, :1]) & ~values.isnan()
                diverged |= differs.reshape(*differs.shape[:3], -1).any(-1)
        diverged = diverged.cummax(0).values
        self.diverged = diverged[-1]
        rows = torch.arange(int(np.prod(self.layout))).view(self.layout)
        return [
            None
            if apart.all()
            else torch.where(apart[:, None], rows, rows[:1]).flatten().to(self.stepper.device)
            for apart in diverged
        ]

    def _find_blow_up(self, fields: Fields, first: int) -> tuple[int, BlowUp | None]:
        """How many of these steps are finite. Also blanks the trajectories whose data have ended."""
        steps = len(next(iter(fields.values())))
        ended = torch.arange(first, first + steps)[:, None] >= self.forcing.ends
        if not ended.any() and torch.stack([values.sum() for values in fields.values()]).isfinite().all():
            return steps, None
        ended = ended.to(self.stepper.device)[:, None, None].expand(steps, *self.layout)
        failures = []
        for name, values in fields.items():
            failed = ~values.isfinite().reshape(*ended.shape, -1).all(-1) & ~ended
            if failed.any():
                failures.append((failed.nonzero()[0].tolist(), name))
            values[ended] = torch.nan
        if not failures:
            return steps, None
        (index, arm, member, trajectory), name = min(failures, key=lambda failure: failure[0][0])
        where = [f"trajectory {self.forcing.trajectories.labels[trajectory]}"]
        where += [f"member {self.members[member]}"] if len(self.members) > 1 else []
        time = show_time(self.forcing.times[first + index + self.model.lead])
        return index, BlowUp(
            f"The rollout blew up at step {first + index + 1} (time {time}): {name!r} is not finite in "
            f"{', '.join(where)} of {self._describe(arm)}."
        )

    def _describe(self, arm: int) -> str:
        sweep = self.forcing.intervention.sweep
        if arm == 0 or not sweep:
            return "the counterfactual run" if arm else "the factual run"
        point = np.unravel_index(arm - 1, [len(labels) for labels in sweep.values()])
        labels = [f"{dim}={sweep[dim].values[index]}" for dim, index in zip(sweep, point, strict=True)]
        return f"the counterfactual run at {', '.join(labels)}"

    def _initial_chunk(self) -> Chunk:
        fields = {}
        for name, shape in self.shapes.items():
            start = self.position.fields.get(name)
            if start is None:
                fields[name] = self.trial[name].new_full((), torch.nan).expand(1, *self.layout, *shape)
            else:
                fields[name] = start.reshape(1, *self.layout, *shape)
        return Chunk(0, fields)

    def _spread(self, values: Tensor) -> Tensor:
        """From (step, arm, trajectory, *space) to (step, row, *space), on the device."""
        space = values.shape[3:]
        values = values.to(self.stepper.device)[:, :, None].expand(-1, *self.layout, *space)
        return values.reshape(len(values), -1, *space).contiguous()

    @staticmethod
    def _split(fed: dict[Feed, Tensor]) -> tuple[Fields, Fields]:
        drivers = {feed.name: values for feed, values in fed.items() if not feed.prescribed}
        return drivers, {feed.name: values for feed, values in fed.items() if feed.prescribed}

"""The rollout loop: every arm, member and trajectory in one batch, as a stream of chunks in time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.forcing import Feed, Forcing
from sci_reroute.data.masks import output_masks
from sci_reroute.data.time.steps import show_time
from sci_reroute.engine.noise import label_numbers, mix
from sci_reroute.engine.overlap import overlapped, upload
from sci_reroute.engine.preflight import preflight
from sci_reroute.engine.stepper import Position, Stepper, map_fields
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import fixed_weights

BYTES_PER_CHUNK = 2**24
GPU_CHUNK_FACTOR = 16
MOST_STEPS_PER_CHUNK = 512
# Small outputs that stay alive break up the heap, so that each step's activations need fresh pages.
STEPS_HELD_APART = 16
MOST_BYTES_PER_STEP = 2**32


@dataclass
class Chunk:
    """Outputs as (time, arm, member, trajectory, *space), from index `first` of the rollout's times."""

    first: int
    fields: Fields

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))


class BlowUp(ReRouteError):
    """A rollout stopped being finite, or ran away. Everything before that step has been passed on.

    Examples:
        >>> import sci_reroute as rr, xarray as xr
        >>> unstable = rr.Emulator(lambda now: {"x": now["x"] ** 2}, ["x"], ["x"])
        >>> rr.what_if(unstable, xr.Dataset({"x": 2.0}), steps=20)
        Traceback (most recent call last):
        sci_reroute.engine.rollout.BlowUp: ...
    """


class Rollout:
    """Iterate over it for its chunks. `position` and `done` are all that a resume must restore."""

    def __init__(
        self,
        stepper: Stepper,
        forcing: Forcing,
        members: Sequence[int] = (0,),
        seed: int = 0,
        chunk: int | None = None,
        by_member: Fields | None = None,
    ) -> None:
        """`by_member` is what the carry starts with, as one number for each member."""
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

        self.limits = dict.fromkeys(self.model.outputs, math.inf)  # An output this large has blown up.
        self.done = 0  # Entries of `forcing.times` that have been passed on.
        self.failed = False  # If so, `position` is past the last good step, and nothing may resume from it.
        self.position = Position(
            map_fields(forcing.initial, lambda values: self._spread(values[None, None])[0]), {}
        )
        for name, numbers in (by_member or {}).items():
            self.position.carry[name] = numbers[:, None].expand(self.layout).flatten().to(stepper.device)
        drivers, prescribed = self._split(
            {feed: self._spread(forcing.read(feed, 0, 1))[0] for feed in forcing.feeds}
        )
        self.trial = preflight(stepper, data, self.position.fields, drivers, prescribed)
        if len(members) > 1 and not (stepper.stochastic or by_member):
            raise ReRouteError(
                f"The emulator draws no noise, so its {len(members)} members would be equal. Leave out members=. "
                "Dropout is off, as emulators run in eval mode: F.dropout(x, p, training=True) keeps it on."
            )
        self.shapes = {name: tuple(self.trial[name].shape[1:]) for name in self.model.outputs}
        self._masks = {
            name: cells.to(stepper.device)
            for name, cells in output_masks(self.model, data, self.shapes).items()
        }
        step_bytes = rows * sum(values[0].nbytes for values in (self.trial | drivers | prescribed).values())
        room = BYTES_PER_CHUNK * (1 if stepper.device.type == "cpu" else GPU_CHUNK_FACTOR)
        self.chunk = max(1, min(room // step_bytes, MOST_STEPS_PER_CHUNK)) if chunk is None else chunk
        require_count(self.chunk, "chunk")
        stepper.plan(rows, forcing.steps)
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
            yield Chunk(0, self._masked(self._initial_fields(), math.nan))
        for first, fields, position, diverged in overlapped(self._stretches(), self.stepper.device):
            self.position, self.diverged = position, diverged
            fields = self._masked(fields, 0)
            good, failure = self._find_blow_up(fields, first)
            fields = self._masked(fields, math.nan)
            self.done += good
            self.failed = failure is not None
            if good:
                yield Chunk(first + lead, {name: values[:good] for name, values in fields.items()})
            if failure:
                raise failure

    def _stretches(self) -> Iterator[tuple[int, Fields, Position, Tensor]]:
        """Each chunk's first step and outputs, and how things stand after it. A GPU runs one ahead."""
        position, diverged = self.position, self.diverged
        for first in range(self.done - self.model.lead, self.forcing.steps, self.chunk):
            steps = range(first, min(first + self.chunk, self.forcing.steps))
            read = {feed: self.forcing.read(feed, first, steps.stop) for feed in self.forcing.feeds}
            apart = _divergence(diverged, read, len(steps))
            with torch.no_grad(), fixed_weights():
                fields, position = self._advance(position, steps, read, apart)
            diverged = apart[-1].clone()
            yield first, fields, position, diverged

    def _advance(
        self, position: Position, steps: range, read: dict[Feed, Tensor], apart: Tensor
    ) -> tuple[Fields, Position]:
        """Until its drivers first differ, a counterfactual row is the factual one. Matrix products round
        differently from row to row, and chaos would grow that into a false effect, so it is copied.
        """
        fed = {feed: self._spread(values) for feed, values in read.items()}
        changes = ((apart[1:] != apart[:-1]).flatten(1).any(1).nonzero()[:, 0] + 1).tolist()
        everyone, factual_rows = math.prod(self.layout), math.prod(self.layout[1:])
        results: list[Fields] = []
        for first, stop in pairwise([0, *changes, len(steps)]):
            # While no arm has diverged, the factual one is stepped alone, unless that would miss the graph.
            alone = not apart[first, 1:].any() and self.stepper.compiled_rows is None
            rows = slice(factual_rows if alone else everyone)
            given = {
                feed: values[first:stop, rows] if len(values) > 1 else values[:, rows]
                for feed, values in fed.items()
            }
            outputs, position = self._run(position.map(itemgetter(rows)), steps[first:stop], given, rows)
            if not apart[first].all():
                source = self._sources(apart[first])
                outputs = map_fields(outputs, itemgetter((slice(None), source)))
                position = position.map(itemgetter(source))
            results.append(outputs)
        joined = (
            results[0]
            if len(results) == 1
            else {name: torch.cat([part[name] for part in results]) for name in self.shapes}
        )
        return {
            name: joined[name].view(len(steps), *self.layout, *shape) for name, shape in self.shapes.items()
        }, position

    def _run(
        self, position: Position, steps: range, fed: dict[Feed, Tensor], rows: slice
    ) -> tuple[Fields, Position]:
        """The outputs as (step, row, *space). A feed that is constant has one entry."""
        drivers, prescribed = self._split({feed: values[0] for feed, values in fed.items()})
        varying = [
            (prescribed if feed.prescribed else drivers, feed.name, values.unbind())
            for feed, values in fed.items()
            if len(values) > 1
        ]
        stepper, results = self.stepper, []
        stacked = {
            name: self.trial[name].new_empty(len(steps), rows.stop, *shape)
            for name, shape in self.shapes.items()
        }
        for index, step in enumerate(steps):
            for group, name, series in varying:
                group[name] = series[index]
            seeds = mix(self._seeds[rows], step) if stepper.stochastic else None
            outputs, position = stepper(position, drivers, prescribed, seeds)
            results.append(outputs)
            if len(results) == STEPS_HELD_APART or step == steps[-1]:
                for name, values in stacked.items():
                    torch.stack(
                        [each[name] for each in results], out=values[index + 1 - len(results) : index + 1]
                    )
                results.clear()
        return stacked, position

    def _sources(self, apart: Tensor) -> Tensor:
        """For each row, itself if it has diverged, and else its factual twin."""
        rows = torch.arange(math.prod(self.layout)).view(self.layout)
        return upload(torch.where(apart[:, None], rows, rows[:1]).flatten(), self.stepper.device)

    def _find_blow_up(self, fields: Fields, first: int) -> tuple[int, BlowUp | None]:
        """How many of these steps are sound. Also blanks the trajectories whose data have ended."""
        steps = len(next(iter(fields.values())))
        ended = torch.arange(first, first + steps)[:, None] >= self.forcing.ends
        extremes = torch.stack([end for values in fields.values() for end in (values.amin(), values.amax())])
        largest = extremes.abs().view(-1, 2).amax(1).tolist()  # NaN passes through, and is below no limit.
        if not ended.any() and all(
            size < self.limits[name] for name, size in zip(fields, largest, strict=True)
        ):
            return steps, None
        ended = ended.to(self.stepper.device)[:, None, None].expand(steps, *self.layout)
        failures = []
        for name, values in fields.items():
            failed = ~(values.abs() < self.limits[name]).reshape(*ended.shape, -1).all(-1) & ~ended
            if failed.any():
                failures.append((failed.nonzero()[0].tolist(), name))
            values[ended] = torch.nan
        if not failures:
            return steps, None
        (index, arm, member, trajectory), name = min(failures, key=lambda failure: failure[0][0])
        where = [f"trajectory {self.forcing.trajectories.labels[trajectory]}"]
        where += [f"member {self.members[member]}"] if len(self.members) > 1 else []
        time = show_time(self.forcing.times[first + index + self.model.lead])
        size = fields[name][index, arm, member, trajectory].abs().max().item()
        fault = f"ran away to {size:.3g}" if math.isfinite(size) else "is not finite"
        return index, BlowUp(
            f"The rollout blew up at step {first + index + 1} (time {time}): {name!r} {fault} in "
            f"{', '.join(where)} of {self._describe(arm)}."
        )

    def _describe(self, arm: int) -> str:
        sweep = self.forcing.intervention.sweep
        if arm == 0 or not sweep:
            return "the counterfactual run" if arm else "the factual run"
        point = np.unravel_index(arm - 1, [len(labels) for labels in sweep.values()])
        labels = [f"{dim}={sweep[dim].values[index]}" for dim, index in zip(sweep, point, strict=True)]
        return f"the counterfactual run at {', '.join(labels)}"

    def _masked(self, fields: Fields, value: float) -> Fields:
        return fields | {name: fields[name].masked_fill(cells, value) for name, cells in self._masks.items()}

    def _initial_fields(self) -> Fields:
        fields = {}
        for name, shape in self.shapes.items():
            start = self.position.fields.get(name)
            if start is None:
                fields[name] = self.trial[name].new_full((), torch.nan).expand(1, *self.layout, *shape)
            else:
                fields[name] = start.reshape(1, *self.layout, *shape)
        return fields

    def _spread(self, values: Tensor) -> Tensor:
        """From (step, arm, trajectory, *space) to (step, row, *space), on the device."""
        space = values.shape[3:]
        values = upload(values, self.stepper.device)[:, :, None].expand(-1, *self.layout, *space)
        return values.reshape(len(values), -1, *space).contiguous()

    @staticmethod
    def _split(fed: dict[Feed, Tensor]) -> tuple[Fields, Fields]:
        drivers = {feed.name: values for feed, values in fed.items() if not feed.prescribed}
        return drivers, {feed.name: values for feed, values in fed.items() if feed.prescribed}


def _divergence(before: Tensor, read: dict[Feed, Tensor], steps: int) -> Tensor:
    """(step, arm, trajectory): whether the drivers have differed from the factual ones, up to that step."""
    apart = before.expand(steps, -1, -1)
    if before.all():
        return apart
    for values in read.values():
        if values.shape[1] > 1:
            differs = (values != values[:, :1]) & ~values.isnan()
            apart = apart | differs.reshape(*differs.shape[:3], -1).any(-1)
    return apart.cummax(0).values

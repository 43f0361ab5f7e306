"""What a model does on chosen inputs. Code leaves no hash, so this is how a resume finds that it has changed.

The pathway's increments are compared on their own, since a small one would drown in a large state.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.forcing import Feed, Forcing
from sci_reroute.engine.stepper import Position, Stepper, map_fields

# The pathway is probed on as many rows as hold this many values. The whole step costs more, and gets fewer.
VALUES_PROBED, LEAST_ROWS = 2**16, 8
MOST_ROWS_STEPPED, LEAST_ROWS_STEPPED = 256, 2
TOLERANCE = 1e-4  # Of the largest increment, or of the largest change in a step.

# For each output, (2, row): a random projection of the field, and how far rounding may move that.
Behaviour = dict[str, Tensor]


def rows_to_probe(values_per_row: int) -> int:
    return max(LEAST_ROWS, VALUES_PROBED // max(1, values_per_row))


@torch.no_grad()
def pathway_behaviour(model: Emulator, fields: Fields) -> Behaviour:
    rows = len(fields[model.inputs[0]])
    rerouted = [each for each in model.modules() if isinstance(each, Emulator) and each.rerouted]
    return {
        f"pathway {depth} to the {each.entry} {name}": _project(torch.as_tensor(increment), rows)
        for depth, each in enumerate(rerouted)
        for name, increment in each.increments(fields).items()
    }


@torch.no_grad()
def behaviour(stepper: Stepper, fields: Fields, prescribed: Fields) -> Behaviour:
    """The pathway on all these rows, and a step of the model as it was written on the first few."""
    model, rows = stepper.model, len(fields[stepper.model.inputs[0]])
    found = pathway_behaviour(model, fields)
    affordable = VALUES_PROBED // sum(values[0].numel() for values in fields.values())
    rows = min(rows, max(LEAST_ROWS_STEPPED, min(affordable, MOST_ROWS_STEPPED)))
    fields, prescribed = (map_fields(group, lambda values: values[:rows]) for group in (fields, prescribed))
    plain = Stepper(model, stepper.device, stepper.tile, None)
    plain.noise = stepper.noise
    outputs, _ = plain(Position(fields, {}), {}, prescribed, np.arange(rows))
    for name in model.outputs:
        values, largest = outputs[name], outputs[name].nan_to_num(0, 0, 0).abs().max().item()
        if name in model.state:
            rounding = 8 * torch.finfo(values.dtype).eps * largest
            found[f"step {name}"] = _project(values - fields[name], rows, rounding)
        else:
            found[f"step {name}"] = _project(values, rows, tolerance=TOLERANCE / 10)
    return found


def same_behaviour(recorded: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> bool:
    return recorded.keys() == found.keys() and all(
        values.shape == found[name].shape and bool(((values[0] - found[name][0]).abs() <= values[1]).all())
        for name, values in recorded.items()
    )


def _project(values: Tensor, rows: int, rounding: float = 0, tolerance: float = TOLERANCE) -> Tensor:
    cells = values.reshape(rows if values.shape[:1] == (rows,) else 1, -1).cpu().double().nan_to_num(0, 0, 0)
    weights = torch.from_numpy(np.random.RandomState(0).standard_normal(cells.shape[1]))
    projection = cells @ (weights / weights.norm())
    return torch.stack(
        [projection, torch.full_like(projection, tolerance * cells.abs().max().item() + rounding)]
    )


class QueryProbe:
    """The drivers at every step, arm and trajectory of a query.

    Where those are too many, it takes the places at which a driver that the query sets is lowest and highest,
    and a seeded sample of the rest.
    """

    def __init__(self, forcing: Forcing) -> None:
        self.forcing, data = forcing, forcing.trajectories
        shape = (forcing.steps, forcing.arms, data.count)
        most = rows_to_probe(sum(math.prod(data.shape(name)) for name in forcing.model.inputs))
        # Golden-ratio steps spread evenly however many of them are taken, and need no table of all places.
        total = math.prod(shape)
        stride = next(n for n in range(round(total * 0.618), total + 2) if math.gcd(n, total) == 1)
        sample = np.unravel_index([index * stride % total for index in range(min(most, total))], shape)
        extremes = [
            place
            for feed in forcing.feeds
            if feed.name in forcing.intervention.values
            for place in self._extremes(feed)
        ]
        places = torch.from_numpy(
            np.concatenate([np.array(extremes, int).reshape(-1, 3), np.stack(sample, 1)])
        )
        self.step, self.arm, self.trajectory = places.unbind(1)
        self.fed = {feed: self._read(feed) for feed in forcing.feeds}

    def inputs(self, state: Fields | None = None) -> tuple[Fields, Fields]:
        """The inputs and the prescribed fields, from the start or from a state over (arm, trajectory, *space)."""
        if state is None:
            fields = map_fields(self.forcing.initial, lambda values: values[self.trajectory])
        else:
            fields = map_fields(state, lambda values: values[self.arm, self.trajectory])
        fields |= {feed.name: values for feed, values in self.fed.items() if not feed.prescribed}
        return fields, {feed.name: values for feed, values in self.fed.items() if feed.prescribed}

    def _extremes(self, feed: Feed) -> list[tuple[int, int, int]]:
        found = []
        for first, block in self.forcing.blocks(feed):
            means = block.reshape(*block.shape[:3], -1).nanmean(-1)
            for index in (means.nan_to_num(math.inf).argmin(), means.nan_to_num(-math.inf).argmax()):
                step, arm, trajectory = map(int, np.unravel_index(int(index), means.shape))
                value = means[step, arm, trajectory].nan_to_num().item()
                found.append((value, (first + step, arm, trajectory)))
        return [min(found)[1], max(found)[1]]

    def _read(self, feed: Feed) -> Tensor:
        last = self.forcing.read(feed, self.forcing.steps - 1, self.forcing.steps)
        values = last.new_empty(len(self.step), *last.shape[3:])
        blocks = self.step // max(1, 64 * VALUES_PROBED // last.numel())
        for block in blocks.unique():
            chosen = blocks == block
            first, stop = int(self.step[chosen].min()), int(self.step[chosen].max()) + 1
            read = self.forcing.read(feed, first, stop)
            read = read.expand(
                stop - first, self.forcing.arms, self.forcing.trajectories.count, *last.shape[3:]
            )
            values[chosen] = read[self.step[chosen] - first, self.arm[chosen], self.trajectory[chosen]]
        return values

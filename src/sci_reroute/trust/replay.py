"""Free runs against measurements. One step can look right in a model that drifts, or blows up, when left alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.windows import Windows
from sci_reroute.engine.noise import global_generators
from sci_reroute.engine.preflight import tile_rows
from sci_reroute.engine.stepper import Position, Stepper, map_fields
from sci_reroute.trust.sampling import VALUES_PER_READ, evenly

MOST_STEPS = 1000  # Of one run.
MOST_VALUES = 2**21  # Over all runs, steps and cells, unless that leaves fewer than FEWEST_STEPS.
FEWEST_STEPS = 32
MOST_FIELDS = 2**18  # Over one run's steps. Each lag of a long history is a field, and costs time of its own.


@dataclass(frozen=True)
class FreeRun:
    """Errors over `runs` runs of up to `steps` steps, by output. They are infinite where a run blew up.

    Attributes:
        errors: sqrt(mean (predicted - measured)^2) over runs, steps and space, in the output's own units.
        spread: each output's standard deviation in the data.
    """

    errors: dict[str, float]
    spread: dict[str, float]
    runs: int
    steps: int

    @property
    def score(self) -> float:
        """The mean over outputs of error / spread. Guessing the mean scores 1."""
        shares = [error / self.spread[name] for name, error in self.errors.items() if self.spread[name]]
        return float(np.mean(shares)) if shares else 0.0


@torch.no_grad()
def replay(model: Emulator, windows: Windows, device: torch.device) -> FreeRun:
    """Run from the start of each unbroken stretch of `windows` to its end, on the measured drivers alone."""
    first, lengths = _stretches(windows)
    stepper = Stepper(model, device, tile_rows(windows.data, device), precision=None)
    for generator in global_generators(device):
        generator.manual_seed(0)
    sums = {name: torch.zeros(2, dtype=torch.float64) for name in windows.targets}
    for rows in torch.arange(len(first)).split(stepper.tile):
        for predicted, measured in _run(stepper, windows.select(first[rows]), lengths[rows]):
            for name, values in measured.items():
                errors = (predicted[name] - values)[values.isfinite()].double()
                sums[name] += torch.tensor([errors.square().sum().item(), len(errors)], dtype=torch.float64)
    errors_by_name = {
        name: (total / count).sqrt().nan_to_num(math.inf, math.inf).item()
        for name, (total, count) in sums.items()
        if count
    }
    spread = {name: windows.surveys[name].std for name in errors_by_name}
    return FreeRun(errors_by_name, spread, len(first), int(lengths[0]))


def _stretches(windows: Windows) -> tuple[Tensor, Tensor]:
    """The first window and the number of steps of a bounded number of stretches, the longest first."""
    trajectory, time = windows.trajectory.numpy(), windows.time.numpy()
    budget = max(
        FEWEST_STEPS, MOST_VALUES * (windows.horizon + windows.model.history) // windows.values_per_window
    )
    longest = min(MOST_STEPS, budget, max(FEWEST_STEPS, MOST_FIELDS // len(windows.model.input_keys)))
    gaps = np.diff(time)
    begins = np.append(True, (np.diff(trajectory) != 0) | (gaps > windows.horizon) | (gaps < 1))
    part = (time - time[begins][np.cumsum(begins) - 1]) // longest
    first = np.flatnonzero(begins | np.append(True, np.diff(part) != 0))
    last = np.append(first[1:], len(time)) - 1
    lengths = np.minimum(time[last] + windows.horizon - time[first], longest)
    kept = evenly(len(first), max(1, int(budget // lengths.mean())))
    kept = kept[np.argsort(-lengths[kept], kind="stable")]
    return torch.from_numpy(first[kept]), torch.from_numpy(lengths[kept])


def _run(stepper: Stepper, starts: Windows, lengths: Tensor) -> Iterator[tuple[Fields, Fields]]:
    """Predictions and measurements as (step, run, *space), a few steps at a time. Runs drop out as they end."""
    position, done = None, 0
    while rows := int((lengths > done).sum()):
        room = VALUES_PER_READ // (rows * replace(starts, horizon=1).values_per_window)
        steps = min(int(lengths[rows - 1]) - done, max(1, room))
        batch = replace(starts, horizon=steps, time=starts.time + done).batch(slice(rows), stepper.device)
        position = Position(batch.initial, {}) if position is None else position.map(itemgetter(slice(rows)))
        outputs = []
        for step in range(steps):
            drivers, prescribed = (
                map_fields(fed, itemgetter(step)) for fed in (batch.drivers, batch.prescribed)
            )
            predicted, position = stepper(position, drivers, prescribed)
            outputs.append(predicted)
        yield {name: torch.stack([each[name] for each in outputs]) for name in batch.targets}, batch.targets
        done += steps

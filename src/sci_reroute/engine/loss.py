"""The multi-step rollout loss."""

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.windows import Batch, Windows
from sci_reroute.engine.noise import mix
from sci_reroute.engine.stepper import Position, Stepper
from sci_reroute.fast import shared_weights


class RolloutLoss:
    """The mean over steps, variables and space of e^2, where e = (prediction - target) / scale.

    A state's scale is its typical one-step change, and a diagnostic's is its spread, so that units do
    not matter. Missing targets count for nothing, and a sparsely measured variable is weighted up to
    count as much as the others.

    The squared error would train the spread out of a stochastic emulator. That is scored by the fair
    CRPS of two members instead: (|e1| + |e2| - |e1 - e2|) / 2.
    """

    def __init__(self, stepper: Stepper, windows: Windows) -> None:
        self.stepper, self.horizon = stepper, windows.horizon
        self.scales = {name: windows.scale(name) for name in windows.targets}
        self.known = {name: windows.surveys[name].known_share for name in windows.targets}

    def share(self, windows: Windows, chosen: Tensor, seeds: np.ndarray | None, among: int) -> Tensor:
        """What the chosen windows add to the mean loss of `among`. `seeds` has one each, if there is noise."""
        repeated = chosen.repeat(2) if self.stepper.stochastic else chosen
        return self.of(windows.batch(repeated, self.stepper.device), seeds, len(chosen) / among)

    @shared_weights()
    def of(self, batch: Batch, seeds: np.ndarray | None, share: float) -> Tensor:
        """`share` of the batch's loss. With noise, the batch holds its windows twice, and `seeds` once."""
        if seeds is not None:
            seeds = mix(seeds, np.arange(2)[:, None]).ravel()
        position, rollout = Position(batch.initial, {}), []
        for step in range(self.horizon):
            drivers, prescribed = _at(batch.drivers, step), _at(batch.prescribed, step)
            outputs, position = self.stepper(
                position, drivers, prescribed, None if seeds is None else mix(seeds, step)
            )
            rollout.append(outputs)
        terms = []
        for name in self.scales:
            target = batch.targets[name]
            error = (torch.stack([outputs[name] for outputs in rollout]) - target).div_(self.scales[name])
            if name in batch.incomplete:
                error = torch.where(target.isnan(), 0, error)
            score = _fair_crps(*error.chunk(2, dim=1)) if self.stepper.stochastic else error * error
            terms.append(score.sum() * (share / (score.numel() * len(self.scales) * self.known[name])))
        return sum(terms[1:], terms[0])


def _fair_crps(first: Tensor, second: Tensor) -> Tensor:
    return (first.abs() + second.abs() - (first - second).abs()) / 2


def _at(fields: Fields, step: int) -> Fields:
    return {name: values[step] for name, values in fields.items()}

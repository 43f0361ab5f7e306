"""The multi-step rollout loss."""

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.windows import Windows
from sci_reroute.engine.noise import mix
from sci_reroute.engine.stepper import Position, Stepper


class RolloutLoss:
    """The mean over steps, variables and space of e^2, where e = (prediction - target) / scale.

    A state's scale is its typical one-step change, and a diagnostic's is its spread, so that units do
    not matter. Missing targets count for nothing, and a sparsely measured variable is weighted up to
    count as much as the others.

    The squared error would train the spread out of a stochastic emulator. That is scored by the fair
    CRPS of two members instead: (|e1| + |e2| - |e1 - e2|) / 2.
    """

    def __init__(self, stepper: Stepper, windows: Windows) -> None:
        self.stepper = stepper
        self.scales = {name: windows.scale(name) for name in windows.targets}
        self.known = {name: windows.surveys[name].known_share for name in windows.targets}

    def share(self, windows: Windows, chosen: Tensor, seeds: np.ndarray | None, among: int) -> Tensor:
        """What the chosen windows add to the mean loss of `among`. `seeds` has one each, if there is noise."""
        members = 2 if self.stepper.stochastic else 1
        batch = windows.batch(chosen if members == 1 else chosen.repeat(members), self.stepper.device)
        if seeds is not None:
            seeds = mix(seeds, np.arange(members)[:, None]).ravel()
        position = Position(batch.initial, {})
        weight = len(chosen) / (among * windows.horizon * len(self.scales))
        terms = []
        for step in range(windows.horizon):
            step_seeds = None if seeds is None else mix(seeds, step)
            outputs, position = self.stepper(
                position, _at(batch.drivers, step), _at(batch.prescribed, step), step_seeds
            )
            for name, target in _at(batch.targets, step).items():
                error = (outputs[name] - target) / self.scales[name]
                if windows.surveys[name].known_share < 1:
                    error = torch.where(target.isnan(), 0, error)
                score = error * error if members == 1 else _fair_crps(*error.chunk(2))
                terms.append(score.mean() * (weight / self.known[name]))
        return sum(terms[1:], terms[0])


def _fair_crps(first: Tensor, second: Tensor) -> Tensor:
    return (first.abs() + second.abs() - (first - second).abs()) / 2


def _at(fields: Fields, step: int) -> Fields:
    return {name: values[step] for name, values in fields.items()}

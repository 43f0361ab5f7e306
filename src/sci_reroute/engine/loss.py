"""The multi-step rollout loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.windows import Batch, Windows
from sci_reroute.engine.noise import mix
from sci_reroute.engine.stepper import Position, Stepper
from sci_reroute.engine.tensor_files import hash_tensors
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import shared_weights

MOST_WINDOWS_LEFT_OUT = 100

Penalty = Callable[[Tensor], Tensor]
PENALTIES: dict[str, Penalty] = {
    "mse": lambda error: error * error,
    "mae": torch.abs,
    "huber": lambda error: torch.where(error.abs() < 1, error * error, 2 * error.abs() - 1),
}


@dataclass(frozen=True)
class Objective:
    """`finetune`'s `loss`, `cell_weights` and `variable_weights`."""

    loss: str | Penalty | None = None
    cell_weights: Any = None
    variable_weights: Mapping[str, float] | None = None

    def penalty(self) -> Penalty | None:
        if self.loss is None or callable(self.loss):
            return self.loss
        if not isinstance(self.loss, str) or self.loss not in PENALTIES:
            raise ReRouteError(
                f"Expected loss to be one of {list(PENALTIES)}, or a function of the scaled error, found {self.loss!r}."
            )
        return PENALTIES[self.loss]

    def shares(self, targets: list[str]) -> dict[str, float]:
        """Each target's share of the loss. One that is not named has the weight 1."""
        given = {} if self.variable_weights is None else self.variable_weights
        valid = isinstance(given, Mapping) and set(given) <= set(targets)
        weights = dict.fromkeys(targets, 1.0) | dict(given) if valid else {}
        if not all(isinstance(x, Real) and 0 <= x < math.inf for x in weights.values()) or not any(
            weights.values()
        ):
            raise ReRouteError(
                f"Expected variable_weights to give some of {targets} a weight of zero or more, found {given!r:.80}."
            )
        return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}


class RolloutLoss:
    """The mean over steps, variables and space of e^2, where e = (prediction - target) / scale.

    A state's scale is its typical one-step change, and a diagnostic's is its spread, so that units do
    not matter. Missing targets count for nothing, and a sparsely measured variable is weighted up to
    count as much as the others. On a latitude, cells count by their area.

    The squared error would train the spread out of a stochastic emulator. That is scored by the fair
    CRPS of two members instead: (|e1| + |e2| - |e1 - e2|) / 2.
    """

    def __init__(self, stepper: Stepper, windows: Windows, objective: Objective | None = None) -> None:
        objective = objective or Objective()
        self.stepper, self.horizon, self.penalty = stepper, windows.horizon, objective.penalty()
        shares = objective.shares(windows.targets)
        self.scales = {name: windows.scale(name) for name in shares}
        self.shares = {name: share / windows.surveys[name].known_share for name, share in shares.items()}
        cells = windows.data.cell_weights(objective.cell_weights)
        self.cells = None if cells is None else cells.to(stepper.device, windows.dtype)

    def fingerprint(self) -> str:
        """Code leaves no hash, so a penalty is known by its values."""
        errors = torch.linspace(-4, 4, 33).view(1, -1)
        weights = {"shares": torch.tensor(list(self.shares.values())), "cells": self.cells}
        parts = weights | {"penalty": self.penalty and self.penalty(errors)}
        return hash_tensors({name: part for name, part in parts.items() if part is not None})[:12]

    def share(self, windows: Windows, chosen: Tensor, seeds: np.ndarray | None, among: int) -> Tensor:
        """What the chosen windows add to the mean loss of `among`. `seeds` has one each, if there is noise."""
        repeated = chosen.repeat(2) if self.stepper.stochastic else chosen
        return self.of(windows.batch(repeated, self.stepper.device), seeds, len(chosen) / among)

    @torch.no_grad()
    def mean(self, windows: Windows, chosen: Tensor | None = None) -> float:
        chosen = torch.arange(len(windows)) if chosen is None else chosen
        tiles = chosen.split(self.stepper.tile)
        seeds = [mix(0, tile.numpy()) if self.stepper.stochastic else None for tile in tiles]
        return sum(self.share(windows, *each, len(chosen)).item() for each in zip(tiles, seeds, strict=True))

    def where_finite(self, windows: Windows) -> Windows:
        """Without the odd window on which the step is not defined, as for the root of a reading below zero.

        They are found by bisection. If there are many, the model is at fault, and none is left out.
        """
        kept, suspect = torch.ones(len(windows), dtype=torch.bool), [torch.arange(len(windows))]
        while suspect:
            if not math.isfinite(self.mean(windows, chosen := suspect.pop())):
                suspect += chosen.chunk(2) if len(chosen) > 1 else ()
                kept[chosen] = len(chosen) > 1
            if (~kept).sum() > min(len(windows) // 4, MOST_WINDOWS_LEFT_OUT):
                return windows
        return windows if kept.all() else windows.select(kept)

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
            if self.penalty is not None:
                score = self.penalty(error)
            else:
                score = _fair_crps(*error.chunk(2, dim=1)) if self.stepper.stochastic else error * error
            if self.cells is not None:
                score = score * weights_over(self.cells, score, 2)
            terms.append(score.sum() * (share * self.shares[name] / score.numel()))
        return sum(terms[1:], terms[0])


def weights_over(cells: Tensor | None, values: Tensor, leading: int) -> Tensor | int:
    """The cells' weights for `values`, whose axes after the `leading` ones are space, of size 1 where it lacks one."""
    if cells is None:
        return 1
    lacking = [axis for axis, size in enumerate(values.shape[leading:]) if size < cells.shape[axis]]
    return (cells.mean(lacking, keepdim=True) if lacking else cells).to(values.device)


def _fair_crps(first: Tensor, second: Tensor) -> Tensor:
    return (first.abs() + second.abs() - (first - second).abs()) / 2


def _at(fields: Fields, step: int) -> Fields:
    return {name: values[step] for name, values in fields.items()}

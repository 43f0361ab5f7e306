"""The one step that every rollout takes, in training and in a what-if."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, lagged
from sci_reroute.engine.noise import SampleNoise, global_generators
from sci_reroute.fast import accelerate

Noise = Literal["none", "batched", "alone"]


@dataclass
class Position:
    """All that the next step needs from the past: the state and lagged inputs, and the constraint's carry."""

    fields: Fields
    carry: Fields

    def map(self, change: Callable[[Tensor], Tensor]) -> "Position":
        return Position(map_fields(self.fields, change), map_fields(self.carry, change))


class Stepper:
    """Steps a batch, in pieces of at most `tile` rows, and gives each row its own noise.

    `noise` says how: there is "none", it can be "batched", or each row must run "alone".
    """

    def __init__(
        self, model: Emulator, device: torch.device, tile: int, precision: str | None = "default"
    ) -> None:
        self.model = model
        self.device = device
        self.tile = tile
        self.noise: Noise = "none"
        self.run = model if precision is None else accelerate(model, precision)
        self._older = {
            lagged(name, lag + 1): lagged(name, lag)
            for name in model.inputs
            for lag in range(model.history - 1)
        }

    @property
    def stochastic(self) -> bool:
        return self.noise != "none"

    def __call__(
        self, position: Position, drivers: Fields, prescribed: Fields, seeds: np.ndarray | None = None
    ) -> tuple[Fields, Position]:
        """The outputs at t+1, and the position there. `seeds` has one for each row, if there is noise."""
        fields = position.fields | drivers
        rows = len(fields[self.model.inputs[0]])
        tile = 1 if self.noise == "alone" else self.tile
        if rows <= tile:
            outputs, carry = self._step(fields, prescribed, position.carry, seeds)
        else:
            parts = [
                self._step(
                    *(_rows(group, first, tile) for group in (fields, prescribed, position.carry)),
                    seeds=None if seeds is None else seeds[first : first + tile],
                )
                for first in range(0, rows, tile)
            ]
            outputs, carry = (_join(group) for group in zip(*parts, strict=True))
        state = {name: outputs[name] for name in self.model.state}
        return outputs, Position(state | {older: fields[key] for older, key in self._older.items()}, carry)

    def _step(
        self, fields: Fields, prescribed: Fields, carry: Fields, seeds: np.ndarray | None
    ) -> tuple[Fields, Fields]:
        carry = dict(carry)
        if self.noise == "none" or seeds is None:
            return self.run(fields, prescribed, carry), carry
        if self.noise == "batched":
            with SampleNoise(seeds):
                return self.run(fields, prescribed, carry), carry
        for generator in global_generators(self.device):
            generator.manual_seed(int(seeds[0]))
        return self.run(fields, prescribed, carry), carry


def map_fields(fields: Fields, change: Callable[[Tensor], Tensor]) -> Fields:
    return {name: change(values) for name, values in fields.items()}


def _rows(fields: Fields, first: int, count: int) -> Fields:
    return {name: values[first : first + count] for name, values in fields.items()}


def _join(parts: Sequence[Fields]) -> Fields:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

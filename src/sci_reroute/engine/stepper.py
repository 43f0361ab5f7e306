"""The one step that every rollout takes, in training and in a what-if."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, lagged, mask_of, past_of
from sci_reroute.engine.noise import SampleNoise, global_generators
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import (
    Compiled,
    CudaGraphed,
    Job,
    Precision,
    Work,
    accelerate,
    compile_networks,
    has_hooks,
    has_own_kernels,
    is_from_a_library,
    is_library_code,
    with_fused_kernels,
    with_lean_perceptrons,
    with_narrow_kernel,
)

Noise = Literal["none", "batched", "alone"]
Step = Callable[[Fields, Fields, Fields], tuple[Fields, Fields]]


@dataclass
class Position:
    """All that the next step needs from the past: the state and lagged inputs, and the carry."""

    fields: Fields
    carry: Fields

    def map(self, change: Callable[[Tensor], Tensor]) -> "Position":
        return Position(map_fields(self.fields, change), map_fields(self.carry, change))


class Stepper:
    """Steps a batch, in pieces of at most `tile` rows, and gives each row its own noise.

    It serves one job. `preflight` finds out the last three attributes, and then `plan` is told the job's size.

    Attributes:
        noise: there is "none", it can be "batched", or each row must run "alone".
        carries: whether the step leaves anything in the carry.
        work: what one step takes.
    """

    def __init__(
        self,
        model: Emulator,
        device: torch.device,
        tile: int,
        precision: Precision | None = "default",
        compile: bool | None = None,
    ) -> None:
        if not (compile is None or isinstance(compile, bool)):
            raise ReRouteError(f"Expected compile to be True, False or None, found {compile!r}.")
        self.model, self.device, self.tile = model, device, tile
        self.compile = False if compile is None and precision is None else compile
        self.noise: Noise = "none"
        self.carries = False
        self.work = Work(1)
        self.run = model if precision is None else accelerate(model, precision)
        self.compiled_rows: int | None = None
        self._first_step: Step = step_of(model if precision is None else with_lean_perceptrons(self.run))
        self._later_step = self._first_step
        self._masks = {mask_of(name): name for name in model.state}
        self._older = {
            lagged(name, lag + 1): lagged(name, lag)
            for name in model.inputs
            for lag in range(model.history - 1)
        }

    @property
    def stochastic(self) -> bool:
        return self.noise != "none"

    @property
    def replayable(self) -> bool:
        """Whether a CUDA graph may stand in for the step. It would skip hooks, and each row's own noise."""
        wanted = self.device.type == "cuda" and self.compile is not False
        return wanted and not (self.stochastic or any(map(has_hooks, self.model.modules())))

    def keep_side_effects(self, fields: Fields, prescribed: Fields) -> None:
        """Run the model as it was written, if a user's module around a fast layer sets its own attributes.

        They would be set on its twin, where the user's other code would not find them.
        """
        pairs = zip(self.model.modules(), self.run.modules(), strict=True)
        twinned = [own for own, run in pairs if own is not run and not is_from_a_library(type(own))]
        if twinned:
            before = [dict(vars(module)) for module in twinned]
            step_of(self.model)(fields, prescribed, {})
            after = zip(map(vars, twinned), before, strict=True)
            if any(new[key] is not old.get(key) for new, old in after for key in new):
                self.run = self.model
                self._first_step = self._later_step = step_of(self.model)

    def plan(self, rows: int, steps: int, trained_horizon: int | None = None) -> None:
        """Compile, if that pays for a whole job of `steps` steps of `rows` rows. Call it before the first.

        A resumed job must give the same numbers, or its last digits would differ.
        """
        tiles = rows if self.noise == "alone" else math.ceil(rows / self.tile)
        training = trained_horizon is not None
        job = Job(self.device, math.ceil(rows / tiles), steps * tiles, training, (trained_horizon or 1) > 1)
        own_kernels = has_own_kernels(self.run, self.device)
        if self.work.pays_to_compile(job, own_kernels) if self.compile is None else self.compile:
            if not own_kernels:
                self._compile(job)
            elif self.device.type == "cuda":
                self._first_step = self._later_step = with_narrow_kernel(self._first_step, self.device)
            else:
                self.run = with_fused_kernels(self.run, job)
                self._first_step = self._later_step = step_of(self.run)
        if self.replayable and not training:  # The trainer records whole updates.
            self._first_step, self._later_step = CudaGraphed(self._first_step), CudaGraphed(self._later_step)

    def _compile(self, job: Job) -> None:
        networks = compile_networks(self.run, job)
        if networks is not self.run:
            self.compiled_rows = job.rows
            self._first_step = self._later_step = step_of(networks)
        # The first step's carry is empty, so it is another graph. In training, first steps are many.
        if is_library_code(self.run) and not self.stochastic and not (job.training and self.carries):
            self.compiled_rows, whole = job.rows, step_of(self.run)
            self._later_step = Compiled(whole, self.run, job, fallback=self._first_step)
            self._first_step = whole if self.carries else self._later_step

    def __call__(
        self, position: Position, drivers: Fields, prescribed: Fields, seeds: np.ndarray | None = None
    ) -> tuple[Fields, Position]:
        """The outputs at t+1, and the position there. `seeds` has one for each row, if there is noise."""
        fields = position.fields | drivers
        rows = fields[self.model.inputs[0]].shape[0]
        most = 1 if self.noise == "alone" else self.tile
        if rows <= most:
            outputs, carry = self._step(fields, prescribed, position.carry, seeds)
        else:
            # Tiles have one size, so that one graph serves them all. The last may repeat a few rows.
            size = math.ceil(rows / math.ceil(rows / most))
            parts = []
            for first in range(0, rows, size):
                tile = slice(min(first, rows - size), first + size)
                given, known, kept = (_rows(group, tile) for group in (fields, prescribed, position.carry))
                parts.append(self._step(given, known, kept, None if seeds is None else seeds[tile]))
            outputs, carry = (_join(group, -rows % size) for group in zip(*parts, strict=True))
        state = {name: outputs[name] for name in self.model.state}
        for older, key in self._older.items():
            state[older] = fields[key]
        for key, name in self._masks.items():
            if key in fields:  # Those cells keep their fill.
                state[key], state[name] = fields[key], torch.where(fields[key] > 0, fields[name], state[name])
        for name in self.model.past:
            state[past_of(name)] = torch.cat([fields[past_of(name)][:, 1:], fields[name][:, None]], 1)
        return outputs, Position(state, carry)

    def _step(
        self, fields: Fields, prescribed: Fields, carry: Fields, seeds: np.ndarray | None
    ) -> tuple[Fields, Fields]:
        step = self._later_step if carry else self._first_step
        if self.noise == "none" or seeds is None:
            return step(fields, prescribed, carry)
        if self.noise == "batched":
            with SampleNoise(seeds):
                return step(fields, prescribed, carry)
        for generator in global_generators(self.device):
            generator.manual_seed(int(seeds[0]))
        return step(fields, prescribed, carry)


def step_of(model: Emulator) -> Step:
    """`(fields, prescribed, carry) -> (outputs, carry)`, which changes none of its arguments."""
    call = model if has_hooks(model) else model.forward

    def step(fields: Fields, prescribed: Fields, carry: Fields) -> tuple[Fields, Fields]:
        carry = dict(carry)
        return call(fields, dict(prescribed), carry), carry

    return step


def map_fields(fields: Fields, change: Callable[[Tensor], Tensor]) -> Fields:
    return {name: change(values) for name, values in fields.items()}


def _rows(fields: Fields, tile: slice) -> Fields:
    return {name: values[tile] for name, values in fields.items()}


def _join(parts: Sequence[Fields], repeated: int) -> Fields:
    *others, last = parts
    return {name: torch.cat([*(part[name] for part in others), last[name][repeated:]]) for name in last}

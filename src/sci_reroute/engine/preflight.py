"""A trial step on a few rows, which finds mistakes and noise before any real work starts."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, fits, fixed_constants
from sci_reroute.data.trajectories import Trajectories
from sci_reroute.engine.noise import global_generators
from sci_reroute.engine.stepper import Position, Stepper, map_fields
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Work, fixed_weights
from sci_reroute.fast.torch_private import writes_to

# Rows are stepped in tiles: on a CPU to keep activations in cache, on a GPU to bound its memory.
CELLS_PER_TILE = {"cpu": 2**16, "cuda": 2**19}
MOST_ROWS_PER_TILE = {"cpu": 2**12, "cuda": 2**18}


@contextmanager
def running(model: Emulator, device: str | torch.device | None = None) -> Iterator[torch.device]:
    """Put a model on the device, a GPU by default, in eval mode. It and the random state are put back after.

    Training runs in eval mode too, so the function that is trained is the one that is asked.
    """
    home = next((tensor.device for tensor in (*model.parameters(), *model.buffers())), torch.device("cpu"))
    if device is None:
        device = home if home.type != "cpu" or not torch.cuda.is_available() else "cuda"
    target = torch.empty(0, device=device).device  # With its index filled in.
    modes = [
        (module, getattr(module, "training", False)) for module in model.modules()
    ]  # Frozen ones lack it.
    differentiating = torch.is_grad_enabled()
    try:
        with (
            torch.random.fork_rng([target] if target.type == "cuda" else []),
            torch.inference_mode(False),  # Its tensors cannot show that they were changed in place.
            torch.set_grad_enabled(differentiating),
            fixed_constants(),
        ):
            model.to(target).eval()
            yield target
    finally:
        model.to(home)
        for module, training in modes:
            module.training = training


def tile_rows(data: Trajectories, device: torch.device) -> int:
    kind = "cpu" if device.type == "cpu" else "cuda"
    return max(1, min(CELLS_PER_TILE[kind] // data.cells, MOST_ROWS_PER_TILE[kind]))


@torch.no_grad()
def preflight(
    stepper: Stepper, data: Trajectories, initial: Fields, drivers: Fields, prescribed: Fields
) -> Fields:
    """Check the pathway and the outputs' shapes, and tell the stepper what it needs. Returns the trial's outputs."""
    model = stepper.model
    rows = min(2, stepper.tile)

    def some(fields: Fields, count: int) -> Fields:
        """Rows from the first to the last, so that both arms are among them."""
        return map_fields(fields, lambda values: values[torch.linspace(0, len(values) - 1, count).long()])

    def trial() -> Fields:
        start, driving = some(initial, rows), some(drivers, rows)
        outputs, after = stepper(Position(start, {}), driving, some(prescribed, rows), np.arange(rows))
        if changed := [name for name, values in (start | driving).items() if writes_to(values)]:
            raise ReRouteError(
                f"Expected the emulator and its pathway to leave their inputs alone, found {changed[0]!r} "
                "changed in place. Write x = x + y rather than x += y."
            )
        _check_shapes(model, data, outputs, after.carry, rows)
        stepper.carries = bool(after.carry)
        return outputs

    def counted_trial() -> Fields:
        """Never the first one, which also sets up what later steps reuse."""
        stepper.work = Work(rows)
        with fixed_weights(), stepper.work:
            return trial()

    before = [generator.get_state() for generator in global_generators(stepper.device)]
    try:
        model.check(some(initial | drivers, min(32, stepper.tile)))
        stepper.keep_side_effects(some(initial | drivers, rows), some(prescribed, rows))
        outputs = trial()
    except ReRouteError:
        raise
    except (RuntimeError, ValueError, IndexError, KeyError) as error:
        shapes = {name: (rows, *values.shape[1:]) for name, values in (initial | drivers).items()}
        hint = (
            "" if stepper.device.type == "cpu" else f' It ran on {stepper.device}, which device="cpu" avoids.'
        )
        raise ReRouteError(
            f"The emulator or its pathway failed on inputs of the shapes {shapes}, whose axes are "
            f"{('batch', *data.space)}: {type(error).__name__}: {error}{hint}"
        ) from error

    after = [generator.get_state() for generator in global_generators(stepper.device)]
    if not all(map(torch.equal, before, after)):
        stepper.noise = "alone"
        outputs = trial()
        stepper.noise = "batched"
        if rows > 1 and agree(outputs, counted_trial(), some(initial, rows)):
            return outputs
        stepper.noise = "alone"
    if not agree(outputs, counted_trial(), some(initial, rows)):
        raise ReRouteError(
            "The emulator gave two answers for the same inputs and seed, so the arms could not share their noise. "
            "Draw noise from torch's global generator, and declare memory between steps with recurrent=True."
        )
    return outputs


def agree(one: Fields, other: Fields, start: Fields | None = None) -> bool:
    """Equal but for rounding, which differs with the batch size and from run to run on a GPU.

    In float64 a state is judged by its change from `start`, so that an offset hides nothing.
    """

    def rounding(name: str, values: Tensor) -> Tensor:
        if start and name in start and values.dtype == torch.float64:
            return 1e-4 * (values - start[name]).abs().max() + 1e-9 * values.abs().max()
        return 1e-5 * values.abs().max()

    return not any(
        (values - other[name]).abs().max() > rounding(name, values) for name, values in one.items()
    )


def _check_shapes(model: Emulator, data: Trajectories, outputs: Fields, carry: Fields, rows: int) -> None:
    for name in model.outputs:
        if not isinstance(outputs[name], Tensor):
            raise ReRouteError(
                f"Expected the output {name!r} to be a tensor, found {type(outputs[name]).__name__}."
            )
        found = tuple(outputs[name].shape)
        in_data = name in data.arrays
        expected = (rows, *(data.shape(name) if in_data else data.grid))
        on_grid = len(found) == len(expected) and found[0] == rows and fits(found, expected)
        if found != expected and (in_data or not on_grid):
            raise ReRouteError(
                f"Expected the output {name!r} to have the shape {expected}, whose axes are "
                f"{('batch', *data.space)}, found {found}."
            )
    for name, value in carry.items():
        if not isinstance(value, Tensor) or value.shape[:1] != (rows,):
            found_carry = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ReRouteError(
                f"Expected the carried {name!r} to be a tensor with the batch first, found {found_carry}."
            )

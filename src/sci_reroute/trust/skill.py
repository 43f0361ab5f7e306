"""One step of a model: its error on factual data, and its response to the rerouted drivers."""

import math

import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, past_of
from sci_reroute.data.windows import Windows
from sci_reroute.engine.noise import global_generators
from sci_reroute.engine.preflight import tile_rows
from sci_reroute.engine.stepper import map_fields


@torch.no_grad()
def one_step_errors(model: Emulator, windows: Windows, device: torch.device) -> dict[str, float]:
    """The root mean square over windows and space. Outputs with no finite error are left out."""
    sums = {name: torch.zeros(2, dtype=torch.float64) for name in windows.targets}
    for generator in global_generators(device):
        generator.manual_seed(0)
    for chosen in torch.arange(len(windows)).split(tile_rows(windows.data, device)):
        batch = windows.batch(chosen, device)
        outputs = model(batch.first_inputs(), map_fields(batch.prescribed, lambda values: values[0]))
        for name, targets in batch.targets.items():
            errors = (outputs[name] - targets[0])[targets[0].isfinite()].double()
            sums[name] += torch.tensor([errors.square().sum().item(), len(errors)])
    errors_by_name = {name: (total / count).sqrt().item() for name, (total, count) in sums.items()}
    return {name: error for name, error in errors_by_name.items() if math.isfinite(error)}


@torch.no_grad()
def response_gap(model: Emulator, windows: Windows, device: torch.device) -> float | None:
    """|dF - dR| / |dR|, where d is the change in a step when the rerouted drivers are taken from another window.

    F is the backbone with nothing pinned, R is the rerouted model, and outputs count in their own scales.
    None if the pathway does not respond.
    """
    fields = (
        windows.sample(min(256, max(2, tile_rows(windows.data, device))))
        .batch(slice(None), device)
        .first_inputs()
    )
    keys = [key for name in model.rerouted for key in (*model.lags_of(name), past_of(name)) if key in fields]
    swapped = fields | {key: fields[key].roll(len(fields[key]) // 2, 0) for key in keys}

    def response(emulator: Emulator) -> torch.Tensor:
        outputs: list[Fields] = []
        for given in (swapped, fields):
            for generator in global_generators(device):
                generator.manual_seed(0)
            outputs.append(emulator.predict(given))
        changes = [
            (outputs[0][name] - outputs[1][name]).double() / windows.scale(name) for name in windows.targets
        ]
        return torch.cat([change.flatten() / change.numel() ** 0.5 for change in changes])

    own, pathway = response(model.backbone), response(model)
    gap = ((own - pathway).norm() / pathway.norm()).item()
    return gap if math.isfinite(gap) else None

"""The error of one factual step, in each output's own units."""

import math

import torch

from sci_reroute.core.emulator import Emulator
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

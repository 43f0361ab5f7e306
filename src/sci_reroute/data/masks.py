"""Cells that never hold a value, such as land in an ocean model or the padding of a mesh.

The emulator gets a finite fill there, at every step, and results are NaN there.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.record import Layout
from sci_reroute.data.trajectories import TIME, TRAJECTORY, VALUES_PER_SCAN, Trajectories


@dataclass(frozen=True)
class Mask:
    """`cells` is (trajectory, *space), and true where a field is never known."""

    cells: Tensor
    fill: Tensor

    def filled(self, values: Tensor, runs: Tensor | slice = slice(None)) -> Tensor:
        """`values`, whose last axes are (trajectory, *space), with the fill in those cells."""
        return torch.where(self.cells[runs], self.fill.to(values.dtype), values)


def find_masks(model: Emulator, data: Trajectories, trained: Layout | None) -> dict[str, Mask]:
    """A hole in a starting state is no mask unless it is there at all times, and was in the training data."""
    masks = {}
    for name, array in data.arrays.items():
        fill = model.original.fill_for(name)
        if fill is None or array.dtype.kind != "f" or data.shape(name) == (1,) * len(data.space):
            continue
        if trained and name in model.inputs and name not in trained.get("masked", []):
            continue
        if (cells := _never_known(data, name)) is not None:
            masks[name] = Mask(cells.expand(data.count, *cells.shape[1:]), fill.cpu())
    return masks


def _never_known(data: Trajectories, name: str) -> Tensor | None:
    sizes, together = data.arrays[name].sizes, max(1, VALUES_PER_SCAN // math.prod(data.shape(name)))
    found: Tensor | None = None
    for run in range(0, sizes.get(TRAJECTORY, 1), together):
        runs = slice(run, run + together)
        cells, first, frames = data.span(name, 0, 1, runs)[0].isnan(), 1, 1
        while first < sizes.get(TIME, 1) and cells.any():  # Most fields have none, and show that at once.
            cells &= data.span(name, first, first + frames, runs).isnan().all(0)
            first, frames = first + frames, max(1, VALUES_PER_SCAN // cells.numel())
        # A trajectory in which the field is never known is missing, not masked.
        cells &= ~cells.flatten(1).all(1).view(-1, *[1] * (cells.dim() - 1))
        if cells.any():
            found = cells.new_zeros(sizes.get(TRAJECTORY, 1), *cells.shape[1:]) if found is None else found
            found[runs] = cells
    return found


def output_masks(
    model: Emulator, data: Trajectories, shapes: dict[str, tuple[int, ...]]
) -> dict[str, Tensor]:
    """Where results are NaN. An output that the data lack is masked where all the states of its shape are."""
    found = {}
    for name, shape in shapes.items():
        alike = [name] if name in data.arrays else [each for each in model.state if data.shape(each) == shape]
        if alike and all(each in data.masks for each in alike):
            found[name] = torch.stack([data.masks[each].cells for each in alike]).all(0)
    return found

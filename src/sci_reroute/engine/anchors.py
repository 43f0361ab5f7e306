"""Holds a good network to its old behaviour away from the new data (Li and Hoiem 2017, arXiv 1606.09282).

A few new rows would otherwise bend it everywhere. The loss gains mean((F(z) - F_old(z))^2 / scale^2), over made-up
inputs z that lie round the data but far from every row. A rerouted driver is at its reference there.
"""

import math

import torch
from torch import Tensor

from sci_reroute.core.fields import Fields
from sci_reroute.data.windows import Windows
from sci_reroute.engine.loss import RolloutLoss

CANDIDATES, ROWS_PER_UPDATE, MOST_ROWS_COMPARED = 2048, 64, 1024
MOST_INPUTS = 256
NEAREST = 0.4  # An anchor's least distance from the data, as a root mean square of standard deviations.
GOOD_LOSS = 0.1


def is_worth_holding(loss: RolloutLoss, windows: Windows) -> bool:
    """Whether the network already fits, and its inputs can be made up: a table's rows, not fields or sequences."""
    model = windows.model
    values = sum(math.prod(windows.data.shape(name)) for name in model.inputs if name not in model.rerouted)
    if (
        not 0 < values * model.history <= MOST_INPUTS
        or loss.stepper.stochastic
        or model.past
        or model.original.memory
    ):
        return False
    # With fewer weights than rows, it could not fit the data and stay as it was elsewhere.
    weights = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return weights > len(windows) and loss.mean(windows.sample(256)) < GOOD_LOSS


class Anchors:
    """The inputs depend on the data alone. `targets` are the old network's outputs, and NaN where not used."""

    def __init__(self, loss: RolloutLoss, windows: Windows, targets: Fields | None = None) -> None:
        self.model, self.scales = loss.stepper.run, loss.scales
        inputs, far = _round_the_data(windows, loss.stepper.device)
        if targets is None:
            with torch.no_grad():
                found = self.model.predict(inputs)
            targets = {
                name: torch.where(_rows(far, found[name]), found[name], torch.nan) for name in self.scales
            }
        self.targets = {name: values.to(loss.stepper.device) for name, values in targets.items()}
        usable = torch.stack(
            [values.isfinite().reshape(len(far), -1).all(1) for values in self.targets.values()]
        )
        self._inputs, self._usable = inputs, usable.all(0).nonzero()[:, 0]

    def __len__(self) -> int:
        return len(self._usable)

    def loss(self, update: int | None = None) -> Tensor:
        """On the update's turn of the anchors, or on them all."""
        chosen = self._usable
        if update is not None:
            chosen = chosen[(update * ROWS_PER_UPDATE + torch.arange(ROWS_PER_UPDATE)) % len(chosen)]
        found = self.model.predict({key: values[chosen] for key, values in self._inputs.items()})
        return _mean_square(
            found, {name: values[chosen] for name, values in self.targets.items()}, self.scales
        )


def _round_the_data(windows: Windows, device: torch.device) -> tuple[Fields, Tensor]:
    """z = x + a (x' - x'') + b e, for rows x of the data and white noise e. Also which are far from the data."""
    model, generator = windows.model, torch.Generator().manual_seed(0)
    fields = windows.sample(MOST_ROWS_COMPARED).batch(slice(None)).first_inputs()
    pinned = {key for name in model.rerouted for key in model.lags_of(name)}
    keys = [key for key in model.input_keys if key not in pinned]
    rows = torch.cat([fields[key].reshape(len(fields[key]), -1) for key in keys], 1).double()
    spread = rows.std(0).nan_to_num()
    x, one, other = rows[torch.randint(len(rows), (3, CANDIDATES), generator=generator)]
    a, b = torch.rand(2, CANDIDATES, 1, generator=generator)
    z = x + a * (one - other) + b * spread * torch.randn(x.shape, generator=generator)
    varying = spread > 0
    made_up, real = ((each - rows[0])[:, varying] / spread[varying] for each in (z, rows))
    far = torch.cdist(made_up, real).amin(1) > NEAREST * varying.sum().sqrt()
    inputs = {key: values[:1].expand(CANDIDATES, *values.shape[1:]) for key, values in fields.items()}
    for key, part in zip(keys, z.split([fields[key][0].numel() for key in keys], 1), strict=True):
        inputs[key] = part.reshape(inputs[key].shape).to(inputs[key].dtype)
    inputs = {key: values.to(device) for key, values in inputs.items()}
    return model.at_reference(inputs), far.to(device)


def _rows(flags: Tensor, like: Tensor) -> Tensor:
    return flags.view(-1, *[1] * (like.dim() - 1))


def _mean_square(one: Fields, other: Fields, scales: dict[str, float]) -> Tensor:
    return torch.stack(
        [((one[name] - other[name]) / scale).square().mean() for name, scale in scales.items()]
    ).mean()

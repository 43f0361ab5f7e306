"""Adapts a `(batch, channel, *space)` network to named fields."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sci_reroute.core.fields import Constants, Fields, constant, lagged
from sci_reroute.errors import ReRouteError

Statistics = Mapping[str, Any] | Sequence[float]


class Scaling(NamedTuple):
    """The inputs' statistics as (1, channel, *space), and each output's own."""

    mean: Tensor
    std: Tensor
    output_means: list[Tensor]
    output_scales: list[Tensor]


class Channels(nn.Module):
    """Normalise, stack, run the network, and split its channels. See `Emulator.from_channels`."""

    def __init__(
        self,
        net: nn.Module,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        mean: Statistics | None,
        std: Statistics | None,
        change_std: Statistics | None,
        residual: bool,
        history: int,
    ) -> None:
        super().__init__()
        if change_std is not None and not residual:
            raise ReRouteError("change_std scales a residual output, so it needs residual=True.")
        self.net = net
        self.outputs = outputs
        self.residual = residual
        self.channels = {lagged(name, lag): name for lag in reversed(range(history)) for name in inputs}
        names = list(dict.fromkeys(inputs + outputs))
        means = _by_name(mean, names, "mean")
        spreads = _without_zeros(_by_name(std, names, "std"))
        changes = _without_zeros(_by_name(change_std, names, "change_std"))
        self.changed = {name for name in outputs if residual and name in inputs}

        zero, one = constant(0, "mean"), constant(1, "std")
        spreads = {name: spreads.get(name, one.clone()) for name in names}
        scales = {**spreads, **{name: changes[name] for name in changes if name in self.changed}}
        self.mean = Constants({name: means.get(name, zero.clone()) for name in names})
        self.std = Constants(spreads)
        self.output_scale = Constants({name: scales[name].clone() for name in outputs})

    def forward(self, fields: Fields) -> Fields:
        stacked, (mean, std, output_means, output_scales) = self.stack([fields[key] for key in self.channels])
        result = self.net((stacked - mean).div_(std))
        if result.dim() != stacked.dim() or result.shape[1] != len(self.outputs):
            raise ReRouteError(
                f"Expected the network to return (batch, {len(self.outputs)}, *space), a channel for each of "
                f"{list(self.outputs)}, found {tuple(result.shape)} for the input {tuple(stacked.shape)}."
            )
        channels = zip(self.outputs, result.unbind(1), output_means, output_scales, strict=True)
        return {
            name: torch.addcmul(fields[name] if name in self.changed else output_mean, channel, scale)
            for name, channel, output_mean, scale in channels
        }

    def stack(self, fields: list[Tensor]) -> tuple[Tensor, Scaling]:
        stacked = torch.stack(torch.broadcast_tensors(*fields), dim=1)
        return stacked, self.scaling(stacked)

    def scaling(self, stacked: Tensor) -> Scaling:
        """The statistics, in the type of the stacked inputs."""

        def listed(statistics: Constants, names: Iterable[str]) -> list[Tensor]:
            return [statistics[name].to(stacked.dtype) for name in names]

        # The means get the shape of the standard deviations, which lets `forward` divide in place.
        names, axes = self.channels.values(), stacked.new_empty([1] * (stacked.dim() - 1))
        _, *both = torch.broadcast_tensors(axes, *listed(self.mean, names), *listed(self.std, names))
        mean, std = torch.stack(both, dim=1).chunk(2, dim=1)
        return Scaling(mean, std, listed(self.mean, self.outputs), listed(self.output_scale, self.outputs))


def _by_name(statistics: Statistics | None, names: list[str], what: str) -> Fields:
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping):
        values = constant(statistics, what).reshape(-1)
        if len(values) != len(names):
            raise ReRouteError(f"Expected {what} to have a value for each of {names}, found {len(values)}.")
        statistics = dict(zip(names, values, strict=True))
    # A Dataset of statistics, such as data.mean(), may hold more variables. In a dict they are typos.
    if isinstance(statistics, dict) and (unknown := [name for name in statistics if name not in names]):
        raise ReRouteError(f"{what} names {unknown}, but the emulator's variables are {names}.")
    return {
        name: constant(statistics[name], f"the {what} of {name!r}") for name in names if name in statistics
    }


def _without_zeros(spreads: Fields) -> Fields:
    """A variable that never varied has a spread of zero, and is left unscaled."""
    return {name: torch.where(spread == 0, 1.0, spread) for name, spread in spreads.items()}

"""Adapts a `(batch, channel, *space)` network to named fields."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sci_reroute.core.fields import Constants, Fields, constant, derived, lagged
from sci_reroute.core.modules import call_in_double, precision_of
from sci_reroute.errors import ReRouteError

Statistics = Mapping[str, Any] | Sequence[float]


class Scaling(NamedTuple):
    """The inputs' statistics as (1, channel, *space), each output's own, and the type that the net gets."""

    mean: Tensor
    std: Tensor
    output_means: list[Tensor]
    output_scales: list[Tensor]
    rounded_to: torch.dtype | None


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
        self.channels = channels_of(inputs, history)
        names = list(dict.fromkeys(inputs + outputs))
        means = _by_name(mean, names, "mean")
        spreads = _without_zeros(_by_name(std, names, "std"))
        changes = _without_zeros(_by_name(change_std, names, "change_std"))
        self.changed = {name for name in outputs if residual and name in inputs}

        zero, one = constant(0, "mean"), constant(1, "std")
        spreads = {name: spreads.get(name, one.clone()) for name in names}
        scales = {**spreads, **{name: changes[name] for name in changes if name in self.changed}}
        self.mean = Constants({name: means.get(name, zero.clone()) for name in names}, mean)
        self.std = Constants(spreads, std)
        given = {name: (change_std if name in changes and name in self.changed else std) for name in outputs}
        given = {name: each.get(name) for name, each in given.items() if isinstance(each, Mapping)}
        self.output_scale = Constants({name: scales[name].clone() for name in outputs}, given)
        self.centred = any(value.any() for value in means.values())

    def forward(self, fields: Fields, *memory: Any) -> Any:
        """A recurrent network's memory is passed to it, and its new memory is returned beside the outputs."""
        given = [fields[key] for key in self.channels]
        # With no space axes, all fields have one shape.
        stacked = torch.stack(given if given[0].dim() == 1 else torch.broadcast_tensors(*given), 1)
        key = self, stacked.dtype, stacked.dim(), stacked.device
        mean, std, output_means, output_scales, rounded_to = derived(key, lambda: self._scaling(stacked))
        normalised = stacked.sub_(mean).div_(std)
        if rounded_to is not None:
            result = self.net(normalised.to(rounded_to), *memory)
        elif stacked.dtype == torch.float64:
            result = call_in_double(self.net, self.net, normalised, *memory)
        else:
            result = self.net(normalised, *memory)
        remembered = None
        if memory and isinstance(result, tuple):
            result, *remembered = result
        if not isinstance(result, Tensor):
            raise ReRouteError(
                f"Expected the network to return a tensor, found {type(result).__name__}. "
                "One that returns its memory too needs recurrent=True."
            )
        if result.dim() != stacked.dim() or result.shape[1] != len(self.outputs):
            raise ReRouteError(
                f"Expected the network to return (batch, {len(self.outputs)}, *space), a channel for each of "
                f"{list(self.outputs)}, found {tuple(result.shape)} for the input {tuple(stacked.shape)}."
            )
        result = result if rounded_to is None else result.to(stacked.dtype)
        channels = zip(self.outputs, result.unbind(1), output_means, output_scales, strict=True)
        outputs = {
            name: torch.addcmul(fields[name] if name in self.changed else output_mean, channel, scale)
            for name, channel, output_mean, scale in channels
        }
        return (outputs, *remembered) if remembered else outputs

    def restore(self, saved: Mapping[str, Tensor], prefix: str) -> None:
        """Take the statistics in a `state_dict`, which may be arrays where these are numbers."""
        for kind in ("mean", "std", "output_scale"):
            statistics = getattr(self, kind)
            for name, key in statistics.keys.items():
                statistics[name] = saved[f"{prefix}{kind}.{key}"].clone()
        self.centred = any(self.mean[name].any() for name in self.mean.keys)

    def offset(self) -> float:
        """The largest ratio of a variable's mean to the size of its changes."""
        scales = {name: self.std[name] for name in self.std.keys} | {
            n: self.output_scale[n] for n in self.outputs
        }
        return max((self.mean[name].abs().max() / scale.max()).item() for name, scale in scales.items())

    def _scaling(self, stacked: Tensor) -> Scaling:
        def listed(statistics: Constants, names: Iterable[str]) -> list[Tensor]:
            return [statistics[name].to(stacked.dtype) for name in names]

        # The means get the shape of the standard deviations, which lets `forward` divide in place.
        names, axes = self.channels.values(), stacked.new_empty([1] * (stacked.dim() - 1))
        _, *both = torch.broadcast_tensors(axes, *listed(self.mean, names), *listed(self.std, names))
        mean, std = torch.stack(both, dim=1).chunk(2, dim=1)
        outputs = listed(self.mean, self.outputs), listed(self.output_scale, self.outputs)
        # Once the means are off, float32 is fine enough for the network.
        rounded = self.centred and stacked.dtype == torch.float64
        return Scaling(mean, std, *outputs, precision_of(self.net) if rounded else None)


def channels_of(inputs: Sequence[str], history: int) -> dict[str, str]:
    """The key of each channel, all inputs at the oldest time first, and its variable."""
    return {lagged(name, lag): name for lag in reversed(range(history)) for name in inputs}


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

"""Built-in networks. They are described by plain data, so `load` can rebuild them without user code."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sci_reroute.errors import ReRouteError, require_count

MOST_WEIGHTS = 2**30


class MLP(nn.Module):
    """`layers` hidden layers of `width` SiLU units beside a linear map, applied at every point of space."""

    def __init__(self, inputs: int, outputs: int, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        _require_size(inputs, outputs, width, layers)
        self.description = {
            "kind": "mlp",
            "inputs": inputs,
            "outputs": outputs,
            "width": width,
            "layers": layers,
        }
        sizes = [inputs, *[width] * layers]
        hidden = [module for pair in itertools.pairwise(sizes) for module in (nn.Linear(*pair), nn.SiLU())]
        self.deep = nn.Sequential(*hidden, nn.Linear(width, outputs))
        self.linear = nn.Linear(inputs, outputs, bias=False)
        nn.init.zeros_(self.linear.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1)
        return (self.deep(x) + self.linear(x)).movedim(-1, 1)


class FNO(nn.Module):
    """neuraloperator's Fourier neural operator, keeping `modes` Fourier modes on each space axis.

    Its spectral weights start small. At neuraloperator's own scale, what is left of their random start
    sets a floor under the error on new states. Without `positional`, it treats every place alike.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        modes: Sequence[int],
        width: int = 16,
        layers: int = 2,
        channel_mlp: bool = False,
        positional: bool = False,
    ) -> None:
        from neuralop import models  # It takes seconds to import.

        super().__init__()
        for count in modes:
            require_count(count, "each of modes")
        require_count(len(modes), "the number of space axes of an FNO", most=3)
        _require_size(inputs, outputs, width, layers, math.prod(modes))
        self.description = {"kind": "fno", "inputs": inputs, "outputs": outputs, "modes": list(modes)}
        self.description |= {
            "width": width,
            "layers": layers,
            "channel_mlp": channel_mlp,
            "positional": positional,
        }
        self.fno = models.FNO(
            tuple(modes),
            inputs,
            outputs,
            hidden_channels=width,
            n_layers=layers,
            use_channel_mlp=channel_mlp,
            positional_embedding="grid" if positional else None,
        )
        with torch.no_grad():
            for weight in self.fno.parameters():
                weight.mul_(0.05 if weight.is_complex() else 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.fno(x)


NETWORKS: dict[str, type[MLP] | type[FNO]] = {"mlp": MLP, "fno": FNO}


def build_network(description: Mapping[str, Any]) -> nn.Module:
    options = dict(description)
    kind = options.pop("kind", None)
    if kind not in NETWORKS:
        raise ReRouteError(f"Expected a network of kind {list(NETWORKS)}, found {kind!r}.")
    try:
        return NETWORKS[kind](**options)
    except TypeError as error:
        raise ReRouteError(f"The options {options} do not suit the network {kind!r}: {error}") from None


def _require_size(inputs: int, outputs: int, width: int, layers: int, modes: int = 1) -> None:
    for name, count in {"inputs": inputs, "outputs": outputs, "width": width}.items():
        require_count(count, name, most=2**14)
    require_count(layers, "layers", most=256)
    if (weights := layers * width**2 * modes) > MOST_WEIGHTS:
        raise ReRouteError(
            f"Expected a built-in network of at most {MOST_WEIGHTS:,} weights, found {weights:,}."
        )

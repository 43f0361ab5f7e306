"""Built-in networks. They are described by plain data, so `load` can rebuild them without user code."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sci_reroute.core.legendre import curved_terms, factors_of, products
from sci_reroute.errors import ReRouteError, require_count

MOST_WEIGHTS = 2**30


class Polynomial(nn.Module):
    """A sum of the features in `core.legendre`, for small data with no space axes. `finetune` solves for it.

    Attributes:
        centre, half_width: of each input's range.
        factors: which features it holds. The fit chooses them, and leaves out a rerouted driver's.
        fitted_to: a hash of the data that it was solved for, or zero.
    """

    centre: Tensor
    half_width: Tensor
    factors: Tensor
    fitted_to: Tensor

    def __init__(self, inputs: int, outputs: int, terms: int | None = None) -> None:
        super().__init__()
        terms = polynomial_room(inputs, outputs) if terms is None else terms
        _require_size(inputs, outputs, terms, 1)
        self.description = {"kind": "polynomial", "inputs": inputs, "outputs": outputs, "terms": terms}
        straight = [(), *((index,) for index in range(inputs))]
        monomials = straight + curved_terms(inputs, terms - len(straight)) + [()] * terms
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("half_width", torch.full((inputs,), 3.0))
        self.register_buffer("factors", factors_of(monomials[:terms], inputs))
        self.register_buffer("fitted_to", torch.zeros((), dtype=torch.int64))
        self.weight = nn.Parameter(torch.zeros(terms, outputs))

    def forward(self, x: Tensor) -> Tensor:
        u = (x.movedim(1, -1) - self.centre) / self.half_width
        return (products(u, self.factors) @ self.weight).movedim(-1, 1)


def polynomial_room(inputs: int, outputs: int) -> int:
    """How many terms each output gets. The fit is joint in all of them, and its cost is their number cubed."""
    return 1 + inputs + min(90, 300 // outputs)


def is_wide(inputs: int, outputs: int) -> bool:
    """Whether a polynomial has no room for every cubic term."""
    return math.comb(inputs + 3, 3) > polynomial_room(inputs, outputs)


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


NETWORKS: dict[str, type[Polynomial | MLP | FNO]] = {"polynomial": Polynomial, "mlp": MLP, "fno": FNO}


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

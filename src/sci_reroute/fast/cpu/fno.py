"""An FNO's layers, with all that they do at one grid point fused into one kernel."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.autograd import forward_ad

from sci_reroute.fast.cpu.lanes import padded
from sci_reroute.fast.cpu.mixing import Mix
from sci_reroute.fast.cpu.perceptron import Perceptron, in_torch
from sci_reroute.fast.cpu.planes import PlaneTransform
from sci_reroute.fast.fno import (
    FastChannelMLP,
    FusableFNOBlocks,
    arrange,
    is_fusable_mlp,
    is_ordinary,
    kept_weights,
)
from sci_reroute.fast.spectral import SpectralLayer, plane
from sci_reroute.fast.swapping import twin, with_children
from sci_reroute.fast.weights import shared

Layer = tuple[Tensor, Tensor, int]  # The weight, the bias, and how many GELUs follow.


class FusedChannelMLP(FastChannelMLP):
    def forward(self, x: Tensor) -> Tensor:
        if not (_suits_kernels(x) and is_ordinary(x, self.in_channels, self.fcs[0].weight)):
            return super().forward(x)
        return Perceptron.apply(*_pack(_layers_of(self, 0)), x, None)


class FusedFNOBlocks(FusableFNOBlocks):
    def forward(self, x: Tensor, index: int = 0, output_shape: Any = None) -> Tensor:
        conv, gelus = self.convs[index], int(index < self.n_layers - 1)
        if output_shape is not None or not (_suits_kernels(x) and (known := conv.layer_for(x))):
            return super().forward(x, index, output_shape)
        if x.ndim == 4:
            filtered, bias = _filter(x, conv.weight.tensor, *known), conv.bias
        else:  # The kernels transform planes only.
            filtered, bias = conv(x), torch.zeros_like(conv.bias)
        skip = self.fno_skips[index].conv.weight
        if not self.use_channel_mlp:  # The GELUs before and after it both remain.
            return Perceptron.apply(*_pack([(skip, bias, 2 * gelus)]), x, filtered)
        layers = [(skip, bias, gelus), *_layers_of(self.channel_mlp[index], gelus)]
        return Perceptron.apply(*_pack(layers, self.channel_mlp_skips[index].weight), x, filtered)


def fuse(module: nn.Module) -> nn.Module:
    """An accelerated module with the same weights, whose FNO layers use the kernels."""
    module = with_children(module, fuse)
    if type(module) is FusableFNOBlocks:
        return twin(module, FusedFNOBlocks)
    return twin(module, FusedChannelMLP) if is_fusable_mlp(module) else module


def rehearse(training: bool) -> tuple[list[Tensor], list[Tensor]]:
    """Compile the kernels. Returns their results on a small case, and torch's."""
    numbers = torch.arange(600, dtype=torch.float32, device="cpu").sin()
    layers, (x, addend) = np.array([(3, 3, 1), (3, 3, 2)]), numbers.view(2, 2, 3, 5, 10)
    layer, weight = plane((5, 10), (4, 3), x), torch.view_as_complex(numbers[:216].view(3, 3, 4, 3, 2))
    found = [_filter(x, weight, layer, (4, 3))]
    expected = [layer.add_filtered(x, arrange(weight, 4, 3).reshape(12, 3, 6), torch.zeros_like(x))]
    given = [each.clone().requires_grad_() for each in (numbers[:27], x, addend)]
    with torch.set_grad_enabled(training):
        for results, perceptron in ((found, Perceptron.apply), (expected, in_torch)):
            y = perceptron(layers, *given)
            results += [y.detach(), *(torch.autograd.grad(y, given, y.detach()) if training else [])]
    return found, expected


def _filter(x: Tensor, weight: Tensor, layer: SpectralLayer, kept: tuple[int, ...]) -> Tensor:
    """The spectral layer on a plane, without its bias."""
    analysis, synthesis = _transforms(layer)
    weights = shared(lambda: padded(kept_weights(weight, *kept).flatten(2, 3).mT), [weight], kept)
    return synthesis(Mix.apply(analysis(x), weights, False), transposed=True)


@cache
def _transforms(layer: SpectralLayer) -> tuple[PlaneTransform, PlaneTransform]:
    (band,) = layer.bands
    return PlaneTransform(layer.analysis, band.analysis), PlaneTransform(layer.synthesis, band.synthesis)


def _suits_kernels(x: Tensor) -> bool:
    """They take a CPU's plain tensors, and have no forward-mode derivative."""
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return x.is_cpu and not traced and forward_ad._current_level < 0


def _layers_of(mlp: Any, last_gelus: int) -> list[Layer]:
    *hidden, last = mlp.fcs
    return [*((each.weight, each.bias, 1) for each in hidden), (last.weight, last.bias, last_gelus)]


def _pack(layers: list[Layer], *gate: Tensor) -> tuple[ndarray, Tensor]:
    sizes = np.array([(weight.shape[1], weight.shape[0], gelus) for weight, _, gelus in layers])

    def flatten() -> Tensor:
        matrices = [torch.cat([weight.flatten(1), bias.view(-1, 1)], 1) for weight, bias, _ in layers]
        return torch.cat([each.flatten() for each in (*matrices, *gate)])

    return sizes, shared(flatten, [*(each for layer in layers for each in layer[:2]), *gate])

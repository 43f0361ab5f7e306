"""An FNO's layers, with all that they do at one grid point fused into one kernel."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from sci_reroute.fast.cpu.filtering import Filter
from sci_reroute.fast.cpu.lanes import padded
from sci_reroute.fast.cpu.perceptron import Perceptron
from sci_reroute.fast.fno import FastChannelMLP, FusableFNOBlocks, is_fusable_mlp, is_ordinary, kept_weights
from sci_reroute.fast.spectral import plane
from sci_reroute.fast.torch_private import in_forward_mode, in_function_transform
from sci_reroute.fast.twins import twin, with_children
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
            (layer, kept), weight = known, conv.weight.tensor
            weights = shared(lambda: padded(kept_weights(weight, *kept).flatten(2, 3).mT), [weight], kept)
            filtered, bias = Filter.apply(layer, weights, x), conv.bias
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
    x, addend = numbers.view(2, 2, 3, 5, 10)
    cases: list[tuple[Any, ...]] = [
        (Perceptron, np.array([(3, 3, 1), (3, 3, 2)]), numbers[:27], x, addend),
        (Filter, plane((5, 10), (4, 3), x), padded(numbers[:216].view(3, 3, 2, 12)), x),
    ]
    found: list[Tensor] = []
    expected: list[Tensor] = []
    with torch.set_grad_enabled(training):
        for kernel, form, *tensors in cases:
            given = [each.clone().requires_grad_() for each in tensors]
            for results, function in ((found, kernel.apply), (expected, kernel.in_torch)):
                y = function(form, *given)
                # Given x as the gradient of y, torch would import SymPy, which doubles the wait.
                results += [y.detach(), *(torch.autograd.grad((y * x).sum(), given) if training else [])]
    return found, expected


def _suits_kernels(x: Tensor) -> bool:
    """They take a CPU's plain tensors, and have no forward-mode derivative."""
    traced = torch.compiler.is_compiling() or in_function_transform()
    return x.is_cpu and not traced and not in_forward_mode()


def _layers_of(mlp: Any, last_gelus: int) -> list[Layer]:
    *hidden, last = mlp.fcs
    return [*((each.weight, each.bias, 1) for each in hidden), (last.weight, last.bias, last_gelus)]


def _pack(layers: list[Layer], *gate: Tensor) -> tuple[ndarray, Tensor]:
    sizes = np.array([(weight.shape[1], weight.shape[0], gelus) for weight, _, gelus in layers])

    def flatten() -> Tensor:
        matrices = [torch.cat([weight.flatten(1), bias.view(-1, 1)], 1) for weight, bias, _ in layers]
        return torch.cat([each.flatten() for each in (*matrices, *gate)])

    return sizes, shared(flatten, [*(each for layer in layers for each in layer[:2]), *gate])

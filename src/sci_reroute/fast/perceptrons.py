"""A small network's time goes to Python, so a plain perceptron is run without a module call for each layer."""

import math
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sci_reroute.fast.onednn import LEAST_MULTIPLICATIONS
from sci_reroute.fast.pointwise import ACTIVATIONS, IN_PLACE, is_activation
from sci_reroute.fast.torch_private import children_of, onednn_linear
from sci_reroute.fast.twins import is_plain, twin, with_children

_FUSED = {type(None): "none", nn.ReLU: "relu", nn.Tanh: "tanh", nn.SiLU: "swish", nn.GELU: "gelu"}
LEAST_FOR_ONEDNN = LEAST_MULTIPLICATIONS if torch.backends.mkldnn.is_available() else math.inf


def with_lean_perceptrons[M: nn.Module](module: M) -> M:
    """A module with the same weights, for one job on one device. A user's own classes are left as they are."""
    if type(module).__module__.startswith("sci_reroute."):
        lean = with_children(module, with_lean_perceptrons)
        if lean is not module:  # A plain attribute is found ten times sooner than a child.
            vars(lean).update(children_of(lean))
        return lean
    if not is_plain(module, nn.Sequential):
        return module
    layers: list[Any] = []
    for layer in cast(nn.Sequential, module):
        if is_plain(layer, nn.Linear) and layer.bias is not None:
            layers.append((layer.weight, cast(Tensor, layer.weight).detach().T, layer.bias, None))
        elif is_activation(layer) and layers and layers[-1][-1] is None:
            layers[-1] = *layers[-1][:-1], layer
        else:
            return module
    return cast(M, twin(module, _Perceptron, _layers=layers)) if layers else module


class _Perceptron(nn.Sequential):
    _layers: list[tuple[Tensor, Tensor, Tensor, Any]]  # The weight, its transpose, the bias, the activation.

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != self._layers[0][0].dtype:  # Its weights have been swapped for wider ones.
            return super().forward(x)
        if torch.is_grad_enabled() or x.dim() != 2:
            for weight, _, bias, activation in self._layers:
                x = F.linear(x, weight, bias)
                x = x if activation is None else activation.forward(x)
            return x
        rows = x.shape[0] if x.is_cpu and x.dtype == torch.float32 else 0
        for weight, transposed, bias, activation in self._layers:
            if rows * weight.numel() >= LEAST_FOR_ONEDNN:
                x = onednn_linear(x, weight, bias, _FUSED[type(activation)])
                continue
            x = torch.addmm(bias, x, transposed)
            x = x if activation is None else IN_PLACE[ACTIVATIONS[type(activation)]](x)
        return x

    __call__ = forward  # It has no hooks.

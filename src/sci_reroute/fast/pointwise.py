"""The operations that act on each grid point alone, for (batch, channel, *space) tensors."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sci_reroute.fast.gelu import RationalGelu
from sci_reroute.fast.products import product, reshaped
from sci_reroute.fast.torch_private import silu_
from sci_reroute.fast.twins import is_plain

Activation = Callable[[Tensor], Tensor]

ACTIVATIONS: dict[type, Activation] = {nn.GELU: F.gelu, nn.SiLU: F.silu, nn.ReLU: F.relu, nn.Tanh: torch.tanh}
IN_PLACE: dict[Activation, Activation] = {
    F.gelu: torch.ops.aten.gelu_.default,
    F.silu: silu_,
    F.relu: torch.relu_,
    torch.tanh: torch.tanh_,
}


def channel_map(x: Tensor, weight: Tensor, bias: Tensor | None, tf32: bool = False) -> Tensor:
    """A 1x1 convolution, y[b, :, p] = weight @ x[b, :, p] + bias, as one matrix product per sample."""
    # Each call into torch costs a few microseconds, which a small network notices.
    if weight.dtype != x.dtype:
        weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    batch, _, *space = x.shape
    matrix, offset = weight.flatten(1).expand(batch, -1, -1), None if bias is None else bias.view(-1, 1)
    if len(space) == 1:
        return product(matrix, x, offset, tf32)
    return reshaped(product(matrix, x.flatten(2), offset, tf32), (batch, -1, *space))


def is_activation(layer: nn.Module | None) -> bool:
    return is_plain(layer, *ACTIVATIONS) and getattr(layer, "approximate", "none") == "none"


def activate(function: Activation, temporary: Tensor) -> Tensor:
    """`function(temporary)`, free to overwrite its argument."""
    if function is F.gelu and torch.compiler.is_compiling():
        fits = temporary.is_cpu and temporary.dtype == torch.float32
        return RationalGelu.apply(temporary) if fits else function(temporary)
    if function in IN_PLACE and not torch.is_grad_enabled():
        return IN_PLACE[function](temporary)
    return function(temporary)


def is_float32(x: Tensor) -> bool:
    """Whether work on x would be done in float32. Anything else is left to the original code."""
    return x.dtype == torch.float32 and x.numel() > 0 and not torch.is_autocast_enabled(x.device.type)

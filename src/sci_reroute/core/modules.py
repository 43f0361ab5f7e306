"""Copying a user's module, and calling it in double precision, whatever it is made of."""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from sci_reroute.errors import ReRouteError


def copy_module[M: nn.Module](module: M) -> M:
    """A deep copy whose weights can be trained as the original's can."""
    # weight_norm and spectral_norm keep a computed tensor, which deepcopy refuses. They compute it anew.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        with torch.no_grad():  # Or TorchScript's copies would be functions of the original weights.
            copied = copy.deepcopy(module, computed)
    except (TypeError, RuntimeError) as error:
        raise ReRouteError(
            f"Expected a model that copy.deepcopy can copy, so that yours stays as it is, found: {error}"
        ) from error
    for own, original in zip(copied.parameters(), module.parameters(), strict=True):
        own.requires_grad_(original.requires_grad)
    return copied


def precision_of(module: object) -> torch.dtype | None:
    """The real type that a module's weights ask of its inputs, or None if it takes any."""
    if isinstance(module, nn.Module):
        for weight in module.parameters():
            return torch.promote_types(weight.dtype.to_real(), torch.float32)
        if any(
            isinstance(part, torch.jit.ScriptModule) and "CONSTANTS" in _code(part)
            for part in module.modules()
        ):
            return torch.float32  # Freezing turned its weights into constants.
    return None


def call_in_double(function: Callable[..., Any], owner: object, *arguments: Any) -> Any:
    """`function(*arguments)`, with float64 copies in place of the weights of `owner`. Gradients reach those."""
    if precision_of(owner) != torch.float32:
        return function(*arguments)
    call = _Call(function, owner)
    wide = {
        name: tensor.to(torch.promote_types(tensor.dtype, torch.float64))
        for name, tensor in chain(call.named_parameters(), call.named_buffers())
        if tensor.is_floating_point() or tensor.is_complex()
    }
    try:
        return torch.func.functional_call(call, wide, arguments)
    except RuntimeError:
        pass  # A module that takes off the offsets and then calls .float() needs its weights as they are.
    try:
        return function(*arguments)
    except RuntimeError as error:
        raise ReRouteError(
            "These data need float64, as float32 would round small effects away, but the module failed on it: "
            f"{error}. Call .double() on the module, or wrap it with Emulator.from_channels and give mean=."
        ) from error


class _Call(nn.Module):
    def __init__(self, function: Callable[..., Any], owner: object) -> None:
        super().__init__()
        self.owner = owner
        self.forward = lambda *arguments: function(*arguments)


def _code(module: torch.jit.ScriptModule) -> str:
    return str(getattr(module, "code", ""))

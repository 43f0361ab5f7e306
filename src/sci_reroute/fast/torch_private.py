"""All that ReRoute uses of torch for which torch has no public name. `test_torch_private.py` pins each."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch._functorch import config as autograd_config
from torch.autograd import forward_ad

LIBRARY_FILE = torch._C.__file__

# One kernel for a list of tensors, as torch's own optimisers use.
foreach_norm, foreach_zero, foreach_copy = torch._foreach_norm, torch._foreach_zero_, torch._foreach_copy_
fused_adam = torch._fused_adam_
silu_ = torch._C._nn.silu_

# A view that autograd takes for a new tensor, so that it can be changed in place at no cost.
untracked_view = torch.ops.aten._unsafe_view.default
without_function_modes = torch._C.DisableTorchFunction
in_function_transform = torch._C._are_functorch_transforms_active
has_amx, has_avx512_bfloat16 = torch.cpu._is_amx_tile_supported, torch.cpu._is_avx512_bf16_supported


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    """With "none", "relu", "tanh", "swish" or "gelu" fused in. Only on a CPU, and with no gradient."""
    return torch.ops.mkldnn._linear_pointwise.default(
        x, weight, bias, activation, [], "none" * (activation == "gelu")
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def writes_to(tensor: Tensor) -> int:
    """How often it has been changed in place."""
    return tensor._version


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def children_of(module: nn.Module) -> dict[str, nn.Module | None]:
    """The live table. `named_children` skips a child that has two names."""
    return module._modules


def set_children(module: nn.Module, children: dict[str, nn.Module | None]) -> None:
    module._modules = children


def has_hooks(module: nn.Module) -> bool:
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hooks)


def keep_address(tensor: Tensor) -> None:
    """Promise compiled code that it stays where it is, or a CUDA graph would copy it at every replay."""
    torch._dynamo.mark_static_address(tensor)


def drop_size_guards(program: "torch.export.ExportedProgram") -> None:
    """Tracing takes every size to be two or more, and its guards would then refuse a batch of one."""
    program._guards_code = []


@contextmanager
def compiler_settings(memory_budget: float) -> Iterator[None]:
    """Floats are constants from the first trace, and the backward pass keeps this share of the activations."""
    with (
        torch._dynamo.config.patch(specialize_float=True),
        autograd_config.patch(activation_memory_budget=memory_budget),
    ):
        yield

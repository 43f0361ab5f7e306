"""Batched matrix products, in the form that suits the device and the compiler."""

from typing import Any

import torch
from torch import Tensor


def product(a: Tensor, b: Tensor, offset: Tensor | None = None, tf32: bool = False) -> Tensor:
    """a @ b + offset for batches of matrices. `tf32` lets a GPU round as its convolutions do."""
    if _is_emulated(a):
        return product(a.float(), b.float(), None if offset is None else offset.float()).to(a.dtype)
    if offset is not None and _accumulates(a):
        return torch.baddbmm(offset, a, b)
    y = tf32_product(a, b) if tf32 and _has_tensor_cores(a) else torch.bmm(a, b)
    return y if offset is None else y + offset


def matrix_product(a: Tensor, b: Tensor, tf32: bool = False) -> Tensor:
    """a @ b for two matrices. Unlike a batch's, a transposed factor's gradient comes out transposed too."""
    if _is_emulated(a):
        return (a.float() @ b.float()).to(a.dtype)
    return tf32_product(a[None], b[None]).squeeze(0) if tf32 and _has_tensor_cores(a) else a @ b


def add_product(temporary: Tensor, a: Tensor, b: Tensor, tf32: bool = False) -> Tensor:
    """temporary + a @ b for two matrices, in the shape of `temporary`, which may be overwritten."""
    if _accumulates(a):
        return reshaped(reshaped(temporary, (a.shape[0], b.shape[1])).addmm_(a, b), temporary.shape)
    return temporary + matrix_product(a, b, tf32).view(temporary.shape)


def reshaped(temporary: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reshape a tensor that nothing else refers to. Autograd would copy a `view` that is added to."""
    return torch.ops.aten._unsafe_view.default(temporary, shape)


def _accumulates(a: Tensor) -> bool:
    # A CPU's BLAS adds for free. A compiler does better to fuse the sum with what follows.
    return a.is_cpu and not _is_emulated(a) and not torch.compiler.is_compiling()


def _is_emulated(a: Tensor) -> bool:
    # Most CPUs multiply 16-bit matrices fifty times slower. A GPU too sums such products in float32.
    return a.is_cpu and a.element_size() == 2


def _has_tensor_cores(a: Tensor) -> bool:
    return a.is_cuda and a.dtype == torch.float32


@torch.library.custom_op("sci_reroute::tf32_product", mutates_args=())
def tf32_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b on tensor cores, unless the user has forbidden them to convolutions.

    torch's switch is global. As an operator of its own, this sets it for these products alone,
    in the backward pass and in compiled code too.
    """
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if torch.backends.cudnn.conv.fp32_precision == "tf32":  # type: ignore[attr-defined]
        matmul.fp32_precision = "tf32"
    try:
        return torch.bmm(a, b)
    finally:
        matmul.fp32_precision = before


def _save_factors(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    a, b = inputs
    # A transform's matrix needs no gradient, so the field that it multiplied need not be kept.
    ctx.transposed = a.stride(2) != 1, b.stride(2) != 1
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = ctx.saved_tensors

    def in_layout(left: Tensor, right: Tensor, transposed: bool) -> Tensor:
        return tf32_product(right.mT, left.mT).mT if transposed else tf32_product(left, right)

    return (
        None if b is None else in_layout(gradient, b.mT, ctx.transposed[0]),
        None if a is None else in_layout(a.mT, gradient, ctx.transposed[1]),
    )


tf32_product.register_fake(torch.bmm)
tf32_product.register_autograd(_differentiate, setup_context=_save_factors)

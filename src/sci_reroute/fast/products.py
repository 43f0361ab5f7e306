"""Batched matrix products, in the form that suits the device and the compiler."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sci_reroute.fast import onednn
from sci_reroute.fast.torch_private import in_forward_mode, in_function_transform, untracked_view

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]

WIDEST_NARROW_SIDE = 64
MOST_NARROW_VALUES = 2**31  # Within one matrix, the kernel counts in 32 bits.


class _Choice(threading.local):
    def __init__(self) -> None:
        self.narrow: Product | None = None


_choice = _Choice()


@contextmanager
def narrow_products(kernel: Product) -> Iterator[None]:
    """While active, `kernel` takes a GPU's float32 products that have a short side."""
    before, _choice.narrow = _choice.narrow, kernel
    try:
        yield
    finally:
        _choice.narrow = before


def product(a: Tensor, b: Tensor, offset: Tensor | None = None, tf32: bool = False) -> Tensor:
    """a @ b + offset for batches of matrices. `tf32` lets a GPU round as its convolutions do."""
    if _is_emulated(a):
        return product(a.float(), b.float(), None if offset is None else offset.float()).to(a.dtype)
    if not tf32 and (kernel := _narrow_kernel(a, b)):
        return kernel(a, b, offset)
    if _suits_onednn(a, b):
        y = _onednn_product(a, b)
        return y if offset is None else y.add_(offset)
    if offset is not None and _accumulates(a):
        return torch.baddbmm(offset, a, b)
    y = tf32_product(a, b) if tf32 and _has_tensor_cores(a) else torch.bmm(a, b)
    return y if offset is None else y + offset


def matrix_product(a: Tensor, b: Tensor, tf32: bool = False) -> Tensor:
    """a @ b for two matrices. Unlike a batch's, a transposed factor's gradient comes out transposed too."""
    if _is_emulated(a):
        return (a.float() @ b.float()).to(a.dtype)
    own_kernel = _suits_onednn(a, b) or (_has_tensor_cores(a) if tf32 else _narrow_kernel(a, b))
    return reshaped(product(a[None], b[None], tf32=tf32), (len(a), b.shape[1])) if own_kernel else a @ b


def add_product(temporary: Tensor, a: Tensor, b: Tensor, tf32: bool = False) -> Tensor:
    """temporary + a @ b for two matrices, in the shape of `temporary`, which may be overwritten."""
    if _suits_onednn(a, b):
        if not (torch.is_grad_enabled() or torch.compiler.is_compiling()):
            return onednn.addmm_(temporary.view(len(a), -1), a, b).view(temporary.shape)
        return temporary.add_(_onednn_product(a[None], b[None]).view(temporary.shape))
    if _accumulates(a):
        return reshaped(reshaped(temporary, (a.shape[0], b.shape[1])).addmm_(a, b), temporary.shape)
    if not tf32 and (kernel := _narrow_kernel(a, b)):
        return reshaped(kernel(a[None], b[None], temporary.view(len(a), b.shape[1])), temporary.shape)
    return temporary + matrix_product(a, b, tf32).view(temporary.shape)


def reshaped(temporary: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reshape a tensor that nothing else refers to. Autograd would copy a `view` that is added to."""
    return untracked_view(temporary, shape)


def _accumulates(a: Tensor) -> bool:
    # A CPU's BLAS adds for free. A compiler does better to fuse the sum with what follows.
    return a.is_cpu and not _is_emulated(a) and not torch.compiler.is_compiling()


def _is_emulated(a: Tensor) -> bool:
    # Most CPUs multiply 16-bit matrices fifty times slower. A GPU too sums such products in float32.
    return a.is_cpu and a.element_size() == 2 and not (a.dtype == torch.bfloat16 and onednn.HAS_BFLOAT16)


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        onednn.MAY_TAKE_FLOAT32
        and a.is_cpu
        and a.dtype == torch.float32
        and a.numel() * b.shape[-1] >= onednn.LEAST_MULTIPLICATIONS
        and (torch.compiler.is_compiling() or not (in_function_transform() or in_forward_mode()))
    )


def _onednn_product(a: Tensor, b: Tensor) -> Tensor:
    """The compiler needs an operator, whose call would cost eager code more than a small product does."""
    if torch.compiler.is_compiling():
        return _onednn_operator(a, b)
    differentiated = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    return _OneDnnProduct.apply(a, b) if differentiated else onednn.bmm(a, b)


def _has_tensor_cores(a: Tensor) -> bool:
    return a.is_cuda and a.dtype == torch.float32


def _narrow_kernel(a: Tensor, b: Tensor) -> Product | None:
    if not _has_tensor_cores(a) or torch.compiler.is_compiling():
        return None
    rows, inner, columns = *a.shape[-2:], b.shape[-1]
    shortest, middle, longest = sorted((rows, inner, columns))
    return (
        _choice.narrow if shortest <= WIDEST_NARROW_SIDE and middle * longest < MOST_NARROW_VALUES else None
    )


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


def save_factors(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor | None = None) -> None:
    a, b = inputs
    # A transform's matrix needs no gradient, so the field that it multiplied need not be kept.
    ctx.transposed = a.stride(2) != 1, b.stride(2) != 1
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)


def differentiate(
    ctx: Any, gradient: Tensor, multiply: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of a product's two factors, each in its factor's layout."""
    a, b = ctx.saved_tensors

    def in_layout(left: Tensor, right: Tensor, transposed: bool) -> Tensor:
        return multiply(right.mT, left.mT).mT if transposed else multiply(left, right)

    return (
        None if b is None else in_layout(gradient, b.mT, ctx.transposed[0]),
        None if a is None else in_layout(a.mT, gradient, ctx.transposed[1]),
    )


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        save_factors(ctx, (a, b))
        return onednn.bmm(a, b)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return differentiate(ctx, gradient, _onednn_product)


_onednn_operator = torch.library.custom_op("sci_reroute::onednn_product", onednn.bmm, mutates_args=())

for _operator in (tf32_product, _onednn_operator):
    _operator.register_fake(torch.bmm)
    _operator.register_autograd(partial(differentiate, multiply=_operator), setup_context=save_factors)

"""Mix the channels of each mode, with the modes innermost so that each thread keeps to its own samples."""

from typing import Any

import numpy as np
import torch
from numba import float32, int32, njit, types
from numpy import ndarray
from torch import Tensor

from sci_reroute.fast.cpu import strips
from sci_reroute.fast.cpu.lanes import LANES, load, repeat, store
from sci_reroute.fast.cpu.threads import on_each_thread, own_share


class Mix(torch.autograd.Function):
    """a @ b for each mode, or a @ conj(b). All three are (row, column, real or imaginary, mode)."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, conjugate: bool) -> Tensor:
        if a.shape[1:] != (len(b), *b.shape[2:]):  # The kernel checks no index.
            raise ValueError(f"Spectra of the shapes {a.shape} and {b.shape} cannot be multiplied.")
        ctx.conjugate = conjugate
        ctx.save_for_backward(a, b)
        y = a.new_empty(len(a), *b.shape[1:])
        arrays = [
            (each if each.stride(3) == 1 else each.contiguous()).numpy(force=True) for each in (y, a, b)
        ]
        _mix(torch.get_num_threads(), (*arrays, np.float32(-1 if conjugate else 1)))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b = ctx.saved_tensors
        of_a = Mix.apply(gradient, b.transpose(0, 1), not ctx.conjugate)
        if ctx.conjugate:
            return of_a, Mix.apply(a.transpose(0, 1), gradient, True), None
        return of_a, Mix.apply(gradient.transpose(0, 1), a, True).transpose(0, 1), None


@on_each_thread
@strips.operation
def _mix_share(y: ndarray, a: ndarray, b: ndarray, sign: float) -> None:
    for index in own_share(len(y) * y.shape[1]):
        row, column = index // y.shape[1], index % y.shape[1]
        for mode in range(0, y.shape[3], LANES):
            real = imaginary = repeat(0.0)
            for k in range(len(b)):
                p, q = load(a[row, k], 0, mode), load(a[row, k], 1, mode)
                r, s = load(b[k, column], 0, mode), sign * load(b[k, column], 1, mode)
                real, imaginary = real + p * r - q * s, imaginary + q * r + p * s
            store(y[row, column], 0, mode, real)
            store(y[row, column], 1, mode, imaginary)


@njit((int32, types.Tuple([*[float32[:, :, :, :]] * 3, float32])), nogil=True, cache=True)  # Any strides.
def _mix(threads: int, arguments: Any) -> None:
    _mix_share(threads, arguments)

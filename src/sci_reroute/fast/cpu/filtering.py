"""The spectral layer on a plane. Its modes are innermost, so that each thread keeps to its own samples."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba import float32, int32, njit, types
from numpy import ndarray
from torch import Tensor

from sci_reroute.fast.cpu import strips
from sci_reroute.fast.cpu.lanes import LANES, empty, load, repeat, store
from sci_reroute.fast.cpu.planes import PlaneTransform
from sci_reroute.fast.cpu.threads import on_each_thread, own_share
from sci_reroute.fast.spectral import SpectralLayer


class Filter(torch.autograd.Function):
    """synthesis(analysis(x) W), for W of (channel in, channel out, real or imaginary, padded mode)."""

    @staticmethod
    def forward(ctx: Any, layer: SpectralLayer, weights: Tensor, x: Tensor) -> Tensor:
        analysis, synthesis = _transforms(layer)
        if weights.shape != (x.shape[1], x.shape[1], *analysis.spectrum) or x.shape[2:] != analysis.grid:
            raise ValueError(f"Weights of {weights.shape} and a field of {x.shape} do not suit this layer.")
        ctx.layer, ctx.spectra = layer, analysis(x.contiguous().numpy(force=True))
        ctx.save_for_backward(weights, x)
        return torch.from_numpy(synthesis(_mix(ctx.spectra, weights.numpy(force=True)), transposed=True))

    @staticmethod
    def backward(ctx: Any, of_y: Tensor) -> tuple[Tensor | None, ...]:
        (analysis, synthesis), (weights, x) = _transforms(ctx.layer), ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient will be differentiated too.
            return None, *torch.func.vjp(lambda *each: Filter.in_torch(ctx.layer, *each), weights, x)[1](of_y)
        of_mixed = synthesis(of_y.contiguous().numpy(force=True))
        of_spectra = _mix(of_mixed, weights.numpy(force=True).swapaxes(0, 1), conjugate=True)
        of_weights = _mix(of_mixed.swapaxes(0, 1), ctx.spectra, conjugate=True).swapaxes(0, 1)
        return None, torch.from_numpy(of_weights), torch.from_numpy(analysis(of_spectra, transposed=True))

    @staticmethod
    def in_torch(layer: SpectralLayer, weights: Tensor, x: Tensor) -> Tensor:
        """The same function, one operation at a time."""
        orders, count = layer.bands[0].modes
        arranged = weights[..., : count * orders].unflatten(3, (count, orders)).permute(4, 3, 0, 2, 1)
        return layer.add_filtered(x, arranged.flatten(3).flatten(0, 1), torch.zeros_like(x).contiguous())


@cache
def _transforms(layer: SpectralLayer) -> tuple[PlaneTransform, PlaneTransform]:
    (band,) = layer.bands
    return PlaneTransform(layer.analysis, band.analysis), PlaneTransform(layer.synthesis, band.synthesis)


def _mix(a: ndarray, b: ndarray, conjugate: bool = False) -> ndarray:
    """a @ b for each mode, or a @ conj(b). All three are (row, column, real or imaginary, mode)."""
    y = empty(len(a), *b.shape[1:])
    _multiply(torch.get_num_threads(), (y, a, b, np.float32(-1 if conjugate else 1)))
    return y


@on_each_thread
@strips.operation
def _multiply_share(y: ndarray, a: ndarray, b: ndarray, sign: float) -> None:
    for index in own_share(len(y) * y.shape[1]):
        row, column = index // y.shape[1], index % y.shape[1]
        for mode in range(0, y.shape[3], LANES):
            real = imaginary = repeat(0.0)
            for k in range(len(b)):
                p, q = load(a[row, k], 0, mode), load(a[row, k], 1, mode)
                r, s = load(b[k, column], 0, mode), sign * load(b[k, column], 1, mode)
                real, imaginary = real + p * r - q * s, imaginary + q * r + p * s  # (p + iq)(r + is)
            store(y[row, column], 0, mode, real)
            store(y[row, column], 1, mode, imaginary)


@njit((int32, types.Tuple([*[float32[:, :, :, :]] * 3, float32])), nogil=True, cache=True)  # Any strides.
def _multiply(threads: int, arguments: Any) -> None:
    _multiply_share(threads, arguments)

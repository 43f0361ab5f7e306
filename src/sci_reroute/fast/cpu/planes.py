"""The Fourier transform of each plane of a field, while it is in the CPU's cache.

It applies the matrices of `spectral.plane`, whose thin products BLAS runs at a quarter of the CPU's speed.
A plane X has the sums U = left X right, and each coefficient of its spectrum combines two of those.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import ndarray
from torch import Tensor

from sci_reroute.fast.chains import Chain
from sci_reroute.fast.cpu import strips
from sci_reroute.fast.cpu.lanes import LANES, padded, repeat, store
from sci_reroute.fast.cpu.threads import on_each_thread, own_share, thread

ROWS = 32  # Of a plane, in a strip.


class PlaneTransform:
    """A (2 m, points) matrix along the last axis, and then the chain of the axis before it.

    It maps (sample, channel, *grid) to (sample, channel, real or imaginary, mode), or by its transpose back.
    The modes are in neuraloperator's order, and padded to whole lanes.
    """

    def __init__(self, matrix: Tensor, chain: Chain) -> None:
        (lefts, _), (combinations, _) = chain.stages
        self.orders, self.sums, height = lefts.shape
        self.grid, modes = (height, matrix.shape[1]), self.orders * combinations.shape[1] // 2
        self.spectrum = 2, modes + -modes % LANES
        self.matrices = {
            False: _arrays(lefts[0], matrix.T, combinations[0]),
            True: _arrays(lefts[0], matrix, combinations[0].T),
        }

    def __call__(self, x: Tensor, transposed: bool = False) -> Tensor:
        return _Transform.apply(x, self, transposed)


def _arrays(left: Tensor, right: Tensor, combination: Tensor) -> list[ndarray]:
    """No row of the combination has more than two entries. They are kept as their columns and values."""
    terms = combination.abs().topk(2).indices
    return [each.contiguous().numpy() for each in (left, padded(right), terms, combination.gather(1, terms))]


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, transform: PlaneTransform, transposed: bool) -> Tensor:
        ctx.transform, ctx.transposed = transform, transposed
        y = x.new_empty(*x.shape[:2], *(transform.grid if transposed else transform.spectrum))
        pair = [each.reshape(-1, *each.shape[2:]) for each in (x.contiguous().numpy(force=True), y.numpy())]
        planes, spectra = reversed(pair) if transposed else pair
        threads, longest = torch.get_num_threads(), max(transform.grid[1], 2 * transform.orders)
        scratch = strips.allocate(threads, 2 * transform.sums + ROWS, points=longest)
        matrices = transform.matrices[transposed]
        _transform(threads, (planes, spectra, transposed, transform.orders, *matrices, scratch))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transform(gradient, not ctx.transposed), None, None


@njit(nogil=True, cache=True)
def _transform(threads: int, arguments: Any) -> None:
    _transform_share(threads, arguments)


@on_each_thread
@strips.operation
def _transform_share(
    planes: ndarray,
    spectra: ndarray,
    transposed: bool,
    orders: int,
    left: ndarray,
    right: ndarray,
    terms: ndarray,
    factors: ndarray,
    scratch: ndarray,
) -> None:
    own, (_, height, width) = scratch[thread()], planes.shape
    sums, half, strip = own[: len(left)], own[len(left) : 2 * len(left)], own[2 * len(left) :]
    zero, no = np.int64(0), np.bool_(False)
    for index in own_share(len(planes)):
        if transposed:
            _separate(sums, spectra[index], orders, terms, factors)
            strips.multiply(half, sums[:, : 2 * orders], right, width, no)
        for top in range(0, height, ROWS):
            part, columns = planes[index][top : top + ROWS], left[:, top : top + ROWS]
            rows = strip[: len(part)]
            if not transposed:
                strips.read(rows, part, zero, width)
                strips.multiply(half, columns, rows, width, top > 0)
            elif width % LANES:  # Whole lanes would run over into the plane's next row.
                strips.multiply(rows, columns.T, half, width, no)
                strips.write(part, zero, rows, width)
            else:
                strips.multiply(part, columns.T, half, width, no)
        if not transposed:
            strips.multiply(sums, half[:, :width], right, 2 * orders, no)
            _combine(spectra[index], sums, orders, terms, factors)


@strips.operation
def _combine(spectrum: ndarray, sums: ndarray, orders: int, terms: ndarray, factors: ndarray) -> None:
    """The combination's rows are 2 k + part and its columns 2 j + part. `sums` is (j, 2 m + part)."""
    for part in range(2):
        store(spectrum, part, spectrum.shape[1] - LANES, repeat(0.0))
    for row in range(len(terms)):
        i, j, a, b = terms[row, 0], terms[row, 1], factors[row, 0], factors[row, 1]
        for m in range(orders):
            value = a * sums[i >> 1, 2 * m + (i & 1)] + b * sums[j >> 1, 2 * m + (j & 1)]
            spectrum[row & 1, (row >> 1) * orders + m] = value


@strips.operation
def _separate(sums: ndarray, spectrum: ndarray, orders: int, terms: ndarray, factors: ndarray) -> None:
    """The transpose of `_combine`."""
    for row in range(len(terms)):
        i, j, a, b = terms[row, 0], terms[row, 1], factors[row, 0], factors[row, 1]
        for m in range(orders):
            value = a * spectrum[i & 1, (i >> 1) * orders + m] + b * spectrum[j & 1, (j >> 1) * orders + m]
            sums[row >> 1, 2 * m + (row & 1)] = value

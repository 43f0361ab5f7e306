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
from sci_reroute.fast.cpu.lanes import LANES, empty, padded, repeat, store
from sci_reroute.fast.cpu.threads import on_each_thread, own_share, thread

ROWS = 32  # Of a plane, in a strip.


class PlaneTransform:
    """A (2 m, points) matrix along the last axis, and then the chain of the axis before it.

    It maps (sample, channel, *grid) to (sample, channel, real or imaginary, mode), or by its transpose back.
    The modes are in neuraloperator's order, and padded to whole lanes.
    """

    def __init__(self, matrix: Tensor, chain: Chain) -> None:
        (lefts, _), (combinations, _) = chain.stages
        orders, self.sums, height = lefts.shape
        self.grid, modes = (height, matrix.shape[1]), orders * combinations.shape[1] // 2
        self.orders, self.spectrum = orders, (2, modes + -modes % LANES)
        matrix = matrix.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)  # All real parts come first.
        left, combination = lefts[0].contiguous().numpy(), combinations[0]
        in_spectrum = np.array([(part, k * orders) for k in range(modes // orders) for part in (0, 1)])
        in_sums = np.array([(j, part * orders) for j in range(self.sums) for part in (0, 1)])
        self.matrices = {
            False: (left, padded(matrix.T).numpy(), *_pairs(combination, in_spectrum, in_sums)),
            True: (left, padded(matrix).numpy(), *_pairs(combination.T, in_sums, in_spectrum)),
        }

    def __call__(self, x: ndarray, transposed: bool = False) -> ndarray:
        y = empty(*x.shape[:2], *(self.grid if transposed else self.spectrum))
        planes, spectra = (each.reshape(-1, *each.shape[2:]) for each in ((y, x) if transposed else (x, y)))
        threads = torch.get_num_threads()
        scratch = strips.allocate(threads, 2 * self.sums + ROWS, points=max(self.grid[1], 2 * self.orders))
        _transform(threads, (planes, spectra, transposed, self.orders, *self.matrices[transposed], scratch))
        return y


def _pairs(combination: Tensor, targets: ndarray, sources: ndarray) -> tuple[ndarray, ndarray]:
    """For each row, which has two entries at most: where its result and its terms lie, and their factors."""
    terms = combination.abs().topk(2).indices
    places = np.hstack([targets, *sources[terms.T.numpy()]])
    return places.astype(np.uint64, order="C"), combination.gather(1, terms).numpy()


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
    places: ndarray,
    factors: ndarray,
    scratch: ndarray,
) -> None:
    """`half` holds left X, or going back U right^T: the plane with only its last axis in space."""
    own, (_, height, width) = scratch[thread()], planes.shape
    sums, half, strip = own[: len(left)], own[len(left) : 2 * len(left)], own[2 * len(left) :]
    zero, no = np.int64(0), np.bool_(False)
    for index in own_share(len(planes)):
        if transposed:
            _combine(sums, spectra[index], orders, places, factors)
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
            store(spectra[index], 0, spectra.shape[2] - LANES, repeat(0.0))  # The padding.
            store(spectra[index], 1, spectra.shape[2] - LANES, repeat(0.0))
            _combine(spectra[index], sums, orders, places, factors)


@strips.operation
def _combine(y: ndarray, x: ndarray, orders: int, places: ndarray, factors: ndarray) -> None:
    """Each place is the (row, column) at which a run over m starts."""
    for pair in range(len(places)):
        at = places[pair]
        i, j, k, p, n, q = at[0], at[1], at[2], at[3], at[4], at[5]
        a, b = factors[pair, 0], factors[pair, 1]
        for m in range(np.uint64(orders)):  # Numba would test a signed index for being negative.
            y[i, j + m] = a * x[k, p + m] + b * x[n, q + m]

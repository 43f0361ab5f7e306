"""The operations on a strip: some rows of a few hundred values, which stay in the CPU's cache.

The first `count` values of each row are in use. Whole lanes are computed, so what lies just beyond them is
overwritten. No index is checked.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import ndarray

from sci_reroute.fast.cpu.lanes import LANES, empty, load, repeat, store
from sci_reroute.fast.gelu import PHI, SLOPE, polynomial

_PHI, _SLOPE = tuple(PHI), tuple(SLOPE)

# Only Numba code calls these, and none allocates. Saying so shortens the wait for the compiler, as does
# passing np.int64(0) for 0: Numba compiles a function anew for each literal.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True, "_nrt": False}
operation = njit(**_OPTIONS)
_inlined = njit(**_OPTIONS, forceinline=True)
_sum = njit(**_OPTIONS, fastmath={"contract", "reassoc"})
_polynomial = _inlined(polynomial)


def allocate(*rows: int, points: int) -> ndarray:
    """Strips. Rows that were a power of two apart would evict each other from the cache."""
    return empty(*rows, points + -points % LANES + 16)


@operation
def read(strip: ndarray, field: ndarray, start: int, count: int) -> None:
    for c in range(len(field)):
        source = field[c, start:]
        store(strip, c, (count - 1) // LANES * LANES, repeat(0.0))  # Leftovers could be slow subnormals.
        for p in range(count):
            strip[c, p] = source[p]


@operation
def write(field: ndarray, start: int, strip: ndarray, count: int) -> None:
    for c in range(len(field)):
        target = field[c, start:]
        for p in range(count):
            target[p] = strip[c, p]


@operation
def multiply(y: ndarray, matrix: ndarray, x: ndarray, count: int, adding: bool) -> None:
    """y = M x, or y + M x. If the matrix has one column to spare, that is a bias."""
    inner, biased = len(x), matrix.shape[1] > len(x)
    for c in range(0, len(y), 2):
        d = min(c + 1, len(y) - 1)  # An odd last row is computed twice.
        bias = (matrix[c, inner], matrix[d, inner]) if biased else (np.float32(0), np.float32(0))
        for p in range(0, count, LANES):
            first, second = repeat(bias[0]), repeat(bias[1])
            if adding:
                first, second = first + load(y, c, p), second + load(y, d, p)
            for k in range(inner):
                values = load(x, k, p)
                first, second = first + matrix[c, k] * values, second + matrix[d, k] * values
            store(y, c, p, first)
            store(y, d, p, second)


@_sum
def add_outer(total: ndarray, y: ndarray, x: ndarray, count: int) -> None:
    """total += y [x^T, 1]. Each block of 4 x 2 sums stays in registers, and repeats rows at an edge."""
    last = len(y) - 1
    for a in range(0, len(y), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for j in range(0, len(x), 2):
            k = min(j + 1, len(x) - 1)
            aj = bj = cj = dj = ak = bk = ck = dk = np.float32(0)
            for p in range(count):
                ya, yb, yc, yd, xj, xk = y[a, p], y[b, p], y[c, p], y[d, p], x[j, p], x[k, p]
                aj, bj, cj, dj = aj + ya * xj, bj + yb * xj, cj + yc * xj, dj + yd * xj
                ak, bk, ck, dk = ak + ya * xk, bk + yb * xk, ck + yc * xk, dk + yd * xk
            aj, bj, cj, dj = aj + total[a, j], bj + total[b, j], cj + total[c, j], dj + total[d, j]
            ak, bk, ck, dk = ak + total[a, k], bk + total[b, k], ck + total[c, k], dk + total[d, k]
            total[a, j], total[b, j], total[c, j], total[d, j] = aj, bj, cj, dj
            total[a, k], total[b, k], total[c, k], total[d, k] = ak, bk, ck, dk
    for a in range(len(y)):
        running = np.float32(0)
        for p in range(count):
            running += y[a, p]
        total[a, len(x)] += running


@_sum
def add_dots(total: ndarray, y: ndarray, x: ndarray, count: int) -> None:
    """total[c] += y[c] . x[c]."""
    for c in range(len(total)):
        running = np.float32(0)
        for p in range(count):
            running += y[c, p] * x[c, p]
        total[c] += running


@operation
def add_gated(y: ndarray, gate: ndarray, x: ndarray, count: int) -> None:
    """y[c] += gate[c] x[c]."""
    for c in range(len(gate)):
        for p in range(0, count, LANES):
            store(y, c, p, load(y, c, p) + gate[c] * load(x, c, p))


@operation
def activate(y: ndarray, x: ndarray, count: int) -> None:
    """y = GELU(x)."""
    for c in range(len(y)):
        for p in range(0, count, LANES):
            store(y, c, p, load(x, c, p) * _rational(_PHI, load(x, c, p)))


@operation
def scale_by_slope(y: ndarray, x: ndarray, count: int) -> None:
    """y *= GELU'(x)."""
    for c in range(len(y)):
        for p in range(0, count, LANES):
            store(y, c, p, load(y, c, p) * _rational(_SLOPE, load(x, c, p)))


@_inlined
def _rational(fit: Any, x: Any) -> Any:
    limit, numerator, denominator = fit
    x = max(min(x, limit), -limit)
    return 0.5 + x * _polynomial(numerator, x * x) / _polynomial(denominator, x * x)

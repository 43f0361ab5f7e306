"""Finds where a function is zero in a box, from batches of its values alone: it may have no gradient.

Many problems are searched at once. Points are (point, problem, axis), in the unit cube. Misses are
(point, problem, target), and are NaN where the function failed.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Misses = Callable[[np.ndarray], np.ndarray]

MOST_ROUNDS = 40
AIM = 0.01  # Of the tolerance. The search goes on well past it, so that the setting has digits to spare.
FINEST = 1e-9


@dataclass
class Scan:
    """The misses on an even grid, whose `points` are (point, axis)."""

    points: np.ndarray
    misses: np.ndarray
    count: int

    @staticmethod
    def of(function: Misses, axes: int, problems: int, count: int) -> "Scan":
        points = np.array(list(itertools.product(np.linspace(0, 1, count), repeat=axes)))
        return Scan(points, function(np.repeat(points[:, None], problems, 1)), count)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the two ends of every pair of neighbours."""
        index = np.arange(len(self.points)).reshape((self.count,) * self.points.shape[1])
        lower, upper = (
            np.concatenate([np.delete(index, end, axis).ravel() for axis in range(index.ndim)])
            for end in (-1, 0)
        )
        return lower, upper


def search(function: Misses, scan: Scan, tolerance: np.ndarray, home: np.ndarray) -> np.ndarray:
    """For each problem, a point at which every miss is within its `tolerance`, or else the best that was found.

    A single target that the scan passes is bracketed, at the crossing nearest to `home`. Otherwise the search
    descends from the scan's best point.
    """

    def scaled(points: np.ndarray) -> np.ndarray:
        return function(points) / tolerance

    misses, each = scan.misses / tolerance, np.arange(len(home))
    # Among points that are as good as each other, as on a plateau, the one nearest to home.
    distance = np.linalg.norm(scan.points[:, None] - home, axis=-1)
    first = np.lexsort((distance, np.maximum(_size(misses), AIM)), axis=0)[0]
    best = _Best(scan.points[first], misses[first, each])
    crossed = np.zeros(len(home), bool)
    if misses.shape[-1] == 1:
        lower, upper = scan.edges()
        below, above = misses[lower, :, 0], misses[upper, :, 0]
        crosses = (below * above <= 0) & (below != above)
        share = np.where(crosses, below, 0) / np.where(crosses, below - above, 1)
        guess = (
            scan.points[lower, None] + share[..., None] * (scan.points[upper] - scan.points[lower])[:, None]
        )
        distance = np.where(crosses, np.linalg.norm(guess - home, axis=-1), np.inf)
        edge, crossed = distance.argmin(0), crosses.any(0)
        on_plateau = (_size(best.misses) <= AIM) & (
            np.linalg.norm(best.point - home, axis=-1) <= distance.min(0)
        )
        crossed &= ~on_plateau
        if crossed.any():
            ends = np.stack([lower[edge], upper[edge]])
            bracketed = _bracket(scaled, scan.points[ends], misses[ends, each], crossed)
            best.take(bracketed.point, bracketed.misses, crossed)
    _descend(scaled, best, 0.5 / (scan.count - 1), ~crossed)
    return best.point


@dataclass
class _Best:
    point: np.ndarray
    misses: np.ndarray

    def take(self, point: np.ndarray, misses: np.ndarray, where: np.ndarray) -> None:
        self.point = np.where(where[:, None], point, self.point)
        self.misses = np.where(where[:, None], misses, self.misses)

    def improve(self, points: np.ndarray, misses: np.ndarray, where: np.ndarray) -> np.ndarray:
        """Move to the best of the points where that gains, and say where it did."""
        pick = _size(misses).argmin(0), np.arange(len(where))
        gained = where & (_size(misses[pick]) < _size(self.misses))
        self.take(points[pick], misses[pick], gained)
        return gained


def _bracket(function: Misses, ends: np.ndarray, misses: np.ndarray, wanted: np.ndarray) -> _Best:
    """Each round cuts the bracket into quarters, and tries the secant's zero and a point to either side."""
    best, each = _Best(ends[0], misses[0]), np.arange(len(wanted))
    best.improve(ends, misses, wanted)
    beside = np.array([[-0.01], [0], [0.01]])
    for _ in range(MOST_ROUNDS):
        active = wanted & (_size(best.misses) > AIM) & (np.abs(ends[1] - ends[0]).max(-1) > FINEST)
        if not active.any():
            break
        below, above = misses[..., 0]
        secant = np.where(active, below, 0) / np.where(active & (below != above), below - above, 1)
        quarters = np.broadcast_to([[0.25], [0.5], [0.75]], (3, len(each)))
        shares = np.sort(np.concatenate([quarters, secant + beside]).clip(0, 1), axis=0)
        inside = ends[0] + shares[..., None] * (ends[1] - ends[0])
        found = function(inside)
        best.improve(inside, found, active)
        points, values = (
            np.concatenate([old[:1], new, old[1:]]) for old, new in ((ends, inside), (misses, found))
        )
        crosses = values[:-1, :, 0] * values[1:, :, 0] <= 0
        wanted = active & crosses.any(0)  # The function may have failed inside.
        pick = crosses.argmax(0) + np.array([[0], [1]])
        ends, misses = points[pick, each], values[pick, each]
    return best


def _descend(function: Misses, best: _Best, first_step: float, wanted: np.ndarray) -> None:
    """Gauss-Newton on central differences. Their points are candidates too, which finds a peak or an edge."""
    axes = best.point.shape[1]
    step, stencil = np.full(len(wanted), first_step), np.concatenate([np.eye(axes), -np.eye(axes)])
    for _ in range(MOST_ROUNDS):
        active = wanted & (_size(best.misses) > AIM) & (step > first_step * 1e-3)
        if not active.any():
            break
        start, missed = best.point, np.nan_to_num(best.misses)
        around = (start + stencil[:, None] * step[:, None]).clip(0, 1)
        found = function(around)
        widths = (around[:axes] - around[axes:]).sum(-1, keepdims=True)
        slopes = np.nan_to_num((found[:axes] - found[axes:]) / np.maximum(widths, FINEST)).transpose(1, 2, 0)
        # An axis that presses against the box stays where it is, and the others do what they can.
        uphill = np.einsum("pta,pt->pa", slopes, missed)
        held = ((start <= 0) & (uphill > 0)) | ((start >= 1) & (uphill < 0))
        newton = -np.einsum("pat,pt->pa", np.linalg.pinv(slopes * ~held[:, None], rcond=1e-6), missed)
        along = (start + np.array([1, 0.5, 0.25, 0.05])[:, None, None] * newton).clip(0, 1)
        if (along != start)[:, active].any():
            around, found = np.concatenate([around, along]), np.concatenate([found, function(along)])
        gained = best.improve(around, found, active)
        step = np.where(gained, np.minimum(step, np.abs(best.point - start).max(-1).clip(step / 2)), step / 8)


def _size(misses: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.linalg.norm(misses, axis=-1), nan=np.inf, posinf=np.inf)

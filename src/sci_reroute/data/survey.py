"""One pass over training data: where values are missing, and how large each variable is."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.errors import ReRouteError

VALUES_PER_BLOCK = 2**20


@dataclass
class Survey:
    """Of one field. `complete` and `present` say whether all, or any, of a (time, trajectory) is known."""

    complete: np.ndarray
    present: np.ndarray
    known_share: float
    low: float
    high: float
    mean: float
    std: float
    change: float  # The root mean square of the one-step change.
    fingerprint: str


def survey(trajectories: Trajectories, name: str) -> Survey:
    dims = trajectories.arrays[name].dims
    shape = (trajectories.length if TIME in dims else 1, trajectories.count if TRAJECTORY in dims else 1)
    known = np.zeros(shape, dtype=np.int32)
    digest = hashlib.sha256()
    low, high, centre = math.inf, -math.inf, None
    total = squares = change_squares = changes = 0.0
    for first, chosen, with_next in _blocks(trajectories, name, shape):
        block = with_next.numpy().reshape(*with_next.shape[:2], -1)
        with np.errstate(invalid="ignore"):  # inf is refused just below.
            change = np.diff(block, axis=0)
        block = block if first + len(block) == shape[0] else block[:-1]
        digest.update(np.ascontiguousarray(block).data)
        finite = np.isfinite(block)
        known[first : first + len(block), chosen] = finite.sum(-1)
        if not finite.all():
            if (infinite := np.argwhere(np.isinf(block))).size:
                where = trajectories.place(chosen.start + infinite[0, 1], first + infinite[0, 0])
                raise ReRouteError(f"Expected finite values of {name!r}, found inf at {where}.")
            block = block[finite]
        if not (finite := np.isfinite(change)).all():
            change = change[finite]
        if block.size:
            centre = float(block.flat[0]) if centre is None else centre  # Sums about it keep their precision.
            centred = np.subtract(block, centre, dtype=float).ravel()
            low, high = min(low, float(block.min())), max(high, float(block.max()))
            total, squares = total + centred.sum(), squares + centred @ centred
            change_squares += np.square(change, dtype=float).sum()
            changes += change.size
    if centre is None:
        raise ReRouteError(f"Expected values of {name!r}, found only NaN.")
    count, cells = int(known.sum(dtype=np.int64)), math.prod(trajectories.shape(name))
    mask = trajectories.masks.get(name)
    masked = 0 if mask is None else mask.cells.flatten(1).sum(1).numpy()
    everywhere = (trajectories.length, trajectories.count)
    return Survey(
        complete=np.broadcast_to(known == cells - masked, everywhere),
        present=np.broadcast_to(known > 0, everywhere),
        known_share=count / (known.size * cells),
        low=low,
        high=high,
        mean=float(centre + total / count),
        std=math.sqrt(max(squares / count - (total / count) ** 2, 0)),
        change=math.sqrt(change_squares / max(changes, 1)),
        fingerprint=digest.hexdigest(),
    )


def _blocks(
    trajectories: Trajectories, name: str, shape: tuple[int, int]
) -> Iterator[tuple[int, slice, Tensor]]:
    """Pieces of bounded size. Each also holds the first time of the next, for the change across the join."""
    length, count = shape
    frames = max(1, VALUES_PER_BLOCK // math.prod(trajectories.shape(name)))
    together = max(1, frames // length)
    for trajectory in range(0, count, together):
        chosen = slice(trajectory, trajectory + together)
        for first in range(0, max(length - 1, 1), frames):
            yield first, chosen, trajectories.span(name, first, first + frames + 1, chosen)

"""What may be kept of training data: aggregates, from which no row can be read.

Rows are pooled in cells of at least five, which is microaggregation (Domingo-Ferrer and Mateo-Sanz 2002), by
cuts across one axis as in Mondrian (LeFevre et al. 2006). That is k-anonymity, and not differential privacy.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

FEWEST_ROWS = 5
MOST_CELLS = 40
MOST_INPUTS_TOGETHER = 6
THINNEST_SCATTER = 0.01  # Of a standard deviation. Data on an exact line count as this thick.

Table = dict[str, np.ndarray]


@dataclass(frozen=True)
class Cells:
    """Some columns of a table, as balls in whitened coordinates z, where x = mean + z @ colouring.

    Attributes:
        centres, radii: each cell's mean z, and its rows' root mean square distance from that.
        reach: how far the furthest row lies outside the nearest ball.
    """

    labels: list[str]
    mean: list[float]
    colouring: list[list[float]]
    centres: list[list[float]]
    radii: list[float]
    reach: float

    @staticmethod
    def of(table: Table, labels: Sequence[str], runs: np.ndarray | None = None) -> "Cells | None":
        """None if a column never varies. With `runs`, each row's trajectory, a cell pools five of those."""
        rows, first = np.unique(np.stack([table[label] for label in labels], 1), axis=0, return_index=True)
        if not np.ptp(rows, axis=0).all():
            return None
        variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(rows.T)))
        colouring = (axes * np.sqrt(variances.clip(THINNEST_SCATTER**2))).T * rows.std(0)
        z = (rows - rows.mean(0)) @ np.linalg.inv(colouring)
        members = pool(rows, z, None if runs is None else runs[first])
        centres = np.array([z[each].mean(0) for each in members]).round(3)
        radii = np.array([math.sqrt(z[each].var(0).sum()) for each in members]).round(3)
        reach = round(float(_outside(z, centres, radii).max()), 3)
        mean = rows.mean(0).tolist()
        return Cells(list(labels), mean, colouring.tolist(), centres.tolist(), radii.tolist(), reach)

    @property
    def means(self) -> np.ndarray:
        """(cell, column), in the columns' own units."""
        return np.array(self.mean) + np.array(self.centres) @ np.array(self.colouring)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """From each point to the nearest ball. A thin ridge of data is as wide as it is long in z."""
        z = (points - self.mean) @ np.linalg.inv(self.colouring)
        return _outside(z, np.array(self.centres), np.array(self.radii))


def pool(rows: np.ndarray, z: np.ndarray, runs: np.ndarray | None = None) -> list[np.ndarray]:
    """The indices of each cell. The most scattered cell of distinct `rows` is cut in two, while any can be."""
    units = np.arange(len(rows)) if runs is None else runs

    def hides_rows(members: np.ndarray) -> np.ndarray:
        """For each n, whether the first n members would do as a cell."""
        first_seen = np.zeros(len(members))
        first_seen[np.unique(units[members], return_index=True)[1]] = 1
        # The mean of a column that is constant in a cell is a value of each row, so there may be only one.
        constant = np.logical_and.accumulate(rows[members] == rows[members[0]]).sum(1)
        return (first_seen.cumsum() >= FEWEST_ROWS) & (constant <= 1)

    def best_cut(members: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """Across one axis of z: the fall in the sum of squares, and the two parts."""
        best: tuple[float, list[np.ndarray]] = (0.0, [members])
        count = np.arange(1, len(members))
        for column in z.T if len(members) >= 2 * FEWEST_ROWS else ():
            order = members[np.argsort(column[members], kind="stable")]
            sums = (z[order] - z[order].mean(0)).cumsum(0)[:-1]
            gains = np.square(sums).sum(1) * len(order) / (count * count[::-1])
            gains *= hides_rows(order)[:-1] & hides_rows(order[::-1])[-2::-1]
            if gains.max() > best[0]:
                best = (gains.max(), np.split(order, [gains.argmax() + 1]))
        return best

    cuts = [best_cut(np.arange(len(rows)))]
    while len(cuts) < MOST_CELLS and max(gain for gain, _ in cuts) > 0:
        cuts.sort(key=itemgetter(0))
        cuts += map(best_cut, cuts.pop()[1])
    return [np.concatenate(parts) for _, parts in cuts]


def cells_about(
    own: Sequence[str],
    table: Table,
    drivers: Collection[str],
    entanglement: Mapping[str, Any],
    runs: Table | None = None,
) -> list[Cells]:
    """A driver with each proxy, with the inputs that predict it only together, with another driver, and alone.

    Args:
        own: the driver's columns of `table`.
        drivers: the columns of all drivers, which a query gives at every step.
        runs: each row's trajectory, under each column that is fixed through a trajectory.
    """
    others, runs = [label for label in table if label not in own], runs or {}
    given = [label for label in others if label in drivers]
    proxies = {label: share for label, share in entanglement["proxies"].items() if label in table}
    subsets: list[tuple[str, ...]] = [(label,) for label in proxies]
    if entanglement["explained"] > max([0.5, *proxies.values()]) + 0.05:
        subsets += [tuple(labels[:MOST_INPUTS_TOGETHER]) for labels in (given, others) if len(labels) > 1]
    subsets += [tuple((given or others)[:1]), ()]
    found = []
    for subset in dict.fromkeys(subsets) if own else ():
        labels = [own[0], *subset]
        found.append(Cells.of(table, labels, next((runs[label] for label in labels if label in runs), None)))
    return [cells for cells in found if cells]


def rounded_range(low: float, high: float, shared: Collection[float] = ()) -> list[float]:
    """Each end is one row's value, so unless it is `shared` it moves outward, by up to 2% of the width.

    It keeps its sign and its size, since a dose may span many powers of ten.
    """

    def beyond(end: float, direction: int) -> float:
        most = min((high - low) / 50, abs(end) / 5)
        if end in shared or not most > 0:
            return end
        digits = -math.floor(math.log10(most))
        return round(
            direction * (math.floor(direction * end * 10.0**digits + 1e-3) + 1) / 10.0**digits, digits
        )

    return [min(low, beyond(low, -1)), max(high, beyond(high, 1))]


def _outside(z: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return (cdist(z, centres) - radii).min(1).clip(0)

"""How far a query lies from the training data, with each driver taken together with its proxies."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from sci_reroute.data.forcing import Forcing
from sci_reroute.trust.sampling import Table, describe, evenly, spread_label

MOST_STEPS, MOST_ARMS, MOST_TRAJECTORIES = 12, 16, 32
THINNEST_SCATTER = 0.01  # Of a standard deviation. Data on an exact line count as this thick.
NEAR, FAR = 0.75, 2.0  # Bounds on the distance that counts as apart, whatever the gaps in the data.
MOST_POINTS_DRAWN = 128


def query_points(forcing: Forcing) -> Table:
    """Each input over a sample of (step, arm, trajectory). The state is known only where the query starts."""
    steps = (forcing.start + evenly(forcing.steps - forcing.start, MOST_STEPS)).tolist()
    runs = evenly(forcing.trajectories.count, MOST_TRAJECTORIES)
    table: Table = {}
    for feed in forcing.feeds:
        parts = [describe(feed.name, forcing.read(feed, step, step + 1), leading=3) for step in steps]
        for label in parts[0]:
            values = np.concatenate([part[label] for part in parts])
            table[label] = values[:, :, runs] if values.shape[2] > 1 else values
    arms = [evenly(forcing.arms, MOST_ARMS)]
    for values in table.values():  # A sweep's worst case is at an end.
        sizes = np.nan_to_num(values[:, 1:]).sum((0, 2))
        arms += [1 + np.array([sizes.argmin(), sizes.argmax()])] if len(sizes) else []
    for name in forcing.model.state if forcing.start == 0 else ():
        for label, values in describe(name, forcing.initial[name][runs]).items():
            if label not in table:
                table[label] = np.full((len(steps), 1, len(runs)), np.nan)
                table[label][0, 0] = values
    kept = np.unique(np.concatenate(arms))
    shape = (len(steps), forcing.arms, len(runs))
    return {label: np.broadcast_to(values, shape)[:, kept] for label, values in table.items()}


def joint_distance(name: str, query: Table, summary: dict[str, Any]) -> tuple[float | None, list[str]]:
    """The worst distance to the nearest training point, and the conditions that the query is apart from."""
    points, own = summary["points"], _own_label(name, query, summary)
    found = summary["entanglement"].get(name)
    if own is None or found is None:
        return None, []
    proxies = [label for label in found["proxies"] if label in points and label in query]
    subsets = [[label] for label in proxies]
    if found["explained"] > max([0.5, *found["proxies"].values()]) + 0.05:  # They predict it only together.
        others = [label for label in points if label in query and label not in (name, spread_label(name))]
        throughout = [label for label in others if np.isfinite(query[label][-1]).any()]
        subsets += [labels[:6] for labels in (throughout, others) if len(labels) > 1]
    worst: float | None = None
    apart: list[str] = []
    for subset in subsets:
        distances, limit = _distances([own, *subset], points, query)
        asked, factual = distances[:, 1:] if distances.shape[1] > 1 else distances, distances[:, :1]
        if np.isfinite(asked).any():
            worst = max(worst or 0.0, float(np.nanmax(asked)))
            # Some factual points are far from the kept sample by chance, above all the starting states.
            at_start_only = np.isnan(distances[-1]).all()
            allowed = limit + factual if at_start_only else np.clip(factual + NEAR, limit, 2 * limit)
            if (asked > allowed).any() and (len(subset) == 1 or not apart):
                apart += subset
    return worst, apart


def picture(name: str, query: Table, summary: dict[str, Any]) -> dict[str, Any] | None:
    """The training data and the query, as points of the driver against its closest companion."""
    points, own = summary["points"], _own_label(name, query, summary)
    if own is None:
        return None
    proxies = summary["entanglement"].get(name, {}).get("proxies", {})
    others = [label for label in (*proxies, *points) if label in points and label in query]
    others = [
        label
        for label in others
        if label not in (name, spread_label(name)) and np.isfinite(query[label]).any()
    ]
    against = others[0] if others else own
    asked = np.stack([query[against], query[own]], axis=-1)[:, -max(1, query[own].shape[1] - 1) :].reshape(
        -1, 2
    )
    asked = np.unique(asked[np.isfinite(asked).all(1)], axis=0)
    return {
        "label": own,
        "against": against,
        "training": [points[against], points[own]],
        "query": asked[evenly(len(asked), MOST_POINTS_DRAWN)].T.tolist(),
    }


def _own_label(name: str, query: Table, summary: dict[str, Any]) -> str | None:
    return next(
        (label for label in (name, spread_label(name)) if label in summary["points"] and label in query), None
    )


def _distances(labels: list[str], points: dict[str, list[float]], query: Table) -> tuple[np.ndarray, float]:
    """Distances in which a thin ridge of data is as wide as it is long, and the largest that is usual there."""
    training = np.unique(np.array([points[label] for label in labels]).T, axis=0)
    asked = np.stack([query[label] for label in labels], axis=-1)
    distances, known = np.full(asked.shape[:-1], np.nan), np.isfinite(asked).all(-1)
    if not np.ptp(training, axis=0).all():
        return distances, FAR
    variances, axes = np.linalg.eigh(np.corrcoef(training.T))
    whiten = axes / np.sqrt(variances.clip(THINNEST_SCATTER**2)) / training.std(0)[:, None]
    tree = KDTree(training @ whiten)
    distances[known] = tree.query(asked[known] @ whiten)[0]
    gaps = tree.query(training @ whiten, k=2)[0][:, 1]
    return distances, float(np.clip(1.2 * gaps.max(), NEAR, FAR * (len(labels) / 2) ** 0.5))

"""How far a query lies from the training data, with each driver taken together with its proxies.

This is positivity, or overlap (D'Amour et al. 2021): a value may be common, yet never occur with these others.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from sci_reroute.data.aggregates import Cells, Table, pool
from sci_reroute.data.forcing import Forcing
from sci_reroute.trust.polynomials import standardise
from sci_reroute.trust.sampling import describe, evenly

MOST_STEPS, MOST_ARMS, MOST_TRAJECTORIES = 12, 16, 32
FEWEST_POINTS = 128  # Where there are few runs, and steps are quick to read.
NEAR, FAR = 0.75, 2.0  # Bounds on the distance that counts as apart, whatever the gaps in the data.


def query_points(forcing: Forcing) -> Table:
    """Each input over a sample of (step, arm, trajectory). The state is known only where the query starts."""
    runs = evenly(forcing.trajectories.count, MOST_TRAJECTORIES)
    most = MOST_STEPS if forcing.trajectories.space else max(MOST_STEPS, FEWEST_POINTS // len(runs))
    steps = (forcing.start + evenly(forcing.steps - forcing.start, most)).tolist()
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
    """The worst Mahalanobis distance to the nearest cell of data, and the conditions that the query is apart from."""
    worst: float | None = None
    apart: list[str] = []
    for cells in _cells_for(name, query, summary):
        subset = cells.labels[1:]
        if len(subset) < 2 and not set(subset) & summary["entanglement"][name]["proxies"].keys():
            continue
        points = np.stack([query[label] for label in cells.labels], axis=-1)
        distances, known = np.full(points.shape[:-1], np.nan), np.isfinite(points).all(-1)
        distances[known] = cells.distances(points[known])
        limit = np.clip(1.2 * cells.reach, NEAR, FAR * (len(cells.labels) / 2) ** 0.5)
        asked, factual = distances[:, 1:] if len(distances[0]) > 1 else distances, distances[:, :1]
        if np.isfinite(asked).any():
            worst = max(worst or 0.0, float(np.nanmax(asked)))
            # Some factual points are far from the kept sample by chance, above all the starting states.
            at_start_only = np.isnan(distances[-1]).all()
            allowed = limit + factual if at_start_only else np.clip(factual + NEAR, limit, 2 * limit)
            if (asked > allowed).any() and (len(subset) == 1 or not apart):
                apart += subset
    return worst, apart


def picture(name: str, query: Table, summary: dict[str, Any]) -> dict[str, Any] | None:
    """The training data's cells and the query, for the driver and its closest companion.

    A query is often made of the training data, so its points are pooled too.
    """
    drawn = [each for each in _cells_for(name, query, summary) if len(each.labels) < 3]
    if not drawn:
        return None
    # A state is known only where the query starts, which would show little of a scenario.
    cells = min(drawn, key=lambda each: (len(each.labels) == 1, np.isnan(query[each.labels[-1]][-1]).all()))
    points = np.stack([query[label] for label in cells.labels], axis=-1)
    means = []
    for arm in points.swapaxes(0, 1)[-max(1, points.shape[1] - 1) :]:
        rows = np.unique(arm[np.isfinite(arm).all(-1)], axis=0)
        means += [rows[members].mean(0) for members in pool(rows, standardise(rows))] if len(rows) else []
    return {"cells": asdict(cells), "query": np.array(means).tolist()}


def _cells_for(name: str, query: Table, summary: dict[str, Any]) -> list[Cells]:
    """Those whose inputs the query gives."""
    return [
        Cells(**saved)
        for saved in summary["cells"].get(name, ())
        if all(label in query and np.isfinite(query[label]).any() for label in saved["labels"])
    ]

"""What is kept of the training data, to judge later queries by. Its size does not grow with the data."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.trust.entanglement import entanglement
from sci_reroute.trust.sampling import Sample, describe, evenly

MOST_LEVELS = 1024
MOST_POINTS = 256
MOST_LABELS = 24
MOST_VALUES_DESCRIBED = 2**24
MOST_DRIVERS_DESCRIBED = 32


def summarise(sample: Sample) -> dict[str, Any]:
    """Ranges and levels from all the data; the joint points and entanglement from the sample."""
    model, windows = sample.model, sample.windows
    drivers = list(dict.fromkeys((*getattr(model, "rerouted", ()), *model.drivers, *model.prescribed)))
    tangles = {name: entanglement(sample, name) for name in drivers[:MOST_DRIVERS_DESCRIBED]}
    levels, distinct = {}, {}
    sizes: dict[str, list[float]] = {}
    for name in drivers:
        if math.prod(windows.data.shape(name)) == 1:
            levels[name], distinct[name] = _levels(windows.data, name)
        else:
            sizes |= _sizes(windows.data, name)
    wanted = []
    for name, found in tangles.items():
        wanted += [*(label for label in sample.table if sample.variable[label] == name), *found.proxies]
    labels = list(dict.fromkeys([*wanted, *sample.table]))[:MOST_LABELS]
    # A query begins at a starting state, so those are kept on purpose.
    starts = sample.firsts[evenly(len(sample.firsts), MOST_POINTS // 4)]
    others = np.random.default_rng(0).permutation(len(sample))[: MOST_POINTS - len(starts)]
    rows, everywhere = np.union1d(starts, others), (windows.data.length, windows.data.count)
    return {
        "trajectories": windows.data.count,
        "times": windows.data.length,
        # Those whose range comes from a sample of the times.
        "sampled": [name for name, found in windows.surveys.items() if found.complete.shape != everywhere],
        "ranges": {
            name: [windows.surveys[name].low, windows.surveys[name].high] for name in (*model.state, *drivers)
        },
        "levels": levels,
        "distinct": distinct,
        "sizes": sizes,
        "points": {label: [float(f"{value:.7g}") for value in sample.table[label][rows]] for label in labels},
        "entanglement": {name: asdict(found) for name, found in tangles.items()},
    }


def _levels(data: Trajectories, name: str) -> tuple[list[float], int]:
    """A driver's values, and how many there are. Of too many, the ends and the commonest are kept."""
    values = data.span(name, 0, data.length).numpy()
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    priority = counts.astype(float)
    priority[evenly(len(levels), MOST_LEVELS // 2)] += 0.5
    priority[[0, -1]] = np.inf
    return levels[np.sort(np.argsort(-priority, kind="stable")[:MOST_LEVELS])].tolist(), len(levels)


def _sizes(data: Trajectories, name: str) -> dict[str, list[float]]:
    """The ranges of a field's mean and spread over space, at as many times and runs as are quick to read."""
    sizes = data.arrays[name].sizes
    frames = max(16, MOST_VALUES_DESCRIBED // math.prod(data.shape(name)))
    runs = min(sizes.get(TRAJECTORY, 1), frames)
    length = sizes.get(TIME, 1)
    whole = length * runs <= frames
    spans = [(0, length)] if whole else [(time, time + 1) for time in evenly(length, min(frames // runs, 64))]
    parts = [describe(name, data.span(name, start, stop, slice(runs)), leading=2) for start, stop in spans]
    found = {label: np.concatenate([part[label].ravel() for part in parts]) for label in parts[0]}
    return {
        label: [float(np.nanmin(values)), float(np.nanmax(values))]
        for label, values in found.items()
        if np.isfinite(values).any()
    }

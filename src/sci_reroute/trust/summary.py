"""What is kept of the training data, to judge later queries by. It holds no row, and does not grow with them."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from sci_reroute.data.aggregates import FEWEST_ROWS, cells_about, rounded_range
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.trust.entanglement import entanglement
from sci_reroute.trust.sampling import Sample, describe, evenly

MOST_LEVELS = 1024
MOST_VALUES_DESCRIBED = 2**24
MOST_DRIVERS_DESCRIBED = 32


def summarise(sample: Sample) -> dict[str, Any]:
    """Ranges and levels from all the data; the joint cells and entanglement from the sample."""
    model, windows = sample.model, sample.windows
    drivers = list(dict.fromkeys((*model.rerouted, *model.drivers, *model.prescribed)))
    tangles = {name: asdict(entanglement(sample, name)) for name in drivers[:MOST_DRIVERS_DESCRIBED]}
    levels: dict[str, list[float]] = {}
    distinct: dict[str, int] = {}
    sizes: dict[str, list[float]] = {}
    for name in drivers:
        if math.prod(windows.data.shape(name)) == 1:
            levels[name], distinct[name] = _shared_levels(windows.data, name, by_run=name != drivers[0])
        else:
            sizes |= _sizes(windows.data, name)
    given = {label for label, name in sample.variable.items() if name in drivers}
    runs = {label: sample.trajectory for label, values in sample.table.items() if sample.steady(values)}
    cells = {}
    for name, found in tangles.items():
        own = [label for label in sample.table if sample.variable[label] == name]
        cells[name] = [asdict(each) for each in cells_about(own, sample.table, given, found, runs)]
    everywhere = (windows.data.length, windows.data.count)
    return {
        "trajectories": windows.data.count,
        "times": windows.data.length,
        # Those whose range comes from a sample of the times.
        "sampled": [name for name, found in windows.surveys.items() if found.complete.shape != everywhere],
        "ranges": {
            name: rounded_range(windows.surveys[name].low, windows.surveys[name].high, levels.get(name, ()))
            for name in (*model.state, *drivers)
        },
        "levels": levels,
        "distinct": distinct,
        "sizes": sizes,
        "cells": cells,
        "entanglement": tangles,
    }


def _shared_levels(data: Trajectories, name: str, by_run: bool) -> tuple[list[float], int]:
    """The values that five rows share, and how many distinct ones there are. Of too many, the commonest.

    A run's settings repeat in all its rows. So that two of them are not kept, with `by_run` they count once.
    """
    values = data.span(name, 0, data.length).numpy()
    values = np.broadcast_to(values.reshape(values.shape[:2]), (data.length, data.count))
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    if by_run and np.array_equal(lowest, highest, equal_nan=True):
        values = lowest
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    shared = np.flatnonzero((counts >= FEWEST_ROWS) | (len(levels) == 1))
    kept = np.sort(shared[np.argsort(-counts[shared], kind="stable")[:MOST_LEVELS]])
    return levels[kept].tolist(), len(levels)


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

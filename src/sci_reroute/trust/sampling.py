"""A bounded sample of factual steps, in unbroken stretches, and in groups that are nearly independent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.aggregates import Table
from sci_reroute.data.survey import survey
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.data.windows import Windows

MOST_FOLDS = 20
FEWEST_GROUPS = 10
STRETCHES = 64
SHORTEST_STRETCH = 4
VALUES_PER_READ = 2**20
MOST_VALUES_SURVEYED = 2**22


def spread_label(name: str) -> str:
    return f"the spread of {name}"


def describe(name: str, values: Tensor, leading: int = 1) -> Table:
    """A field as numbers: its mean over space and, if it varies there, its spread about that mean."""
    cells = values.reshape(*values.shape[:leading], -1).double()
    mean = cells.nanmean(-1)
    if cells.shape[-1] == 1:
        return {name: mean.numpy()}
    spread = (cells - mean[..., None]).square().nanmean(-1).sqrt()
    return {name: mean.numpy(), spread_label(name): spread.numpy()}


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` indices below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


@dataclass
class Sample:
    """One-step windows, in order of trajectory and time. `stretch` numbers the run that each belongs to.

    `source` is all the windows that these were drawn from.
    """

    windows: Windows
    stretch: np.ndarray
    source: Windows

    def __post_init__(self) -> None:
        self.model = self.windows.model
        self.trajectory, self.time = self.windows.trajectory.numpy(), self.windows.time.numpy()
        self.table: Table = {}  # Each input that varies from window to window, as `describe` gives it.
        self.cells: Table = {}  # Each input at one random cell of each window.
        self.variable: dict[str, str] = {}  # The input behind each label of the table.
        self._describe_inputs()

    def __len__(self) -> int:
        return len(self.windows)

    def earlier(self, lag: int) -> np.ndarray:
        """For each window, the one `lag` steps before it in its stretch, or -1."""
        index = np.arange(len(self)) - lag
        source = index.clip(0)
        found = (index >= 0) & (self.stretch[source] == self.stretch) & (self.time[source] == self.time - lag)
        return np.where(found, index, -1)

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first window of each trajectory."""
        return np.unique(self.trajectory, return_index=True)[1]

    def steady(self, values: np.ndarray) -> bool:
        """Whether `values` differ between trajectories alone."""
        first = self.firsts[np.searchsorted(self.firsts, np.arange(len(self)), "right") - 1]
        return bool(np.abs(values - values[first]).max() <= 1e-4 * values.std())

    @cached_property
    def group(self) -> np.ndarray:
        """Whole trajectories, or blocks of time where those are few. Runs at one setting stay together."""
        if len(self.firsts) < FEWEST_GROUPS:
            return np.arange(len(self)) * min(MOST_FOLDS, len(self)) // len(self)
        drivers = [self.table[label] for label in self.table if self.variable[label] in self.model.drivers]
        if drivers and all(map(self.steady, drivers)):
            setting = np.unique(np.stack(drivers, 1), axis=0, return_inverse=True)[1].ravel()
            if setting.max() + 1 >= FEWEST_GROUPS:
                return setting
        return np.unique(self.trajectory, return_inverse=True)[1]

    @property
    def fold(self) -> np.ndarray:
        return self.group % MOST_FOLDS

    def _describe_inputs(self) -> None:
        data, parts, cells = self.windows.data, [], []
        rng = np.random.default_rng(0)
        for fields in self._read_inputs():
            rows = len(next(iter(fields.values())))
            where = (np.arange(rows), *(rng.integers(size, size=rows) for size in data.grid))
            parts.append({name: describe(name, values) for name, values in fields.items()})
            cells.append({name: x.expand(rows, *data.grid)[where].double() for name, x in fields.items()})
        for name, labels in parts[0].items():
            found = self.windows.surveys[name]
            self.cells[name] = np.nan_to_num(
                torch.cat([part[name] for part in cells]).numpy(), nan=found.mean
            )
            for label in labels:
                values = np.nan_to_num(np.concatenate([part[name][label] for part in parts]), nan=found.mean)
                # A conserved mean still moves by rounding, which is no information.
                if values.std() > 1e-4 * found.std and np.ptp(values) > 0:
                    self.table[label], self.variable[label] = values, name

    def _read_inputs(self) -> Iterator[Fields]:
        model, data = self.model, self.windows.data
        names = dict.fromkeys((*model.inputs, *model.prescribed))
        rows = max(1, VALUES_PER_READ // (len(names) * math.prod(data.grid)))
        for runs, times in zip(
            self.windows.trajectory.split(rows), self.windows.time.split(rows), strict=True
        ):
            later = (times + 1).clamp(max=data.length - 1)
            yield {
                name: data.windows(name, runs, later if name in model.next_step else times, 1)[0]
                for name in names
            }


def draw_sample(windows: Windows, most: int) -> Sample:
    """At most `most` of the windows' first steps. Measurement errors cancel along a stretch of them."""
    trajectory, time = windows.trajectory.numpy(), windows.time.numpy()
    begins = np.append(True, (np.diff(trajectory) != 0) | (np.diff(time) != 1))
    kept = np.arange(len(time))
    if len(time) > most:
        length = max(most // STRETCHES, SHORTEST_STRETCH + windows.model.history - 1)
        begins |= (kept - np.maximum.accumulate(kept * begins)) % length == 0
        stretch = np.cumsum(begins) - 1
        # One from each equal part of the data, so that no setting of the drivers is missed by chance.
        count = max(1, int((stretch[-1] + 1) * most / len(time)))
        places = (np.arange(count) + np.random.default_rng(0).random(count)) * (stretch[-1] + 1) / count
        kept = np.flatnonzero(np.isin(stretch, places.astype(int)))[:most]
    chosen = torch.from_numpy(kept)
    steps = Windows(
        windows.model, windows.data, windows.surveys, 1, windows.trajectory[chosen], windows.time[chosen]
    )
    return Sample(steps, np.cumsum(begins[kept]) - 1, windows)


def sample_size(data: Trajectories, work: int | None = None) -> int:
    """How many windows to examine: a small share of `work`, the number of steps that training takes."""
    cells = math.prod(data.grid)
    most = min(max(512, 8192 // cells), max(32, 2**22 // cells))
    fewest = max(32, min(most // 4, 2**17 // cells))
    return most if work is None else int(np.clip(work // (32 if data.space else 16), fewest, most))


def spaced_windows(model: Emulator, data: Trajectories, most: int) -> Windows:
    """Stretches of windows spread through the data, without the full pass that `find_windows` makes.

    A large variable is surveyed at those times alone, so only the small ones show where a short run ends.
    """
    origin = model.origin
    starts = max(1, data.length - origin - model.lead)
    length = min(starts, most, SHORTEST_STRETCH + origin)
    surveys = {
        name: survey(data, name) for name, array in data.arrays.items() if array.size <= MOST_VALUES_SURVEYED
    }
    known = np.ones((data.length, data.count), dtype=bool)
    for name in surveys.keys() & model.inputs:
        known &= surveys[name].present
    usable = known[origin : origin + starts // length * length].reshape(-1, length, data.count).all(1).T
    run, piece = np.nonzero(usable if usable.any() else ~usable)
    chosen = evenly(len(run), most // length)
    run, first = run[chosen], origin + piece[chosen] * length
    for name in [name for name in data.arrays if name not in surveys]:
        pairs = [
            data.arrays[name].variable.isel(
                {TRAJECTORY: each, TIME: slice(time, time + 2)}, missing_dims="ignore"
            )
            for each, time in zip(run, first, strict=True)
        ]
        part = xr.Dataset({name: xr.Variable.concat(pairs, TRAJECTORY)})
        surveys[name] = survey(Trajectories(part, [name]), name)
    times = (first[:, None] + np.arange(length)).ravel()
    return Windows(model, data, surveys, 1, torch.from_numpy(run.repeat(length)), torch.from_numpy(times))

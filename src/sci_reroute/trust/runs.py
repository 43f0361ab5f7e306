"""Small data with no space axes, held in memory as runs from a measured start, in folds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from sci_reroute.core.fields import past_of
from sci_reroute.data.windows import Windows
from sci_reroute.trust.sampling import evenly

FOLDS = 10
LONGEST_RUN = 200

Arrays = dict[str, np.ndarray]


class Runs:
    """Each row is one step, in order of trajectory and time.

    A fold holds whole trajectories. Those with the same drivers are one experiment, however many they are, and
    share a fold. With fewer than FOLDS experiments a fold is a block of time, and runs start afresh in each.

    Attributes:
        fields: every input of the step, by row. Where a state was not measured, it is interpolated.
        keys: the states at each lag, the latest first. These are what a run feeds back.
        measured: (row, state), with NaN where it was not measured.
        targets: (row, output), likewise.
        index: (step, run), the row of each step. A run that has ended repeats its last, and is not `going`.
        fold: of each run.
        experiments: how many different series of drivers the data hold.
        places: each row's index among all trajectories and times.
        held_out: whether each row belongs to the validation data.
    """

    def __init__(self, windows: Windows, held_out: Windows | None, seed: int, most_rows: int) -> None:
        model = windows.model
        self.outputs = windows.targets
        self.keys = [model.lags_of(name)[lag] for lag in range(model.history) for name in model.state]
        trajectory, time = windows.trajectory.numpy(), windows.time.numpy()
        broken = np.append(True, (np.diff(trajectory) != 0) | (np.diff(time) > windows.horizon))
        broken |= not model.state
        stretch = np.cumsum(broken) - 1
        # Each window stands for the steps up to the next one.
        steps = np.where(np.append(broken[1:], True), windows.horizon, np.diff(time, append=0))
        broken |= np.diff((time - time[broken][stretch]) // LONGEST_RUN, prepend=0) != 0
        stretch = np.cumsum(broken) - 1
        count = max(1, int((stretch[-1] + 1) * most_rows / steps.sum()))
        kept = np.flatnonzero(np.isin(stretch, evenly(stretch[-1] + 1, count)))
        window = kept.repeat(steps[kept])
        later = np.arange(len(window)) - np.searchsorted(window, window)
        trajectory, time, stretch = trajectory[window], time[window] + later, stretch[window]

        rows = replace(
            windows, horizon=1, trajectory=torch.from_numpy(trajectory), time=torch.from_numpy(time)
        )
        batch = rows.batch(slice(None))
        self.fields = {key: values.double().numpy().copy() for key, values in batch.first_inputs().items()}
        self.targets = np.stack([batch.targets[name][0].double().numpy() for name in self.outputs], 1)
        self.measured = self.stacked(self.fields)[:, : len(model.state)]
        self.drivers = {
            name: [key for key in (*model.lags_of(name), past_of(name)) if key in self.fields]
            for name in model.drivers
        }
        for values in self.fields.values():
            for column in values.reshape(len(values), -1).T:
                if (missing := np.isnan(column)).any():
                    column[missing] = np.interp(
                        np.flatnonzero(missing), np.flatnonzero(~missing), column[~missing]
                    )

        fold = self._folds(stretch, time, later == 0, bool(model.state), seed)
        first = np.flatnonzero((np.diff(stretch, prepend=-1) != 0) | (np.diff(fold, prepend=-1) != 0))
        lengths = np.diff(first, append=len(fold))
        self.fold = np.unique(fold[first], return_inverse=True)[1]
        self.going = np.arange(lengths.max())[:, None] < lengths
        self.index = first + np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
        self.longest = int(np.unique(stretch, return_counts=True)[1].max())
        self.places = trajectory * windows.data.length + time
        self.held_out = np.zeros(len(fold), bool)
        if held_out is not None and held_out.data is windows.data:
            places = held_out.trajectory * windows.data.length + held_out.time
            self.held_out = np.isin(self.places - later, places.numpy())

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    def stacked(self, fields: Arrays) -> np.ndarray:
        """(row, key) values of what is fed back."""
        return np.stack([fields[key] for key in self.keys] or [np.zeros(len(self))], 1)[:, : len(self.keys)]

    def free_run(
        self, step: Callable[[Arrays], np.ndarray], index: np.ndarray, drivers: dict[str, np.ndarray]
    ) -> np.ndarray:
        """(step, run, output) predictions from the first of the rows `index`. `drivers` has each one's own rows."""
        rows = {key: own for name, own in drivers.items() for key in self.drivers[name]}
        fed = {key: values[rows.get(key, index)] for key, values in self.fields.items()}
        state, states = [fed[key][0] for key in self.keys], self.keys[: self.measured.shape[1]]
        predicted = []
        for time in range(len(index)):
            fields = {key: values[time] for key, values in fed.items()}
            predicted.append(step(fields | dict(zip(self.keys, state, strict=True))))
            state = [*(predicted[-1][:, self.outputs.index(name)] for name in states), *state][: len(state)]
        return np.stack(predicted)

    def _folds(
        self, stretch: np.ndarray, time: np.ndarray, starts: np.ndarray, dynamic: bool, seed: int
    ) -> np.ndarray:
        """Of each row. They depend on the drivers' values and not on the order of the trajectories."""
        first = np.flatnonzero(np.diff(stretch, prepend=-1))
        drivers = np.stack([self.fields[name] for name in self.drivers] or [stretch], 1)
        settings, experiment = np.unique(np.add.reduceat(drivers, first), axis=0, return_inverse=True)
        self.experiments = len(settings)
        if len(settings) >= FOLDS or not dynamic:
            shuffled = np.random.default_rng(seed).permutation(len(settings)) % FOLDS
            return shuffled[experiment.ravel()].repeat(np.diff(first, append=len(stretch)))
        block = (time - time.min()) * FOLDS // (np.ptp(time) + 1)
        return block[np.maximum.accumulate(np.arange(len(time)) * starts)]


def finite_runs(
    windows: Windows, held_out: Windows | None, seed: int, most_rows: int, device: torch.device
) -> Runs | None:
    """Without the windows in which the pathway is not finite, as at a reading outside its formula's domain."""
    while len(windows):
        runs = Runs(windows, held_out, seed, most_rows)
        fields = {
            key: torch.from_numpy(values).to(device, windows.dtype) for key, values in runs.fields.items()
        }
        total = sum(windows.model.pathway_at(fields).values(), torch.zeros(len(runs), device=device))
        if not len(bad := runs.places[~total.isfinite().cpu().numpy()]):
            return runs
        starts = (windows.trajectory * windows.data.length + windows.time).numpy()
        windows = windows.select(
            torch.from_numpy(~np.isin(starts, bad[:, None] - np.arange(windows.horizon)))
        )
    return None

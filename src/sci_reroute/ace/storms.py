"""Tracks the cyclones of every arm while a what-if runs."""

from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute.ace.results import STORMS, TRACKS
from sci_reroute.climate.cyclones import Tracker, stitch, write_tracks
from sci_reroute.data.trajectories import TIME, TRAJECTORY


class StormWatch:
    """An observer of one rank's rollout. What it has found is kept in a file beside that rank's results."""

    def __init__(self, given: xr.Dataset, model: str, results: Path) -> None:
        self.model, self.path = model, results.with_suffix(STORMS)
        self.end = given[TIME].values[-1]
        self.tracker = Tracker(surface=given.isel({TRAJECTORY: 0, TIME: 0}, drop=True))

    def __call__(self, arms: dict[str, xr.Dataset]) -> None:
        for arm, chunk in arms.items():
            times = chunk[TIME].values
            if times.dtype.kind != "m":
                self.tracker.feed(chunk.drop_vars("init_time"), model=self.model, arm=arm)
                continue
            for index, start in enumerate(chunk["init_time"].values):
                dates = np.array([start + lead for lead in times.astype("timedelta64[s]").tolist()])
                one = chunk.isel({TRAJECTORY: [index]}).drop_vars("init_time").assign_coords({TIME: dates})
                self.tracker.feed(one, model=self.model, arm=arm)
        if times[-1] == self.end:  # Before the results are marked complete, so that a kill loses nothing.
            self.state()

    def state(self) -> None:
        self.tracker.save(self.path)

    def restore(self, state: None) -> None:
        self.tracker.restore(self.path)


def write_all_tracks(folder: Path) -> None:
    candidates = []
    for path in sorted(folder.glob(f"*{STORMS}")):
        tracker = Tracker()
        tracker.restore(path)
        candidates += tracker.candidates()
    write_tracks(stitch(candidates), folder / TRACKS)

"""Scores a what-if's time means against runs that are known."""

from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace import hub
from sci_reroute.ace.grid import LAT, LON, Grid, find_axis
from sci_reroute.ace.results import TIME_MEANS
from sci_reroute.climate.scores import ClimateError, aggregate_error, time_mean
from sci_reroute.data.files import open_dataset, open_trajectories
from sci_reroute.data.time.calendars import as_dates, parse_date, require_same_calendar
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.errors import ReRouteError


def score(
    results: str | PathLike[str],
    truth: Any,
    *,
    run: str | None = None,
    variables: Sequence[str] | None = None,
) -> dict[str, ClimateError]:
    """The aggregate climate error of each model in a what-if's folder, over the same times of the truth.

    Args:
        truth: a run, or a list of runs. Each start is scored against the one that covers it and begins last.
        run: "factual" or a scenario. By default the scenario, if there is one.
        variables: by default, all that the what-if kept.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> answers = rr.ace.what_if(model, "era5/", "factual/", starts="1940-01-01", steps=4,
        ...                          variables=["TMP2m"], report=False)
        >>> rr.ace.score("factual/", truth="era5/")["baseline"].member_wise > 0
        True
    """
    path = Path(results) / TIME_MEANS
    if not path.is_file():
        raise ReRouteError(f"Expected the {TIME_MEANS} of a finished what-if in {results}, found none.")
    with open_dataset(path) as means:
        chosen = means.sel(run=_choose_run(means["run"].values.tolist(), run))
        names = [str(name) for name in means.data_vars] if not variables else list(variables)
        if unknown := [name for name in names if name not in means.data_vars]:
            raise ReRouteError(f"Expected variables that the what-if kept, found {unknown}.")
        step = timedelta(seconds=float(means.attrs["step_seconds"]))
        spin_up = int(means.attrs.get("spin_up_steps", 0))
        lat, lon, none = means[LAT].values, means[LON].values, np.array([])
        grid = Grid((len(lat), len(lon)), lat, lon, none, none, none, step)
        runs = [
            _open_truth(each, grid, names) for each in (truth if isinstance(truth, list | tuple) else [truth])
        ]
        windows = [
            _window(runs, start, step, int(means.attrs["steps"])).isel({TIME: slice(spin_up, None)})
            for start in as_dates(means["init_time"].values)
        ]
        known = xr.Dataset(
            {name: xr.concat([_known_mean(each[name]) for each in windows], TRAJECTORY) for name in names}
        )
        stds = {name: float(means[name].attrs["normalisation_std"]) for name in names}
        return {
            str(model): aggregate_error(chosen.sel(model=model), known, stds)
            for model in means["model"].values
        }


def _known_mean(values: xr.DataArray) -> xr.DataArray:
    """A tendency has no value at the first time of a run."""
    undefined = values.sizes[TIME] > 1 and bool(values.isel({TIME: 0}).isnull().all())
    return time_mean(values.isel({TIME: slice(int(undefined), None)}))


def _choose_run(runs: list[str], run: str | None) -> str:
    if run is None and len(runs) <= 2:
        return runs[-1]
    if run is None or run not in runs:
        raise ReRouteError(f"Expected --run to be one of {runs}, found {run!r}.")
    return run


def _open_truth(source: Any, grid: Grid, names: list[str]) -> xr.Dataset:
    data = (
        source
        if isinstance(source, xr.Dataset)
        else open_trajectories(hub.folder_in(source, hub.TRAINING), join="time")
    )
    if TIME not in data.dims or data.sizes.get(TRAJECTORY, 1) > 1:
        raise ReRouteError(f"Expected each truth to be one run over time, found {dict(data.sizes)}.")
    if missing := [name for name in names if name not in data]:
        raise ReRouteError(
            f"Expected {missing[:5]} in the truth, found them missing. Choose some with --variable."
        )
    data = grid.orient(data[names].isel({TRAJECTORY: 0}, missing_dims="ignore", drop=True))
    grid.require_same_step(data[TIME].values)
    data = data.rename({find_axis(data, axis): axis for axis in (LAT, LON) if find_axis(data, axis) != axis})
    return data.assign_coords({LAT: grid.lat, LON: grid.lon, TIME: as_dates(data[TIME].values)})


def _window(runs: list[xr.Dataset], start: Any, step: timedelta, steps: int) -> xr.Dataset:
    """The truth at the times after `start`. The starting state itself is not scored.

    A truth that begins at `start` and has just as many times, as Ai2's abrupt runs have, is taken whole.
    """
    covering = []
    for run in runs:
        times = run[TIME].values
        require_same_calendar(np.array([start]), "the what-if", times, "the truth")
        first, rest = divmod(parse_date(start, times[0].calendar) + step - times[0], step)
        if first == 1 and len(times) == steps:
            first = 0
        if not rest and 0 <= first <= len(times) - steps:
            covering.append((first, run))
    if not covering:
        spans = ", ".join(f"{run[TIME].values[0]} to {run[TIME].values[-1]}" for run in runs[:3])
        raise ReRouteError(f"Expected a truth from {start + step} to {start + steps * step}, found {spans}.")
    first = min(first for first, _ in covering)
    latest = [run for begins, run in covering if begins == first]
    if len(latest) > 1:
        raise ReRouteError(
            f"Expected one truth for the start at {start}, found {len(latest)} that begin together."
        )
    return latest[0].isel({TIME: slice(first, first + steps)})

"""ACE's data files, as Datasets that the rollout and the trainer can use. Fields stay on disk."""

import re
from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace import hub
from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.grid import CF_AXES, LAT, LON, find_axis
from sci_reroute.climate.windows import Piece, held_if_small, repeated, side_by_side
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.files import open_dataset, open_trajectories
from sci_reroute.data.files.sources import locate
from sci_reroute.data.forcing import MOST_STEPS
from sci_reroute.data.time.calendars import as_dates, find_dates, parse_date, require_same_calendar
from sci_reroute.data.time.steps import require_even_steps
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.errors import ReRouteError, require_count

Data = xr.Dataset | str | PathLike[str]


def open_data(model: Emulator, data: Data) -> xr.Dataset:
    """One run over (time, lat, lon), on the model's grid, with CO2 in mol/mol and cftime dates.

    `data` is a Dataset, a netCDF file, a folder of them that follow each other in time, or a zarr store,
    here or at a URL. Of the folder of one of Ai2's repositories, it is the training data.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> rr.ace.open_data(model, "era5/")["TMP2m"].dims
        ('time', 'lat', 'lon')
    """
    data = hub.folder_in(data, hub.TRAINING, hub.FORCING)
    opened = data if isinstance(data, xr.Dataset) else open_trajectories(data, join="time")
    if opened.sizes.get(TRAJECTORY) == 1:
        opened = opened.squeeze(TRAJECTORY, drop=True)
    if TIME not in opened.dims or TRAJECTORY in opened.dims:
        raise ReRouteError(f"Expected {name_of(data)} to be one run over time, found {dict(opened.sizes)}.")
    try:
        opened = opened.assign_coords({TIME: as_dates(opened[TIME].values)})
        require_even_steps(opened[TIME])
        opened = _on_grid(ace_of(model).conform(opened))
    except ReRouteError as error:
        raise ReRouteError(f"{name_of(data)}: {error}") from None
    opened.encoding = {"source": name_of(data)}
    return opened


def open_runs(model: Emulator, data: Data | Sequence[Data], names: Sequence[str]) -> list[xr.Dataset]:
    """One run or several, each of which must have these variables."""
    sources: Any = data if isinstance(data, list | tuple) else [data]
    if not sources:
        raise ReRouteError("Expected one or more runs of data, found none.")
    return [_only(open_data(model, source), names, name_of(source)) for source in sources]


def rollout_data(
    model: Emulator,
    data: Data,
    initial: Data | None = None,
    starts: Sequence[Any] | str | None = None,
    steps: int | None = None,
    repeat_years: str | None = None,
) -> xr.Dataset:
    """What `rr.what_if` needs: a trajectory for each starting state, with the forcing that follows it.

    With one start, `time` holds dates. With several it holds the time since `init_time`.

    Args:
        data: the forcing. If it also holds the state, no `initial` is needed. Nor is one with the folder of
            one of Ai2's repositories, whose own initial conditions are then used.
        initial: starting states, along `time` or `sample`, as in Ai2's files and fme's restarts.
        starts: dates. By default all of those in `initial`, or else the first of `data`. A day without an
            hour means the first time on it, and every state with that time is started.
        steps: by default, until the forcing ends.
        repeat_years: such as "2001-2010". From the first of these years on, the forcing cycles through them.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> data = rr.ace.rollout_data(model, "era5/", starts="1940-01-01", steps=4)
        >>> rr.what_if(model, data, {"global_mean_co2": "700 ppm"}).effect.sizes["time"]
        5
    """
    starts = [starts] if isinstance(starts, str) else starts
    if initial is None and (folder := hub.folder_in(data, hub.INITIAL, hub.TRAINING)) is not data:
        initial, starts = _repository_states(model, folder, starts)
    data = hub.folder_in(data, hub.FORCING, hub.TRAINING)
    ace, run = ace_of(model), open_data(model, data)
    forcing = _only(run, list(dict.fromkeys([*ace.drivers, *ace.prescribed])), name_of(data))
    states = run if initial is None else _open_states(model, initial)
    if initial is None and (missing := [name for name in ace.state if name not in run]):
        raise ReRouteError(
            f"{name_of(data)} has forcing but no starting state: {missing[0]!r} is missing. "
            "Give one with --initial (initial= in Python)."
        )
    holder = name_of(data if initial is None else initial)
    states = _only(states, ace.state, holder)
    require_same_calendar(states[TIME].values, holder, run[TIME].values, name_of(data))
    if starts is None:
        chosen = np.arange(1 if initial is None else states.sizes[TIME])
    else:
        chosen = np.concatenate([_states_at(states[TIME].values, start, holder) for start in starts])
    firsts = find_dates(run[TIME].values, states[TIME].values[chosen], name_of(data))
    if repeat_years is not None:
        if steps is None:
            raise ReRouteError("Repeated forcing never ends, so --days or --steps must say how far to go.")
        require_count(steps, "steps", most=MOST_STEPS)
        forcing = repeated(forcing, repeat_years, int(firsts.max()) + steps + 1)
    steps = _count_steps(forcing[TIME].values, int(firsts.max()), steps, name_of(data))

    driven = side_by_side([[Piece(forcing, int(first), steps + 1)] for first in firsts])
    begun = states.isel({TIME: chosen}).compute()
    given = (
        begun.drop_vars(TIME).rename_dims({TIME: TRAJECTORY}).assign_coords({LAT: run[LAT], LON: run[LON]})
    )
    # A prescribed state starts from the given one, and only then follows the forcing.
    followed = [name for name in ace.state if name in ace.prescribed]
    spliced = [
        [Piece(begun[followed], index, 1), Piece(forcing[followed], int(first) + 1, steps)]
        for index, first in enumerate(firsts)
    ]
    joined = driven.assign({name: given[name].variable for name in ace.state})
    joined = joined.assign(
        {name: values.variable for name, values in side_by_side(spliced).data_vars.items()}
    )
    joined = joined.assign_coords({TRAJECTORY: np.arange(len(firsts))})
    return held_if_small(joined.assign_coords(init_time=(TRAJECTORY, run[TIME].values[firsts])))


def name_of(data: Any) -> str:
    return data.encoding.get("source", "the Dataset") if isinstance(data, xr.Dataset) else str(locate(data))


def _states_at(times: np.ndarray, start: Any, holder: str) -> np.ndarray:
    date = parse_date(start, times[0].calendar)
    if isinstance(start, str) and re.fullmatch(r"\d+(-\d+){0,2}", start.strip()):
        date = min(times[(date <= times) & (times < date + timedelta(days=1))], default=date)
    return np.flatnonzero(times == times[find_dates(times, [date], holder)[0]])


def _repository_states(model: Emulator, folder: Path, starts: Any) -> tuple[Data | None, Any]:
    """The initial conditions of the years of `starts`, or by default the earliest one."""
    if not (files := sorted(folder.glob("ic_*.nc"))):
        return (
            open_data(model, folder).isel({TIME: [0]}) if starts is None else open_data(model, folder)
        ), starts
    years = {str(start).strip()[:4] for start in starts or ()}
    chosen = [file for file in files if file.stem[-4:] in years] or files[:1]
    states = xr.concat([_open_states(model, file) for file in chosen], TIME, data_vars="minimal")
    states.encoding = {"source": f"{folder}, which has {', '.join(file.name for file in files)},"}
    return (states.isel({TIME: [0]}) if starts is None else states), starts


def _open_states(model: Emulator, initial: Data) -> xr.Dataset:
    states = initial if isinstance(initial, xr.Dataset) else open_dataset(initial)
    try:
        if TIME not in states.variables or states[TIME].ndim > 1:
            raise ReRouteError("Expected a variable 'time' that dates each starting state, found none.")
        dates = as_dates(np.atleast_1d(states[TIME].values))
        dims, states = states[TIME].dims, states.drop_vars(TIME)
        if not dims:
            states = states.expand_dims(TIME)
        elif dims != (TIME,):
            states = states.drop_vars(dims, errors="ignore").rename_dims({dims[0]: TIME})
        # The dates are put back afterwards, since starting states need not be one step apart.
        return _on_grid(ace_of(model).conform(states)).assign_coords({TIME: dates})
    except ReRouteError as error:
        raise ReRouteError(f"{name_of(initial)}: {error}") from None


def _on_grid(data: xr.Dataset) -> xr.Dataset:
    data = data.rename({find_axis(data, axis): axis for axis in (LAT, LON) if find_axis(data, axis) != axis})
    return data.assign_coords({axis: (axis, data[axis].values, CF_AXES[axis]) for axis in (LAT, LON)})


def _only(data: xr.Dataset, names: Sequence[str], holder: str) -> xr.Dataset:
    if missing := [name for name in names if name not in data.variables]:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise ReRouteError(f"The checkpoint needs {missing[:5]}{more}, found missing from {holder}.")
    kept = data.reset_coords()[list(names)]
    return kept.assign_coords({dim: data[dim] for dim in (TIME, LAT, LON)})


def _count_steps(times: np.ndarray, last_start: int, steps: int | None, holder: str) -> int:
    available = len(times) - 1 - last_start
    steps = max(available, 1) if steps is None else steps
    require_count(steps, "steps")
    if steps > available:
        raise ReRouteError(
            f"The forcing ends early: {holder} stops at {times[-1]}, {available:,} steps after the start at "
            f"{times[last_start]}. Expected {steps:,}."
        )
    return steps

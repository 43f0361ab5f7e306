"""A scenario file: new values of some drivers over time, for every trajectory or for each."""

from collections.abc import Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data import units
from sci_reroute.data.files import open_trajectories, read_table, respell
from sci_reroute.data.files.keywords import listed
from sci_reroute.data.files.names import find_name
from sci_reroute.data.files.placement import RECORDED_TIME
from sci_reroute.data.files.sources import TABLES, File, reading
from sci_reroute.data.files.tables import guess_time
from sci_reroute.data.scenario import CLOCKS
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import Source

MOST_CELLS = 10**8


def read_scenario(
    source: Source, origin: Origin, drivers: Sequence[str], data: xr.Dataset, like: Source
) -> dict[str, xr.DataArray]:
    """The values for `do=`. The time and trajectory columns may have the names that `like` gives them."""
    paths = origin.files(source)
    options = source.options()
    if len(paths) == 1 and paths[0].kind in TABLES and not (source.resample or source.axes):
        if TIME in data.coords and isinstance(first := data[TIME].values.flat[0], cftime.datetime):
            options.setdefault("calendar", first.calendar)
        frame, clock = _read_frame(paths[0], options, like)
        with reading(paths[0]):
            scenario = _spread(frame)
    else:
        scenario = open_trajectories(paths, **options)
        clock = next((name for name in CLOCKS if name == source.time), None)

    with reading(paths[0]):
        scenario = respell(scenario, drivers)
        # A misspelt driver that was passed over would keep its factual values without a word.
        numeric = [str(name) for name, values in scenario.data_vars.items() if values.dtype.kind in "fiub"]
        named = [name for name in drivers if name in scenario.data_vars]
        if (strays := [name for name in numeric if name not in drivers]) or not named:
            raise ReRouteError(
                f"expected 'time' and some of the drivers {list(drivers)}, found {strays or list(scenario)}. "
                "Remove or rename other columns of numbers, or list them in text_columns."
            )
        if TIME in scenario.coords and TIME in data.coords and (unit := data[TIME].attrs.get("units")):
            scenario[TIME] = units.convert_array(scenario[TIME], unit, TIME).variable
        for name in named:
            if extra := [dim for dim in scenario[name].dims if dim not in (TIME, *CLOCKS, *data.dims)]:
                raise ReRouteError(
                    f"expected {name!r} over 'time' and the data's dimensions, found {extra[0]!r}."
                )
        if TIME in scenario.dims and (clock := clock or _clock_of_each_run(scenario[named], data)):
            scenario = scenario.drop_vars(clock, errors="ignore").rename({TIME: clock})
        return {name: scenario[name] for name in named}


def _clock_of_each_run(scenario: xr.Dataset, data: xr.Dataset) -> str | None:
    """Rows for each trajectory would count from its start. Where runs start apart, a file may mean their clock."""
    if TRAJECTORY not in scenario.dims or TIME not in scenario.coords or RECORDED_TIME not in data.variables:
        return None
    if RECORDED_TIME in scenario.variables and TRAJECTORY in scenario[RECORDED_TIME].dims:
        return None  # Its reader has put each run at its own start, as for the data.
    clock, times = data[RECORDED_TIME], scenario[TIME].values
    if times.dtype.kind in "MO":
        return RECORDED_TIME
    if times.dtype.kind == "m" or clock.dtype.kind not in "fiu" or TRAJECTORY not in clock.dims:
        return None
    given = scenario.to_dataarray().notnull()
    firsts = given.any([dim for dim in given.dims if dim not in (TRAJECTORY, TIME)]).idxmax(TIME)
    if firsts.min() < firsts.max():
        return RECORDED_TIME
    starts = clock.min(TIME)
    if times.max() >= starts.max() and starts.max() - starts.min() > np.diff(times).min(initial=np.inf) / 2:
        raise ReRouteError(
            "the runs start at different times, so these could be on their clock or since each one's start. "
            f"Call the column {' or '.join(map(repr, CLOCKS))}."
        )
    return None


def _read_frame(file: File, options: dict[str, Any], like: Source) -> tuple[pd.DataFrame, str | None]:
    """The table, and the name of its times if that says which clock they are on."""
    options = {name: value for name, value in options.items() if name != "join"}
    frame = read_table(file, **options)
    roles = {role: name for role, name in like.given(TIME, TRAJECTORY).items() if name and role not in frame}
    roles = {
        role: names for role, names in roles.items() if all(find_name(own, frame) for own in listed(names))
    }
    clock = next((name for name in CLOCKS if name == options.get(TIME) or name in frame), None)
    if clock and TIME not in frame:
        roles[TIME] = clock
    elif clock != options.get(TIME):
        clock = None
    if TIME not in frame and (guess := guess_time(frame.columns)):
        roles.setdefault(TIME, guess)
    frame = read_table(file, **roles | options) if roles else frame
    parts = listed((roles | options).get(TIME))
    used = [own for name in parts if (own := find_name(name, frame)) not in (None, TIME)]
    return frame.drop(columns=used), clock


def _spread(frame: pd.DataFrame) -> xr.Dataset:
    keys = [name for name in (TRAJECTORY, TIME) if name in frame]
    if not keys:
        raise ReRouteError(f"expected a column 'time' or 'trajectory', found {list(frame)}.")
    if (repeated := frame.duplicated(keys)).any():
        raise ReRouteError(
            f"expected one row for each {' and '.join(keys)}, found data row {repeated.argmax() + 1} again."
        )
    if (cells := frame[keys].nunique().prod()) > MOST_CELLS:
        raise ReRouteError(f"expected trajectories that share their times, found {cells:,} pairs of the two.")
    labels = {name: frame[name].to_numpy() for name in keys}
    scenario = frame.assign(**labels).set_index(keys).sort_index().to_xarray()
    for name, unit in frame.attrs["units"].items():
        if name in frame:
            scenario[name].attrs["units"] = unit
    return scenario

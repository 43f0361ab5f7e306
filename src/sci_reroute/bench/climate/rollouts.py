"""Give an emulator the GCM's first states and forcings, and keep the means that are scored."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from sci_reroute.api.what_if import what_if
from sci_reroute.bench.climate.experiments import STEPS_PER_DAY, Run
from sci_reroute.bench.climate.simulation import Simulator
from sci_reroute.core.emulator import Emulator
from sci_reroute.engine.rollout import BlowUp
from sci_reroute.systems.climate.variables import (
    DEPTH,
    FORCINGS,
    OUTPUTS,
    Q_FLUX,
    STATE,
    SURFACE,
    SURFACE_MASK,
    global_mean,
)

PERIODS_PER_SEASON = 9
KEPT = [*OUTPUTS, SURFACE]


def emulate(model: Emulator, simulator: Simulator, runs: Sequence[Run]) -> xr.Dataset:
    """Runs of one length, side by side. The result has the form of `simulated`, and is NaN where one blew up."""
    season_days = simulator.experiments.season_days
    data = xr.concat([starting_data(simulator, run) for run in runs], "trajectory")
    try:
        answer = what_if(model, data, mean=_period_steps(season_days), progress=False)
    except BlowUp:
        if len(runs) == 1:
            return simulated(simulator, runs) * np.nan
        return xr.concat([emulate(model, simulator, [run]) for run in runs], "run")
    periods = answer.factual[KEPT].to_dataarray("variable").reset_coords(drop=True).drop_vars("time")
    periods = periods.rename(trajectory="run").assign_coords(run=[run.name for run in runs])
    periods = periods.transpose("run", ...)
    seasons = periods.coarsen(time=math.gcd(PERIODS_PER_SEASON, season_days)).reduce(np.mean)
    return xr.Dataset(
        {"seasons": seasons.rename(time="season"), "global_means": global_mean(periods).rename(time="period")}
    )


def simulated(simulator: Simulator, runs: Sequence[Run]) -> xr.Dataset:
    """The GCM's `seasons` (run, variable, season, *space) and `global_means` (run, variable, period)."""
    summaries = [simulator.summary(run).drop_vars("first").sel(variable=KEPT) for run in runs]
    joined = xr.concat(summaries, "run").assign_coords(run=[run.name for run in runs])
    steps = _period_steps(simulator.experiments.season_days)
    return joined.coarsen(step=steps).reduce(np.mean).rename(step="period").drop_attrs()


def starting_data(simulator: Simulator, run: Run) -> xr.Dataset:
    """All that an emulator is told of a run: its first state and its forcings, by time since the start."""
    given, first = [*FORCINGS, SURFACE_MASK, *[DEPTH, Q_FLUX] * run.slab], [*STATE, *[SURFACE] * run.slab]
    with simulator.data(run) as data:
        forcings = data[given].assign_coords(time=(data["time"] - data["time"][0]).values).load()
    return forcings.assign(simulator.summary(run)["first"].sel(variable=first).to_dataset("variable"))


def batches(scenarios: Mapping[str, Sequence[Run]]) -> list[list[Run]]:
    """Runs of equal length, over the same kind of ocean, go side by side."""
    alike: dict[tuple[int, bool], list[Run]] = {}
    for runs in scenarios.values():
        alike.setdefault((runs[0].days, runs[0].slab), []).extend(runs)
    return list(alike.values())


def _period_steps(season_days: int) -> int:
    return season_days // math.gcd(PERIODS_PER_SEASON, season_days) * STEPS_PER_DAY

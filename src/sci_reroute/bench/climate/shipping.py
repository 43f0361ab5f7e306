"""Write the files that `reroute demo climate` ships with."""

from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute import ace
from sci_reroute.bench.climate.benchmark import Benchmark
from sci_reroute.bench.climate.experiments import STEPS_PER_DAY
from sci_reroute.bench.climate.protocol import BASELINE, OURS
from sci_reroute.bench.climate.simulation import write_netcdf
from sci_reroute.systems.climate.demo import SHOWN
from sci_reroute.systems.climate.variables import FORCINGS, STATE, SURFACE, SURFACE_MASK

FORCING_EVERY_DAYS = 5


def write_demo_files(benchmark: Benchmark, files: Path) -> None:
    """Both emulators, three starts with their forcing, and what quadrupled CO2 does from them in the GCM."""
    experiments, simulator = benchmark.experiments, benchmark.simulator
    control, season_days = experiments.control(), experiments.season_days
    days = [season * season_days for season in (1, 2, 3)]
    members = [run for run in experiments.held_out()["abrupt_4x"] if run.parent and run.parent[1] in days]
    simulator.ensure(members)
    summaries = xr.concat([simulator.summary(run) for run in members], "start")
    unforced = simulator.summary(control)["seasons"].isel(season=slice(1, None)).mean("season")
    effect = summaries["seasons"].mean(["start", "season"]) - unforced

    data = simulator.data(control)
    starts = data["time"].values[np.multiply(days, STEPS_PER_DAY)]
    world = data[[*FORCINGS, SURFACE_MASK]].isel(
        time=slice(days[0] * STEPS_PER_DAY, None, FORCING_EVERY_DAYS * STEPS_PER_DAY)
    )
    world["first"] = summaries["first"].sel(variable=[*STATE, SURFACE]).assign_coords(start=starts)
    world["effect"] = effect.sel(variable=list(SHOWN)).rename(variable="shown")
    world.attrs["steps"] = season_days * STEPS_PER_DAY
    for variable in world.data_vars.values():
        variable.encoding = {"zlib": True, "shuffle": True}
    write_netcdf(world, files / "world.nc")
    for name in (BASELINE, OURS):
        ace.save(benchmark.model(name), files / f"{name}.tar")

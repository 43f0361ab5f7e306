"""A CO2 what-if with the benchmark's own small emulators, which ship with the package."""

from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute import ace
from sci_reroute.systems.climate import figures
from sci_reroute.systems.climate.benchmark import Benchmark
from sci_reroute.systems.climate.experiments import STEPS_PER_DAY
from sci_reroute.systems.climate.protocol import BASELINE, OURS
from sci_reroute.systems.climate.simulation import STEP, write_netcdf
from sci_reroute.systems.climate.variables import FORCINGS, LOWEST, STATE, TOP, global_mean

FILES = Path(__file__).with_name("demo_files")
SIMULATED_SCENARIO = "4x"
SHOWN = {TOP: "Top layer, K", "air_temperature_4": "Mid-troposphere, K", LOWEST: "Lowest layer, K"}
FORCING_EVERY_DAYS = 3


def run(co2: str, out: Path, overwrite: bool = False, files: Path = FILES) -> dict[str, xr.DataArray]:
    """Ask both emulators, write `out/maps.png` beside the usual results, and return the global-mean effects."""
    stored = xr.load_dataset(files / "world.nc")
    times = np.arange(stored["time"].values[0], stored["time"].values[-1] + STEP, STEP)
    answers = ace.what_if(
        ace.load(files / f"{OURS}.tar"),
        stored[list(FORCINGS)].interp(time=times).astype(np.float32),
        out,
        co2=co2,
        initial=stored["first"].to_dataset("variable").rename(start="time"),
        steps=int(stored.attrs["steps"]),
        baseline=ace.load(files / f"{BASELINE}.tar"),
        overwrite=overwrite,
    )
    effects = {
        title: answers[name]
        .effect[list(SHOWN)]
        .mean(["trajectory", "time"])
        .to_dataarray("variable")
        .compute()
        for title, name in (("Baseline", "baseline"), ("ReRoute", "rerouted"))
    }
    effects = {title: effect.rename(lat="latitude", lon="longitude") for title, effect in effects.items()}
    if co2 == SIMULATED_SCENARIO:
        effects["Climate model"] = stored["effect"].rename(shown="variable")
    picture = figures.maps(effects, SHOWN, stored["land_fraction"])
    picture.suptitle(f"The effect of CO2 = {co2} over the same seas, in the first season", parse_math=False)
    picture.savefig(out / "maps.png", dpi=figures.DOTS_PER_INCH)
    return {title: global_mean(effect) for title, effect in effects.items()}


def write_files(benchmark: Benchmark, files: Path) -> None:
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
    world = data[list(FORCINGS)].isel(
        time=slice(days[0] * STEPS_PER_DAY, None, FORCING_EVERY_DAYS * STEPS_PER_DAY)
    )
    world["first"] = summaries["first"].sel(variable=list(STATE)).assign_coords(start=starts)
    world["effect"] = effect.sel(variable=list(SHOWN)).rename(variable="shown")
    world.attrs["steps"] = season_days * STEPS_PER_DAY
    for variable in world.data_vars.values():
        variable.encoding = {"zlib": True, "shuffle": True}
    write_netcdf(world, files / "world.nc")
    for name in (BASELINE, OURS):
        ace.save(benchmark.model(name), files / f"{name}.tar")

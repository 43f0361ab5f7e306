"""A CO2 what-if with the benchmark's own small emulators, which ship with the package."""

from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute import ace
from sci_reroute.climate.comparison import Comparison
from sci_reroute.report.climate import significance_in_words
from sci_reroute.report.maps import DOTS_PER_INCH, maps
from sci_reroute.systems.climate.variables import FORCINGS, LOWEST, SURFACE_MASK, TOP, global_mean

FILES = Path(__file__).with_name("demo_files")
SIMULATED_SCENARIO = "4x"
SHOWN = {TOP: "Top layer, K", "air_temperature_4": "Mid-troposphere, K", LOWEST: "Lowest layer, K"}
STEP = np.timedelta64(6, "h")


def run(co2: str, out: Path, overwrite: bool = False, files: Path = FILES) -> dict[str, xr.DataArray]:
    """Ask both emulators, write `out/maps.png` beside the usual results, and return the global-mean effects."""
    stored = xr.load_dataset(files / "world.nc")
    forcing, initial = forcing_and_starts(stored)
    answers = ace.what_if(
        ace.load(files / "ours.tar"),
        forcing,
        out,
        co2=co2,
        initial=initial,
        steps=int(stored.attrs["steps"]),
        baseline=ace.load(files / "baseline.tar"),
        overwrite=overwrite,
    )
    land = stored["land_fraction"].rename(latitude="lat", longitude="lon")
    effects = {}
    tested: dict[tuple[str, str], tuple[np.ndarray, str]] = {}
    for title, model in (("Baseline", "baseline"), ("ReRoute", "rerouted")):
        runs = Comparison(answers[model].factual, answers[model].counterfactual, land)
        found = {name: runs.maps(name).effect for name in SHOWN}
        coordinates = {
            "variable": list(SHOWN),
            "latitude": runs.factual["lat"].values,
            "longitude": runs.factual["lon"].values,
        }
        effects[title] = xr.DataArray([each.mean for each in found.values()], coordinates, list(coordinates))
        tested |= {
            (title, name): (each.significant, significance_in_words(runs, each))
            for name, each in found.items()
        }
    if co2 == SIMULATED_SCENARIO:
        effects["Climate model"] = stored["effect"].rename(shown="variable")
    picture = maps(effects, SHOWN, stored["land_fraction"], tested)
    picture.supxlabel(
        "Dots mark what three members can tell from weather. The climate model's maps hold weather too.",
        fontsize="small",
    )
    picture.suptitle(f"The effect of CO2 = {co2} over the same seas, in the first season", parse_math=False)
    picture.savefig(out / "maps.png", dpi=DOTS_PER_INCH)
    return {title: global_mean(effect) for title, effect in effects.items()}


def forcing_and_starts(stored: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    times = np.arange(stored["time"].values[0], stored["time"].values[-1] + STEP, STEP)
    forcing = stored[[*FORCINGS, SURFACE_MASK]].interp(time=times).astype(np.float32)
    return forcing, stored["first"].to_dataset("variable").rename(start="time")

"""What `precision="half"` does to the effect of CO2 in a trained ACE-style model."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute import ace
from sci_reroute.ace.emulator import ace_of, co2_name
from sci_reroute.ace.radiation import co2_pathway, reroute
from sci_reroute.api.what_if import what_if

FACTORS = (1.01, 2.0)
LEADS = (1, 40)
STARTS = 6


def compare_precisions(checkpoint: Path, data: Path) -> list[dict[str, Any]]:
    """The global mean effect at both precisions, and how far apart its maps are, over several starts.

    A model that is not rerouted gets the standard atmosphere's pathway.
    """
    model = ace.load(checkpoint)
    if not model.rerouted:
        model = reroute(model, co2_pathway(model, form="standard"))
    run, grid = ace.open_data(model, data), ace_of(model).grid
    firsts = np.linspace(0, max(0, run.sizes["time"] - 1 - LEADS[-1]), STARTS).astype(int)
    given = ace.rollout_data(model, run, starts=list(map(str, run["time"].values[firsts])), steps=LEADS[-1])
    wanted = ["air_temperature_0", f"air_temperature_{len(grid.ak) - 2}", "ULWRFtoa"]
    names = [name for name in wanted if name in model.outputs]
    do = {co2_name(model): lambda co2: co2 * xr.DataArray(list(FACTORS), dims="factor")}
    default = what_if(model, given, do, variables=names).effect.astype(float)
    half = what_if(model, given, do, variables=names, precision="half").effect.astype(float)

    def mean(maps: xr.DataArray) -> float:
        return float(maps.weighted(xr.DataArray(grid.weights, dims="lat")).mean())

    rows = []
    for name in names:
        for index, factor in enumerate(FACTORS):
            for lead in LEADS:
                exact, rounded = (effect[name].isel(factor=index, time=lead) for effect in (default, half))
                row = {"variable": name, "co2_factor": factor, "step": lead}
                row |= {"default": mean(exact), "half": mean(rounded), "rms": mean(exact**2) ** 0.5}
                rows.append(row | {"rms_difference": mean((rounded - exact) ** 2) ** 0.5})
    return rows

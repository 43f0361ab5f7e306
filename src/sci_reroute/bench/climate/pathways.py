"""The CO2 pathway from the GCM's own radiation, at the mean state of the training runs."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute.bench.climate.experiments import REFERENCE_PPM
from sci_reroute.bench.climate.simulation import Simulator, load_gcm, write_netcdf
from sci_reroute.core.pathways import LogRatio, Pathway, Table
from sci_reroute.systems.climate.variables import CO2, SPACE, global_mean

REFERENCE = REFERENCE_PPM * 1e-6
RATIOS = 2 ** np.arange(-1, 3.1, 0.25)


def radiative_response(simulator: Simulator, path: Path) -> xr.Dataset:
    """One step's change from the reference, over (ratio of CO2, latitude, longitude). It is kept at `path`."""
    if not path.exists():
        summaries = [simulator.summary(run)["seasons"] for run in simulator.experiments.training()]
        mean = xr.concat(summaries, "season").mean("season")
        state = dict(zip(mean["variable"].values, mean.values, strict=True))
        at_reference = load_gcm().radiation(state, REFERENCE_PPM)
        responses = [load_gcm().radiation(state, ratio * REFERENCE_PPM) for ratio in RATIOS]
        changes = {
            name: (("ratio", *SPACE), np.stack([response[name] - before for response in responses]))
            for name, before in at_reference.items()
        }
        write_netcdf(xr.Dataset(changes, {"ratio": RATIOS, **{dim: mean[dim] for dim in SPACE}}), path)
    return xr.load_dataset(path)


def tabulated(response: xr.Dataset) -> Table:
    """For each latitude. SPEEDY's one CO2 band saturates, so no law in ln(s / s0) fits it."""
    zonal = response.mean("longitude", keepdims=True)
    return Table(CO2, response["ratio"].values * REFERENCE, {str(name): zonal[name].values for name in zonal})


def logarithmic(response: xr.Dataset, ratios: Sequence[float] = (2, 4)) -> LogRatio:
    """The paper's form: global means times ln(s / s0), by least squares at the equilibria's CO2."""
    logs = xr.DataArray(np.log(ratios), {"ratio": list(ratios)})
    slopes = {str(name): (global_mean(response[name]) * logs).sum() / (logs**2).sum() for name in response}
    return LogRatio(CO2, {name: float(slope) for name, slope in slopes.items()})


FORMS: dict[str, Callable[[xr.Dataset], Pathway]] = {"table": tabulated, "log": logarithmic}

"""The slab that the GCM is coupled to, against fme's own."""

import numpy as np
import pytest
import torch
import xarray as xr

from sci_reroute.bench.climate.slab import Slab, net_surface_flux, seasonal_flux
from sci_reroute.systems.climate.variables import DEPTH, DIAGNOSTICS, Q_FLUX, SURFACE

OPEN_SEA = np.array([[True, False]])
SECONDS = 21_600


def test_fmes_slab_repeats_the_coupled_run_and_leaves_land_as_prescribed():
    ocean = pytest.importorskip("fme.core.ocean")
    random = np.random.default_rng(0)
    prescribed = 290 + random.normal(0, 0.1, (41, 1, 2)).cumsum(0)
    slab = Slab(random.normal(0, 50, prescribed.shape), OPEN_SEA, SECONDS)
    records = [{SURFACE: prescribed[0]}]
    for given in prescribed[1:]:
        fluxes = {name: random.uniform(0, 300, given.shape) for name in DIAGNOSTICS}
        records.append(slab.heated(fluxes | {SURFACE: given + slab.anomalies[-1]}))
    coupled = np.array([maps[SURFACE] for maps in records])
    forcing = {name: torch.tensor(values) for name, (_, values) in slab.forcing(coupled).items()}

    theirs = torch.tensor(prescribed[0])
    for maps, q_flux in zip(records[1:], forcing[Q_FLUX][1:], strict=True):
        flux = torch.tensor(net_surface_flux(maps))
        theirs = theirs + SECONDS * ocean.mixed_layer_temperature_tendency(flux, q_flux, forcing[DEPTH])
    np.testing.assert_allclose(theirs, coupled[-1], atol=1e-4)
    sea, land = abs(coupled[-1] - prescribed[-1])[0]
    assert sea > 0.1 and land < 1e-4


def test_the_usual_flux_keeps_the_annual_cycle_and_drops_the_weather():
    times = np.arange("2001", "2003", np.timedelta64(1, "D"), "datetime64[D]")
    cycle = 20 + 80 * np.sin(2 * np.pi * np.arange(len(times)) / 365.2425)
    run = xr.Dataset(dict.fromkeys(DIAGNOSTICS, ("time", 0 * cycle)), {"time": times})
    run["DSWRFsfc"] = "time", cycle + np.random.default_rng(0).normal(0, 30, len(times))
    np.testing.assert_allclose(seasonal_flux([run], times), cycle, atol=8)

"""A slab ocean for the GCM, coupled through its sea temperature alone, and the forcing of fme's own slab.

Both obey C dT/dt = F + Q, where F is the net flux into the surface and C the mixed layer's heat capacity. The
ocean's heat transport Q = C dP/dt - F0 keeps the sea on its prescribed temperature P while F is at its usual
value F0. So T = P + A, where C dA/dt = F - F0.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.systems.climate.variables import DEPTH, Q_FLUX, SPACE, SURFACE

HEAT_CAPACITY = 4e6  # J / m3 / K, as in fme.
MIXED_LAYER_METRES = 50.0
# Land and ice stay prescribed. To fme they are a slab so deep that only Q moves it.
UNMOVED_METRES = 1e7
HARMONICS = 2


def net_surface_flux(maps: Mapping[Any, Any]) -> Any:
    radiation = maps["DLWRFsfc"] - maps["ULWRFsfc"] + maps["DSWRFsfc"] - maps["USWRFsfc"]
    return radiation - maps["LHTFLsfc"] - maps["SHTFLsfc"]


def seasonal_flux(runs: Sequence[xr.Dataset], times: np.ndarray) -> np.ndarray:
    """F0 at `times`: each cell's mean flux in the runs, and the first harmonics of its annual cycle."""
    flux = xr.concat([net_surface_flux(run) for run in runs], "time")
    # Runs much shorter than a year cannot tell the harmonics apart, and the cutoff then drops them.
    fit = np.linalg.pinv(_harmonics(flux["time"].values), rcond=0.1)
    return np.tensordot(_harmonics(times) @ fit, flux.values, 1)


class Slab:
    """`usual_flux` is F0 over (time, latitude, longitude), and `open_sea` marks where the slab is."""

    def __init__(self, usual_flux: np.ndarray, open_sea: np.ndarray, step_seconds: float) -> None:
        self.usual_flux, self.open_sea = usual_flux * open_sea, open_sea
        self.depth = np.where(open_sea, MIXED_LAYER_METRES, UNMOVED_METRES)
        self.kelvin_per_flux = step_seconds / (HEAT_CAPACITY * self.depth)
        self.anomalies = [np.zeros(open_sea.shape)]  # A at each time so far.

    def heated(self, maps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take up a step's fluxes. Its maps come back with the surface temperature at the step's end."""
        flux = net_surface_flux(maps) * self.open_sea - self.usual_flux[len(self.anomalies)]
        change = flux * self.kelvin_per_flux
        self.anomalies.append(self.anomalies[-1] + change)
        return {**maps, SURFACE: (maps[SURFACE] + change).astype(np.float32)}

    def forcing(self, surface: np.ndarray) -> dict[str, Any]:
        """The depth and Q under fme's names, from the run's surface temperature T."""
        prescribed = surface - np.array(self.anomalies)
        q_flux = np.diff(prescribed, axis=0, prepend=prescribed[:1]) / self.kelvin_per_flux - self.usual_flux
        return {
            DEPTH: (SPACE, self.depth.astype(np.float32)),
            Q_FLUX: (("time", *SPACE), q_flux.astype(np.float32)),
        }


def _harmonics(times: np.ndarray) -> np.ndarray:
    years = (times - np.datetime64("2000")) / np.timedelta64(1, "D") / 365.2425
    phases = 2 * np.pi * np.outer(years, np.arange(1, HARMONICS + 1))
    return np.column_stack([np.ones(len(times)), np.cos(phases), np.sin(phases)])

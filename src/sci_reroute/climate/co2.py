"""The CO2 pathway: how radiative fluxes change with CO2 in a fixed atmosphere, and the heating that follows.

With L = ln(s / s0), each flux changes by a L + b L^2. A layer is heated by the convergence of the net flux
F across it, dT = g dt (F_above - F_below) / (cp dp), so heating and fluxes close the column's energy budget.
"""

import json
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.interpolate import CubicSpline, interp1d

from sci_reroute.climate import rrtmg
from sci_reroute.climate.columns import standard_column
from sci_reroute.climate.concentrations import PPM, require_mole_fractions
from sci_reroute.core.pathways import LogRatio
from sci_reroute.errors import ReRouteError

GRAVITY, HEAT_CAPACITY = 9.80665, 1004.6  # As in fme.
FITTED_RATIOS = np.array([0.5, 2**-0.5, 2**0.5, 2, 2**1.5, 4, 8])
LOWEST_RATIO, HIGHEST_RATIO = 1 / 5, 16  # The fit is not stretched further.
STANDARD_TABLE = "standard_atmosphere.json"
STANDARD_PPM = 25 * 2 ** np.arange(0, 9.5, 0.5)


class Co2Pathway(LogRatio, kind="co2"):
    """A log-ratio pathway that knows what it was `made_for`: its reference, layers, latitudes and time step."""

    def __init__(
        self,
        driver: str,
        coefficients: Mapping[str, Any],
        quadratic: Mapping[str, Any],
        made_for: Mapping[str, Any],
    ) -> None:
        super().__init__(driver, coefficients, quadratic)
        self.made_for = dict(made_for)
        self.reference = float(made_for["reference"])

    def check_range(self, driver: str, low: float, high: float) -> None:
        if driver not in self.drivers:
            return
        require_mole_fractions(low, high, repr(driver))
        least, most = LOWEST_RATIO * self.reference, HIGHEST_RATIO * self.reference
        if low < least or high > most:
            raise ReRouteError(
                f"The CO2 pathway holds from {least / PPM:.0f} to {most / PPM:.0f} ppm, "
                f"found values from {low / PPM:.0f} to {high / PPM:.0f} ppm."
            )

    def summary(self) -> str:
        """The global-mean effect of doubling CO2, in words."""
        latitudes = self.made_for["latitudes"] or [0]
        one = torch.full((1, 1, 1), self.reference, dtype=torch.float64)
        increments = self({self.drivers[0]: 2 * one}, {self.drivers[0]: one})
        means = {
            name: np.average(values.cpu().flatten(), weights=np.cos(np.radians(latitudes)))
            for name, values in increments.items()
        }
        layers = [name for name in means if name.startswith("air_temperature")]
        heating = " ".join(f"{means.pop(name) * 24 / self.made_for['hours']:+.3f}" for name in layers)
        return (
            f"Doubling CO2 from {self.reference / PPM:.1f} ppm, in the global mean:\n"
            f"  heating in K/day, from the top: {heating}\n"
            f"  fluxes in W/m2: {', '.join(f'{name} {value:+.2f}' for name, value in means.items())}"
        )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"made_for": self.made_for}


def fit_response(
    fluxes_at: Callable[[float], np.ndarray],
    interfaces: np.ndarray,
    reference: float,
    seconds: float,
    order: int,
) -> dict[str, np.ndarray]:
    """One step's increments, as (power of L, column) coefficients of the variables that ACE names.

    `fluxes_at(co2)` gives (stream, column, interface) at `interfaces`. Relative errors are minimised, so
    that the small changes of the historical record are fitted as well as a quadrupling.
    """
    logs, baseline = np.log(FITTED_RATIOS), fluxes_at(reference)
    slopes = np.stack([(fluxes_at(reference * np.exp(log)) - baseline) / log for log in logs])
    fitted = np.polynomial.polynomial.polyfit(logs, slopes.reshape(len(logs), -1), order - 1)
    longwave_up, longwave_down, shortwave_up, shortwave_down = fitted.reshape(
        order, *baseline.shape
    ).swapaxes(0, 1)
    net_down = longwave_down - longwave_up + shortwave_down - shortwave_up
    warming = -np.diff(net_down) * GRAVITY * seconds / (HEAT_CAPACITY * np.diff(interfaces))
    return {f"air_temperature_{layer}": warming[..., layer] for layer in range(warming.shape[-1])} | {
        "ULWRFtoa": longwave_up[..., 0],
        "USWRFtoa": shortwave_up[..., 0],
        "DLWRFsfc": longwave_down[..., -1],
        "ULWRFsfc": longwave_up[..., -1],
        "DSWRFsfc": shortwave_down[..., -1],
        "USWRFsfc": shortwave_up[..., -1],
    }


def standard_fluxes(sigma: np.ndarray) -> Callable[[float], np.ndarray]:
    """As for `fit_response`, from the bundled table, at these fractions of the surface pressure."""
    table = json.loads(files(__package__).joinpath(STANDARD_TABLE).read_text())
    at_interfaces = interp1d(table["sigma"], table["fluxes"])(np.clip(sigma, 0, 1))
    curve = CubicSpline(np.log(np.array(table["ppm"]) * PPM), at_interfaces)
    return lambda co2: curve(np.log(co2))[:, None]


def write_standard_table(path: Path) -> None:
    column = standard_column()
    table = {
        "about": "RRTMG's clear-sky fluxes in W/m2, over (ppm, stream, sigma), in the U.S. Standard Atmosphere.",
        "streams": rrtmg.STREAMS,
        "ppm": STANDARD_PPM.tolist(),
        "sigma": (column.interfaces[0] / column.interfaces[0, -1]).tolist(),
        "fluxes": [rrtmg.fluxes(column, ppm * PPM)[:, 0].round(4).tolist() for ppm in STANDARD_PPM],
    }
    path.write_text(json.dumps(table, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    write_standard_table(Path(__file__).with_name(STANDARD_TABLE))

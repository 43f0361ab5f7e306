"""The CO2 pathway: how radiative fluxes change with CO2 in a fixed atmosphere, and the heating that follows.

With L = ln(s / s0), each flux changes by a L + b L^2. A layer is heated by the convergence of the net flux
F across it, dT = g dt (F_above - F_below) / (cp dp), so heating and fluxes close the column's energy budget.
The shortwave part is in proportion to the sunlight that arrives at the top, so it vanishes at night.
"""

import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.interpolate import CubicSpline, interp1d

from sci_reroute.climate import rrtmg
from sci_reroute.climate.columns import standard_column
from sci_reroute.climate.concentrations import PPM, require_mole_fractions
from sci_reroute.core.fields import Fields, constant
from sci_reroute.core.pathways import LogRatio
from sci_reroute.errors import ReRouteError

GRAVITY, HEAT_CAPACITY = 9.80665, 1004.6  # As in fme.
FITTED_RATIOS = np.array([0.5, 2**-0.5, 2**0.5, 2, 2**1.5, 4, 8])
# The fit is not stretched further, except that it always reaches below Ai2's lowest CO2, of 91 ppm.
LOWEST_RATIO, HIGHEST_RATIO, ALWAYS_REACHED = 1 / 5, 16, 80 * PPM
BEND = np.log(FITTED_RATIOS[0]).item()
SUNLIGHT = "DSWRFtoa"
LONGWAVE, SHORTWAVE = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])[..., None, None]  # Masks over rrtmg.STREAMS.
STANDARD_TABLE = "standard_atmosphere.json"
STANDARD_PPM = 25 * 2 ** np.arange(0, 9.5, 0.5)


class Co2Pathway(LogRatio, kind="co2"):
    """A log-ratio pathway that knows what it was `made_for`: its reference, layers, latitudes and time step.

    Args:
        low: adds this times (L - ln 0.5)^2 below half the reference, where the quadratic alone strays.
        sunlit: the "coefficients" and "quadratic" of a further part for each W/m2 of sunlight at the top, and
            the "mean" of that sunlight, which stands in where the fields have none.
    """

    table: torch.Tensor
    sunlight: torch.Tensor

    def __init__(
        self,
        driver: str,
        coefficients: Mapping[str, Any],
        quadratic: Mapping[str, Any],
        made_for: Mapping[str, Any],
        low: Mapping[str, Any] | None = None,
        sunlit: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(driver, coefficients, quadratic)
        self.made_for = dict(made_for)
        self.reference = float(made_for["reference"])
        self.further = _as_lists({"low": low, "sunlit": sunlit})
        # One table over (term, variable, lat, 1), so that a step takes a dozen operations and not two hundred.
        terms = [coefficients, quadratic, low or {}]
        terms += [sunlit["coefficients"], sunlit["quadratic"]] if sunlit else []
        self.names = list(dict.fromkeys(name for term in terms for name in term))
        values = [
            constant(term.get(name, 0), f"a coefficient of {name!r}") for term in terms for name in self.names
        ]
        table = torch.stack(torch.broadcast_tensors(torch.zeros(1, 1), *values)[1:])
        self.register_buffer("table", table.unflatten(0, (len(terms), -1)), persistent=False)
        self.register_buffer(
            "sunlight", constant(sunlit["mean"] if sunlit else 0, "the sunlight"), persistent=False
        )

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        (driver,) = self.drivers
        log = torch.log(fields[driver] / reference[driver]).unsqueeze(-3)
        a, b, low, *sunlit = self.table.to(log.dtype)
        total = log * (a + b * log) + low * (log - BEND).clamp(max=0) ** 2
        if sunlit:
            sunlight = fields[SUNLIGHT].unsqueeze(-3) if SUNLIGHT in fields else self.sunlight.to(log.dtype)
            total = total + log * (sunlit[0] + sunlit[1] * log) * sunlight
        return dict(zip(self.names, total.unbind(-3), strict=True))

    def check_range(self, driver: str, low: float, high: float) -> None:
        if driver not in self.drivers:
            return
        require_mole_fractions(low, high, repr(driver))
        require_in_range(low, high, self.reference)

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
        return super().arguments() | {"made_for": self.made_for} | self.further


def _as_lists(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _as_lists(each) for key, each in values.items() if each is not None}
    return np.asarray(values, float).tolist()


def co2_range(reference: float) -> tuple[float, float]:
    return min(LOWEST_RATIO * reference, ALWAYS_REACHED), HIGHEST_RATIO * reference


def require_in_range(low: float, high: float, reference: float) -> None:
    least, most = co2_range(reference)
    if low < least or high > most:
        raise ReRouteError(
            f"The CO2 pathway holds from {least / PPM:.0f} to {most / PPM:.0f} ppm, "
            f"found values from {low / PPM:.0f} to {high / PPM:.0f} ppm."
        )


def fit_terms(
    fluxes_at: Callable[[float], np.ndarray],
    interfaces: np.ndarray,
    reference: float,
    seconds: float,
    order: int,
    names: Collection[str],
    sunlit: bool,
) -> dict[str, Any]:
    """The coefficients that `Co2Pathway` takes, for these variables, each as (column, 1)."""
    fluxes_at = cache(fluxes_at)
    sunlight = fluxes_at(reference)[rrtmg.STREAMS.index("shortwave_down"), :, :1]

    def named(response: dict[str, np.ndarray], power: int) -> dict[str, np.ndarray]:
        kept = {name: values for name, values in response.items() if name in names and len(values) > power}
        return {name: values[power, :, None] for name, values in kept.items() if values.any()}

    def fitted(scale: np.ndarray) -> dict[str, Any]:
        response = fit_response(lambda co2: scale * fluxes_at(co2), interfaces, reference, seconds, order)
        return {"coefficients": named(response, 0), "quadratic": named(response, 1)}

    steady = LONGWAVE if sunlit else LONGWAVE + SHORTWAVE
    terms = fitted(steady)
    if sunlit:
        terms["sunlit"] = fitted(SHORTWAVE / sunlight) | {"mean": sunlight}
    if order > 1:
        logs = np.linspace(BEND, np.log(max(co2_range(reference)[0], STANDARD_PPM[0] * PPM) / reference), 5)[
            1:
        ]
        a, b = _fit_fluxes(fluxes_at, reference, order)
        left = [
            fluxes_at(reference * np.exp(log)) - fluxes_at(reference) - a * log - b * log**2 for log in logs
        ]
        bends = np.minimum(logs - BEND, 0) ** 2
        low = steady * np.tensordot(bends, left, 1) / (bends @ bends or 1)
        terms["low"] = named(_increments(low[None], interfaces, seconds), 0)
    return terms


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
    return _increments(_fit_fluxes(fluxes_at, reference, order), interfaces, seconds)


def _fit_fluxes(fluxes_at: Callable[[float], np.ndarray], reference: float, order: int) -> np.ndarray:
    logs, baseline = np.log(FITTED_RATIOS), fluxes_at(reference)
    slopes = np.stack([(fluxes_at(reference * np.exp(log)) - baseline) / log for log in logs])
    fitted = np.polynomial.polynomial.polyfit(logs, slopes.reshape(len(logs), -1), order - 1)
    return fitted.reshape(order, *baseline.shape)


def _increments(fluxes: np.ndarray, interfaces: np.ndarray, seconds: float) -> dict[str, np.ndarray]:
    """From changes of the fluxes, as (term, stream, column, interface)."""
    longwave_up, longwave_down, shortwave_up, shortwave_down = fluxes.swapaxes(0, 1)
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

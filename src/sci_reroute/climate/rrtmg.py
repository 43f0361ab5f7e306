"""Clear-sky radiative fluxes from RRTMG, as `climt` ships it.

Its Fortran crashes on some bad input, ends the process with status 0 on other, and is silently wrong on
the rest. So every value is checked first.
"""

import logging
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from typing import Any

import numpy as np

from sci_reroute.climate.concentrations import require_mole_fractions
from sci_reroute.errors import ReRouteError

STREAMS = ("longwave_up", "longwave_down", "shortwave_up", "shortwave_down")
MOST_LAYERS = 200
# The lowest and highest value of each input, and its units.
LIMITS = {
    "interfaces": (0, 1.2e5, "Pa"),
    "temperature": (140, 350, "K"),
    "surface_temperature": (140, 350, "K"),
    "humidity": (0, 0.06, "kg/kg"),
    "ozone": (0, 1e-4, "mol/mol"),
    "albedo": (0, 1, "parts of one"),
    "emissivity": (0, 1, "parts of one"),
    "sunlight": (0, 1500, "W/m2"),
    "cos_zenith": (1e-3, 1, "parts of one"),
    "methane": (0, 1e-4, "mol/mol"),
    "nitrous_oxide": (0, 1e-5, "mol/mol"),
}
PROFILES = ("temperature", "humidity", "ozone")


@dataclass
class Columns:
    """Profiles are (column, layer) from the top down, and the rest (column,) or one number.

    `sunlight` is the mean flux that arrives at the top, and `cos_zenith` where the sun stands meanwhile.
    """

    interfaces: np.ndarray
    temperature: np.ndarray
    humidity: np.ndarray
    ozone: np.ndarray
    surface_temperature: Any
    albedo: Any
    sunlight: Any
    cos_zenith: Any
    methane: Any = 1650e-9
    nitrous_oxide: Any = 306e-9
    emissivity: Any = 0.98

    def check(self) -> None:
        shape = np.shape(self.interfaces)
        if len(shape) != 2 or not shape[0] or not 4 <= shape[1] - 1 <= MOST_LAYERS:
            raise ReRouteError(
                f"RRTMG expects columns of 4 to {MOST_LAYERS} layers, found interfaces {shape}."
            )
        for field in fields(self):
            name, values = field.name, np.asarray(getattr(self, field.name), dtype=float)
            shapes = [(shape[0], shape[1] - 1)] if name in PROFILES else [(), shape[:1]]
            if name != "interfaces" and values.shape not in shapes:
                raise ReRouteError(
                    f"RRTMG expects {name} to have the shape {shapes[-1]}, found {values.shape}."
                )
            low, high, units = LIMITS[name]
            if not low <= values.min() <= values.max() <= high:  # NaN fails this too.
                raise ReRouteError(
                    f"RRTMG expects {name} from {low:g} to {high:g} {units}, "
                    f"found values from {values.min():g} to {values.max():g}."
                )
        if (np.diff(self.interfaces) <= 0).any():
            raise ReRouteError(
                "RRTMG expects interfaces whose pressure rises from the top down, found a fall."
            )
        # It has separate tables above and below 96 hPa, and needs layers in both.
        top, surface = self.interfaces[:, :2].mean(1).max(), self.interfaces[:, -1].min()
        if top > 9000 or surface < 3e4:
            raise ReRouteError(
                "RRTMG expects pressures in Pa, from a top layer above 9,000 to a surface below 30,000, "
                f"found {top:g} and {surface:g}."
            )


def fluxes(columns: Columns, co2: float) -> np.ndarray:
    """W/m2 as (stream, column, interface), in the order of `STREAMS` and from the top down."""
    columns.check()
    require_mole_fractions(co2, co2, "CO2")
    _, longwave, shortwave = _schemes()
    state = _blank_state(*columns.temperature.shape)
    given = {
        "air_pressure_on_interface_levels": columns.interfaces,
        "air_pressure": (columns.interfaces[:, 1:] + columns.interfaces[:, :-1]) / 2,
        "air_temperature": columns.temperature,
        "specific_humidity": columns.humidity / (1 - columns.humidity),  # climt treats it as per dry air.
        "surface_longwave_emissivity": columns.emissivity,
        "mole_fraction_of_ozone_in_air": columns.ozone,
        "mole_fraction_of_carbon_dioxide_in_air": co2,
        "mole_fraction_of_methane_in_air": columns.methane,
        "mole_fraction_of_nitrous_oxide_in_air": columns.nitrous_oxide,
        "surface_temperature": columns.surface_temperature,
        "zenith_angle": np.arccos(columns.cos_zenith),
    } | {name: columns.albedo for name in state if name.startswith("surface_albedo")}
    for name, values in given.items():
        # climt's arrays are (level, 1, column), from the surface up.
        state[name].values[...] = values.T[::-1, None] if np.ndim(values) == 2 else values
    found = longwave(state)[1] | shortwave(state)[1]
    names = [f"{way}welling_{band}_flux_in_air" for band, way in (each.split("_") for each in STREAMS)]
    result = np.stack([found[name].values[::-1, 0].T for name in names])
    result[2:] *= (columns.sunlight / result[3, :, 0])[:, None]
    if not np.isfinite(result).all():
        raise ReRouteError("Expected finite fluxes from RRTMG, found NaN or inf.")
    return result


@lru_cache(maxsize=1)
def _blank_state(count: int, layers: int) -> dict[str, Any]:
    """Making one takes longer than RRTMG does. Every call overwrites the same entries."""
    climt, *schemes = _schemes()
    return climt.get_default_state(schemes, grid_state=climt.get_grid(nx=count, ny=1, nz=layers))


@cache
def _schemes() -> tuple[Any, Any, Any]:
    """RRTMG keeps its options in global state, so a process has one configuration."""
    pint = logging.getLogger("pint.util")  # It warns of the units that climt redefines.
    level = pint.level
    pint.setLevel(logging.ERROR)
    try:
        import climt

        return climt, climt.RRTMGLongwave(), climt.RRTMGShortwave(ignore_day_of_year=True)
    except ImportError:
        raise ReRouteError(
            "Building a CO2 pathway from data needs RRTMG, which climt builds for Python 3.12 and no later one. "
            "In a Python 3.12, pip install 'sci-reroute[ace,rrtmg]' and run reroute ace pathway. Any Python takes "
            "its file, as --pathway. Or use the bundled table of the standard atmosphere, with --form standard."
        ) from None
    finally:
        pint.setLevel(level)

"""The units of ACE's fields. A label is believed and converted, and what is left must be plausible."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from sci_reroute.data import units
from sci_reroute.data.files.lazy import elementwise, is_in_memory
from sci_reroute.errors import ReRouteError

GRAVITY, WATER_DENSITY = 9.80665, 1000.0
FRACTIONS = ("land_fraction", "ocean_fraction", "sea_ice_fraction")
# For a wanted unit, another kind of unit in which the same field is often given, and the factor from that.
STAND_INS = {"m": ("m2 s-2", 1 / GRAVITY), "kg/m**2/s": ("m/s", WATER_DENSITY)}
# By the start of a name: the range of a map's mean, and what no cell exceeds.
PLAUSIBLE = {
    ("PRESsfc",): (5e4, 1.2e5, 1.5e5, "Pa"),
    ("surface_temperature", "TMP", "air_temperature_"): (150, 400, np.inf, "K"),
    ("specific_total_water_", "Q2m"): (-0.01, 0.1, np.inf, "kg/kg"),
    ("HGTsfc",): (-500, 9000, 9000, "m"),
    ("h500",): (3000, 8000, np.inf, "m"),
    FRACTIONS: (-0.01, 1.01, 2, "parts of one"),
}


def in_own_units(
    data: xr.Dataset, known: Mapping[str, str], means: Mapping[str, float], space: tuple[str, str]
) -> xr.Dataset:
    """Converted as each window is read. `known` has the checkpoint's variables, and their units or "".

    A variable is held to no range that its mean in the checkpoint, in `means`, lies outside.
    """
    converted = {}
    for name in known.keys() & data.data_vars.keys():
        values, wanted = data[name].variable, "1" if name in FRACTIONS else known[name]
        if (line := _conversion(str(values.attrs.get("units", "")).strip(), wanted, name)) is not None:
            lazy = elementwise(partial(_along, *line), values)
            values = converted[name] = lazy.load() if is_in_memory(values) else lazy
            values.attrs = values.attrs | {"units": wanted}
        for starts, (low, high, most, unit) in PLAUSIBLE.items():
            if name.startswith(starts) and low < means.get(name, (low + high) / 2) < high:
                first = values.isel({dim: 0 for dim in values.dims if dim not in space}).values
                if (first := first[np.isfinite(first)]).size and not (
                    low < first.mean() < high and first.max() < most
                ):
                    raise ReRouteError(
                        f"Expected {name!r} in {unit}, found that its first map averages {first.mean():g} and "
                        f"reaches {first.max():g}. Give it a 'units' attribute if it is in others."
                    )
    return data.assign(converted)


def _conversion(given: str, wanted: str, name: str) -> tuple[float, float] | None:
    """The slope and offset that take `given` to `wanted`. Ai2's own labels, such as "(0-1)", are no units."""
    if not given or not wanted or given == wanted or not (units.is_unit(given) and units.is_unit(wanted)):
        return None
    two = xr.DataArray([0.0, 1.0], attrs={"units": given})
    for unit, factor in [(wanted, 1.0), *([STAND_INS[wanted]] if wanted in STAND_INS else [])]:
        try:
            zero, one = factor * units.convert_array(two, unit, name).values
        except ReRouteError:
            continue
        return None if np.allclose([zero, one], [0, 1], atol=0) else (float(one - zero), float(zero))
    raise ReRouteError(f"Expected {name!r} in {wanted}, or a unit that converts to it, found {given!r}.")


def _along(slope: float, offset: float, values: np.ndarray) -> np.ndarray:
    return slope * values.astype(float) + offset

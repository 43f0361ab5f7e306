"""CO2 amounts. Emulators take mol/mol, and people write ppm."""

import re

import numpy as np
import xarray as xr

from sci_reroute.data.units import convert_array, is_unit
from sci_reroute.errors import ReRouteError

PPM = 1e-6
# Wider than any climate that is studied, and narrow enough that ppm and mol/mol cannot overlap.
LOWEST_PPM, HIGHEST_PPM = 10, 20_000


def require_mole_fractions(low: float, high: float, name: str) -> None:
    if not LOWEST_PPM * PPM <= low <= high <= HIGHEST_PPM * PPM:
        found = f"{low:g}" if low == high else f"values from {low:g} to {high:g}"
        hint = " For ppm, write the unit, as in '560 ppm'." if high >= LOWEST_PPM else ""
        raise ReRouteError(
            f"Expected {name} in mol/mol, from {LOWEST_PPM * PPM:g} to {HIGHEST_PPM * PPM:g}, found {found}.{hint}"
        )


def as_mole_fractions(co2: xr.DataArray) -> xr.DataArray:
    """The size of the values tells ppm from mol/mol. Their label cannot: fme calls mol/mol "ppm"."""
    units = str(co2.attrs.get("units", ""))
    if "kg" in units or "g/g" in units:
        raise ReRouteError(f"Expected {co2.name!r} in mol/mol or ppm, found the mass ratio {units!r}.")
    if units not in ("", "ppm", "ppmv", "mol/mol") and (is_unit(units) or re.search("[MGTP][tg] ?C", units)):
        try:
            scale = convert_array(xr.DataArray(1.0, attrs={"units": units}), "mol/mol", "CO2").item()
        except ReRouteError:
            raise ReRouteError(f"Expected {co2.name!r} in mol/mol or ppm, found {units!r}.") from None
        co2 = co2 if np.isclose(scale, PPM, atol=0) else co2.copy(data=co2.values.astype(float) * scale)
    known = co2.values[~np.isnan(co2.values)]
    if not known.size:
        raise ReRouteError(f"Expected values of {co2.name!r}, found none.")
    low, high = float(known.min()), float(known.max())
    if LOWEST_PPM <= low <= high <= HIGHEST_PPM:
        co2 = co2.copy(data=co2.values.astype(float) * PPM)
    elif not LOWEST_PPM * PPM <= low <= high <= HIGHEST_PPM * PPM:
        raise ReRouteError(
            f"Expected {co2.name!r} from {LOWEST_PPM} to {HIGHEST_PPM:,} ppm, all in ppm or all in mol/mol, "
            f"found values from {low:g} to {high:g}."
        )
    return co2.assign_attrs(units="mol/mol")

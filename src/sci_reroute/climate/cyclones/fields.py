"""Finds the tracker's fields in ACE, ERA5 and CMIP data, and brings them to SI units."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.errors import ReRouteError

GRAVITY = 9.8065  # m/s2, as in Ai2's reduction to sea level
GAS_CONSTANT = 287.05  # J/(kg K), dry air

# Each field's meaning, and the names that it is looked for under, ignoring case.
FIELDS = {
    "slp": (
        "sea-level pressure",
        ("sea_level_pressure", "PRMSL", "msl", "psl", "slp", "mean_sea_level_pressure"),
    ),
    "ps": ("surface pressure", ("PRESsfc", "sp", "ps", "surface_pressure")),
    "t2m": ("2 m temperature", ("TMP2m", "t2m", "VAR_2T", "tas", "2m_temperature")),
    "u": ("10 m eastward wind", ("UGRD10m", "u10", "VAR_10U", "uas", "10m_u_component_of_wind")),
    "v": ("10 m northward wind", ("VGRD10m", "v10", "VAR_10V", "vas", "10m_v_component_of_wind")),
    "temperature": ("upper-air temperature", ("air_temperature_3", "t", "ta", "temperature")),
    "geopotential": ("geopotential at 300 and 500 hPa", ("z", "zg", "geopotential")),
    "zs": ("surface height", ("HGTsfc", "orog", "zs", "z", "PHIS", "geopotential_at_surface")),
}
AXES = {
    "lat": ("lat", "latitude", "grid_yt"),
    "lon": ("lon", "longitude", "grid_xt"),
    "level": ("level", "pressure_level", "plev", "isobaricInhPa"),
}
WIND_UNITS = {
    "kt": 1852 / 3600,
    "kts": 1852 / 3600,
    "knot": 1852 / 3600,
    "knots": 1852 / 3600,
    "km/h": 1 / 3.6,
}


def find_fields(data: xr.Dataset, variables: Mapping[str, str]) -> dict[str, xr.DataArray]:
    """The fields that `data` has, still unread, on axes named `time`, `level`, `lat` and `lon`.

    `variables` gives the user's own name for any of them.
    """
    if unknown := set(variables) - set(FIELDS):
        raise ReRouteError(f"Cyclone variables: expected any of {', '.join(FIELDS)}, found {min(unknown)!r}.")
    data = _rename_axes(data)
    spelling = {str(name).lower(): str(name) for name in data.variables}
    found = {}
    for role, (_, names) in FIELDS.items():
        if role in variables:
            present = [variables[role]] if variables[role] in data else []
        else:
            present = [spelling[name.lower()] for name in names if name.lower() in spelling]
        for array in (data[name] for name in present):
            # ERA5 calls the geopotential `z`, both on pressure levels and at the surface.
            on_levels = "level" in array.dims
            wrong_kind = {"zs": on_levels, "geopotential": not on_levels}.get(role, False)
            # A level that was selected before saving is no longer an axis. Neither it nor a low one will do.
            hpa = _pressures(array)
            if (
                role not in variables
                and hpa.size
                and str(array.name).lower() in ("t", "ta", "temperature", "z")
            ):
                wrong_kind |= role == "zs" or (role == "temperature" and not _in_upper_air(hpa).any())
            if {"lat", "lon"} <= set(array.dims) and not wrong_kind:
                found[role] = array
                break
    return found


def _pressures(array: xr.DataArray) -> np.ndarray:
    """The levels of a field in hPa, whether they are an axis or a label. A height in metres reads as 1000."""
    for name, levels in array.coords.items():
        if levels.dtype.kind in "iuf" and (
            name in AXES["level"] or levels.attrs.get("units") in ("Pa", "hPa", "millibars")
        ):
            return _in_hpa(np.atleast_1d(levels.values))
    return np.array([1000] if "heightAboveGround" in array.coords and array.name == "t" else [])


def _in_hpa(levels: np.ndarray) -> np.ndarray:
    return np.round(levels / 100 if levels.max() > 2000 else levels)


def _in_upper_air(hpa: np.ndarray) -> np.ndarray:
    return (hpa >= 250) & (hpa <= 400)


def _rename_axes(data: xr.Dataset) -> xr.Dataset:
    renames = {name: axis for axis, names in AXES.items() for name in data.dims if name in names}
    for axis in ("lat", "lon"):
        if not any(name in data.coords for name in renames if renames[name] == axis):
            raise ReRouteError(
                f"Cyclones need a dimension with coordinates named {' or '.join(AXES[axis])}, "
                f"found dimensions {list(data.dims)} and coordinates {list(data.coords)}."
            )
    if "time" not in data.dims and "valid_time" in data.dims:
        data, renames["valid_time"] = data.drop_vars("time", errors="ignore"), "time"
    elif "valid_time" in data:
        data = data.set_coords("valid_time")
    renames = {old: new for old, new in renames.items() if old != new}
    return data.rename(renames) if renames else data


def choose_fields(available: set[str], criteria: Criteria, variables: Mapping[str, str]) -> list[str]:
    """Which fields to read, pressure first. Refuses if the criteria need one that is absent."""
    if absent := set(variables) - available:
        role = min(absent)
        raise ReRouteError(f"Cyclones: found no variable {variables[role]!r} to use as {FIELDS[role][0]}.")
    derived = "slp" not in available and "ps" in available
    needed = ["ps", "t2m", "zs"] if derived else ["slp"]
    if criteria.warm_core:
        by_thickness = "geopotential" in variables or available & {"geopotential", "temperature"} == {
            "geopotential"
        }
        needed.append("geopotential" if by_thickness else "temperature")
    if criteria.min_wind or {"u", "v"} <= available:
        needed += ["u", "v"]
    if not derived and (criteria.max_height < np.inf or "zs" in available):
        needed.append("zs")
    if missing := [role for role in needed if role not in available]:
        wanted = "; ".join(
            f"{role}, the {FIELDS[role][0]} ({', '.join(FIELDS[role][1])})" for role in missing
        )
        wanted += ", at 250 to 400 hPa" * (missing[-1] == "temperature")
        raise ReRouteError(
            f"Cyclones need fields that the data lacks: {wanted}. Add a file that has them, such as ACE's "
            f"forcing for HGTsfc, or give your own names, as in {missing[0]}=NAME."
        )
    return needed


def select_levels(role: str, array: xr.DataArray) -> xr.DataArray:
    """Only the pressure levels that the warm core is judged on, still unread."""
    if "level" not in array.dims:
        return array
    levels, hpa = array["level"].values, _in_hpa(array["level"].values)
    if role == "geopotential":
        chosen, expected = [*np.flatnonzero(hpa == 300), *np.flatnonzero(hpa == 500)], "300 and 500 hPa"
    else:
        chosen, expected = [*np.flatnonzero(_in_upper_air(hpa))], "250 to 400 hPa"
    if role not in ("geopotential", "temperature") or len(chosen) < 1 + (role == "geopotential"):
        expected = f"levels at {expected}" if role in ("geopotential", "temperature") else "no levels"
        raise ReRouteError(
            f"{array.name}, the {FIELDS[role][0]}: expected {expected}, found {levels.tolist()}."
        )
    return array.isel(level=chosen)


def to_si(role: str, array: xr.DataArray, values: np.ndarray) -> np.ndarray:
    """The values of `array` in SI units. Any levels are on the third axis from the end, and are reduced."""
    units = str(array.attrs.get("units", "")).lower()
    if role in ("slp", "ps"):
        return in_pascals(values, str(array.name))
    if role == "t2m" and values.max() < 100:
        return values + 273.15
    if role in ("u", "v") and units in WIND_UNITS:
        return values * WIND_UNITS[units]
    if role in ("zs", "geopotential"):
        by_name = str(array.name).lower() in ("z", "phis", "geopotential", "geopotential_at_surface")
        is_geopotential = "2" in units or "kg" in units or (by_name and not units)
        values = values / GRAVITY if is_geopotential else values * (1000 if units == "km" else 1)
    if role == "geopotential":
        # The hypsometric equation gives the mean temperature of the layer.
        return (values[..., 0, :, :] - values[..., 1, :, :]) * float(
            GRAVITY / GAS_CONSTANT / np.log(500 / 300)
        )
    return values.mean(-3) if "level" in array.dims else values


def in_pascals(pressure: np.ndarray, name: str) -> np.ndarray:
    """Pressure in Pa. Its size tells Pa from hPa more reliably than a file's attributes do."""
    highest = pressure.max()
    if 700 < highest < 2000:
        return pressure * 100
    if not 70_000 < highest < 200_000:
        raise ReRouteError(f"{name}: expected pressure in Pa or hPa, found a largest value of {highest:g}.")
    return pressure


def sea_level_pressure(ps: np.ndarray, t2m: np.ndarray, zs: np.ndarray) -> np.ndarray:
    """p_s exp(g z_s / (R T_2m)): the pressure beneath an isothermal column, as Ai2 derives it for ACE2."""
    return ps * np.exp(GRAVITY * zs / (GAS_CONSTANT * t2m))

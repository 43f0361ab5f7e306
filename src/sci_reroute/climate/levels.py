"""Layers to pressure levels, under CF's names."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sci_reroute.errors import ReRouteError

# ACE's name: the short name, the CF standard name and the units.
PROFILES = {
    "air_temperature": ("ta", "air_temperature", "K"),
    "eastward_wind": ("ua", "eastward_wind", "m s-1"),
    "northward_wind": ("va", "northward_wind", "m s-1"),
    "specific_total_water": ("qt", "mass_fraction_of_water_in_air", "1"),
}
PRESSURE = {"standard_name": "air_pressure", "units": "Pa", "positive": "down", "axis": "Z"}


def whole_profiles(names: Sequence[str], layers: int, hectopascals: Sequence[float]) -> list[str]:
    """The profiles that these variables give in full. Refuses levels that cannot be made."""
    if not all(isinstance(level, int | float) and 1 <= level <= 1100 for level in hectopascals):
        raise ReRouteError(f"Expected pressure levels in hPa, from 1 to 1100, found {list(hectopascals)}.")
    whole = [name for name in PROFILES if all(f"{name}_{layer}" in names for layer in range(max(layers, 2)))]
    if "PRESsfc" not in names or not whole:
        raise ReRouteError(
            f"Pressure levels need PRESsfc and every layer of one of {list(PROFILES)} among the kept variables."
        )
    return whole


def on_pressure_levels(
    run: xr.Dataset, ak: np.ndarray, bk: np.ndarray, hectopascals: Sequence[float]
) -> xr.Dataset:
    """Linear in log pressure between the layers' middles, and as lazy as `run`.

    A level in the outer half of the top or bottom layer has that layer's value, and one below the ground is NaN.
    """
    levels, layers = 100 * np.array(sorted(set(hectopascals), reverse=True), float), len(ak) - 1
    middles = (ak[1:] + ak[:-1]) / 2, (bk[1:] + bk[:-1]) / 2

    def interpolate(surface: np.ndarray, *values: np.ndarray) -> np.ndarray:
        logs = np.log(middles[0] + middles[1] * surface[..., None])
        above = np.clip((logs[..., None, :] <= np.log(levels)[:, None]).sum(-1) - 1, 0, layers - 2)
        (high, low), (upper, lower) = (
            [np.take_along_axis(each, above + step, -1) for step in (0, 1)]
            for each in (logs, np.stack(values, -1))
        )
        found = upper + (lower - upper) * np.clip((np.log(levels) - high) / (low - high), 0, 1)
        return np.where(levels <= surface[..., None], found, np.nan).astype(np.float32)

    variables = {}
    for name in whole_profiles([str(name) for name in run.data_vars], layers, hectopascals):
        short, standard, units = PROFILES[name]
        values = xr.apply_ufunc(
            interpolate,
            run["PRESsfc"],
            *(run[f"{name}_{layer}"] for layer in range(layers)),
            output_core_dims=[["plev"]],
            dask="parallelized",
            output_dtypes=[np.float32],
            dask_gufunc_kwargs={"output_sizes": {"plev": len(levels)}},
            keep_attrs="override",
        )
        methods = {key: value for key, value in values.attrs.items() if key == "cell_methods"}
        values.attrs = {"standard_name": standard, "units": units} | methods
        variables[short] = values.transpose(..., "plev", "lat", "lon")
    return xr.Dataset(variables).assign_coords(plev=("plev", levels, PRESSURE))

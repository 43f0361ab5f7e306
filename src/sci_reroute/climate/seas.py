"""Changes of the sea surface temperature: a map, a monthly cycle of maps, and Green's-function patches."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.climate.scores import SPELLINGS
from sci_reroute.core.numerals import to_float
from sci_reroute.data import units
from sci_reroute.data.files import open_dataset
from sci_reroute.data.files.lazy import computed
from sci_reroute.errors import ReRouteError

MOST_KELVIN = 30
NAME = "surface_temperature"
# As in the Green's Function Model Intercomparison Project (Bloch-Johnson et al. 2024).
PATCH_KELVIN, PATCH_HALF_WIDTHS = 2.0, (10, 40)


def read_pattern(source: Any, lat: np.ndarray, lon: np.ndarray) -> xr.Variable:
    """Kelvin over (lat, lon) or (month, lat, lon), interpolated from any grid. Where it is missing, zero."""
    where = "the SST pattern" if isinstance(source, xr.DataArray | xr.Dataset) else str(source)
    data = source if isinstance(source, xr.DataArray | xr.Dataset) else open_dataset(source)
    if isinstance(data, xr.Dataset):
        maps = [NAME] if NAME in data else [name for name in data.data_vars if _axes(data[name]) is not None]
        if len(maps) != 1:
            raise ReRouteError(f"Expected {NAME!r} or a single map in {where}, found {list(data.data_vars)}.")
        data = data[maps[0]]
    if (axes := _axes(data)) is None:
        raise ReRouteError(
            f"Expected {where} over latitude and longitude, with their values, found {data.dims}."
        )
    pattern = data.squeeze().rename(axes).astype(float).load()
    if given := str(data.attrs.get("units", "")).strip():  # A change of 1 degC is 1 K.
        pattern = pattern * np.ptp(
            units.convert_array(xr.DataArray([0, 1], attrs={"units": given}), "K", where).values
        )
    if others := [dim for dim in pattern.dims if dim not in SPELLINGS]:
        if len(others) > 1 or pattern.sizes[others[0]] != 12:
            raise ReRouteError(
                f"Expected one map or twelve monthly ones in {where}, found {dict(pattern.sizes)}."
            )
        labels = pattern[others[0]]
        months = (labels.dt.month if labels.dtype.kind in "MO" else labels).values
        if sorted(months - months.min()) != list(range(12)):
            raise ReRouteError(f"Expected each month once in {where}, found {months.tolist()}.")
        pattern = pattern.isel({others[0]: np.argsort(months)}).rename({others[0]: "month"})
    if not np.abs(pattern).max() <= MOST_KELVIN or pattern.mean() > MOST_KELVIN / 3:
        raise ReRouteError(
            f"Expected {where} to be a change of temperature, found values from {float(pattern.min()):g} to "
            f"{float(pattern.max()):g}. Subtract the present temperature first."
        )
    return _regridded(pattern, lat, lon).variable.transpose(..., "lat", "lon")


def patch(text: Any, lat: np.ndarray, lon: np.ndarray) -> tuple[str, xr.Variable]:
    """The label and map of "LAT,LON" or "LAT,LON,KELVIN": A cos^2(pi dlat / 20) cos^2(pi dlon / 80) near there."""
    try:
        numbers: list[Any] = [
            to_float(str(part).strip()) for part in (text.split(",") if isinstance(text, str) else text)
        ]
        north, east, kelvin = numbers if len(numbers) == 3 else (*numbers, PATCH_KELVIN)
        if not (abs(north) <= 90 and abs(east) <= 360 and 0 < abs(kelvin) <= MOST_KELVIN):
            raise ValueError
    except (ValueError, TypeError):
        raise ReRouteError(
            f"Expected a patch as LAT,LON or LAT,LON,KELVIN, such as 0,140, found {text!r}."
        ) from None
    across, along = (
        np.where(np.abs(apart) < half, np.cos(np.pi / 2 * apart / half) ** 2, 0)
        for apart, half in zip((lat - north, (lon - east + 180) % 360 - 180), PATCH_HALF_WIDTHS, strict=True)
    )
    if not (values := kelvin * np.outer(across, along)).any():
        raise ReRouteError(f"The patch at {text!r} lies between the cells of this grid.")
    place = f"{abs(north):g}{'NS'[north < 0]} {east % 360:g}E"
    return f"patch of {kelvin:+g} K at {place}", xr.Variable(("lat", "lon"), values)


def greens_function(patches: np.ndarray, responses: np.ndarray, ocean_area: np.ndarray) -> np.ndarray:
    """A global mean's response to each kelvin of ocean-mean warming, were all of that warming in one cell.

    Each patch's response per kelvin is shared over its cells, as their warming weights them. NaN where no
    patch reaches. `patches` is (patch, lat, lon).
    """
    sizes = np.abs(patches) * (ocean_area > 0)
    warming = (patches * ocean_area).sum((1, 2)) / ocean_area.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.tensordot(np.where(warming != 0, responses / warming, 0), sizes, 1) / sizes.sum(0)


def changed_sea(
    sea: xr.DataArray, steady: xr.Variable, cycle: xr.Variable | None, months: xr.Variable
) -> xr.DataArray:
    """sea + steady + cycle, added as each window is read. The cycle is linear between the middles of months.

    `months` has each time as months since the year began.
    """
    sizes = dict(steady.sizes) | ({} if cycle is None else dict(months.sizes)) | dict(sea.sizes)
    dims: list[str] = [dim for dim in ("scenario", "trajectory", "time", "lat", "lon") if dim in sizes]
    read = partial(_read_sea, dims, sea.variable, steady, cycle, months)
    return xr.DataArray(computed(read, {dim: sizes[dim] for dim in dims}, sea.dtype, sea.attrs), sea.coords)


def _read_sea(
    dims: list[str],
    sea: xr.Variable,
    steady: xr.Variable,
    cycle: xr.Variable | None,
    months: xr.Variable,
    key: Any,
) -> np.ndarray:
    def window(variable: xr.Variable) -> xr.Variable:
        return variable.isel(dict(zip(dims, key, strict=True)), missing_dims="ignore")

    total = window(sea) + window(steady)
    if cycle is not None:
        since = window(months) - 0.5
        earlier, later = (window(cycle).isel(month=(since // 1 + ahead).astype(int) % 12) for ahead in (0, 1))
        total = total + earlier + (later - earlier) * (since % 1)
    return total.transpose(*dims, missing_dims="ignore").values.astype(sea.dtype)


def _axes(values: xr.DataArray) -> dict[Any, str] | None:
    found = {
        dim: axis
        for axis, spellings in SPELLINGS.items()
        for dim in values.dims
        if str(dim).lower() in spellings and dim in values.coords
    }
    return found if len(found) == 2 else None


def _regridded(pattern: xr.DataArray, lat: np.ndarray, lon: np.ndarray) -> xr.DataArray:
    """Bilinear, round the globe, from the known cells alone. So a coast keeps the value of the sea beside it."""

    def weights(given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        spacing = np.abs((np.diff(given) + 180) % 360 - 180)
        reach = np.median(spacing[spacing > 0])
        order = np.argsort(given % 360)
        matrix = np.empty((len(wanted), len(given)))
        for row, index in zip(np.eye(len(given)), order, strict=True):
            matrix[:, index] = np.interp(wanted, given[order], row, period=360)
        # Nothing is drawn across a gap, such as that round a regional pattern or over a pole.
        return matrix * (np.abs((wanted[:, None] - given + 180) % 360 - 180) < 1.5 * reach)

    across, along = (
        weights(pattern[axis].values.astype(float), wanted) for axis, wanted in (("lat", lat), ("lon", lon))
    )
    pattern = pattern.transpose(..., "lat", "lon")
    known, total = (across @ each.values @ along.T for each in (pattern.notnull(), pattern.fillna(0)))
    return xr.DataArray(np.where(known > 1e-3, total / np.maximum(known, 1e-3), 0), dims=pattern.dims)

"""A checkpoint's grid, layers and time step, and putting data onto them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from sci_reroute.climate.scores import SPELLINGS
from sci_reroute.data.time.steps import elapsed
from sci_reroute.errors import ReRouteError

if TYPE_CHECKING:
    from fme.core.dataset_info import DatasetInfo

LAT, LON = "lat", "lon"
CF_AXES = {
    LAT: {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    LON: {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}
DEGREES_TOLERANCE = 1e-3


@dataclass
class Grid:
    """The interfaces of the layers lie at the pressures ak + bk * surface pressure, from the top down.

    Legacy checkpoints store area weights but no coordinates. They run from south to north, and eastwards
    from Greenwich, as all of Ai2's data do.
    """

    shape: tuple[int, int]
    lat: np.ndarray | None
    lon: np.ndarray | None
    weights: np.ndarray
    ak: np.ndarray
    bk: np.ndarray
    timestep: timedelta

    @staticmethod
    def of(info: "DatasetInfo") -> "Grid":
        state = info.get_state()
        vertical = state["vertical_coordinate"] or {}
        ak, bk = (np.array(vertical[name].tolist() if name in vertical else []) for name in ("ak", "bk"))
        coordinates = state["horizontal_coordinates"]
        if (coordinates and LAT not in coordinates) or "idepth" in vertical:
            raise ReRouteError(
                "Expected an atmosphere on a latitude-longitude grid, found another kind of model."
            )
        lat, lon = (np.array(coordinates[name].tolist()) if coordinates else None for name in (LAT, LON))
        area = info.gridded_operations.get_state()["state"]["area_weights"]
        weights = area[:, 0].double().cpu().numpy()
        rows, columns = info.img_shape
        return Grid((rows, columns), lat, lon, weights / weights.sum(), ak, bk, info.timestep)

    def steps_in(self, days: float) -> int:
        return round(timedelta(days=days) / self.timestep)

    def orient(self, data: xr.Dataset) -> xr.Dataset:
        """The same values in the checkpoint's order of latitudes and longitudes. Another grid is refused."""
        lat, lon = find_axis(data, LAT), find_axis(data, LON)
        if (found := (data.sizes[lat], data.sizes[lon])) != self.shape:
            raise ReRouteError(
                f"Expected the checkpoint's {self.shape} latitudes and longitudes, found {found}."
            )
        orders = {lat: self._latitude_order(data[lat].values), lon: self._longitude_order(data[lon].values)}
        data = data.isel({dim: order for dim, order in orders.items() if (np.diff(order) != 1).any()})
        eastwards = data[lon].values % 360 if self.lon is None else self.lon
        if np.abs(data[lon].values - eastwards).max() > DEGREES_TOLERANCE:
            data = data.assign_coords({lon: data[lon].variable.copy(data=eastwards)})
        swapped = {
            name: values.transpose(..., lat, lon)
            for name, values in data.data_vars.items()
            if {lat, lon} <= set(values.dims) and values.dims.index(lon) < values.dims.index(lat)
        }
        return data.assign(swapped)

    def require_same_layers(self, data: xr.Dataset) -> None:
        """Data need not describe their layers, but those that do must have the checkpoint's."""
        for prefix, expected, tolerance in (("ak_", self.ak, 1), ("bk_", self.bk, 1e-5)):
            count = sum(f"{prefix}{index}" in data.variables for index in range(len(data.variables)))
            found = np.array([data[f"{prefix}{index}"].values.flat[0] for index in range(count)], dtype=float)
            if (
                count
                and len(expected)
                and (count != len(expected) or np.abs(found - expected).max() > tolerance)
            ):
                raise ReRouteError(
                    f"Expected the checkpoint's layers, with {prefix}* = {show(expected)}, found {show(found)}."
                )

    def require_same_step(self, times: np.ndarray) -> None:
        if times.ndim == 1 and len(times) > 1 and times.dtype.kind in "MmO":
            found, expected = elapsed(times[:2])[1] / 3600, self.timestep.total_seconds() / 3600
            if abs(found / expected - 1) > 1e-3:
                raise ReRouteError(
                    f"Expected the checkpoint's time step of {expected:g} h, found {found:g} h."
                )

    def _latitude_order(self, found: np.ndarray) -> np.ndarray:
        order = np.argsort(found)
        if self.lat is None:
            cosines = np.cos(np.radians(found[order].astype(float)))
            if np.abs(cosines / cosines.sum() - self.weights).max() > 1e-4 * self.weights.max():
                raise ReRouteError(
                    "Expected latitudes whose cosines give the checkpoint's area weights, "
                    f"found {show(found[order])}. Is one grid Gaussian and the other regular?"
                )
            return order
        order = order[np.argsort(np.argsort(self.lat))]
        if np.abs(found[order] - self.lat).max() > DEGREES_TOLERANCE:
            raise ReRouteError(f"Expected the checkpoint's latitudes {show(self.lat)}, found {show(found)}.")
        return order

    def _longitude_order(self, found: np.ndarray) -> np.ndarray:
        count = len(found)
        evenly = (found % 360).min() + np.arange(count) * 360 / count
        expected = evenly if self.lon is None else self.lon
        apart = np.abs((found - expected[:, None] + 180) % 360 - 180)
        if apart.min(1).max() > DEGREES_TOLERANCE:
            raise ReRouteError(f"Expected the longitudes {show(expected)}, found {show(found)}.")
        return apart.argmin(1)


def find_axis(data: xr.Dataset, axis: str) -> str:
    for dim in map(str, data.dims):
        if dim.lower() in SPELLINGS[axis] and dim in data.coords:
            return dim
    raise ReRouteError(
        f"Expected a dimension with coordinates called one of {list(SPELLINGS[axis])}, "
        f"found the coordinates {list(data.coords)}."
    )


def show(values: np.ndarray) -> str:
    numbers = [f"{value:g}" for value in values]
    return f"[{', '.join(numbers if len(numbers) < 10 else [*numbers[:3], '...', numbers[-1]])}]"


def on_grid(values: xr.DataArray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Values over latitude, longitude or both, matched by label, as (lat, lon) with size 1 where they lack one."""
    for axis, wanted in ((LAT, lat), (LON, lon)):
        found = [dim for dim in values.dims if str(dim).lower() in SPELLINGS[axis]]
        values = values.rename({found[0]: axis}) if found else values.expand_dims(axis)
        if axis in values.coords:
            apart = np.abs((values[axis].values - wanted[:, None] + 180) % 360 - 180)
            if apart.min(1).max() > DEGREES_TOLERANCE:
                raise ReRouteError(
                    f"Expected values at the {axis} {show(wanted)}, found {show(values[axis].values)}."
                )
            values = values.isel({axis: apart.argmin(1)})
    if values.ndim > 2 or values.sizes[LAT] not in (1, len(lat)) or values.sizes[LON] not in (1, len(lon)):
        raise ReRouteError(
            f"Expected values over {len(lat)} lat and {len(lon)} lon, found {dict(values.sizes)}."
        )
    return values.transpose(LAT, LON).values

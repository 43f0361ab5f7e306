"""The one opener of netCDF and zarr, and finding the trajectory and time among a Dataset's dimensions."""

import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore, ZarrStore

from sci_reroute.data.files.keywords import Keywords
from sci_reroute.data.files.lazy import NETCDF_LOCK
from sci_reroute.data.files.markers import blank_variables
from sci_reroute.data.files.names import RUN_NAMES, TIME, TRAJECTORY, Choice, find_name, find_role
from sci_reroute.data.files.sources import ZARR, File, Location, locate, reading
from sci_reroute.data.time.parsing import read_times, unpack_dates
from sci_reroute.errors import ReRouteError

# As a dimension, none of these is ever space.
_RUN_DIMENSIONS = (*RUN_NAMES, "sample", "batch", "member", "realization", "ensemble")
TIME_NAMES = ("time", "times", "t-coordinate", "timestep", "time_step", "step")
Groups = tuple[dict[str, xr.Dataset], Callable[[], None]]


def open_dataset(source: Location, storage_options: Mapping[str, Any] | None = None) -> xr.Dataset:
    """A netCDF file or a zarr store, here or at a URL, with the dimensions that it has. Values stay on disk."""
    with reading(file := locate(source, storage_options)):
        groups, close = open_groups(file)
        data = blank_variables(groups[""], Keywords())
    data.set_close(close)
    return data


def open_groups(file: File, names: Sequence[str] = (), **decoding: Any) -> Groups:
    """The root, as "", and any of the groups `names`; and what closes the file until it is next read.

    `decoding` is for `xarray.open_dataset`, where ReRoute wrote the file itself.
    """
    stores: dict[str, Any]
    if file.kind == ZARR:
        import zarr

        # A web server lists no folders, so there the consolidated metadata are all there is to go by.
        store, consolidated = (
            (file.path, False) if file.is_local else (file.system.get_mapper(file.path), None)
        )
        root = zarr.open_group(store, mode="r", use_consolidated=consolidated)
        stores = {"": _zarr_store(root)} | {name: _zarr_store(root[name]) for name in names if name in root}
    elif file.is_local:
        manager = CachingFileManager(_open_netcdf, file.path, mode="r", lock=NETCDF_LOCK)
        held = [name for name in names if name in manager.acquire().groups]
        stores = {name: NetCDF4DataStore(manager, name or None, "r") for name in ("", *held)}
    else:
        stores = {"": file.open()}
    # Left to guess the engine, xarray would spend a second importing every package that offers one.
    opener = partial(xr.open_dataset, engine="store" if file.is_local or file.kind == ZARR else None)
    groups = {
        name: opener(own, **decoding) if decoding else _decode(opener(own, cache=False, decode_cf=False))
        for name, own in stores.items()
    }
    groups[""].encoding["source"] = file.name
    return groups, stores[""].close if file.is_local else groups[""].close


def _open_netcdf(path: str, mode: Literal["r"]) -> Any:
    import netCDF4

    try:
        root = netCDF4.Dataset(path, mode)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise ReRouteError(f"expected a netCDF file or a zarr store: {cause}.") from None
    # Each variable of each open file would cache 64 MiB of chunks. A chunk of one time is read only once.
    for own in root.variables.values():
        if own.ndim > 2 and (TIME, 1) in zip(own.dimensions, own.chunking() or (), strict=False):
            own.set_var_chunk_cache(size=1)
    return root


def _zarr_store(group: Any) -> ZarrStore:
    for name, array in group.arrays():
        storage = {key: value for key, value in array.metadata.to_dict().items() if key != "attributes"}
        if 'pickle"' in json.dumps(storage | {"dimension_names": None}, default=repr).lower():
            raise ReRouteError(f"{name!r} is stored with pickle, which can run code. Expected plain arrays.")
    return ZarrStore(group, "r", use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)


def _decode(raw: xr.Dataset) -> xr.Dataset:
    for own in raw.variables.values():  # Once unpacked, netCDF's default fill would look like a reading.
        if own.dtype == "i2" and own.attrs.keys() & {"scale_factor", "missing_value", "_Unsigned"} == {
            "scale_factor"
        }:
            own.attrs.setdefault("_FillValue", np.int16(-32767))
    # A quantity measured in days or seconds stays a number.
    try:
        return xr.decode_cf(raw, decode_timedelta=False)
    except ValueError:
        return xr.decode_cf(raw, decode_timedelta=False, decode_times=False)  # Such as "months since 1850".


def name_dimensions(data: xr.Dataset, how: Keywords) -> xr.Dataset:
    """Call the dimensions `trajectory` and `time`, each with its labels if the file has any.

    Afterwards `time` is a variable over the time dimension, and over `trajectory` too if runs have their own.
    """
    trajectory = _find(data, TRAJECTORY, how.trajectory)
    if trajectory is None and how.trajectory is None:
        trajectory = next((name for alias in _RUN_DIMENSIONS if (name := find_name(alias, data.dims))), None)
    if trajectory is not None:
        data = _adopt(data, TRAJECTORY, trajectory)

    time = _find(data, TIME, how.time)
    if time is None and how.time is None:
        dims = [str(dim) for dim in data.dims if dim != TRAJECTORY]
        time = next(
            (dim for dim in dims if _holds_times(data[dim]) or data[dim].attrs.get("axis") == "T"), None
        )
    if time is None:
        return data.rename({TIME: "time_axis"}) if TIME in data.dims else data
    if time not in data.variables:  # The times may be in a variable beside the dimension.
        over = [name for name in data.variables if set(data[name].dims) - {TRAJECTORY} == {time}]
        time = next((str(name) for name in over if _holds_times(data[name])), time)
    if time not in data.dims and not set(data[time].dims) - {TRAJECTORY}:
        # A stamp, not an axis: on the one snapshot in this file, or on each sample of a static problem.
        return data.set_coords(time).rename({time: TIME}) if not data[time].ndim else data
    data = _adopt(data, TIME, time)
    if TIME not in data.variables or data[TIME].ndim > 1 or not data[TIME].size:
        return data
    times, units = data[TIME].values, str(data[TIME].attrs.get("units", "YY"))
    if isinstance(times[0], bytes | str):  # As WRF writes them.
        times = pa.array(np.char.strip(times.astype(str)))
    elif times.dtype.kind not in "iuf" or not re.search("(?i)yy|%y", units):
        return data
    dates = read_times({time: times}, how.dayfirst, how.calendar or data[TIME].attrs.get("calendar"))
    return data if dates is times else data.assign_coords({TIME: dates})


def _find(data: xr.Dataset, role: str, choice: Choice) -> str | None:
    names = [name for name in data.variables if choice or data[name].ndim]
    return find_role(role, choice, dict.fromkeys([*data.dims, *names]))


def _holds_times(variable: xr.DataArray) -> bool:
    name = str(variable.name)
    return (
        name == "t"
        or name.lower() in TIME_NAMES
        or variable.dtype.kind == "M"
        or (
            name.lower() in ("date", "dates", "datetime")
            and unpack_dates(variable.values).dtype.kind in "MOSU"
        )
        or variable.attrs.get("standard_name") == TIME
        or " since " in str(variable.encoding.get("units") or variable.attrs.get("units"))
    )


def _adopt(data: xr.Dataset, role: str, name: str) -> xr.Dataset:
    """Give `role` as a name to the dimension `name`, or to the variable `name` and its dimension."""
    dims = (
        [name] if name in data.dims else [dim for dim in data[name].dims if dim != TRAJECTORY or role == dim]
    )
    if len(dims) != 1 or (role == TIME and dims == [TRAJECTORY]):
        raise ReRouteError(f"{role}={name!r}: expected a dimension of its own, found {data[name].dims}.")
    if name == dims[0] == role:
        return data
    if role in data.dims and role != dims[0]:
        raise ReRouteError(f"{role}={name!r}, but another dimension is already called {role!r}.")
    # `rename` and `swap_dims` cannot do this for times that differ between trajectories.
    variables: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for old, variable in data.variables.items():
        new = role if old == name else f"{role}_original" if old == role else old
        renamed = variable.to_base_variable().copy(deep=False)
        renamed.dims = tuple(role if dim == dims[0] else dim for dim in variable.dims)
        (coords if old in data.coords or new == role else variables)[new] = renamed
    return xr.Dataset(variables, coords, data.attrs)

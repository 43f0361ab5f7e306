"""netCDF and zarr, and finding the trajectory and time among a Dataset's dimensions."""

import json
from collections.abc import Hashable
from pathlib import Path

import xarray as xr

from sci_reroute.data.files.names import RUN_NAMES, TIME, TRAJECTORY, Choice, Roles, find_name, find_role
from sci_reroute.errors import ReRouteError

# As a dimension, none of these is ever space.
_RUN_DIMENSIONS = (*RUN_NAMES, "sample", "batch", "member", "realization", "ensemble")
TIME_NAMES = ("time", "times", "t-coordinate", "timestep", "time_step", "step")


def open_netcdf(path: Path) -> xr.Dataset:
    return _decode(xr.open_dataset(path, engine="netcdf4", cache=False, decode_cf=False))


def open_zarr(path: Path) -> xr.Dataset:
    import zarr

    # Both readers skip consolidated metadata, so that what is checked is what is used.
    for name, array in zarr.open_group(path, mode="r", use_consolidated=False).arrays():
        storage = {key: value for key, value in array.metadata.to_dict().items() if key != "attributes"}
        if 'pickle"' in json.dumps(storage | {"dimension_names": None}, default=repr).lower():
            raise ReRouteError(f"{name!r} is stored with pickle, which can run code. Expected plain arrays.")
    return _decode(xr.open_dataset(path, engine="zarr", cache=False, decode_cf=False, consolidated=False))


def _decode(raw: xr.Dataset) -> xr.Dataset:
    # A quantity measured in days or seconds stays a number.
    try:
        return xr.decode_cf(raw, decode_timedelta=False)
    except ValueError:
        return xr.decode_cf(raw, decode_timedelta=False, decode_times=False)  # Such as "months since 1850".


def name_dimensions(data: xr.Dataset, roles: Roles) -> xr.Dataset:
    """Call the dimensions `trajectory` and `time`, each with its labels if the file has any.

    Afterwards `time` is a variable over the time dimension, and over `trajectory` too if runs have their own.
    """
    trajectory = _find(data, TRAJECTORY, roles.trajectory)
    if trajectory is None and roles.trajectory is None:
        trajectory = next((name for alias in _RUN_DIMENSIONS if (name := find_name(alias, data.dims))), None)
    if trajectory is not None:
        data = _adopt(data, TRAJECTORY, trajectory)

    time = _find(data, TIME, roles.time)
    if time is None and roles.time is None:
        time = _time_by_convention(data)
    if time is None:
        return data.rename({TIME: "time_axis"}) if TIME in data.dims else data
    if time not in data.variables:  # The times may be in a variable beside the dimension.
        over = [name for name in data.variables if set(data[name].dims) - {TRAJECTORY} == {time}]
        time = next((str(name) for name in over if _holds_times(data[name])), time)
    if time not in data.dims and not set(data[time].dims) - {TRAJECTORY}:
        # A stamp, not an axis: on the one snapshot in this file, or on each sample of a static problem.
        return data.set_coords(time).rename({time: TIME}) if not data[time].ndim else data
    return _adopt(data, TIME, time)


def _find(data: xr.Dataset, role: str, choice: Choice) -> str | None:
    names = [name for name in data.variables if choice or data[name].ndim]
    return find_role(role, choice, dict.fromkeys([*data.dims, *names]))


def _time_by_convention(data: xr.Dataset) -> str | None:
    for name in data.dims:
        if name != TRAJECTORY and (_holds_times(data[name]) or data[name].attrs.get("axis") == "T"):
            return str(name)
    return None


def _holds_times(variable: xr.DataArray) -> bool:
    name = str(variable.name)
    return (
        name == "t"
        or name.lower() in TIME_NAMES
        or variable.dtype.kind == "M"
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

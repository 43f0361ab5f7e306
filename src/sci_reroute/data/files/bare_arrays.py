"""Arrays whose files do not name their axes: .npz, .npy, .pt, .mat and plain HDF5."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data.files.gridded import TIME_NAMES
from sci_reroute.data.files.keywords import Keywords, axis_names
from sci_reroute.data.files.names import TIME, TRAJECTORY, find_name, list_names
from sci_reroute.data.files.sources import MATLAB, NUMPY, File
from sci_reroute.errors import ReRouteError

MAX_AXES, MAX_NESTING = 10, 8


def load_arrays(file: File) -> dict[str, xr.Variable]:
    """Nested arrays are named by their path, as in run_u."""

    def flatten(name: str, item: Any, depth: int) -> dict[str, xr.Variable]:
        if hasattr(item, "detach"):
            item = (item.float() if "bfloat" in str(item.dtype) else item).detach().numpy()
        is_plain = isinstance(item, list | tuple) and all(isinstance(own, int | float | str) for own in item)
        if is_plain or isinstance(item, int | float | np.ndarray):
            values = np.asarray(item)
            return {
                name or file.unpacked.stem: xr.Variable([f"axis_{at}" for at in range(values.ndim)], values)
            }
        if not isinstance(item, Mapping | list | tuple):
            return {}
        if depth == MAX_NESTING or id(item) in seen:
            raise ReRouteError(f"expected containers nested at most {MAX_NESTING} deep, each used once.")
        seen.add(id(item))
        found: dict[str, xr.Variable] = {}
        for key, entry in item.items() if isinstance(item, Mapping) else enumerate(item):
            found |= flatten(f"{name}_{key}" if name else str(key), entry, depth + 1)
        return found

    seen: set[int] = set()
    with file.open() as opened:
        if file.kind == MATLAB:
            arrays = flatten("", _load_matlab(opened), 0).items()
            return {
                name: own for name, own in arrays if own.size and own.dtype.kind in "biufc" and name[0] != "_"
            }
        source = file.path if file.is_local else opened
        try:
            if file.kind == NUMPY:
                mapped = file.is_local and file.unpacked.suffix.lower() == ".npy"
                stored = np.load(source if mapped else opened, "c" if mapped else None, allow_pickle=False)
                return flatten("", stored if isinstance(stored, np.ndarray) else dict(stored), 0)
            import torch

            mapped = file.is_local and zipfile.is_zipfile(source)
            stored = torch.load(source, map_location="cpu", weights_only=True, mmap=mapped)
        except (ValueError, pickle.UnpicklingError) as error:
            raise ReRouteError(
                "expected plain arrays, found a damaged file or objects, which can run code."
            ) from error
    return flatten("", stored, 0)


def _load_matlab(opened: Any) -> Any:
    import h5py
    import scipy.io

    def read(item: Any) -> Any:
        if isinstance(item, h5py.Group):
            return {name: read(own) for name, own in item.items() if name[0] != "#"}
        is_numbers = re.match(rb"double|single|u?int|logical", item.attrs.get("MATLAB_class", b"double"))
        return np.asarray(item).T.squeeze() if is_numbers and "MATLAB_empty" not in item.attrs else None

    if scipy.io.matlab.matfile_version(opened)[0] < 2:
        return scipy.io.loadmat(opened, simplify_cells=True)
    with h5py.File(opened, "r") as root:  # Version 7.3 is HDF5, with the axes reversed.
        return read(root)


def name_axes(arrays: dict[str, xr.Variable], how: Keywords) -> xr.Dataset:
    """Name the axes that the user gives, and those of smaller arrays where their sizes leave one choice."""
    if not arrays:
        raise ReRouteError("expected arrays of numbers, found none.")
    given = _given_axes(arrays, how)
    arrays = {name: array for name, array in arrays.items() if given.get(name, ()) is not None}
    named = {name: dims for name, dims in given.items() if dims is not None}
    sizes: dict[str, int] = {}
    for name, dims in sorted(named.items(), key=lambda entry: -len(entry[1])):
        shape = arrays[name].shape
        if len(dims) != len(shape) or len(set(dims)) < len(dims) or len(dims) > MAX_AXES:
            raise ReRouteError(f"axes: expected one name for each axis of {name!r} {shape}, found {dims}.")
        for dim, size in zip(dims, shape, strict=True):
            if sizes.setdefault(dim, size) != size and size != 1:
                raise ReRouteError(
                    f"axes: expected {sizes[dim]} entries along {dim!r}, found {size} in {name!r}."
                )

    variables = {}
    for name, array in arrays.items():
        variable = array.copy(deep=False)
        if name in named:
            variable.dims = named[name]
            variable = variable.isel({dim: 0 for dim in named[name] if variable.sizes[dim] != sizes[dim]})
        else:
            variable = variable.isel({dim: 0 for dim, size in variable.sizes.items() if size == 1})
            variable.dims = _fit_axes(name, variable.shape, sizes, how)
        if name in sizes and variable.dims != (name,) and name != TIME:
            raise ReRouteError(
                f"axes: {name!r} is already the name of an array of shape {array.shape}. "
                "Call the axis something else."
            )
        variables[name] = variable
    return xr.Dataset(variables)


def _is_time(name: str, how: Keywords) -> bool:
    if how.time is not None:
        return bool(how.time and find_name(how.time, [name]))
    return name == "t" or name.lower() in TIME_NAMES


def _given_axes(arrays: dict[str, xr.Variable], how: Keywords) -> Mapping[str, tuple[str, ...] | None]:
    """The axes that are known without comparing sizes. None leaves an array out."""
    axes = how.axes
    shapes = ", ".join(f"{name!r} {array.shape}" for name, array in list(arrays.items())[:20])
    if isinstance(axes, Mapping):
        if unknown := [name for name in axes if name not in arrays]:
            raise ReRouteError(f"axes: there is no array {list_names(unknown)}. Found {shapes}.")
        return {name: None if dims is None else axis_names(dims) for name, dims in axes.items()}
    if axes is not None:
        fitting = {
            name: axis_names(axes) for name, array in arrays.items() if array.ndim == len(axis_names(axes))
        }
        if not fitting:
            raise ReRouteError(
                f"axes: no array has the {len(axis_names(axes))} axes {axis_names(axes)}. Found {shapes}."
            )
        return fitting
    labelled = {
        name: tuple(map(str, array.dims))
        for name, array in arrays.items()
        if array.ndim and not any(str(dim).startswith("axis_") for dim in array.dims)
    }
    if labelled:
        return labelled
    times = [name for name, array in arrays.items() if _is_time(name, how) and array.ndim == 1]
    if all(array.ndim <= 1 for array in arrays.values()):  # Columns of a table.
        longest = times[0] if times else max(arrays, key=lambda name: arrays[name].size)
        return {longest: (TIME if times else TRAJECTORY,)[: arrays[longest].ndim]}
    raise ReRouteError(
        f"the arrays {shapes} do not name their axes. Name those of the largest, such as "
        "axes=('trajectory', 'time', 'row', 'column'), or give a dict from each array to its axes."
    )


def _fit_axes(name: str, shape: tuple[int, ...], sizes: dict[str, int], how: Keywords) -> tuple[str, ...]:
    fits = [dims for dims in combinations(sizes, len(shape)) if tuple(sizes[dim] for dim in dims) == shape]
    # An array called x or times holds the labels of that axis.
    own = [dims for dims in fits if dims == (name,) or (dims[-1:] == (TIME,) and _is_time(name, how))]
    if len(own or fits) == 1:
        return (own or fits)[0]
    problem = f"could have the axes {fits[0]} or {fits[1]}" if fits else f"does not fit the axes {sizes}"
    raise ReRouteError(
        f"axes: {name!r} {shape} {problem}. Give axes= as a dict from each array to its axes, "
        "with None for an array to leave out."
    )

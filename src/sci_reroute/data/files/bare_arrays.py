"""Arrays whose files do not name their axes: .npz, .npy, .pt and plain HDF5."""

import pickle
import zipfile
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data.files.gridded import TIME_NAMES
from sci_reroute.data.files.names import TIME, TRAJECTORY, Roles, find_name, list_names
from sci_reroute.errors import ReRouteError

Axes = str | Sequence[str] | Mapping[str, str | Sequence[str] | None]
MAX_AXES, MAX_NESTING = 10, 8


def load_numpy(path: Path) -> dict[str, xr.Variable]:
    try:
        if path.suffix.lower() == ".npy":
            return {path.stem: _unnamed(np.load(path, mmap_mode="c", allow_pickle=False))}
        with np.load(path, allow_pickle=False) as archive:
            return {name: _unnamed(archive[name]) for name in archive.files}
    except ValueError as error:
        raise ReRouteError(
            "expected plain arrays, found a damaged file or pickled objects, which can run code."
        ) from error


def load_torch(path: Path) -> dict[str, xr.Variable]:
    import torch

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise ReRouteError(
            "expected only tensors, found a damaged file or other objects, which can run code. "
            "Save a dict of tensors."
        ) from error

    def flatten(name: str, item: Any, depth: int) -> dict[str, xr.Variable]:
        if isinstance(item, torch.Tensor):
            tensor = item.detach().float() if item.dtype == torch.bfloat16 else item.detach()
            return {name or path.stem: _unnamed(tensor.numpy())}
        if isinstance(item, list | tuple) and all(isinstance(entry, int | float | str) for entry in item):
            return {name or path.stem: _unnamed(np.array(item))}
        if isinstance(item, int | float):
            return {name or path.stem: _unnamed(np.array(item))}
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
    return flatten("", stored, 0)


def _unnamed(values: np.ndarray) -> xr.Variable:
    return xr.Variable([f"axis_{at}" for at in range(values.ndim)], values)


def name_axes(arrays: dict[str, xr.Variable], axes: Axes | None, roles: Roles) -> xr.Dataset:
    """Name the axes that the user gives, and those of smaller arrays where their sizes leave one choice."""
    if not arrays:
        raise ReRouteError("expected arrays of numbers, found none.")
    given = _given_axes(arrays, axes, roles)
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
            variable.dims = _fit_axes(name, variable.shape, sizes, roles)
        if name in sizes and variable.dims != (name,) and name != TIME:
            raise ReRouteError(
                f"axes: {name!r} is already the name of an array of shape {array.shape}. "
                "Call the axis something else."
            )
        variables[name] = variable
    return xr.Dataset(variables)


def _names(axes: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(axes.replace(",", " ").split() if isinstance(axes, str) else map(str, axes))


def _is_time(name: str, roles: Roles) -> bool:
    if roles.time is not None:
        return bool(roles.time and find_name(roles.time, [name]))
    return name == "t" or name.lower() in TIME_NAMES


def _given_axes(
    arrays: dict[str, xr.Variable], axes: Axes | None, roles: Roles
) -> Mapping[str, tuple[str, ...] | None]:
    """The axes that are known without comparing sizes. None leaves an array out."""
    shapes = ", ".join(f"{name!r} {array.shape}" for name, array in list(arrays.items())[:20])
    if isinstance(axes, Mapping):
        if unknown := [name for name in axes if name not in arrays]:
            raise ReRouteError(f"axes: there is no array {list_names(unknown)}. Found {shapes}.")
        return {name: None if dims is None else _names(dims) for name, dims in axes.items()}
    if axes is not None:
        fitting = {name: _names(axes) for name, array in arrays.items() if array.ndim == len(_names(axes))}
        if not fitting:
            raise ReRouteError(
                f"axes: no array has the {len(_names(axes))} axes {_names(axes)}. Found {shapes}."
            )
        return fitting
    labelled = {
        name: tuple(map(str, array.dims))
        for name, array in arrays.items()
        if array.ndim and not any(str(dim).startswith("axis_") for dim in array.dims)
    }
    if labelled:
        return labelled
    times = [name for name, array in arrays.items() if _is_time(name, roles) and array.ndim == 1]
    if all(array.ndim <= 1 for array in arrays.values()):  # Columns of a table.
        longest = times[0] if times else max(arrays, key=lambda name: arrays[name].size)
        return {longest: (TIME if times else TRAJECTORY,)[: arrays[longest].ndim]}
    raise ReRouteError(
        f"the arrays {shapes} do not name their axes. Name those of the largest, such as "
        "axes=('trajectory', 'time', 'row', 'column'), or give a dict from each array to its axes."
    )


def _fit_axes(name: str, shape: tuple[int, ...], sizes: dict[str, int], roles: Roles) -> tuple[str, ...]:
    fits = [dims for dims in combinations(sizes, len(shape)) if tuple(sizes[dim] for dim in dims) == shape]
    # An array called x or times holds the labels of that axis.
    own = [dims for dims in fits if dims == (name,) or (dims[-1:] == (TIME,) and _is_time(name, roles))]
    if len(own or fits) == 1:
        return (own or fits)[0]
    problem = f"could have the axes {fits[0]} or {fits[1]}" if fits else f"does not fit the axes {sizes}"
    raise ReRouteError(
        f"axes: {name!r} {shape} {problem}. Give axes= as a dict from each array to its axes, "
        "with None for an array to leave out."
    )

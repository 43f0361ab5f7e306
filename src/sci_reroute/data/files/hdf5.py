"""HDF5 files: The Well's layout, one group for each trajectory, or plain arrays."""

from collections import Counter
from typing import Any

import h5py
import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager

from sci_reroute.data.files.bare_arrays import name_axes
from sci_reroute.data.files.gridded import Groups, open_groups
from sci_reroute.data.files.keywords import Keywords
from sci_reroute.data.files.lazy import stored
from sci_reroute.data.files.names import TIME, TRAJECTORY, natural_order
from sci_reroute.data.files.sources import File
from sci_reroute.errors import ReRouteError

COMPONENT = "component"
_WELL_GROUPS = ("scalars", "t0_fields", "t1_fields", "t2_fields")


def open_hdf5(file: File, how: Keywords) -> Groups:
    """The file as one Dataset under the name "", or a Dataset for each group if the groups are alike."""
    manager = CachingFileManager(_open, file, mode="r")
    root = manager.acquire()
    if "dimensions" in root and any(group in root for group in _WELL_GROUPS[1:]):
        parts = {"": _open_well(manager, root)}
    elif how.axes is None and any("DIMENSION_LIST" in dataset.attrs for dataset in _datasets(root).values()):
        manager.close()
        return open_groups(file)  # netCDF is HDF5 with named dimensions.
    else:
        groups = {name: root[name] for name in sorted(root, key=natural_order)}
        contents = [
            set(_datasets(group)) if isinstance(group, h5py.Group) else None for group in groups.values()
        ]
        if len(groups) < 2 or not contents[0] or any(own != contents[0] for own in contents):
            groups = {"": root}
        parts = {name: _open_plain(manager, group, how) for name, group in groups.items()}
    return parts, manager.close


def _open(file: File, mode: str) -> h5py.File:
    return h5py.File(file.path if file.is_local else file.open(), mode)


def _datasets(group: Any) -> dict[str, Any]:
    """The arrays of numbers under `group`, by their own name, or by their path where names repeat."""
    found: dict[str, Any] = {}

    def visit(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc" and item.shape is not None:
            found[path] = item

    group.visititems(visit)
    uses = Counter(path.rpartition("/")[2] for path in found)
    return {
        name if uses[name := path.rpartition("/")[2]] == 1 else path.replace("/", "_"): dataset
        for path, dataset in found.items()
    }


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _variable(manager: CachingFileManager, dataset: Any) -> xr.Variable:
    dims = [axis.label or f"axis_{at}" for at, axis in enumerate(dataset.dims)] if dataset.ndim else []
    units = dataset.attrs.get("units", dataset.attrs.get("unit"))
    attrs = {} if units is None else {"units": _text(units)}
    return stored(manager, dataset, dims, attrs)


def _open_plain(manager: CachingFileManager, group: Any, how: Keywords) -> xr.Dataset:
    arrays = {name: _variable(manager, dataset) for name, dataset in _datasets(group).items()}
    # A group's own numbers, such as D = 0.02, are the controls of its run.
    controls = {
        name: value for name, value in group.attrs.items() if isinstance(value, np.integer | np.floating)
    }
    if group.name != "/":
        arrays = {name: xr.Variable((), value) for name, value in controls.items()} | arrays
    return name_axes(arrays, how)


def _open_well(manager: CachingFileManager, root: Any) -> xr.Dataset:
    """Each array's attributes say which of (trajectory, time, *space) it has. Components come last."""
    space = [_text(name) for name in root["dimensions"].attrs["spatial_dims"]]
    coords: dict[str, Any] = {}
    for name, dataset in root["dimensions"].items():
        values = dataset[()]
        if values.ndim == 2 and (values == values[0]).all():
            values = values[0]
        dims = (TRAJECTORY, name)[2 - values.ndim :]
        coords[name if name == TIME or values.ndim == 1 else f"{name}_position"] = (dims, values)

    variables = {}
    for rank, group in enumerate(_WELL_GROUPS, start=-1):
        for name, dataset in root.get(group, {}).items():
            flags = ((TRAJECTORY, "sample_varying"), (TIME, "time_varying"))
            leading = [dim for dim, flag in flags if dataset.attrs.get(flag, True)]
            varies = np.broadcast_to(dataset.attrs.get("dim_varying", True), len(space))
            varying = [dim for dim, does in zip(space, varies, strict=True) if does]
            trailing = [COMPONENT, f"{COMPONENT}_2"][: max(rank, 0)]
            if rank == 2 and dataset.shape[-2:] != (len(space),) * 2:
                trailing = [f"{COMPONENT}_pair"]
            # An axis along which a field does not vary is left out, or has size 1.
            middles = ([], ["single"]) if rank < 0 else (space, varying)
            middle = next((dims for dims in middles if len(leading + dims + trailing) == dataset.ndim), None)
            if middle is None:
                raise ReRouteError(
                    f"{dataset.name}: its attributes call for the axes {leading + middles[0] + trailing}, "
                    f"found the shape {dataset.shape}."
                )
            variable = _variable(manager, dataset)
            variable.dims = (*leading, *middle, *trailing)
            flat = [dim for dim in middle if dim not in varying and variable.sizes[dim] == 1]
            variables[name] = variable.isel(dict.fromkeys(flat, 0))
            for dim in trailing:
                coords[dim] = [a + b for a in space for b in space] if dim.endswith("pair") else space
    return xr.Dataset(variables, coords)

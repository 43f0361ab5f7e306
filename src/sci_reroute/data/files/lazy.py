"""Arrays that stay on disk until a window of them is asked for.

Joining, padding or computing with a lazy xarray variable loads it, or needs dask, whose graph costs
milliseconds for each window. xarray has no public way round that, so this module, and no other, uses its
private parts. tests/files/test_lazy.py holds them to what is assumed here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, CachingFileManager
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK as NETCDF_LOCK  # noqa: F401  (for `gridded`)
from xarray.core import indexing

from sci_reroute.data.files.names import TIME, TRAJECTORY
from sci_reroute.data.files.placement import blank

_Key = tuple[Any, ...]


def is_in_memory(variable: xr.Variable) -> bool:
    return variable._in_memory


@dataclass
class _OnDemand(BackendArray):
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[_Key], np.ndarray]
    support: Any = indexing.IndexingSupport.OUTER

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, self.support, self.read)

    def variable(self, dims: Any, attrs: Any) -> xr.Variable:
        # Copy-on-write lets users assign to the values, as they can with any file that xarray opens.
        on_disk: Any = indexing.LazilyIndexedArray(self)
        return xr.Variable(dims, indexing.CopyOnWriteArray(on_disk), attrs)


def stored(file: CachingFileManager, dataset: Any, dims: Any, attrs: Any) -> xr.Variable:
    """A dataset in an HDF5 file, which is reopened as needed, so that folders of any size can be read."""
    dtype = dataset.dtype.newbyteorder("=")
    read = partial(_read_stored, file, dataset.name, dtype)
    return _OnDemand(dataset.shape, dtype, read, indexing.IndexingSupport.OUTER_1VECTOR).variable(dims, attrs)


def _read_stored(file: CachingFileManager, name: str, dtype: np.dtype, key: _Key) -> np.ndarray:
    return np.asarray(file.acquire()[name][key], dtype)


def computed(
    read: Callable[[_Key], np.ndarray], sizes: dict[Any, int], dtype: np.dtype, attrs: Any
) -> xr.Variable:
    """`read` gives each window, from an integer, slice or array of indices for each dimension."""
    return _OnDemand(tuple(sizes.values()), dtype, read).variable(tuple(sizes), attrs)


def elementwise(function: Callable[..., np.ndarray], *variables: xr.Variable) -> xr.Variable:
    """`function` of variables of one shape, as floats, computed as each window is read."""
    first, dtype = variables[0], blank((), variables[0].dtype).dtype
    read = partial(_read_elementwise, function, variables, dtype)
    return _OnDemand(first.shape, dtype, read).variable(first.dims, first.attrs)


def _read_elementwise(function: Any, variables: Any, dtype: np.dtype, key: _Key) -> np.ndarray:
    return np.asarray(function(*(variable[key].values for variable in variables)), dtype)


@dataclass
class Tile:
    """A variable of one file, and the index in the whole of each of its trajectories and times."""

    variable: xr.Variable
    places: dict[str, np.ndarray]


def mosaic(tiles: list[Tile], sizes: dict[Any, int], attrs: Any) -> xr.Variable:
    """Tiles laid out over trajectory and time, with NaN where there is none."""
    whole = _Mosaic(tiles, sizes)
    return _OnDemand(tuple(sizes.values()), whole.dtype, whole.read).variable(tuple(sizes), attrs)


class _Mosaic:
    def __init__(self, tiles: list[Tile], sizes: dict[Any, int]) -> None:
        self.tiles, self.sizes = tiles, sizes
        laid = [dim for dim in (TRAJECTORY, TIME) if dim in sizes]
        covered = sum(np.prod([len(tile.places[dim]) for dim in laid]) for tile in tiles)
        self.is_full = covered == np.prod([sizes[dim] for dim in laid])
        dtype = np.result_type(*{tile.variable.dtype for tile in tiles})
        self.dtype = dtype if self.is_full else blank((), dtype).dtype
        self.extents = {
            dim: np.array([(t.places[dim].min(), t.places[dim].max()) for t in tiles]) for dim in laid
        }
        self.sorters = [{dim: np.argsort(tile.places[dim]) for dim in laid} for tile in tiles]

    def read(self, key: _Key) -> np.ndarray:
        wanted = {
            dim: np.arange(*part.indices(size)) if isinstance(part, slice) else np.atleast_1d(part)
            for (dim, size), part in zip(self.sizes.items(), key, strict=True)
        }
        shape = tuple(len(indices) for indices in wanted.values())
        window = np.empty(shape, self.dtype) if self.is_full else blank(shape, self.dtype)
        near = np.full(len(self.tiles), window.size > 0)
        for dim, extent in self.extents.items() if window.size else ():
            near &= (extent[:, 0] <= wanted[dim].max()) & (extent[:, 1] >= wanted[dim].min())

        for number in np.flatnonzero(near):
            tile, source, target = self.tiles[number], dict(wanted), []
            for dim, sorter in self.sorters[number].items():
                places = tile.places[dim]
                nearest = sorter.take(np.searchsorted(places, wanted[dim], sorter=sorter), mode="clip")
                target.append(np.flatnonzero(places[nearest] == wanted[dim]))
                source[dim] = nearest[target[-1]]
            if all(map(len, target)):
                part = tile.variable.isel({dim: _as_slice(source[dim]) for dim in tile.variable.dims})
                window[np.ix_(*target)] = xr.Variable(part.dims, part.values).set_dims(list(wanted)).values
        return window[(*(slice(None) if isinstance(part, slice | np.ndarray) else 0 for part in key), ...)]


def _as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Every storage library reads a slice much faster than a list."""
    return slice(int(indices[0]), int(indices[-1]) + 1) if (np.diff(indices) == 1).all() else indices

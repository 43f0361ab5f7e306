"""Arrays that stay on disk until a window of them is asked for.

Joining, padding or transposing a lazy xarray variable loads it, or needs dask, whose graph costs
milliseconds for each window. These two backends read exactly the window.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, CachingFileManager
from xarray.core import indexing

from sci_reroute.data.files.names import TIME, TRAJECTORY
from sci_reroute.data.files.placement import blank


class StoredArray(BackendArray):
    """A dataset in an HDF5 file, which is reopened as needed, so that folders of any size can be read."""

    def __init__(self, file: CachingFileManager, dataset: Any) -> None:
        self.file, self.name, self.shape = file, dataset.name, dataset.shape
        self.dtype = dataset.dtype.newbyteorder("=")

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        return np.asarray(self.file.acquire()[self.name][key], self.dtype)


@dataclass
class Tile:
    """A variable of one file, and the index in the whole of each of its trajectories and times."""

    variable: xr.Variable
    places: dict[str, np.ndarray]


class Mosaic(BackendArray):
    """Tiles laid out over trajectory and time, with NaN where there is none."""

    def __init__(self, tiles: list[Tile], sizes: dict[Any, int]) -> None:
        self.tiles, self.dims, self.shape = tiles, tuple(sizes), tuple(sizes.values())
        self.laid = [dim for dim in (TRAJECTORY, TIME) if dim in sizes]
        covered = sum(np.prod([len(tile.places[dim]) for dim in self.laid]) for tile in tiles)
        self.is_full = covered == np.prod([sizes[dim] for dim in self.laid])
        dtype = np.result_type(*{tile.variable.dtype for tile in tiles})
        self.dtype = dtype if self.is_full else blank((), dtype).dtype
        self.extents = {
            dim: np.array([(tile.places[dim].min(), tile.places[dim].max()) for tile in tiles])
            for dim in self.laid
        }
        self.sorters = [{dim: np.argsort(tile.places[dim]) for dim in self.laid} for tile in tiles]

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        wanted = {
            dim: np.arange(*part.indices(size)) if isinstance(part, slice) else np.atleast_1d(part)
            for dim, part, size in zip(self.dims, key, self.shape, strict=True)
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
                nearest = sorter[
                    np.searchsorted(places, wanted[dim], sorter=sorter).clip(max=len(places) - 1)
                ]
                hits = np.flatnonzero(places[nearest] == wanted[dim])
                source[dim] = nearest[hits]
                target.append(hits)
            if all(map(len, target)):
                part = tile.variable.isel({dim: _as_slice(source[dim]) for dim in tile.variable.dims})
                window[np.ix_(*target)] = xr.Variable(part.dims, part.values).set_dims(self.dims).values
        return window[(*(slice(None) if isinstance(part, slice | np.ndarray) else 0 for part in key), ...)]


def lazy_variable(dims: Any, array: BackendArray, attrs: Any) -> xr.Variable:
    # Copy-on-write lets users assign to the values, as they can with any file that xarray opens.
    on_disk: Any = indexing.LazilyIndexedArray(array)
    return xr.Variable(dims, indexing.CopyOnWriteArray(on_disk), attrs)


def _as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """Every storage library reads a slice much faster than a list."""
    return slice(int(indices[0]), int(indices[-1]) + 1) if (np.diff(indices) == 1).all() else indices

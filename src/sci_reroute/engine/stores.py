"""Where a rollout's records go: memory, zarr or netCDF. On disk, each arm is a group."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr
from dask.array.core import normalize_chunks

from sci_reroute.data.trajectories import TIME
from sci_reroute.engine.labelling import Labeller
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.rollout import Chunk
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

VERSION = 1
STATUS = (
    "sci_reroute"  # The root attribute that holds, as JSON, the format's version and how far the run got.
)
MOST_BYTES_IN_MEMORY = 2**33
BYTES_PER_STORED_CHUNK = 2**22
STORABLE_NAME = re.compile(r"\w[^/\\\x00-\x1f]{0,200}(?<! )")


class Store:
    """Full-size arrays for each arm and variable, filled in along time."""

    def __init__(self, labeller: Labeller, recorder: Recorder) -> None:
        self.labeller, self.recorder = labeller, recorder
        self.sizes = {
            (arm, variable): labeller.sizes(arm, variable, len(recorder.times))
            for arm in labeller.arms
            for variable in labeller.variables
        }
        self.arrays: dict[tuple[str, str], Any] = {}

    def write(self, records: Chunk) -> None:
        span = slice(records.first, records.first + len(records))
        for arm in self.labeller.arms:
            for variable, values in self.labeller.arrays(records, arm).items():
                where = tuple(span if dim == TIME else slice(None) for dim in self.sizes[arm, variable])
                self.arrays[arm, variable][where] = values

    def attributes(self, variable: str) -> dict[str, Any]:
        return self.labeller.attributes(variable) | (
            {"cell_methods": "time: mean"} if self.recorder.averaged else {}
        )

    def coordinates(self, arm: str) -> xr.Dataset:
        coordinates = self.labeller.coordinates(arm, self.recorder.times)
        if self.recorder.averaged and self.labeller.timed:
            return coordinates.assign_coords(
                steps_averaged=(TIME, self.recorder.stops - self.recorder.starts)
            )
        return coordinates


class MemoryStore(Store):
    def __init__(self, labeller: Labeller, recorder: Recorder) -> None:
        super().__init__(labeller, recorder)
        size = sum(math.prod(sizes.values()) for sizes in self.sizes.values()) * labeller.dtype.itemsize
        if size > MOST_BYTES_IN_MEMORY:
            raise ReRouteError(
                f"The results would take {size / 2**30:,.1f} GiB, and at most {MOST_BYTES_IN_MEMORY / 2**30:g} are "
                "kept in memory. Stream them to a file with out=, or keep fewer with every=, mean= or variables=."
            )
        self.arrays = {
            key: np.empty(tuple(sizes.values()), labeller.dtype) for key, sizes in self.sizes.items()
        }

    def datasets(self) -> dict[str, xr.Dataset]:
        return {
            arm: self.coordinates(arm).assign(
                {
                    variable: (
                        tuple(self.sizes[arm, variable]),
                        self.arrays[arm, variable],
                        self.attributes(variable),
                    )
                    for variable in self.labeller.variables
                }
            )
            for arm in self.labeller.arms
        }


class FileStore(Store):
    """xarray writes the coordinates. The variables are made empty, so that no step is ever held twice."""

    def __init__(self, labeller: Labeller, recorder: Recorder, path: Path, records_per_write: int) -> None:
        super().__init__(labeller, recorder)
        self.path, self.records_per_write = path, records_per_write
        for (_, variable), sizes in self.sizes.items():
            for name in (variable, *sizes):
                if not STORABLE_NAME.fullmatch(name):
                    raise ReRouteError(
                        f"Expected names that netCDF and zarr can hold, which start with a letter, a digit or _ "
                        f"and have no slash, found {name!r}. Rename it."
                    )
        self._coordinates = {arm: self.coordinates(arm) for arm in labeller.arms}
        self.more_facts: Callable[[], dict[str, Any]] = dict  # Kept in the status at every mark.

    def create(self) -> None:
        raise NotImplementedError

    def reopen(self) -> None:
        raise NotImplementedError

    def commit(self, status: str) -> None:
        """Make all that was written safe from a kill, and then say so in the file."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the file."""

    def mark(self, records: int, facts: dict[str, Any]) -> None:
        facts = facts | self.more_facts()
        self.commit(json.dumps({"version": VERSION, "arms": self.labeller.arms, "records": records, **facts}))

    def stored_chunk(self, sizes: dict[str, int]) -> tuple[int, ...]:
        space = self.labeller.data.space
        asked = tuple(
            self.records_per_write if dim == TIME else -1 if dim in space else "auto" for dim in sizes
        )
        chunks = normalize_chunks(asked, tuple(sizes.values()), BYTES_PER_STORED_CHUNK, self.labeller.dtype)
        return tuple(pieces[0] for pieces in chunks)

    def stored_attributes(self, arm: str, variable: str) -> dict[str, Any]:
        coordinates, dims = self._coordinates[arm], set(self.sizes[arm, variable])
        linked = [
            str(name) for name, x in coordinates.coords.items() if name not in x.dims and set(x.dims) <= dims
        ]
        attributes = {key: _plain(value) for key, value in self.attributes(variable).items()}
        return attributes | ({"coordinates": " ".join(linked)} if linked else {})


class ZarrStore(FileStore):
    def create(self) -> None:
        self.root = zarr.create_group(self.path)
        self.mark(0, {})
        for arm in self.labeller.arms:
            coordinates = self.coordinates(arm)
            # Zarr specifies strings of any length, but not those of fixed length.
            text = {name: x.astype(object) for name, x in coordinates.coords.items() if x.dtype.kind == "U"}
            coordinates.assign_coords(text).to_zarr(self.path, group=arm, mode="a", consolidated=False)
        for (arm, variable), sizes in self.sizes.items():
            self.arrays[arm, variable] = self.root.create_array(
                f"{arm}/{variable}",
                shape=tuple(sizes.values()),
                chunks=self.stored_chunk(sizes),
                dtype=self.labeller.dtype,
                fill_value=np.nan,
                compressors=None,  # The low bits of floats are noise, so compression gains little.
                dimension_names=tuple(sizes),
                attributes=self.stored_attributes(arm, variable),
            )

    def reopen(self) -> None:
        self.root = zarr.open_group(self.path, mode="r+")
        self.arrays = {(arm, variable): self.root[f"{arm}/{variable}"] for arm, variable in self.sizes}

    def commit(self, status: str) -> None:
        self.root.attrs[STATUS] = status


class NetCDFStore(FileStore):
    def create(self) -> None:
        for index, arm in enumerate(self.labeller.arms):
            self.coordinates(arm).to_netcdf(self.path, "a" if index else "w", group=arm, engine="netcdf4")
        with netCDF4.Dataset(self.path, "a") as file:
            for (arm, variable), sizes in self.sizes.items():
                for dim in sizes.keys() - file[arm].dimensions.keys():
                    file[arm].createDimension(dim, sizes[dim])
                created = file[arm].createVariable(
                    variable,
                    self.labeller.dtype,
                    tuple(sizes),
                    fill_value=np.nan,
                    chunksizes=self.stored_chunk(sizes),
                )
                created.setncatts(self.stored_attributes(arm, variable))
        self.reopen()
        self.mark(0, {})

    def reopen(self) -> None:
        self.file = netCDF4.Dataset(self.path, "a")
        self.arrays = {(arm, variable): self.file[arm][variable] for arm, variable in self.sizes}
        for array in self.arrays.values():
            array.set_var_chunk_cache(size=BYTES_PER_STORED_CHUNK)

    def write(self, records: Chunk) -> None:
        super().write(records)
        self.file.sync()  # HDF5's index is whole on disk only after a flush.

    def commit(self, status: str) -> None:
        self.file.setncattr(STATUS, status)
        self.file.sync()

    def close(self) -> None:
        self.file.close()


STORES: dict[str, type[FileStore]] = {".zarr": ZarrStore, ".nc": NetCDFStore}


def store_for(path: Path) -> type[FileStore]:
    if path.suffix.lower() not in STORES:
        raise ReRouteError(f"Expected a path that ends in one of {list(STORES)}, found {str(path)!r}.")
    return STORES[path.suffix.lower()]


def read_status(path: Path) -> dict[str, Any]:
    try:
        with _open(path) as root:
            status = json.loads(root.attrs[STATUS])
    except (OSError, KeyError, ValueError) as error:
        raise ReRouteError(f"Expected {path} to hold the results of what_if, found none: {error!r}") from None
    require_known_version(status.get("version"), VERSION, path)
    return status


def open_results(path: Path) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Each arm, lazily and as far as it was written, and the status."""
    status = read_status(path)
    written = {TIME: slice(status["records"])}
    return {arm: _open(path, arm).isel(written, missing_dims="ignore") for arm in status["arms"]}, status


def _open(path: Path, group: str | None = None) -> xr.Dataset:
    if store_for(path) is ZarrStore:
        return xr.open_zarr(path, group=group, consolidated=False)
    return xr.open_dataset(path, group=group, engine="netcdf4", chunks={})


def _plain(attribute: Any) -> Any:
    """What both formats can hold: text, a number, or a list of numbers."""
    array = np.asarray(attribute, dtype=object if isinstance(attribute, dict) else None)
    return array.tolist() if array.dtype.kind in "iuf" and array.ndim <= 1 else str(attribute)

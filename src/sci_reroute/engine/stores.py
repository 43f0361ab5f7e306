"""Where a rollout's records go: memory, zarr or netCDF. On disk, each arm is a group."""

import errno
import itertools
import json
import math
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr
from dask.array.core import normalize_chunks

from sci_reroute.data.drafts import draft_of
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.labelling import Labeller
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.rollout import Chunk
from sci_reroute.errors import ReRouteError

VERSION = 1
# The root attribute that holds, as JSON, the format's version and how far the run got.
STATUS = "sci_reroute"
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
            counts = self.recorder.counts
            return coordinates.assign_coords(steps_averaged=((TRAJECTORY, TIME)[-counts.ndim :], counts))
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
        self.id = uuid.uuid4().hex

    def create(self) -> None:
        raise NotImplementedError

    def reopen(self) -> None:
        raise NotImplementedError

    def commit(self, status: dict[str, Any]) -> None:
        """Put the status into the store."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the file."""

    def status(self, records: int) -> dict[str, Any]:
        return {"version": VERSION, "id": self.id, "arms": self.labeller.arms, "records": records}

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
        self.commit(self.status(0))

    def reopen(self) -> None:
        for left in self.path.rglob("*.partial"):  # zarr writes each file under this name, and renames it.
            if left.is_file():
                left.unlink()
        self.root = zarr.open_group(self.path, mode="r+")
        self.arrays = {(arm, variable): self.root[f"{arm}/{variable}"] for arm, variable in self.sizes}

    def commit(self, status: dict[str, Any]) -> None:
        self.root.attrs[STATUS] = json.dumps(status)


class NetCDFStore(FileStore):
    """HDF5's index does not survive a kill or a full disk while it grows. So every chunk is laid out at the
    start, and until the last commit only values are written, in place.
    """

    file: netCDF4.Dataset | None = None

    def create(self) -> None:
        with netcdf_writing():
            for index, arm in enumerate(self.labeller.arms):
                self.coordinates(arm).to_netcdf(self.path, "a" if index else "w", group=arm, engine="netcdf4")
            self.file = file = netCDF4.Dataset(self.path, "a")
            for (arm, variable), sizes in self.sizes.items():
                for dim in sizes.keys() - file[arm].dimensions.keys():
                    file[arm].createDimension(dim, sizes[dim])
                chunk = self.stored_chunk(sizes)
                created = file[arm].createVariable(
                    variable, self.labeller.dtype, tuple(sizes), fill_value=np.nan, chunksizes=chunk
                )
                created.setncatts(self.stored_attributes(arm, variable))
                created.set_var_chunk_cache(size=BYTES_PER_STORED_CHUNK)
                for corner in itertools.product(*map(range, itertools.repeat(0), sizes.values(), chunk)):
                    created[corner] = np.nan
                self.arrays[arm, variable] = created
        self.commit(self.status(0))

    def reopen(self) -> None:
        try:
            self.file = netCDF4.Dataset(self.path, "a")
        except OSError:  # HDF5 writes to no file that an answer has open, so the run goes on in a copy.
            with draft_of(self.path) as copy:
                shutil.copyfile(self.path, copy)
            self.file = netCDF4.Dataset(self.path, "a")
        self.arrays = {(arm, variable): self.file[arm][variable] for arm, variable in self.sizes}
        for array in self.arrays.values():
            array.set_var_chunk_cache(size=BYTES_PER_STORED_CHUNK)

    def write(self, records: Chunk) -> None:
        assert self.file is not None
        with netcdf_writing():
            super().write(records)
            self.file.sync()

    def commit(self, status: dict[str, Any]) -> None:
        assert self.file is not None
        with netcdf_writing():
            self.file.setncattr(STATUS, json.dumps(status))
            self.file.sync()

    def close(self) -> None:
        with suppress(RuntimeError):  # Every write was flushed, so this could only repeat an earlier failure.
            if self.file is not None and self.file.isopen():
                self.file.close()


@contextmanager
def netcdf_writing() -> Iterator[None]:
    """netCDF keeps the system's reason to itself."""
    try:
        yield
    except (RuntimeError, AttributeError, OSError) as error:
        if "NetCDF" not in str(error) and not isinstance(error, PermissionError):
            raise
        raise OSError(errno.ENOSPC, f"netCDF failed as it does on a full disk ({error})") from error


STORES: dict[str, type[FileStore]] = {".zarr": ZarrStore, ".nc": NetCDFStore}


def store_for(path: Path) -> type[FileStore]:
    if path.suffix.lower() not in STORES:
        raise ReRouteError(f"Expected a path that ends in one of {list(STORES)}, found {str(path)!r}.")
    return STORES[path.suffix.lower()]


def _plain(attribute: Any) -> Any:
    """What both formats can hold: text, a number, or a list of numbers."""
    array = np.asarray(attribute, dtype=object if isinstance(attribute, dict) else None)
    return array.tolist() if array.dtype.kind in "iuf" and array.ndim <= 1 else str(attribute)

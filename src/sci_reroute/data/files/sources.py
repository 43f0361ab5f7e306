"""Which files a path, URL, folder or glob means, and what format each has."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import fsspec

from sci_reroute.data.files.names import list_names, natural_order
from sci_reroute.errors import ReRouteError

NETCDF, ZARR, HDF5, NUMPY, TORCH, MATLAB = "netCDF", "zarr", "HDF5", "NumPy", "PyTorch", "MATLAB"
TABLES = DELIMITED, WORKBOOK, PARQUET = "CSV", "xlsx", "Parquet"
_SUFFIXES = {
    NETCDF: "nc nc4 cdf netcdf",
    HDF5: "h5 hdf5 he5",
    NUMPY: "npz npy",
    TORCH: "pt pth",
    MATLAB: "mat",
}
_SUFFIXES |= {PARQUET: "parquet pq", DELIMITED: "csv tsv txt dat", WORKBOOK: "xlsx xlsm"}
_FORMATS = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
# A URL that has been through pathlib has lost a slash.
URL = re.compile(r"(https?|s3|gs|gcs|az|abfs|hf|memory):/+(.*)")


@dataclass(frozen=True)
class File:
    """A file or a zarr store, here or remote. `name` is for messages, and holds no password or token."""

    name: str
    system: Any
    path: str

    def __str__(self) -> str:
        return self.name

    @property
    def is_local(self) -> bool:
        return "file" in self.system.protocol

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePath(self.name).suffix.lower())

    @property
    def unpacked(self) -> PurePath:
        return PurePath(self.name).with_suffix("") if self.compression else PurePath(self.name)

    @cached_property
    def kind(self) -> str | None:
        kind = _FORMATS.get(self.unpacked.suffix.lower())
        is_store = (kind is None or self.is_local) and any(
            self.system.exists(f"{self.path}/{marker}") for marker in ("zarr.json", ".zgroup")
        )
        return ZARR if is_store else kind if kind == DELIMITED or not self.compression else None

    def open(self) -> Any:
        cache = "readahead" if self.kind in (NETCDF, HDF5) else "all"
        blocks = {} if self.is_local else {"cache_type": cache, "block_size": 2**18}
        return self.system.open(self.path, "rb", compression=self.compression, **blocks)


Location = str | PathLike[str] | File
Source = Location | Sequence[Location]


def locate(source: Location, storage_options: Mapping[str, Any] | None = None) -> File:
    if isinstance(source, File):
        return source
    if not (url := URL.fullmatch(str(source))):
        path = Path(source).expanduser()
        return File(str(path), fsspec.filesystem("file"), path.absolute().as_posix())
    whole = f"{url[1]}://{url[2]}".rstrip("/")
    name = re.sub(r"(?<=://)[^/]*@|\?.*", "", whole) if url[1].startswith("http") else whole
    try:
        return File(name, fsspec.filesystem(url[1], **storage_options or {}), whole)
    except ImportError as error:
        raise ReRouteError(f"{name}: {error}. For s3 and gs: pip install 'sci-reroute[cloud]'.") from error


def find_files(source: Source, storage_options: Mapping[str, Any] | None = None) -> list[File]:
    """The files that `source` names. Those of a folder or a glob come in natural order."""
    if not isinstance(source, str | PathLike | File):
        if not isinstance(source, Sequence) or not source:
            raise ReRouteError(f"expected a path or a list of paths, found {str(source)[:60]}.")
        return [file for entry in source for file in find_files(entry, storage_options)]
    file = locate(source, storage_options)
    system, known = file.system, ", ".join(_FORMATS)
    with reading(file):
        if file.kind == ZARR or (file.kind and system.isfile(file.path)):
            return [file]
        is_folder = system.isdir(file.path)
        if not is_folder and system.isfile(file.path):
            raise ReRouteError(f"expected a name ending in {known}, or a zarr store.")
        entries = system.ls(file.path, detail=False) if is_folder else system.glob(file.path)
        found = [
            locate(own if file.is_local else system.unstrip_protocol(own), storage_options) for own in entries
        ]
        # Not hidden files, Excel's lock files, or a .txt file beside data, which is nearly always a README.
        found = [own for own in found if own.kind and not own.unpacked.name.startswith((".", "~$"))]
        found = [own for own in found if not (is_folder and own.unpacked.suffix.lower() == ".txt")]
        if not found:
            raise ReRouteError(f"found no data files ({known})." if is_folder else "no such file or folder.")
    return sorted(
        [own for own in found if own.kind != MATLAB] or found, key=lambda own: natural_order(own.name)
    )


def label_files(files: list[File]) -> list[str]:
    """A short name for each file: its stem, or more of its path where stems repeat."""
    stems = [file.unpacked.with_suffix("").parts for file in files]
    for depth in range(1, max(map(len, stems)) + 1):
        if len(set(labels := ["/".join(stem[-depth:]) for stem in stems])) == len(files):
            return labels
    twice = [file for file, stem in zip(files, stems, strict=True) if stems.count(stem) > 1]
    raise ReRouteError(f"expected each file once, found {list_names(twice)}.")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Put the file's name before any error in reading it."""
    try:
        yield
    except ReRouteError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    except FileNotFoundError as error:
        raise ReRouteError(f"{name}: no such file or folder.") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        detail = str(error).partition("\n")[0][:200]
        raise ReRouteError(f"{name}: cannot be read ({type(error).__name__}: {detail}).") from error

"""Which files a path, folder or glob means, and what format each has."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from sci_reroute.data.files.names import list_names, natural_order
from sci_reroute.errors import ReRouteError

NETCDF, ZARR, HDF5, NUMPY, TORCH = "netCDF", "zarr", "HDF5", "NumPy", "PyTorch"
DELIMITED, WORKBOOK, PARQUET = "CSV", "xlsx", "Parquet"
TABLES = (DELIMITED, WORKBOOK, PARQUET)
SUFFIXES = {
    NETCDF: (".nc", ".nc4", ".cdf", ".netcdf"),
    ZARR: (".zarr",),
    HDF5: (".h5", ".hdf5", ".he5"),
    NUMPY: (".npz", ".npy"),
    TORCH: (".pt", ".pth"),
    PARQUET: (".parquet", ".pq"),
    DELIMITED: (".csv", ".tsv", ".txt", ".dat"),
    WORKBOOK: (".xlsx", ".xlsm"),
}
_FORMATS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}

Source = str | PathLike[str] | Sequence[str | PathLike[str]]


def find_files(source: Source) -> list[Path]:
    """The files that `source` names. Those of a folder or a glob come in natural order."""
    if not isinstance(source, str | PathLike):
        if not isinstance(source, Sequence) or not source:
            raise ReRouteError(f"expected a path or a list of paths, found {str(source)[:60]}.")
        return [path for entry in source for path in find_files(entry)]
    path = Path(source).expanduser()
    with reading(path):
        if path.is_file() or _is_zarr(path):
            return [path]
        if path.is_dir():
            # A .txt file beside data is nearly always a README.
            found = [entry for entry in path.iterdir() if _is_data(entry) and entry.suffix.lower() != ".txt"]
        else:
            found = [Path(entry) for entry in glob.glob(str(path), recursive=True)]  # noqa: PTH207
            found = [entry for entry in found if _is_data(entry)]
        if not found:
            raise ReRouteError(
                f"found no data files ({_known()})." if path.is_dir() else "no such file or folder."
            )
    return sorted(found, key=lambda entry: natural_order(str(entry)))


def format_of(path: Path) -> str:
    if _is_zarr(path):
        return ZARR
    if path.suffix.lower() not in _FORMATS:
        raise ReRouteError(f"expected a name ending in {_known()}.")
    return _FORMATS[path.suffix.lower()]


def label_files(paths: list[Path]) -> list[str]:
    """A short name for each file: its stem, or more of its path where stems repeat."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        labels = ["/".join(path.with_suffix("").parts[-depth:]) for path in paths]
        if len(set(labels)) == len(labels):
            return labels
    twice = [path for path in paths if labels.count("/".join(path.with_suffix("").parts)) > 1]
    raise ReRouteError(f"expected each file once, found {list_names(twice or paths)}.")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Put the file's name before any error in reading it."""
    try:
        yield
    except ReRouteError as error:
        raise ReRouteError(f"{path}: {error}") from error.__cause__
    except FileNotFoundError as error:
        raise ReRouteError(f"{path}: no such file or folder.") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        detail = str(error).partition("\n")[0][:200]
        raise ReRouteError(f"{path}: cannot be read ({type(error).__name__}: {detail}).") from error


def _is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).exists() for marker in ("zarr.json", ".zgroup"))


def _is_data(path: Path) -> bool:
    if path.name.startswith((".", "~$")):  # Hidden files, and Excel's lock files.
        return False
    return _is_zarr(path) or (path.is_file() and path.suffix.lower() in _FORMATS)


def _known() -> str:
    return ", ".join(_FORMATS)

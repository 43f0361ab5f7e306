"""`open_trajectories`: choose a reader for each file, and put what they read together."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import xarray as xr

from sci_reroute.data.files.assembly import assemble
from sci_reroute.data.files.bare_arrays import Axes, load_numpy, load_torch, name_axes
from sci_reroute.data.files.gridded import name_dimensions, open_netcdf, open_zarr
from sci_reroute.data.files.joining import Join, require_valid
from sci_reroute.data.files.long_form import join_frames, to_dataset
from sci_reroute.data.files.names import Choice, Roles, respell
from sci_reroute.data.files.sources import (
    HDF5,
    NETCDF,
    NUMPY,
    TABLES,
    ZARR,
    Source,
    find_files,
    format_of,
    label_files,
    reading,
)
from sci_reroute.data.files.tables import Spelling, read_frame
from sci_reroute.errors import ReRouteError


def open_trajectories(
    source: Source,
    *,
    trajectory: Choice = None,
    time: Choice = None,
    axes: Axes | None = None,
    join: Join = None,
    names: Sequence[str] = (),
    decimal: str | None = None,
    dayfirst: bool | None = None,
    calendar: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text_columns: Sequence[str] = (),
) -> xr.Dataset:
    """Open data as a Dataset over (trajectory, time, *space), with even time steps.

    Every trajectory begins at index 0 of `time`. Short ones are padded with NaN, and a missing step is a row
    of NaN. Where `time` cannot hold the times of every trajectory, the variable `recorded_time` does.
    netCDF, zarr and HDF5 stay on disk until a window is read.

    Args:
        source: A file, a folder, a glob or a list of them: netCDF, zarr, HDF5, .npz, .npy, .pt, Parquet,
            CSV, TSV or xlsx.
        trajectory: The column or dimension that tells runs apart, in any letter case. False if none does.
        time: Likewise for time. With False, each row of a table is a separate sample.
        axes: Names for the axes of the largest bare arrays, such as ("trajectory", "time", "x"), or a dict
            from array to axes, with None to leave an array out.
        join: Whether several files follow each other in "time" or are each a "trajectory". By default
            their times decide.
        names: Variables that differ from these only in case or spacing take these spellings.
        decimal: "." or ",", where a table's numbers (1.234) do not show it.
        dayfirst: Whether 01/02/2024 is 1 February, where no other row shows it.
        calendar: The model calendar of a table's dates, such as "noleap" or "360_day".
        encoding: That of a text file, if it is not UTF-8.
        sheet: The sheet to read, where a workbook has several tables.
        text_columns: Columns to keep as text though most of their cells are numbers.

    Raises:
        ReRouteError: If a file is damaged or ambiguous, or its steps are uneven.
    """
    require_valid(join)
    roles = Roles(trajectory, time)
    paths = find_files(source)
    files = label_files(paths)
    whole = str(source) if isinstance(source, str | PathLike) else f"{paths[0]} and the other files"
    is_table = {}
    for path in paths:
        with reading(path):
            is_table[format_of(path) in TABLES] = path
    if len(is_table) > 1:
        raise ReRouteError(
            f"{whole}: expected only tables or only arrays, found {is_table[True].name} and "
            f"{is_table[False].name}. Choose the files with a glob, such as '*{is_table[False].suffix}'."
        )

    if True in is_table:
        spelling = Spelling(decimal, dayfirst, calendar, encoding, sheet, text_columns)
        frames = [read_frame(path, roles, spelling) for path in paths]
        with reading(whole):
            return respell(to_dataset(join_frames(frames, files, join) if frames[1:] else frames[0]), names)

    opened: list[xr.Dataset] = []
    parts = {}
    try:
        for path, file in zip(paths, files, strict=True):
            with reading(path):
                for group, part in _open_arrays(path, axes, roles).items():
                    opened.append(part)
                    label = group if group and len(paths) == 1 else f"{file}/{group}".rstrip("/")
                    parts[label] = name_dimensions(part, roles)
        with reading(whole):
            data = respell(assemble(parts, join), names)
    except ReRouteError:
        _close(opened)  # So that the user can correct the file and try again.
        raise
    data.set_close(partial(_close, opened))
    return data


def _close(opened: list[xr.Dataset]) -> None:
    for data in opened:
        data.close()


def _open_arrays(path: Path, axes: Axes | None, roles: Roles) -> dict[str, xr.Dataset]:
    kind = format_of(path)
    if kind == HDF5:
        from sci_reroute.data.files.hdf5 import open_hdf5

        return open_hdf5(path, axes, roles)
    if kind in (NETCDF, ZARR):
        return {"": open_netcdf(path) if kind == NETCDF else open_zarr(path)}
    return {"": name_axes(load_numpy(path) if kind == NUMPY else load_torch(path), axes, roles)}

"""`open_trajectories`: choose a reader for each file, and put what they read together."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from sci_reroute.data.files import sources
from sci_reroute.data.files.assembly import assemble
from sci_reroute.data.files.bare_arrays import load_arrays, name_axes
from sci_reroute.data.files.gridded import name_dimensions, open_groups
from sci_reroute.data.files.keywords import Axes, Header, Join, Keywords, Missing
from sci_reroute.data.files.long_form import find_roles, join_frames, to_dataset
from sci_reroute.data.files.markers import blank_variables
from sci_reroute.data.files.names import Choice, find_name, find_role, respell
from sci_reroute.data.files.resampling import resample
from sci_reroute.data.files.sources import HDF5, NETCDF, TABLES, ZARR, File, Source, find_files, reading
from sci_reroute.data.files.tables import interpret, read_cells
from sci_reroute.errors import ReRouteError


def open_trajectories(
    source: Source,
    *,
    trajectory: Choice = None,
    time: Choice | Sequence[str] = None,
    axes: Axes | None = None,
    join: Join = None,
    names: Sequence[str] = (),
    header: Header = None,
    columns: Sequence[str] = (),
    missing: Missing = None,
    resample: float | str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    calendar: str | None = None,
    encoding: str | None = None,
    sheet: str | Sequence[str] | None = None,
    text_columns: Sequence[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open data as a Dataset over (trajectory, time, *space), with even time steps.

    Every trajectory begins at index 0 of `time`. Short ones are padded with NaN, and a missing step is a row
    of NaN. Where `time` cannot hold the times of every trajectory, the variable `recorded_time` does.
    netCDF, zarr and HDF5 stay where they are until a window is read.

    Args:
        source: A file, a folder, a glob, a URL or a list of them, in a format that docs/data.md lists.
        trajectory: The column or dimension that tells runs apart, in any letter case. False if none does.
        time: Likewise for time, or the columns that make up a date. With False, each row is a sample.
        axes: The columns of a table that are places, such as "depth". For bare arrays, the axes of the
            largest, such as ("trajectory", "time", "x"), or a dict from array to axes (None leaves one out).
        join: Whether several files follow each other in "time" or are each a "trajectory".
        names: Variables that differ from these only in case or spacing take these spellings.
        header: The row that names the columns, counted from 1, or the names where no row does.
        columns: The variables to read, if not all.
        missing: Markers of a missing value, or a dict of them by variable. [] takes even -9999 as a reading.
        resample: An even step to interpolate onto, such as "10 min".
        decimal: "." or ",", where a table's numbers (1.234) do not show it.
        dayfirst: Whether 01/02/2024 is 1 February, where no other row shows it.
        calendar: The model calendar of a table's dates, such as "noleap" or "360_day".
        encoding: That of a text file, if it is not UTF-8.
        sheet: The sheet or sheets to read, where a workbook has several tables.
        text_columns: Columns to keep as text though most of their cells are numbers.
        storage_options: For fsspec, such as {"anon": True}.

    Raises:
        ReRouteError: If a file is damaged or ambiguous, or its steps are uneven.

    Examples:
        >>> import sci_reroute as rr
        >>> from pathlib import Path
        >>> _ = Path("runs.csv").write_text("batch,time [min],A [mol/L]\\na,0,1\\na,5,0.8\\nb,0,2\\nb,5,1.5\\n")
        >>> data = rr.open_trajectories("runs.csv", trajectory="batch")
        >>> data["A"].values.tolist(), data["A"].attrs["units"]
        ([[1.0, 0.8], [2.0, 1.5]], 'mol/L')
    """
    keywords = {name: value for name, value in locals().items() if name not in ("source", "names")}
    return open_files(source, Keywords(**keywords), names)


def open_files(source: Source, how: Keywords, names: Sequence[str] = ()) -> xr.Dataset:
    """`open_trajectories`, which leaves in `how` what the files settled."""
    files = find_files(source, how.storage_options)
    whole = f"{files[0]} and the other files" if files[1:] else files[0]
    if len(kinds := {file.kind in TABLES: file for file in files}) > 1:
        raise ReRouteError(
            f"{whole}: expected only tables or only arrays, found {kinds[True]} and {kinds[False]}. "
            f"Choose the files with a glob, such as '*{kinds[False].unpacked.suffix}'."
        )
    are_tables = True in kinds
    parts: dict[str, Any] = {}
    closers: list[Callable[[], None]] = []
    try:
        for file, label in zip(files, sources.label_files(files), strict=True):
            with reading(file):
                held: Any = read_cells(file, how) if are_tables else _open_arrays(file, how, closers)
                for group, part in held.items():
                    if are_tables:
                        how, part = (how, interpret(part, how)) if parts else find_roles(part, how)
                    parts[label if len(held) == 1 else f"{label}/{group}" if files[1:] else group] = part
        with reading(whole):
            if are_tables:
                data = to_dataset(join_frames(parts, how) if len(parts) > 1 else parts.popitem()[1], how)
            else:
                data = assemble(parts, how.join, how.resample is None)
                for name in how.columns:
                    find_role("columns", name, data.variables)
            for name in how.missing if isinstance(how.missing, Mapping) else ():
                find_role("missing", name, data.variables)
            if how.resample is not None:
                data = assemble(resample(data, how.resample), "trajectory")
                data = data.load() if are_tables else data
            data = respell(data, names)
    except ReRouteError:
        _close(closers)  # So that the user can correct the file and try again.
        raise
    for note in how.notes:
        logging.getLogger("sci_reroute").warning(note)
    data.set_close(partial(_close, closers))
    return data


def _close(closers: list[Callable[[], None]]) -> None:
    for close in closers:
        close()


def _open_arrays(file: File, how: Keywords, closers: list[Any]) -> dict[str, xr.Dataset]:
    if file.kind == HDF5:
        from sci_reroute.data.files.hdf5 import open_hdf5

        groups, close = open_hdf5(file, how)
        closers.append(close)
    elif file.kind in (NETCDF, ZARR):
        groups, close = open_groups(file)
        closers.append(close)
    else:
        groups = {"": name_axes(load_arrays(file), how)}
    for name, data in groups.items():
        data = name_dimensions(data, how)
        kept = [find_name(own, data.data_vars) for own in how.columns]
        groups[name] = blank_variables(data[list(filter(None, kept))] if kept else data, how)
        if kept and not any(kept):
            how.notes.append(f"{file} has none of the variables in columns=, and is left out.")
    return {name: data for name, data in groups.items() if data.data_vars or not how.columns}

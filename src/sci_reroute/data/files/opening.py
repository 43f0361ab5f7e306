"""`open_trajectories`: choose a reader for each file."""

from os import PathLike
from pathlib import Path

import xarray as xr

from sci_reroute.data.files.time_axis import require_even_steps
from sci_reroute.errors import ReRouteError


def open_trajectories(
    source: str | PathLike[str], *, trajectory: str | None = None, time: str | None = None
) -> xr.Dataset:
    """Open a netCDF file or a zarr store, lazily, as a Dataset over (trajectory, time, *space)."""
    path = Path(source)
    if not path.exists():
        raise ReRouteError(f"{path}: no such file or folder.")
    data = xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4", cache=False)
    data = data.rename({old: new for old, new in ((trajectory, "trajectory"), (time, "time")) if old})
    if "time" in data.dims:
        require_even_steps(data["time"])
    return data

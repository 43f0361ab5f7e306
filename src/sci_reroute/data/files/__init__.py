"""Files to an `xarray.Dataset` over (trajectory, time, *space)."""

from sci_reroute.data.files.opening import open_trajectories

__all__ = ["open_trajectories"]

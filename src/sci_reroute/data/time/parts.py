"""Inputs that read the date, under xarray's names for its parts: "time.dayofyear", "time.hour" and so on."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from sci_reroute.errors import ReRouteError

DATE_PARTS = {f"time.{part}" for part in ("year", "month", "day", "dayofyear", "dayofweek", "hour", "minute")}


def date_part(name: str, dates: xr.DataArray) -> xr.DataArray:
    if dates.dtype.kind not in "MO":
        raise ReRouteError(f"The input {name!r} needs times that are dates, found the type {dates.dtype}.")
    return getattr(dates.dt, name.partition(".")[2]).astype(np.float32)


def with_date_parts(data: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """`data` with the parts among `names`. Runs that start on different dates each read their own."""
    wanted = [name for name in names if name in DATE_PARTS and name not in data.variables]
    clock = "recorded_time" if "recorded_time" in data.variables else "time"
    if not wanted or clock not in data.variables:
        return data
    return data.assign({name: date_part(name, data[clock]).drop_attrs() for name in wanted})

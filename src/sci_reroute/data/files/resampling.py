"""Put unevenly sampled data on an even step, by linear interpolation in time."""

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.data import units
from sci_reroute.data.files.lazy import elementwise, is_in_memory
from sci_reroute.data.files.names import TIME, TRAJECTORY
from sci_reroute.data.files.placement import MAX_GROWTH, RECORDED_TIME, SMALL_AXIS, shift
from sci_reroute.data.time.steps import elapsed
from sci_reroute.errors import ReRouteError

BRIDGED = 3.5  # A gap of more than this many of the new steps, and of the usual old ones, stays missing.


def resample(data: xr.Dataset, step: float | str) -> dict[str, xr.Dataset]:
    """Each trajectory that has times of its own, at steps of `step` from its first."""
    if TIME not in data.dims or RECORDED_TIME not in data:
        raise ReRouteError("resample= needs a time. Name its column or dimension with time=.")
    clocks, attrs, data = data[RECORDED_TIME], data[TIME].attrs, data.drop_vars([RECORDED_TIME, TIME])
    is_dated = clocks.dtype.kind not in "iuf"
    length = units.convert(str(step), "s" if is_dated else attrs.get("units"), "resample")
    if length <= 0 or (is_dated and not str(step).strip()[-1].isalpha()):
        raise ReRouteError(f"resample: expected a positive step, with a unit for dates, found {step!r}.")
    parts = {}
    for row, clock in enumerate(np.atleast_2d(clocks.values)):
        own, times = data.isel({TRAJECTORY: [row]}) if clocks.ndim > 1 else data, clock[pd.notna(clock)]
        offsets = elapsed(times)
        if (count := offsets[-1] / length + 1 + 1e-6) > max(MAX_GROWTH * len(times), SMALL_AXIS):
            raise ReRouteError(f"resample: steps of {step} would make the data {MAX_GROWTH} times larger.")
        wanted = np.arange(int(count)) * length
        names = [name for name, values in own.variables.items() if TIME in values.dims]
        timed = {name: _interpolate(own.variables[name], offsets, wanted, length) for name in names}
        axis = xr.Variable(TIME, shift(times[0], wanted), {} if is_dated else attrs)
        parts[str(row)] = own.drop_vars(timed).assign(timed).assign_coords({TIME: axis})
    return parts


def _interpolate(values: xr.Variable, offsets: np.ndarray, wanted: np.ndarray, length: float) -> xr.Variable:
    rows = np.arange(len(offsets))
    if is_in_memory(values):  # A logger's columns may each have their own rate.
        known = values.notnull().any([dim for dim in values.dims if dim != TIME]).values[rows]
        rows = rows[known] if known.any() else rows
    offsets, slack = offsets[rows], 1e-6 * length
    after = np.searchsorted(offsets, wanted - slack).clip(max=len(rows) - 1)
    is_hit = np.abs(offsets[after] - wanted) <= slack
    before = np.where(is_hit, after, (after - 1).clip(0))
    span = offsets[after] - offsets[before]
    weight = np.where(is_hit, 0, (wanted - offsets[before]) / np.where(span > 0, span, np.nan))
    usual = np.median(np.diff(offsets)) if len(rows) > 1 else 0
    weight[(weight > 1) | (span > BRIDGED * max(length, usual))] = np.nan
    first, second = values.isel({TIME: rows[before]}), values.isel({TIME: rows[after]})
    if values.dtype.kind not in "biuf":
        return first
    return elementwise(_blend, first, second, xr.Variable(TIME, weight).set_dims(first.sizes))


def _blend(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first + weight * np.subtract(second, first, dtype=float)

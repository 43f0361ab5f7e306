"""Reads `do=`: numbers, scenarios, sweeps and functions all become DataArrays on the data's axes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.data import units
from sci_reroute.data.scenario import CLOCKS, SINCE_START, Scenario
from sci_reroute.data.space import on_axes_of
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.errors import ReRouteError

MEMBER = "member"
MOST_SWEEP_POINTS = 1_000_000
LAZY_ABOVE_BYTES = 2**28
BYTES_PER_PIECE = 2**23


class Intervention:
    """The value of each intervened driver, and the sweep dimensions that they span together."""

    def __init__(self, do: Mapping[str, Any] | None, model: Emulator, trajectories: Trajectories) -> None:
        do = {} if do is None else do
        if not isinstance(do, Mapping):
            raise ReRouteError(f"Expected do to be a dict from driver to value, found {do!r:.80}.")
        model.require_drivers(do, "do", also=model.prescribed)
        self.values: dict[str, xr.DataArray] = {}
        self.scenarios: dict[str, Scenario] = {}
        for name, given in do.items():
            self._add(name, given, trajectories)
        self.sweep: dict[str, xr.DataArray] = {}
        for name, value in self.values.items():
            for dim in map(str, value.dims):
                if dim not in (TRAJECTORY, TIME, *trajectories.space):
                    self._add_sweep(dim, name, value, model)
        self.points = math.prod(len(labels) for labels in self.sweep.values())
        if not 0 < self.points <= MOST_SWEEP_POINTS:
            raise ReRouteError(
                f"Expected a sweep of 1 to {MOST_SWEEP_POINTS:,} points, found {self.points:,}."
            )

    def _add(self, name: str, given: Any, trajectories: Trajectories) -> None:
        factual = trajectories.arrays[name]
        factual = factual.isel(
            {dim: order.argsort() for dim, order in trajectories.order.items()}, missing_dims="ignore"
        )
        value = _as_array(given, name, factual)
        clock = next((dim for dim in CLOCKS if dim in value.dims), None)
        if clock is not None:
            value = value.drop_vars(TIME, errors="ignore").rename({clock: TIME})
        elif callable(given) or TRAJECTORY in value.dims:  # It was made on the data's own axes.
            clock = SINCE_START
        value = on_axes_of(value, name, trajectories.data, (TRAJECTORY, *trajectories.space))
        self.values[name] = trajectories.arranged(value)
        if TIME in value.dims:
            self.scenarios[name] = Scenario(name, value, clock, trajectories)

    def _add_sweep(self, dim: str, name: str, value: xr.DataArray, model: Emulator) -> None:
        if dim == MEMBER or dim in model.outputs:
            raise ReRouteError(
                f"The results need the name {dim!r}. Give the sweep of {name!r} another dimension."
            )
        known = self.sweep.get(dim)
        if known is None:
            # Without labels of its own, a plain sweep is labelled by its values.
            labels = value if value.ndim == 1 and dim not in value.coords else value[dim]
            self.sweep[dim] = xr.DataArray(labels.values, dims=dim, attrs=labels.attrs)
        elif len(known) != value.sizes[dim]:
            raise ReRouteError(
                f"Expected {len(known)} values of {name!r} along {dim!r}, found {value.sizes[dim]}."
            )
        elif dim in value.coords and any(
            dim in other.coords and not np.array_equal(other[dim], value[dim])
            for other in self.values.values()
        ):
            raise ReRouteError(f"Expected the drivers swept along {dim!r} to share its labels, found others.")


def _as_array(value: Any, name: str, factual: xr.DataArray) -> xr.DataArray:
    data_units = factual.attrs.get("units")
    if callable(value):
        if factual.nbytes > LAZY_ABOVE_BYTES and TIME in factual.dims:
            # With dask, the function's result is computed a piece at a time, as the rollout reaches it.
            value = value(
                factual.chunk({TIME: max(1, factual.sizes[TIME] * BYTES_PER_PIECE // factual.nbytes)})
            )
        else:
            value = value(factual.copy().load())
    if isinstance(value, str):
        value = units.convert(value, data_units, name)
    if not isinstance(value, xr.DataArray):
        plain = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
        if plain.ndim:
            raise ReRouteError(
                f"The values of {name!r} could be a sweep or a scenario. Name their dimension: "
                'xr.DataArray(values, dims="sweep"), or dims="time".'
            )
        value = xr.DataArray(plain)
    if value.dtype.kind not in "fiub":
        raise ReRouteError(f"Expected do to give {name!r} numbers, found the type {value.dtype}.")
    if data_units is not None and value.attrs.get("units", data_units) != data_units:
        value = units.convert_array(value, data_units, name)
    return value

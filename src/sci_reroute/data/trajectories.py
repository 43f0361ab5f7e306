"""Reads the variables that an emulator names from a Dataset, as tensors and only as they are needed."""

import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sci_reroute.core.emulator import LARGEST_OFFSET
from sci_reroute.core.record import Layout
from sci_reroute.data.files.lazy import is_in_memory
from sci_reroute.data.files.names import respell
from sci_reroute.data.space import checked_cell_weights, is_gridded
from sci_reroute.data.time.parts import with_date_parts
from sci_reroute.data.time.steps import require_even_steps
from sci_reroute.errors import ReRouteError

if TYPE_CHECKING:
    from sci_reroute.data.masks import Mask

TRAJECTORY, TIME = "trajectory", "time"
MOST_SPACE_DIMENSIONS = 6
MOST_BYTES_HELD = 2**31
VALUES_PER_SCAN = 2**23
VALUES_GLANCED_AT = 2**16


@dataclass(frozen=True)
class Source:
    """Where a field is in the data: a variable, and the labels of one component if it is a vector."""

    variable: str
    component: dict[str, Any]


class Trajectories:
    """Named fields over (trajectory, time, *space). A field may lack any of those dimensions.

    Attributes:
        data: the Dataset, in the user's order.
        arrays: each field, in the model's order.
        order: for each axis of space on which those differ, the index in `data` of each place in `arrays`.
        masks: for each field that has any, the cells in which it is never known.
        cells: the size of the largest field at one time.
    """

    def __init__(
        self,
        data: xr.Dataset,
        required: Sequence[str],
        optional: Sequence[str] = (),
        trained: Layout | None = None,
    ) -> None:
        if not isinstance(data, xr.Dataset):
            raise ReRouteError(
                f"Expected the data to be an xarray.Dataset, found {type(data).__name__}. "
                "open_trajectories reads one from a file."
            )
        data = with_date_parts(respell(data, (*required, *optional)), required)
        found = {name: _find(data, name) for name in (*required, *optional)}
        for name in required:
            if found[name] is None:
                raise ReRouteError(_missing(name, data))
        self.sources = {name: source for name, source in found.items() if source is not None}
        self.arrays = {
            name: _numeric(data[source.variable].sel(source.component, drop=True), name)
            for name, source in self.sources.items()
        }
        of_outputs = trained.get("output_sizes", {}) if trained else {}
        for dim, size in of_outputs.items():  # A query need not hold the outputs, nor so their axes.
            if dim not in data.dims:
                data = data.assign_coords(
                    {dim: trained.get("labels", {}).get(dim, np.arange(size))} if trained else {}
                )
        self.data = data
        self.order: dict[str, np.ndarray] = {}
        self.space = _space_dimensions(
            list(self.arrays.values()), list(of_outputs), trained["space"] if trained else ()
        )
        self.grid = tuple(data.sizes[dim] for dim in self.space)
        self.cells = max(
            math.prod(of_outputs.values()), *(math.prod(self.shape(name)) for name in self.arrays)
        )
        self.masks: dict[str, Mask] = {}
        self.count = data.sizes.get(TRAJECTORY, 1)
        self.length = data.sizes.get(TIME, 1)
        if empty := [dim for dim in (TRAJECTORY, TIME, *self.space) if data.sizes.get(dim) == 0]:
            raise ReRouteError(f"Expected data along {empty[0]!r}, found that dimension empty.")
        self.labels = self._coordinate(TRAJECTORY, self.count)
        self.times = self._coordinate(TIME, self.length)
        self.time_units: str | None = data[TIME].attrs.get("units") if TIME in data.coords else None
        self.time_units = self.time_units or (trained.get("time_units") if trained else None)
        self._held: dict[str, Tensor] = {}

    def reorder(self, dim: str, order: np.ndarray) -> None:
        if not np.array_equal(order, np.arange(len(order))):
            self.order[dim] = order
            self.arrays = {
                name: array.isel({dim: order}, missing_dims="ignore") for name, array in self.arrays.items()
            }

    def arranged(self, values: xr.DataArray) -> xr.DataArray:
        """From the user's order of space to the model's."""
        return values.isel(self.order, missing_dims="ignore") if self.order else values

    def gridded(self) -> list[bool]:
        """For each axis of space, whether cells that are next to each other on it are neighbours."""
        return [is_gridded(self.data, dim) for dim in self.space]

    def filled(self, name: str, values: Tensor, runs: Tensor | slice = slice(None)) -> Tensor:
        """A field as the emulator gets it. The last axes of `values` are (trajectory, *space)."""
        return self.masks[name].filled(values, runs) if name in self.masks else values

    def cell_weights(self, given: Any = None) -> Tensor | None:
        """Over space, with a mean of 1: those given, or else by area on a latitude. None if all are equal."""
        if (weights := checked_cell_weights(given, self.data, self.space)) is None:
            return None
        values = as_tensor(self.arranged(weights).variable, self.space)
        return values / values.mean()

    def is_double(self, name: str) -> bool:
        return _float_type(self.arrays[name].dtype) == np.float64

    @cached_property
    def has_offset(self) -> bool:
        """Whether some field is far larger than its spread, at the start of the first trajectories."""
        for name in self.arrays:
            frames = max(1, VALUES_GLANCED_AT // math.prod(self.shape(name)))
            runs = min(self.count, max(1, math.isqrt(frames), frames // self.length))
            values = self.span(name, 0, frames // runs, slice(runs)).double()
            values = values[values.isfinite()]
            if (
                len(values) > 1
                and values.min() < values.max()
                and values.abs().max() > LARGEST_OFFSET * values.std()
            ):
                return True
        return False

    def require_even_steps(self) -> None:
        require_even_steps(xr.DataArray(self.times, dims=TIME, name=TIME))

    def shape(self, name: str) -> tuple[int, ...]:
        """A field's size on each space axis."""
        return tuple(self.arrays[name].sizes.get(dim, 1) for dim in self.space)

    def span(self, name: str, start: int, stop: int, trajectories: slice = slice(None)) -> Tensor:
        """(time, trajectory, *space) values, with size 1 on the axes that the field lacks."""
        part = {TIME: slice(start, stop), TRAJECTORY: trajectories}
        variable = self.arrays[name].variable.isel(part, missing_dims="ignore")
        return as_tensor(variable, (TIME, TRAJECTORY, *self.space))

    def windows(self, name: str, trajectories: Tensor, starts: Tensor, length: int) -> Tensor:
        """(length, batch, *space) values, from each of `starts` in each of `trajectories`."""
        if name in self._held:
            held = self._held[name]
            return held[starts + torch.arange(length)[:, None], trajectories]
        spans = [
            self.span(name, start, min(start + length, self.length), slice(trajectory, trajectory + 1))
            for trajectory, start in zip(trajectories.tolist(), starts.tolist(), strict=True)
        ]
        return torch.cat([span.expand(length, *span.shape[1:]) for span in spans], dim=1)

    def past(self, name: str, trajectories: Tensor, times: Tensor, steps: int) -> Tensor:
        """(batch, step, *space) values before each of `times`. A field was steady before its data began, and a
        missing value is the next one that is known.
        """
        starts = (times - steps).clamp(min=0)
        values = self.windows(name, trajectories, starts, int((times - starts).max()) + 1)
        values = self.filled(name, values, trajectories)
        wanted = (times + torch.arange(-steps, 1)[:, None]).clamp(min=0) - starts
        values = values[wanted, torch.arange(len(times))]
        if values.isnan().any():
            index = torch.arange(steps + 1).view(-1, *[1] * (values.dim() - 1))
            values = values.gather(
                0, torch.where(values.isnan(), steps, index).flip(0).cummin(0).values.flip(0)
            )
        return values[:-1].transpose(0, 1)

    def hold_in_memory(self) -> None:
        """Makes `windows` quick. Fields that would pass the budget stay on disk, and stream."""
        budget = MOST_BYTES_HELD
        for name, array in sorted(self.arrays.items(), key=lambda item: item[1].nbytes):
            budget -= 0 if is_in_memory(array.variable) else array.nbytes
            if budget >= 0 and name not in self._held:
                self.arrays[name] = array.compute()
                self._held[name] = self.span(name, 0, self.length).expand(
                    self.length, self.count, *self.shape(name)
                )

    def place(self, trajectory: int, time: int) -> str:
        """A position in the data, in the data's own labels."""
        label = f"trajectory {self.labels[trajectory]}"
        return f"{label}, time {self.times[time]}" if TIME in self.data.dims else label

    def _coordinate(self, dim: str, size: int) -> np.ndarray:
        if dim in self.data.coords and self.data[dim].dims in ((), (dim,)):
            return np.atleast_1d(self.data[dim].values)
        return np.arange(size)


def as_tensor(variable: xr.Variable, dims: Sequence[str]) -> Tensor:
    """Values with their axes in the order of `dims`, and size 1 on those that the variable lacks."""
    values = variable.values
    order = [variable.dims.index(dim) for dim in dims if dim in variable.dims]
    # torch shares memory only with arrays that are writable, in native byte order, and run forwards.
    values = np.require(values, _float_type(values.dtype), ["C", "W"]).transpose(order)
    return torch.from_numpy(values).reshape([variable.sizes.get(dim, 1) for dim in dims])


def _float_type(dtype: np.dtype) -> type:
    return np.float64 if dtype.itemsize > {"f": 4, "i": 2, "u": 2}.get(dtype.kind, 8) else np.float32


def _find(data: xr.Dataset, name: str) -> Source | None:
    """A variable of that name, or else the component "velocity_x" of a vector "velocity"."""
    if name in data.variables:
        return Source(name, {})
    for variable, array in data.data_vars.items():
        if name.startswith(f"{variable}_"):
            axes = [str(dim) for dim in array.dims if dim not in (TRAJECTORY, TIME)]
            declared = [dim for dim in axes if dim.startswith("component")]
            for dims in (
                [declared] if declared else [[dim] for dim in sorted(axes, key=data.sizes.__getitem__)]
            ):
                for labels in itertools.product(*(data[dim].values.tolist() for dim in dims)):
                    if name == "_".join(map(str, (variable, *labels))):
                        return Source(str(variable), dict(zip(dims, labels, strict=True)))
    return None


def _missing(name: str, data: xr.Dataset) -> str:
    present = [str(variable) for variable in data.data_vars]
    close = [other for other in present if other.lower() == name.lower()]
    close += difflib.get_close_matches(name, present, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"The emulator needs the variable {name!r}, but the data have {present}.{hint}"


def _numeric(array: xr.DataArray, name: str) -> xr.DataArray:
    if array.dtype.kind not in "fiub":
        hint = ' An emulator reads the date as "time.dayofyear", "time.hour" and so on.' * (name == TIME)
        raise ReRouteError(f"Expected {name!r} to hold real numbers, found the type {array.dtype}.{hint}")
    return array


def _space_dimensions(
    arrays: list[xr.DataArray], more: list[str], known_order: Sequence[str]
) -> tuple[str, ...]:
    """In the order that the model was trained on, or else that of the fullest variable."""
    fullest_first = sorted(arrays, key=lambda array: -array.ndim)
    every = dict.fromkeys(str(dim) for array in fullest_first for dim in array.dims) | dict.fromkeys(more)
    space = tuple(dim for dim in every if dim not in (TRAJECTORY, TIME))
    if len(space) > MOST_SPACE_DIMENSIONS:
        raise ReRouteError(
            f"Expected the dimensions 'trajectory', 'time' and at most {MOST_SPACE_DIMENSIONS} of space, "
            f"found {list(every)}."
        )
    return tuple(known_order) if set(known_order) == set(space) else space

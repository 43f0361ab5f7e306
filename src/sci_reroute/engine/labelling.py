"""Puts the data's dimensions, coordinates and units back on a rollout's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Source
from sci_reroute.engine.overlap import download
from sci_reroute.engine.rollout import Chunk, Rollout

FACTUAL, COUNTERFACTUAL = "factual", "counterfactual"
# These describe the data's own values or packing, and would make other tools mask ours.
DROPPED_ATTRIBUTES = {"valid_range", "valid_min", "valid_max", "actual_range", "bounds"}


class Labeller:
    """Results are (*sweep, member, trajectory, time, *space), without the dimensions that do not apply.

    The factual arm is shared by the whole sweep, and has no sweep dimensions here.
    """

    def __init__(self, rollout: Rollout, names: Sequence[str], with_members: bool) -> None:
        self.data = rollout.forcing.trajectories
        # An emulator may know the units of outputs that the data lack.
        self._described = rollout.model.original.record.get("attributes", {})
        layout = rollout.model.record.get("layout")
        self._trained_units = layout["units"] if layout else {}
        self._users_order = {dim: torch.from_numpy(order.argsort()) for dim, order in self.data.order.items()}
        self.sweep = rollout.forcing.intervention.sweep
        self.arms = [FACTUAL, COUNTERFACTUAL] if rollout.forcing.arms > 1 else [FACTUAL]
        self.members = list(rollout.members) if with_members else None
        self.timed = bool(rollout.model.state) or TIME in self.data.data.dims
        self.dtype = np.dtype(str(rollout.forcing.dtype).removeprefix("torch."))
        self.sources = {name: self.data.sources.get(name, Source(name, {})) for name in names}
        self._space = {
            name: [
                dim
                for dim, size in zip(self.data.space, rollout.shapes[name], strict=True)
                if (dim in self.data.arrays[name].dims if name in self.data.arrays else size > 1)
            ]
            for name in names
        }
        # A vector's components are stacked again, on the axes that they came from.
        self.variables: dict[str, list[str]] = {}
        for name, source in self.sources.items():
            self.variables.setdefault(source.variable, []).append(name)
        self._components: dict[str, list[Any]] = {}
        for dim in {dim for source in self.sources.values() for dim in source.component}:
            used = {source.component.get(dim) for source in self.sources.values()}
            self._components[dim] = [label for label in self.data.data[dim].values.tolist() if label in used]

    def sizes(self, arm: str, variable: str, times: int) -> dict[str, int]:
        """The dimensions of a variable, in order, and their sizes."""
        name = self.variables[variable][0]
        sizes = {dim: len(labels) for dim, labels in self.sweep.items() if arm == COUNTERFACTUAL}
        sizes |= {} if self.members is None else {MEMBER: len(self.members)}
        sizes |= {TRAJECTORY: self.data.count} | ({TIME: times} if self.timed else {})
        sizes |= {dim: self.data.data.sizes[dim] for dim in self._space[name]}
        return sizes | {dim: len(self._components[dim]) for dim in self.sources[name].component}

    def attributes(self, variable: str) -> dict[str, Any]:
        given = self.data.data[variable].attrs if variable in self.data.data.variables else {}
        units = self._trained_units.get(self.variables[variable][0])
        return self._described.get(variable, {}) | ({"units": units} if units else {}) | _kept(given)

    def coordinates(self, arm: str, times: np.ndarray) -> xr.Dataset:
        data = self.data.data
        shared = {TRAJECTORY, *(dim for dims in self._space.values() for dim in dims)}
        coordinates: dict[Any, Any] = {
            name: (values.dims, values.values, _kept(values.attrs))
            for name, values in data.coords.items()
            if values.dims and set(values.dims) <= shared and name not in self.variables
        }
        if TRAJECTORY in data.coords and not data[TRAJECTORY].dims:
            coordinates[TRAJECTORY] = self.data.labels
        coordinates |= self._components
        if self.timed:
            coordinates[TIME] = (TIME, times, _kept(data[TIME].attrs) if TIME in data.coords else {})
        if self.members is not None:
            coordinates[MEMBER] = self.members
        return xr.Dataset(coords=coordinates | (self.sweep if arm == COUNTERFACTUAL else {}))

    def arrays(self, chunk: Chunk, arm: str) -> dict[str, np.ndarray]:
        """One arm of a chunk, with each variable's axes as `sizes` lists them."""
        arrays = {}
        for variable, names in self.variables.items():
            shape = tuple(self.sizes(arm, variable, len(chunk)).values())
            vector_dims = list(self.sources[names[0]].component)
            if vector_dims:
                arrays[variable] = np.full(shape, np.nan, self.dtype)
            for name in names:
                values = chunk.fields[name][:, :1] if arm == FACTUAL else chunk.fields[name][:, 1:]
                for axis, dim in enumerate(self.data.space, 4):
                    if dim in self._users_order and values.shape[axis] > 1:
                        values = values.index_select(axis, self._users_order[dim].to(values.device))
                array = download(values.movedim(0, 3)).numpy().reshape(shape[: len(shape) - len(vector_dims)])
                if vector_dims:
                    labels = self.sources[name].component
                    where: Any = (..., *(self._components[dim].index(labels[dim]) for dim in vector_dims))
                    arrays[variable][where] = array
                else:
                    arrays[variable] = array.astype(self.dtype, copy=False)
        return arrays

    def dataset(self, arm: str, arrays: Mapping[str, np.ndarray], times: np.ndarray) -> xr.Dataset:
        variables = {
            variable: (tuple(self.sizes(arm, variable, len(times))), array, self.attributes(variable))
            for variable, array in arrays.items()
        }
        return self.coordinates(arm, times).assign(variables)


def _kept(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in attributes.items() if key not in DROPPED_ATTRIBUTES}

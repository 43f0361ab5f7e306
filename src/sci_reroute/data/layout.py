"""Data as a trained model expects them: in its order of space, with its units and its time step."""

import numpy as np
import torch
import xarray as xr

from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.core.fields import Constants
from sci_reroute.core.modules import precision_of
from sci_reroute.core.record import Layout
from sci_reroute.data.masks import find_masks
from sci_reroute.data.space import on_axes_of, plain_labels, trained_order
from sci_reroute.data.time.steps import count_steps
from sci_reroute.data.time.timeline import is_dated, require_trained_step
from sci_reroute.data.trajectories import TIME, Trajectories, as_tensor
from sci_reroute.errors import ReRouteError


def trajectories_for(model: Emulator, data: xr.Dataset, layout: Layout | None = None) -> Trajectories:
    """The model's variables in `data`, brought into line with `layout`: by default, what it was trained on."""
    require_emulator(model)
    layout = layout or model.record.get("layout")
    needed = (*model.state, *model.drivers, *model.prescribed)
    trajectories = Trajectories(model.conform(data), needed, model.outputs, layout)
    if _takes_steps(model):
        trajectories.require_even_steps()
    if trajectories.length <= model.origin:
        warmed = f" and warm_up={model.original.warm_up}" * bool(model.original.warm_up)
        raise ReRouteError(
            f"An emulator with history={model.history}{warmed} starts from {model.origin + 1} times, "
            f"found {trajectories.length} in the data."
        )
    if model.past and not model.state and TIME not in trajectories.data.dims:
        raise ReRouteError("delay and smooth need data over 'time', found no such dimension.")
    if layout:
        _conform(trajectories, layout)
    _align_constants(model, trajectories)
    trajectories.masks = find_masks(model, trajectories, layout)
    return trajectories


def working_dtype(model: Emulator, trajectories: Trajectories) -> torch.dtype:
    """The type of the fields: float64 wherever float32 could round an effect away."""
    weights = precision_of(model.original)
    double_data = any(trajectories.is_double(name) for name in trajectories.arrays)
    if weights is None:  # It computes in the precision of its data.
        double = trajectories.is_double((model.state or model.inputs)[0])
        double = double or (double_data and _is_offset(model, trajectories))
    else:
        double = model.original.needs_double(double_data, lambda: _is_offset(model, trajectories))
    return torch.float64 if double or weights == torch.float64 else torch.float32


def describe_layout(model: Emulator, trajectories: Trajectories) -> Layout:
    data, times = trajectories.data, trajectories.times
    labels = {dim: trajectories.arranged(data[dim]) for dim in trajectories.space if dim in data.coords}
    of_inputs = {dim for name in model.inputs for dim in trajectories.arrays[name].dims}
    timed = _takes_steps(model) and TIME in data.coords and len(times) > 1
    return Layout(
        space=list(trajectories.space),
        ascending={
            dim: bool(np.median(np.diff(each.values.astype(float))) > 0)
            for dim, each in labels.items()
            if each.dtype.kind in "fiu" and len(each) > 1
        },
        labels={dim: plain_labels(each) for dim, each in labels.items()},
        output_sizes={dim: data.sizes[dim] for dim in trajectories.space if dim not in of_inputs},
        time_step=count_steps(times)[1] if timed else None,
        time_units=trajectories.time_units,
        dated=is_dated(times),
        units={
            name: str(each.attrs["units"])
            for name, each in trajectories.arrays.items()
            if "units" in each.attrs
        },
        masked=list(trajectories.masks),
        double=_is_offset(model, trajectories),
    )


def _takes_steps(model: Emulator) -> bool:
    return bool(model.state or model.history > 1 or model.past or model.original.memory)


def _is_offset(model: Emulator, trajectories: Trajectories) -> bool:
    """One starting state has no spread to go by, so the training data have a say too."""
    layout = model.record.get("layout")
    return bool(layout and layout.get("double")) or trajectories.has_offset


def _align_constants(model: Emulator, data: Trajectories) -> None:
    """Put each reference, coefficient and statistic that was given as a DataArray on the data's axes."""
    for constants in (each for each in model.modules() if isinstance(each, Constants)):
        for name, given in constants.labelled.items():
            shared = [dim for dim in data.space if dim in given.dims]
            others = [dim for dim in given.dims if dim not in shared]
            if shared and all(given.sizes[dim] == data.data.sizes[dim] for dim in shared):
                aligned = data.arranged(on_axes_of(given, name, data.data, data.space))
                constants.put(name, as_tensor(aligned.variable, (*others, *data.space)).contiguous())


def _conform(trajectories: Trajectories, trained: Layout) -> None:
    data = trajectories.data
    for dim in trajectories.space:
        if dim in data.coords:
            labels = trained.get("labels", {}).get(dim)
            trajectories.reorder(dim, trained_order(data[dim], labels, trained["ascending"].get(dim)))
    for name, array in trajectories.arrays.items():
        if (units := trained["units"].get(name)) is None:
            continue
        if "units" not in array.attrs:
            trajectories.arrays[name] = array.assign_attrs(units=units)
        elif str(array.attrs["units"]) != units:
            raise ReRouteError(
                f"The model was trained with {name!r} in {units!r}, found {array.attrs['units']!r}. Convert "
                "the values, or change the `units` attribute if only the spelling differs."
            )
    if TIME in data.coords:
        require_trained_step(trajectories.times, trajectories.time_units, trained)

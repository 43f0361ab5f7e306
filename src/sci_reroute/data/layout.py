"""What a trained model assumes about its data, and no tensor shape would reveal."""

from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.data.time.steps import count_steps
from sci_reroute.data.trajectories import TIME, Trajectories
from sci_reroute.errors import ReRouteError

STEP_TOLERANCE = 0.12  # A month has 28 to 31 days.


def trajectories_for(model: Emulator, data: xr.Dataset, layout: dict[str, Any] | None = None) -> Trajectories:
    """The model's variables in `data`, which must agree with `layout`: by default, what it was trained on."""
    require_emulator(model)
    layout = layout or model.record.get("layout")
    needed = (*model.state, *model.drivers, *model.prescribed)
    trajectories = Trajectories(model.conform(data), needed, model.outputs, layout["space"] if layout else ())
    if model.state or model.history > 1:
        trajectories.require_even_steps()
    if trajectories.length < model.history:
        raise ReRouteError(
            f"An emulator with history={model.history} starts from that many times, "
            f"found {trajectories.length} in the data."
        )
    if layout:
        _require_same(layout, describe_layout(model, trajectories))
    return trajectories


def working_dtype(model: Emulator, trajectories: Trajectories) -> torch.dtype:
    """That of the weights. A model without any computes in the precision of its data."""
    for parameter in model.parameters():
        return torch.promote_types(parameter.dtype.to_real(), torch.float32)
    double = trajectories.arrays[(model.state or model.inputs)[0]].dtype == np.float64
    return torch.float64 if double else torch.float32


def describe_layout(model: Emulator, trajectories: Trajectories) -> dict[str, Any]:
    """The order and direction of the axes, the time step (in seconds, for dates) and the units."""
    data, times = trajectories.data, trajectories.times
    labelled = [dim for dim in trajectories.space if dim in data.coords and data[dim].dtype.kind in "fiu"]
    timed = model.state and TIME in data.coords and len(times) > 1
    return {
        "space": list(trajectories.space),
        "ascending": {
            dim: bool(np.median(np.diff(data[dim])) > 0) for dim in labelled if data.sizes[dim] > 1
        },
        "time_step": count_steps(times)[1] if timed else None,
        "dated": times.dtype.kind not in "fiu",
        "units": {
            name: str(array.attrs["units"])
            for name, array in trajectories.arrays.items()
            if "units" in array.attrs
        },
    }


def _require_same(trained: dict[str, Any], found: dict[str, Any]) -> None:
    """Refuse data that the model would read without complaint, and wrongly."""
    for dim, ascending in found["ascending"].items():
        if trained["ascending"].get(dim, ascending) != ascending:
            raise ReRouteError(
                f"The model was trained with {dim!r} {'descending' if ascending else 'ascending'}, found it "
                f"reversed. Flip it with data.isel({dim}=slice(None, None, -1))."
            )
    for name, units in found["units"].items():
        if trained["units"].get(name, units) != units:
            raise ReRouteError(
                f"The model was trained with {name!r} in {trained['units'][name]!r}, found {units!r}. Convert "
                "the values, or change the `units` attribute if only the spelling differs."
            )
    expected, step = trained["time_step"], found["time_step"]
    if expected and step and trained["dated"] == found["dated"] and abs(step / expected - 1) > STEP_TOLERANCE:
        seconds = " s" if found["dated"] else ""
        raise ReRouteError(
            f"The model was trained on time steps of {expected:g}{seconds}, found steps of {step:g}{seconds}."
        )

"""Finds that a user's code no longer does what it did in training, as when a file that it reads has changed.

The probe's inputs are random numbers inside the range of the training data, so a run folder can hold them and
their outputs without holding any data.
"""

import math
from typing import Any

import numpy as np
import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.windows import Windows
from sci_reroute.engine.behaviour import Behaviour, QueryProbe, behaviour, rows_to_probe, same_behaviour
from sci_reroute.engine.preflight import running
from sci_reroute.engine.stepper import Stepper, map_fields
from sci_reroute.engine.tensor_files import hash_tensors

MOST_ROWS = 64


def record_behaviour(model: Emulator, windows: Windows) -> dict[str, Any]:
    """A probe and what the model does on it, as JSON data."""
    batch = windows.sample(rows_to_probe(windows.values_per_window)).batch(slice(None))
    groups = batch.first_inputs(), map_fields(batch.prescribed, lambda steps: steps[0])
    probe = {
        "double": windows.dtype == torch.float64,
        "fields": [{name: [x.shape[1:], *_coarse_range(x)] for name, x in group.items()} for group in groups],
    }
    found = _behaviour(model, *_draw(probe))
    return probe | {"found": {name: values.tolist() for name, values in found.items()}}


def behaves_as_recorded(model: Emulator, recorded: dict[str, Any]) -> bool:
    earlier = {name: torch.tensor(values, dtype=torch.float64) for name, values in recorded["found"].items()}
    return same_behaviour(earlier, _behaviour(model, *_draw(recorded)))


def behaviour_key(model: Emulator, forcing: Forcing) -> str:
    """A hash of what the model does under a query's drivers, which may lie outside the training data."""
    return hash_tensors(_behaviour(model, *QueryProbe(forcing).inputs()))


def _coarse_range(values: torch.Tensor) -> tuple[float, float]:
    """Rounded inwards, so that neither end is a value of the data, or outside the domain of the code."""
    known = values[values.isfinite()]
    low, high = (known.min().item(), known.max().item()) if known.numel() else (0.0, 0.0)
    if low == high:
        return low, high
    step = 2.0 ** math.floor(math.log2((high - low) / 32))
    return math.ceil(low / step) * step, math.floor(high / step) * step


def _draw(probe: dict[str, Any]) -> list[Fields]:
    random, dtype = np.random.RandomState(0), torch.float64 if probe["double"] else torch.float32
    rows = min(MOST_ROWS, rows_to_probe(sum(math.prod(shape) for shape, *_ in probe["fields"][0].values())))
    return [
        {
            name: torch.tensor(random.uniform(low, high, (rows, *shape)), dtype=dtype)
            for name, (shape, low, high) in group.items()
        }
        for group in probe["fields"]
    ]


def _behaviour(model: Emulator, fields: Fields, prescribed: Fields) -> Behaviour:
    with running(model, "cpu") as device:  # The same wherever the run is opened.
        stepper = Stepper(model, device, 1, None)
        stepper.noise = "alone"
        try:
            return behaviour(stepper, fields, prescribed)
        except Exception:  # Code may refuse inputs that no data have. That too is how it behaves.
            return {}

"""One step of an emulator as a file that runs without ReRoute."""

import importlib.util
import sysconfig
import traceback
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import xarray as xr
from torch import Tensor, nn

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields, past_of
from sci_reroute.core.modules import copy_module
from sci_reroute.data.drafts import draft_of
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.masks import output_masks
from sci_reroute.data.space import plain_labels
from sci_reroute.data.trajectories import Trajectories
from sci_reroute.engine import exporting
from sci_reroute.engine.preflight import running
from sci_reroute.engine.rollout import Rollout
from sci_reroute.engine.stepper import Stepper, map_fields
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import accelerate, fixed_weights

WRITERS = {".pt2": exporting.write_pt2, ".onnx": exporting.write_onnx}
# What torch's errors say, and what they mean.
REASONS = {
    ".numpy()": "it runs outside torch, in NumPy or in other code",
    "data-dependent": "its path through Python depends on the values of a tensor. torch.where can choose instead",
    "Constraints violated": "it fixes the size of the batch",
    "specialized it to be": "it fixes the size of the batch",
}
STARTED = "started"
TRACED_ROWS, CHECKED_ROWS = 3, (1, 8)
AGREEMENT = 1e-4  # Of an output's size, or of a state's change.


def export(
    model: Emulator, path: str | PathLike[str], data: xr.Dataset, *, overwrite: bool = False
) -> dict[str, Any]:
    """Write one step, with its normalisation, pathway and bounds, as `.pt2` or `.onnx`, for any batch size.

    The file maps named fields `(batch, *space)` in physical units to the model's outputs. A recurrent model's
    memory is among both: give zeros at first, and then what the last step returned. The file is opened again
    and compared with the model before it takes its name. `data` give the shapes and the type, and are not stored.

    Returns:
        The `inputs` and `outputs` with their shapes, types and units, and the axes of `space`. The file holds
        the same, as JSON under "reroute.json".

    Examples:
        >>> import sci_reroute as rr, tempfile, torch, xarray as xr
        >>> tank = rr.Emulator(lambda f: {"level": 0.5 * f["level"] + f["inflow"]}, ["level", "inflow"], ["level"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = rr.export(tank, f"{folder}/tank.pt2", xr.Dataset({"level": 0.0, "inflow": 1.0}))
        ...     step = torch.export.load(f"{folder}/tank.pt2").module()
        >>> step({"level": torch.tensor([2.0, 4.0]), "inflow": torch.ones(2)})["level"].tolist()
        [2.0, 3.0]
    """
    path = Path(path)
    suffix = _checked_suffix(path, overwrite)
    forcing = Forcing(model, trajectories_for(model, data), steps=1)
    with running(model, "cpu") as device, torch.no_grad():
        rollout = Rollout(Stepper(model, device, 2, precision=None), forcing)
        if rollout.stepper.stochastic and suffix == ".onnx":
            raise ReRouteError(
                "The emulator draws noise, which ONNX Runtime draws in its own way, so the file could not be "
                "checked. Export it as .pt2."
            )
        fields = _first_inputs(rollout)
        # A copy, as tracing leaves placeholders in whatever a step stores. ONNX lacks an FNO's complex products.
        step = _Step(accelerate(copy_module(model)), fields, _Masks(rollout))
        example = step.at_rest(_varied(fields, TRACED_ROWS))
        results = step(example)
        names = exporting.onnx_names(list(results), list(example)) if suffix == ".onnx" else list(results)
        description = _describe(
            forcing.trajectories, model, example, dict(zip(names, results.values(), strict=True))
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_of(path) as draft:
            try:
                with fixed_weights():
                    traced = exporting.trace(step, example)
                program = WRITERS[suffix](traced, draft, description)
                for rows in CHECKED_ROWS:
                    _compare(model, step, program, _varied(fields, rows))
            except OSError:
                raise
            except Exception as error:  # The exporters and ONNX Runtime share no class of error.
                raise ReRouteError(f"The model cannot be exported as {suffix}: {_explain(error)}") from error
    return description


class _Step(nn.Module):
    """The model's step with all its arguments in one dict, where the carry starts as zeros and not as nothing.

    Where the model's first step is not that of zeros, both are computed, and a carried `STARTED` chooses.
    """

    def __init__(self, model: Emulator, fields: Fields, masks: "_Masks") -> None:
        super().__init__()
        self.model, self.masks, self.dtype = model, masks, fields[model.inputs[0]].dtype
        trial = _varied(fields, TRACED_ROWS)
        carry: Fields = {}
        first = _seeded(self.call, model, trial, carry)
        self.carried = {key: (value.shape[1:], value.dtype) for key, value in carry.items()}
        if clash := [key for key in (*carry, STARTED) if carry and key in fields | first]:
            raise ReRouteError(
                f"Expected the carry and the fields to have different names, found {clash[0]!r} in both."
            )
        zeros = map_fields(carry, torch.zeros_like)
        from_zeros = _seeded(self.call, model, trial, zeros) | zeros
        if carry and not all(torch.equal(value, from_zeros[key]) for key, value in (first | carry).items()):
            self.carried[STARTED] = torch.Size(), self.dtype

    def at_rest(self, fields: Fields) -> Fields:
        rows = len(fields[self.model.inputs[0]])
        return fields | {
            key: torch.zeros(rows, *shape, dtype=kind) for key, (shape, kind) in self.carried.items()
        }

    def forward(self, fields: Fields) -> Fields:
        carry = {key: fields[key].to(kind) for key, (_, kind) in self.carried.items()}
        given = {key: value.to(self.dtype) for key, value in fields.items() if key not in carry}
        started = carry.pop(STARTED, None)
        later = self.call(self.model, given, carry) | carry
        if started is None:
            return later
        first = self.call(self.model, given, carry := {}) | carry
        chosen = {
            key: torch.where(started.view(-1, *[1] * (value.dim() - 1)) > 0, value, first[key])
            for key, value in later.items()
        }
        return chosen | {STARTED: torch.ones_like(started)}

    def call(self, model: Emulator, fields: Fields, carry: Fields) -> Fields:
        filled = self.masks.fill(fields)
        prescribed = {name: filled[_prescribed(name)] for name in model.prescribed}
        outputs = model(model.select_inputs(filled), prescribed, carry)
        return self.masks.blank({name: outputs[name] for name in model.outputs}, fields)


class _Masks:
    """Masked cells are NaN going in and coming out. An output's mask follows that of an input, if one is like it."""

    def __init__(self, rollout: Rollout) -> None:
        model, data = rollout.model, rollout.forcing.trajectories
        inputs = {name: data.masks[name] for name in model.inputs if name in data.masks}
        self.fills = {
            key: mask.fill.detach().to(rollout.forcing.dtype, copy=True)
            for name, mask in inputs.items()
            for key in (*model.lags_of(name), past_of(name))
        }
        self.blanks: dict[str, str | Tensor] = {}
        for name, cells in output_masks(model, data, rollout.shapes).items():
            alike = [each for each, mask in inputs.items() if torch.equal(mask.cells, cells)]
            self.blanks[name] = name if name in alike else alike[0] if alike else cells.all(0)

    def fill(self, fields: Fields) -> Fields:
        masked = [key for key in fields if key in self.fills]
        return fields | {
            key: torch.where(fields[key].isnan(), self.fills[key], fields[key]) for key in masked
        }

    def blank(self, outputs: Fields, fields: Fields) -> Fields:
        cells = {name: fields[by].isnan() if isinstance(by, str) else by for name, by in self.blanks.items()}
        return outputs | {name: outputs[name].masked_fill(where, torch.nan) for name, where in cells.items()}


def _prescribed(name: str) -> str:
    return f"{name}[prescribed]"


def _seeded(function: Any, *arguments: Any) -> Fields:
    torch.manual_seed(0)
    return function(*arguments)


def _first_inputs(rollout: Rollout) -> Fields:
    forcing, model = rollout.forcing, rollout.model
    fields = dict(rollout.position.fields)
    for feed in forcing.feeds:
        values = forcing.read(feed, 0, 1)[0, 0]
        key = _prescribed(feed.name) if feed.prescribed else feed.name
        fields[key] = values.expand(forcing.trajectories.count, *values.shape[1:])
    for name, mask in forcing.trajectories.masks.items():
        if name in model.inputs:
            fields[name] = fields[name].masked_fill(mask.cells, torch.nan)
    for name, steps in model.past.items():  # A warm-up may have read further back.
        fields[past_of(name)] = fields[past_of(name)][:, -steps:]
    return {key: fields[key] for key in (*model.input_keys, *map(_prescribed, model.prescribed))}


def _varied(fields: Fields, rows: int) -> Fields:
    """Rows of the data, each moved a little, so that no state at rest or driver at its reference hides a fault."""
    generator = torch.Generator().manual_seed(rows)

    def vary(values: Tensor) -> Tensor:
        size = values.nan_to_num().abs().max() * 1e-3
        values = values[torch.linspace(0, len(values) - 1, rows).long()]
        return values + (size if size else 1e-3) * torch.rand(
            values.shape, generator=generator, dtype=values.dtype
        )

    return map_fields(fields, vary)


def _compare(model: Emulator, step: _Step, program: exporting.Program, fields: Fields) -> None:
    """Two steps on the same fields, since the second is the first to read the carry."""
    given = dict(reversed(step.at_rest(fields).items()))  # Their order must not matter.
    carry: Fields = {}
    for _ in range(2 if step.carried else 1):
        expected = _seeded(step.call, model, fields, carry)
        found = dict(zip((*model.outputs, *step.carried), _seeded(program, given).values(), strict=True))
        for name, values in expected.items():
            size = values.nan_to_num().abs().max()
            change = (values - fields[name]).nan_to_num().abs().max() if name in model.state else size
            allowed = AGREEMENT * change + (1e-9 if values.dtype == torch.float64 else 1e-5) * size
            same = found[name].shape == values.shape and found[name].dtype == values.dtype
            if not (
                same and torch.allclose(found[name], values, rtol=0, atol=allowed.item(), equal_nan=True)
            ):
                raise ReRouteError(
                    f"the file's {name!r} differs from the model's, on a batch of {len(values)}"
                )
        given |= {key: found[key] for key in step.carried}


def _describe(data: Trajectories, model: Emulator, inputs: Fields, outputs: Fields) -> dict[str, Any]:
    units = model.record.get("layout", {}).get("units", {})
    units = units | {
        name: array.attrs["units"] for name, array in data.arrays.items() if "units" in array.attrs
    }

    def entries(fields: Fields) -> dict[str, Any]:
        return {
            key: {
                "shape": ["batch", *values.shape[1:]],
                "dtype": str(values.dtype).removeprefix("torch."),
                "units": str(units.get(key) or units.get(key.rpartition("[")[0]) or ""),
            }
            for key, values in fields.items()
        }

    return {
        "version": 1,
        "inputs": entries(inputs),
        "outputs": entries(outputs),
        "space": {
            dim: plain_labels(data.data[dim].isel({dim: data.order.get(dim, slice(None))}))
            for dim in data.space
        },
        "next_step": list(model.next_step),
    }


def _checked_suffix(path: Path, overwrite: bool) -> str:
    if (suffix := path.suffix.lower()) not in WRITERS or path.is_dir():
        raise ReRouteError(f"Expected a file that ends in .pt2 or .onnx, found {str(path)!r}.")
    if path.exists() and not overwrite:
        raise ReRouteError(
            f"{path} exists. Choose another name, or overwrite it with overwrite=True or --overwrite."
        )
    if suffix == ".onnx" and not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise ReRouteError('ONNX needs more packages. In a clone of ReRoute: pip install ".[onnx]"')
    return suffix


def _explain(error: BaseException) -> str:
    """The first line of the deepest cause, and the last line of the user's own code on the way to it."""
    if isinstance(error, ReRouteError) and not error.__cause__:
        return f"{str(error).rstrip('.')}."
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]), "<")
    own: list[traceback.FrameSummary] = []
    while True:
        own += [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(libraries)
        ]
        if error.__cause__ is None:
            break
        error = error.__cause__
    place = (
        f" It arose in {own[-1].name}, at line {own[-1].lineno} of {Path(own[-1].filename).name}."
        if own
        else ""
    )
    reason = next(iter(str(error).strip().splitlines()), "")
    known = next((meaning for sign, meaning in REASONS.items() if sign in reason), None)
    return f"{known or reason[:300].rstrip('.') or type(error).__name__}.{place}"

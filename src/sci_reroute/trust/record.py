"""What is learned from the factual data before and after training, as the JSON in `model.record["trust"]`."""

import copy
from typing import Any, Final

import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.data.windows import Windows
from sci_reroute.engine.networks import NETWORKS
from sci_reroute.errors import ReRouteError
from sci_reroute.trust.calibration import Calibration, calibration_of, rechecked
from sci_reroute.trust.findings import errors_as_json
from sci_reroute.trust.replay import replay
from sci_reroute.trust.sampling import Sample, draw_sample
from sci_reroute.trust.skill import one_step_errors, response_gap
from sci_reroute.trust.summary import summarise

KEY: Final = "trust"
VERSION = 2

Record = dict[str, Any]


def record_of(model: Emulator) -> Record | None:
    """A record is replaced, never changed, so an answer can keep the one that it was made with."""
    record = model.record.get(KEY)
    if record is not None and record.get("version") != VERSION:
        raise ReRouteError(
            f"Expected a summary of the training data of version {VERSION}, found {record.get('version')!r}. "
            "Upgrade sci-reroute to read this model's."
        )
    return record


def examine(model: Emulator, sample: Sample, device: torch.device, with_outputs: bool) -> Record:
    """All that can be said without training, and without changing the model."""
    record: Record = {"version": VERSION, "summary": summarise(sample)}
    if model.rerouted and with_outputs:
        found = calibration_of(sample, device, calibrate=True).findings
        record |= found | rechecked(sample, device, found)
        record["gains"] = {
            name: gain | {"value": model.gains[name], "outputs": {}} for name, gain in found["gains"].items()
        }
        record["terms"], record["coefficients"] = [], {}
    return record


def before_training(
    model: Emulator, sample: Sample, held_out: Windows, device: torch.device, calibration: Calibration
) -> Record:
    """Summarise the data, score the starting emulator, and give the model its calibrated pathway."""
    earlier = record_of(model)
    record: Record = {"version": VERSION, "summary": summarise(sample), "skill": {}}
    scored = _scored(held_out, sample)
    # Once it has been trained, a rerouted model's backbone is no longer the pretrained emulator.
    starting = model.backbone if earlier is None else model
    record["replay"] = {"starting_errors": _starting_errors(starting, sample, held_out, device)}
    if model.rerouted:
        if earlier is None:
            record["skill"]["pretrained"] = one_step_errors(model.backbone, scored, device)
        elif earlier["summary"] == record["summary"] and "pretrained" in earlier["skill"]:
            record["skill"]["pretrained"] = earlier["skill"]["pretrained"]
    calibration.pathway.apply(model)
    record |= copy.deepcopy(calibration.findings)
    if model.rerouted:
        if earlier is None:
            record["replay"]["response_gap"] = response_gap(model, sample.windows, device)
        for name, gain in (earlier or {}).get("gains", {}).items():
            if (
                gain["identified"]
                and gain["value"] == model.gains[name]
                and not record["gains"][name]["identified"]
            ):
                record["gains"][name] = gain  # Data that cannot tell do not undo those that could.
    record["skill"]["before"] = one_step_errors(model, scored, device)
    return record


def after_training(
    model: Emulator, sample: Sample, held_out: Windows, device: torch.device, with_training: bool = True
) -> Record:
    """Add the trained model's skill and replay and, with its backbone as a control, the leftover check."""
    record = record_of(model)
    if record is None:
        raise ReRouteError("Expected a model that before_training has examined, found no record of that.")
    free = replay(model, held_out, device)
    found = {"errors": errors_as_json(free.errors), "runs": free.runs, "steps": free.steps}
    found["spread"] = {
        name: sample.windows.surveys.get(name, held_out.surveys[name]).std for name in free.errors
    }
    record = record | {
        "skill": record["skill"] | {"after": one_step_errors(model, _scored(held_out, sample), device)},
        "replay": record.get("replay", {"starting_errors": {}}) | found,
    }
    record = with_training_replay(record, model, sample, device) if with_training else record
    return record | rechecked(sample, device, record)


def with_training_replay(record: Record, model: Emulator, sample: Sample, device: torch.device) -> Record:
    """Add free runs over all the data, of the model as it is now. A short held-out block can hide a drift."""
    errors = errors_as_json(replay(model, sample.source, device).errors)
    return record | {"replay": record["replay"] | {"training_errors": errors}}


def _starting_errors(
    starting: Emulator, sample: Sample, held_out: Windows, device: torch.device
) -> dict[str, float | None]:
    """If it was last fitted to all of these same data, its errors from before it saw the held-out ones.

    A built-in network that was never trained is nothing to compare with.
    """
    if record_of(starting) is None and type(getattr(starting.module, "net", None)) in NETWORKS.values():
        return {}
    free, own = replay(starting, held_out, device), (record_of(starting) or {}).get("replay", {})
    spread = {name: sample.windows.surveys.get(name, held_out.surveys[name]).std for name in free.errors}
    same = [own.get(key) for key in ("spread", "runs", "steps")] == [spread, free.runs, free.steps]
    return own["errors"] if same else errors_as_json(free.errors)


def _scored(held_out: Windows, sample: Sample) -> Windows:
    return draw_sample(held_out, max(8, len(sample) // 4)).windows

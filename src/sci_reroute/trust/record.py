"""What is learned from the factual data before and after training, as the JSON in `model.record["trust"]`."""

from dataclasses import asdict, replace
from typing import Any, Final

import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.data.windows import Windows
from sci_reroute.errors import ReRouteError
from sci_reroute.trust.calibration import PathwayFit
from sci_reroute.trust.columns import Part
from sci_reroute.trust.findings import Gain, errors_as_json
from sci_reroute.trust.leftover import check_leftover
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
    if isinstance(model, ReRouted) and with_outputs:
        fit = PathwayFit(model, sample, device, candidates=True)
        ties = fit.find_ties()
        gains = fit.judge(ties)
        record |= {
            "ties": ties,
            "gains": _by_driver(model, gains),
            "leftover": asdict(check_leftover(fit, gains, ties)),
        }
    return record


def before_training(
    model: Emulator, sample: Sample, held_out: Windows, device: torch.device, calibrate: bool
) -> Record:
    """Summarise the data, and fit the gains. With `calibrate`, those that the data support are applied."""
    earlier = record_of(model)
    record: Record = {"version": VERSION, "summary": summarise(sample), "skill": {}}
    scored = _scored(held_out, sample)
    # Once it has been trained, a rerouted model's backbone is no longer the pretrained emulator.
    starting = model.backbone if isinstance(model, ReRouted) and earlier is None else model
    record["replay"] = {"starting_errors": errors_as_json(replay(starting, held_out, device).errors)}
    if isinstance(model, ReRouted):
        if earlier is None:
            record["skill"]["pretrained"] = one_step_errors(model.backbone, scored, device)
        elif earlier["summary"] == record["summary"] and "pretrained" in earlier["skill"]:
            record["skill"]["pretrained"] = earlier["skill"]["pretrained"]
        fit = PathwayFit(model, sample, device, candidates=False)
        record["ties"] = fit.find_ties()
        gains = fit.judge(record["ties"])
        if calibrate and _apply(model, gains) and model.entry == "input":
            # The backbone was run at the old gains, and is a better control at the new ones.
            gains = PathwayFit(model, sample, device, candidates=False).judge(record["ties"])
            _apply(model, gains)
        if earlier is None:
            record["replay"]["response_gap"] = response_gap(model, sample.windows, device)
        record["gains"] = _by_driver(model, gains)
        for name, gain in (earlier or {}).get("gains", {}).items():
            if gain["identified"] and not record["gains"][name]["identified"]:
                record["gains"][name] = gain  # Data that cannot tell do not undo those that could.
    record["skill"]["before"] = one_step_errors(model, scored, device)
    return record


def after_training(model: Emulator, sample: Sample, held_out: Windows, device: torch.device) -> Record:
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
    record = with_training_replay(record, model, sample, device)
    if isinstance(model, ReRouted):
        fit = PathwayFit(model, sample, device, candidates=True)
        record["leftover"] = asdict(check_leftover(fit, fit.judge(record["ties"]), record["ties"]))
    return record


def with_training_replay(record: Record, model: Emulator, sample: Sample, device: torch.device) -> Record:
    """Add free runs over all the data, of the model as it is now. A short held-out block can hide a drift."""
    errors = errors_as_json(replay(model, sample.source, device).errors)
    return record | {"replay": record["replay"] | {"training_errors": errors}}


def _scored(held_out: Windows, sample: Sample) -> Windows:
    return draw_sample(held_out, max(8, len(sample) // 4)).windows


def _apply(model: ReRouted, gains: dict[Part, Gain]) -> bool:
    """Whether any gain changed. The dict is updated in place, since an accelerated model shares it."""
    before = dict(model.gains)
    for part, gain in gains.items():
        if gain.identified and gain.estimate is not None:
            value = gain.estimate if gain.supported else 1.0
            model.gains.update(dict.fromkeys([part] if part else model.rerouted, value))
    return before != model.gains


def _by_driver(model: ReRouted, gains: dict[Part, Gain]) -> dict[str, Any]:
    return {
        name: replace(gains[name if name in gains else None], value=value).to_dict()
        for name, value in model.gains.items()
    }

"""A model on disk: a versioned JSON manifest and safetensors. Nothing is pickled, and loading runs no code."""

import hashlib
import importlib
import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from sci_reroute.core import formula  # noqa: F401 (so that its kind of pathway loads)
from sci_reroute.core.channels import Channels
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.modules import copy_module
from sci_reroute.core.pathways import BuiltIn, Pathway
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.estimators import restore_estimator, stored_estimator
from sci_reroute.engine.migration import upgraded
from sci_reroute.engine.networks import NETWORKS, build_network
from sci_reroute.engine.tensor_files import (
    assign_weights,
    copy_for_disk,
    require_known_version,
    weights_of,
)
from sci_reroute.errors import ReRouteError

FORMAT = "sci-reroute model"
VERSION = 2
MANIFEST = "manifest.json"
# The file that each family saves in a folder, and the module whose `load` reads a file of that kind.
FAMILY_FILES = {"model.tar": "sci_reroute.ace"}


def save(model: Emulator, folder: str | PathLike[str]) -> None:
    """Write `model` into `folder`, in place of any model saved there. A kill leaves the old one or the new.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> rr.save(room.model(), "room-model")
        >>> rr.load("room-model").reference
        {'heater': 3.0}
    """
    if not isinstance(model, Emulator):
        raise ReRouteError(f"Expected an Emulator to save, found {type(model).__name__}.")
    folder = Path(folder)
    previous = require_free_or_ours(folder)
    if model.family is not None and model.family.holds(model):
        model.family.save(model, folder)
        for path in (folder / MANIFEST, _weights_file(folder, previous)) if previous else ():
            path.unlink(missing_ok=True)
        return
    weights = safetensors.torch.save(copy_for_disk(weights_of(model)) | stored_estimator(model))
    manifest = {"format": FORMAT, "version": VERSION, "sha256": hashlib.sha256(weights).hexdigest()}
    text = json.dumps(manifest | {"model": describe(model)}, indent=1)
    folder.mkdir(parents=True, exist_ok=True)
    # The weights' name holds their hash, so replacing the manifest switches both files at once.
    write_atomically(_weights_file(folder, manifest), weights)
    write_atomically(folder / MANIFEST, text.encode())
    if previous and _weights_file(folder, previous) != _weights_file(folder, manifest):
        _weights_file(folder, previous).unlink(missing_ok=True)


def load(
    folder: str | PathLike[str], emulator: Emulator | None = None, pathway: Pathway | None = None
) -> Emulator:
    """Read what `save` wrote, or a family's own checkpoint.

    Built-in networks and pathways are rebuilt from the manifest. Pass any other in: `emulator` gives the
    architecture, and is copied rather than changed. Weights, normalisation, reference and gains are the
    saved ones.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> emulator = rr.Emulator.from_channels(torch.nn.Linear(2, 1), ["T", "heater"], ["T"])
        >>> def heating(fields, reference):
        ...     return {"T": 0.5 * (fields["heater"] - reference["heater"])}
        >>> rr.save(rr.ReRouted(emulator, {"heater": 3.0}, heating), "mine")
        >>> rr.load("mine", emulator=emulator, pathway=heating).reference
        {'heater': 3.0}
    """
    folder = Path(folder)
    for name, module in FAMILY_FILES.items() if not (folder / MANIFEST).exists() else ():
        if (folder / name).is_file() or (folder.is_file() and folder.suffix == Path(name).suffix):
            model = importlib.import_module(module).load(folder)
            if pathway is not None:
                _require_same_pathway(pathway, describe(model).get("pathway"))
            return model
    manifest = _read_manifest(folder)
    file = _weights_file(folder, manifest)
    content = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != manifest["sha256"]:
        raise ReRouteError(f"Expected the weights in {file}, but that file is missing, cut short or changed.")
    try:
        weights = safetensors.torch.load(content)
        with torch.random.fork_rng([]):
            model = _rebuild(manifest["model"], weights, "", emulator, pathway)
    except ReRouteError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        raise ReRouteError(f"{folder / MANIFEST} is damaged: {type(error).__name__}: {error}") from None
    restore_estimator(model, weights)
    assign_weights(model, weights)
    if manifest["version"] == 1 and model.history > 1 and model.entry == "input":
        warnings.warn(
            f"{folder} was trained with its pathway at the latest lag alone, which gave wrong effects. The pathway "
            "now enters at every lag, so fine-tune the model again before you use it.",
            stacklevel=2,
        )
    return model


def describe(model: Emulator) -> dict[str, Any]:
    """Everything about a model but its tensors and its user's code."""
    if model.rerouted:
        return {
            "entry": model.entry,
            "gains": model.gains,
            "posterior": model.posterior.to_dict(),
            "pathway": model.pathway.to_dict() if isinstance(model.pathway, BuiltIn) else None,
            "backbone": describe(model.backbone),
            "record": model.record,
        }
    net = model.module.net if isinstance(model.module, Channels) else None
    network = net.description if net is not None and type(net) in NETWORKS.values() else None
    described = {"step": _describe_step(model), "network": network, "posterior": model.posterior.to_dict()}
    return described | {"record": model.record}


def require_free_or_ours(folder: Path) -> dict[str, Any] | None:
    """The manifest that a save there would replace. Refuses one that this release could not read."""
    if folder.exists() and not folder.is_dir():
        raise ReRouteError(f"Expected {folder} to be a folder, found a file.")
    return _read_manifest(folder) if (folder / MANIFEST).exists() else None


def _describe_step(model: Emulator) -> dict[str, Any]:
    return {
        "inputs": list(model.inputs),
        "outputs": list(model.outputs),
        "history": model.history,
        "next_step": list(model.next_step),
        "prescribed": list(model.prescribed),
        "constrained": model.constraint is not None,
        "residual": model.module.residual if isinstance(model.module, Channels) else None,
        "bounds": {name: list(ends) for name, ends in model.bounds.items()},
        "recurrent": model.recurrent,
        "warm_up": model.warm_up,
    }


def _rebuild(
    saved: dict[str, Any], weights: dict[str, torch.Tensor], prefix: str, given: Emulator | None, pathway: Any
) -> Emulator:
    model: Emulator
    if "backbone" not in saved:
        if pathway is not None:
            raise ReRouteError("Expected no pathway=, since the saved model is not rerouted.")
        model = _rebuild_backbone(saved, weights, prefix, given)
    else:
        if isinstance(given, Emulator) and _depth(describe(given)) >= _depth(saved):
            given, pathway = given.backbone, pathway or (None if saved["pathway"] else given.pathway)
        backbone = _rebuild(saved["backbone"], weights, f"{prefix}module.", given, None)
        drivers = list(saved["gains"])
        if saved["pathway"] is not None:
            if pathway is not None:
                _require_same_pathway(pathway, saved["pathway"])
            pathway = BuiltIn.from_dict(saved["pathway"])
        elif pathway is None:
            raise ReRouteError(
                f"The pathway for {drivers} is your own code, which is not saved. Pass pathway=."
            )
        shapes = {
            name: torch.zeros_like(weights[f"{prefix}pinned.{index}"]) for index, name in enumerate(drivers)
        }
        model = ReRouted(backbone, shapes, pathway, saved["entry"])
        model.gains = {name: float(gain) for name, gain in saved["gains"].items()}
    model.posterior.restore(saved.get("posterior", {}))
    model.record = upgraded(saved["record"])
    return model


def _rebuild_backbone(
    saved: dict[str, Any], weights: dict[str, torch.Tensor], prefix: str, given: Emulator | None
) -> Emulator:
    step = {"bounds": {}, "recurrent": False, "warm_up": 0} | saved["step"]
    if given is None:
        if saved["network"] is None or step["constrained"]:
            raise ReRouteError(
                f"The emulator from {step['inputs']} to {step['outputs']} is your own code, which is not saved. "
                "Build it again and pass it as emulator=."
            )
        options = {key: value for key, value in step.items() if key != "constrained"}
        model = Emulator.from_channels(build_network(saved["network"]), **options)
    elif not isinstance(given, Emulator) or given.rerouted:
        raise ReRouteError(f"Expected emulator= to be a plain Emulator, found {type(given).__name__}.")
    else:
        for key, found in _describe_step(given).items():
            if found != step[key]:
                raise ReRouteError(
                    f"The saved weights need an emulator with {key}={step[key]}, found {found}."
                )
        model = copy_module(given)
    if isinstance(model.module, Channels):
        model.module.restore(weights, f"{prefix}module.")
    return model


def _require_same_pathway(given: Any, saved: dict[str, Any] | None) -> None:
    if not (isinstance(given, BuiltIn) and given.to_dict() == saved):
        raise ReRouteError("The model was saved with its built-in pathway, found another in pathway=.")


def _depth(description: dict[str, Any]) -> int:
    return 1 + _depth(description["backbone"]) if "backbone" in description else 0


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ReRouteError(
            f"Expected a saved model in {folder}, but its {MANIFEST} cannot be read: {error}"
        ) from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ReRouteError(
            f"Expected {path} to be the manifest of a ReRoute model, found another program's file."
        )
    require_known_version(manifest.get("version"), VERSION, path)
    if not str(manifest.get("sha256", "")).isalnum():
        raise ReRouteError(f"{path} is damaged: expected the hash of the weights, found none.")
    return manifest


def _weights_file(folder: Path, manifest: dict[str, Any]) -> Path:
    return folder / f"weights-{str(manifest['sha256'])[:12]}.safetensors"

"""ACE checkpoints, legacy and modern, to emulators and back."""

import dataclasses
import json
import re
from os import PathLike
from pathlib import Path
from typing import Any

import dacite
import torch
from fme.ace.stepper import Stepper, StepperConfig
from fme.core.ema import load_ema_params_if_available
from fme.core.ocean import SlabOceanConfig

from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.hub import download
from sci_reroute.ace.internals import work_alone_unless_training
from sci_reroute.ace.pickles import read_checkpoint
from sci_reroute.ace.plugin import STEP_TYPE, ReRouteStepConfig, step_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.drafts import draft_of
from sci_reroute.engine import saving
from sci_reroute.engine.migration import upgraded
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

VERSION = 2
MODEL_FILE = "model.tar"
OUR_ENTRY = "sci_reroute"  # Beside "stepper": JSON that fme ignores.
HUB_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*)(?:/(.+))?")
SLAB = SlabOceanConfig("prescribed_mixed_layer_depth", "prescribed_qflux")


def load(source: str | PathLike[str], *, ocean: str | None = None, trust: bool = False) -> Emulator:
    """An ACE checkpoint as an emulator. One that ReRoute fine-tuned comes back rerouted.

    Where the file has averaged (EMA) weights, those are used, as in fme's inference.

    Args:
        source: a checkpoint, the folder of a fine-tune or of a repository, or a Hugging Face name such as
            "allenai/ACE2-ERA5", followed by the file's name if there are several.
        ocean: "prescribed" or "slab", in place of the checkpoint's own.
        trust: allow a file that holds Python objects, and so can run any code.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> "global_mean_co2" in model.drivers
        True
    """
    if (Path(source) / saving.MANIFEST).is_file():  # `rr.save`'s form for a pathway that is the user's code.
        raise ReRouteError(
            f"{source} was saved with code of your own. Open it with rr.load(emulator=, pathway=)."
        )
    path, revision = locate(source)
    checkpoint = read_checkpoint(path, trust)
    work_alone_unless_training()  # Or, under torchrun, fme would wrap the network for training.
    try:
        ours = json.loads(checkpoint.get(OUR_ENTRY, "{}"))
        require_known_version(ours.get("version", VERSION), VERSION, path)
        state = checkpoint["stepper"]
        config = _single_step(StepperConfig.from_stepper_state(state))
        with torch.random.fork_rng([]):
            stepper = Stepper.from_state(_unaccelerated(state))
        load_ema_params_if_available(checkpoint, stepper.modules, str(path))
        _replace_ocean(config, ocean)
        model = config.emulator(stepper.training_dataset_info, stepper.modules[0].module)
    except ReRouteError:
        raise
    except (dacite.DaciteError, KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise ReRouteError(
            f"fme cannot build the model in {path}: {type(error).__name__}: {error!s:.300}"
        ) from error
    model.record.update(upgraded(ours.get("record", {})))
    ace_of(model).revision = ours.get("revision", revision)
    ace_of(model).loss = ours.get("loss") or state["config"].get("loss")
    ace_of(model).settings = ours.get("settings", {})
    return model.to(next(model.parameters()).device).eval()


def save(model: Emulator, path: str | PathLike[str]) -> None:
    """Write one self-contained checkpoint in fme's format, with the pathway if `model` is rerouted.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> rr.ace.save(rr.ace.reroute(model, rr.ace.co2_pathway(model, form="standard")), "rerouted.tar")
        >>> rr.ace.load("rerouted.tar").rerouted
        ('global_mean_co2',)
    """
    ace, path = ace_of(model), Path(path)
    step = step_of(model)
    if model is ace:  # Stock fme opens this one.
        step = {"type": "single_module", "config": dataclasses.asdict(ace.config)}
    weights = {name: values.cpu() for name, values in weights_for_fme(model).items()}
    corrector = ace.corrector.get_state()
    stepper = {
        "config": {"step": step},
        "dataset_info": ace.dataset_info.get_state(),
        "step": {"module": weights} | ({"corrector": corrector} if corrector else {}),
    }
    ours = {"version": VERSION, "record": model.record, "loss": ace.loss, "revision": ace.revision}
    ours["settings"] = ace.settings
    path.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint({"stepper": stepper, OUR_ENTRY: json.dumps(ours)}, path)


def write_checkpoint(contents: Any, path: Path) -> None:
    with draft_of(path) as draft:
        torch.save(contents, draft)


def weights_for_fme(model: Emulator) -> dict[str, torch.Tensor]:
    return ace_of(model).module.net.state_dict(prefix="module.")


def locate(source: str | PathLike[str]) -> tuple[Path, str | None]:
    """The file, and its name and revision if it came from Hugging Face."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = [path / MODEL_FILE] if (path / MODEL_FILE).is_file() else sorted(path.glob("*.tar"))
        if len(found) != 1:
            raise ReRouteError(
                f"Expected a folder with the {MODEL_FILE} of a finished fine-tune, or with one checkpoint, "
                f"found {[each.name for each in found] or 'none'} in {path}."
            )
        return found[0], None
    if path.is_file():
        return path, None
    named = HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    # A mistyped local path is not looked up.
    if named is None or Path(path.parts[0]).exists() or named[1].endswith(".tar"):
        raise ReRouteError(f"Expected a checkpoint at {path}, found no such file.")
    return download(named[1], named[2])


def _single_step(config: StepperConfig) -> ReRouteStepConfig:
    """The network's own step. A `multi_call` around it only repeats it for further diagnostics."""
    if config.input_masking is not None:
        raise ReRouteError(
            "The checkpoint uses fme's option 'input_masking', which ReRoute does not support."
        )
    step = dataclasses.asdict(config.step)
    if step["type"] == "multi_call":
        step = step["config"]["wrapped_step"]
    if step["type"] not in ("single_module", "default", STEP_TYPE):
        raise ReRouteError(
            f"Expected a step of the type 'single_module', as in ACE2, found {step['type']!r}."
        )
    single = ReRouteStepConfig.from_state(step["config"])
    for statistics in vars(single.normalization).values():
        if statistics is not None and statistics.global_means_path is not None:
            raise ReRouteError(
                f"Expected the normalisation inside the checkpoint, found the path {statistics.global_means_path}."
            )
    return single


def _unaccelerated(state: dict[str, Any]) -> dict[str, Any]:
    """So that `precision=None` runs the network exactly as fme wrote it."""
    step = state["config"].get("step", {})
    if step.get("type") == STEP_TYPE:
        step["config"]["precision"] = None
    return state


def _replace_ocean(config: ReRouteStepConfig, ocean: str | None) -> None:
    if ocean is None:
        return
    if ocean not in ("prescribed", "slab"):
        raise ReRouteError(f"Expected the ocean to be 'prescribed' or 'slab', found {ocean!r}.")
    if config.ocean is None:
        raise ReRouteError(f"Expected a checkpoint with an ocean to make {ocean}, found none.")
    slab = (config.ocean.slab or SLAB) if ocean == "slab" else None
    config.replace_ocean(dataclasses.replace(config.ocean, slab=slab))

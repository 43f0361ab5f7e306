"""The configuration that fme's trainer gets."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dacite
import numpy as np
import torch
from fme.ace.stepper.single_module import TrainStepper, TrainStepperConfig
from fme.ace.train.train_config import TrainConfig
from fme.core.config import update_dict_with_dotlist
from fme.core.device import get_device
from fme.core.training_history import TrainingHistory

from sci_reroute.ace.checkpoints import weights_for_fme
from sci_reroute.ace.disturbances import Jitter, Noise
from sci_reroute.ace.emulator import AceEmulator, ace_of
from sci_reroute.ace.holding import Hold
from sci_reroute.ace.memory import Plan
from sci_reroute.ace.optimizing import DEGREES, SoapConfig, WeightedLossConfig, recast
from sci_reroute.ace.plugin import step_of
from sci_reroute.ace.samples import Samples, SamplesConfig
from sci_reroute.climate.windows import Piece
from sci_reroute.core.emulator import Emulator
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import Precision, shared_weights

# For a checkpoint that does not say how it was trained, such as Ai2's.
USUAL_SETTINGS: dict[str, Any] = {"horizon": 2, "batch_size": None, "lr": 3e-5, "optimizer": "adamw"}
USUAL_SETTINGS |= {"zonal_weight": 0.0, "noise": 0.0, "by_area": False}
UPDATES_PER_ROUND = 500
VALIDATION_WINDOWS = 256
WINDOWS_FOR_JITTER = 64
OPTIMIZERS = ["adamw", "adam", "soap"]
LOSSES = {"mse": "MSE", "mae": "L1"}
ENSEMBLE_LOSS = {"type": "EnsembleLoss", "kwargs": {"crps_weight": 0.9, "energy_score_weight": 0.1}}
# ACE2S's, which its checkpoint does not keep. From the training configurations in ai2cm/ace2s-shield-plus-paper.
ACE2S_WEIGHTS = {
    **{"h500": 10.0, "TMP850": 5.0, "ULWRFsfc": 5.0, "PRESsfc": 3.0, "specific_total_water_1": 0.25},
    **dict.fromkeys(["DLWRFsfc", "USWRFsfc", "DSWRFsfc", "USWRFtoa"], 2.0),
    **dict.fromkeys(["air_temperature_0", "air_temperature_1", "eastward_wind_0", "northward_wind_0"], 0.5),
    **dict.fromkeys(["specific_total_water_0", "specific_total_water_2", "PRATEsfc", "Q2m"], 0.5),
    "tendency_of_total_water_path_due_to_advection": 0.5,
}
SLOW_METRICS = ("power_spectrum", "snapshot", "mean_map", "ensemble_denorm")


@dataclasses.dataclass
class Recipe:
    """What decides the weights that training reaches. A resume must repeat it."""

    updates: int
    batch_size: int
    horizon: int
    lr: float
    optimizer: str
    zonal_weight: float
    noise: float
    jitter: bool
    hold: bool
    seed: int
    precision: Precision | None
    overrides: Sequence[str]
    loss: dict[str, Any]

    def __post_init__(self) -> None:
        for name, least in (("updates", 0), ("batch_size", 1), ("horizon", 1), ("seed", 0)):
            require_count(getattr(self, name), name, least, most=2**31)
        if not isinstance(self.lr, Real) or not 0 < self.lr < math.inf:
            raise ReRouteError(f"Expected lr to be a number above zero, found {self.lr!r}.")
        if self.optimizer not in OPTIMIZERS:
            raise ReRouteError(f"Expected optimizer to be one of {OPTIMIZERS}, found {self.optimizer!r}.")
        for name in ("zonal_weight", "noise"):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= float(value) < math.inf:
                raise ReRouteError(f"Expected {name} to be zero or more, found {value!r}.")

    def __str__(self) -> str:
        extras = [f"zonal weight {self.zonal_weight:g}"] * bool(self.zonal_weight)
        extras += [f"noise {self.noise:g}"] * bool(self.noise)
        extras += ["jitter"] * self.jitter + ["held to its former forecasts"] * self.hold
        return ", ".join([f"Windows of {self.horizon} steps", f"{self.optimizer} at lr {self.lr:g}", *extras])

    @property
    def rounds(self) -> int:
        """fme's epochs, each of which ends with a validation. They share the updates evenly."""
        most = math.ceil(self.updates / UPDATES_PER_ROUND)
        return next((count for count in range(most, 0, -1) if self.updates % count == 0), 1)


def settings_for(model: Emulator, **given: Any) -> dict[str, Any]:
    """What is not given is as in the checkpoint's last training, since its climate depends on those choices."""
    chosen = {name: value for name, value in given.items() if value is not None}
    return USUAL_SETTINGS | ace_of(model).settings | chosen


def train_config(
    model: Emulator,
    training: list[Piece],
    validation: list[Piece],
    recipe: Recipe,
    plan: Plan,
    cell_weights: np.ndarray | None,
    out: Path,
    workers: int,
) -> TrainConfig:
    ace = ace_of(model)
    loader = {"batch_size": recipe.batch_size, "num_data_workers": workers}
    # A warm-up over a twentieth of the updates, then a cosine. The two extra steps keep both phases defined.
    cycle = {
        "total_steps": recipe.updates + 2,
        "pct_start": (2 + recipe.updates // 20) / (recipe.updates + 2),
    }
    settings: Any = {
        "experiment_dir": str(out),
        "max_epochs": recipe.rounds,
        "save_checkpoint": True,
        "checkpoint_every_n_batches": UPDATES_PER_ROUND,
        "evaluate_before_training": True,
        "validate_using_ema": True,
        "ema": {"decay": 0.999},
        "train_loader": loader,
        "validation": {"loader": loader, "aggregator": {name: {"enabled": False} for name in SLOW_METRICS}},
        "train_aggregator": {"spherical_power_spectrum": False, "weighted_rmse": False},
        "train_evaluation_samples": recipe.batch_size,
        "stepper_training": {"n_forward_steps": recipe.horizon, "loss": recipe.loss},
        "optimization": {
            "optimizer_type": "Adam" if recipe.optimizer == "adam" else "AdamW",
            "use_gradient_accumulation": plan.detach,
            "lr": recipe.lr,
            "kwargs": {"fused": True},
            "scheduler": {
                "type": "OneCycleLR",
                "kwargs": cycle | {"max_lr": recipe.lr, "cycle_momentum": False},
                "step_each_iteration": True,
            },
        },
        "logging": {
            "log_to_wandb": False,
            "log_to_screen": False,
            "log_to_file": False,
            "metrics_log_dir": str(out),
        },
    }
    windows = sum(piece.count - recipe.horizon for piece in validation)
    # Validation never takes more than a tenth of the windows that training does.
    per_round = recipe.updates // recipe.rounds
    batches = max(1, min(min(windows, VALIDATION_WINDOWS) // recipe.batch_size, per_round // 10))
    samples_of = partial(Samples, diagnostics=ace.diagnostics)
    disturbances: list[Jitter | Noise] = [Noise.of(model, recipe.noise)] if recipe.noise else []
    if recipe.jitter:
        surveyed = samples_of(training, 1, WINDOWS_FOR_JITTER)
        disturbances.append(Jitter.of(model, (surveyed[index][0] for index in range(len(surveyed)))))
    samples = (
        samples_of(training, recipe.horizon, per_round * recipe.batch_size, recipe.seed, disturbances),
        samples_of(validation, recipe.horizon, batches * recipe.batch_size, None, disturbances),
    )
    try:
        settings = dict(update_dict_with_dotlist(settings, list(recipe.overrides)))
        trained_on, validated_on = ({"dataset": SamplesConfig.of(each, ace)} for each in samples)
        settings["train_loader"] = settings["train_loader"] | trained_on
        settings["validation"]["loader"] = settings["validation"]["loader"] | validated_on
        settings["stepper"] = {"step": step_of(model, recipe.precision)}
        config = dacite.from_dict(TrainConfig, settings, dacite.Config(strict=True))
    except ReRouteError:
        raise
    except (dacite.DaciteError, ValueError, TypeError) as error:
        raise ReRouteError(f"fme refuses the training settings: {error}") from None
    config.stepper_training = stepping = recast(config.stepper_training, FromWeights)
    stepping.weights = weights_for_fme(model)
    stepping.hold = Hold.of(model, get_device(), recipe.precision) if recipe.hold else None
    stepping.shares_weights = not plan.recompute  # Keeping them would cost the memory that it saves.
    cells = None if cell_weights is None else cell_weights.tolist()
    stepping.loss = recast(
        stepping.loss, WeightedLossConfig, zonal_weight=recipe.zonal_weight, cell_weights=cells
    )
    if recipe.optimizer == "soap":
        config.optimization = recast(config.optimization, SoapConfig)
    return config


def choose_loss(ace: AceEmulator, name: Any, variable_weights: Mapping[str, float] | None) -> dict[str, Any]:
    """fme's form of the `loss` and `variable_weights` of `rr.finetune`. Its weights scale the error itself."""
    loss = default_loss(ace)
    if name is not None:
        if not isinstance(name, str) or name not in LOSSES:
            raise ReRouteError(
                f"Expected the loss of an ACE model to be one of {list(LOSSES)}, found {name!r}."
            )
        loss = {"type": LOSSES[name], "weights": loss.get("weights", {})}
    if variable_weights is None:
        return loss
    for output, weight in variable_weights.items():
        if output not in ace.outputs or not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ReRouteError(f"Expected weights of zero or more for outputs, found {output!r}: {weight!r}.")
    root = 1 / DEGREES.get(loss["type"], 2)
    return loss | {"weights": {output: float(weight) ** root for output, weight in variable_weights.items()}}


def default_loss(ace: AceEmulator) -> dict[str, Any]:
    """The one in the checkpoint. Modern ones keep none, so noise decides: ACE2S's with it, or else MSE."""
    weights = {name: weight for name, weight in ACE2S_WEIGHTS.items() if name in ace.outputs}
    return ace.loss or (ENSEMBLE_LOSS | {"weights": weights} if ace.stochastic else {"type": "MSE"})


@dataclasses.dataclass
class FromWeights(TrainStepperConfig):
    """Starts from given weights. Left to itself, fme would start from random ones without a word."""

    if TYPE_CHECKING:  # Not fields, or fme would copy the weights wherever it copies its settings.
        weights: dict[str, torch.Tensor] = dataclasses.field(init=False)
        hold: Hold | None = dataclasses.field(init=False)
        shares_weights: bool = dataclasses.field(init=False)

    def get_train_stepper(self, stepper_config: Any, dataset_info: Any, *_: Any) -> TrainStepper:
        stepper: Any = super().get_train_stepper(
            stepper_config, dataset_info, lambda path: ([self.weights], TrainingHistory())
        )
        step = stepper.train_on_batch

        def train_on_batch(data: Any, *others: Any, **named: Any) -> Any:
            if self.hold and torch.is_grad_enabled():  # Validation is against the data alone.
                data = dataclasses.replace(data, data=self.hold(dict(data.data)))
            # Only the loss is kept. fme's derived variables take time, and need water in every layer.
            with shared_weights() if self.shares_weights else nullcontext():
                return step(data, *others, **named | {"compute_derived_variables": False})

        stepper.train_on_batch = train_on_batch
        return stepper

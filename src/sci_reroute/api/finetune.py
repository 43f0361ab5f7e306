"""Train an emulator on factual windows."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import pandas as pd
import torch
import xarray as xr

from sci_reroute.api.assess import keep_record
from sci_reroute.api.repair import repair
from sci_reroute.api.without_descent import install, polynomial_to_solve
from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.core.foreign import Corrected
from sci_reroute.data.layout import describe_layout, trajectories_for
from sci_reroute.data.trajectories import Trajectories
from sci_reroute.data.windows import Windows, find_windows
from sci_reroute.engine import estimators
from sci_reroute.engine.checkpoints import Checkpoints, training_folder
from sci_reroute.engine.loss import Objective, Penalty, RolloutLoss
from sci_reroute.engine.pace import Pace
from sci_reroute.engine.preflight import preflight, running, tile_rows
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.reference import choose_reference
from sci_reroute.engine.stepper import Stepper, map_fields
from sci_reroute.engine.tensor_files import copy_for_disk, hash_tensors, weights_of
from sci_reroute.engine.training import DEFAULT_LR, DEFAULT_UPDATES, Recipe, Trainer
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Precision, accelerate
from sci_reroute.trust import record
from sci_reroute.trust.calibration import calibration_of
from sci_reroute.trust.sampling import Sample, draw_sample, sample_size
from sci_reroute.trust.small_data import is_small

LARGEST_PROXY_SHARE = 0.1  # Of the pathway's effect.


def finetune(
    model: Emulator,
    data: xr.Dataset,
    horizon: int = 1,
    *,
    updates: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    optimizer: str | None = None,
    seed: int = 0,
    calibrate: bool = True,
    validation: float | xr.Dataset | None = None,
    skip_missing: bool = False,
    loss: str | Penalty | None = None,
    cell_weights: Any = None,
    variable_weights: Mapping[str, float] | None = None,
    hold: bool | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    out: str | PathLike[str] | None = None,
    precision: Precision | None = "default",
    compile: bool | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
    **family_options: Any,
) -> pd.DataFrame:
    """Train any emulator in place on rollouts of `horizon` steps, and keep the weights that validate best.

    The built-in polynomial is solved for instead, from free runs and all the data. That counts as one update.
    Under `torchrun` the ranks share each batch, and reach the weights that one process would.

    Args:
        updates: optimiser steps. The learning rate warms up to `lr`, and decays to zero over them. By default up
            to 1,000, stopping once validation stops gaining.
        lr: by default the optimiser's usual one. With 1,000 updates or more, a tenth or a hundredth of that if a
            short trial at the higher one leaves the network worse.
        batch_size: windows in each update: by default 16 for fields, and 128 with no space axes.
        optimizer: "soap", the default, or "adam", whose updates are cheaper but achieve less.
        calibrate: let the data correct a rerouted model's pathway where its driver varies on its own, and repair
            a failed free run. False is the paper's method. `assess` reports what the data say either way.
        validation: the share of trajectories to hold out (of the time, if there is only one), by default
            0.15, or a Dataset.
        skip_missing: train around missing drivers instead of refusing them. Missing targets are always masked.
        loss: "mse", "mae", "huber", or a function of each scaled error. By default the squared error, or for
            a stochastic emulator the fair CRPS.
        cell_weights: a DataArray over space. By default the area on a latitude; 1 counts all cells alike.
        variable_weights: for each output. One that is not named has the weight 1.
        hold: a network from elsewhere that already fits is held to its old behaviour away from the data, unless
            this is False.
        callback: gets the update, the training loss and the validation loss as a dict, after each validation.
        out: a folder for checkpoints and the final model. The same call resumes from it.
        precision: for `accelerate`. None runs the emulator exactly as it was written.
        compile: whether to compile the step. By default, only where the job is long enough to gain.
        family_options: a family of emulator, such as ACE, has its own trainer, defaults and further options.

    Returns:
        The training and validation losses, by update. `.attrs["best_update"]` is the one that was kept.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> data = room.days()
        >>> emulator = rr.new_emulator(data, ["T", "outdoor", "heater"], ["T"])
        >>> model = rr.ReRouted(emulator, {"heater": 3.0}, rr.Linear("heater", {"T": 0.5}))
        >>> losses = rr.finetune(model, data)
        >>> rr.assess(model, data).replay.errors["T"] < 0.1  # In kelvin, on held-out days.
        True
    """
    arguments = dict(locals())
    require_emulator(model)
    if model.family is not None and model.family.holds(model):
        return model.family.finetune(**arguments.pop("family_options"), **arguments)
    if family_options:
        raise ReRouteError(f"finetune has no option {next(iter(family_options))!r} for this emulator.")
    optimizer, validation = optimizer or "soap", 0.15 if validation is None else validation
    trajectories = trajectories_for(model, data)
    if not isinstance(calibrate, bool):
        raise ReRouteError(f"Expected calibrate to be True or False, found {calibrate!r}.")
    pace = Pace(
        find_lr=lr is None and (updates is None or updates >= DEFAULT_UPDATES), may_stop=updates is None
    )
    updates = DEFAULT_UPDATES if updates is None else updates
    parameters = list(model.original.parameters())
    if parameters and updates and not any(parameter.requires_grad for parameter in parameters):
        raise ReRouteError("Expected weights to train, found requires_grad=False on all of them.")
    recipe = Recipe(
        updates=updates if parameters else 0,
        lr=DEFAULT_LR.get(optimizer, 1.0) if lr is None else lr,
        batch_size=_batch_size(trajectories, batch_size),
        optimizer=optimizer,
        seed=seed,
    )

    def windows_of(steps: int) -> tuple[Windows, Windows, Windows]:
        found = find_windows(model, trajectories, steps, skip_missing)
        return found, *_hold_out(found, validation, seed, skip_missing)

    windows, training, held_out = windows_of(horizon)
    ranks = Ranks()
    with (
        training_folder(out, ranks) as ledger,
        running(model, device or ranks.device) as device,
        torch.enable_grad(),
    ):
        estimators.prepare(training, seed)
        ranks.broadcast(list(weights_of(model).values()))
        starting_weights = hash_tensors(weights_of(model)) if out is not None else ""
        choose_reference(model, training, device)
        stepper = _checked_stepper(training, device, precision, compile)
        trainer = Trainer(
            stepper, training, held_out, recipe, ranks, Objective(loss, cell_weights, variable_weights)
        )
        trainer.pace, trainer.callback = pace, callback
        settings = {"calibrate": calibrate, "hold": hold is not False, "stopping": pace.may_stop}
        checkpoints = None if ledger is None else Checkpoints(ledger, trainer, starting_weights, settings)
        # The faster model shares its weights, gains and record. The checks need all of float32's digits.
        examined = accelerate(model) if precision == "half" else stepper.run
        sample = sample_to_examine(replace(windows, model=examined), updates, batch_size)
        if checkpoints is None or not checkpoints.resume():
            from_elsewhere = record.KEY not in model.original.record
            model.record["layout"] = describe_layout(model, trajectories)
            _start(trainer, examined, sample, held_out, calibrate, adapting=updates > 0)
            if hold is not False and from_elsewhere and not (trainer.solved or _leans_on_a_proxy(model)):
                trainer.hold_old_behaviour()
        ranks.barrier()  # Every rank has read the checkpoint before the leader writes another.
        if not trainer.solved:
            trainer.run(checkpoints.after_update if checkpoints else lambda validated: None, progress)
            keep_record(model, record.after_training(examined, sample, held_out, device), ranks)
            if calibrate:
                repair(trainer, lambda longer: windows_of(longer)[1:], sample, held_out, progress)
        if checkpoints:
            checkpoints.finish()

    ranks.barrier()
    history = pd.DataFrame(trainer.history).set_index("update")
    history.attrs["best_update"] = trainer.best_update
    return history


def sample_to_examine(
    windows: Windows, updates: int = DEFAULT_UPDATES, batch_size: int | None = None
) -> Sample:
    """A small share of the work of training."""
    work = updates * _batch_size(windows.data, batch_size) * windows.horizon
    return draw_sample(windows, sample_size(windows.data, work))


def _batch_size(data: Trajectories, given: int | None) -> int:
    return (16 if data.space else 128) if given is None else given


def _start(
    trainer: Trainer, examined: Emulator, sample: Sample, held_out: Windows, calibrate: bool, adapting: bool
) -> None:
    """Fit the pathway, and whatever of the backbone needs no gradients."""
    model, device, seed = trainer.model, trainer.stepper.device, trainer.recipe.seed
    net = polynomial_to_solve(sample.source) if adapting else None
    fit = partial(calibration_of, sample, device, calibrate, held_out, seed)
    calibration = fit(backbone=net is not None)
    keep_record(model, record.before_training(examined, sample, held_out, device, calibration), trainer.ranks)
    trainer.best_weights = copy_for_disk(weights_of(model))  # With each `Between` as it was fitted.
    if not adapting or estimators.refit(model, trainer.training, seed):
        return
    if net is not None and calibration.small:
        install(calibration, net, trainer, sample, held_out)
    elif _counts_twice(trainer.loss, trainer.training):
        trainer.may_keep_start = False
        frozen = not trainer.parameters or isinstance(model.original.module, Corrected)
        if frozen and is_small(sample.source) and (beside := fit(beside=True)).small:
            install(beside, None, trainer, sample, held_out)
        elif not trainer.parameters:
            model.record.pop("trust")
            raise ReRouteError(
                "The emulator has no weights that torch can train, and with the pathway added it fits the data "
                "worse than before, so the driver's effect would count twice. Pass the torch module itself to "
                "Emulator, or use Emulator.from_function or Emulator.from_estimator."
            )


def _leans_on_a_proxy(model: Emulator) -> bool:
    """Whether the other inputs can supply much of the gap between the backbone's response and the pathway's.

    Training must then be free to change the backbone everywhere.
    """
    found = model.record[record.KEY]
    tangles = [each for name, each in found["summary"]["entanglement"].items() if name in model.rerouted]
    explained = max([0, *(each["explained"] for each in tangles)])
    return (found["replay"].get("response_gap") or 0) * explained**0.5 > LARGEST_PROXY_SHARE


def _counts_twice(loss: RolloutLoss, windows: Windows) -> bool:
    """Whether rerouting has spoilt the fit, as it does while the backbone still supplies the driver's effect."""
    model, stepper = windows.model, loss.stepper
    if not model.rerouted:
        return False
    some, alone = windows.sample(min(256, max(4, stepper.tile // 4))), copy.copy(loss)
    alone.stepper = Stepper(model.backbone, stepper.device, stepper.tile, None)
    alone.stepper.noise = stepper.noise
    return loss.mean(some) > 1.05 * alone.mean(some) + 1e-6


def _hold_out(
    windows: Windows, validation: float | xr.Dataset, seed: int, skip_missing: bool
) -> tuple[Windows, Windows]:
    if isinstance(validation, xr.Dataset):
        layout = describe_layout(windows.model, windows.data)
        trajectories = trajectories_for(windows.model, validation, layout)
        return windows, find_windows(windows.model, trajectories, windows.horizon, skip_missing)
    if not isinstance(validation, Real) or not 0 < validation < 1:
        raise ReRouteError(
            f"Expected validation to be a share between 0 and 1, or a Dataset, found {validation!r}."
        )
    return windows.split(validation, seed)


def _checked_stepper(
    windows: Windows, device: torch.device, precision: Precision | None, compile: bool | None
) -> Stepper:
    stepper = Stepper(windows.model, device, tile_rows(windows.data, device), precision, compile)
    batch = windows.sample(min(32, stepper.tile)).batch(slice(None), device)
    drivers, prescribed = (
        map_fields(fed, lambda values: values[0]) for fed in (batch.drivers, batch.prescribed)
    )
    preflight(stepper, windows.data, batch.initial, drivers, prescribed)
    return stepper

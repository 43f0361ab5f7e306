"""Fine-tune an ACE model with fme's own trainer."""

import copy
import dataclasses
import math
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from fme.ace.train.train_config import TrainConfig
from fme.core.device import get_device
from fme.core.wandb import WandB

from sci_reroute.ace import internals
from sci_reroute.ace.checkpoints import MODEL_FILE, save
from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.grid import LAT, LON, on_grid
from sci_reroute.ace.holding import can_hold
from sci_reroute.ace.memory import Plan, plan_memory, recomputing
from sci_reroute.ace.pickles import read_checkpoint
from sci_reroute.ace.plugin import hash_rerouting
from sci_reroute.ace.reading import Data, open_runs
from sci_reroute.ace.recipe import Recipe, choose_loss, settings_for, train_config
from sci_reroute.ace.samples import check_samples, separate_runs
from sci_reroute.ace.selection import FreeRuns, Scoreboard
from sci_reroute.ace.split import VALIDATION_SHARE, describe_split, split_times
from sci_reroute.ace.training_folder import (
    CHECKPOINTS,
    METRICS,
    SCORES,
    claim,
    history_of,
    identify_data,
    say_and_log,
)
from sci_reroute.api.assess import after_training, before_training
from sci_reroute.climate.windows import Piece, held_if_small, side_by_side
from sci_reroute.core.emulator import Emulator
from sci_reroute.engine.ledger import Ledger
from sci_reroute.engine.noise import mix
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.tensor_files import hash_tensors, weights_of
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import CompiledWhenItPays, Precision

DEFAULT_UPDATES = 1000


def train(
    model: Emulator,
    data: Data | Sequence[Data],
    horizon: int,
    *,
    updates: int | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    out: str | PathLike[str] | None = None,
    validation: Data | Sequence[Data] | float | None = None,
    years: str | None = None,
    validation_years: str | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    optimizer: str | None = None,
    loss: str | None = None,
    cell_weights: Any = None,
    variable_weights: Mapping[str, float] | None = None,
    zonal_weight: float | None = None,
    noise: float | None = None,
    jitter: bool | None = None,
    hold: bool | None = None,
    free_run_days: float | None = None,
    memory: float | None = None,
    seed: int = 0,
    calibrate: bool = True,
    assess: bool = True,
    precision: Precision | None = "default",
    compile: bool | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    overrides: Sequence[str] = (),
    progress: bool = True,
    **others: Any,
) -> pd.DataFrame:
    """What `rr.finetune` does with an ACE model. It keeps the averaged weights whose free run is best.

    A checkpoint that ReRoute trained supplies its own `batch_size`, `lr`, `optimizer`, `zonal_weight` and
    `noise`. The defaults below are for any other.

    Args:
        data: a run of factual data, or a list of runs.
        callback: gets the update, the validation loss and the climate error, after each round.
        validation: separate runs to validate on, or the share of each run's end.
        years, validation_years: such as "1940-1995,2011". By default Ai2's, for each run that covers them.
        batch_size: windows in each update, over all ranks. By default two for each rank, or one if two
            do not fit.
        optimizer: "adamw", the default, "adam", or "soap", which gains more from each update of a small network.
        loss, variable_weights: "mse" or "mae", and a weight for each output, in place of the checkpoint's.
        cell_weights: over latitude, longitude or both, or a number for equal weights. By default, area.
        zonal_weight: adds this many times the squared error of each zonal mean to a squared loss.
        noise: the range of uniform noise on each first state, in typical one-step changes.
        jitter: shift the stratosphere in half of the windows, so that its temperature cannot stand in for
            CO2. By default, for a rerouted model.
        hold: draw the targets towards the forecasts of the network as it was. By default, for the first
            fine-tune of a rerouted model that draws no noise.
        free_run_days: the length of each free run. By default they take as many steps as a round of training
            does. With 0, the validation loss chooses the weights.
        memory: gigabytes on each device. By default, all that it has.
        assess: keep a summary of the data and run the leftover check, for the assessment of each answer.
        workers: processes that read data for each rank. By default four with a GPU, and none without.
        overrides: any other setting of fme's trainer, as in "optimization.max_grad_norm=1".
    """
    ace, ranks, rerouted = ace_of(model), Ranks(), bool(model.rerouted)
    _refuse_other_options(others, device, free_run_days)
    require_count(horizon, "horizon")
    updates = DEFAULT_UPDATES if updates is None else updates
    settings = settings_for(
        model,
        horizon=horizon,
        batch_size=batch_size,
        lr=lr,
        optimizer=optimizer,
        zonal_weight=zonal_weight,
        noise=noise,
    )
    if batch_size is not None:
        require_count(batch_size, "batch_size")
        if batch_size % ranks.count:
            raise ReRouteError(
                f"Expected a batch size that {ranks.count} ranks can share evenly, found {batch_size}."
            )
    if hold and not can_hold(model):
        raise ReRouteError("Only a model that draws no noise and was never adapted can be held as it was.")
    hold = rerouted and can_hold(model) if hold is None else bool(hold)
    workers = 4 * torch.cuda.is_available() if workers is None else workers
    require_count(workers, "workers", least=0)
    if workers:  # fme starts them anew in each round, and each would spend seconds importing it.
        multiprocessing.set_forkserver_preload(["__main__", "sci_reroute.ace.samples"])
    training, validating = _split(model, data, validation, horizon, years, validation_years)
    cells = _cell_weights(cell_weights, training[0].run)
    windows = settings["batch_size"] and math.ceil(settings["batch_size"] / ranks.count)
    needs = {"ranks": ranks.count, "optimizer": settings["optimizer"], "precision": precision, "hold": hold}
    plan = ranks.broadcast_object(plan_memory(model, windows, horizon, memory, **needs))
    recipe = Recipe(
        updates,
        plan.windows * ranks.count,
        horizon,
        settings["lr"],
        settings["optimizer"],
        settings["zonal_weight"],
        settings["noise"],
        rerouted if jitter is None else jitter,
        hold,
        seed,
        precision,
        list(overrides),
        choose_loss(ace, loss, variable_weights),
    )
    identity = dataclasses.asdict(recipe) | {
        "starting weights": hash_tensors(weights_of(ace)),
        "pathway or reference": hash_rerouting(model),
        "calibrate": calibrate and assess,
        **identify_data(training, validating),
        "cell weights": None if cells is None else hash_tensors({"": torch.from_numpy(cells)}),
        "free_run_days": free_run_days,
        "detaching of steps, to save memory": plan.detach or None,
    }

    with ExitStack() as stack:
        folder = Path(out or ranks.broadcast_object(stack.enter_context(tempfile.TemporaryDirectory())))
        ledger = Ledger(folder, ranks=ranks)
        stack.enter_context(ledger.locked())
        ledger.on_leader(lambda: claim(ledger, identity))
        say = partial(say_and_log, folder / "train.log", progress) if ranks.leading else lambda line: None
        for line in describe_split(training, validating):
            say(line)
        say(f"{updates:,} updates of {plan}: at most {plan.needs / 1e9:.3g} GB.")
        say(f"{recipe}.")
        seen, unseen = (side_by_side([[piece] for piece in pieces]) for pieces in (training, validating))
        if assess:
            before_training(model, seen, calibrate=calibrate, validation=unseen)
        board = Scoreboard(folder / SCORES, rerouted, ranks.leading)
        stack.enter_context(internals.all_ranks())
        if updates:
            free_runs = None
            if free_run_days != 0:
                steps = None if free_run_days is None else max(1, ace.grid.steps_in(free_run_days))
                budget = updates // recipe.rounds * recipe.batch_size * horizon
                free_runs = FreeRuns(model, validating, steps, budget, ranks)
            with _off_the_device(model), torch.random.fork_rng([]):
                config = train_config(model, training, validating, recipe, plan, cells, folder, workers)
                _Session(model, config, recipe, ranks, board, free_runs, say, callback).run(
                    plan, compile, progress
                )
            ranks.barrier()
            if _adopt(model, folder, board, say):
                ace.settings = settings | {"by_area": cell_weights is None, "pinned": rerouted}
        if assess:
            after_training(model, seen, validation=unseen)
        if ranks.leading and out is not None:
            save(model, folder / MODEL_FILE)
        history = history_of(folder / METRICS, board)
        ranks.barrier()
    return history


@dataclasses.dataclass
class _Session:
    """One run of fme's trainer, from the start or from its restart."""

    model: Emulator
    config: TrainConfig
    recipe: Recipe
    ranks: Ranks
    board: Scoreboard
    free_runs: FreeRuns | None
    say: Callable[[str], None]
    callback: Callable[[dict[str, float]], object] | None

    def run(self, plan: Plan, compile: bool | None, progress: bool) -> None:
        config, recipe = self.config, self.recipe
        if config.logging.log_to_wandb:
            config.logging.configure_logging(
                config.experiment_dir, "fme.log", config=dataclasses.asdict(recipe)
            )
        else:
            WandB.get_instance().configure(False, config.logging.metrics_log_dir)
        # fme would run any code in these, so they are first read in the way that refuses it.
        restart = Path(config.checkpoint_dir, "ckpt.tar")
        for path in (
            restart,
            config.optimization.resume_optimizer_ckpt_path,
            config.ema.resume_ema_ckpt_path,
        ):
            if path is not None and Path(path).is_file():
                read_checkpoint(Path(path))
        with (
            warnings.catch_warnings(),
            torch.enable_grad(),
            progress_bar("Fine-tuning", recipe.updates, progress and self.ranks.leading) as report,
        ):
            warnings.filterwarnings("ignore", "The GlobalTimer is currently inactive")
            self.trainer = trainer = internals.build_trainer(config)
            wrapper = trainer.stepper.modules[0]
            # The model as it is being trained: the same step, around the trainer's own network.
            self.live = copy.deepcopy(self.model, {id(ace_of(self.model).module.net): wrapper.module})
            self.live.to(get_device())
            if plan.recompute:
                wrapper.module = recomputing(wrapper.module)
            elif compile or recipe.precision is not None:
                calls = recipe.updates * recipe.horizon
                wrapper.module = CompiledWhenItPays(
                    wrapper.module, calls, recipe.horizon > 1, compile
                ).as_module()

            def after_update(*_: Any) -> None:
                report(trainer.num_batches_seen + 1)
                self._draw_noise_for(trainer.num_batches_seen + 1)

            trainer.optimization.optimizer.register_step_post_hook(after_update)
            internals.judge_with(trainer, self._judge)
            self._draw_noise_for(trainer.num_batches_seen)
            try:
                trainer.train()
            except ValueError as error:
                if isinstance(error, ReRouteError) or "NaN" not in str(error):
                    raise
                raise ReRouteError(
                    f"Training stopped at update {trainer.num_batches_seen + 1}: {error} Try a lower lr."
                ) from None

    def _judge(self, validation_loss: Callable[[], float]) -> float | None:
        update = self.trainer.num_batches_seen
        self._draw_noise_for(0)  # Every round is scored on the same noise.
        scores = {"validation_loss": validation_loss()}
        if self.free_runs is not None:
            scores["climate_error"] = self.free_runs.error(self.live)
        self._draw_noise_for(update)
        self.board.add(update, self.ranks.broadcast_object(scores))
        self.say(f"Update {update:,}: {self.board.describe(update)}.")
        if self.callback is not None:
            self.callback({"update": update} | self.board.rounds[update])
        return self.board.merit(update)

    def _draw_noise_for(self, update: int) -> None:
        torch.manual_seed(int(mix(self.recipe.seed, self.ranks.index, update)[0]))


def _refuse_other_options(others: dict[str, Any], device: Any, free_run_days: Any) -> None:
    if given := [name for name, value in others.items() if value is not None and value is not False]:
        raise ReRouteError(f"An ACE model is trained by fme's trainer, which has no option {given[0]!r}.")
    if device is not None and torch.device(device).type != get_device().type:
        raise ReRouteError(
            f"fme trains on {get_device().type}, found device={device!r}. Set FME_FORCE_CPU=1 to keep it off a GPU."
        )
    if free_run_days is not None and not (
        isinstance(free_run_days, int | float) and 0 <= free_run_days < 1e6
    ):
        raise ReRouteError(f"Expected free_run_days to be zero or more, found {free_run_days!r}.")


def _split(
    model: Emulator, data: Any, validation: Any, horizon: int, years: str | None, validation_years: str | None
) -> tuple[list[Piece], list[Piece]]:
    names = list(dict.fromkeys([*model.inputs, *model.outputs, *model.prescribed]))
    share = VALIDATION_SHARE
    if isinstance(validation, Real):
        share, validation = float(validation), None
        if not 0 < share < 1:
            raise ReRouteError(f"Expected validation to be a share between 0 and 1, or runs, found {share}.")
    runs = [held_if_small(run) for run in open_runs(model, separate_runs(model, data), names)]
    held_out = [] if validation is None else open_runs(model, separate_runs(model, validation), names)
    training, validating = split_times(runs, held_out, horizon, years, validation_years, share)
    check_samples(model, [*training, *validating], horizon)
    return training, validating


def _cell_weights(given: Any, run: xr.Dataset) -> np.ndarray | None:
    """Over (lat, lon) with a mean of one, or None where they are equal."""
    grid = xr.zeros_like(run[LAT] * run[LON], float)
    weights = np.cos(np.radians(run[LAT].astype(float))) if given is None else given
    if isinstance(weights, xr.DataArray):
        weights = on_grid(weights, run[LAT].values, run[LON].values)
    values = grid.values + np.asarray(weights, float)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise ReRouteError(
            f"Expected cell weights of zero or more, found {values.min():g} to {values.max():g}."
        )
    return values / values.mean() if np.ptp(values) else None


def _adopt(model: Emulator, folder: Path, board: Scoreboard, say: Callable[[str], None]) -> bool:
    """Take the trained weights if they are better, and the grid's coordinates, which a legacy checkpoint lacked."""
    if not (best := board.best_update()):
        if board.adapting:
            raise ReRouteError(
                f"No round of training gave sound weights: {board.describe(max(board.rounds))} at the end, against "
                f"{board.describe(0)} at the start. A model that is not adapted counts its pathway twice, so none "
                "was written. Try a lower lr, in another folder."
            )
        say("Training did not improve on the starting weights, so they were kept. Try a lower lr.")
        return False
    ace, stepper = ace_of(model), read_checkpoint(folder / CHECKPOINTS / "best_inference_ckpt.tar")["stepper"]
    weights = {key: value for key, value in stepper["step"]["module"].items() if key != "label_encoding"}
    ace.module.net.load_state_dict({key.removeprefix("module."): value for key, value in weights.items()})
    ace.describe_grid(type(ace.dataset_info).from_state(stepper["dataset_info"]))
    say(f"Kept the weights of update {best:,}.")
    return True


@contextmanager
def _off_the_device(model: Emulator) -> Iterator[None]:
    """The trainer has its own copy of the weights."""
    home = next(model.parameters()).device
    model.cpu()
    try:
        yield
    finally:
        model.to(home)

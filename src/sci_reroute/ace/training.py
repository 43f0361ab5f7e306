"""Fine-tune an ACE model with fme's own trainer."""

import dataclasses
import json
import logging
import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch
from fme.ace.train.train_config import TrainConfig
from fme.core.distributed import distributed

from sci_reroute.ace.checkpoints import MODEL_FILE, save, work_alone
from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.pickles import plain_data_only, read_checkpoint
from sci_reroute.ace.plugin import hash_rerouting
from sci_reroute.ace.reading import Data, open_runs
from sci_reroute.ace.recipe import Recipe, train_config
from sci_reroute.ace.results import read_settings
from sci_reroute.ace.samples import split_times
from sci_reroute.api.assess import after_training, before_training
from sci_reroute.climate.windows import Piece, held_if_small, side_by_side
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.engine.ledger import Ledger
from sci_reroute.engine.noise import mix
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.tensor_files import hash_tensors, weights_of
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import CompiledWhenItPays, Precision

CHECKPOINTS = "training_checkpoints"
HISTORY = {"val/mean/loss": "validation", "train/mean/loss": "training"}


def finetune(
    model: Emulator,
    data: Data | Sequence[Data],
    out: str | PathLike[str],
    *,
    validation: Data | Sequence[Data] | None = None,
    years: str | None = None,
    validation_years: str | None = None,
    updates: int = 10_000,
    batch_size: int | None = None,
    horizon: int = 2,
    lr: float = 3e-5,
    optimizer: str = "adamw",
    zonal_weight: float = 0.0,
    noise: float = 0.0,
    jitter: bool | None = None,
    seed: int = 0,
    calibrate: bool = True,
    assess: bool = True,
    precision: Precision | None = "default",
    compile: bool | None = None,
    workers: int | None = None,
    overrides: Sequence[str] = (),
    progress: bool = True,
) -> pd.DataFrame:
    """Train an ACE model in place, rerouted or not, and keep the averaged weights that validate best.

    The result is `out/model.tar`. The same call resumes an unfinished run. Under `torchrun` the ranks share
    each batch.

    Args:
        data: a run of factual data, or a list of runs.
        validation: separate runs to validate on.
        years, validation_years: such as "1940-1995,2011". By default the paper's split of ERA5 where the
            data cover it, and else the last tenth of each run is held out.
        batch_size: windows in each update, over all ranks. By default two for each rank.
        optimizer: "adamw", or "soap", which gains more from each update of a small network.
        zonal_weight: adds this many times the squared error of each zonal mean to a squared loss.
        noise: the range of uniform noise on each first state, in typical one-step changes.
        jitter: shift the stratosphere in half of the windows, so that its temperature cannot stand in for
            CO2. By default, for a rerouted model.
        calibrate: fit the pathway's gain first, where the data identify it.
        assess: keep a summary of the data and run the leftover check, for the assessment of each answer.
        compile: whether to use `torch.compile`. By default, only where the job is long enough to gain.
        workers: processes that read data for each rank. By default four with a GPU, and none without.
        overrides: any other setting of fme's trainer, as in "optimization.max_grad_norm=1".

    Returns:
        The training and validation losses, by update. `.attrs["best_update"]` is the one that was kept,
        and 0 if training never improved on the starting weights.
    """
    ace, out, ranks = ace_of(model), Path(out), Ranks()
    batch_size = 2 * ranks.count if batch_size is None else batch_size
    method = optimizer, zonal_weight, noise, isinstance(model, ReRouted) if jitter is None else jitter
    recipe = Recipe(updates, batch_size, horizon, lr, *method, seed, precision, list(overrides))
    if batch_size % ranks.count:
        raise ReRouteError(
            f"Expected a batch size that {ranks.count} ranks can share evenly, found {batch_size}."
        )
    workers = 4 * torch.cuda.is_available() if workers is None else workers
    require_count(workers, "workers", least=0)
    if workers:  # fme starts them anew in each round, and each would spend seconds importing it.
        multiprocessing.set_forkserver_preload(["__main__", "sci_reroute.ace.samples"])
    names = list(dict.fromkeys([*ace.inputs, *ace.outputs, *ace.prescribed]))
    runs = [held_if_small(run) for run in open_runs(model, data, names)]
    held_out = [] if validation is None else open_runs(model, validation, names)
    training, validating = split_times(runs, held_out, horizon, years, validation_years)
    _check_drivers(model, [*training, *validating])

    identity = dataclasses.asdict(recipe) | {
        "starting weights": hash_tensors(weights_of(ace)),
        "pathway or reference": hash_rerouting(model),
        "calibrate": calibrate and assess,
        "training data": [_describe(piece) for piece in training],
        "validation data": [_describe(piece) for piece in validating],
    }
    ledger = Ledger(out, ranks=ranks)
    with ledger.locked():
        ledger.on_leader(lambda: _claim(ledger, identity))
        seen, unseen = (side_by_side([[piece] for piece in pieces]) for pieces in (training, validating))
        if assess:
            before_training(model, seen, calibrate=calibrate, validation=unseen)
        with _fme_ranks():
            if updates:
                with _log_to(out / "train.log", ranks.leading), torch.random.fork_rng([]):
                    config = train_config(model, training, validating, recipe, out, workers)
                    _train(config, recipe, ranks, compile, progress)
                ranks.barrier()
            history = _read_history(out / "metrics.jsonl")
            if history.attrs["best_update"]:
                _adopt(model, out / CHECKPOINTS / "best_ckpt.tar")
            if assess:
                after_training(model, seen, validation=unseen)
            if ranks.leading:
                save(model, out / MODEL_FILE)
            ranks.barrier()
    return history


def _claim(ledger: Ledger, identity: dict[str, Any]) -> None:
    work = [ledger.path / MODEL_FILE, ledger.path / CHECKPOINTS / "ckpt.tar"]
    old = ledger.path / "recipe.json"  # Where version 1 kept the identity.
    remedy = "Repeat its settings to resume it, or choose another --out."
    ledger.claim("training", identity, work, remedy, recorded=read_settings(old) if old.is_file() else None)
    old.unlink(missing_ok=True)


def _train(config: TrainConfig, recipe: Recipe, ranks: Ranks, compile: bool | None, progress: bool) -> None:
    config.logging.configure_logging(config.experiment_dir, "train.log", config=dataclasses.asdict(recipe))
    with plain_data_only(), warnings.catch_warnings(), torch.enable_grad():
        warnings.filterwarnings("ignore", "The GlobalTimer is currently inactive")
        # fme would note the working directory's git commit, and outside a repository git prints "fatal".
        with mock.patch("fme.core.training_history.git_revision_short_hash", return_value=None):
            trainer = config.build_trainer()
        if compile or recipe.precision is not None:
            wrapper, calls = trainer.stepper.modules[0], recipe.updates * recipe.horizon
            network = CompiledWhenItPays(wrapper.module, calls, recipe.horizon > 1, compile)
            wrapper.module = network.as_module()
        with progress_bar("Fine-tuning", recipe.updates, progress and ranks.leading) as report:

            def after_update(*_: Any) -> None:
                report(trainer.num_batches_seen + 1)
                draw_noise_for(trainer.num_batches_seen + 1)

            def draw_noise_for(update: int) -> None:
                torch.manual_seed(int(mix(recipe.seed, ranks.index, update)[0]))

            trainer.optimization.optimizer.register_step_post_hook(after_update)
            draw_noise_for(trainer.num_batches_seen)
            try:
                trainer.train()
            except ValueError as error:
                if isinstance(error, ReRouteError) or "NaN" not in str(error):
                    raise
                raise ReRouteError(
                    f"Training stopped at update {trainer.num_batches_seen + 1}: {error} Try a lower lr."
                ) from None


def _adopt(model: Emulator, path: Path) -> None:
    """Take the trained weights, and the grid's coordinates, which a legacy checkpoint lacked."""
    ace, stepper = ace_of(model), read_checkpoint(path)["stepper"]
    weights = {key: value for key, value in stepper["step"]["module"].items() if key != "label_encoding"}
    ace.module.net.load_state_dict({key.removeprefix("module."): value for key, value in weights.items()})
    ace.describe_grid(type(ace.dataset_info).from_state(stepper["dataset_info"]))


def _check_drivers(model: Emulator, pieces: list[Piece]) -> None:
    for piece in pieces:
        for name in model.drivers:
            if piece.run[name].dims == ("time",):
                values = piece.run[name].values[piece.span]
                model.check_range(name, float(values.min()), float(values.max()))


def _describe(piece: Piece) -> str:
    """Its dates and a hash of its first time, which is enough to tell one run from another."""
    first = piece.run.isel(time=piece.first)
    digest = hash_tensors(
        {str(name): torch.tensor(values.values) for name, values in first.data_vars.items()}
    )
    return f"{piece.dates[0]} to {piece.dates[-1]} ({digest[:12]})"


def _read_history(path: Path) -> pd.DataFrame:
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.is_file() else []
    table = (
        pd.DataFrame(rows).reindex(columns=["step", *HISTORY]).rename(columns=HISTORY | {"step": "update"})
    )
    history = table.groupby("update").last().dropna(how="all")
    losses = history["validation"].dropna()
    history.attrs["best_update"] = int(losses.idxmin()) if len(losses) else 0
    return history


@contextmanager
def _fme_ranks() -> Iterator[None]:
    """Let fme use all the ranks. At the end it parts them."""
    distributed.singleton = None
    try:
        with distributed.Distributed.context():
            yield
    finally:
        work_alone()


@contextmanager
def _log_to(path: Path, leading: bool) -> Iterator[None]:
    """fme logs through the root logger, whose settings are put back afterwards."""
    root = logging.getLogger()
    handler = logging.FileHandler(path) if leading else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    before = root.level, root.handlers
    root.handlers = [handler]
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.setLevel(before[0])
        root.handlers = before[1]
        handler.close()

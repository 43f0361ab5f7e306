"""Checkpoints of a training run, and the checks that a resume continues that same run."""

import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from sci_reroute.engine.behaviour import Behaviour, behaviour, rows_to_probe, same_behaviour
from sci_reroute.engine.estimators import refit
from sci_reroute.engine.ledger import Ledger, StaleWork
from sci_reroute.engine.migration import upgraded
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.saving import require_free_or_ours, save
from sci_reroute.engine.stepper import map_fields
from sci_reroute.engine.tensor_files import (
    assign_weights,
    copy_for_disk,
    hash_tensors,
    read_snapshot,
    weights_of,
    write_snapshot,
)
from sci_reroute.engine.training import Trainer
from sci_reroute.errors import ReRouteError

CHECKPOINT = "checkpoint.safetensors"
MOST_SECONDS_BETWEEN = 300
REMEDY = "Choose another out=, or delete that folder to start again."


@contextmanager
def training_folder(out: str | PathLike[str] | None, ranks: Ranks) -> Iterator[Ledger | None]:
    """The locked ledger of `out`, if there is an `out`."""
    ledger = None if out is None else Ledger(Path(out), ranks=ranks)
    with ledger.locked() if ledger else nullcontext():
        yield ledger


class Checkpoints:
    """Writes one after every validation, and at least every five minutes."""

    def __init__(
        self, ledger: Ledger, trainer: Trainer, starting_weights: str, settings: dict[str, Any]
    ) -> None:
        self.ledger, self.path, self.trainer = ledger, ledger.path / CHECKPOINT, trainer
        self.starting_weights, self.starting_gains = starting_weights, dict(trainer.model.gains)
        self.settings = dataclasses.asdict(trainer.recipe) | settings
        self.settings["horizon"] = trainer.training.horizon
        self.settings["data"] = trainer.training.fingerprint()[:12] + trainer.validation.fingerprint()[:12]
        self.settings["objective"] = trainer.loss.fingerprint()
        self._written, self._best_written = time.monotonic(), trainer.best_weights
        if require_free_or_ours(ledger.path) and not self.path.exists():
            raise ReRouteError(
                f"Expected {ledger.path} to be new or to hold this run, found a saved model. Choose another out=."
            )

    def resume(self) -> bool:
        """Go on from the checkpoint, if there is one. One from a different run is refused, and kept."""
        tensors, facts = read_snapshot(self.path) if self.path.exists() else ({}, {})
        if not self.ledger.on_leader(
            lambda: self.ledger.claim(
                "training", self.settings, [self.path], REMEDY, recorded=facts.get("settings")
            )
        ):
            return False
        # An interrupted or finished run leaves its model at the best weights, and may be called again.
        if self.starting_weights not in (facts["starting_weights"], hash_tensors(tensors["best"])):
            self._refuse("other starting weights or another reference")
        starting_gains = facts.get("starting_gains", self.starting_gains)
        if self.starting_gains not in (starting_gains, facts["gains"]):
            self._refuse(f"the gains {starting_gains}, not {self.starting_gains}")

        model = self.trainer.model
        own_weights = copy_for_disk(weights_of(model))
        own_posterior = model.posterior.to_dict()
        model.gains.update(facts["gains"])
        model.posterior.restore(facts.get("posterior", {}))
        refit(model, self.trainer.training, self.trainer.recipe.seed)  # A checkpoint holds no estimator.
        if not self._behaves_as_recorded(tensors, facts):
            assign_weights(model, own_weights)
            model.gains.update(self.starting_gains)
            model.posterior.restore(own_posterior)
            self._refuse("another pathway or network")
        self.trainer.restore(tensors, facts)
        self.starting_weights, self.starting_gains = facts["starting_weights"], starting_gains
        self._best_written = self.trainer.best_weights
        model.record.update(upgraded(facts["record"]))
        return True

    def after_update(self, validated: bool) -> None:
        if self.trainer.ranks.leading and (
            validated or time.monotonic() - self._written > MOST_SECONDS_BETWEEN
        ):
            self.write()

    def finish(self) -> None:
        """Save the model. A checkpoint beside it, even of no updates, shows which call may save there again."""
        if self.trainer.ranks.leading:
            if self.trainer.solved or not self.path.exists():
                self.write()
            save(self.trainer.model, self.ledger.path)

    def write(self) -> None:
        trainer = self.trainer
        tensors, facts = trainer.snapshot()
        facts |= {"starting_weights": self.starting_weights, "starting_gains": self.starting_gains}
        facts |= {"gains": trainer.model.gains, "record": trainer.model.record}
        facts["posterior"] = trainer.model.posterior.to_dict()
        try:
            write_snapshot(self.path, tensors | {"behaviour": self._behaviour()}, facts)
        except BaseException:
            trainer.best_weights = (
                self._best_written
            )  # So that the model in memory can resume from the folder.
            raise
        self._written, self._best_written = time.monotonic(), trainer.best_weights

    def _behaviour(self) -> Behaviour:
        windows, stepper = self.trainer.training, self.trainer.stepper
        probed = windows.sample(min(2**12, rows_to_probe(windows.values_per_window)))
        order = torch.from_numpy(np.random.RandomState(0).permutation(len(probed)))
        batch = probed.batch(order, stepper.device)
        return behaviour(stepper, batch.first_inputs(), map_fields(batch.prescribed, lambda steps: steps[0]))

    def _behaves_as_recorded(self, tensors: dict[str, Any], facts: dict[str, Any]) -> bool:
        if "behaviour" in tensors:
            assign_weights(self.trainer.model, tensors["weights"])
            return same_behaviour(tensors["behaviour"], self._behaviour())
        assign_weights(self.trainer.model, tensors["best"])  # Version 1 kept their loss alone.
        loss, recorded = self.trainer.validation_loss(), facts["progress"]["best_loss"]
        return not math.isfinite(recorded) or math.isclose(loss, recorded, rel_tol=0.01, abs_tol=1e-8)

    def _refuse(self, difference: str) -> NoReturn:
        raise StaleWork(f"{self.path} is from a run with {difference}. {REMEDY}")

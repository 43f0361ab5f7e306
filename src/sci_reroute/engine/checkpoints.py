"""Checkpoints of a training run, and the checks that a resume continues that same run."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

from sci_reroute.core.rerouted import ReRouted
from sci_reroute.engine.migration import upgraded
from sci_reroute.engine.saving import require_free_or_ours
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


class Checkpoints:
    """Writes one after every validation, and at least every five minutes."""

    def __init__(
        self, folder: Path, trainer: Trainer, starting_weights: str, settings: dict[str, Any]
    ) -> None:
        self.path, self.trainer = folder / CHECKPOINT, trainer
        self.starting_weights = starting_weights
        self.settings = dataclasses.asdict(trainer.recipe) | settings
        self.settings["horizon"] = trainer.training.horizon
        self.settings["data"] = trainer.training.fingerprint()[:12] + trainer.validation.fingerprint()[:12]
        self._written = time.monotonic()
        if require_free_or_ours(folder) and not self.path.exists():
            raise ReRouteError(
                f"Expected {folder} to be new or to hold this run, found a saved model. Choose another out=."
            )

    def resume(self) -> bool:
        """Go on from the checkpoint, if there is one. One from a different run is refused, and kept."""
        if not self.path.exists():
            return False
        tensors, facts = read_snapshot(self.path)
        for key, value in self.settings.items():
            if facts["settings"].get(key) != value:
                self._refuse(
                    "other data" if key == "data" else f"{key}={facts['settings'].get(key)!r}, not {value!r}"
                )
        # An interrupted or finished run leaves its model at the best weights, and may be called again.
        if self.starting_weights not in (facts["starting_weights"], hash_tensors(tensors["best"])):
            self._refuse("other starting weights or another reference")

        model = self.trainer.model
        own_weights, own_gains = copy_for_disk(weights_of(model)), self._gains()
        assign_weights(model, tensors["best"])
        self._set_gains(facts["gains"])
        # Code leaves no hash, but a changed pathway or network would not give the same loss.
        loss, recorded = self.trainer.validation_loss(), facts["progress"]["best_loss"]
        if math.isfinite(recorded) and not math.isclose(loss, recorded, rel_tol=0.01, abs_tol=1e-8):
            assign_weights(model, own_weights)
            self._set_gains(own_gains)
            self._refuse(
                f"another pathway or network: its best validation loss was {recorded:.4g}, and is now {loss:.4g}"
            )
        self.trainer.restore(tensors, facts)
        self.starting_weights = facts["starting_weights"]
        model.record.update(upgraded(facts["record"]))  # In place, as for the gains.
        return True

    def after_update(self, validated: bool) -> None:
        if self.trainer.ranks.leading and (
            validated or time.monotonic() - self._written > MOST_SECONDS_BETWEEN
        ):
            self.write()

    def write(self) -> None:
        tensors, facts = self.trainer.snapshot()
        facts |= {"settings": self.settings, "starting_weights": self.starting_weights}
        facts |= {"gains": self._gains(), "record": self.trainer.model.record}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_snapshot(self.path, tensors, facts)
        self._written = time.monotonic()

    def _gains(self) -> dict[str, float]:
        model = self.trainer.model
        return dict(model.gains) if isinstance(model, ReRouted) else {}

    def _set_gains(self, gains: dict[str, float]) -> None:
        if isinstance(self.trainer.model, ReRouted):
            self.trainer.model.gains.update(gains)  # In place, since the accelerated model shares the dict.

    def _refuse(self, difference: str) -> None:
        raise ReRouteError(
            f"{self.path} is from a run with {difference}. Choose another out=, or delete that folder to start again."
        )

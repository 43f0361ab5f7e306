"""The training loop. Its batches and noise depend on the seed and the update alone, so it resumes exactly."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sci_reroute.data.windows import Batch, Windows
from sci_reroute.engine.anchors import Anchors, is_worth_holding
from sci_reroute.engine.batches import Batches
from sci_reroute.engine.loss import Objective, RolloutLoss
from sci_reroute.engine.noise import mix
from sci_reroute.engine.pace import LOWER_LR_SCALES, TRIAL_UPDATES, Pace
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.soap import Soap
from sci_reroute.engine.stepper import Stepper
from sci_reroute.engine.tensor_files import as_real, assign_weights, copy_for_disk, weights_of
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import CudaGraphed
from sci_reroute.fast.torch_private import foreach_norm, foreach_zero

VALIDATIONS = 20
TRAINED_PER_VALIDATED = 10  # In windows. Validation then takes about 3% of the time.
WARM_UP_SHARE = 0.05
MOST_SKIPPED_IN_A_ROW = 20
VALUES_TRIED_FIRST = 2**17
MOST_COST_OF_ANCHORS = 0.25  # Of the starting validation loss.
DEFAULT_UPDATES = 1000
DEFAULT_LR = {"soap": 3e-3, "adam": 1e-3}
PROGRESS = ("done", "history", "best_update", "best_loss", "recent_losses")

log = logging.getLogger("sci_reroute")


@dataclass(frozen=True)
class Recipe:
    updates: int
    lr: float
    batch_size: int
    optimizer: str
    seed: int

    def __post_init__(self) -> None:
        require_count(self.updates, "updates", least=0, most=10**9)
        require_count(self.batch_size, "batch_size", most=2**24)
        require_count(self.seed, "seed", least=0)
        if self.optimizer not in DEFAULT_LR:
            raise ReRouteError(
                f"Expected optimizer to be one of {list(DEFAULT_LR)}, found {self.optimizer!r}."
            )
        if not isinstance(self.lr, Real) or not 0 < self.lr < math.inf:
            raise ReRouteError(f"Expected lr to be a positive number, found {self.lr!r}.")

    def lr_at(self, update: int) -> float:
        """A linear warm-up, times a cosine decay to zero."""
        warm_up = min(1, (update + 1) / (WARM_UP_SHARE * self.updates))
        return self.lr * warm_up * (1 + math.cos(math.pi * update / self.updates)) / 2


class Trainer:
    """Trains `stepper.model` in place, and leaves it at the weights that validated best.

    Without `may_keep_start`, the starting weights are not among those.
    """

    def __init__(
        self,
        stepper: Stepper,
        training: Windows,
        validation: Windows,
        recipe: Recipe,
        ranks: Ranks,
        objective: Objective | None = None,
    ) -> None:
        self.may_keep_start, self.objective = True, objective or Objective()
        self.pace = Pace()
        self.anchors: Anchors | None = None
        self.callback: Callable[[dict[str, float]], object] | None = None
        self.stepper, self.model, self.recipe, self.ranks = stepper, stepper.model, recipe, ranks
        self.training = training
        affordable = recipe.updates * recipe.batch_size // (VALIDATIONS * TRAINED_PER_VALIDATED)
        self.validation = validation.sample(max(64, stepper.tile, affordable))
        self.loss = RolloutLoss(stepper, training, objective)
        self.validation = self.loss.where_finite(self.validation)
        if (
            len(training) * training.values_per_window <= VALUES_TRIED_FIRST
        ):  # Else few batches hold such a window.
            training = self.training = self.loss.where_finite(training)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = self._new_optimizer()
        slots = ranks.share(torch.arange(recipe.batch_size))
        self._batches = Batches(stepper, training, slots, recipe.batch_size, recipe.seed)
        if tiles := self._batches.tiles:
            steps = recipe.updates * len(tiles) * training.horizon
            stepper.plan(self._batches.members * len(tiles[0]), steps, training.horizon)
        self._add_gradients = CudaGraphed(self._differentiate) if stepper.replayable else self._differentiate
        self._gradients: list[Tensor] = []
        self.done = 0
        self.solved = False  # Whether the weights are final, although these updates did not make them.
        self.history: list[dict[str, float]] = []
        self.best_update, self.best_loss = 0, math.inf
        self.best_weights = copy_for_disk(weights_of(self.model))
        self.recent_losses: list[float] = []  # Training losses since the last validation; NaN where skipped.

    def run(self, after_update: Callable[[bool], None], progress: bool) -> None:
        """`after_update` is told whether the update was followed by a validation."""
        updates = self.recipe.updates
        between = max(1, math.ceil(updates / VALIDATIONS))
        if 2 * len(self.validation) > self.stepper.tile:  # Any fewer cost too little to ration.
            between = max(between, TRAINED_PER_VALIDATED * len(self.validation) // self.recipe.batch_size)
        try:
            with progress_bar("Training", updates, progress and self.ranks.leading) as report:
                if not self.history:
                    self.validate()
                if updates and not self.done:
                    self._choose_by_trials()
                while self.done < updates and not self.pace.stopped:
                    self._update(self.recipe.lr_at(self.done) * self.pace.factor(self.done))
                    self.done += 1
                    ending = self.done == updates or self.pace.has_cooled(self.done)
                    if validating := self.done % between == 0 or ending:
                        self.validate()
                    after_update(validating)
                    report(self.done, f"best validation loss {self.best_loss:.3g}")
            if updates and self.best_loss == math.inf:
                raise ReRouteError(
                    "Expected a finite validation loss, found NaN or inf after every update. The model keeps its "
                    "starting weights. Try a lower lr or a shorter horizon."
                )
        finally:
            assign_weights(self.model, self.best_weights)
            self.model.zero_grad()

    def hold_old_behaviour(self) -> None:
        """Away from the data, if the network is a good one. Call it while the weights are the old ones."""
        if self.recipe.updates and is_worth_holding(self.loss, self.training):
            self.anchors = Anchors(self.loss, self.training) or None

    def _choose_by_trials(self) -> None:
        """The highest learning rate at which a short trial leaves the network no worse.

        Anchors are let go if they cost much of what the data could gain.
        """
        start, anchors = self.history[-1]["validation_loss"], self.anchors
        for lower in LOWER_LR_SCALES if self.pace.find_lr else ():
            if math.isfinite(reached := sum(self._trial())) and not reached > start:
                break
            self.pace.lr_scale = lower
        self.pace.find_lr, self.anchors = False, None
        if anchors and (free := self._trial()[0]) < (1 - MOST_COST_OF_ANCHORS) * start:
            self.anchors = anchors
            anchors = None if self._trial()[0] - free > MOST_COST_OF_ANCHORS * start else anchors
        self.anchors = anchors

    def _trial(self) -> tuple[float, float]:
        """The validation loss and the anchors' loss after a few updates, which are then undone."""
        weights, trial = copy_for_disk(weights_of(self.model)), replace(self.recipe, updates=TRIAL_UPDATES)
        with suppress(ReRouteError):  # It diverged, as its losses show.
            for self.done in range(TRIAL_UPDATES):
                self._update(self.pace.lr_scale * trial.lr_at(self.done))
        with torch.no_grad():
            losses = self.validation_loss(), self.anchors.loss().item() if self.anchors else 0.0
        assign_weights(self.model, weights)
        self.optimizer, self.done, self.recent_losses = self._new_optimizer(), 0, []
        return losses

    def _new_optimizer(self) -> Soap:
        return Soap(self.parameters, rotate=self.recipe.optimizer == "soap", replay=self.stepper.replayable)

    def validation_loss(self) -> float:
        total = torch.zeros(1, dtype=torch.float64, device=self.stepper.device)
        with torch.no_grad():
            for chosen in self.ranks.share(torch.arange(len(self.validation))).split(self.stepper.tile):
                if len(chosen):
                    seeds = mix(self.recipe.seed, 0, chosen.numpy(), 1) if self.stepper.stochastic else None
                    total += self.loss.share(self.validation, chosen, seeds, len(self.validation))
        self.ranks.all_reduce([total])
        return total.item()

    def validate(self) -> None:
        loss = self.validation_loss()
        kept = [value for value in self.recent_losses if math.isfinite(value)]
        training_loss = sum(kept) / len(kept) if kept else math.nan
        self.history.append({"update": self.done, "training_loss": training_loss, "validation_loss": loss})
        self.recent_losses = [] if kept else self.recent_losses
        stage = "solved" if self.solved else f"update {self.done} of {self.recipe.updates}"
        log.info("%s: validation loss %.4g", stage, loss)
        if loss < self.best_loss and (self.done or self.may_keep_start):
            self.best_update, self.best_loss = self.done, loss
            self.best_weights = copy_for_disk(weights_of(self.model))
        counted = self.history if self.may_keep_start else self.history[1:]
        self.pace.note(self.done, [row["validation_loss"] for row in counted])
        if self.callback is not None and self.ranks.leading:
            self.callback(dict(self.history[-1]))

    def _update(self, lr: float) -> None:
        self._clear_gradients()
        loss = torch.zeros((), device=self.stepper.device)
        for tile in self._batches[self.done]:  # Gradients add up, so memory does not grow with the batch.
            loss += self._add_gradients(vars(tile.batch), tile.seeds, tile.share)
        if self.anchors:
            (self.anchors.loss(self.done) / self.ranks.count).backward()
        if self.ranks.count > 1:
            for weight in self.parameters:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.resolve_conj()
        gradients = [as_real(parameter.grad) for parameter in self.parameters if parameter.grad is not None]
        self.ranks.all_reduce([loss, *gradients])

        queued = torch.stack([loss, *foreach_norm(gradients)])
        if queued.is_cuda:
            self._batches.begin(self.done + 1)
        sizes = queued.tolist()
        if all(map(math.isfinite, sizes)):
            self.optimizer.param_groups[0].update(lr=lr, count=self.done)
            self.optimizer.step()
            self.recent_losses.append(sizes[0])
            return
        self.recent_losses.append(math.nan)
        limit = min(MOST_SKIPPED_IN_A_ROW, self.recipe.updates)
        if len(self.recent_losses) >= limit and all(map(math.isnan, self.recent_losses[-limit:])):
            raise ReRouteError(
                f"Expected a finite loss and gradient, found NaN or inf in {limit} updates in a row, up to update "
                f"{self.done + 1}. The model keeps its best weights. Try a lower lr or a shorter horizon."
            )

    def _clear_gradients(self) -> None:
        if not isinstance(self._add_gradients, CudaGraphed):
            for parameter in self.parameters:
                parameter.grad = None
            return
        # A graph adds to the very tensors that it was recorded with.
        self._gradients = self._gradients or [torch.zeros_like(parameter) for parameter in self.parameters]
        foreach_zero(list(map(as_real, self._gradients)))
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient

    def _differentiate(self, batch: dict[str, Any], seeds: np.ndarray | None, share: float) -> Tensor:
        """Add this tile's gradients to the parameters', and return its part of the loss."""
        part = self.loss.of(Batch(**batch), seeds, share)
        if not part.requires_grad:
            raise ReRouteError(
                f"Expected the outputs {self.training.targets} to depend on trainable weights, found no gradient."
            )
        part.backward()
        return part.detach()

    def snapshot(self) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
        tensors = {
            "weights": weights_of(self.model),
            "best": self.best_weights,
            "optimizer": self.optimizer.moments(),
            "anchors": self.anchors.targets if self.anchors else {},
        }
        progress = {key: getattr(self, key) for key in PROGRESS}
        chosen = {"solved": self.solved, "pace": asdict(self.pace), "may_keep_start": self.may_keep_start}
        return tensors, {"progress": progress} | chosen

    def restore(self, tensors: dict[str, dict[str, Tensor]], facts: dict[str, Any]) -> None:
        assign_weights(self.model, tensors["weights"])
        self.best_weights = tensors["best"]
        self.optimizer.load_moments(tensors["optimizer"])
        self.solved = facts.get("solved", False)
        self.anchors = (
            Anchors(self.loss, self.training, tensors["anchors"]) if tensors.get("anchors") else None
        )
        self.pace = Pace(**facts.get("pace", {}))
        self.may_keep_start = facts.get("may_keep_start", True)
        for key in PROGRESS:
            setattr(self, key, facts["progress"][key])

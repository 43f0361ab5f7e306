"""A network that is right for one step may drift or blow up when left to run. Longer rollouts train that out."""

import logging
from collections.abc import Callable
from dataclasses import replace

from sci_reroute.api.assess import keep_record
from sci_reroute.data.windows import Windows
from sci_reroute.engine.stepper import Stepper
from sci_reroute.engine.tensor_files import assign_weights
from sci_reroute.engine.training import Trainer
from sci_reroute.errors import ReRouteError
from sci_reroute.trust import record
from sci_reroute.trust.findings import Replay
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.verdict import needs_repair

LONGER = 4  # Each round's horizon over the last, and so the last one's updates over its own.
ROUNDS = 2
FEWEST_UPDATES = 25
LEAST_GAIN = 0.9

log = logging.getLogger("sci_reroute")


def repair(
    trainer: Trainer,
    split: Callable[[int], tuple[Windows, Windows]],
    sample: Sample,
    held_out: Windows,
    progress: bool,
) -> None:
    """While the replay fails, go on training at a longer horizon. A round is kept only if it replays better.

    Each round takes as many steps as the training did. `split` gives the windows of a horizon.
    """
    model, stepper, ranks = trainer.model, trainer.stepper, trainer.ranks
    recipe = replace(trainer.recipe, lr=trainer.recipe.lr * trainer.pace.lr_scale)
    horizon = trainer.training.horizon
    for _ in range(ROUNDS if model.state else 0):
        recipe, horizon = replace(recipe, updates=recipe.updates // LONGER), horizon * LONGER
        before = model.record[record.KEY]
        if recipe.updates < FEWEST_UPDATES or not needs_repair(Replay.from_dict(before["replay"])):
            return
        log.info("The free run fails, so training goes on with a horizon of %d", horizon)
        plain = Stepper(model, stepper.device, stepper.tile, None)
        plain.noise, plain.carries = stepper.noise, stepper.carries
        try:
            longer = Trainer(plain, *split(horizon), recipe, ranks, trainer.objective)
            longer.run(lambda validated: None, progress)
        except ReRouteError:  # The runs are too short for this horizon, or its loss is not finite.
            return assign_weights(model, trainer.best_weights)
        keep_record(model, record.after_training(model, sample, held_out, stepper.device), ranks)
        if _worst(model.record[record.KEY]) < LEAST_GAIN * _worst(before):
            trainer.best_weights, trainer.solved = longer.best_weights, True
        else:
            assign_weights(model, trainer.best_weights)
            model.record[record.KEY] = before


def _worst(found: record.Record) -> float:
    replay = Replay.from_dict(found["replay"])
    return replay.share(replay.ranked()[0])

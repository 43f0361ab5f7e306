"""The part of `finetune` that needs no gradients: the built-in polynomial, or a polynomial beside a frozen backbone."""

import math

from sci_reroute.api.assess import keep_record
from sci_reroute.core.channels import Channels
from sci_reroute.data.windows import Windows
from sci_reroute.engine.ledger import key_of
from sci_reroute.engine.networks import Polynomial
from sci_reroute.engine.tensor_files import copy_for_disk, weights_of
from sci_reroute.engine.training import Trainer
from sci_reroute.trust import record
from sci_reroute.trust.calibration import Calibration
from sci_reroute.trust.sampling import Sample


def polynomial_to_solve(windows: Windows) -> Polynomial | None:
    """The model's built-in polynomial, unless it has learned from other data, which solving afresh would forget."""
    model = windows.model
    net = model.backbone.module.net if isinstance(model.backbone.module, Channels) else None
    if not isinstance(net, Polynomial) or len(windows.targets) < len(model.outputs):
        return None
    return net if net.fitted_to in (0, _hash_of(windows)) else None


def install(
    calibration: Calibration, net: Polynomial | None, trainer: Trainer, sample: Sample, held_out: Windows
) -> None:
    """Replay the fit that never saw the validation data, and then give the model the fit to all the data.

    The fit is by least squares. Under another loss, the first of the two is where gradient descent starts.
    """
    model, device, ranks, fit = trainer.model, trainer.stepper.device, trainer.ranks, calibration.small
    assert fit is not None

    def take(without_held_out: bool) -> None:
        fit.install(net, without_held_out)
        if net is not None:
            net.fitted_to.fill_(_hash_of(sample.source))
        ranks.broadcast(list(weights_of(model).values()))
        trainer.best_loss, trainer.best_weights = math.inf, copy_for_disk(weights_of(model))
        keep_record(model, model.record[record.KEY] | calibration.findings, ranks)

    if net is not None and trainer.objective.loss not in (None, "mse"):
        return take(without_held_out=True)
    trainer.validate()
    take(without_held_out=True)
    trainer.done, trainer.solved = 1, True
    trainer.validate()
    found = record.after_training(model, sample, held_out, device, with_training=False)
    take(without_held_out=False)
    found = record.with_training_replay(found, model, sample, device)
    keep_record(model, found | {"unexplained": fit.fit.unexplained}, ranks)


def _hash_of(windows: Windows) -> int:
    return int(key_of(sorted(found.fingerprint for found in windows.surveys.values()))[:15], 16)

"""What a default fine-tune decides as it goes: how high its learning rate is, and when to stop."""

import math
from dataclasses import dataclass

TRIAL_UPDATES = 25  # For each learning rate that is tried.
LOWER_LR_SCALES = (0.1, 0.01)
COOLING_UPDATES = 50
PATIENCE = 2  # Validations.
LEAST_GAIN = 0.02  # Of the best validation loss.
GAIN_FROM_COOLING = 0.2


@dataclass
class Pace:
    """When validation stops gaining, the learning rate is cooled to zero. Training then ends, unless cooling
    gained much: the optimiser's own noise was then the limit, and the whole schedule is worth running.

    Attributes:
        find_lr: whether lower learning rates are still to be tried. `lr_scale` is the one that was chosen.
        stalled: the update at which cooling began, and the best loss before it.
    """

    find_lr: bool = False
    may_stop: bool = False
    lr_scale: float = 1.0
    stalled: tuple[int, float] | None = None
    stopped: bool = False

    def factor(self, update: int) -> float:
        """On the schedule's learning rate."""
        return self.lr_scale * (
            1 if self.stalled is None else 1 - (update - self.stalled[0]) / COOLING_UPDATES
        )

    def has_cooled(self, update: int) -> bool:
        return self.stalled is not None and update >= self.stalled[0] + COOLING_UPDATES

    def note(self, update: int, losses: list[float]) -> None:
        """Take in the validation losses so far."""
        finite = [math.inf if math.isnan(loss) else loss for loss in losses]
        if self.stalled is not None and self.has_cooled(update):
            self.stopped = finite[-1] > (1 - GAIN_FROM_COOLING) * self.stalled[1]
            self.stalled, self.may_stop = None, False
        elif self.may_stop and self.stalled is None:
            earlier = min(finite[:-PATIENCE], default=math.inf)
            self.stalled = (
                (update, min(finite))
                if min(finite[-PATIENCE:], default=0) > (1 - LEAST_GAIN) * earlier
                else None
            )

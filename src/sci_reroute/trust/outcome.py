"""What a fit of the pathway gives, whichever way it was made: values for the model, and words for the user."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sci_reroute.core.correction import Posterior
from sci_reroute.core.emulator import Emulator
from sci_reroute.trust.findings import Gain
from sci_reroute.trust.wording import listed

Z_90 = 1.6449  # A normal distribution holds 90% within this many standard deviations.
WIDEST_INTERVAL = 0.4  # The half-width of an identified gain, relative to the larger of 1 and the gain.


@dataclass
class Learned:
    gains: dict[str, float]
    quantiles: list[float]
    posterior: Posterior

    def apply(self, model: Emulator) -> None:
        """In place, since an accelerated model shares all of these."""
        model.gains.update(self.gains)
        model.quantiles = self.quantiles
        vars(model.posterior).update(vars(self.posterior))


def about_tie(drivers: Sequence[str], tie: list[str]) -> str:
    if not tie:
        return f"{listed(drivers)} never varies in the data"
    return f"in these data {listed(drivers)} cannot be told from a function of {listed(tie)}"


def about_estimate(
    drivers: Sequence[str], value: float, estimate: float, half_width: float, moved: bool
) -> Gain:
    half_width = max(half_width, 1e-6 * abs(estimate))
    precise = bool(half_width <= WIDEST_INTERVAL * max(1, abs(estimate)))
    reason = (
        ""
        if precise
        else f"{listed(drivers)} varies too little apart from the other inputs, for this much noise"
    )
    interval = float(estimate - half_width), float(estimate + half_width)
    return Gain(value, float(estimate), interval, precise, reason, precise and bool(moved))


def ramp(probabilities: np.ndarray, least: float = 0.2) -> np.ndarray:
    """Small ones fall smoothly to zero, so that a pathway which the data agree with is left exactly as it is."""
    kept = np.minimum(probabilities, 2 * probabilities - least).clip(min=0)
    return kept / kept.sum()

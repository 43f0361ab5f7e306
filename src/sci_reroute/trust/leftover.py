"""A test for omitted terms: do the residuals of `change = F(x) + gain * G` still depend on a rerouted driver?

Each candidate term is fitted beside the gains, as in Ramsey's RESET (1969), with Bonferroni's correction.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.trust.columns import Part
from sci_reroute.trust.findings import FLAGGED, PASSED, UNCHECKED, Gain, Leftover
from sci_reroute.trust.jackknife import Estimates
from sci_reroute.trust.regression import Candidate
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.single_steps import LEVEL, PathwayFit, Ties, uncorrected
from sci_reroute.trust.wording import listed

FALSE_ALARMS = 0.04  # Over all the terms that are tried.
# Shares of the pathway's own effect: a term must be this large to be flagged, and shown to be below that to pass.
SMALLEST_TERM = 0.1
LARGEST_UNSEEN_TERM = 0.5
MOST_FINDINGS = 3
SURE = 1.65  # A 99% interval is this many times as wide as a 90% one.


@dataclass
class Trial:
    """One candidate term in one output, fitted beside the gains. `unit` turns its coefficient into a share."""

    output: str
    term: Candidate
    estimates: Estimates
    unit: float

    @property
    def share(self) -> float:
        return abs(self.estimates.values[-1]) * self.unit

    def margin(self, level: float) -> float:
        return self.estimates.half_widths(level)[-1] * self.unit

    @property
    def words(self) -> str:
        factor = self.term.factor
        return {None: "", self.term.driver: "in a curved way"}.get(
            factor, f"in a way that changes with {factor}"
        )

    def describe(self) -> str:
        size = f"about {self.share:.0%} of" if self.share < 3 else "several times"
        how = f"{self.term.driver}, {self.words}" if self.words else self.term.driver
        return f"the errors in {self.output} still depend on {how} ({size} the pathway's effect)"


def leftover_of(model: Emulator, sample: Sample, device: torch.device, ties: Ties) -> dict[str, Any]:
    correction = model.posterior.correction
    with uncorrected(model):
        fit = PathwayFit(model, sample, device, candidates=True, added=correction)
        return asdict(_check(fit, fit.judge(ties), ties, bool(correction and correction.sized)))


def try_terms(fit: PathwayFit, ties: Ties, resized: bool) -> tuple[list[Trial], list[Trial]]:
    """All that can be tried, and those among them that the data show."""
    gains = fit.judge(ties)
    free = [driver for driver in fit.model.rerouted if ties[driver] is None]
    usable = [driver for driver in free if gains.get(driver, gains.get(None, Gain())).estimate is not None]
    trials = list(_trials(fit, usable, resized)) if usable else []
    level = 1 - FALSE_ALARMS / max(1, len(trials))
    return trials, [
        trial
        for trial in trials
        if trial.share > max(SMALLEST_TERM, trial.margin(level)) and trial.estimates.beats(len(fit.parts), 0)
    ]


def wrong_size(part: Part, gain: Gain, unapplied: bool, timing: float = 1) -> str:
    """Words for a gain of the wrong sign or of no size and, if it is `unapplied`, one far from that in use."""
    if gain.estimate is None:
        return ""
    estimate, pathway = gain.estimate, f"the pathway of {part}" if part else "the pathway"
    margin = SURE * (gain.interval[1] - estimate)

    def rejects(rival: float) -> bool:
        near = abs(estimate - rival) <= max(margin, SMALLEST_TERM * abs(rival))
        return not near and abs(estimate - rival * timing) > margin

    if gain.interval[1] < 0 and rejects(1) and estimate < -SMALLEST_TERM:
        turned = ", which has turned it round" if gain.value < 0 else ""
        return f"{pathway} has the wrong sign as written: the data give it a gain of {estimate:.3g}{turned}"
    if gain.identified and gain.interval[0] <= 0 and rejects(1):
        return f"the data show no effect through {pathway}"
    if unapplied and rejects(gain.value):
        return (
            f"{pathway} has the wrong size: the data give it a gain of {estimate:.3g}, not {gain.value:.3g}"
        )
    return ""


def _check(fit: PathwayFit, gains: Mapping[Part, Gain], ties: Ties, resized: bool) -> Leftover:
    """Flag a wrong sign, a wrong size or a missing term. Pass only if the data could have shown one.

    `resized` says that outputs have sizes of their own, so that each is tried beside its own gains.
    """
    findings = [
        text
        for index, (part, gain) in enumerate(gains.items())
        if gain.estimate is not None and (text := wrong_size(part, gain, True, fit.timing[index]))
    ]
    trials, found = try_terms(fit, ties, resized)
    largest = {
        (trial.output, trial.term.driver): trial for trial in sorted(found, key=lambda trial: trial.share)
    }
    findings += [trial.describe() for trial in sorted(largest.values(), key=lambda trial: -trial.share)]
    if findings:
        return Leftover(FLAGGED, findings[:MOST_FINDINGS])
    if reasons := [gain.reason for gain in gains.values() if not gain.identified]:
        return Leftover(UNCHECKED, reasons)
    if tied := [driver for driver in fit.model.rerouted if ties[driver] is not None]:
        return Leftover(UNCHECKED, [f"{listed(tied)} cannot be told from a function of the other inputs"])
    if unseen := [trial for trial in trials if trial.share + trial.margin(LEVEL) > LARGEST_UNSEEN_TERM]:
        outputs = listed(list(dict.fromkeys(trial.output for trial in unseen))[:MOST_FINDINGS])
        return Leftover(UNCHECKED, [f"the data are too noisy to rule out a missing effect on {outputs}"])
    return Leftover(PASSED, [])


def _trials(fit: PathwayFit, drivers: list[str], resized: bool) -> Iterator[Trial]:
    count, scale = len(fit.parts), fit.sample.windows.scale
    # The pathway's own effect, on the same footing as a candidate's: what F cannot mimic, in units of each output.
    effect = sum(
        fit.gains @ each.squares[:count, :count] @ fit.gains / scale(name) ** 2
        for name, each in fit.moments.items()
    )
    pooled = {which: fit.pooled(which) for which in ("rest", "held_out", "squares")}
    for name, moments in fit.moments.items():
        for index, term in enumerate(moments.candidates, count):
            kept, shared = np.r_[:count, index, -1], np.r_[:count, -1]
            sums = {}
            for which, total in pooled.items():
                sums[which] = moments.weight * getattr(moments, which)[..., kept[:, None], kept]
                if not resized:
                    sums[which][..., shared[:, None], shared] = total
            squares = sums["squares"]
            new = (
                squares[count, count]
                - squares[count, :count] @ np.linalg.pinv(squares[:count, :count]) @ squares[:count, count]
            )
            # A term that F or the pathway already holds cannot be tried, and need not be.
            if term.driver in drivers and new > 1e-6 * moments.weight * moments.sizes[index]:
                own = moments.squares[np.ix_(kept, kept)]
                apart = (
                    own[count, count]
                    - own[count, :count] @ np.linalg.pinv(own[:count, :count]) @ own[:count, count]
                )
                size = apart if apart > 1e-6 * moments.sizes[index] else own[count, count]
                unit = math.sqrt(size / scale(name) ** 2 / max(effect, 1e-300))
                yield Trial(name, term, Estimates(sums["rest"], sums["held_out"]), unit)

"""Estimates of a pathway's gains from single steps of large data, with a standard error from a jackknife."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from sci_reroute.core.correction import Correction
from sci_reroute.core.emulator import Emulator
from sci_reroute.trust.columns import Part, Reader, gains_of, parts_of
from sci_reroute.trust.findings import Gain
from sci_reroute.trust.freedom import tied_to
from sci_reroute.trust.jackknife import Estimates
from sci_reroute.trust.outcome import about_estimate, about_tie
from sci_reroute.trust.regression import Moments, Regression
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.wording import listed

LEVEL = 0.9
LEAST_UNEXPLAINED = 0.005  # Of the pathway's root mean square.
MOST_ITERATIONS = 6

Ties = dict[str, list[str] | None]


@contextmanager
def uncorrected(model: Emulator) -> Iterator[None]:
    """Without the terms that were added to its outputs. Those and its gains are put back afterwards."""
    gains, correction, model.posterior.correction = dict(model.gains), model.posterior.correction, None
    try:
        yield
    finally:
        model.gains.update(gains)
        model.posterior.correction = correction


class PathwayFit:
    """The pathway's gains, pooled over the outputs, and each output's moments for the leftover check.

    The terms in `added` are first taken from the measurements.
    """

    def __init__(
        self,
        model: Emulator,
        sample: Sample,
        device: torch.device,
        candidates: bool,
        added: Correction | None = None,
    ) -> None:
        self.model, self.sample = model, sample
        self.parts = parts_of(model, sample, device)
        self.start, count = gains_of(model, self.parts), len(self.parts)
        regressions = [
            Regression(model, name, columns, np.unique(sample.fold))
            for name, columns in Reader(model, sample, self.parts, device, added).read().items()
            if len(columns.fold) and model.entry != "scale"
        ]
        regressions = [each for each in regressions if each.usable]
        self.noise = {each.name: each.noise for each in regressions if each.noise}
        self.direct = {each.name: np.abs(each.columns.direct).max(0) > 0 for each in regressions}
        self.moments: dict[str, Moments] = {}
        if not regressions:
            return
        nonlinear = any(each.columns.slopes for each in regressions)
        self.shift = np.zeros(count)
        for iteration in range(1, MOST_ITERATIONS + 1):
            self.moments = {
                each.name: each.moments(self.shift, bool(self.noise), candidates) for each in regressions
            }
            self.estimates = Estimates(self.pooled("rest"), self.pooled("held_out"))
            settled = np.abs(self.estimates.values) <= np.maximum(self.estimates.errors / 2, 1e-6)
            if not nonlinear or settled.all() or iteration == MOST_ITERATIONS:
                break
            self.shift = self.shift + self.estimates.values
        self.gains = self.start + self.shift + self.estimates.values
        # A process acts all through a step, but an increment to the input decays for the whole of it. If a
        # share k outlasts the step, a pathway of exactly the right size is fitted a gain of (1 + k) / 2k.
        kept, added = np.sum([self.moments[each.name].weight * each.survival for each in regressions], axis=0)
        self.timing = np.divide(added + kept, 2 * kept, out=np.ones(count), where=kept > 0)

    def pooled(self, which: str) -> np.ndarray:
        """The weighted sum over outputs of one kind of moment, for the pathway's parts and the change."""
        kept = np.r_[: len(self.parts), -1]
        parts = [
            each.weight * getattr(each, which)[..., kept[:, None], kept] for each in self.moments.values()
        ]
        return np.sum(parts, axis=0)

    def find_ties(self) -> Ties:
        """What fixes each driver. Under "", what fixes them all, among the inputs that the backbone sees."""
        model = self.model
        noise = {
            name: self.noise[name]
            for name in self.noise
            if math.prod(self.sample.windows.data.shape(name)) == 1
        }

        def search(driver: str, hidden: tuple[str, ...]) -> list[str] | None:
            return tied_to(self.sample, driver, [name for name in model.inputs if name not in hidden], noise)

        ties = {driver: search(driver, (driver,)) for driver in model.rerouted}
        if self.parts == [None]:
            found = [ties[driver] and search(driver, model.rerouted) for driver in model.rerouted]
            ties[""] = None if None in found else max(found, key=lambda labels: len(labels or ()))
        return ties

    def judge(self, ties: Mapping[str, list[str] | None]) -> dict[Part, Gain]:
        """Each part's gain. Its value is the model's own."""
        return {part: self._judge(index, ties[part or ""]) for index, part in enumerate(self.parts)}

    def by_output(self, index: int) -> dict[str, Estimates]:
        """The gains from each output alone, for those to which a part of the pathway adds directly."""
        kept = np.r_[: len(self.parts), -1]
        return {
            name: Estimates(each.rest[..., kept[:, None], kept], each.held_out[..., kept[:, None], kept])
            for name, each in self.moments.items()
            if self.direct[name][index]
            and each.squares[index, index] > LEAST_UNEXPLAINED**2 * each.sizes[index]
        }

    def _judge(self, index: int, tie: list[str] | None) -> Gain:
        part = self.parts[index]
        value, drivers = float(self.start[index]), [part] if part else self.model.rerouted
        if tie is not None:
            return Gain(value, reason=about_tie(drivers, tie))
        if self.model.entry == "scale":
            return Gain(value, reason="a pathway that scales the rate is fitted only to small tables")
        if not self.moments:
            return Gain(value, reason="the data hold too few complete steps")
        if not self._unexplained(index) > LEAST_UNEXPLAINED:
            return Gain(
                value, reason=f"the other inputs account for all that the pathway of {listed(drivers)} does"
            )
        return about_estimate(
            drivers, value, self.gains[index], self.estimates.half_widths(LEVEL)[index], False
        )

    def _unexplained(self, index: int) -> float:
        """The share of a part's root mean square that neither F nor the other parts can mimic."""
        squares, others = self.pooled("squares"), np.delete(np.arange(len(self.parts)), index)
        shared = (
            squares[index, others] @ np.linalg.pinv(squares[np.ix_(others, others)]) @ squares[others, index]
        )
        size = sum(each.weight * each.sizes[index] for each in self.moments.values())
        return math.sqrt(max(squares[index, index] - shared, 0) / size) if size else 0.0

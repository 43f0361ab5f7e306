"""Corrects a pathway, and fits the built-in polynomial, where the data have few variables and no space axes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sci_reroute.core.correction import WHOLE, Posterior
from sci_reroute.data.windows import Windows
from sci_reroute.engine.networks import Polynomial
from sci_reroute.trust.columns import parts_of
from sci_reroute.trust.design import Design
from sci_reroute.trust.findings import FLAGGED, PASSED, UNCHECKED, Coefficient, Gain, Leftover, Term
from sci_reroute.trust.free_runs import DRAWS, Fit
from sci_reroute.trust.freedom import nearly_tied, tied_to
from sci_reroute.trust.hypotheses import OPEN
from sci_reroute.trust.leftover import LARGEST_UNSEEN_TERM, MOST_FINDINGS, SMALLEST_TERM, wrong_size
from sci_reroute.trust.outcome import Z_90, Learned, about_estimate, about_tie
from sci_reroute.trust.polynomials import polynomial, residuals
from sci_reroute.trust.runs import Runs
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.wording import listed

MOST_OUTPUTS, MOST_INPUTS = 8, 16
FEWEST_ROWS = 8
SMALLEST_SHARE = 0.02  # Of the pathway's effect. A smaller term is used, but not worth a sentence.


def is_small(windows: Windows) -> bool:
    model = windows.model
    plain = not (windows.data.space or model.prescribed or model.original.constraint or model.original.memory)
    few = len(windows.targets) <= MOST_OUTPUTS and len(model.inputs) * model.history <= MOST_INPUTS
    return plain and few and len(windows) >= FEWEST_ROWS


class SmallData:
    """One fit of the pathway beside a polynomial, which is the backbone or else stands in for it.

    Args:
        calibrate: whether the data may correct the pathway.
    """

    def __init__(
        self, sample: Sample, runs: Runs, device: torch.device, calibrate: bool, seed: int, beside: bool
    ) -> None:
        self.model = model = sample.model
        self.parts = [part or WHOLE for part in parts_of(model, sample, device)] if model.rerouted else []
        others = [name for name in model.inputs if name not in model.rerouted]
        noise = _measurement_errors(runs, model.state) if model.rerouted else {}
        self.ties = {name: tied_to(sample, name, others, noise) for name in model.rerouted}
        weak = [name for name, tie in self.ties.items() if tie and not nearly_tied(sample, name, tie)]
        if self.parts == [WHOLE]:
            ties = list(self.ties.values())
            self.ties[WHOLE] = None if None in ties else max(ties, key=lambda labels: len(labels or ()))
            weak = [WHOLE] if weak and None not in ties else []
        self.free = [part for part in self.parts if calibrate and (self.ties[part] is None or part in weak)]
        self.design = design = Design(sample.source, runs, self.parts, self.free, device, beside)
        doubted = np.zeros(design.count, bool)
        doubted[design.sizes] = [part in weak and part in self.free for part, _ in design.sized]
        self.fit = Fit(design, runs, doubted, seed)

    def install(self, net: Polynomial | None, without_held_out: bool = False) -> None:
        """Make the model this fit: its built-in polynomial, and its pathway."""
        theta = self.fit.without_held_out if without_held_out else self.fit.theta
        if net is not None:
            self.design.load(self.design.setting(theta), net)
        self.learned(theta).apply(self.model)

    def learned(self, installed: np.ndarray | None = None) -> Learned:
        """The pathway's part of the fit. With `installed` parameters, also the backbone's terms that need it."""
        design, fit, network = self.design, self.fit, installed is not None
        theta = fit.theta if installed is None else installed
        kinds = np.array([term.kind for term in design.terms.terms])
        draws = design.correction(fit.draws, np.ones(len(kinds), bool), 1 / DRAWS)
        gains = {part: self._size(part, None, theta) for part in self.parts}
        correction = design.kept
        if self.free or design.beside:
            correction = design.correction(
                theta[None], design.beside | (kinds != "backbone") & (network | (kinds != "shape"))
            )
            sizes = dict(zip(design.sized, theta[design.sizes], strict=True))
            own = {
                (part, name): design.gains[part]
                + size
                + (part != WHOLE and sizes.get((WHOLE, name), 0))
                - gains[part]
                for (part, name), size in sizes.items()
                if part in self.parts
            }
            own = {entry: size for entry, size in own.items() if abs(size) > 1e-12}
            correction = replace(
                correction, sized=list(own), sizes=torch.tensor([list(own.values())], dtype=torch.float64)
            )
            if not network and (earlier := self.model.posterior.correction):
                correction = correction.with_shapes_of(earlier)
            correction = correction if own or len(correction.terms) else None
        setting = design.setting(theta)
        return Learned(
            {name: gains[name if name in gains else WHOLE] for name in self.model.rerouted},
            setting.quantiles.tolist(),
            Posterior(correction, draws),
        )

    def findings(self, applied: bool) -> dict[str, Any]:
        gains = {part: self._gain(part, applied) for part in self.parts}
        terms = sorted(self._terms(), key=lambda term: -term.share)
        return {
            "ties": self.ties,
            "gains": {
                name: gains[name if name in gains else WHOLE].to_dict() for name in self.model.rerouted
            },
            "terms": [asdict(term) for term in terms if applied],
            "coefficients": {name: asdict(found) for name, found in self._coefficients() if applied},
            "leftover": asdict(self._leftover(gains, [] if applied else terms, applied)),
        }

    @cached_property
    def _slopes(self) -> np.ndarray:
        """(row, output, parameter), in units of each output's change."""
        design, runs = self.design, self.fit.runs
        step = design.linearise(runs.fields, self.fit.theta, [])
        rows = np.arange(0, len(runs), 1 + len(runs) // 2000)
        return step.slopes(rows, np.ones(design.count, bool)) / design.scales[:, None]

    def _own_terms(self, part: str) -> np.ndarray:
        design, own = self.design, np.zeros(self.design.count, bool)
        own[: len(design.term)] = [design.terms.terms[index].driver == part for index in design.term]
        return own & design.added

    def _size_of(self, part: str, name: str | None) -> np.ndarray:
        """Weights on theta that give the change in the part's size, for one variable or pooled over them all.

        A term may do what a larger pathway would, so it counts by its projection on the pathway.
        """
        design, weights, total = self.design, np.zeros(self.design.count), 0.0
        for index, entry in enumerate(design.sized, design.sizes.start):
            if entry[0] == part and name in (None, entry[1]):
                column = self._slopes[..., index]
                weights += np.tensordot(column, self._slopes, 2) * self._own_terms(part)
                weights[index] += (square := (column**2).sum())
                if part != WHOLE and (WHOLE, entry[1]) in design.sized:
                    weights[design.sizes.start + design.sized.index((WHOLE, entry[1]))] += square
                total += square
        return weights / (total or 1)

    def _size(self, part: str, name: str | None, theta: np.ndarray) -> float:
        return float(self.design.gains[part] + self._size_of(part, name) @ theta)

    def _gain(self, part: str, applied: bool) -> Gain:
        drivers = [part] if part else self.model.rerouted
        used = self._size(part, None, self.fit.theta)
        value = used if applied else self.model.gains[drivers[0]]
        outputs = {}
        for name in [
            name for each, name in self.design.sized if each == part and part in self.free and applied
        ]:
            shift, error = self.fit.estimate(self._size_of(part, name))
            interval = (
                [1 + shift - Z_90 * error, 1 + shift + Z_90 * error] if self.ties[part] is None else None
            )
            outputs[name] = {"value": self._size(part, name, self.fit.theta), "interval": interval}
        if (tie := self.ties[part]) is not None:
            return Gain(value, reason=about_tie(drivers, tie), outputs=outputs)
        shift, error = self.fit.estimate(self._size_of(part, None))
        if not error:
            return Gain(value, reason=f"the pathway of {listed(drivers)} does nothing in these data")
        return replace(about_estimate(drivers, value, 1 + shift, Z_90 * error, used != 1), outputs=outputs)

    def _beyond_the_pathway(self, part: str, theta: np.ndarray) -> tuple[np.ndarray, float]:
        """What the part's terms do that no size would, as (row, output, draw), and the pathway's own effect."""
        design = self.design
        sizes = [index for index, (each, _) in enumerate(design.sized, design.sizes.start) if each == part]
        written = self._slopes[..., sizes].reshape(-1, len(sizes))
        added = self._slopes @ (theta * self._own_terms(part)).T
        beyond = residuals(written, added.reshape(len(written), -1)).reshape(added.shape)
        effect = written @ [
            self._size(part, design.sized[i - design.sizes.start][1], self.fit.theta) for i in sizes
        ]
        return beyond, math.sqrt(max(effect @ effect, (written.sum(1) ** 2).sum() / 100) / len(added))

    def _terms(self) -> Iterator[Term]:
        design, theta = self.design, self.fit.theta
        for part in [part for part in self.free if theta[self._own_terms(part)].any()]:
            beyond, effect = self._beyond_the_pathway(part, theta[None])
            for column, name in enumerate(design.outputs):
                if (share := math.sqrt((beyond[:, column] ** 2).mean()) / effect) > SMALLEST_SHARE:
                    own = np.flatnonzero(
                        self._own_terms(part)[: len(design.term)] & (design.output == column)
                    )
                    largest = own[
                        (theta[own] * (beyond[:, column, 0] @ self._slopes[:, column, own])).argmax()
                    ]
                    inputs = [design.names[key] for key in design.terms.terms[design.term[largest]].factors]
                    others = [
                        each
                        for each in dict.fromkeys(inputs)
                        if each != part and (part or each not in self.model.rerouted)
                    ]
                    words = (
                        f"in a way that changes with {listed(others)}"
                        if others
                        else "in a curved way" * (len(inputs) > 1)
                    )
                    yield Term(part or listed(self.model.rerouted), name, words, share)

    def _coefficients(self) -> Iterator[tuple[str, Coefficient]]:
        design = self.design
        for index, (name, stated) in enumerate(self.model.ranges.items(), design.sizes.stop):
            z = design.start[index - design.sizes.stop] + self.fit.theta[index]
            error = self.fit.estimate(np.arange(design.count) == index)[1] if self.free else 1
            yield name, Coefficient.of(stated, z, Z_90 * error)

    def _leftover(self, gains: dict[str, Gain], terms: list[Term], applied: bool) -> Leftover:
        """What is still wrong. A pathway passes only if the data could have shown a fault."""
        findings = [text for part, gain in gains.items() if (text := wrong_size(part, gain, not applied))]
        findings += [
            f"the errors in {term.output} still depend on {term.driver}{', ' * bool(term.words)}{term.words}"
            for term in terms
            if term.share > SMALLEST_TERM
        ]
        if findings:
            return Leftover(FLAGGED, findings[:MOST_FINDINGS])
        if reasons := [gain.reason for gain in gains.values() if not gain.identified]:
            return Leftover(UNCHECKED, reasons)
        unseen = np.zeros(len(self.design.outputs), bool)
        for fit in sorted(self.fit.hypotheses, key=lambda each: each.name == OPEN and each.probability)[-1:]:
            normals = np.random.default_rng(0).standard_normal((DRAWS, self.design.count))
            for part in self.free:
                beyond, effect = self._beyond_the_pathway(
                    part, fit.draws(self.design.held, normals) - fit.mean
                )
                unseen |= Z_90 * np.sqrt((beyond**2).mean((0, 2))) > LARGEST_UNSEEN_TERM * effect
        if outputs := [name for name, each in zip(self.design.outputs, unseen, strict=True) if each]:
            return Leftover(
                UNCHECKED, [f"the data are too noisy to rule out a missing effect on {listed(outputs)}"]
            )
        return Leftover(PASSED, [])


def _measurement_errors(runs: Runs, states: tuple[str, ...]) -> dict[str, float]:
    """Each state's. It enters two steps' errors with opposite signs, so it shows at lag 1 alone."""
    inputs = polynomial(
        np.stack([values for values in runs.fields.values() if values.ndim == 1], 1), 3, room=60
    )
    found = {}
    for name in states:
        target = runs.targets[:, runs.outputs.index(name)]
        known = np.isfinite(target) & np.isfinite(runs.measured).all(1)
        errors = np.full(len(runs), np.nan)
        errors[known] = residuals(inputs[known], (target - runs.fields[name])[known])
        errors = np.where(runs.going, errors[runs.index], np.nan)
        contrast = errors[2:] * (errors[:-2] - errors[1:-1])
        contrast = contrast[np.isfinite(contrast)]
        if len(contrast) >= 20 and contrast.mean() > 1.5 * contrast.std() / math.sqrt(len(contrast)):
            found[name] = math.sqrt(contrast.mean())
    return found

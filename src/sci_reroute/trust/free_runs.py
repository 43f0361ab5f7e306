"""Fits a `Design` to runs, by Gauss-Newton steps on a Bayesian model, and judges it on held-out free runs.

The errors are those of a run that is nudged towards each measurement y by a share K of its error:

    x' = f(x, theta) + K (y' - f(x, theta))

K = 1 is a fit to single steps, which is best where the measurements are exact and the state is complete. A small
K is a fit to free runs, which measurement noise and lags do not bias (the prediction-error method; Ljung 1999).
Each K gives a linear and a curved candidate. They are averaged, each by how often it has the best held-out free
runs in a Bayesian bootstrap of the folds (Yao, Vehtari, Simpson and Gelman 2018).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sci_reroute.errors import ReRouteError
from sci_reroute.trust.design import Design, Linearised
from sci_reroute.trust.evidence import Gaussian, Prior, maximise_evidence
from sci_reroute.trust.hypotheses import LOG_ODDS, OPEN, RESIZED, WRITTEN, Hypothesis, doubting_sizes
from sci_reroute.trust.outcome import ramp
from sci_reroute.trust.runs import Runs

NUDGES = (1, 0.3, 0.1, 0.02)
DRAWS = 32
BOOTSTRAPS = 400
TIE = 0.05  # Held-out squared errors that differ by this share are about equally good.
# In the log of that error, over the number of experiments: blocks of one run say little about other runs.
CURVES_MUST_GAIN = 0.5
NEGLIGIBLE = 0.05  # A candidate's weight.
LOST = 0.5  # A mean squared error, in variances of the data.
NEAR = 0.2  # In the z of a `Between`.
MOST_ITERATIONS = 16
STRESSED_RUNS = 8
CHANCE_PERSISTENCE = 1.5


@dataclass
class Candidate:
    """Its errors are squares, in variances of each output, and means over the first so many steps of a run.

    Attributes:
        held_out: (steps, fold, output), of free runs under the fit without that fold.
        variance: (steps, output), between those fits, in runs on shuffled drivers.
        persistence: how many of each output's errors are worth one independent error.
    """

    hypotheses: list[Hypothesis]
    theta: np.ndarray
    without_held_out: np.ndarray
    held_out: np.ndarray
    variance: np.ndarray
    persistence: np.ndarray

    def errors(self, last: int = -1) -> np.ndarray:
        return self.held_out[last] + self.variance[last]

    @property
    def score(self) -> float:
        return float(np.log(self.errors().mean(0)).mean())


class Fit:
    """
    Args:
        doubted: parameters that are fitted, but keep their prior's doubt.

    Attributes:
        theta: the estimate from all the runs.
        without_held_out: the same from all but the validation data, for an honest replay.
        hypotheses: of all the candidates, with probabilities that add up to 1.
        draws: (draw, parameter) departures from `theta`.
        unexplained: each output's held-out error that is no noise, as a share of its spread.
    """

    def __init__(self, design: Design, runs: Runs, doubted: np.ndarray, seed: int) -> None:
        self.design, self.runs, self.rng = design, runs, np.random.default_rng(seed)
        self.spreads = np.array([design.surveys[name].std or 1 for name in design.outputs])
        self.fed_back = [design.outputs.index(name) for name in design.model.state]
        self._stress = self._shuffled_drivers()
        candidates = list(self._path(np.ones(design.count, bool)))
        curved = len(candidates)
        if design.curved.any():
            candidates += self._path(~design.curved, rival=candidates)

        last = _predictable_steps(candidates)
        bootstrap = self.rng.dirichlet(np.ones(runs.folds), BOOTSTRAPS)
        scores = np.array([np.log(bootstrap @ each.errors(last)).mean(1) for each in candidates])
        scores[:curved] += CURVES_MUST_GAIN / runs.experiments
        weights = ramp(softmax(-scores / TIE, axis=0).mean(1), NEGLIGIBLE)
        best = candidates[weights.argmax()]
        weights *= [self._is_near(each.theta, best.theta) for each in candidates]
        weights /= weights.sum()
        self.theta = weights @ [each.theta for each in candidates]
        self.without_held_out = weights @ [each.without_held_out for each in candidates]
        # With a complete state, the errors at a good K are independent. What persists is the model's own fault.
        systematic = (1 - CHANCE_PERSISTENCE / (weights @ [each.persistence for each in candidates])).clip(
            min=0
        )
        shares = np.sqrt(systematic * best.held_out[last].mean(0))
        self.unexplained = dict(zip(design.outputs, shares.tolist(), strict=True))
        self.hypotheses = [
            hypothesis
            for candidate, weight in zip(candidates, weights, strict=True)
            for hypothesis in doubting_sizes(candidate.hypotheses, weight)
        ]
        ends = np.round(np.cumsum([0, *(each.probability for each in self.hypotheses)]) * DRAWS).astype(int)
        normals = np.split(
            _even_normals(self.rng, doubted | design.held, bool(len(design.start))), ends[1:-1]
        )
        pairs = zip(self.hypotheses, normals, strict=True)
        self.draws = (
            np.concatenate([each.draws(doubted | design.held, z) for each, z in pairs if len(z)]) - self.theta
        )

    def estimate(self, functional: np.ndarray) -> tuple[float, float]:
        """The mean and standard deviation of a weighted sum of the parameters."""
        probability = np.array([each.probability for each in self.hypotheses])
        means = np.array([each.mean @ functional for each in self.hypotheses])
        variances = [
            (own := functional[each.fitted]) @ each.gaussian.covariance() @ own for each in self.hypotheses
        ]
        mean = probability @ means
        return float(mean), float(np.sqrt(probability @ (variances + (means - mean) ** 2)))

    def _is_near(self, theta: np.ndarray, other: np.ndarray) -> bool:
        """The step is not linear in a `Between`, so fits that differ much in one cannot be averaged."""
        return bool(np.abs(theta - other)[self.design.sizes.stop :].max(initial=0) < NEAR)

    def _path(self, kept: np.ndarray, rival: list[Candidate] | None = None) -> Iterator[Candidate]:
        """From single steps to free runs, each fit starting from the last, for as long as it might pay."""
        design, runs = self.design, self.runs
        fitted = kept & ~design.held
        prior, theta = design.prior.select(fitted), np.zeros(design.count)
        fields, noise, best = runs.fields, (0.3 * design.scales) ** 2, np.inf
        exact = design.is_linear and np.isfinite(runs.measured).all()
        for nudge in NUDGES if runs.keys else NUDGES[:1]:
            fewest = 2 + (not design.is_linear) if nudge < 1 else 1 if exact else 6
            longest, shift = 1.0, np.zeros(len(design.start))
            for iteration in range(1, MOST_ITERATIONS):
                sequential = nudge < 1 or not np.isfinite(runs.measured).all()
                step = design.linearise(fields, theta, runs.keys if sequential else [])
                if (lost := ~np.isfinite(step.predicted).all(1)).any():  # The run left the formula's domain.
                    fields = fields | {
                        key: np.where(lost, runs.fields[key], fields[key]) for key in runs.keys
                    }
                    step = design.linearise(fields, theta, runs.keys if sequential else [])
                    if not np.isfinite(step.predicted).all():
                        raise ReRouteError(
                            "Expected the emulator and its pathway to be finite on the data, over the whole range of "
                            "each Between, found NaN or inf."
                        )
                by_fold, held_out, counts = self._products(step, fields, theta, kept, nudge)
                among = np.flatnonzero(np.append(fitted[kept], True))
                own = by_fold if len(among) == by_fold.shape[-1] else by_fold[..., among[:, None], among]
                prior, mean, noise, squares = self._solve(own, counts, prior, noise, 3 if nudge == 1 else 1)
                moved = np.zeros(design.count)
                moved[fitted] = mean - theta[fitted]
                # A `Between` saturates, so its steps are limited, and more so each time that they turn back.
                shift, before = moved[design.sizes.stop :].copy(), shift
                longest /= 2 if shift @ before < 0 else 1
                moved /= np.abs(shift / longest).max(initial=1)
                if sequential:
                    fields = fields | self._states(step, fields, moved, nudge)
                theta = theta + moved
                if iteration >= fewest and np.abs(shift).max(initial=0) < NEAR / 10:
                    break
            candidate = self._judge(by_fold, held_out, noise, squares, prior, kept)
            yield candidate
            hopeless = rival and candidate.score > rival[0].score + 1
            if hopeless or candidate.score > best + 0.05 or candidate.errors().max() < 1e-10:
                return
            best = min(best, candidate.score)

    def _products(
        self,
        step: Linearised,
        fields: dict[str, np.ndarray],
        theta: np.ndarray,
        kept: np.ndarray,
        nudge: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[X y]'[X y] for each fold and output, and for each output of the validation data. Also their rows."""
        runs, size = self.runs, kept.sum() + 1
        by_fold = np.empty((runs.folds, len(runs.outputs), size, size))
        held_out, counts = np.zeros(by_fold.shape[1:]), np.zeros(len(runs.outputs))
        silent = self.design.at_a_bound(step.predicted, runs.targets)
        for fold in range(runs.folds):
            index, going = runs.index[:, runs.fold == fold], runs.going[:, runs.fold == fold]
            slopes = step.slopes(index, kept)
            affine = np.concatenate([slopes, (step.predicted[index] - slopes @ theta[kept])[..., None]], -1)
            if silent.any():
                affine[silent[index]] = 0
                affine[..., -1] += np.where(silent, self.design.bounded(step.predicted), 0)[index]
            self._propagate(affine, step, fields, index, nudge)
            affine[..., -1] = runs.targets[index] - affine[..., -1]
            for output in range(len(runs.outputs)):
                known = going & np.isfinite(runs.targets[index, output])
                rows = affine[:, :, output][known]
                by_fold[fold, output] = rows.T @ rows
                counts[output] += len(rows)
                if len(rows := rows[runs.held_out[index][known]]):
                    held_out[output] += rows.T @ rows
        return by_fold, held_out, counts.clip(min=1)

    def _propagate(
        self,
        affine: np.ndarray,
        step: Linearised,
        fields: dict[str, np.ndarray],
        index: np.ndarray,
        nudge: float,
    ) -> np.ndarray:
        """Add to each step's (step, run, output, column) prediction what it inherits from the one before.

        The last column is the constant. Returns how far the run's state is from the one in `fields`.
        """
        runs, count = self.runs, len(self.fed_back)
        about, measured = runs.stacked(fields)[index], runs.measured[index]
        apart = np.zeros(about.shape)
        if not step.by_state.size:
            return apart
        # At first a run knows its state from few measurements, and so takes more from each.
        seen = np.isfinite(measured)
        taken = seen * np.maximum(nudge, 1 / seen.cumsum(0).clip(min=1))
        pull, by_state = taken * np.nan_to_num(measured), step.by_state[index]
        state = np.zeros((*about.shape[1:], affine.shape[-1]))
        state[..., -1] = about[0]
        for time in range(1, len(index)):
            latest = affine[time - 1][:, self.fed_back] * (1 - taken[time, ..., None])
            latest[..., -1] += pull[time]
            state = np.concatenate([latest, state[:, :-count]], 1)
            departure = state.copy()
            departure[..., -1] -= about[time]
            apart[time] = departure[..., -1]
            affine[time] += by_state[time] @ departure
        return apart

    def _states(
        self, step: Linearised, fields: dict[str, np.ndarray], moved: np.ndarray, nudge: float
    ) -> dict[str, np.ndarray]:
        """The nudged run's states once theta has `moved`, to linearise about next."""
        runs = self.runs
        predicted = self.design.bounded(step.predicted + step.change(moved))
        apart = self._propagate(predicted[runs.index][..., None], step, fields, runs.index, nudge)
        states = runs.stacked(fields)
        states[runs.index[runs.going]] += apart[runs.going]
        found = [self.design.surveys[self.design.names[key]] for key in runs.keys]
        states = np.nan_to_num(states).clip([x.low - x.std for x in found], [x.high + x.std for x in found])
        return dict(zip(runs.keys, states.T.copy(), strict=True))

    def _solve(
        self, by_fold: np.ndarray, counts: np.ndarray, prior: Prior, noise: np.ndarray, rounds: int
    ) -> tuple[Prior, np.ndarray, np.ndarray, np.ndarray]:
        """The prior, theta, and each output's noise variance and mean squared error.

        Errors that go together are worth less than their number. So the noise variance is the larger of their mean
        square and what the scatter of the folds' gradients implies, as in a cluster-robust standard error.
        """
        total = by_fold.sum(0)
        for _ in range(rounds):
            weighted = np.tensordot(by_fold, 1 / noise, (1, 0))
            prior, fit = maximise_evidence(whole := weighted.sum(0), prior, 5)
            refits = [np.append(-Gaussian(whole - each, fit.spread).mean, 1) for each in weighted]
            outside = (by_fold @ np.array(refits)[:, None, :, None])[..., 0]
            inside, covariance = by_fold @ np.append(-fit.mean, 1), fit.covariance()
            scatter = ((outside[..., :-1] @ covariance) * inside[..., :-1]).sum((0, 2))
            freedom = (total[:, :-1, :-1] * covariance).sum((1, 2))
            squares = inside.sum(0) @ np.append(-fit.mean, 1) / np.maximum(counts - freedom / noise, 1)
            least = np.maximum(1e-12 * total[:, -1, -1] / counts, self.design.rounding**2)
            noise = np.max([scatter / freedom.clip(min=1e-300), squares, least], axis=0)
        prior, fit = maximise_evidence(np.tensordot(total, 1 / noise, (0, 0)), prior, 3)
        return prior, fit.mean, noise, np.maximum(squares, least)

    def _judge(
        self,
        by_fold: np.ndarray,
        held_out: np.ndarray,
        noise: np.ndarray,
        squares: np.ndarray,
        prior: Prior,
        kept: np.ndarray,
    ) -> Candidate:
        design, where = self.design, np.flatnonzero(np.append(kept, True))

        def widened(products: np.ndarray) -> np.ndarray:
            wide = np.zeros((design.count + 1,) * 2)
            wide[where[:, None], where] = np.tensordot(products, 1 / noise, (0, 0))
            return wide

        fitted, whole, spread = kept & ~design.held, widened(by_fold.sum(0)), design.prior.spread
        spread[fitted] = prior.spread
        masks = {OPEN: fitted, RESIZED: fitted & ~design.added, WRITTEN: fitted & ~design.added}
        masks[WRITTEN][design.sizes] = False
        hypotheses, evidence = [], []
        for name, mask in masks.items():
            if name == RESIZED or (mask != masks[RESIZED]).any():
                hypotheses.append(Hypothesis(name, 0, mask, whole, spread))
                eta = prior.eta[prior.loadings[mask[fitted]].any(0)]
                evidence.append(hypotheses[-1].gaussian.log_evidence - eta @ eta / 2 + LOG_ODDS[name])
        pairs = zip(hypotheses, evidence, strict=True)
        evidence = [log if self._is_near(each.mean, hypotheses[0].mean) else -np.inf for each, log in pairs]
        for each, probability in zip(hypotheses, softmax(evidence), strict=True):
            each.probability = probability
        weights = ramp(softmax(evidence))

        def mean_on(products: np.ndarray | None) -> np.ndarray:
            pairs = zip(weights, hypotheses, strict=True)
            return np.sum([weight * each.mean_on(products) for weight, each in pairs if weight], axis=0)

        refits = np.array([mean_on(whole - widened(each)) for each in by_fold])
        unseen = mean_on(whole - widened(held_out) if held_out.any() else None)
        return Candidate(hypotheses, mean_on(None), unseen, *self._held_out_errors(refits), noise / squares)

    def _held_out_errors(self, refits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's free runs under the fit without it, and the jackknife variance of runs on shuffled drivers.

        A what-if moves drivers apart. A model may replay its data and yet be wild there, which only its variance shows.
        """
        runs, (starts, drivers) = self.runs, self._stress
        steps, count = runs.index.shape
        own = runs.index[np.arange(len(starts)).clip(max=steps - 1)]

        def beside(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([own, np.tile(rows, runs.folds)], 1)

        setting = self.design.setting(
            refits[np.append(runs.fold, np.arange(runs.folds).repeat(starts.shape[1]))]
        )
        with np.errstate(all="ignore"):
            predicted = runs.free_run(
                lambda fields: self.design.step(fields, setting),
                beside(starts),
                {name: beside(rows) for name, rows in drivers.items()},
            )
            known = runs.going[..., None] & np.isfinite(runs.targets[runs.index])
            squares = np.where(known, (predicted[:steps, :count] - runs.targets[runs.index]) ** 2, 0)
            errors = np.stack([squares[:, runs.fold == fold].sum(1) for fold in range(runs.folds)], 1).cumsum(
                0
            )
            errors *= runs.folds / known.sum(1, keepdims=True).cumsum(0).clip(min=1)
            stressed = predicted[:, count:].reshape(len(starts), runs.folds, -1, len(runs.outputs))
            variance = (
                (runs.folds - 1) * stressed.var(1).mean(1).cumsum(0) / np.arange(1, len(starts) + 1)[:, None]
            )
            errors = errors[np.arange(len(starts)).clip(max=steps - 1)]
            errors, variance = (np.nan_to_num(x / self.spreads**2, nan=1e30) for x in (errors, variance))
        return errors.clip(1e-14, 1e30), variance.clip(max=1e30)

    def _shuffled_drivers(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The (step, run) rows of runs as long as the data's, in which each driver comes from elsewhere."""
        runs, count = self.runs, STRESSED_RUNS if self.runs.keys else 25 * STRESSED_RUNS
        starts, *others = (
            (self.rng.choice(runs.index[0], count) + np.arange(runs.longest)[:, None]) % len(runs)
            for _ in range(1 + len(runs.drivers))
        )
        return starts, dict(zip(runs.drivers, others, strict=True))


def _predictable_steps(candidates: list[Candidate]) -> int:
    """The index of the last step to judge on. Under chaos every run ends up lost, and the dullest would win."""
    best = np.min([each.held_out.mean((1, 2)) for each in candidates], axis=0)
    first = best[np.argmax(best > 1e-13)]
    lost = np.flatnonzero(best > max(LOST, 10 * first))
    return int(lost[0]) // 2 if len(lost) else -1


def _even_normals(rng: np.random.Generator, leading: np.ndarray, mirrored: bool) -> np.ndarray:
    """Standard normals with a mean square of exactly 1. The `leading` ones matter most, and are also orthogonal.

    `mirrored` ones come in opposite pairs, for an interval whose two sides differ.
    """
    normals = rng.standard_normal((DRAWS // (1 + mirrored), len(leading)))
    some = np.flatnonzero(leading)[: len(normals)]
    normals[:, some] = np.linalg.qr(normals[:, some])[0]
    normals /= np.sqrt((normals**2).mean(0))
    return np.stack([normals, -normals], 1).reshape(DRAWS, -1) if mirrored else normals

"""One output's change, regressed on the pathway and on a flexible function F of all that the backbone sees.

    change = F(x) + gain * G + error

F is partialled out, so only the variation of G that no proxy explains bears on the gain. Measurement error in
the state x would bias that, since G then helps to guess the true x. Where the residuals show such error, x is
instrumented by its forecast from an earlier state, whose error is unrelated.

This is the partially linear model of Robinson (1988), and two-stage least squares.
"""

import math
from dataclasses import dataclass

import numpy as np

from sci_reroute.core.emulator import Emulator
from sci_reroute.trust.basis import Basis
from sci_reroute.trust.columns import Columns
from sci_reroute.trust.polynomials import polynomial, products_by_fold, residuals, solve

WEAKEST_INSTRUMENT = 0.3  # A canonical correlation.
FEWEST_FOLDS = 5


@dataclass(frozen=True)
class Candidate:
    """A term that the pathway may lack: (driver - reference) (factor - centre), or the first alone.

    One that is not `pointwise` is made of controls, and only says where to look.
    """

    driver: str
    factor: str | None = None
    pointwise: bool = True
    centre: float = 0.0


@dataclass
class Moments:
    """Sums of instrument times term, with F partialled out. The terms are the pathway's parts, then the
    `candidates` that it may have left out, then the change.

    Attributes:
        rest: (fold, term, term), fitted and summed without each fold. A last entry has all the data.
        held_out: (fold, term, term), summed over each fold with the F that was fitted without it.
        squares: (term, term) mean products of the terms themselves, with F partialled out.
        sizes: the mean square of each term, before F is partialled out.
        weight: the inverse variance of the residuals.
    """

    candidates: list[Candidate]
    rest: np.ndarray
    held_out: np.ndarray
    squares: np.ndarray
    sizes: np.ndarray
    weight: float


class Regression:
    def __init__(self, model: Emulator, name: str, columns: Columns, folds: np.ndarray) -> None:
        self.model, self.name, self.columns, self.folds = model, name, columns, folds
        self.is_driver = columns.is_driver
        self.features = np.column_stack([columns.inputs, columns.controls])
        self.basis = Basis(self.features, self.is_driver, columns.epsilon)
        # For each part, a numerator and a denominator: the share of its increment that outlasts the step.
        self.survival = np.ones((2, columns.direct.shape[1]))
        self.noise = 0.0  # The standard deviation of this output's measurement error, where it shows.
        self.usable = (
            len(np.unique(columns.fold)) >= FEWEST_FOLDS and len(columns.fold) > 3 * self.basis.sizes[0]
        )
        if self.usable:
            self.basis.prune(self.features, np.column_stack([columns.direct, columns.change]), columns.fold)
            design = np.column_stack([self.basis(self.features), columns.direct])
            self.noise = (
                self._measurement_error(residuals(design, columns.change)) if name in model.state else 0
            )

    def moments(self, shift: np.ndarray, instrumented: bool, candidates: bool) -> Moments:
        """About gains that are `shift` above the model's own."""
        columns = self.columns
        features = self.features + sum(
            step * slope for step, slope in zip(shift, columns.slopes, strict=False)
        )
        change, design = columns.change - columns.direct @ shift, self.basis(features)
        pathway = columns.direct
        if columns.slopes:  # An increment to an input acts through F as well: a Gauss-Newton step.
            full = np.column_stack([design, pathway])
            fitted = solve(full.T @ full, full.T @ change)[: design.shape[1]]
            through = [
                (self.basis(features + 1e-4 * slope) - design) @ fitted / 1e-4 for slope in columns.slopes
            ]
            pathway = pathway + np.stack(through, axis=1)
        self.survival = np.stack([pathway * columns.direct, columns.direct**2]).mean(1)
        earlier = columns.earlier[self.model.history]
        instrumented = instrumented and (earlier >= 0).sum() > 4 * design.shape[1]
        rows = earlier >= 0 if instrumented else slice(None)
        sides = [(design[rows], features[rows], pathway[rows])]
        if instrumented:
            both = np.column_stack([features, pathway])
            drivers = features[rows][:, np.flatnonzero(self.is_driver)]
            known = np.column_stack(
                [both[earlier[rows]], drivers, columns.departures[rows], columns.instruments[rows]]
            )
            features, pathway = np.split(
                both[rows] - residuals(polynomial(known, 1), both[rows]), [features.shape[1]], 1
            )
            sides.append((self.basis(features), features, pathway))

        departures, blocks = columns.departures[rows], []
        own = residuals(sides[-1][0], departures) if candidates else departures
        for design, features, pathway in sides:
            terms = self._candidates(features, pathway, departures, own) if candidates else []
            blocks += [design, pathway, *(values for _, values in terms), change[rows]]
        products = self._products(np.column_stack(blocks), columns.fold[rows])
        total, size = products.sum(0), design.shape[1]
        if instrumented:
            left, right, count = _pair_up(total, size)
        else:
            whiten = _whitening(total[:size, :size])
            left = right = _extend(whiten, len(total) - size)
            count = whiten.shape[1]
        return self._partial_out(products, left, right, count, [label for label, _ in terms], len(design))

    def _measurement_error(self, errors: np.ndarray) -> float:
        """It enters one step's change with one sign and the next with the other, so it shows at lag 1 alone."""
        once, twice = self.columns.earlier[1], self.columns.earlier[2]
        known = (once >= 0) & (twice >= 0)
        if known.sum() < 20:
            return 0.0
        contrast = errors[known] * (errors[twice[known]] - errors[once[known]])
        variance = contrast.mean()
        shows = variance > max(
            1.5 * contrast.std() / math.sqrt(len(contrast)), (10 * self.columns.rounding) ** 2
        )
        return math.sqrt(variance) if shows else 0.0

    def _candidates(
        self, features: np.ndarray, pathway: np.ndarray, departures: np.ndarray, own: np.ndarray
    ) -> list[tuple[Candidate, np.ndarray]]:
        """Terms that the pathway may lack.

        They are built on each driver's `own` variation, which no proxy explains. The rest of the driver would
        stand in for whatever F misses, and raise a false flag.
        """
        names, drivers = self.columns.names, self.model.rerouted
        centred, explained = features - self.basis.mean, departures - own
        terms: list[tuple[Candidate, np.ndarray]] = []
        for index, driver in enumerate(drivers):
            terms += [
                (Candidate(driver), own[:, index]),
                (Candidate(driver, pointwise=False), pathway[:, min(index, pathway.shape[1] - 1)]),
            ]
            terms += [
                (
                    Candidate(driver, other),
                    departures[:, index] * departures[:, k] - explained[:, index] * explained[:, k],
                )
                for k, other in enumerate(drivers[: index + 1])
            ]
            for k in self.basis.varying:
                factor = names[k] if k < len(names) else self.name
                candidate = Candidate(driver, factor, bool(k < len(names)), float(self.basis.mean[k]))
                terms.append((candidate, own[:, index] * centred[:, k]))
        return terms

    def _products(self, columns: np.ndarray, fold: np.ndarray) -> np.ndarray:
        """For each of the sample's folds, although this output may be missing from some."""
        products = np.zeros((len(self.folds), columns.shape[1], columns.shape[1]))
        products[np.isin(self.folds, fold)] = products_by_fold(columns, fold)
        return products

    def _partial_out(
        self,
        products: np.ndarray,
        left: np.ndarray,
        right: np.ndarray,
        count: int,
        candidates: list[Candidate],
        rows: int,
    ) -> Moments:
        """`left` and `right` combine the columns into instruments and regressors. The first `count` are F's."""
        crossed = left.T @ products @ right
        rest = crossed.sum(0) - np.concatenate([crossed, np.zeros_like(crossed[:1])])
        inverse = np.linalg.inv(rest[:, :count, :count] + 1e-8 * np.eye(count))
        identity = np.broadcast_to(np.eye(rest.shape[1] - count), rest[:, count:, count:].shape)
        clean_left = np.concatenate([-rest[:, count:, :count] @ inverse, identity], axis=2)
        clean_right = np.concatenate([-inverse @ rest[:, :count, count:], identity], axis=1)

        own = right.T @ products.sum(0) @ right / rows
        squares = own[count:, count:] - own[count:, :count] @ solve(own[:count, :count], own[:count, count:])
        parts = self.columns.direct.shape[1]
        explained = squares[-1, :parts] @ solve(squares[:parts, :parts], squares[:parts, -1])
        variance = max(squares[-1, -1] - explained, self.columns.rounding**2, 1e-12 * own[-1, -1], 1e-120)
        return Moments(
            candidates=candidates,
            rest=clean_left @ rest @ clean_right,
            held_out=clean_left[:-1] @ crossed @ clean_right[:-1],
            squares=squares,
            sizes=own.diagonal()[count:],
            weight=1 / variance,
        )


def _whitening(products: np.ndarray) -> np.ndarray:
    """Combinations of the columns that are orthonormal, without those that only rounding tells apart."""
    scale = 1 / np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    strengths, modes = np.linalg.eigh(scale[:, None] * products * scale)
    kept = strengths > 1e-12 * strengths[-1]
    return scale[:, None] * modes[:, kept] / np.sqrt(strengths[kept])


def _extend(matrix: np.ndarray, count: int) -> np.ndarray:
    """`matrix`, and then `count` more columns that are passed through."""
    extended = np.zeros((matrix.shape[0] + count, matrix.shape[1] + count))
    extended[: matrix.shape[0], : matrix.shape[1]] = matrix
    extended[matrix.shape[0] :, matrix.shape[1] :] = np.eye(count)
    return extended


def _pair_up(products: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Pair F's regressors, in the first half of the columns, with their instruments in the second.

    A direction that the past cannot forecast is noise, and is its own instrument: that is harmless, as it is
    uncorrelated with the others, whereas a weak instrument would make the fit erratic.
    """
    half = len(products) // 2
    present, past = slice(features), slice(half, half + features)
    regressors, instruments = _whitening(products[present, present]), _whitening(products[past, past])
    left, correlations, right = np.linalg.svd(instruments.T @ products[past, present] @ regressors)
    strong = int((correlations > WEAKEST_INSTRUMENT).sum())
    regressors = _extend(regressors @ right.T, half - features)
    count = regressors.shape[1] - (half - features)
    from_present, from_past = np.zeros_like(regressors), np.zeros_like(regressors)
    from_present[:, strong:count] = regressors[:, strong:count]
    from_past[:features, :strong] = instruments @ left[:, :strong]
    from_past[features:, count:] = np.eye(half - features)
    return np.vstack([from_present, from_past]), np.vstack([regressors, 0 * regressors]), count

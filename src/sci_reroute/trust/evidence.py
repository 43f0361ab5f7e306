"""Bayesian linear regression from sums of products, with prior variances that the data choose.

    theta_i ~ N(0, exp(base_i + (loadings @ eta)_i)),    eta ~ N(0, I)

eta maximises the evidence (MacKay 1992). A loading that many parameters share switches them off together, and
one of a parameter's own gives it heavy tails, as in Tipping's sparse Bayesian learning (2001).

The likelihood is one symmetric matrix of products, [X y]' [X y] / noise variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

LARGEST_LOG_VARIANCE = 16
LONGEST_STEP = 4  # In any log variance.
SETTLED = 0.05  # The gain in log evidence that is not worth another step.


@dataclass
class Prior:
    base: np.ndarray
    loadings: np.ndarray
    eta: np.ndarray

    @property
    def spread(self) -> np.ndarray:
        return np.exp(np.minimum(self.base + self.loadings @ self.eta, LARGEST_LOG_VARIANCE) / 2)

    def select(self, kept: np.ndarray) -> "Prior":
        used = self.loadings[kept].any(0)
        return Prior(self.base[kept], self.loadings[kept][:, used], self.eta[used])


class Gaussian:
    """The posterior of parameters with independent priors of these standard deviations."""

    def __init__(self, products: np.ndarray, spread: np.ndarray) -> None:
        # In units of the prior the precision is I + X'X, whose pivots are at least 1.
        precision, projected = spread[:, None] * products[:-1, :-1] * spread, spread * products[:-1, -1]
        diagonal = np.einsum("ii->i", precision)
        diagonal += 1 + 1e-13 * len(spread) * diagonal
        self.spread, self.root = spread, np.linalg.cholesky(precision)
        self.whitened = cho_solve((self.root, True), projected, check_finite=False)
        self.mean = spread * self.whitened
        self.log_evidence = self.whitened @ projected / 2 - np.log(self.root.diagonal()).sum()

    def whitened_covariance(self) -> np.ndarray:
        lower = np.tril(lapack.dpotri(self.root, lower=True)[0])
        return lower + np.tril(lower, -1).T

    def covariance(self) -> np.ndarray:
        return self.spread[:, None] * self.whitened_covariance() * self.spread

    def departures(self, normals: np.ndarray) -> np.ndarray:
        """(draw, parameter) departures from the mean, from as many standard normal numbers."""
        return self.spread * solve_triangular(self.root, normals.T, lower=True, trans="T").T


def maximise_evidence(products: np.ndarray, prior: Prior, steps: int) -> tuple[Prior, Gaussian]:
    """Newton steps on eta, with the mean of the observed and expected information."""
    fit = Gaussian(products, prior.spread)
    for _ in range(steps):
        mean, determined = fit.whitened, np.eye(len(fit.mean)) - fit.whitened_covariance()
        surplus = mean**2 - determined.diagonal()
        gradient = prior.loadings.T @ surplus / 2 - prior.eta
        curvature = (determined * (determined + np.outer(mean, mean)) + np.diag(np.abs(surplus))) / 4
        step = np.linalg.solve(
            prior.loadings.T @ curvature @ prior.loadings + np.eye(len(gradient)), gradient
        )
        if gradient @ step < SETTLED:
            break
        step *= min(1, LONGEST_STEP / np.abs(prior.loadings @ step).max())
        for shorter in (1, 3, 9, 27):
            tried = Prior(prior.base, prior.loadings, prior.eta + step / shorter)
            better = Gaussian(products, tried.spread)
            if better.log_evidence - tried.eta @ tried.eta / 2 > fit.log_evidence - prior.eta @ prior.eta / 2:
                prior, fit = tried, better
                break
        else:
            break
    return prior, fit

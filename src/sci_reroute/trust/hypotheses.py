"""How wrong a pathway may be, and the posterior of the parameters under each supposition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sci_reroute.trust.evidence import Gaussian

WRITTEN, RESIZED, OPEN = "written", "resized", "open"
LOG_ODDS = {WRITTEN: 0.0, RESIZED: 0.0, OPEN: -1.0}


@dataclass
class Hypothesis:
    """The pathway is right as WRITTEN, needs to be RESIZED, or is OPEN to terms that it lacks.

    Attributes:
        fitted: its parameters among all of the design's.
        products: for all of them. See `evidence`.
    """

    name: str
    probability: float
    fitted: np.ndarray
    products: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        self.gaussian = self.on(self.products, self.fitted)
        self.mean = self.mean_on(None)

    def on(self, products: np.ndarray, fitted: np.ndarray) -> Gaussian:
        kept = np.flatnonzero(np.append(fitted, True))
        return Gaussian(products[kept][:, kept], self.spread[fitted])

    def mean_on(self, products: np.ndarray | None) -> np.ndarray:
        mean = np.zeros(len(self.fitted))
        mean[self.fitted] = (self.gaussian if products is None else self.on(products, self.fitted)).mean
        return mean

    def draws(self, doubted: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The `doubted` parameters keep the spread of their prior, and the others make up for them as they can."""
        rest, drawn = self.fitted & ~doubted, np.where(doubted, normals * self.spread, 0)
        gaussian = self.on(self.products, rest)
        made_up = drawn @ self.products[:-1, :-1][:, rest] @ gaussian.covariance()
        drawn[:, rest] = gaussian.departures(normals[:, rest]) - made_up
        return self.mean + drawn


def doubting_sizes(hypotheses: list[Hypothesis], weight: float) -> Iterator[Hypothesis]:
    """For intervals, no pathway is known to be exact: the probability of that goes to RESIZED."""
    exact = sum(each.probability for each in hypotheses if each.name == WRITTEN)
    for each in hypotheses:
        if weight and each.name != WRITTEN and (each.probability or (each.name == RESIZED and exact)):
            yield replace(each, probability=weight * (each.probability + exact * (each.name == RESIZED)))

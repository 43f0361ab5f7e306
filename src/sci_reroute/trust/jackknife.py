"""Coefficients from moments that were refitted without each fold: their errors, and a held-out test.

The variance is the grouped jackknife's, (k - 1) / k * sum (b_i - mean b)^2 over k folds (Efron and Stein 1981).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


@dataclass
class Estimates:
    """`refits` is (fold, coefficient). `rest` and `held_out` are as in `Moments`, with the change last."""

    rest: np.ndarray
    held_out: np.ndarray

    def __post_init__(self) -> None:
        size = np.sqrt(np.abs(self.rest[-1].diagonal()[:-1]))
        scale = 1 / np.where(size > 0, size, 1)
        inverse = np.linalg.pinv(scale[:, None] * self.rest[:, :-1, :-1] * scale, 1e-10)
        fits = scale * (inverse @ (scale[:, None] * self.rest[:, :-1, -1:]))[..., 0]
        self.refits, self.values = fits[:-1], fits[-1]
        self.errors = np.sqrt((len(self.refits) - 1) * self.refits.var(0))

    def half_widths(self, level: float) -> np.ndarray:
        return stdtrit(len(self.refits) - 1, (1 + level) / 2) * self.errors

    def beats(self, index: int, rival: float) -> bool:
        """Whether held-out residuals depend less on a term with its fitted coefficient than with `rival`.

        Their squared error would be the wrong judge: under measurement noise it favours a biased gain.
        """
        fitted = self.held_out[:, index, -1] - (self.held_out[:, index, :-1] * self.refits).sum(1)
        # Holding one coefficient at `rival` moves the others, which were fitted beside it.
        response = np.linalg.pinv(self.rest[-1, :-1, :-1])[:, index]
        moved = self.held_out[:, index, :-1] @ response / response[index]
        other = fitted + moved * (self.refits[:, index] - rival)
        return bool(fitted @ fitted < other @ other)

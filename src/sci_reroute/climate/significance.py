"""Tells an effect from weather: standard errors from members and years, and false-discovery control.

A run is cut into blocks of time, and each block of each member gives one value. Members are independent.
A member's B blocks follow each other as an AR(1) process with correlation r, so they are worth

    B / (1 + 2 sum_k (1 - k / B) r^k),  k = 1 ... B - 1

independent values (von Storch and Zwiers, Statistical Analysis in Climate Research, 1999, ch. 6). With n such
values in all, the mean's variance is mean((x - mean)^2) / (n - 1), and Student's t has n - 1 degrees of
freedom. A trend or a seasonal cycle in the effect counts as noise, which errs on the safe side.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
# With no effect, a map shows a false discovery about as often as this rate. It is half of LEVEL, since
# fields such as rain are far from Gaussian, and the test reaches far into their tails.
FALSE_DISCOVERY_RATE = 0.025
ENOUGH_VALUES, FEWEST_BLOCKS = 10, 6
BLOCK_DAYS = (365, 30)
POWER = 0.8  # An effect is settled by a test that finds it this often.
FACTORS = np.geomspace(1.25, 1000, 300)


@dataclass
class Estimate:
    """A mean, its standard error and its degrees of freedom, as numbers or maps. The error is NaN if unknown."""

    mean: np.ndarray
    error: np.ndarray
    freedom: np.ndarray

    @property
    def half_width(self) -> np.ndarray:
        """Of the 95% interval."""
        return stdtrit(self.freedom, 1 - LEVEL / 2) * self.error

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, against a mean of zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(2 * stdtr(self.freedom, -np.abs(self.mean / self.error)), nan=1.0)

    @property
    def significant(self) -> np.ndarray:
        """A number is tested alone, and the cells of a map together."""
        return discoveries(self.p_value) if np.ndim(self.mean) else self.p_value < LEVEL

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(factor * self.mean, abs(factor) * self.error, self.freedom)

    def shortfall(self, weights: np.ndarray | None = None) -> float:
        """How many times as many values would settle what is not significant, if it is real.

        For a map, that is an effect of the typical size in those cells, which is what their squares have
        beyond the noise. It is infinite where they have nothing beyond it, and NaN where the noise is unknown.
        """
        if not np.ndim(self.mean):
            signal, noise = float(self.mean) ** 2, float(self.error) ** 2
        else:
            area = np.broadcast_to(1.0 if weights is None else weights, self.mean.shape) * ~self.significant
            area = area * np.isfinite(self.error)
            noise = float(np.nansum(area * self.error**2)) if area.sum() else math.nan
            signal = float((area * self.mean**2).sum()) - noise
        if math.isnan(noise):
            return math.nan
        level = POWER * FALSE_DISCOVERY_RATE if np.ndim(self.mean) else LEVEL
        freedom = FACTORS * (np.nanmedian(self.freedom) + 1) - 1
        needed = stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER)  # In standard errors.
        return float(FACTORS[FACTORS * signal >= needed**2 * noise].min(initial=math.inf))


def block_starts(days: np.ndarray, members: int) -> np.ndarray:
    """The first record of each block, for records that last `days` each.

    Blocks are as long as leaves enough values: whole runs, or else years, or else months.
    """
    ends, starts = np.cumsum(days), np.array([0])
    for length in BLOCK_DAYS:
        if members * len(starts) >= ENOUGH_VALUES:
            break
        wanted = length * np.arange(1, int(ends[-1] / length + 0.02))
        nearest = np.searchsorted(ends - days / 2, wanted)
        if len(found := np.unique([0, *nearest[nearest < len(days)]])) >= FEWEST_BLOCKS:
            starts = found
    return starts


def estimate(blocks: np.ndarray, lengths: np.ndarray) -> Estimate:
    """From (member, block, *space) means, whose blocks have these lengths."""
    members, count = blocks.shape[:2]
    mean = np.average(blocks.mean(0), axis=0, weights=lengths)
    anomalies = blocks - mean
    variance = np.square(anomalies).mean((0, 1))
    worth = np.ones_like(variance)
    if count > 1:
        r = _autocorrelation(anomalies, variance)
        worth = count / (1 + 2 * sum((1 - lag / count) * r**lag for lag in range(1, count)))
    freedom = np.where(members * worth > 1.5, members * worth - 1, np.nan)
    # What never varies, such as a prescribed change, is known exactly.
    exact = (variance <= (1e-9 * mean) ** 2) & (members * count > 1)
    return Estimate(mean, np.where(exact, 0, np.sqrt(variance / freedom)), np.where(exact, np.inf, freedom))


def _autocorrelation(anomalies: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """At lag one, less its bias of -(1 + 4 r) / n. An r that is too low by chance would make a discovery of
    noise, so a map's cell has at least the mean r of its row.
    """
    count = anomalies.shape[0] * anomalies.shape[1]
    raw = (anomalies[:, 1:] * anomalies[:, :-1]).mean((0, 1)) / np.where(variance > 0, variance, 1)
    r = (count * raw + 1) / max(count - 4, 1)
    return np.clip(np.maximum(r, r.mean(-1, keepdims=True)) if r.ndim else r, 0, 1)


def discoveries(p_values: np.ndarray, rate: float = FALSE_DISCOVERY_RATE) -> np.ndarray:
    """Benjamini and Hochberg (1995), as Wilks (2016) advises for maps: all up to the last p(i) <= rate i / n."""
    ordered = np.sort(p_values, axis=None)
    passed = ordered[ordered <= rate * np.arange(1, ordered.size + 1) / ordered.size]
    return p_values <= passed.max(initial=-1)


def regression(x: np.ndarray, y: np.ndarray) -> tuple[Estimate, Estimate, Estimate]:
    """The intercept, slope and root of y = a + b x, along a series whose residuals are autocorrelated."""
    design = np.stack([np.ones(len(x)), x], 1)
    (intercept, slope), *_ = np.linalg.lstsq(design, y)
    residuals = y - intercept - slope * x
    r = _autocorrelation(residuals[None], np.square(residuals).mean())
    freedom: Any = len(x) * (1 - r) / (1 + r) - 2
    freedom = freedom if freedom > 0.5 else np.float64(np.nan)
    covariance = np.linalg.pinv(design.T @ design) * np.square(residuals).sum() / freedom
    root = -intercept / slope
    gradients = np.array([[1, 0], [0, 1], [-1 / slope, -root / slope]])
    errors = np.sqrt(np.einsum("ki,ij,kj->k", gradients, covariance, gradients))
    first, second, third = (
        Estimate(*each, freedom) for each in zip((intercept, slope, root), errors, strict=True)
    )
    return first, second, third

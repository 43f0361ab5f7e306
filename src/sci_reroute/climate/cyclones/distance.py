"""How far apart two climatologies are, once the luck of their years is taken out.

The plain distance between two ten-year means is mostly weather: two decades of one climate are far apart, and
a longer run looks better than a short one. But |a - b|^2 = <a, a> + <b, b> - 2 <a, b>, and each product of
climates is estimated without bias by the mean of <x_s, y_t> over pairs of *different* years s and t. Leaving
out a year's pair with itself across runs as well allows for runs that share their sea temperatures.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.special import ndtr, stdtrit

# The fewest years that give an interval.
MIN_YEARS = 5


def resample_years(periods: Sequence[np.ndarray], resamples: int, seed: int) -> xr.DataArray:
    """How often each year is drawn, as `(draw, year)`. Draw 0 is the data itself.

    A year is drawn for all runs at once, from the years that the same runs cover, so each keeps its length.
    """
    years = np.unique(np.concatenate(periods))
    _, stratum = np.unique([np.isin(years, period) for period in periods], axis=1, return_inverse=True)
    rng, weights = np.random.default_rng(seed), np.ones((1 + resamples, len(years)))
    for columns in (np.flatnonzero(stratum == number) for number in np.unique(stratum)):
        weights[1:, columns] = rng.multinomial(len(columns), [1 / len(columns)] * len(columns), resamples)
    return xr.DataArray(weights, {"year": years}, ("draw", "year"))


def relative_distance(
    run: xr.DataArray, reference: xr.DataArray, weights: xr.DataArray, shares: bool
) -> np.ndarray:
    """|run - reference| / |reference| for each draw of years, from counts over `(year, ...)`.

    With `shares`, each is first divided by its total, so that the number of storms does not count.
    """

    def product(x: xr.DataArray, y: xr.DataArray) -> np.ndarray:
        left, right = (counts.values.reshape(len(counts), -1) for counts in (x, y))
        w_left, w_right = (weights.sel(year=counts["year"]).values for counts in (x, y))
        differ = x["year"].values[:, None] != y["year"].values
        totals = np.outer(left.sum(1), right.sum(1)) if shares else 1.0
        summed, mass = (((w_left @ (pairs * differ)) * w_right).sum(1) for pairs in (left @ right.T, totals))
        return summed / mass

    # With one year, or no storm, there is no estimate.
    with np.errstate(invalid="ignore", divide="ignore"):
        size = product(reference, reference)
        squared = (product(run, run) + size - 2 * product(run, reference)) / size
    return np.sqrt(np.where(np.isfinite(squared), np.maximum(squared, 0), np.nan))


def summarise(draws: np.ndarray, n_years: int) -> tuple[float, float, float]:
    """The estimate and a 95% interval.

    Percentiles of a few resampled years are too narrow, so they are widened to match Student's t.
    """
    resampled = draws[1:][np.isfinite(draws[1:])]
    if n_years < MIN_YEARS or not len(resampled):
        return draws[0], np.nan, np.nan
    tail = ndtr(np.sqrt(n_years / (n_years - 1)) * stdtrit(n_years - 1, 0.025))
    low, high = np.quantile(resampled, [tail, 1 - tail])
    return draws[0], low, high

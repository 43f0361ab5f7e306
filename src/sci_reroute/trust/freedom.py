"""Does a driver vary on its own, or is it a function of one or two other inputs?

What a regression fails to predict proves nothing, since its misfit to a kink or a wave looks like noise.
So the burden is reversed: a driver is free only if the data reject every way of interpolating it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from sci_reroute.data.aggregates import Table
from sci_reroute.trust.polynomials import exponents, monomials, polynomial, residuals, standardise
from sci_reroute.trust.sampling import Sample, evenly

LEAST_SCATTER = 0.02  # As a share of the driver's standard deviation. Less counts as none.
LEAST_EVIDENCE = 2.5  # The gain in log likelihood that shows scatter.
FEWEST_POINTS = 10
RESTING = 0.75  # A driver that is at one level this often is judged by its other values.
MOST_POINTS = 80
MOST_NEIGHBOURS = 1024
MOST_PAIRED_INPUTS = 10


def tied_to(
    sample: Sample, driver: str, others: Sequence[str], noise: Mapping[str, float]
) -> list[str] | None:
    """The inputs among `others` that fix the driver: none if it never varies, and None if it is free.

    `noise` is the standard deviation of each state's measurement error.
    """
    table = {label: values for label, values in sample.table.items() if sample.variable[label] in others}
    own = [values for label, values in sample.table.items() if sample.variable[label] == driver]
    found = [_search(sample, values, table, noise) for values in own]
    if None not in found:
        return next(iter(found), [])
    if math.prod(sample.windows.data.shape(driver)) == 1:
        return None
    cells = {name: sample.cells[name] for name in others if np.ptp(sample.cells[name]) > 0}
    return _search(sample, sample.cells[driver], cells, noise)


def nearly_tied(sample: Sample, driver: str, tie: list[str]) -> bool:
    """False for a tie that may be an accident: some surface goes through a few settings, or along a few runs.

    It then counts only if a quadratic does. Otherwise a smooth backbone cannot take the driver's place.
    """
    if not {driver, *tie} <= sample.table.keys():
        return True
    proxies, values = np.stack([sample.table[label] for label in tie], 1), standardise(sample.table[driver])
    one_path = len(sample.firsts) < FEWEST_POINTS and len(tie) > 1 and set(tie) & set(sample.model.state)
    if len(np.unique(proxies, axis=0)) >= FEWEST_POINTS and not one_path:
        return True
    return bool(residuals(polynomial(proxies, 2), values).std() < 2.5 * LEAST_SCATTER)


def _search(
    sample: Sample, driver: np.ndarray, inputs: Table, noise: Mapping[str, float]
) -> list[str] | None:
    rows = np.arange(len(sample))
    if sample.steady(driver):  # Then each trajectory is one observation, however long it is.
        rows = sample.firsts
        inputs = {label: values for label, values in inputs.items() if sample.steady(values)}
    levels, counts = np.unique(driver[rows], return_counts=True)
    if counts.max() > RESTING * len(rows) and len(levels) > FEWEST_POINTS:  # As between doses.
        rows = rows[driver[rows] != levels[counts.argmax()]]
    driver, group = standardise(driver[rows]), sample.group[rows]
    inputs = {label: values[rows] for label, values in inputs.items()}
    misfit = {label: residuals(polynomial(x[:, None], 3), driver).std() for label, x in inputs.items()}
    labels = sorted(inputs, key=misfit.__getitem__)
    for subset in (*zip(labels), *itertools.combinations(labels[:MOST_PAIRED_INPUTS], 2)):
        columns = np.stack([inputs[label] for label in subset], axis=1)
        errors = np.array([noise.get(label, 0) for label in subset])
        if _is_function(driver, standardise(columns), group, _least_scatter(driver, columns, errors)):
            return list(subset)
    return None


def _least_scatter(driver: np.ndarray, columns: np.ndarray, errors: np.ndarray) -> float:
    """A function of the true state is scattered about the measured one, by its slope times the error."""
    if not errors.any():
        return LEAST_SCATTER
    exact = polynomial(columns[:, errors == 0], 3)
    slopes = residuals(exact, driver).std() / residuals(exact, columns[:, errors > 0]).std(0)
    return max(LEAST_SCATTER, 3 * float(np.linalg.norm(slopes * errors[errors > 0])))


def _is_function(driver: np.ndarray, inputs: np.ndarray, group: np.ndarray, least: float) -> bool:
    place = inputs @ np.array([1, math.pi])[: inputs.shape[1]]  # One number that tells rows apart.
    distinct = np.sort(np.unique(place + 1j * driver, return_index=True)[1])
    driver, inputs, group = driver[distinct], inputs[distinct], group[distinct]
    _, same, counts = np.unique(place[distinct], return_inverse=True, return_counts=True)
    if (repeats := len(driver) - len(counts)) >= max(2, len(driver) / 10):
        within = driver - (np.bincount(same, driver) / counts)[same]
        return math.sqrt(within @ within / repeats) < least
    if len(driver) < FEWEST_POINTS:
        return True
    some = evenly(len(driver), MOST_POINTS)
    scatter, evidence = _scatter_about_a_surface(driver[some], inputs[some], least)
    return evidence < LEAST_EVIDENCE or _miss_of_neighbours(driver, inputs, group) < max(
        0.3 * scatter, least / 2
    )


def _scatter_about_a_surface(driver: np.ndarray, inputs: np.ndarray, least: float) -> tuple[float, float]:
    """The likeliest scatter about a Gaussian process, and its log likelihood over that of `least` or less."""
    trend = np.column_stack([np.ones(len(inputs)), inputs])
    contrasts = np.linalg.qr(trend, mode="complete")[0][:, trend.shape[1] :]  # Restricted likelihood.
    r = cdist(inputs, inputs)
    kernels = np.stack([r**3, r**2 * np.log(r + 1e-300), np.exp(-(r**2) / 0.5), np.exp(-(r**2) / 3)])
    strengths, modes = np.linalg.eigh(contrasts.T @ kernels @ contrasts)
    squares = (driver @ contrasts @ modes) ** 2
    scatters = np.append([least / 30, least], np.geomspace(1.3 * least, 1.5, 12))
    signals = np.geomspace(1e-5, 1e3, 25)[:, None, None] * strengths.clip(0)
    variances = signals + scatters[:, None, None, None] ** 2
    likelihood = -(np.log(variances) + squares / variances).sum(-1).min((1, 2)) / 2
    return float(scatters[likelihood.argmax()]), float(likelihood[2:].max() - likelihood[:2].max())


def _miss_of_neighbours(driver: np.ndarray, inputs: np.ndarray, group: np.ndarray) -> float:
    """How far neighbours from other groups typically miss the driver, whatever it does at a jump or a pole."""
    asked, known = evenly(len(driver), MOST_POINTS), evenly(len(driver), MOST_NEIGHBOURS)
    dimensions = inputs.shape[1]
    distance = cdist(inputs[asked], inputs[known]) + 1e9 * (group[asked, None] == group[known])
    nearest = known[np.argpartition(distance, range(4 * dimensions), axis=1)[:, : 4 * dimensions]]
    offsets = (inputs[nearest] - inputs[asked, None]).reshape(-1, dimensions)
    misses = []
    for degree, count in ((0, 1), (1, 2 * dimensions), (1, 1 + 2 * dimensions), (2, 4 * dimensions)):
        terms = [term for each in range(degree + 1) for term in exponents(dimensions, each, 3)]
        local = monomials(offsets, terms).reshape(*nearest.shape, -1)[:, :count]
        guesses = (np.linalg.pinv(local)[:, 0] * driver[nearest[:, :count]]).sum(1)
        misses.append(np.abs(guesses - driver[asked]))
    miss = np.quantile(misses, 1 - min(0.5, 0.05 + 3 / len(known) ** (1 / dimensions)), axis=1).min()
    # A free driver with few levels often matches its neighbour by chance, so the median is for the others.
    _, level, counts = np.unique(driver, return_inverse=True, return_counts=True)
    if (lone := counts[level[asked]] == 1).sum() >= FEWEST_POINTS:
        miss = min(miss, np.median(np.array(misses)[:, lone], axis=1).min())
    return float(miss)

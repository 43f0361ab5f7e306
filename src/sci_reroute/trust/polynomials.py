"""Polynomial features, and least squares from sums of products."""

import itertools
import math

import numpy as np

RIDGE = 1e-11


def standardise(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(0)
    return (columns - columns.mean(0)) / np.where(spread > 0, spread, 1)


def exponents(variables: int, degree: int, room: int) -> list[tuple[int, ...]]:
    """The monomials of one degree, each as its factors' indices. Past `room`, only the pure powers."""
    if degree > 1 and math.comb(variables + degree - 1, degree) > room:
        return [(index,) * degree for index in range(variables)]
    return list(itertools.combinations_with_replacement(range(variables), degree))


def monomials(columns: np.ndarray, terms: list[tuple[int, ...]]) -> np.ndarray:
    """(row, term) values. Each term's factors, less the last, must be an earlier term."""
    factors = np.ascontiguousarray(columns.T)
    values = np.empty((len(terms), len(columns)))
    position = {term: index for index, term in enumerate(terms)}
    for term, row in zip(terms, values, strict=True):
        row[:] = values[position[term[:-1]]] * factors[term[-1]] if term else 1
    return values.T


def polynomial(columns: np.ndarray, degree: int, room: int = 40) -> np.ndarray:
    terms = [term for each in range(degree + 1) for term in exponents(columns.shape[1], each, room)]
    return monomials(standardise(columns), terms)


def products_by_fold(columns: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """(fold, column, column) sums of products. Every refit and every held-out score follows from them."""
    parts = (columns[fold == each] for each in np.unique(fold))
    return np.stack([part.T @ part for part in parts])


def solve(products: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Normal equations, with just enough ridge to allow for columns that repeat each other."""
    diagonal = np.einsum("...ii->...i", products)
    ridge = RIDGE * diagonal + np.finfo(float).tiny ** 0.5
    return np.linalg.solve(products + ridge[..., None] * np.eye(products.shape[-1]), right)


def held_out_error(products: np.ndarray) -> float:
    """The cross-validated sum of squares of the last column, predicted from all the others."""
    rest = products.sum(0) - products
    fitted = solve(rest[:, :-1, :-1], rest[:, :-1, -1:])[..., 0]
    weights = np.concatenate([-fitted, np.ones((len(fitted), 1))], axis=1)
    return max(float(np.einsum("ki,kij,kj->", weights, products, weights)), 0)


def residuals(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - features @ solve(features.T @ features, features.T @ values)

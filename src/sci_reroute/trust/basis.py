"""The flexible function of the other inputs and the state that stands in for the backbone."""

from collections.abc import Sequence

import numpy as np

from sci_reroute.trust.polynomials import exponents, held_out_error, monomials, products_by_fold

HIGHEST_DEGREE = 5
MOST_FEATURES = 140
ROWS_PER_FEATURE = 5
SELECTION_FOLDS = 5


class Basis:
    """Polynomials in the inputs, and each control times polynomials in the drivers, in order of degree.

    Args:
        columns: the inputs, then the controls.
        drivers: for each input, whether it is a driver.
        epsilon: the relative rounding of the columns.
    """

    def __init__(self, columns: np.ndarray, drivers: Sequence[bool], epsilon: float) -> None:
        self.mean, self.spread = columns.mean(0), columns.std(0)
        self.varying = np.flatnonzero(self.spread > max(8 * epsilon, 1e-11) * np.abs(self.mean))
        inputs = int((self.varying < len(drivers)).sum())
        driving = [index for index in range(inputs) if drivers[self.varying[index]]]
        controls = range(inputs, len(self.varying))
        room = min(MOST_FEATURES, len(columns) // ROWS_PER_FEATURE)

        self.terms: list[tuple[int, ...]] = [()]
        self.sizes: list[int] = []  # The number of terms up to each degree.
        for degree in range(1, HIGHEST_DEGREE + 1):
            added = exponents(inputs, degree, room - len(self.terms))
            factors = exponents(
                len(driving), degree - 1, (room - len(self.terms)) // (2 * len(controls) or 1)
            )
            factors = [tuple(driving[index] for index in term) for term in factors]
            if degree == 2 and 2 * inputs * len(controls) <= room:  # As in u du/dx.
                factors = [(index,) for index in range(inputs)]
            controlled = [(control, *term) for control in controls for term in factors]
            if degree == 1 or len(self.terms) + len(added) + len(controlled) <= room:
                added += controlled
            elif len(self.terms) + len(added) > room:
                break
            known = set(self.terms)
            self.terms += [term for term in added if term[:-1] in known]
            self.sizes.append(len(self.terms))

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        kept = self.varying
        return monomials((columns[:, kept] - self.mean[kept]) / self.spread[kept], self.terms)

    def prune(self, columns: np.ndarray, rest: np.ndarray, fold: np.ndarray) -> None:
        """Keep the degree that best predicts the last column of `rest` on held-out folds, beside its others.

        One degree more is kept if it does nearly as well: a term too many costs a little precision, but a
        term too few lets a proxy's effect into the gain.
        """
        products = products_by_fold(np.column_stack([self(columns), rest]), fold % SELECTION_FOLDS)
        errors = []
        for size in self.sizes:
            kept = np.r_[:size, len(self.terms) : products.shape[1]]
            errors.append(held_out_error(products[:, kept[:, None], kept]))
        best = int(np.argmin(errors))
        if best + 1 < len(errors) and errors[best + 1] < 1.5 * errors[best]:
            best += 1
        self.terms = self.terms[: self.sizes[best]]

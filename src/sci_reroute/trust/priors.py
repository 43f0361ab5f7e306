"""The prior of a `Design`'s parameters.

That of the backbone favours low degrees and few inputs. That of the pathway is centred on the pathway as
written, and allows another size for each driver and variable, and terms that it lacks. Those include the
products that an emulator with no pathway would have, so data that ask for that emulator can have it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import block_diag

from sci_reroute.core.correction import Term
from sci_reroute.trust.evidence import Prior

DOUBT_BESIDE_A_RANGE = 0.01  # Where the user has stated the doubt, with a `Between`.


def prior_for(terms_by_output: Iterable[Sequence[Term]], size_spreads: np.ndarray, betweens: int) -> Prior:
    """For each output's weights, then the sizes, then the z of each `Between`."""
    bases, blocks = [], []
    for terms in terms_by_output:
        found = [_prior_of(term) for term in terms]
        names = list(dict.fromkeys(name for _, loadings in found for name in loadings))
        bases += [base for base, _ in found]
        blocks.append([[loadings.get(name, 0) for name in names] for _, loadings in found])
    rest = np.diag(np.append(np.where(size_spreads == DOUBT_BESIDE_A_RANGE, 2.5, 1), np.zeros(betweens)))
    loadings = block_diag(*blocks, *([rest] if len(rest) else []))
    base = np.concatenate([bases, 2 * np.log(size_spreads), np.zeros(betweens)])
    return Prior(base, loadings, np.zeros(loadings.shape[1]))


def _prior_of(term: Term) -> tuple[float, dict[object, float]]:
    """A weight's log variance, and its loading on each thing that the evidence may find to matter.

    A backbone's weights are in units of the output's change, and the others in units of the pathway's effect.
    """
    degree, inputs, loadings = len(term.factors), dict.fromkeys(term.factors), dict[object, float]()
    if term.kind == "shape":
        return -4, {term: 4}
    if term.kind == "backbone" and degree < 2:
        return (-0.5, {"straight": 2, term: 2}) if degree else (4, {})
    if term.kind == "backbone":
        loadings = {
            "curved": 4,
            "degree": degree - 2,
            "width": 2 * (len(inputs) - 1),
            term: 2 * (degree <= 3),
        }
        for key in inputs:
            loadings |= {("holds", key): 3, ("degree", key): 0.7 * term.factors.count(key)}
        return -4 - 1.5 * (degree - 2), loadings
    if degree > 2:
        loadings = {"missing": 4, "high": 2, term: 0.5}
        return 2 * math.log(0.2) - 1.5 * (degree - 2), loadings | {("driven", key): 2 for key in inputs}
    return 2 * math.log(0.1 if is_curved(term) else 0.3), {"missing": 4, term: 2}


def is_curved(term: Term) -> bool:
    return term.kind == "shape" or len(term.factors) > (term.kind != "pathway")

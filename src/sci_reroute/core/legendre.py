"""Products of Legendre polynomials, as features that stop bending where the data end.

Each input is first mapped to u, with the training range inside [-1, 1]. A linear term is u itself, and goes on
for ever. A curve P_k(u), k > 1, is held at its value at the edge, and a factor u of a product at twice that
distance. So far from the data every sum of these features is linear, and cannot blow up faster than that.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import derived

HIGHEST_DEGREE = 7
MOST_FACTORS = 3

# The indices of a term's inputs, each as often as its degree: (0, 0, 2) is P_2(u_0) P_1(u_2).
Monomial = tuple[int, ...]

_PER_INPUT = HIGHEST_DEGREE + 1
# (power, degree - 2), scaled so that each polynomial has a mean square of 1 on [-1, 1].
_CURVES = torch.from_numpy(
    np.stack(
        [
            np.pad(np.polynomial.legendre.leg2poly([0] * k + [math.sqrt(2 * k + 1)]), (0, HIGHEST_DEGREE - k))
            for k in range(2, _PER_INPUT)
        ],
        axis=1,
    )
)


def products(u: Tensor, factors: Tensor) -> Tensor:
    """From (..., input) to (..., term), for the (MOST_FACTORS, term) indices that `factors_of` gives."""
    curves = derived((products, u.dtype, u.device), lambda: _CURVES.T.to(u))
    rows = u.reshape(-1, u.shape[-1]).T  # Whole rows of a table are quicker to pick than its columns.
    powers = [torch.ones_like(rows), rows.clamp(-1, 1)]
    for _ in range(HIGHEST_DEGREE - 1):
        powers.append(powers[-1] * powers[1])
    straight = math.sqrt(3) * torch.cat([rows, rows.clamp(-2, 2)])
    curved = (curves @ torch.stack(powers).flatten(1)).view(-1, rows.shape[1])
    table = torch.cat([powers[0][:1], straight, curved])
    first, second, third = table.index_select(0, factors.flatten()).chunk(MOST_FACTORS)
    return (first * second * third).T.reshape(*u.shape[:-1], -1)


def factors_of(monomials: Iterable[Monomial], inputs: int) -> Tensor:
    rows = [
        [1 + index + inputs * degree * (len(term) > 1) for index, degree in Counter(term).items()]
        for term in monomials
    ]
    padded = [row + [0] * (MOST_FACTORS - len(row)) for row in rows]
    return torch.tensor(padded, dtype=torch.int64).view(-1, MOST_FACTORS).T.contiguous()


def curved_terms(
    inputs: int, room: int, degrees: Sequence[int] = range(2, _PER_INPUT), needed: int = 0
) -> list[Monomial]:
    """At most `room` monomials, by degree. Where a degree does not fit, it loses its widest products first.

    Each holds an input from index `needed` on.
    """
    terms: list[Monomial] = []
    for degree in degrees:
        for widest in range(MOST_FACTORS, 0, -1):
            chosen = (
                group
                for width in range(1, min(widest, degree) + 1)
                for group in itertools.combinations(range(inputs), width)
                if group[-1] >= needed
            )
            every = (
                tuple(sorted(group + more))
                for group in chosen
                for more in itertools.combinations_with_replacement(group, degree - len(group))
            )
            if len(added := list(itertools.islice(every, room + 1))) <= room - len(terms):
                terms += added
                break
    return terms

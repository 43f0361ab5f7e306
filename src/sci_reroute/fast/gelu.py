"""GELU for compiled CPU code, where torch's own costs as much as all of a small network's products.

GELU(x) = x Phi(x). Both Phi and the slope Phi + x phi are 1/2 + x P(x^2) / Q(x^2) to within float32's
rounding. The coefficients are minimax fits on |x| <= limit, beyond which both are constant.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Rational(NamedTuple):
    limit: float
    numerator: tuple[float, ...]  # The highest power comes first.
    denominator: tuple[float, ...]


PHI = _Rational(
    5.4,
    (2.33859596e-08, 6.35999792e-06, 0.000164326391, 0.00465087809, 0.0333727423, 0.398942245),
    (1.21656696e-06, 7.2401421e-05, 0.00185900789, 0.0283789698, 0.250319148, 1.0),
)
SLOPE = _Rational(
    6.0,
    (1.90878801e-07, 3.58503001e-05, 2.42004012e-05, 0.0142091038, -0.0307425969, 0.797884522),
    (8.88728276e-06, 0.000193525177, 0.00352877813, 0.0410649966, 0.294806715, 1.0),
)


class RationalGelu(torch.autograd.Function):
    """GELU from multiplications and one division, which a compiler fuses into a single pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * _evaluate(PHI, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * _evaluate(SLOPE, *ctx.saved_tensors)


def _evaluate(fit: _Rational, x: Tensor) -> Tensor:
    x = x.clamp(-fit.limit, fit.limit)
    square = x * x
    return 0.5 + x * polynomial(fit.numerator, square) / polynomial(fit.denominator, square)


def polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Horner's rule, for a tensor or for a Numba kernel's lanes."""
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total

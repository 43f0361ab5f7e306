"""A transform along several axes, as a chain of real matrix products.

Each stage contracts the last axis of a (..., batch, channel, *space) tensor and puts the new axis in
front of the batch. BLAS transposes for free, so the modes end up outermost with no copy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sci_reroute.fast.products import product
from sci_reroute.fast.torch_private import in_function_transform


class Stage(NamedTuple):
    """One (coefficients, points) matrix for each mode of the axes that are already transformed."""

    matrices: Tensor
    # False for a stage that only recombines the coefficients of the stage before it.
    spatial: bool = True


@dataclass
class Chain:
    """A linear map: stages applied in order, or their transposes applied in reverse order."""

    stages: list[Stage]
    tf32: bool = False

    def __call__(self, x: Tensor, transposed: bool = False) -> Tensor:
        differentiated = x.requires_grad and torch.is_grad_enabled() and self.stages
        if not differentiated or in_function_transform():
            return self.multiply(x, transposed)
        function = _Linear if torch.compiler.is_compiling() else _LinearWithTangents
        return function.apply(x, self, transposed)

    def multiply(self, x: Tensor, transposed: bool) -> Tensor:
        for matrices, spatial in reversed(self.stages) if transposed else self.stages:
            groups, coefficients, points = matrices.shape
            if transposed:
                x = x.reshape(groups, coefficients, -1)
                a, b = (x.mT, matrices) if spatial else (matrices.mT, x)
            else:
                a = matrices
                b = x.reshape(groups, -1, points).mT if spatial else x.reshape(groups, points, -1)
            x = product(a, b, tf32=self.tf32)
        return x


class _Linear(torch.autograd.Function):
    """A chain's gradient is the transposed chain. Autograd finds the same, but copies at each stage."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, chain: Chain, transposed: bool) -> Tensor:
        ctx.shape, ctx.chain, ctx.transposed = x.shape, chain, transposed
        return chain.multiply(x, transposed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.chain(gradient, not ctx.transposed).view(ctx.shape), None, None


class _LinearWithTangents(_Linear):
    """The same with forward-mode derivatives, which torch.compile does not accept."""

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return ctx.chain(tangent, ctx.transposed)

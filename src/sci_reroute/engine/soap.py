"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of the gradients' covariance."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sci_reroute.engine.tensor_files import as_real
from sci_reroute.fast import CudaGraphed
from sci_reroute.fast.products import matrix_product
from sci_reroute.fast.torch_private import fused_adam

DECAY = 0.95  # of every running mean
ADAM: dict[str, Any] = {"beta1": DECAY, "beta2": DECAY, "eps": 1e-12}
ADAM |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
LONGEST_ROTATED_AXIS = 512
FIRST_BASES = 10  # The update at which the bases first turn, however seldom they do later.


class Soap(torch.optim.Optimizer):
    """Each axis of a weight keeps the running covariance of the gradient along it, and Adam runs in that
    matrix's eigenvectors. An emulator's loss is nearly free of noise and badly conditioned, which is
    where this gains most. Without `rotate` it is plain Adam. A complex weight is a pair of reals.

    With `replay` the step is a CUDA graph, so each parameter's gradient must stay the same tensor.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        lr: float = 3e-3,
        *,
        rotate: bool = True,
        replay: bool = False,
        between_bases: int = 10,
    ) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": lr, "count": 0})
        self.parameters, self.between_bases = parameters, between_bases
        self._replay = replay
        self._moved = CudaGraphed(self._move) if replay else self._move
        self._turned = CudaGraphed(self._turn) if replay else self._turn
        self.weights = [as_real(parameter.detach()).squeeze() for parameter in parameters]
        self.bases = [Eigenbasis(weight, rotate) for weight in self.weights]
        # Adam's two moments, in the rotated coordinates.
        self.means = [weight.new_zeros(weight.shape) for weight in self.weights]
        self.squares = [weight.new_zeros(weight.shape) for weight in self.weights]
        self._direct = [
            weight.is_contiguous() and not basis.vectors
            for weight, basis in zip(self.weights, self.bases, strict=True)
        ]
        self._by_type: dict[torch.dtype, list[int]] = {}
        for index, weight in enumerate(self.weights):
            self._by_type.setdefault(weight.dtype, []).append(index)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """torch's own imports its compiler, which takes longer than a small fine-tune does."""
        if self.param_groups:
            raise NotImplementedError("Soap takes one group of parameters.")
        self.param_groups.append(self.defaults | param_group)

    def moments(self) -> dict[str, Tensor]:
        """The live tensors: Adam's two moments, then each weight's covariances and eigenvectors."""
        tensors = [*self.means, *self.squares]
        for basis in self.bases:
            tensors += [*basis.covariances.values(), *basis.vectors.values()]
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def load_moments(self, saved: Mapping[str, Tensor]) -> None:
        for key, live in self.moments().items():
            live.copy_(saved[key])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"soap": self.moments()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.load_moments(state_dict["soap"])

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        group["count"] += 1
        lr, count = group["lr"], group["count"]
        scalar = partial(torch.full, (), dtype=torch.float32, device=self.weights[0].device)
        self._moved(scalar(lr) if self._replay else lr, scalar(count))
        if (count == FIRST_BASES or count % self.between_bases == 0) and any(
            basis.vectors for basis in self.bases
        ):
            self._turned()

    def _turn(self) -> None:
        for basis, mean, square in zip(self.bases, self.means, self.squares, strict=True):
            if basis.vectors:
                basis.turn(mean, square)

    def _move(self, lr: float | Tensor, count: Tensor) -> None:
        gradients = [
            torch.zeros_like(weight) if parameter.grad is None else as_real(parameter.grad).squeeze()
            for parameter, weight in zip(self.parameters, self.weights, strict=True)
        ]
        rotated = [
            basis.into(gradient).contiguous() for basis, gradient in zip(self.bases, gradients, strict=True)
        ]
        # Adam moves a weight in place where it can, and else a zero, which is rotated back and added.
        moved = [
            weight if direct else weight.new_zeros(weight.shape)
            for weight, direct in zip(self.weights, self._direct, strict=True)
        ]
        for alike in self._by_type.values():
            weights, slopes, means, squares = (
                [each[index] for index in alike] for each in (moved, rotated, self.means, self.squares)
            )
            fused_adam(weights, slopes, means, squares, [], [count] * len(alike), lr=lr, **ADAM)

        for index in (index for index, direct in enumerate(self._direct) if not direct):
            basis = self.bases[index]
            self.weights[index].add_(basis.out_of(moved[index]))
            basis.observe(gradients[index])


class Eigenbasis:
    """For each axis of one weight: the gradient's covariance, and its eigenvectors as columns."""

    def __init__(self, weight: Tensor, rotate: bool) -> None:
        self.shape = weight.shape
        sizes = {
            axis: size for axis, size in enumerate(self.shape) if rotate and 2 < size <= LONGEST_ROTATED_AXIS
        }
        self.covariances = {axis: weight.new_zeros(size, size) for axis, size in sizes.items()}
        self.vectors = {axis: torch.eye(size).to(weight) for axis, size in sizes.items()}
        self._inverses = {axis: vectors.T for axis, vectors in self.vectors.items()}  # Views, so they follow.

    def into(self, tensor: Tensor) -> Tensor:
        return self._multiply(tensor, self.vectors)

    def out_of(self, tensor: Tensor) -> Tensor:
        return self._multiply(tensor, self._inverses)

    def observe(self, gradient: Tensor) -> None:
        for axis, covariance in self.covariances.items():
            flat = gradient.movedim(axis, 0).reshape(len(covariance), -1)
            covariance.addmm_(flat, flat.T, beta=DECAY, alpha=1 - DECAY)

    def turn(self, mean: Tensor, square: Tensor) -> None:
        """One step of power iteration. The mean turns along, and each second moment stays with its vector."""
        unrotated = self.out_of(mean)
        for axis, vectors in self.vectors.items():
            stretched = self.covariances[axis] @ vectors
            order = (vectors * stretched).sum(0).argsort(descending=True, stable=True)
            square.copy_(square.index_select(axis, order))
            vectors.copy_(torch.linalg.qr(stretched[:, order].double())[0])
        mean.copy_(self.into(unrotated))

    def _multiply(self, tensor: Tensor, matrices: dict[int, Tensor]) -> Tensor:
        """Multiply each axis by its matrix. Every product moves the first axis last, which needs no copy."""
        if not matrices:
            return tensor
        if len(self.shape) == 1:
            return tensor @ matrices[0]
        for axis, size in enumerate(self.shape):
            flat = tensor.reshape(size, -1).T
            tensor = matrix_product(flat, matrices[axis]) if axis in matrices else flat
        return tensor.reshape(self.shape)

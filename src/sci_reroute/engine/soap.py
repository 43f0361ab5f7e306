"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of the gradients' covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from sci_reroute.engine.tensor_files import as_real

LONGEST_ROTATED_AXIS = 512
UPDATES_BETWEEN_BASES = 20


class Soap(torch.optim.Optimizer):
    """Each axis of a weight keeps the running covariance of the gradient along it, and Adam runs in
    that matrix's eigenvectors. An emulator's loss is nearly noise-free and badly conditioned, which
    is where this gains most over Adam."""

    def __init__(self, parameters: Iterable[Any], lr: float, decay: float = 0.95) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    direction = _direction(as_real(parameter.grad), self.state[parameter], group["decay"])
                    weight = as_real(parameter)
                    weight.sub_(direction.view_as(weight), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any], decay: float) -> Tensor:
    gradient = gradient.squeeze().contiguous()
    rotated_axes = [axis for axis, size in enumerate(gradient.shape) if 2 < size <= LONGEST_ROTATED_AXIS]
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for axis in rotated_axes:
            state[f"covariance{axis}"] = gradient.new_zeros(gradient.shape[axis], gradient.shape[axis])
            state[f"basis{axis}"] = torch.eye(gradient.shape[axis]).to(gradient)
    state["step"] = int(state["step"]) + 1
    bases = [state.get(f"basis{axis}") for axis in range(gradient.dim())]

    state["mean"].lerp_(gradient, 1 - decay)
    state["square"].lerp_(_rotate(gradient, bases).square(), 1 - decay)
    scaled = _rotate(state["mean"], bases) / state["square"].sqrt().add_(1e-12)
    direction = _rotate(scaled, [None if basis is None else basis.T for basis in bases])
    direction = direction / (1 - decay ** state["step"]) ** 0.5  # Adam's two bias corrections

    for axis in rotated_axes:
        flat = gradient.movedim(axis, 0).reshape(gradient.shape[axis], -1)
        state[f"covariance{axis}"].addmm_(flat, flat.T, beta=decay, alpha=1 - decay)
        if state["step"] % UPDATES_BETWEEN_BASES == 0:
            _follow_eigenvectors(state, axis)
    return direction


def _rotate(tensor: Tensor, bases: list[Tensor | None]) -> Tensor:
    """Multiply each axis by its basis. Every product moves the first axis last, so none needs a copy."""
    shape = tensor.shape
    for size, basis in zip(shape, bases, strict=True):
        flat = tensor.reshape(size, -1).T
        tensor = flat if basis is None else flat @ basis
    return tensor.reshape(shape)


def _follow_eigenvectors(state: dict[str, Any], axis: int) -> None:
    """One step of power iteration, which keeps each vector beside its own second moment."""
    basis, covariance = state[f"basis{axis}"], state[f"covariance{axis}"]
    stretched = covariance @ basis
    order = (basis * stretched).sum(0).argsort(descending=True, stable=True)
    state["square"] = state["square"].index_select(axis, order)
    state[f"basis{axis}"] = torch.linalg.qr(stretched[:, order].double())[0].to(basis).contiguous()

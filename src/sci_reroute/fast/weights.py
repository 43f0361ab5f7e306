"""Spectral weights in the layout that a matrix product needs, copied only when they have changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

_weights_are_fixed = False


class _Kept(NamedTuple):
    arranged: Tensor
    probe: Tensor
    fingerprint: Tensor


class ArrangedWeights:
    """A rearranged copy of a parameter, kept between calls while no gradient is wanted.

    Writes through `.data`, as in moving averages, leave torch's version counter alone. So a change
    is detected from the values, by one product with a fixed vector, which costs far less than the copy.
    """

    def __init__(self) -> None:
        self._kept: _Kept | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ArrangedWeights, ()  # Copies and pickles start empty.

    def __call__(self, parameter: Tensor, arrange: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Tensor:
        """`arrange(parameter)`, which is a view, as a contiguous (group, channel, 2, channel out) tensor."""
        view = arrange(parameter)
        kept = self._kept
        if kept and _kind(kept.arranged, kept.arranged.dtype) != _kind(view, dtype):
            kept = None
        traced = torch.compiler.is_compiling() or (view.is_cuda and torch.cuda.is_current_stream_capturing())
        if torch.is_grad_enabled() or not isinstance(parameter, nn.Parameter):
            kept = None
        elif not (kept and _weights_are_fixed):
            kept = None if traced else _refresh(kept, parameter, view, dtype)
        if not traced:
            self._kept = kept
        return (kept.arranged if kept else _copy(view, dtype)).view(-1, *view.shape[-3:])


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that no weight has changed since the last eager call outside this block.

    Eager code then skips its check, and compiled code, which cannot check, uses the kept copies.
    """
    global _weights_are_fixed
    before, _weights_are_fixed = _weights_are_fixed, True
    try:
        yield
    finally:
        _weights_are_fixed = before


def _refresh(kept: _Kept | None, parameter: Tensor, view: Tensor, dtype: torch.dtype) -> _Kept:
    rows = (torch.view_as_real(parameter) if parameter.is_complex() else parameter).flatten(0, 1).flatten(1)
    if kept and torch.equal(rows @ kept.probe, kept.fingerprint):
        return kept
    probe = torch.linspace(1, 2, rows.shape[1], dtype=rows.dtype, device=rows.device).sqrt()
    arranged = _copy(view, dtype)
    if arranged.is_cuda:
        torch._dynamo.mark_static_address(arranged)  # Or a CUDA graph would copy it at every replay.
    return _Kept(arranged, probe, rows @ probe)


def _copy(view: Tensor, dtype: torch.dtype) -> Tensor:
    return view.to(dtype, memory_format=torch.contiguous_format, copy=True)


def _kind(tensor: Tensor, dtype: torch.dtype) -> tuple[torch.Size, torch.device, torch.dtype]:
    return tensor.shape, tensor.device, dtype

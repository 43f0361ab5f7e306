"""Spectral weights in the layout that a matrix product needs, copied only when they have changed."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sci_reroute.fast.torch_private import in_function_transform, keep_address, writes_to


class _Promise(threading.local):
    def __init__(self) -> None:
        self.fixed = False  # torch 2.11 would compile a default on the class into every graph.
        self.shared: dict[Hashable, tuple[Tensor, Sequence[Tensor]]] | None = None


_promise = _Promise()


class _Kept(NamedTuple):
    key: Hashable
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

    def __call__(
        self, parameter: Tensor, arrange: Callable[..., Tensor], dtype: torch.dtype, *arguments: Hashable
    ) -> Tensor:
        """The view `arrange(parameter, *arguments)` copied into a (group, in, 2 x out) tensor.

        The view is (*groups, channel in, 2, channel out), with real and imaginary parts along the 2.
        """
        key = parameter.shape, parameter.device, dtype, arguments
        traced = torch.compiler.is_compiling() or (
            parameter.is_cuda and torch.cuda.is_current_stream_capturing()
        )
        kept = None
        if not torch.is_grad_enabled() and isinstance(parameter, nn.Parameter):
            kept = self._kept if self._kept and self._kept.key == key else None
            if traced:
                kept = kept if _promise.fixed else None
            elif not (kept and (_promise.fixed or _is_current(kept, parameter))):
                kept = _keep(key, parameter, _copy(arrange(parameter, *arguments), dtype))
        if not traced:
            self._kept = kept
        if kept:
            return kept.arranged
        return shared(lambda: _copy(arrange(parameter, *arguments), dtype), [parameter], key)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that no weight has changed since the last eager call outside this block.

    Eager code then skips its check, and compiled code, which cannot check, uses the kept copies.
    """
    before, _promise.fixed = _promise.fixed, True
    try:
        with shared_weights():
            yield
    finally:
        _promise.fixed = before


@contextmanager
def shared_weights() -> Iterator[None]:
    """Let the steps of a rollout share each copy of their weights. Its gradient then goes back once too."""
    before, _promise.shared = _promise.shared, {}
    try:
        yield
    finally:
        _promise.shared = before


def shared(copy: Callable[[], Tensor], parameters: Sequence[Tensor], kind: Hashable = None) -> Tensor:
    """`copy()`, which depends on `parameters` and `kind` alone, made once within `shared_weights`."""
    if (
        torch.compiler.is_compiling()
        or _promise.shared is None
        or (_promise.fixed and parameters[0].is_cuda)  # A step's CUDA graph would outlive the copy.
        or in_function_transform()
        or not all(isinstance(each, nn.Parameter) and not each.is_inference() for each in parameters)
    ):
        return copy()
    key = kind, torch.is_grad_enabled(), *((id(each), writes_to(each)) for each in parameters)
    if key not in _promise.shared:
        _promise.shared[key] = copy(), parameters  # Held, so that no other tensor gets their ids.
    return _promise.shared[key][0]


def _keep(key: Hashable, parameter: Tensor, arranged: Tensor) -> _Kept:
    rows = _rows(parameter)
    probe = torch.linspace(1, 2, rows.shape[1], dtype=rows.dtype, device=rows.device).sqrt()
    if arranged.is_cuda:
        keep_address(arranged)
    return _Kept(key, arranged, probe, rows @ probe)


def _is_current(kept: _Kept, parameter: Tensor) -> bool:
    rows = _rows(parameter)
    return rows.dtype == kept.probe.dtype and torch.equal(rows @ kept.probe, kept.fingerprint)


def _rows(parameter: Tensor) -> Tensor:
    real = torch.view_as_real(parameter) if parameter.is_complex() else parameter
    return real.reshape(real.shape[0] * real.shape[1], -1)


def _copy(view: Tensor, dtype: torch.dtype) -> Tensor:
    copy = view.to(dtype, memory_format=torch.contiguous_format, copy=True)
    return copy.view(-1, view.shape[-3], 2 * view.shape[-1])

"""Tensors nested in dicts, tuples and lists, as a step takes them. torch's pytrees cost more than a step."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor


def map_tensors(change: Callable[[Tensor], Any], nest: Any) -> Any:
    """Dicts are sorted, so that their order never makes a new graph."""
    if isinstance(nest, dict):
        return {key: map_tensors(change, nest[key]) for key in sorted(nest)}
    if isinstance(nest, tuple | list):
        items = [map_tensors(change, item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)  # A named tuple is made by `_make`.
    return change(nest) if isinstance(nest, Tensor) else nest


def tensors_of(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, nest)
    return found


def kind_of(nest: Any) -> Hashable:
    """All but the values in the tensors. One graph serves arguments of one kind."""
    if isinstance(nest, dict):
        return tuple((key, kind_of(nest[key])) for key in sorted(nest))
    if isinstance(nest, tuple):
        return tuple(map(kind_of, nest))
    return (nest.shape, nest.dtype) if isinstance(nest, Tensor) else nest

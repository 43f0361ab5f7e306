"""Fields: named tensors in physical units, each `(batch, *space)` with size 1 where it does not vary."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sci_reroute.errors import ReRouteError

Fields = dict[str, Tensor]

_derived: ContextVar[dict[Hashable, Any] | None] = ContextVar("derived from constants", default=None)


def lagged(name: str, lag: int) -> str:
    """The key of an input `lag` steps ago."""
    return f"{name}[t-{lag}]" if lag else name


def past_of(name: str) -> str:
    """The key of an input's earlier values as one tensor `(batch, step, *space)`, the oldest first."""
    return f"{name}[past]"


def mask_of(name: str) -> str:
    """The key of a field that is 1 in the cells where a state is never known."""
    return f"{name}[mask]"


def fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def constant(value: Any, what: str) -> Tensor:
    """A user's number or array as a finite float64 tensor of its own."""
    try:
        array = np.array(value.detach().cpu().numpy() if isinstance(value, Tensor) else value, dtype=float)
    except (TypeError, ValueError):
        raise ReRouteError(f"Expected {what} to be a number or an array, found {value!r}.") from None
    if not np.isfinite(array).all():
        raise ReRouteError(f"Expected {what} to be finite, found {value!r}.")
    return torch.from_numpy(array)


class Constants(nn.Module):
    """Named constants that move and are saved with a model. The names may be any text.

    Attributes:
        labelled: for each that was `given` as a DataArray, that array with the values that are used. The data
            layer puts these on the data's axes.
    """

    def __init__(self, values: dict[str, Tensor], given: Any = None) -> None:
        super().__init__()
        self.labelled = {
            name: given[name].copy(data=value.numpy().copy())
            for name, value in values.items()
            if isinstance(given, Mapping)
            and getattr(given.get(name), "dims", None)
            and given[name].shape == value.shape
        }
        self.keys = {name: str(index) for index, name in enumerate(values)}
        for name, value in values.items():
            self.register_buffer(self.keys[name], value)

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, self.keys[name])

    def filling(self, name: str, like: Tensor) -> Tensor:
        """A new tensor of the type and shape of `like`, or larger where the constant varies and it does not."""
        key = self, name, like.shape, like.dtype, like.device
        return derived(key, lambda: torch.zeros_like(like) + self[name].to(like)).clone()

    def __setitem__(self, name: str, value: Tensor) -> None:
        self.labelled.pop(name, None)
        self.put(name, value)

    def put(self, name: str, value: Tensor) -> None:
        """The same constant, laid out in another way."""
        setattr(self, self.keys[name], value.to(self[name].device))
        if kept := _derived.get():
            kept.clear()


@contextmanager
def fixed_constants() -> Iterator[None]:
    """For one job, in which no constant is changed in place: `derived` then works each thing out once."""
    token = _derived.set({})
    try:
        yield
    finally:
        _derived.reset(token)


def derived[T](key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, which depends on `key` and on `Constants` alone."""
    if torch.compiler.is_compiling() or (kept := _derived.get()) is None:
        return make()
    if key not in kept:
        kept[key] = make()
    return kept[key]

"""Limits that an emulator's outputs keep, such as a concentration's zero."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from torch import Tensor

from sci_reroute.errors import ReRouteError

Bounds = Mapping[str, tuple[float | None, float | None]]


def clip(values: Tensor, low: float | None, high: float | None) -> Tensor:
    """The gradient passes straight through, so that training can lead a prediction back inside."""
    clipped = values.detach().clamp(low, high)
    return clipped + (values - values.detach()) if values.requires_grad else clipped


def checked_bounds(bounds: Any, outputs: Sequence[str]) -> dict[str, tuple[float | None, float | None]]:
    if not isinstance(bounds, Mapping):
        raise ReRouteError(f"Expected bounds to be a dict from output to (low, high), found {bounds!r:.80}.")
    checked = {}
    for name, ends in bounds.items():
        if name not in outputs:
            raise ReRouteError(f"bounds names {name!r}. Expected one of the outputs {list(outputs)}.")
        given = (
            [end for end in ends if end is not None] if isinstance(ends, Sequence) and len(ends) == 2 else []
        )
        numbers = given and all(isinstance(end, Real) and end == end for end in given)
        if not numbers or given != sorted(set(given)):
            raise ReRouteError(
                f"Expected the bounds of {name!r} to be (low, high), with None for no limit, found {ends!r:.80}."
            )
        low, high = (None if end is None else float(end) for end in ends)
        checked[name] = low, high
    return checked

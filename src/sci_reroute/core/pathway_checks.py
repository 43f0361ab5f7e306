"""What a pathway must satisfy before it is used."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from sci_reroute.core.fields import Fields, fits
from sci_reroute.core.pathways import BuiltIn, Pathway
from sci_reroute.errors import ReRouteError


@torch.no_grad()
def check_pathway(
    pathway: Pathway,
    fields: Fields,
    reference: Fields,
    pin: Callable[[Fields, Fields], Fields],
    allowed: Sequence[str],
    state: Sequence[str],
) -> None:
    """The increments must name `allowed` variables, fit the state, be finite and vanish at the reference."""
    if isinstance(pathway, BuiltIn):
        pathway.check(fields)
    actual = _call(pathway, fields, reference)
    some_input = next(iter(fields.values()))
    for name, increment in actual.items():
        if name not in allowed:
            raise ReRouteError(
                f"The pathway changes {name!r}. With this entry, expected any of {list(allowed)}."
            )
        target = fields[name].shape if name in state else (len(some_input), *increment.shape[1:])
        if increment.dim() != some_input.dim() or not fits(increment.shape, target):
            expected = tuple(target) if name in state else f"(batch, *space) on {some_input.dim()} axes"
            raise ReRouteError(
                f"Expected the pathway's increment to {name!r} to have the shape {expected}, or size 1 on "
                f"some of those axes, found {tuple(increment.shape)}."
            )
        if not increment.isfinite().all():
            raise ReRouteError(
                f"Expected the pathway's increment to {name!r} to be finite, found NaN or inf."
            )

    # Rounding is allowed for, relative to the field and to the increment away from the reference.
    nearby = _call(pathway, pin(fields, {name: 1.1 * value for name, value in reference.items()}), reference)
    for name, increment in _call(pathway, pin(fields, reference), reference).items():
        rounding = 1e-5 * _size(actual.get(name))
        rounding += torch.finfo(some_input.dtype).eps * (
            100 * _size(nearby.get(name)) + 4 * _size(fields.get(name))
        )
        largest = increment.abs().max().item()
        if not largest <= rounding:
            raise ReRouteError(
                f"Expected the pathway to be zero at the reference, found an increment of {largest:g} to "
                f"{name!r}. Write it as a difference: effect(actual) - effect(reference)."
            )


def _call(pathway: Pathway, fields: Fields, reference: Fields) -> Fields:
    try:
        increments = pathway(dict(fields), dict(reference))
    except KeyError as missing:
        raise ReRouteError(
            f"The pathway asked for {missing}, but the fields are {list(fields)} "
            f"and the reference has {list(reference)}."
        ) from missing
    if not isinstance(increments, Mapping) or not all(isinstance(x, Tensor) for x in increments.values()):
        raise ReRouteError(f"Expected the pathway to return a dict of tensors, found {increments!r:.80}.")
    return dict(increments)


def _size(tensor: Tensor | None) -> float:
    return 0.0 if tensor is None else tensor.nan_to_num(0, 0, 0).abs().max().item()

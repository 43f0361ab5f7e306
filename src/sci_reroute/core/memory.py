"""A recurrent module's memory, kept in the carry so that it is tiled, copied and resumed with the rest."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from sci_reroute.core.fields import Fields, lagged, past_of
from sci_reroute.core.nests import map_tensors, tensors_of
from sci_reroute.errors import ReRouteError

# The field that says how many measured steps lie before each row's first.
AGE = "[steps of warm-up]"
# With no warm-up of its own, a training window is led into by this many steps, or by its run so far.
BURN_IN = 24

Module = Callable[[Fields, Any], Any]


class Memory:
    """The carry holds the tensors, as "memory 0", "memory 1"..., and this holds how they are nested.

    Attributes:
        steps: the most measured steps that are fed to the module before a first step.
    """

    def __init__(self, inputs: Sequence[str], history: int, warm_up: int) -> None:
        self.inputs, self.history, self.steps = inputs, history, warm_up or BURN_IN
        self._nesting: Any = None

    def step(self, module: Module, now: Fields, fields: Fields, carry: Fields) -> Any:
        """The outputs for the inputs `now`. A first step is warmed up on the past in `fields`, if it has any."""
        if _key(0) in carry:
            outputs, memory = _call(module, now, self._nested([carry[key] for key in self._keys()]))
        elif AGE in fields:
            outputs, memory = self._warm_up(module, now, fields)
        else:
            outputs, memory = _call(module, now, None)
        self._nesting = map_tensors(lambda tensor: tensor.new_empty(0, device="cpu"), memory)
        carry.update(zip(self._keys(), tensors_of(memory), strict=True))
        return outputs

    def _warm_up(self, module: Module, now: Fields, fields: Fields) -> tuple[Any, Any]:
        """Each row's memory starts as None, as many steps back as its age."""
        ages = set(fields[AGE].int().tolist())
        result: Any = None
        for back in range(max(ages), -1, -1):
            given = now if back == 0 else self._inputs_at(back, fields)
            going_on = None if result is None else _call(module, given, result[1])
            result = _call(module, given, None) if back in ages else going_on
            if back in ages and going_on is not None:
                result = _chosen(fields[AGE] == back, result, going_on)
        return result

    def _inputs_at(self, back: int, fields: Fields) -> Fields:
        lags = range(self.history)
        return {
            lagged(name, lag): fields[past_of(name)][:, -back - lag] for name in self.inputs for lag in lags
        }

    def _keys(self) -> list[str]:
        return [_key(index) for index, _ in enumerate(tensors_of(self._nesting))]

    def _nested(self, tensors: list[Tensor]) -> Any:
        indices = count()
        return map_tensors(lambda _: tensors[next(indices)], self._nesting)


def _call(module: Module, fields: Fields, memory: Any) -> tuple[Any, Any]:
    result = module(fields, memory)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ReRouteError(
            f"Expected a recurrent module to return (outputs, memory), found {type(result).__name__}."
        )
    rows = next(iter(fields.values())).shape[0]
    if wrong := [tuple(tensor.shape) for tensor in tensors_of(result[1]) if tensor.shape[:1] != (rows,)]:
        raise ReRouteError(
            f"Expected the batch, of {rows}, to be the first axis of all memory, found the shape {wrong[0]}. "
            "torch's GRU and LSTM put the layers first, so transpose their state."
        )
    return result


def _chosen(rows: Tensor, one: Any, other: Any) -> Any:
    """The nest `one` in these rows, and `other` in the rest."""
    others = iter(tensors_of(other))
    return map_tensors(lambda x: torch.where(rows.view(-1, *[1] * (x.dim() - 1)), x, next(others)), one)


def _key(index: int) -> str:
    return f"memory {index}"

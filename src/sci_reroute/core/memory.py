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
        ages = fields[AGE].long()
        youngest, oldest = int(ages.min()), int(ages.max())
        firsts = self._inputs_at(oldest, now, fields)
        for age in set(ages.tolist()) - {oldest}:
            firsts = _chosen(ages == age, self._inputs_at(age, now, fields), firsts)
        result = begun = _call(module, firsts, None)
        for back in reversed(range(oldest)):
            result = _call(module, self._inputs_at(back, now, fields), result[1])
            result = result if back < youngest else _chosen(ages > back, result, begun)
        return result

    def _inputs_at(self, back: int, now: Fields, fields: Fields) -> Fields:
        return {
            lagged(name, lag): fields[past_of(name)][:, -back - lag] if back else now[lagged(name, lag)]
            for name in self.inputs
            for lag in range(self.history)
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

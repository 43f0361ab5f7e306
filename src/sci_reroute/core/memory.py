"""A recurrent module's memory, kept in the carry so that it is tiled, copied and resumed with the rest."""

from collections.abc import Callable
from itertools import count
from typing import Any

from sci_reroute.core.fields import Fields
from sci_reroute.core.nests import map_tensors, tensors_of
from sci_reroute.errors import ReRouteError


class Memory:
    """The carry holds the tensors, as "memory 0", "memory 1"..., and this holds how they are nested."""

    def __init__(self) -> None:
        self._nesting: Any = None

    def step(self, module: Callable[[Fields, Any], Any], fields: Fields, carry: Fields) -> Any:
        result = module(fields, self._recall(carry) if _key(0) in carry else None)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ReRouteError(
                f"Expected a recurrent module to return (outputs, memory), found {type(result).__name__}."
            )
        outputs, memory = result
        carry.update({_key(index): tensor for index, tensor in enumerate(tensors_of(memory))})
        self._nesting = map_tensors(lambda tensor: tensor.new_empty(0, device="cpu"), memory)
        return outputs

    def _recall(self, carry: Fields) -> Any:
        indices = count()
        return map_tensors(lambda _: carry[_key(next(indices))], self._nesting)


def _key(index: int) -> str:
    return f"memory {index}"

"""`delay` and `smooth`, on series `(batch, time, *space)` that were steady before they began."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sci_reroute.errors import ReRouteError

MOST_PAST = 10_000


def delay(x: Tensor, steps: Tensor) -> Tensor:
    """y[t] = x[t - n], linear between whole steps."""
    if x.dim() < 2:
        return x
    whole = steps.detach().floor()
    later = torch.arange(x.shape[1], device=x.device) - whole.long()
    return torch.lerp(x[:, later.clamp(min=0)], x[:, (later - 1).clamp(min=0)], steps - whole)


def smooth(x: Tensor, steps: Tensor) -> Tensor:
    """y[t] = a y[t - 1] + (1 - a) x[t], where a = exp(-1 / n). The sum is taken by doubling."""
    if x.dim() < 2:
        return x
    kept, first = torch.exp(-1 / steps.clamp(min=1e-3)), x[:, :1]
    y, shift = (1 - kept) * (x - first), 1
    while shift < x.shape[1]:
        y = torch.cat([y[:, :shift], y[:, shift:] + kept * y[:, :-shift]], 1)
        kept, shift = kept * kept, 2 * shift
    return first + y


@dataclass(frozen=True)
class Filter:
    """`span` times n is how far back it reads. Ten time constants leave out 0.005% of a lag's weight."""

    apply: Callable[[Tensor, Tensor], Tensor]
    span: int

    def reach(self, steps: float | None) -> int:
        if steps is None or steps < 0:
            raise ReRouteError(
                f"Expected the n of {self.apply.__name__}(x, n) to be a number of steps, not below zero: written "
                "there, or as a number or a range in `where`."
            )
        return math.ceil(self.span * steps)


FILTERS = {"delay": Filter(delay, 1), "smooth": Filter(smooth, 10)}

"""Whether compiling will earn its wait back.

The answer comes from counts, never from a clock. Compiled code rounds differently, so a resumed job must
get the answer that it got the first time.
"""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sci_reroute.fast.torch_private import is_view, untracked_view


class _Savings(NamedTuple):
    """Seconds that compiled code saves, or for `call` adds."""

    operation: float
    value: float
    call: float


# The CPU's are fitted to `reroute bench speed`. The GPU's are a kernel in a graph and a trip to memory.
SAVINGS = {"cpu": _Savings(4e-6, 1.2e-10, 2e-4), "cuda": _Savings(1e-6, 1.5e-12, 2e-4)}
WAIT_SECONDS = 15.0
KERNEL_WAIT_SECONDS = 0.5  # To load them. Only the first job on a machine waits for their compiler.
WAIT_SECONDS_PER_OPERATION = 0.03
# The backward pass is compiled too.
TRAINING_SAVINGS, TRAINING_WAIT = 3.0, 1.6

log = logging.getLogger("sci_reroute")


@dataclass(frozen=True)
class Job:
    """All of a job, whatever part of it is already done: `calls` steps, each on a batch of `rows`."""

    device: torch.device
    rows: int
    calls: int
    training: bool = False
    chained: bool = False  # Whether gradients flow from one step into the one before.


class Work(TorchFunctionMode):
    """While active, counts the tensor operations on a batch of `rows`, and the values that they write."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows, self.operations, self.values = rows, 0, 0
        self.differentiates = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.differentiates |= func is torch.autograd.grad
        if isinstance(result, Tensor):
            self.operations += 1
            self.values += 0 if is_view(result) or func is untracked_view else result.numel()
        return result

    def pays_to_compile(self, job: Job, own_kernels: bool = False) -> bool:
        """With `own_kernels`, only an FNO's kernels would be compiled."""
        # Training a step that takes gradients needs second derivatives, which compiled code lacks.
        if (savings := SAVINGS.get(job.device.type)) is None or self.differentiates:
            return False
        values = self.values * job.rows / self.rows
        saved = job.calls * (self.operations * savings.operation + values * savings.value - savings.call)
        tracing = WAIT_SECONDS + WAIT_SECONDS_PER_OPERATION * self.operations
        wait = KERNEL_WAIT_SECONDS if own_kernels else tracing * (TRAINING_WAIT if job.training else 1)
        gain = saved / wait * (TRAINING_SAVINGS if job.training else 1)
        log.debug("Compiling should save %.2g times its wait", gain, extra={"gain": gain})
        return gain > 1

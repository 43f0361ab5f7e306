"""Compile a step function, but only for a job that is long enough to earn the wait back."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from sci_reroute.fast.weights import fixed_weights

logger = logging.getLogger(__name__)

TIMED_CALLS = 4
CALLS_WATCHED = 200  # If nothing has paid by then, stop looking at the arguments.
# With gradients, the backward pass that follows a call is compiled and gains too.
COMPILE_SECONDS = {"inference": 30.0, "training": 60.0}
WORK_PER_CALL = {"inference": 1, "training": 3}
SHARE_SAVED = {"cpu": 0.25, "cuda": 0.5}


@dataclass
class _Case:
    """The calls whose tensors have the same shapes, which one compiled graph can serve."""

    seconds: list[float] = field(default_factory=list)
    compiled: bool = False


class CompiledWhenItPays:
    """Calls `step`, and switches to `torch.compile` if the first few calls show that it will pay.

    `step` takes and returns tensors, or dicts and tuples of them, and must be safe to call twice.
    `calls` is how many calls the job will make. On a GPU the compiled step runs as a CUDA graph. If
    compiling fails, as it does on a machine with no C++ compiler, the job goes on without it.

    `weights_fixed` promises that no weight changes while this object is in use.
    """

    def __init__(self, step: Callable[..., Any], calls: int, *, weights_fixed: bool = False) -> None:
        self._step = step
        self._calls = calls
        self._weights_fixed = weights_fixed
        self._made = 0
        self._cases: dict[tuple[Any, ...], _Case] = {}
        self._compiled_step: Callable[..., Any] | None = None
        self._failed = False

    @property
    def compiled(self) -> bool:
        """Whether any calls now go to compiled code."""
        return not self._failed and any(case.compiled for case in self._cases.values())

    def __call__(self, *arguments: Any) -> Any:
        self._made += 1
        if self._made > CALLS_WATCHED and not self.compiled:
            with self._promise():
                return self._step(*arguments)
        leaves = tree_leaves(arguments)
        case = self._cases.setdefault((torch.is_grad_enabled(), *map(_describe, leaves)), _Case())
        devices = (leaf.device for leaf in leaves if isinstance(leaf, Tensor) and not leaf.is_cpu)
        device = next(devices, torch.device("cpu"))
        with self._promise():
            if case.compiled and not self._failed:
                return self._run_compiled(arguments, device)
            if len(case.seconds) == TIMED_CALLS:
                return self._step(*arguments)
            start = _clock(device)
            result = self._step(*arguments)
            case.seconds.append(_clock(device) - start)
        # Deciding once, at a fixed call, keeps timing noise from moving the switch and so the last digits.
        case.compiled = len(case.seconds) == TIMED_CALLS and self._pays(min(case.seconds), device)
        return result

    def _promise(self) -> AbstractContextManager[None]:
        # The first call checks the weights that earlier jobs left behind.
        return fixed_weights() if self._weights_fixed and self._made > 1 else nullcontext()

    def _pays(self, seconds: float, device: torch.device) -> bool:
        mode = "training" if torch.is_grad_enabled() else "inference"
        calls_left = (self._calls - self._made) * TIMED_CALLS / self._made  # At this case's rate so far.
        saved = calls_left * seconds * WORK_PER_CALL[mode] * SHARE_SAVED.get(device.type, 0)
        return saved > COMPILE_SECONDS[mode]

    def _run_compiled(self, arguments: tuple[Any, ...], device: torch.device) -> Any:
        on_gpu = device.type == "cuda"
        try:
            if self._compiled_step is None:
                options: dict[str, Any] = {
                    "fallback_random": True,  # The same noise as in eager mode.
                    "triton.cudagraphs": on_gpu,
                    "cpp.enable_floating_point_contract_flag": "fast",  # Fused multiply-adds.
                }
                self._compiled_step = torch.compile(self._step, dynamic=False, options=options)
            result = self._compiled_step(*arguments)
        except Exception as error:
            # A mistake in the step itself is raised by this call, in its own words.
            result = self._step(*arguments)
            self._failed = True
            logger.info("Going on without torch.compile: %s", error)
        # The next replay of a CUDA graph overwrites its outputs.
        return tree_map_only(Tensor, Tensor.clone, result) if on_gpu else result


def _describe(leaf: Any) -> Any:
    """What torch.compile would make a new graph for."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.requires_grad
    return leaf if isinstance(leaf, int | float | str) else type(leaf)


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()

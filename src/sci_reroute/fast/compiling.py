"""Compile what is safe to compile, check it against the original, and go on without it if that fails.

A user's own Python is never compiled. The usual FNO has kernels of its own. Otherwise a step that is library
code throughout is compiled whole, and in any other step only the known networks are.
"""

import logging
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from sci_reroute.core.nests import kind_of, map_tensors, tensors_of
from sci_reroute.fast.estimate import Job, Work
from sci_reroute.fast.products import narrow_products
from sci_reroute.fast.torch_private import compiler_settings, without_function_modes
from sci_reroute.fast.twins import FUSABLE, NARROW, NETWORKS, is_plain, twin, with_children
from sci_reroute.fast.weights import fixed_weights

LIBRARIES = {"torch", "neuralop", "tltorch", "fme", "sci_reroute"}
# Of a tensor's spread. A budget's residual magnifies rounding to 1e-4, and products in fewer bits go further.
TOLERANCE = {"float32": 2e-3, "reduced": 5e-2}
# Just under 1, the backward pass works out norms, activations and rearranged weights again, but no product.
MEMORY_BUDGET = {"cuda": 0.95}

log = logging.getLogger("sci_reroute")


def is_library_code(module: nn.Module) -> bool:
    """Whether no class, function or hook in the module is the user's own."""
    return all(
        is_plain(part, type(part))
        and all(map(is_from_a_library, [type(part), *filter(callable, vars(part).values())]))
        for part in module.modules()
    )


def compile_networks[M: nn.Module](module: M, job: Job) -> M:
    """A module with the same weights, in which the known networks are compiled for this job."""
    if type(module) in NETWORKS and is_library_code(module):
        return cast(M, twin(module, type(module), forward=Compiled(module, module, job)))
    return with_children(module, lambda child: compile_networks(child, job))


def has_own_kernels(module: nn.Module, device: torch.device) -> bool:
    """Whether it holds an FNO that gains more from our kernels for this device than from `torch.compile`."""
    kinds = {"cpu": FUSABLE, "cuda": NARROW}.get(device.type, set())
    return any(type(part) in kinds for part in module.modules())


def with_fused_kernels[M: nn.Module](module: M, job: Job) -> M:
    """A module with the same weights, whose FNO layers use Numba kernels if those work here."""
    began = time.perf_counter()
    log.info("Compiling the layers of an FNO")
    try:
        from sci_reroute.fast.cpu.fno import fuse, rehearse

        _require_close(*rehearse(job.training), TOLERANCE["float32"])
    except Exception as error:  # Numba does not know this CPU, or torch's OpenMP lacks the call.
        _log_failure(error)
        return module
    _log_wait(began)
    return cast(M, fuse(module))


def with_narrow_kernel(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """`function`, with its narrow products in Triton if that works here."""
    try:
        from sci_reroute.fast.narrow import NarrowProduct

        numbers = torch.arange(256.0, device=device).view(1, 16, 16) % 7
        _require_close(
            [NarrowProduct.apply(numbers, numbers, None)], [numbers @ numbers], TOLERANCE["float32"]
        )
    except Exception as error:  # Triton is missing, has no C compiler, or does not know this GPU.
        _log_failure(error)
        return function
    log.info("Compiling the products of an FNO")
    return narrow_products(NarrowProduct.apply)(function)


class CompiledWhenItPays:
    """A network for a training loop that is not ours. It decides before its first call with gradients.

    `calls` is how many of those the whole job makes, however much of it is done. `compile` overrules that.
    """

    def __init__(
        self, network: nn.Module, calls: int, chained: bool = True, compile: bool | None = None
    ) -> None:
        self.network, self.calls, self.chained, self.compile = network, calls, chained, compile

    def as_module(self) -> nn.Module:
        """With the network's parameters and `state_dict` keys."""
        return twin(self.network, type(self.network), forward=self)

    def __call__(self, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
        if self.compile is not False and torch.is_grad_enabled():
            job, work = Job(x.device, len(x), self.calls, True, self.chained), Work(len(x))
            with torch.random.fork_rng([x.device] if x.is_cuda else []), torch.no_grad():
                self.network(x, *others, **keywords)  # It sets up what later calls reuse.
                with fixed_weights(), work:
                    self.network(x, *others, **keywords)
            fusable = x.is_cpu and has_own_kernels(self.network, x.device)
            if self.compile or work.pays_to_compile(job, fusable):
                self.network = (with_fused_kernels if fusable else compile_networks)(self.network, job)
            self.compile = False
        return self.network(x, *others, **keywords)


class Compiled:
    """`function`, which calls `module`, under `torch.compile`.

    Its arguments are tensors, or dicts of them. One graph is made, for the job's batch size and the first
    shapes that come with it. Other calls, such as a training job's validation, go to `fallback`, as do all
    once compiling has failed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        module: nn.Module,
        job: Job,
        fallback: Callable[..., Any] | None = None,
    ) -> None:
        self.function, self.module, self.job = function, module, job
        self.fallback = fallback or function
        self.failed = False
        self._compiled: Callable[..., Any] | None = None
        self._kind: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not (self.failed or keywords) and self._is_usual(arguments):
            # Library code draws no noise, so it need not be seen by whatever gives each sample its own.
            with without_function_modes():
                try:
                    self._compiled = self._compiled or self._compile(arguments)
                    return self._compiled(*map_tensors(self._standardise, arguments))
                except Exception as error:  # A mistake in the step itself is raised again by the fallback.
                    self.failed = True
                    _log_failure(error)
        return self.fallback(*arguments, **keywords)

    def _is_usual(self, arguments: tuple[Any, ...]) -> bool:
        first = next(iter(arguments[0].values())) if isinstance(arguments[0], dict) else arguments[0]
        if len(first) != self.job.rows or torch.is_grad_enabled() != self.job.training:
            return False
        given = [each for each in arguments if isinstance(each, Tensor | dict)]
        kind = len(arguments), kind_of(tuple(given))
        self._kind = self._kind or kind
        return kind == self._kind

    def _standardise(self, tensor: Tensor) -> Tensor:
        """One layout, so that one graph serves the first step, the later ones and a resumed one."""
        copy = tensor.clone(memory_format=torch.contiguous_format)
        return copy.requires_grad_() if self.job.chained and copy.is_floating_point() else copy

    def _compile(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        log.info("Compiling %s", type(self.module).__name__)
        began, device = time.perf_counter(), self.job.device
        options: dict[str, Any] = {
            "fallback_random": True,
            "cpp.enable_floating_point_contract_flag": "fast",  # Fused multiply-adds.
            "cpp.vec_isa_ok": True,  # Trial builds take seconds, and the result is checked anyway.
        }
        half = any(getattr(part, "precision", None) == "half" for part in self.module.modules())
        expected = self._try(self.function, arguments)
        with warnings.catch_warnings(), compiler_settings(MEMORY_BUDGET.get(device.type, 1.0)):
            warnings.simplefilter("ignore")
            compiled = torch.compile(_own(self.function), fullgraph=True, dynamic=False, options=options)
            found = self._try(compiled, arguments)
        _require_close(found, expected, TOLERANCE["reduced" if half or device.type != "cpu" else "float32"])
        _log_wait(began)
        return compiled

    def _try(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Tensor]:
        """The outputs and, in training, gradients. It leaves no trace on the job."""
        device = self.job.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            given = map_tensors(lambda tensor: self._standardise(tensor.detach()), arguments)
            outputs = tensors_of(function(*given))
            results = [output.detach().clone() for output in outputs]
            if self.job.training:
                sources = [
                    each for each in (*self.module.parameters(), *tensors_of(given)) if each.requires_grad
                ]
                total = torch.stack([(output * torch.randn_like(output)).sum() for output in outputs]).sum()
                gradients = torch.autograd.grad(total, sources, materialize_grads=True)
                # Together, since the gradient of a weight that has no effect is all rounding.
                reals = (torch.view_as_real(g.resolve_conj()) if g.is_complex() else g for g in gradients)
                results.append(torch.cat([real.flatten() for real in reals]))
        return results


def _log_failure(error: Exception) -> None:
    log.info("Going on without compiling it: %.500r", error, extra={"failed": True})


def _log_wait(began: float) -> None:
    seconds = time.perf_counter() - began
    log.info("Compiling took %.0f s", seconds, extra={"waited": seconds})


def _own(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch keeps its graphs on the code object. With a copy, no job runs a graph made for another."""

    def call(*arguments: Any) -> Any:
        return function(*arguments)

    return types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)


def _require_close(found: list[Tensor], expected: list[Tensor], tolerance: float) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        rounding = 8 * torch.finfo(theirs.dtype).eps if theirs.is_floating_point() else 0
        ours, theirs = (each.double().nan_to_num(0, 0, 0) for each in (ours, theirs))
        allowed = tolerance * (theirs - theirs.mean()).norm() + rounding * theirs.norm()
        if ours.shape != theirs.shape or (ours - theirs).norm() > allowed:
            raise ArithmeticError("The compiled code gave another result.")


def is_from_a_library(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in LIBRARIES

"""CUDA graphs. A small network's step is hundreds of kernels, each of which is slower to launch than to run."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sci_reroute.core.nests import kind_of, map_tensors, tensors_of
from sci_reroute.fast.torch_private import foreach_copy

# The first calls compile, choose kernels and fill caches. A job of so few calls has nothing to gain, either.
PLAIN_CALLS = 4
MOST_GRAPHS = 4  # Each holds the memory of one call.

log = logging.getLogger("sci_reroute")


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class CudaGraphed:
    """`function`, whose kernels are recorded once for each shape of its arguments and then launched as one.

    It takes tensors on a GPU and plain values, in dicts and tuples, and returns the like. A replay runs none of its
    Python, so nothing else that it reads may change, except tensors in place. A function that waits for the
    GPU, as one that branches on a value must, is simply called.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._recordable = True

    def __call__(self, *arguments: Any) -> Any:
        kind = torch.is_grad_enabled(), kind_of(arguments)
        if kind not in self._graphs and self._recordable and len(self._graphs) < MOST_GRAPHS:
            self._calls[kind] += 1
            if self._calls[kind] == PLAIN_CALLS:
                with _waits() as waits:
                    result = self.function(*arguments)
                if waits:
                    self._give_up(waits[0])
                return result
            if self._calls[kind] > PLAIN_CALLS:
                self._record(kind, arguments)
        if (recorded := self._graphs.get(kind)) is None:
            return self.function(*arguments)
        _copy(recorded.inputs, tensors_of(arguments))
        recorded.graph.replay()
        results = map_tensors(torch.empty_like, recorded.outputs)  # The next replay overwrites its own.
        _copy(tensors_of(results), tensors_of(recorded.outputs))
        return results

    def _record(self, kind: Hashable, arguments: tuple[Any, ...]) -> None:
        # New tensors, so that no cache inside the function can skip work that later inputs need.
        own = map_tensors(Tensor.clone, arguments)
        try:
            with _recording() as graph:
                outputs = self.function(*own)
        except Exception as error:  # A mistake in the function itself is raised again when it is called.
            with suppress(RuntimeError), _recording():  # Only a whole recording frees the random generator.
                torch.zeros(1, device="cuda")
            self._give_up(error)
        else:
            self._graphs[kind] = _Graph(graph, tensors_of(own), outputs)
            log.info("Recorded a CUDA graph", extra={"recorded": True})

    def _give_up(self, reason: object) -> None:
        self._recordable = False
        log.info("Going on without a CUDA graph: %.300s", reason)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        foreach_copy(targets, sources)


@contextmanager
def _recording() -> Iterator[torch.cuda.CUDAGraph]:
    graph = torch.cuda.CUDAGraph()
    # After a failure, torch would stay on its recording stream.
    with (
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, capture_error_mode="thread_local"),
    ):
        yield graph


@contextmanager
def _waits() -> Iterator[list[str]]:
    """Afterwards, the list names each line that waited for the GPU."""
    found: list[str] = []
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode(before)
    waited = [each for each in caught or [] if "called a synchronizing" in str(each.message)]
    found += [f"line {each.lineno} of {each.filename} waits for the GPU" for each in waited]

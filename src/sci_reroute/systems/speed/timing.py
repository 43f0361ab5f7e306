"""Time one side of a row. Each function here runs in a process of its own, so neither side helps the other."""

import logging
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sci_reroute.systems.speed.rows import Row
from sci_reroute.systems.speed.workload import Evidence, Workload

CPU_THREADS = 2


@dataclass
class Timing:
    """Wall-clock seconds of whole calls, without the imports."""

    first_call: float  # Of one step, in a new process.
    one_step_call: float  # The same again, which is nearly all set-up.
    whole_call: float  # Of `count` steps, with any wait for the compiler.
    compiling: float
    count: int
    peak_mib: float
    compiles_from: float | None  # How many steps a job needs to be compiled by default.
    loss: float | None
    evidence: Evidence

    @property
    def each(self) -> float:
        return (self.whole_call - self.compiling - self.one_step_call) / (self.count - 1)

    def job(self, count: int) -> float:
        """The seconds that a job of another length would take, from a cold start."""
        return self.first_call + self.compiling + (count - 1) * self.each


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.waited, self.gain, self.failed = 0.0, 0.0, False

    def emit(self, record: logging.LogRecord) -> None:
        self.waited += getattr(record, "waited", 0)
        self.gain = getattr(record, "gain", self.gain)
        self.failed |= hasattr(record, "failed")


def prepare(row: Row, folder: Path) -> int | None:
    """Write the inputs, and find the peer's best batch size."""
    workload = _start(row, folder)
    workload.write_inputs(row.count)
    if len(workload.peer_batches) == 1:
        return workload.peer_batches[0]
    count = max(2, min(row.count // workload.search_share, 100))
    _time(workload, workload.peer, 1)
    return min(
        workload.peer_batches, key=lambda size: _time(workload, partial(workload.peer, batch=size), count)
    )


def time_peer(row: Row, folder: Path, batch: int | None, strict: bool = False) -> Timing:
    """`strict` forbids a GPU its TF32 products."""
    workload = _start(row, folder)
    torch.backends.cudnn.allow_tf32 = not strict
    call = partial(workload.peer, batch=batch)
    return _measure(row, workload, call, call)


def time_ours(row: Row, folder: Path, precision: str = "default", compiled: bool = False) -> Timing:
    workload = _start(row, folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(
        folder / f"compiler-{precision}"
    )  # Nothing from earlier jobs.
    call = partial(workload.ours, precision=precision)
    return _measure(row, workload, call, partial(call, compile=True) if compiled else call, compiled)


def time_soap(row: Row, folder: Path, peers_loss: float) -> dict[str, Any]:
    """The default optimiser's cost, and its shortest job, of 1/8, 1/4, 1/2 or all the updates, to reach a loss."""
    workload = _start(row, folder)
    call = partial(workload.ours, optimizer="soap")
    _time(workload, call, 1)
    one_step_call = _time(workload, call, 1)
    reached: dict[str, float] = {}
    for count in (row.count // 8, row.count // 4, row.count // 2, row.count):
        if count == row.count or not reached:
            seconds, loss = _time(workload, call, count), workload.loss()
            if not reached and loss is not None and loss <= peers_loss:
                reached = {"updates": count, "seconds": seconds}
    each = (seconds - one_step_call) / (row.count - 1)
    return {"ms_each": 1000 * each, "loss": loss, "to_peers_loss": reached or None}


def _start(row: Row, folder: Path) -> Workload:
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger().addFilter(
        lambda record: record.levelno >= logging.ERROR
    )  # fme's notes on its cluster.
    if row.device == "cpu":
        torch.set_num_threads(min(CPU_THREADS, torch.get_num_threads()))
    return row.workload(folder)


def _measure(
    row: Row,
    workload: Workload,
    short: Callable[[int], None],
    full: Callable[[int], None],
    compiled: bool = False,
) -> Timing:
    log, listener = logging.getLogger("sci_reroute"), _Listener()
    log.addHandler(listener)
    log.setLevel(logging.DEBUG)
    before = _peak_mib(row.device)
    first_call, one_step_call = _time(workload, short, 1), _time(workload, short, 1)
    whole_call = statistics.median(
        _time(workload, full, row.count) for _ in range(1 if compiled else row.repeats)
    )
    if compiled and (listener.failed or not listener.waited):
        raise ChildProcessError("Compiling failed. It needs a C++ compiler, and on a GPU also Triton.")
    peak, threshold = _peak_mib(row.device) - before, row.count / listener.gain if listener.gain > 0 else None
    measured = first_call, one_step_call, whole_call, listener.waited, row.count, peak, threshold
    return Timing(*measured, workload.loss(), workload.collect())


def _time(workload: Workload, call: Callable[[int], None], count: int) -> float:
    workload.reset()
    began = time.perf_counter()
    call(count)
    if workload.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def _peak_mib(device: str) -> float:
    if device == "cuda":
        return torch.cuda.max_memory_reserved() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

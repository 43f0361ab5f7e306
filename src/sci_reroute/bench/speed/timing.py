"""Time one side of a row. Each function here runs in a process of its own, so neither side helps the other."""

import gc
import logging
import os
import resource
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from sci_reroute.bench.speed.rows import Row
from sci_reroute.bench.speed.workload import Evidence, Workload
from sci_reroute.fast.swapping import keep_freed_memory

CPU_THREADS = 2


@dataclass
class Timing:
    """Wall-clock seconds of whole calls, without the imports."""

    startup: float  # What a call in a new process takes beside its steps and the compiler.
    each: float
    whole_call: float  # Of `count` steps, with any wait for the compiler.
    compiling: float
    peak_mib: float
    compiles_from: float | None  # How many steps a job needs to be compiled by default.
    loss: float | None
    evidence: Evidence
    facts: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def typical(turns: "list[Timing]") -> "Timing":
        """The median times, and the rest of the first turn."""
        times = ("startup", "each", "whole_call")
        medians: Any = {name: statistics.median(getattr(turn, name) for turn in turns) for name in times}
        return replace(turns[0], **medians)

    def job(self, count: int) -> float:
        """The seconds that a job of another length would take, from a cold start."""
        return self.startup + self.compiling + count * self.each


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
    count = max(3, min(row.count // workload.search_share, 120))

    def cost(batch: int | None) -> float:
        call = partial(workload.peer, batch=batch)
        if workload.paced:
            _time(workload, call, count)
            return _pace(workload)
        _time(workload, call, 1)
        return _time(workload, call, count)

    return min(workload.peer_batches, key=cost)


def time_peer(row: Row, folder: Path, batch: int | None) -> Timing:
    workload = _start(row, folder)
    call = partial(workload.peer, batch=batch)
    return _measure(row, workload, call, call)


def strict_evidence(row: Row, folder: Path, batch: int | None) -> Evidence:
    """The peer's, on a GPU that is forbidden TF32 and whose inverse FFT means what a CPU's does."""
    workload = _start(row, folder)
    torch.backends.cudnn.allow_tf32 = False
    with mock.patch.object(torch.fft, "irfftn", _irfftn):
        _time(workload, partial(workload.peer, batch=batch), workload.shortest_with_evidence or row.count)
    return workload.collect()


def time_ours(row: Row, folder: Path, precision: str = "default", compiled: bool = False) -> Timing:
    workload = _start(row, folder)
    # Nothing is kept from earlier jobs, but a side's later turns find what its first compiled.
    for cache in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"):
        os.environ[cache] = str(folder / f"compiler-{precision}-{compiled}")
    call = partial(workload.ours, precision=precision)
    return _measure(row, workload, call, partial(call, compile=True) if compiled else call, compiled)


def _start(row: Row, folder: Path) -> Workload:
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger().addFilter(
        lambda record: record.levelno >= logging.ERROR
    )  # fme's notes on its cluster.
    if row.device == "cpu":
        torch.set_num_threads(min(CPU_THREADS, torch.get_num_threads()))
        keep_freed_memory()  # For the peer too, whose speed would otherwise depend on what it freed earlier.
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
    gc.collect()  # Or a pass over all that was imported would fall on one side or the other, by chance.
    before = _peak_mib(row.device)
    if workload.paced:
        whole_call, each = _time(workload, full, row.count), _pace(workload)
        startup = max(0, whole_call - listener.waited - row.count * each)
    else:
        first_call, one_step_call = _time(workload, short, 1), _time(workload, short, 1)
        whole_call = _time(workload, full, row.count)
        each = (whole_call - listener.waited - one_step_call) / (row.count - 1)
        startup = max(0, first_call - each)
    if compiled and (listener.failed or not listener.waited):
        raise ChildProcessError("Compiling failed. It needs a C++ compiler, and on a GPU also Triton.")
    peak, threshold = _peak_mib(row.device) - before, row.count / listener.gain if listener.gain > 0 else None
    measured = startup, each, whole_call, listener.waited, peak, threshold
    return Timing(*measured, workload.loss(), workload.collect(), workload.facts)


def _time(workload: Workload, call: Callable[[int], None], count: int) -> float:
    workload.reset()
    workload.expect(count)
    began = workload.clock()
    call(count)
    return workload.clock() - began


def _pace(workload: Workload) -> float:
    return float(np.ptp(workload.marks) / np.ptp(workload.marked))


def _irfftn(waves: torch.Tensor, s: list[int], dim: list[int], norm: str) -> torch.Tensor:
    """At some sizes cuFFT lets the imaginary part of wavenumber 0 through, as stripes."""
    waves = torch.fft.ifftn(waves, s[:-1], dim[:-1], norm)
    return torch.fft.irfft(torch.cat([waves[..., :1].real + 0j, waves[..., 1:]], -1), s[-1], norm=norm)


def _peak_mib(device: str) -> float:
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

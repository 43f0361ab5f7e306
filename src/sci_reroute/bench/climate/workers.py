"""Processes that share the cores. Neither the GCM nor a small network gains much from a second thread."""

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

log = logging.getLogger("sci_reroute")


def pool(workers: int) -> ProcessPoolExecutor:
    """Spawned, since neither JAX nor CUDA survives a fork."""
    threads = max(1, torch.get_num_threads() // workers)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (threads, log.level))


def report_progress(level: int = logging.INFO) -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(level)
    log.propagate = False


def _start(threads: int, level: int) -> None:
    torch.set_num_threads(threads)
    report_progress(level)

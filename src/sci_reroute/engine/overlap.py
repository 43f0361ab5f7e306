"""Keep a GPU busy while the host reads and writes.

A GPU only queues its work, so no thread is needed, and netCDF's library would not survive one.
"""

from collections.abc import Iterator

import torch
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, since any other copy would wait for all that is queued."""
    if device.type != "cuda":
        return values.to(device)
    return values.contiguous().pin_memory().to(device, non_blocking=True)


def download(values: Tensor) -> Tensor:
    """Into pinned memory, which torch reuses. Fresh pages would take longer than the GPU's own work."""
    if not values.is_cuda:
        return values.cpu()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)


def overlapped[T](results: Iterator[T], device: torch.device) -> Iterator[T]:
    """The same results. On a GPU, each is handed over only once the next one is queued."""
    return one_ahead(results, device) if device.type == "cuda" else results


def one_ahead[T](results: Iterator[T], device: torch.device) -> Iterator[T]:
    """Results are computed on a stream of their own, so whoever takes one need not wait for the next."""
    streams = torch.get_device_module(device)
    taking, making = streams.current_stream(device), streams.Stream()
    queued: list[T] = []
    try:
        while True:
            # Before `making` reuses the memory of an earlier result, its taker must be done with it.
            making.wait_stream(taking)
            taking.wait_stream(making)  # For the queued result, and not for the one that follows.
            try:
                with streams.stream(making):
                    following = next(results)
            except Exception as error:  # Such as a file that cannot be read. What came before it stands.
                yield from queued
                if isinstance(error, StopIteration):
                    return
                raise
            yield from queued
            queued = [following]
    finally:
        taking.wait_stream(making)

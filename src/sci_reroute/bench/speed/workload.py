"""What the benchmark needs from a piece of work, and what it compares between the two sides."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from sci_reroute.engine.tensor_files import as_real

Evidence = dict[str, np.ndarray]


class Workload:
    """One job, as the peer runs it and as ReRoute does, on the same weights and inputs.

    `count` is a number of steps or of updates. Only `peer` and `ours` are timed. What `collect` then
    finds must agree.
    """

    peer_batches: tuple[int | None, ...] = (None,)  # The peer gets the best of these.
    search_share = 12  # Each is tried on this many times fewer steps.
    shortest_with_evidence: int | None = None  # A count that gives the same evidence as any other.
    paced = False  # Whether it calls `tick`. Then one call is enough, however long its set-up takes.

    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = folder, device
        self.evidence: Evidence = {}
        self.facts: dict[str, Any] = {}  # For the results.
        self.expect(0)

    def expect(self, count: int) -> None:
        self.ticks, self.marked, self.marks = 0, (count // 3, count), list[float]()

    def tick(self, *_: Any) -> None:
        """Count a step, and read the clock a third of the way through the call and at its end."""
        self.ticks += 1
        if self.ticks in self.marked:
            self.marks.append(self.clock())

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def write_inputs(self, count: int) -> None:
        """Files that both sides read. This runs once, in a process of its own."""

    def reset(self) -> None:
        """Go back to the starting weights."""

    def peer(self, count: int, batch: int | None = None) -> None:
        raise NotImplementedError

    def ours(self, count: int, **options: Any) -> None:
        raise NotImplementedError

    def collect(self) -> Evidence:
        """The evidence of the latest call. It is not timed."""
        return dict(self.evidence)

    def loss(self) -> float | None:
        """After training, the loss on held-out data."""
        return None


def watch_first_gradients(net: nn.Module, evidence: Evidence) -> None:
    """Keep the gradients of the first update, whoever computes it and in however many pieces."""
    parameters = list(net.parameters())
    smallest = min(parameters, key=torch.numel)
    start, latest = smallest.detach().clone(), {}

    def keep(parameter: torch.Tensor) -> None:
        if torch.equal(smallest, start) and parameter.grad is not None:
            latest[parameter] = as_real(parameter.grad).flatten().cpu().numpy().copy()
            return
        evidence["gradients"] = np.concatenate([latest[each] for each in parameters])
        for handle in handles:
            handle.remove()

    handles = [parameter.register_post_accumulate_grad_hook(keep) for parameter in parameters]


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = found.astype(float).ravel(), expected.astype(float).ravel()
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

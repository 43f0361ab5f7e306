"""Noise that belongs to a sample, whatever batch it is in.

An emulator draws from torch's global generator. Each sample behaves as if it ran alone, just after that
generator was seeded with the sample's own seed. `SampleNoise` gets the same numbers for a whole batch.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.overrides import TorchFunctionMode

# For each random function: what makes its result, unfilled, and what fills that in place.
_DRAWS: dict[Callable[..., Tensor], tuple[Callable[..., Tensor] | None, Callable[..., Tensor]]] = {
    torch.randn: (torch.empty, Tensor.normal_),
    torch.rand: (torch.empty, Tensor.uniform_),
    torch.randn_like: (torch.empty_like, Tensor.normal_),
    torch.rand_like: (torch.empty_like, Tensor.uniform_),
    Tensor.normal_: (None, Tensor.normal_),
    Tensor.uniform_: (None, Tensor.uniform_),
}


def mix(*parts: ArrayLike) -> np.ndarray:
    """One well-scattered seed from several whole numbers, broadcast together (SplitMix64)."""
    state = np.zeros(1, dtype=np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def label_numbers(labels: np.ndarray) -> np.ndarray:
    """A number for each trajectory's label, so that selecting trajectories keeps their noise."""
    if labels.dtype.kind in "iu":
        return labels.astype(np.uint64)
    digests = b"".join(hashlib.sha256(str(label).encode()).digest()[:8] for label in labels)
    return np.frombuffer(digests, dtype="<u8")


def global_generators(device: torch.device) -> list[torch.Generator]:
    on_gpu = [torch.cuda.default_generators[device.index or 0]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


class SampleNoise(TorchFunctionMode):
    """While active, a draw whose first axis is the batch takes each row from that row's own generator."""

    def __init__(self, seeds: np.ndarray) -> None:
        super().__init__()
        self.rows = len(seeds)
        self.seeds, owners = np.unique(seeds, return_inverse=True)  # The arms share theirs.
        self.owners = torch.from_numpy(owners)
        self.generators: dict[torch.device, list[torch.Generator]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DRAWS or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        allocate, fill = _DRAWS[func]
        options = {key: value for key, value in kwargs.items() if key != "generator"}
        result = allocate(*args, **options) if allocate else args[0]
        if result.shape[:1] != (self.rows,):
            return func(*args, **kwargs)
        if result.device not in self.generators:
            made = [torch.Generator(result.device).manual_seed(seed) for seed in self.seeds.tolist()]
            self.generators[result.device] = made
        drawn = result.new_empty(len(self.seeds), *result.shape[1:])
        parameters, options = ((), {}) if allocate else (args[1:], options)
        for row, generator in zip(drawn, self.generators[result.device], strict=True):
            fill(row, *parameters, **options, generator=generator)
        return result.copy_(drawn[self.owners])

"""float32 products by oneDNN. torch gives them to MKL, which leaves the AVX-512 of AMD's processors unused.

torch's one way to choose oneDNN is to allow it bfloat16. oneDNN takes that up only where there is AMX.
Elsewhere it multiplies in float32, two to three times as fast as MKL.
"""

import threading
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sci_reroute.fast.torch_private import has_amx, has_avx512_bfloat16, untracked_view

LEAST_MULTIPLICATIONS = 2**21  # oneDNN takes 10 microseconds to start.
HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and has_avx512_bfloat16()

_backend: Any = torch.backends.mkldnn
MAY_TAKE_FLOAT32 = HAS_BFLOAT16 and hasattr(_backend, "matmul") and not has_amx()


class _Switch:
    """torch's setting is global, so it stays on until the last thread has left."""

    def __init__(self) -> None:
        self.lock, self.inside, self.before = threading.Lock(), 0, "none"

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before, _backend.matmul.fp32_precision = _backend.matmul.fp32_precision, "bf16"
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                _backend.matmul.fp32_precision = self.before


_switch = _Switch()


def bmm(a: Tensor, b: Tensor) -> Tensor:
    a, b = _dense(a), _dense(b)
    with _switch if _keeps_every_bit() else nullcontext():
        if len(a) > 1:
            return torch.bmm(a, b)
        # Of a batch of one, torch would copy a transposed factor.
        return untracked_view(torch.mm(a[0], b[0]), (1, a.shape[1], b.shape[2]))


def _dense(factor: Tensor) -> Tensor:
    """Without gaps, and still transposed if it was. torch would copy it element by element."""
    return factor if factor.stride(2) == 1 or not factor.stride(0) else factor.mT.contiguous().mT


def addmm_(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    with _switch if _keeps_every_bit() else nullcontext():
        return total.addmm_(a, b)


@cache
def _keeps_every_bit() -> bool:
    """Not asked on import, since the threads that a product starts do not survive a fork."""
    numbers = torch.full((128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    with _switch:
        return torch.equal(numbers @ torch.eye(128).to(numbers), numbers)

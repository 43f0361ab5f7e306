"""float32 products by oneDNN. torch gives them to MKL, which leaves the AVX-512 of AMD's processors unused.

torch's one way to choose oneDNN is to allow it bfloat16. oneDNN takes that up only where there is AMX.
Elsewhere it multiplies in float32, two to three times as fast as MKL.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from sci_reroute.fast.torch_private import has_amx, has_avx512_bfloat16, untracked_view

LEAST_MULTIPLICATIONS = 2**21  # oneDNN takes 10 microseconds to start.
HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and has_avx512_bfloat16()

_backend: Any = torch.backends.mkldnn
_lock = threading.RLock()  # The switch is global.


@contextmanager
def _chosen() -> Iterator[None]:
    with _lock:
        before, _backend.matmul.fp32_precision = _backend.matmul.fp32_precision, "bf16"
        try:
            yield
        finally:
            _backend.matmul.fp32_precision = before


def bmm(a: Tensor, b: Tensor) -> Tensor:
    with _chosen():
        if len(a) > 1:
            return torch.bmm(a, b)
        # Of a batch of one, torch would copy a transposed factor.
        return untracked_view(torch.mm(a[0], b[0]), (1, a.shape[1], b.shape[2]))


def _keeps_every_bit() -> bool:
    numbers = torch.full((1, 128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    return torch.equal(bmm(numbers, torch.eye(128).to(numbers)[None]), numbers)


TAKES_FLOAT32 = HAS_BFLOAT16 and hasattr(_backend, "matmul") and not has_amx() and _keeps_every_bit()

"""Data-parallel training under `torchrun`: every rank takes a share of each batch."""

import atexit
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from sci_reroute.engine.tensor_files import as_real


class Ranks:
    """This process among those that `torchrun` started. Alone, every method does nothing."""

    def __init__(self) -> None:
        self.device: torch.device | None = None
        launched = dist.is_available() and dist.is_torchelastic_launched()
        if launched and torch.cuda.is_available():
            self.device = torch.device("cuda", dist.get_node_local_rank(0))
            torch.cuda.set_device(self.device)
        if launched and not dist.is_initialized():
            dist.init_process_group("gloo" if self.device is None else "cpu:gloo,cuda:nccl")
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        together = dist.is_available() and dist.is_initialized()
        self.count = dist.get_world_size() if together else 1
        self.index = dist.get_rank() if together else 0
        self._waiting_room = _patient_group(dist.group.WORLD) if self.count > 1 else None

    @property
    def leading(self) -> bool:
        return self.index == 0

    def share(self, items: Tensor) -> Tensor:
        return items[self.index :: self.count]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one message.

        Complex gradients travel as pairs of reals. DistributedDataParallel is not used, since it has been
        reported to drop their imaginary parts (pytorch#158753).
        """
        if self.count > 1:
            reals = [as_real(tensor) for tensor in tensors]
            flat = torch.cat([real.reshape(-1) for real in reals])
            dist.all_reduce(flat)
            for real, total in zip(reals, flat.split([real.numel() for real in reals]), strict=True):
                real.copy_(total.view(real.shape))

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by the leading rank's."""
        if self.count > 1:
            for tensor in tensors:
                leaders = as_real(tensor.detach()).contiguous()
                dist.broadcast(leaders, 0)
                as_real(tensor.detach()).copy_(leaders)

    def broadcast_object(self, value: Any) -> Any:
        """The leading rank's value."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def barrier(self) -> None:
        if self.count > 1:
            dist.barrier(self._waiting_room)


@lru_cache(maxsize=1)
def _patient_group(world: Any) -> Any:
    """Unequal shares of a long run can keep a rank waiting far beyond torch's usual half hour.

    The group is on the CPU, whatever backend `world` has, so waiting holds no GPU.
    """
    return dist.new_group(backend="gloo", timeout=timedelta(days=30))

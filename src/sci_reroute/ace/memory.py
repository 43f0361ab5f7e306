"""How much memory a fine-tune needs, and the settings that make it fit its device."""

import math
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sci_reroute.ace.emulator import ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Precision, accelerate
from sci_reroute.fast.twins import twin, with_children

USABLE_SHARE = 0.92  # The rest is for the allocator's gaps and the libraries.
WEIGHT_COPIES = 5  # The weights, their gradients, Adam's two moments and the moving average.
SOAP_COPIES = 2  # The rotated gradient and step.
HOLD_COPIES = 2  # The network as it was, and its faster layout.
# For each row and step: the data, and what the correctors and the loss keep, in maps for each output.
MAPS_PER_OUTPUT = 12
BACKWARD_ROOM = 1.35  # A block's backward pass needs this many times what its forward pass kept.
MOST_FIELDS_PER_BLOCK = 40  # Twice what either SFNO keeps.


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        windows: in each rank's share of a batch.
        recompute: each block runs again in the backward pass, in place of keeping its activations. That takes
            a third more time, and gives the same gradients.
        detach: no gradient flows from one step of a window to the one before, as in Ai2's training of ACE2S.
        needs: bytes on each device, at most.
    """

    windows: int
    recompute: bool = False
    detach: bool = False
    needs: float = 0

    def __str__(self) -> str:
        means = ["blocks recomputed"] * self.recompute + ["steps detached"] * self.detach
        return ", ".join([f"{self.windows} window{'s' * (self.windows > 1)} a device", *means])


def plan_memory(
    model: Emulator,
    windows: int | None,
    horizon: int,
    gigabytes: float | None = None,
    *,
    ranks: int = 1,
    optimizer: str = "adamw",
    precision: Precision | None = "default",
    hold: bool = False,
) -> Plan:
    """The first plan that fits, from the fastest to the leanest. `windows` is changed only if it is None."""
    if gigabytes is not None and not (isinstance(gigabytes, int | float) and 0 < gigabytes < math.inf):
        raise ReRouteError(f"Expected memory to be a number of gigabytes, found {gigabytes!r}.")
    footprint = Footprint(model, horizon, ranks, optimizer, precision)
    footprint.copies += HOLD_COPIES * hold
    memory = device_memory(footprint.device) if gigabytes is None else gigabytes * 1e9
    if footprint.bound(windows or 2) <= USABLE_SHARE * memory:  # A small network need not be measured.
        return Plan(windows or 2, needs=footprint.bound(windows or 2))
    for plan in _plans(windows):
        if (needs := footprint.needs(plan)) <= USABLE_SHARE * memory:
            return replace(plan, needs=needs)
    raise ReRouteError(
        f"This fine-tune needs {needs / USABLE_SHARE / 1e9:.3g} GB at its leanest ({plan}), "
        f"found {memory / 1e9:.3g} GB on the device. Use a larger one{', or a smaller batch' * (plan.windows > 1)}."
    )


def _plans(windows: int | None) -> Iterator[Plan]:
    yield from (
        Plan(windows or 2),
        Plan(windows or 2, True),
        Plan(windows or 1, True),
        Plan(windows or 1, True, True),
    )


def device_memory(device: torch.device) -> float:
    """All of it, and not what is free, so that a resume makes the same plan."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


class Footprint:
    """Counts the weights' copies, and measures what one row keeps for a backward pass."""

    def __init__(
        self, model: Emulator, horizon: int, ranks: int, optimizer: str, precision: Precision | None
    ) -> None:
        self.ace, self.horizon = ace_of(model), horizon
        net = self.ace.module.net
        self.net = net if precision is None else accelerate(net, precision)
        self.device = next(net.parameters()).device
        self.weights = sum(values.nbytes for values in net.parameters())
        # DistributedDataParallel holds one more, and on a CPU so do the starting weights.
        self.copies = (
            WEIGHT_COPIES + (ranks > 1) + (self.device.type == "cpu") + SOAP_COPIES * (optimizer == "soap")
        )
        builder, self.map = self.ace.config.builder.config, 4 * math.prod(self.ace.grid.shape)
        self.blocks, self.field = builder.get("num_layers", 12), builder.get("embed_dim", 256) * self.map
        self.members, self.around = 1 + self.ace.stochastic, MAPS_PER_OUTPUT * len(model.outputs) * self.map

    def bound(self, windows: int) -> float:
        step = MOST_FIELDS_PER_BLOCK * (self.blocks + 1) * self.field + self.around
        return (self.copies + self.horizon) * self.weights + windows * self.members * self.horizon * step

    def needs(self, plan: Plan) -> float:
        rows, steps = plan.windows * self.members, 1 if plan.detach else self.horizon
        whole, ends = self._kept
        block = (whole - ends) / self.blocks + self.field
        # Each use of a block's spectral weights takes a copy in another layout, and so does their gradient.
        arranged = 3 * self.weights / self.blocks + (0 if plan.recompute else steps * self.weights)
        kept = steps * (ends if plan.recompute else whole) + self.horizon * self.around
        working = block * (BACKWARD_ROOM if plan.recompute else BACKWARD_ROOM - 1)
        return self.copies * self.weights + arranged + rows * (kept + working)

    @cached_property
    def _kept(self) -> tuple[float, float]:
        """By the whole network, less its weights' copies, and by one that recomputes its blocks."""
        given = torch.zeros(1, len(self.ace.inputs), *self.ace.grid.shape, device=self.device)
        ends = saved_bytes(recomputing(self.net), given)
        return max(saved_bytes(self.net, given) - self.weights, ends), ends


def saved_bytes(net: nn.Module, given: Tensor) -> int:
    """What a call would keep for its backward pass. It is counted and dropped, so this takes little memory."""
    seen = weakref.WeakSet(values.untyped_storage() for values in net.parameters())
    sizes = []

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in seen:
            seen.add(storage)
            sizes.append(storage.nbytes())

    with (
        torch.random.fork_rng([given.device] if given.is_cuda else []),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count, lambda dropped: dropped),
    ):
        net(given.detach().requires_grad_())
    return sum(sizes)


def recomputing(module: nn.Module) -> nn.Module:
    """A twin with the same parameters, in which each of the `blocks` keeps only its input.

    fme's own `checkpointing` would leave ACE2's encoder without a gradient at a window's first step.
    """
    if not isinstance(blocks := getattr(module, "blocks", None), nn.ModuleList):
        return with_children(module, recomputing)
    lean = with_children(blocks, lambda block: twin(block, type(block), forward=partial(_recomputed, block)))
    return with_children(module, lambda child: lean if child is blocks else child)


def _recomputed(block: nn.Module, *given: Any) -> Tensor:
    return checkpoint(block, *given, use_reentrant=False) if torch.is_grad_enabled() else block(*given)

"""The memory of the default fine-tune at ACE2's and ACE2S's full size, counted without a GPU.

    python benchmarks/ace_training_memory.py

`rr.ace.finetune` runs as it would on a device of 24 or 40 GB: validation, two updates, a free run and the
checkpoints. Every live tensor is counted. An operation on a large one is not computed, but gives zeros of
the right shape, in pages that are never touched. It writes benchmarks/results/ace-training-memory.json.
"""

import json
import sys
import tempfile
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from ace.families import make_data, step_config, untrained_stepper

from sci_reroute import ace
from sci_reroute.ace import training
from sci_reroute.ace.holding import can_hold
from sci_reroute.ace.memory import USABLE_SHARE, plan_memory
from sci_reroute.ace.plugin import ReRouteStepConfig

GRID, BLOCKS, LARGE = (180, 360), 8, 2**20
CASES = [
    ("ACE2", "era5", 384, 24),
    ("ACE2S", "shield", 512, 40),
    ("ACE2", "era5", 384, 80),
    ("ACE2S", "shield", 512, 80),
]


class DryRun(TorchDispatchMode):
    """Counts the bytes of the tensors that are made within it, for as long as they live."""

    def __init__(self) -> None:
        super().__init__()
        self.live, self.now, self.peak = weakref.WeakSet(), 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        given = tensors_in(arguments, keywords)
        result = self.run(operation, arguments, keywords or {}, given)
        known = {id(tensor.untyped_storage()) for tensor in given}
        for storage in (tensor.untyped_storage() for tensor in tensors_in(result)):
            if id(storage) not in known and storage not in self.live and storage.device.type == "cpu":
                self.live.add(storage)
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def add(self, size: int) -> None:
        self.now += size
        self.peak = max(self.peak, self.now)

    def run(self, operation, arguments, keywords, given):
        large = any(tensor.numel() > LARGE for tensor in given)
        if operation.is_view or "_unsafe_view" in str(operation) or not (large or "device" in keywords):
            return operation(*arguments, **keywords)
        if torch.Tag.inplace_view in operation.tags or str(operation).startswith("aten.set_"):
            return operation(*arguments, **keywords)
        if operation._schema.is_mutable:
            return keywords.get("out", arguments[0]) if operation._schema.returns else None
        if operation is torch.ops.aten.equal.default:
            return True
        shapes, named = tree_map_only(torch.Tensor, as_shape, (arguments, keywords))
        result = operation(*shapes, **named | ({"device": "meta"} if "device" in named else {}))
        if large or any(tensor.numel() > LARGE for tensor in tensors_in(result)):
            return tree_map_only(torch.Tensor, untouched_zeros, result)
        return operation(*arguments, **keywords)


def tensors_in(*nests):
    return [leaf for leaf in tree_leaves(nests) if isinstance(leaf, torch.Tensor)]


def as_shape(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def untouched_zeros(shape):
    pages = torch.from_numpy(np.zeros(max(shape.untyped_storage().nbytes(), 16), np.uint8))
    return torch.empty(0, dtype=shape.dtype).set_(pages.untyped_storage(), 0, shape.shape, shape.stride())


def measure(family: str, width: int, gigabytes: float) -> dict:
    config = step_config(family, width, BLOCKS)
    if family == "shield":
        config["builder"]["config"]["noise_embed_dim"] = 64
    with DryRun():
        stepper = untrained_stepper(config, GRID)
        step = ReRouteStepConfig.from_state(stepper.config.step.config)
        model = step.emulator(stepper.training_dataset_info, stepper.modules[0].module)
        model = ace.reroute(model, ace.co2_pathway(model, form="standard"))
    # On a GPU the starting weights wait on the host. Here they are left out of the count, and made room for.
    weights = sum(values.nbytes for values in model.parameters())
    memory, data = gigabytes + weights / USABLE_SHARE / 1e9, make_data(8, GRID)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("torch.save", lambda _, path: Path(path).touch()),
        mock.patch.object(training, "_adopt"),
        DryRun() as run,
    ):
        plan = plan_memory(model, None, 2, memory, hold=can_hold(model))
        ace.finetune(
            model,
            data,
            folder,
            updates=2,
            memory=memory,
            assess=False,
            compile=False,
            progress=False,
        )
    found = {"weights": weights // 4, "device_gb": gigabytes, "plan": str(plan)}
    return found | {
        "planned_gb": round((plan.needs - weights) / 1e9, 1),
        "counted_gb": round(run.peak / 1e9, 1),
    }


if __name__ == "__main__":
    results = []
    for name, *case in CASES:
        results.append({"model": name} | measure(*case))
        print(results[-1], flush=True)
    (Path(__file__).parent / "results" / "ace-training-memory.json").write_text(
        json.dumps(results, indent=1) + "\n"
    )

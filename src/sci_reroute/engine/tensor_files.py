"""Tensors and JSON on disk, written so that a kill leaves either the old file or the new one."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError

SNAPSHOT_VERSION = 2


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """The live tensors of `state_dict`, without the other entries that neuraloperator puts there."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attempting to update metadata")
        entries = module.state_dict(keep_vars=True)
    return {key: value for key, value in entries.items() if isinstance(value, Tensor)}


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of reals, in the same memory."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def copy_for_disk(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Real, contiguous CPU copies that share no memory, as safetensors wants them."""
    return {
        key: as_real(value.detach()).to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }


def assign_weights(module: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Load what `copy_for_disk(weights_of(...))` gave. Nothing is changed unless everything fits."""
    live = weights_of(module)
    missing, extra = sorted(live.keys() - saved.keys()), sorted(saved.keys() - live.keys())
    if missing or extra:
        raise ReRouteError(
            f"The saved weights do not fit the emulator. It expects {len(missing)} that were not saved "
            f"({missing[:3]}), and has no place for {len(extra)} that were ({extra[:3]})."
        )
    for key, tensor in live.items():
        if as_real(tensor).shape != saved[key].shape:
            raise ReRouteError(
                f"The saved weights do not fit the emulator. Expected {key} to have the shape "
                f"{tuple(as_real(tensor).shape)}, found {tuple(saved[key].shape)}."
            )
    with torch.no_grad():
        for key, tensor in live.items():
            value = torch.view_as_complex(saved[key]) if tensor.is_complex() else saved[key]
            if value.dtype != tensor.dtype:
                tensor.data = tensor.data.to(value.dtype)
            tensor.copy_(value)


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(
            as_real(tensors[key].detach()).cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        )
    return digest.hexdigest()


def write_snapshot(path: Path, groups: Mapping[str, Mapping[str, Tensor]], facts: dict[str, Any]) -> None:
    """One file that holds all that an interrupted job needs to go on."""
    tensors = {f"{group}/{key}": value for group, members in groups.items() for key, value in members.items()}
    metadata = {
        "version": str(SNAPSHOT_VERSION),
        "groups": json.dumps(list(groups)),
        "facts": json.dumps(facts),
    }
    write_atomically(path, safetensors.torch.save(copy_for_disk(tensors), metadata))


def read_snapshot(path: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            require_known_version(int(metadata["version"]), SNAPSHOT_VERSION, path)
            groups: dict[str, dict[str, Tensor]] = {group: {} for group in json.loads(metadata["groups"])}
            for key in file.keys():  # noqa: SIM118 (this is no dict)
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key).clone()
            return groups, json.loads(metadata["facts"])
    except (SafetensorError, KeyError) as error:
        raise ReRouteError(
            f"Expected {path} to be a ReRoute checkpoint, but it cannot be read: {error}"
        ) from None


def require_known_version(found: Any, newest: int, path: Path) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise ReRouteError(
            f"{path} has format version {found!r}, and this release reads versions up to {newest}. "
            "A newer format needs a newer sci-reroute."
        )

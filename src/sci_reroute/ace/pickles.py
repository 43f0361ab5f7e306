"""Checkpoints are pickles, and a pickle can run any code. These are read as tensors and plain data only."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from fme.core.dataset.data_typing import VariableMetadata

from sci_reroute.errors import ReRouteError

ALLOWED: list[Any] = [VariableMetadata]


@contextmanager
def plain_data() -> Iterator[None]:
    """Around a `torch.load` of weights only: allows fme's one harmless class, and explains a refusal."""
    try:
        with torch.serialization.safe_globals(ALLOWED):
            yield
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise ReRouteError(
            "Expected a checkpoint of tensors and plain data, found "
            f"{f'the Python object {named[1]}' if named else 'another pickle'}, which could run code. "
            "If you trust whoever made the file, pass --trust (trust=True in Python)."
        ) from None


def read_checkpoint(path: Path, trust: bool = False) -> dict[str, Any]:
    """The tensors stay on disk until they are used."""
    try:
        with plain_data():
            checkpoint = torch.load(path, map_location="cpu", mmap=True, weights_only=not trust)
    except (RuntimeError, OSError, EOFError) as error:
        raise ReRouteError(
            f"Expected {path} to be a whole torch checkpoint, but it is truncated, damaged or another kind of "
            f"file ({path.stat().st_size:,} bytes): {str(error).splitlines()[0]:.100}"
        ) from None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("stepper"), dict):
        found = list(checkpoint)[:5] if isinstance(checkpoint, dict) else type(checkpoint).__name__
        raise ReRouteError(f"Expected {path} to be an ACE checkpoint, with a 'stepper' entry, found {found}.")
    return checkpoint

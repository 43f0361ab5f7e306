"""The folder of a long job, which may be resumed, and shared by several ranks."""

import json
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

VERSION = 1


def claim_folder(
    folder: Path, file: str, identity: dict[str, Any], work: Sequence[str], ranks: Ranks
) -> None:
    """Write down what the job is. A folder that holds another job's `work` (glob patterns) is refused."""
    if folder.exists() and not folder.is_dir():
        raise ReRouteError(f"Expected {folder} to be a folder, found a file.")
    identity = json.loads(json.dumps(identity))
    if found := [path for pattern in work for path in folder.glob(pattern)]:
        if not (folder / file).is_file():
            raise ReRouteError(f"{found[0]} already exists, and is not ReRoute's. Choose another --out.")
        earlier = read_identity(folder / file)
        if changed := [key for key, value in identity.items() if earlier.get(key) != value]:
            raise ReRouteError(
                f"{folder} holds a run that differs in its {changed[0]}: {earlier.get(changed[0])!s:.80} there, "
                f"and {identity[changed[0]]!s:.80} now. Repeat its settings to resume it, or choose another --out."
            )
    wait_for_all(ranks)
    if ranks.leading:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / file, json.dumps({"version": VERSION} | identity, indent=1).encode())
    wait_for_all(ranks)


def read_identity(path: Path) -> dict[str, Any]:
    try:
        identity = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ReRouteError(
            f"Expected the settings of a run in {path}, but it cannot be read: {error}"
        ) from None
    require_known_version(identity.get("version"), VERSION, path)
    return identity


def wait_for_all(ranks: Ranks) -> None:
    """Unequal shares of a long run can keep a rank waiting far beyond torch's usual half hour."""
    if ranks.count > 1:
        dist.monitored_barrier(timeout=timedelta(days=30))

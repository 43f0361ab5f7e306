"""Ai2's repositories on Hugging Face: fetching one file, and finding the data in a downloaded one."""

from pathlib import Path
from typing import Any

from sci_reroute.errors import ReRouteError

FORCING, INITIAL = "forcing_data", "initial_conditions"
TRAINING = "training_validation_data/training_validation"


def folder_in(data: Any, *wanted: str) -> Any:
    """If `data` is a repository's folder, the first of these folders in it. Anything else stays as it is."""
    if not isinstance(data, str | Path):
        return data
    root = Path(data).expanduser()
    if not any((root / each).is_dir() for each in (FORCING, INITIAL, TRAINING)):
        return data
    if found := [root / each for each in wanted if (root / each).is_dir()]:
        return found[0]
    raise ReRouteError(f"Expected {' or '.join(wanted)} in the repository {data}, found it missing.")


def download(repository: str, file: str | None) -> tuple[Path, str]:
    """One checkpoint, and its name with the revision. Without a connection, the cache alone is asked."""
    import huggingface_hub as hub

    try:
        if file is None:
            try:
                files = hub.list_repo_files(repository)
            except Exception as failure:  # Which kind depends on the version's HTTP library.
                try:
                    cached = Path(hub.snapshot_download(repository, local_files_only=True))
                except OSError:
                    raise OSError(failure) from None
                files = [path.relative_to(cached).as_posix() for path in cached.rglob("*")]
            if len(found := sorted(name for name in files if name.endswith(".tar"))) != 1:
                raise ReRouteError(
                    f"Expected one *.tar in {repository}, found {found}. Name the file, as in {repository}/FILE.tar."
                )
            file = found[0]
        path = Path(hub.hf_hub_download(repository, file))
    except ReRouteError:
        raise
    except (OSError, ValueError) as error:
        raise ReRouteError(
            f"{repository} is no local file, and Hugging Face did not give it: {str(error).splitlines()[0]}"
        ) from None
    return path, f"{repository}/{file} at revision {path.parents[file.count('/')].name}"

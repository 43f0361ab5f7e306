"""Write a file so that a kill or a failure leaves either the whole of it or the earlier one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def draft_of(path: Path, writer: str = "") -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` if the block ends well.

    Where several processes may write one path at once, each names itself as the `writer`.
    """
    draft = path.with_name(f".{path.name}.{writer}.partial" if writer else f".{path.name}.partial")
    try:
        draft.unlink(missing_ok=True)  # What a killed writer left.
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with draft_of(path) as draft:
        draft.write_bytes(content)

"""A run folder, whose ledger says which stage wrote which files from which inputs.

A file is the run's own only while it has the hash in the ledger. No other file is replaced or deleted.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sci_reroute.engine.ledger import UNFINISHED, Ledger, StaleWork, hash_file, remove
from sci_reroute.errors import ReRouteError

LEDGER = "run.json"

log = logging.getLogger(__name__)


class RunFolder(Ledger):
    def __init__(self, path: Path, create: bool = False) -> None:
        """The run in `path`. With `create`, a new one will do if there is nothing there."""
        if not (path / LEDGER).exists():
            if not create:
                raise ReRouteError(f"Expected {path} to be a run folder, found no {LEDGER} there.")
            if path.exists() and (not path.is_dir() or any(not _hidden(entry) for entry in path.iterdir())):
                raise ReRouteError(
                    f"Expected {path} to be new, empty or a run folder, found other files. Choose another with --out."
                )
        super().__init__(path, LEDGER)

    def is_current(self, name: str, key: str) -> bool:
        """Whether the stage was run with this key, and its files are still there."""
        stage = self.stages.get(name)
        return (
            stage is not None and stage.key == key and all(self.inside(file).exists() for file in stage.files)
        )

    def make(self, name: str, key: str, write: Callable[[Path], dict[str, Any]]) -> None:
        """Run a stage. `write` writes into the folder that it gets, and returns facts for the ledger.

        Should it be stopped, the earlier results stay, and it gets the same folder next time. What it leaves in
        `scratch` is dropped.
        """
        self.write()  # A new folder is a run folder before it holds anything else.
        draft = self.draft(key)
        draft.mkdir(parents=True, exist_ok=True)
        try:
            facts = write(draft)
        except StaleWork:  # The user's code has changed in a way that the key did not show.
            remove(draft)
            draft.mkdir()
            facts = write(draft)
        made = [path.relative_to(draft) for path in sorted(draft.rglob("*")) if path.is_file()]
        kept = [
            path for path in made if path.parts[0] != "scratch" and not any(map(_is_temporary, path.parts))
        ]
        self.publish(name, key, {path.as_posix(): hash_file(draft / path) for path in kept}, facts)

    def ensure(
        self, name: str, key: str, write: Callable[[Path], dict[str, Any]], redo: bool = False
    ) -> bool:
        """`make`, unless the stage is current and in today's format. Says whether it ran."""
        current = not redo and self.is_current(name, key) and not self.is_old(name)
        log.info("%s: %s", name, "up to date" if current else "working")
        if not current:
            self.make(name, key, write)
        return not current

    def is_old(self, name: str) -> bool:
        """Whether version 1 wrote the stage, whose files then hold rows of the training data."""
        return self.stages[name].version == 1

    def note(self, name: str, facts: dict[str, Any]) -> None:
        """Add to a stage's facts, which needs none of its files to be written again."""
        self.stages[name].facts |= facts
        self.write()

    def discard_unfinished(self) -> None:
        """Drop what stopped runs with other settings left behind."""
        remove(self.inside(UNFINISHED))


def _hidden(path: Path) -> bool:
    return path.name.startswith(".") and path.name != UNFINISHED


def _is_temporary(name: str) -> bool:
    return name.startswith(".") or name.endswith(UNFINISHED)

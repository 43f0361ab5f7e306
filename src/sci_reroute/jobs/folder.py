"""A run folder, and its ledger of which stage wrote which files from which inputs.

A file is the run's own only while it has the hash in the ledger. No other file is replaced or deleted.
"""

import hashlib
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import Section

FORMAT, VERSION = "sci-reroute run", 1
LEDGER, UNFINISHED, LOCK = "run.json", ".unfinished", ".lock"

log = logging.getLogger(__name__)


class Stage(Section):
    key: str
    files: dict[str, str]
    facts: dict[str, Any]


class Ledger(Section):
    stages: dict[str, Stage]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stages = self._read()

    @staticmethod
    def create(path: Path) -> "RunFolder":
        """The run in `path`, or a new one if there is nothing there."""
        if not (path / LEDGER).exists():
            if path.exists() and (not path.is_dir() or any(not _hidden(entry) for entry in path.iterdir())):
                raise ReRouteError(
                    f"Expected {path} to be new, empty or a run folder, found other files. Choose another with --out."
                )
            path.mkdir(parents=True, exist_ok=True)
            _write_ledger(path, {})
        return RunFolder(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with FileLock(self.inside(LOCK), timeout=0):
                self.stages = self._read()
                yield
        except Timeout:
            raise ReRouteError(
                f"Another reroute command is writing to {self.path}. Wait for it to end."
            ) from None

    def inside(self, name: str) -> Path:
        """Run folders get passed around, so neither their ledger nor a link in them may lead out."""
        path = self.path / name
        if "\0" in name or not path.resolve().is_relative_to(self.path.resolve()):
            raise ReRouteError(f"Expected {name!r} to lie inside {self.path}, found that it leads elsewhere.")
        return path

    def ensure(self, name: str, key: str, make: Callable[[Path], dict[str, Any]]) -> bool:
        """Run a stage, unless it was run with this key and its files are still there. Says whether it ran.

        `make` writes into the folder that it gets, and returns facts for the ledger. Should it be stopped, the
        earlier results stay, and it gets the same folder next time. What it leaves in `scratch` is dropped.
        """
        stage = self.stages.get(name)
        if stage and stage.key == key and all(self.inside(file).exists() for file in stage.files):
            log.info("%s: up to date", name)
            return False
        log.info("%s: working", name)
        draft = self.inside(f"{UNFINISHED}/{key}")
        if any(entry.is_symlink() for entry in (draft.parent, draft, *draft.rglob("*"))):
            raise ReRouteError(f"Expected only unfinished work in {draft}, found a link.")
        draft.mkdir(parents=True, exist_ok=True)
        facts = make(draft)
        self._publish(name, key, draft, facts)
        shutil.rmtree(draft)
        with suppress(OSError):  # Other work may be waiting there.
            draft.parent.rmdir()
        return True

    def note(self, name: str, facts: dict[str, Any]) -> None:
        """Add to a stage's facts, which needs none of its files to be written again."""
        self.stages[name].facts |= facts
        _write_ledger(self.path, self.stages)

    def discard_unfinished(self) -> None:
        """Drop what stopped runs with other settings left behind."""
        if (unfinished := self.inside(UNFINISHED)).is_dir():
            for draft in unfinished.glob("[0-9a-f]" * len(key_of())):
                shutil.rmtree(draft)
            with suppress(OSError):
                unfinished.rmdir()

    def _publish(self, name: str, key: str, draft: Path, facts: dict[str, Any]) -> None:
        made = [path.relative_to(draft) for path in sorted(draft.rglob("[!.]*")) if path.is_file()]
        files = {path.as_posix(): hash_file(draft / path) for path in made if path.parts[0] != "scratch"}
        earlier = self.stages[name].files if name in self.stages else {}
        targets = {file: self.inside(file) for file in earlier | files}
        # Until the files are in place the stage matches no key, so a kill here only means doing it again.
        self.stages[name] = Stage(key="", files=earlier, facts={})
        _write_ledger(self.path, self.stages)
        for file, target in targets.items():
            if target.is_file() and hash_file(target) in (earlier.get(file), files.get(file)):
                target.unlink()
            if file in files:
                if target.exists():
                    log.warning(
                        "%s is not as this run wrote it, and is kept as %s", target, _move_aside(target)
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                (draft / file).replace(target)
        self.stages[name] = Stage(key=key, files=files, facts=facts)
        _write_ledger(self.path, self.stages)

    def _read(self) -> dict[str, Stage]:
        path = self.path / LEDGER
        try:
            ledger = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ReRouteError(
                f"Expected {self.path} to be a run folder, but its {LEDGER} cannot be read: {error}"
            ) from None
        if not isinstance(ledger, dict) or ledger.pop("format", None) != FORMAT:
            raise ReRouteError(
                f"Expected {path} to be the ledger of a ReRoute run, found another program's file."
            )
        require_known_version(ledger.pop("version", None), VERSION, path)
        return Origin(title=str(path)).validate(Ledger, ledger).stages


def key_of(*inputs: Any) -> str:
    """A hash of plain data."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def hash_file(path: Path) -> str:
    """Of a file's content, or of all the files in a folder such as a zarr store."""
    if path.is_dir():
        return key_of({entry.name: hash_file(entry) for entry in path.iterdir()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_ledger(folder: Path, stages: dict[str, Stage]) -> None:
    ledger = {"format": FORMAT, "version": VERSION} | Ledger(stages=stages).model_dump()
    (folder / f".{LEDGER}.partial").unlink(missing_ok=True)  # A link there would be written through.
    write_atomically(folder / LEDGER, json.dumps(ledger, indent=1).encode())


def _move_aside(path: Path) -> str:
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists())).name


def _hidden(path: Path) -> bool:
    return path.name.startswith(".") and path.name not in (UNFINISHED, LOCK)

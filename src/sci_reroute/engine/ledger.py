"""The one lock and the one ledger behind all that resumes: results, training, run folders and ACE's folders.

A job takes the lock, *claims* its stopped work or starts anew, works in a *draft*, and *publishes* that.
Publishing is journaled (write-ahead), so whoever takes the lock after a kill completes it.
"""

import errno
import hashlib
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

FORMAT, VERSION = "sci-reroute run", 2
LEDGER, UNFINISHED, LOCK = "ledger.json", ".unfinished", ".lock"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger(__name__)


class StaleWork(ReRouteError):
    """Stopped work came from other inputs or other code, so going on would mix two results."""


@dataclass
class Claim:
    """What some work was begun with, and whether that call was told to overwrite."""

    inputs: dict[str, Any]
    overwrite: bool = False


@dataclass
class Stage:
    """Finished work. `files` has each one's hash, or "" where the caller vouches for whatever has that name."""

    key: str
    files: dict[str, str]
    facts: dict[str, Any] = field(default_factory=dict)
    version: int = 1


@dataclass
class _Entries:
    stages: dict[str, Stage] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    publishing: dict[str, Stage] = field(default_factory=dict)


def remove(path: Path) -> None:
    """A file or a folder. The folder is renamed first, so that a kill never leaves half of it in its place."""
    if path.is_dir() and not path.is_symlink():
        doomed = path.with_name(f".{path.name}.removed")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))
    else:
        path.unlink(missing_ok=True)


class Ledger:
    """The work in the folder `path`. The ledger's `file`, the lock and the drafts lie in `home`, by default there too.

    With `ranks`, the leader holds the lock, and alone may change the ledger: see `on_leader`.
    """

    def __init__(
        self,
        path: Path,
        file: str = LEDGER,
        *,
        home: Path | None = None,
        ranks: Ranks | None = None,
        discard: Callable[[Path], None] = remove,
    ) -> None:
        self.path, self.home, self.ranks, self.discard = path, home or path, ranks, discard
        self.file = self.home / file
        if self.home.exists() and not self.home.is_dir():
            raise ReRouteError(f"Expected {self.home} to be a folder, found a file.")
        self._entries = self._read()

    @property
    def stages(self) -> dict[str, Stage]:
        return self._entries.stages

    @property
    def claims(self) -> dict[str, Claim]:
        return self._entries.claims

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Refuses a second writer at once. The system frees the lock of a job that is killed."""
        try:
            with ExitStack() as held:
                self.on_leader(lambda: self._lock(held))
                yield
        except (OSError, RuntimeError) as error:
            if not (reason := _lack_of_room(error)):
                raise
            raise ReRouteError(
                f"Could not write in {self.path}: {reason}. Make room, and repeat the call to go on."
            ) from error

    def on_leader[T](self, action: Callable[[], T]) -> T:
        """Run on the leading rank. Every rank gets its result, or its refusal."""
        if self.ranks is None or self.ranks.count == 1:
            return action()
        outcome: Any = None
        try:
            outcome = action() if self.ranks.leading else None
        except ReRouteError as refusal:
            outcome = refusal
        if isinstance(outcome := self.ranks.broadcast_object(outcome), ReRouteError):
            raise outcome
        return outcome

    def claim(
        self,
        name: str,
        inputs: Mapping[str, Any],
        work: Sequence[Path],
        remedy: str,
        overwrite: bool = False,
        recorded: Mapping[str, Any] | None = None,
    ) -> bool:
        """Write down a job's inputs, and say whether it goes on from the stopped `work` among these paths.

        Work from other inputs is refused and kept, or with `overwrite` discarded. A call that overwrites goes
        on only from itself. `recorded` are the work's inputs where its own files hold them, as in version 1.
        """
        inputs, earlier = json.loads(json.dumps(inputs)), self.claims.get(name)
        if work := [path for path in work if path.exists()]:
            if recorded is None:
                if earlier is None:
                    raise ReRouteError(
                        f"{work[0]} already exists, and {self.file} does not know it. {remedy}"
                    )
                recorded = earlier.inputs
            changed = [key for key, value in inputs.items() if recorded.get(key, value) != value]
            if changed and not overwrite:
                key = changed[0]
                raise StaleWork(
                    f"{self.home} holds an unfinished run that differs in its {key}: it has "
                    f"{key}={recorded[key]!r:.80}, "
                    f"and this call has another, {inputs[key]!r:.80}. {remedy}"
                )
            if overwrite and (changed or not (earlier and earlier.overwrite)):
                for path in work:
                    self.discard(path)
                work = []
        self.claims[name] = Claim(inputs, overwrite or bool(work and earlier and earlier.overwrite))
        self.write()
        return bool(work)

    def release(self, name: str) -> None:
        """The call that claimed this work has come to its end."""
        self.claims.pop(name, None)
        self.write()

    def draft(self, key: str) -> Path:
        """The folder in which the stage with this key is made. What a stopped job left there is kept."""
        draft = self.inside(f"{UNFINISHED}/{key}", self.home)
        if any(entry.is_symlink() for entry in (draft.parent, draft, *draft.rglob("*"))):
            raise ReRouteError(f"Expected only unfinished work in {draft}, found a link.")
        return draft

    def publish(
        self,
        name: str,
        key: str,
        files: Mapping[str, str],
        facts: Mapping[str, Any] | None = None,
        replaced: Sequence[str] = (),
    ) -> None:
        """Move `files` from the draft into the folder, in place of the stage's earlier ones and `replaced`."""
        earlier = dict.fromkeys(replaced, "") | (self.stages[name].files if name in self.stages else {})
        for file in (*earlier, *files):
            self.inside(file)
        self.stages[name] = Stage("", earlier)  # Meanwhile it matches no key.
        self._entries.publishing[name] = Stage(key, dict(files), dict(facts or {}), VERSION)
        self.write()
        self._complete(name)

    def inside(self, name: str, folder: Path | None = None) -> Path:
        """Folders get passed around, so neither their ledger nor a link in them may lead out."""
        folder = folder or self.path
        if "\0" in name or folder.resolve() not in (folder / name).resolve().parents:
            raise ReRouteError(f"Expected {name!r} to lie inside {folder}, found that it leads elsewhere.")
        return folder / name

    def write(self) -> None:
        content = {"format": FORMAT, "version": VERSION} | asdict(self._entries)
        write_atomically(self.file, json.dumps(content, indent=1).encode())

    def _lock(self, held: ExitStack) -> None:
        if self.home != self.path or not self.home.exists():
            held.callback(_quietly, self.home.rmdir)  # Unless it then holds work.
        self.home.mkdir(parents=True, exist_ok=True)
        lock = self.inside(LOCK, self.home)
        try:
            held.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            raise ReRouteError(
                f"Another reroute command or program is writing to {self.home}. Wait for it to end."
            ) from None
        # Removed while it is held, since filelock takes no file that has lost its name. Windows keeps it.
        held.callback(_quietly, lock.unlink)
        self._entries = self._read()
        for name in list(self._entries.publishing):
            self._complete(name)

    def _complete(self, name: str) -> None:
        """Safe to repeat from any point. All the old go before any new comes, so the two are never mixed."""
        new, old = self._entries.publishing[name], self.stages.get(name, Stage("", {})).files
        draft = self.draft(new.key)
        waiting = {file: self.inside(file) for file in new.files if self.inside(file, draft).exists()}
        for file in (*waiting, *(old.keys() - new.files.keys())):
            target, digests = self.inside(file), (old.get(file), new.files.get(file))
            if not target.exists():
                continue
            if "" in digests or hash_file(target) in digests:
                self.discard(target)
            elif file in waiting:
                log.warning("%s is not as this run wrote it, and is kept as %s", target, move_aside(target))
        for file, target in waiting.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            (draft / file).replace(target)
        remove(draft)
        _quietly(draft.parent.rmdir)  # Other work may be waiting there.
        self.stages[name] = self._entries.publishing.pop(name)
        self.write()

    def _read(self) -> _Entries:
        if not self.file.exists():
            return _Entries()
        from pydantic import TypeAdapter, ValidationError  # Only here, since it is slow to import.

        try:
            content = json.loads(self.file.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ReRouteError(f"Expected a ledger in {self.file}, but it cannot be read: {error}") from None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ReRouteError(
                f"Expected {self.file} to be the ledger of a ReRoute run, found another program's file."
            )
        require_known_version(content.get("version"), VERSION, self.file)
        try:
            return TypeAdapter(_Entries).validate_python(content)
        except ValidationError as failure:
            first = failure.errors()[0]
            raise ReRouteError(f"{self.file} is damaged at {first['loc']}: {first['msg']}.") from None


def key_of(*inputs: Any) -> str:
    """A hash of plain data."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


def hash_file(path: Path) -> str:
    """Of a file's content, or of all the files in a folder such as a zarr store."""
    if path.is_dir():
        return key_of({entry.name: hash_file(entry) for entry in path.iterdir()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lack_of_room(error: Exception) -> str | None:
    if isinstance(error, OSError):
        return error.strerror if error.errno in NO_ROOM else None
    from_torch = any(
        words in str(error) for words in ("unexpected pos", "iostream error", "file write failed")
    )
    return "torch.save failed as it does on a full disk" if from_torch else None


def move_aside(path: Path) -> str:
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists())).name


def _quietly(removal: Callable[[], None]) -> None:
    with suppress(OSError):
        removal()

"""Where a job came from, so that its paths resolve and its errors say which field is at fault."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.document import Address, read_document, read_scalar, show_address
from sci_reroute.jobs.schema import Job, Section, Source

if TYPE_CHECKING:
    from sci_reroute.data.files.sources import File

MOST_ERRORS_SHOWN = 10


@dataclass
class Origin:
    """A job file, or by default the command line."""

    folder: Path = Path()
    title: str = ""
    lines: dict[Address, int] = field(default_factory=dict)

    def resolve(self, path: str) -> Path:
        try:
            return self.folder / Path(path).expanduser()
        except RuntimeError:
            raise ReRouteError(f"{path}: no such home folder.") from None

    def files(self, source: Source) -> list["File"]:
        from sci_reroute.data.files.sources import URL, find_files  # Late, so that a slip is refused at once.

        paths = [path if URL.fullmatch(path) else self.resolve(path) for path in source.path]
        return find_files(paths, source.storage_options)

    @contextmanager
    def at(self, *address: str | int) -> Iterator[None]:
        """Put the file, the line and the field before an error from the block."""
        try:
            yield
        except ReRouteError as error:
            raise type(error)(self._place(address) + str(error)) from error.__cause__
        except OSError as error:
            raise ReRouteError(self._place(address) + _describe_os_error(error)) from None

    def validate[S: Section](self, section: type[S], given: Any) -> S:
        try:
            return section.model_validate(given)
        except ValidationError as failure:
            problems: dict[Address, str] = {}
            for error in failure.errors():
                problems.setdefault(_address(error, given), _explain(error))
            shown = [self._place(address) + problem for address, problem in problems.items()]
            raise ReRouteError("\n".join(shown[:MOST_ERRORS_SHOWN])) from None

    def _place(self, address: Address) -> str:
        known = [address[:length] for length in range(len(address), 0, -1) if address[:length] in self.lines]
        line = f", line {self.lines[known[0]]}" if known else ""
        return "".join(f"{part}: " for part in (self.title + line, show_address(address)) if part)


def read_job(path: Path) -> tuple[Job, Origin]:
    document, lines = read_document(path)
    origin = Origin(path.parent, str(path), lines)
    return origin.validate(Job, document), origin


def split_assignments(texts: Sequence[str], option: str) -> dict[str, str]:
    """NAME=VALUE pairs from the command line."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise ReRouteError(f"Expected {option} NAME=VALUE, found {text!r:.80}.")
        if name in pairs:
            raise ReRouteError(f"Expected {option} to name {name!r} once, found it twice.")
        pairs[name] = value
    return pairs


def read_options(texts: Sequence[str]) -> dict[str, Any]:
    """The fields of a data section, from --read. Commas separate names, and KEY.NAME sets one entry of KEY."""
    options: dict[str, Any] = {}
    for name, text in split_assignments(texts, "--read").items():
        key, _, entry = name.partition(".")
        value = read_scalar(text)
        if key == "missing":
            value = [read_scalar(part.strip()) for part in text.strip("[]").split(",") if part]
        elif value is not None and (
            key in ("axes", "columns", "text_columns") or (key in ("time", "header", "sheet") and "," in text)
        ):
            value = [part.strip() for part in text.split(",")]
        if key in options and not (entry and isinstance(options[key], dict)):
            raise ReRouteError(f"Expected --read to give {key} or {key}.NAME, found both.")
        options[key] = options.get(key, {}) | {entry: value} if entry else value
    return options


def _describe_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."


def _address(error: Any, given: Any) -> Address:
    """pydantic's location, less the names of types that it adds."""
    address = []
    for part in error["loc"]:
        if not isinstance(given, dict | list) or part not in (
            given if isinstance(given, dict) else range(len(given))
        ):
            break
        address.append(part)
        given = given[part]
    if error["type"] == "missing":
        address.append(error["loc"][-1])
    return (*address, error["ctx"]["field"]) if error["type"] == "unknown" else tuple(address)


def _explain(error: Any) -> str:
    found = "nothing" if error["input"] is None else f"{error['input']!r:.80}"
    if error["type"] == "missing":
        return "this field is required."
    if error["type"] == "unknown":
        return error["msg"]
    if error["type"] == "value_error":
        return f"{error['ctx']['error']}."
    if error["type"] in ("model_type", "dict_type"):
        return f"expected fields of the form 'name: value', found {found}."
    return f"{error['msg'].replace('Input should be', 'expected')}, found {found}."

"""YAML text to plain data, with the line of every field.

Scalars follow YAML 1.2. PyYAML's own rules would read the species NO as false, 1e-3 as text and the sweep
1:30:10 as a number of seconds, and would let a repeated field replace the first in silence.
"""

from pathlib import Path
from typing import Any, NoReturn

import yaml

from sci_reroute.core.numerals import to_float
from sci_reroute.errors import ReRouteError

MOST_BYTES = 250_000
MOST_NESTING = 16
MOST_VALUES = 50_000

Address = tuple[str | int, ...]

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def read_document(path: Path) -> tuple[Any, dict[Address, int]]:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ReRouteError(
            f"{path}: expected a job file of at most {MOST_BYTES:,} bytes, found a larger one."
        )
    try:
        root = _Composer(content).get_single_node()
        lines: dict[Address, int] = {}
        return None if root is None else _plain(root, (), lines), lines
    except yaml.reader.ReaderError as error:
        raise ReRouteError(
            f"{path}: expected plain text saved as UTF-8, found {error.reason} at position {error.position}."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with spaces, not tabs." if r"'\t'" in problem else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += " The file has no-break spaces, as pasted text may. Make them plain spaces."
        raise ReRouteError(f"{path}{line}: {problem}.{hint}") from None


def read_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if (number := to_float(text)) is None:
        return text
    if not (digits := text.lstrip("+-")).isdigit():
        return number
    # 007 is a label, and so is a key too long to be a count.
    return int(text) if len(digits) <= 18 and digits == str(int(digits)) else text


def show_address(address: Address) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in address).removeprefix(".")


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        event = self.peek_event()
        if self.depth > MOST_NESTING:
            _refuse(event, f"expected at most {MOST_NESTING} levels of nesting, found more")
        if tag := getattr(event, "tag", None):
            _refuse(event, f"expected plain values, found the tag {tag!r}")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _plain(node: yaml.Node, address: Address, lines: dict[Address, int]) -> Any:
    lines.setdefault(address, node.start_mark.line + 1)
    # Aliases can repeat a part of the file many times over, or put it inside itself.
    if len(lines) > MOST_VALUES or len(address) > MOST_NESTING:
        _refuse(node, f"expected at most {MOST_VALUES:,} values in {MOST_NESTING} levels, found more")
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else read_scalar(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*address, index), lines) for index, item in enumerate(node.value)]
    fields = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            _refuse(key, "expected a name before the colon, found a list or a mapping")
        inner = (*address, key.value)
        if key.value in fields:
            _refuse(key, f"{show_address(inner)} is given twice, first on line {lines[inner]}")
        lines[inner] = key.start_mark.line + 1
        fields[key.value] = _plain(value, inner, lines)
    return fields


def _refuse(place: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)

"""Arithmetic on named tensors, read from text.

The text never reaches Python's parser. It becomes a list of the operations in the tables below, in postfix
order, so all that it can do is compute, in a time proportional to its length.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import NoReturn

import torch
from torch import Tensor

from sci_reroute.core.filters import FILTERS
from sci_reroute.core.numerals import MINUS, UNSIGNED
from sci_reroute.errors import ReRouteError

MOST_CHARACTERS = 2000
MOST_NESTING = 32

FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "abs": (torch.abs, 1),
    "cos": (torch.cos, 1),
    "exp": (torch.exp, 1),
    "ln": (torch.log, 1),
    "log": (torch.log, 1),
    "log2": (torch.log2, 1),
    "log10": (torch.log10, 1),
    "max": (torch.maximum, 2),
    "min": (torch.minimum, 2),
    "sin": (torch.sin, 1),
    "sqrt": (torch.sqrt, 1),
    "step": (lambda x: (x > 0).to(x.dtype), 1),
    "tan": (torch.tan, 1),
    "tanh": (torch.tanh, 1),
    **{name: (each.apply, 2) for name, each in FILTERS.items()},
}
OPERATIONS: dict[str, tuple[Callable[..., Tensor], int]] = FUNCTIONS | {
    "+": (torch.add, 2),
    "-": (torch.sub, 2),
    "*": (torch.mul, 2),
    "/": (torch.div, 2),
    "^": (torch.pow, 2),
    "negate": (torch.neg, 1),
}

_TOKEN = re.compile(
    rf"(?P<number>{UNSIGNED})"
    r"|(?P<name>[^\W\d]\w*|`[^`]+`\w*)"
    r"|(?P<symbol>\*\*|\S)"
)
_TYPESET = {
    "**": "^",
    MINUS: "-",
    "\N{EN DASH}": "-",
    "\N{MULTIPLICATION SIGN}": "*",
    "\N{MIDDLE DOT}": "*",
}


class Expression:
    """Numbers, names, + - * / ^ (or **), brackets and `FUNCTIONS`, computed in double precision.

    A name with spaces or signs in it goes in backticks: `flow rate`.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ReRouteError(
                f"Expected a formula of at most {MOST_CHARACTERS:,} characters, found {len(text):,}."
            )
        self.text = text
        self._program = _Parser(text).parse()
        self.names = tuple(dict.fromkeys(str(item) for kind, item in self._program if kind == "name"))

    def __call__(self, values: Mapping[str, Tensor]) -> Tensor:
        stack: list[Tensor] = []
        for kind, item in self._program:
            if isinstance(item, Tensor):
                stack.append(item)
            elif kind == "name":
                stack.append(values[item].double())
            else:
                operation, count = OPERATIONS[item]
                stack[-count:] = [operation(*stack[-count:])]
        return stack[0]

    def reach(self, defined: Mapping[str, dict[str, int]], longest: Mapping[str, float]) -> dict[str, int]:
        """For each input, how many steps back `delay` and `smooth` read it.

        Args:
            defined: the reach of each name that is not an input.
            longest: the largest value of each name that is a single number.
        """
        stack: list[tuple[dict[str, int], float | None]] = []
        for kind, item in self._program:
            if isinstance(item, Tensor):
                stack.append(({}, item.item()))
            elif kind == "name":
                stack.append((defined.get(item, {item: 0}), longest.get(item)))
            else:
                count, more = OPERATIONS[item][1], 0
                if item in FILTERS:
                    more = FILTERS[item].reach(stack[-1][1])
                reaches = sorted(
                    (steps + more, name) for read, _ in stack[-count:] for name, steps in read.items()
                )
                stack[-count:] = [({name: steps for steps, name in reaches}, None)]
        return stack[0][0]


class _Parser:
    """Recursive descent, with Python's precedence: -x^2 is -(x^2), and a^b^c is a^(b^c)."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.position = self.depth = 0
        self.program: list[tuple[str, str | Tensor]] = []

    def parse(self) -> list[tuple[str, str | Tensor]]:
        self._sum()
        if self.position < len(self.tokens):
            self._refuse("one of + - * / ^")
        return self.program

    def _sum(self) -> None:
        self._product()
        while sign := self._take("+", "-"):
            self._product()
            self.program.append(("operation", sign))

    def _product(self) -> None:
        self._power()
        while sign := self._take("*", "/"):
            self._power()
            self.program.append(("operation", sign))

    def _power(self) -> None:
        self.depth += 1  # Every recursion passes through here.
        if self.depth > MOST_NESTING:
            self._refuse(f"at most {MOST_NESTING} levels of nesting")
        if sign := self._take("+", "-"):
            self._power()
            self.program += [("operation", "negate")] if sign == "-" else []
        else:
            self._operand()
            if self._take("^"):
                self._power()
                self.program.append(("operation", "^"))
        self.depth -= 1

    def _operand(self) -> None:
        token = self.tokens[self.position] if self.position < len(self.tokens) else None
        if self._take("("):
            self._sum()
            self._require(")")
        elif token and token["number"] and math.isfinite(number := float(token[0].replace(MINUS, "-"))):
            self.position += 1
            self.program.append(("number", torch.tensor(number, dtype=torch.float64)))
        elif token and token["name"]:
            self.position += 1
            if self._take("("):
                self._call(token[0])
            else:
                self.program.append(("name", token[0].replace("`", "")))
        else:
            self._refuse("a finite number, a name or '('")

    def _call(self, name: str) -> None:
        if name not in FUNCTIONS:
            self.position -= 2
            self._refuse(f"a '*' before the bracket, or one of the functions {', '.join(FUNCTIONS)}")
        self._sum()
        for _ in range(FUNCTIONS[name][1] - 1):
            self._require(",")
            self._sum()
        self._require(")")
        self.program.append(("operation", name))

    def _take(self, *symbols: str) -> str | None:
        found = self.tokens[self.position][0] if self.position < len(self.tokens) else ""
        if (symbol := _TYPESET.get(found, found)) not in symbols:
            return None
        self.position += 1
        return symbol

    def _require(self, symbol: str) -> None:
        if not self._take(symbol):
            self._refuse(repr(symbol))

    def _refuse(self, expected: str) -> NoReturn:
        found = "its end"
        if self.position < len(self.tokens):
            token = self.tokens[self.position]
            found = f"{token[0][:40]!r} at character {token.start() + 1}"
        shown = self.text if len(self.text) <= 80 else f"{self.text[:77]}..."
        raise ReRouteError(f"In the formula {shown!r}, expected {expected}, found {found}.")

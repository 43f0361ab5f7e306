"""How a number is written, wherever a person types one: in a formula, a job file, a quantity or a table."""

import re

MINUS = "\N{MINUS SIGN}"
GROUPING_SPACES = " '\xa0\u202f\u2009\u2019"
_SIGN = f"[-+{MINUS}]?"


def _unsigned(mark: str = ".", exponent: str = "eE") -> str:
    return rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[{exponent}]{_SIGN}[0-9]+)?"


# Regular expressions with no groups of their own, which Python and Arrow both read.
UNSIGNED = _unsigned()
NUMBER = _SIGN + UNSIGNED


def tabulated(mark: str) -> str:
    """A number in a table with this decimal mark. It may group thousands, or have Fortran's D exponent."""
    grouping = ".,".replace(mark, "") + GROUPING_SPACES
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+(?:[{mark}][0-9]+)?"
    return f"{_SIGN}(?:{grouped}|{_unsigned(mark, 'eEdD')})"


def to_float(text: str) -> float | None:
    """The value of `text` if it is a `NUMBER`. Python's own float also takes "nan" and "1_000"."""
    return float(text.replace(MINUS, "-")) if re.fullmatch(NUMBER, text) else None

"""Columns of text to numbers, with either decimal mark.

`12,5` and `0.25` show which mark a column uses; `1,234` and `1.234` do not. A column that holds only
the second kind follows the rest of the table, and where the table does not settle it the user must.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.errors import ReRouteError

_NO_VALUE = ("nan", "na", "n/a", "n.a.", "null", "none", "missing", "nat", "<na>", "-", "--", "---", ".", "?")
_SHEET_ERRORS = ("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = frozenset(("", "NaN", "NaT", "\N{EN DASH}", "\N{EM DASH}", *_SHEET_ERRORS)).union(
    *((word, word.upper(), word.title()) for word in _NO_VALUE)
)
SAMPLE = 1000

_SPACE = " '\xa0\u202f\u2009\u2019"
_EXPONENT = r"([eEdD][-+\x{2212}]?\d+)?"
_SIGN = r"[-+\x{2212}]?"
_OTHER = {".": ",", ",": "."}
_EITHER = rf"^{_SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}$"
_SPELLING = {
    mark: rf"^{_SIGN}(((\d+|[1-9]\d{{0,2}}([{other}{_SPACE}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    r"|(?i:inf|infinity|nan))$"
    for mark, other in _OTHER.items()
}


def read_numbers(
    columns: dict[str, pa.Array], decimal: str | None, separator: str | None
) -> dict[str, np.ndarray]:
    """The columns in which most cells are numbers, as floats. Any other cell in one is an error."""
    if decimal not in (None, ".", ","):
        raise ReRouteError(f"decimal: expected '.' or ',', found {decimal!r}.")
    found: dict[str, np.ndarray] = {}
    plain: dict[str, np.ndarray] = {}  # As they read with a decimal point and nothing unusual.
    numeric: dict[str, pa.Array] = {}
    for name, column in columns.items():
        values = _cast(column)
        if values is None:
            column = blank_missing(column)
            values = _cast(column)
        if values is not None:
            plain[name], numeric[name] = values, column
        elif (switches := _read_switches(column)) is not None:
            found[name] = switches
        elif _mostly_numbers(column):
            numeric[name] = column
    if len(plain) == len(numeric) and decimal != "," and (decimal or separator != ";"):
        return found | plain

    shown = {name: decimal or _shown_mark(column) for name, column in numeric.items()}
    marks = {mark for mark in shown.values() if mark in _OTHER}
    for name, column in numeric.items():
        mark = shown[name]
        if mark == "either" and len(marks) != 1:
            at = pc.index(pc.match_substring_regex(column, _EITHER), True).as_py()
            raise ReRouteError(
                f"column {name!r}, data row {at + 1}: the mark in {column[at].as_py()!r} could be a decimal "
                "mark or could group thousands. Name the decimal mark with decimal='.' or decimal=','."
            )
        mark = next(iter(marks)) if mark == "either" else mark or "."
        found[name] = plain[name] if mark == "." and name in plain else _read_spelled(name, column, mark)
    return found


def blank_missing(column: pa.Array) -> pa.Array:
    """Trim the cells, and make null the ones that say that there is no value."""
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(sorted(MISSING), column.type)), None, column)


def _sample(column: pa.Array) -> pa.Array:
    column = column.drop_null()
    return (
        column if len(column) <= SAMPLE else column.take(np.linspace(0, len(column) - 1, SAMPLE, dtype=int))
    )


def _cast(column: pa.Array) -> np.ndarray | None:
    try:
        column[:SAMPLE].cast(pa.float64())  # Failing on every cell of a long column is slow.
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None
    if len(values) and abs(values[0]) > 2**53 and not column.null_count:
        try:
            return column.cast(pa.int64()).to_numpy(zero_copy_only=False, writable=True)  # Nanosecond clocks.
        except pa.ArrowInvalid:
            pass
    return values


def _read_switches(column: pa.Array) -> np.ndarray | None:
    """TRUE and FALSE as 1 and 0."""
    try:
        _sample(column).cast(pa.bool_())
        return column.cast(pa.bool_()).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None


def _mostly_numbers(column: pa.Array) -> bool:
    sample = _sample(column)
    # Brackets and a trailing minus count too, so that they are refused by name and not kept as text.
    sample = pc.utf8_trim(sample, "()-")
    matches = pc.or_(*(pc.match_substring_regex(sample, pattern) for pattern in _SPELLING.values()))
    return 2 * pc.sum(matches).as_py() > len(sample)


def _shown_mark(column: pa.Array) -> str | None:
    """The decimal mark that a column shows, "either" if its marks could be both, or None if it has none."""
    for cells in (_sample(column), column):
        if not (_contains(cells, ".") or _contains(cells, ",")):
            continue
        point, comma = (pc.match_substring_regex(cells, _SPELLING[mark]) for mark in ".,")
        only_point, only_comma = pc.sum(pc.and_not(point, comma)), pc.sum(pc.and_not(comma, point))
        if only_point.as_py() or only_comma.as_py():
            return "." if only_point.as_py() >= only_comma.as_py() else ","
        if cells is column and pc.any(pc.match_substring_regex(cells, _EITHER)).as_py():
            return "either"
    return None


def _contains(column: pa.Array, character: str) -> bool:
    """Whether any cell may hold `character`: one scan of the bytes, far quicker than cell by cell."""
    return character.encode() in bytes(column.buffers()[2] or b"")


def _read_spelled(name: str, column: pa.Array, mark: str) -> np.ndarray:
    if not _contains(column, _OTHER[mark]):
        values = _cast(pc.replace_substring(column, mark, ".") if _contains(column, ",") else column)
        if values is not None:
            return values
    at = pc.index(pc.match_substring_regex(column, _SPELLING[mark]), False).as_py()
    if at >= 0:
        raise ReRouteError(
            f"column {name!r}, data row {at + 1}: expected a number such as -12{mark}5 like the rest of the "
            f"column, found {column[at].as_py()[:60]!r}. Correct or empty the cell, or name the column in "
            "text_columns= if it holds labels."
        )
    changes = dict.fromkeys(_OTHER[mark] + _SPACE, "") | {"\N{MINUS SIGN}": "-", "d": "e", "D": "e"}
    for old, new in (*changes.items(), (mark, ".")):
        if _contains(column, old):
            column = pc.replace_substring(column, old, new)
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)

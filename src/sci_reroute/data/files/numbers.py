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
    columns: dict[str, pa.Array], decimal: str | None, separator: str | None, shown_mark: str | None
) -> dict[str, np.ndarray]:
    """The columns in which most cells are numbers, as floats. Any other cell in one is an error."""
    found: dict[str, np.ndarray] = {}
    plain: dict[str, np.ndarray] = {}  # As they read with a decimal point and nothing unusual.
    numeric: dict[str, pa.Array] = {}
    for name, column in columns.items():
        # A sample decides what a column is, so that a column of text is never scanned.
        sample = blank_missing(_sample(column)).drop_null()
        if len(sample) < SAMPLE / 2 < len(column) - column.null_count:
            sample = _sample(blank_missing(column))
        if cast_numbers(sample) is not None and (values := _cast_with_blanks(column)) is not None:
            plain[name], numeric[name] = values, column
        elif _is_switch(sample) and _is_switch(switches := blank_missing(column)):
            found[name] = switches.cast(pa.bool_()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        elif _mostly_numbers(sample):
            numeric[name] = column
    if len(plain) == len(numeric) and (decimal or shown_mark or ("," if separator == ";" else ".")) == ".":
        return found | plain

    shown = {name: decimal or _shown_mark(column) for name, column in numeric.items()}
    marks = {mark for mark in (shown_mark, *shown.values()) if mark in _OTHER}
    for name, column in numeric.items():
        mark = shown[name]
        if mark == "either" and len(marks) != 1:
            at = pc.index(pc.match_substring_regex(blank_missing(column), _EITHER), True).as_py()
            raise ReRouteError(
                f"column {name!r}, data row {at + 1}: the mark in {column[at].as_py()!r} could be a decimal "
                "mark or could group thousands. Name the decimal mark with decimal='.' or decimal=','."
            )
        mark = next(iter(marks)) if mark == "either" else mark or "."
        found[name] = plain[name] if mark == "." and name in plain else _read_spelled(name, column, mark)
    return found


def find_plain_columns(
    head: list[pa.Array], decimal: str | None, separator: str
) -> tuple[str | None, set[int]]:
    """The decimal mark that a table's first rows show, and the columns in which they are plain numbers."""
    cells = pa.concat_arrays(head)

    def matches(pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(cells, pattern).fill_null(True)
        return found.to_numpy(zero_copy_only=False).reshape(len(head), -1)

    # Beyond 15 digits a whole number is a clock or a key, which a float would round.
    plain = {mark: matches(rf"^[-+]?\d{{1,15}}([{mark}]\d*)?([eE][-+]?\d+)?$") for mark in _OTHER}
    settled = ~matches(_EITHER)
    shown = [mark for mark, other in _OTHER.items() if (plain[mark] & ~plain[other] & settled).any()]
    mark = decimal or (shown[0] if len(shown) == 1 else None)
    if mark is None and (shown or separator == ";" or contains(cells, ",")):
        return None, set()
    fits = plain[mark or "."]
    return mark, {at for at, column in enumerate(head) if fits[at].all() and column.null_count < len(column)}


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def blank_missing(column: pa.Array) -> pa.Array:
    """Trim the cells, and make null the ones that say that there is no value."""
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(sorted(MISSING), column.type)), None, column)


def contains(column: pa.Array, *characters: str) -> bool:
    """Whether any cell may hold one of `characters`: a scan of the bytes, far quicker than cell by cell."""
    text = bytes(column.buffers()[2] or b"")
    return any(character.encode() in text for character in characters)


def _sample(column: pa.Array) -> pa.Array:
    if column.null_count:
        column = column.drop_null()
    if len(column) <= SAMPLE:
        return column
    return column.take(np.linspace(0, len(column) - 1, SAMPLE, dtype=int))


def _cast_with_blanks(column: pa.Array) -> np.ndarray | None:
    """Each clean-up costs as much as the cast, so it is done only if the cast fails without it."""
    values = cast_numbers(column)
    if values is None and contains(column, " "):
        values = cast_numbers(pc.ascii_trim_whitespace(column))
    return cast_numbers(blank_missing(column)) if values is None else values


def cast_numbers(column: pa.Array) -> np.ndarray | None:
    """The cells as numbers, or None unless every one is a plain number."""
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


def _is_switch(column: pa.Array) -> bool:
    """Whether the cells are TRUE and FALSE, which read as 1 and 0."""
    try:
        column.cast(pa.bool_())
    except pa.ArrowInvalid:
        return False
    return True


def _mostly_numbers(sample: pa.Array) -> bool:
    # Brackets and a trailing minus count too, so that they are refused by name and not kept as text.
    sample = pc.utf8_trim(sample, "()-")
    matches = pc.or_(*(pc.match_substring_regex(sample, pattern) for pattern in _SPELLING.values()))
    return 2 * pc.sum(matches, min_count=0).as_py() > len(sample)


def _shown_mark(column: pa.Array) -> str | None:
    """The decimal mark that a column shows, "either" if its marks could be both, or None if it has none."""
    for cells in (_sample(column), column):
        if not contains(cells, ".", ","):
            continue
        cells = blank_missing(cells)
        point, comma = (pc.match_substring_regex(cells, _SPELLING[mark]) for mark in ".,")
        only_point, only_comma = pc.sum(pc.and_not(point, comma)), pc.sum(pc.and_not(comma, point))
        if only_point.as_py() or only_comma.as_py():
            return "." if only_point.as_py() >= only_comma.as_py() else ","
        if len(cells) == len(column) and pc.any(pc.match_substring_regex(cells, _EITHER)).as_py():
            return "either"
    return None


def _read_spelled(name: str, column: pa.Array, mark: str) -> np.ndarray:
    if mark == "," and not contains(column, "."):
        # One byte for another, so the cells keep their bounds.
        valid, bounds, text = column.buffers()
        buffers = [valid, bounds, pa.py_buffer(bytes(text or b"").translate(bytes.maketrans(b",", b".")))]
        values = _cast_with_blanks(
            pa.Array.from_buffers(column.type, len(column), buffers, offset=column.offset)
        )
        if values is not None:
            return values
    column = blank_missing(column)
    at = pc.index(pc.match_substring_regex(column, _SPELLING[mark]), False).as_py()
    if at >= 0:
        raise ReRouteError(
            f"column {name!r}, data row {at + 1}: expected a number such as -12{mark}5 like the rest of the "
            f"column, found {column[at].as_py()[:60]!r}. Correct or empty the cell, or name the column in "
            "text_columns= if it holds labels."
        )
    changes = dict.fromkeys(_OTHER[mark] + _SPACE, "") | {"\N{MINUS SIGN}": "-", "d": "e", "D": "e"}
    for old, new in (*changes.items(), (mark, ".")):
        if contains(column, old):
            column = pc.replace_substring(column, old, new)
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)

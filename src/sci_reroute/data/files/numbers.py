"""Columns of text to numbers, with either decimal mark.

`12,5` and `0.25` show which mark a column uses; `1,234` and `1.234` do not. A column that holds only
the second kind follows the rest of the table, and where the table does not settle it the user must.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.core.numerals import GROUPING_SPACES, MINUS, tabulated
from sci_reroute.errors import ReRouteError

_NO_VALUE = ("nan", "na", "n/a", "n.a.", "null", "none", "missing", "nat", "<na>", "-", "--", "---", ".", "?")
_SHEET_ERRORS = ("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = frozenset(("", "NaN", "NaT", "\N{EN DASH}", "\N{EM DASH}", *_SHEET_ERRORS)).union(
    *((word, word.upper(), word.title()) for word in _NO_VALUE)
)
SAMPLE = 1000
_SPELLING = {mark: rf"^({tabulated(mark)}|[-+{MINUS}]?(?i:inf|infinity|nan))$" for mark in ".,"}


def read_numbers(
    columns: dict[str, pa.Array], decimal: str | None, table_mark: str | None, points_group: bool
) -> dict[str, np.ndarray]:
    """The columns in which most cells are numbers, as floats. Any other cell in one is an error.

    `table_mark` is that of the columns already read, and `points_group` whether 1.250 may well be 1250.
    """
    found, numeric = {}, {}
    for name, column in columns.items():
        # A sample decides what a column is, so that a column of text is never matched cell by cell.
        sample = blank_missing(_sample(column)).drop_null()
        if len(sample) < SAMPLE / 2 < len(column) - column.null_count:
            sample = _sample(blank_missing(column))
        # Brackets and a trailing minus count too, so that they are refused by name and not kept as text.
        if 2 * pc.sum(pc.or_(*_fits(pc.utf8_trim(sample, "()-"))), min_count=0).as_py() > len(sample):
            numeric[name] = blank_missing(column)
        elif (
            cast(sample, pa.bool_()) is not None
            and (own := cast(blank_missing(column), pa.bool_())) is not None
        ):
            found[name] = as_numbers(own)

    plain = {name: cast(column, pa.float64()) for name, column in numeric.items()}
    if all(own is not None for own in plain.values()) and not points_group and table_mark != ",":
        decimal = decimal or "."
    shown = {name: {decimal} if decimal else marks_in(column) for name, column in numeric.items()}
    marks = {str(table_mark)}.union(*shown.values()) & {".", ","}
    for name, column in numeric.items():
        own_marks = shown[name] - {"either"} or (marks if shown[name] else {"."})
        if len(own_marks) != 1 and shown[name] == {"either"}:
            at = pc.index(pc.match_substring_regex(column, "[.,]"), True).as_py()
            raise ReRouteError(
                f"column {name!r}, data row {at + 1}: the mark in {column[at].as_py()!r} could be a decimal "
                "mark or could group thousands. Name the decimal mark with decimal='.' or decimal=','."
            )
        mark = max(sorted(own_marks), key=lambda mark: pc.sum(_fits(_sample(column))[mark == ","]).as_py())
        if mark == "," or plain[name] is None:
            column = _respell(name, column, mark)
        whole = cast(column, pa.int64())
        found[name] = as_numbers(column.cast(pa.float64()) if whole is None else whole)
    return found


def as_numbers(column: pa.Array) -> np.ndarray:
    """As floats, but for whole numbers that a float would round, such as a clock's nanoseconds."""
    is_huge = pa.types.is_integer(column.type) and not column.null_count and abs(column[0].as_py()) > 2**53
    if not (is_huge or pa.types.is_floating(column.type) or pa.types.is_temporal(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False, writable=True)


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def blank_missing(column: pa.Array, words: Iterable[str] = MISSING) -> pa.Array:
    """Trim the cells, and make null the ones that say that there is no value."""
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(column, pa.array(sorted(words), column.type)), None, column)


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The cells as `kind`, or None unless every one plainly is."""
    with suppress(pa.ArrowInvalid):
        column[:SAMPLE].cast(kind)  # Failing on every cell of a long column is slow.
        return column.cast(kind)
    return None


def marks_in(cells: pa.Array) -> set[str]:
    """The decimal marks that some number shows, and "either" if the mark of some could be both."""
    cells = cells.cast(pa.large_string())
    point, comma = _fits(cells.filter(pc.match_substring_regex(cells, "[.,]")))
    shown = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point), "either": pc.and_(point, comma)}
    return {mark for mark, cells in shown.items() if pc.any(cells).as_py()}


def _fits(cells: pa.Array) -> list[pa.Array]:
    return [pc.match_substring_regex(cells, pattern) for pattern in _SPELLING.values()]


def _sample(column: pa.Array) -> pa.Array:
    column = column.drop_null()
    return column.take(np.linspace(0, len(column) - 1, SAMPLE, dtype=int)) if len(column) > SAMPLE else column


def _respell(name: str, column: pa.Array, mark: str) -> pa.Array:
    """With a decimal point and nothing unusual."""
    if (at := pc.index(pc.match_substring_regex(column, _SPELLING[mark]), False).as_py()) >= 0:
        raise ReRouteError(
            f"column {name!r}, data row {at + 1}: expected a number such as -12{mark}5 like the rest of the "
            f"column, found {column[at].as_py()[:60]!r}. Correct the cell, or list it in missing= if it marks "
            "a missing value, or name the column in text_columns= if it holds labels."
        )
    column = pc.replace_substring_regex(column, f"[{'.,'.replace(mark, '')}{GROUPING_SPACES}]", "")
    for old, new in ((MINUS, "-"), ("d", "e"), ("D", "e"), (mark, ".")):
        column = pc.replace_substring(column, old, new)
    return column

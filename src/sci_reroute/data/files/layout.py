"""Find the table among the rows that people put around it: titles, units, comments and totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.data.files.names import list_names, split_units
from sci_reroute.data.files.numbers import MISSING
from sci_reroute.data.units import is_unit
from sci_reroute.errors import ReRouteError

HEAD_ROWS, HEAD_SIZE = 300, 200_000
MAX_COLUMNS = 20_000

_Row = TypeVar("_Row", str, list[str])
_VALUE = re.compile(r"[-+\u2212(]?[.,]?\d(?:[-+\u2212\d.,:/' \xa0\u202f)%]|[eEdDT](?=[-+]?\d)|Z$)*")
_REMARK = re.compile(r"```|#(?!\d+\b|[A-Z/0]+[!?]|N/A|NV\b)")  # Not a label such as #12, nor #DIV/0!.
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|std|stdev):?", re.IGNORECASE)


@dataclass
class Layout:
    header: list[str]
    units: list[str]
    first_row: int


@dataclass
class Cells:
    """A table's named columns, with an empty cell as null. Text is not yet read as numbers or dates."""

    columns: dict[str, pa.Array]
    units: dict[str, str]
    separator: str | None = None
    shown_mark: str | None = None
    """The decimal mark of the columns that are already numbers."""


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date, in any spelling."""
    return _VALUE.fullmatch(cell.strip()) is not None


def is_remark(row: list[str]) -> bool:
    """Whether a row is empty, a comment or a code fence."""
    return not "".join(row).strip() or _REMARK.match(row[0].strip()) is not None


def first_rows(rows: Iterable[_Row]) -> list[_Row]:
    """The rows in which to look for the header: fewer where they are long."""
    head, size = [], 0
    for row in islice(rows, HEAD_ROWS):
        head.append(row)
        size += len(row)
        if size > HEAD_SIZE and len(head) >= 20:
            break
    return head


def find_layout(rows: list[list[str]]) -> Layout:
    """The header is the row with the most distinct words that has numbers below it."""
    rows = [_trim(row) for row in rows]
    others = [[cell for cell in row if not is_value(cell)] for row in rows]
    values = [len(row) - len(rest) for row, rest in zip(rows, others, strict=True)]
    words = [len(set(rest) - MISSING) for rest in others]
    numeric = [at for at, row in enumerate(rows) if values[at] and not is_remark(row)]
    if not numeric:
        found = "no numbers" if any(rows) else "nothing"
        raise ReRouteError(f"expected a header with rows of numbers below it, found {found}.")
    width = max(len(rows[at]) for at in numeric)
    # A comment is a header only if it is as wide as the data, as numpy.savetxt writes one.
    candidates = [at for at in range(numeric[-1]) if not is_remark(rows[at]) or len(rows[at]) == width]
    values_below = [*values, 0]
    for at in reversed(range(len(rows))):
        values_below[at] = values[at] or values_below[at + 1]
    # In a table of two columns, "Operator,Jo" has as many words as the header, but fewer numbers below.
    header = max(candidates, key=lambda at: (words[at], values_below[at + 1]), default=numeric[-1])
    above = [at for at in numeric if at < header and values[at] > words[at]]
    if len(above) > 1:
        raise ReRouteError(
            f"expected one table with one header, found numbers from row {above[0] + 1} and then the names "
            f"{list_names(rows[header], 8)} in row {header + 1}."
        )

    units = [""] * len(rows[header])
    first_row = header + 1
    for below in range(header + 1, numeric[-1]):
        if not rows[below]:
            continue
        if not is_remark(rows[header]) and words[below] <= words[header] and _are_units(rows[below]):
            units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", cell) for cell in rows[below]]
            first_row = below + 1
        elif words[below] == words[header] and not values[below]:
            header, first_row = below, below + 1  # The row above named groups of columns.
            continue
        break

    names = rows[header]
    first_numbers = next((at for at in numeric if at >= first_row), header)
    named = sum(map(bool, names))
    if words[header] <= words[first_numbers] or 2 * named < sum(map(bool, rows[first_numbers])):
        raise ReRouteError(
            f"expected a header row that names the columns, found {list_names(rows[numeric[0]], 8)} "
            f"in row {numeric[0] + 1} with no such row above it."
        )
    if len(names) > MAX_COLUMNS:
        raise ReRouteError(f"expected at most {MAX_COLUMNS:,} columns, found {len(names):,}.")
    return Layout([re.sub(r"^#\s+|^#(?=\w)", "", names[0]), *names[1:]], units, first_row)


def name_columns(columns: list[pa.Array], layout: Layout) -> Cells:
    """Give columns their names and units, and drop empty rows, nameless empty columns and a row of totals."""
    columns = _drop_spare_rows(columns)
    padding = [""] * len(columns)
    kept = [
        (" ".join(unicodedata.normalize("NFC", header).split()) or f"column_{at + 1}", units, column)
        for at, (header, units, column) in enumerate(
            zip(layout.header + padding, layout.units + padding, columns, strict=False)
        )
        if header or column.null_count < len(column)
    ]
    uses = Counter(split_units(header)[0] for header, _, _ in kept)
    cells = Cells({}, {})
    for header, units_below, column in kept:
        name, units = split_units(header)
        if uses[name] > 1:
            name = header  # "T [K]" beside "T [degC]": only the full headers tell them apart.
        if name in cells.columns:
            raise ReRouteError(f"expected each column to have its own name, found {name!r} twice.")
        cells.columns[name] = column
        if units := units or ("" if units_below == "-" else units_below):
            cells.units[name] = units
    return cells


def text_columns(rows: Iterable[list[str]], width: int) -> list[pa.Array]:
    """Rows of any length as `width` columns."""
    padding = [""] * width
    columns = list(zip(*((row + padding)[:width] for row in rows), strict=True)) or [()] * width
    return [pa.array([cell.strip() or None for cell in column], pa.string()) for column in columns]


def _trim(row: list[str]) -> list[str]:
    row = [cell.strip() for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _are_units(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    if any(is_value(cell) and cell != "1" for cell in filled) or not set(filled) - (MISSING - {"-"}):
        return False
    if "1" in filled and any(cell in MISSING - {"-"} for cell in row):
        return False  # More likely a first row of data with cells missing.
    units = sum(cell == "-" or cell[0] in "[(" or (cell != "1" and is_unit(cell)) for cell in filled)
    return 2 * units >= len(filled) + filled.count("1")


def _drop_spare_rows(columns: list[pa.Array]) -> list[pa.Array]:
    if all(column.null_count for column in columns):
        filled = columns[0].is_valid()
        for column in columns[1:]:
            filled = pc.or_(filled, column.is_valid())
        columns = [column.filter(filled) for column in columns]
    end = len(columns[0])
    while end > max(len(columns[0]) - 20, 1) and _is_footer(columns, end - 1):
        end -= 1
    if not end:
        raise ReRouteError("expected rows of data below the header, found none.")
    return [column[:end] for column in columns]


def _is_footer(columns: list[pa.Array], row: int) -> bool:
    """Whether a row at the bottom is a total or a note, whose label no row of data shares."""
    filled = [(column, column[row].as_py()) for column in columns if column[row].is_valid]
    column, label = filled[0]
    if not isinstance(label, str) or label.strip() in MISSING or is_value(label):
        return False
    is_note = len(filled) == 1 and len(columns) > 1
    return (is_note or bool(_SUMMARY.fullmatch(label.strip()))) and pc.index(column, label).as_py() == row

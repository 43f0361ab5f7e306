"""Find the table among the rows that people put around it: titles, units, comments and totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.data.files.keywords import Header, Keywords
from sci_reroute.data.files.names import TIME, could_be, list_names, split_units
from sci_reroute.data.files.numbers import MISSING
from sci_reroute.data.units import is_unit
from sci_reroute.errors import ReRouteError

HEAD_ROWS, HEAD_SIZE = 300, 200_000
MAX_COLUMNS = 20_000

_Row = TypeVar("_Row", str, list[str])
_VALUE = re.compile(r"[-+\u2212(]?[.,]?\d(?:[-+\u2212\d.,:/' \xa0\u202f)%]|[eEdDT](?=[-+]?\d)|Z$)*")
_REMARK = re.compile(r"```|#(?!\d+\b|[A-Z/0]+[!?]|N/A|NV\b)")  # Not a label such as #12, nor #DIV/0!.
_PROSE = frozenset("the each every of from and with by in for is are was on to".split())  # noqa: SIM905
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
    mark: str | None = None
    """The decimal mark that the first rows show."""
    points_group: bool = False
    """Whether the file comes from where 1.250 is often 1250, as its semicolons show."""


class HeaderOnlyError(ReRouteError):
    """A table has names and no rows."""


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date, in any spelling."""
    return _VALUE.fullmatch(cell.strip()) is not None


def is_remark(row: list[str]) -> bool:
    """Whether a row is empty, a comment or a code fence."""
    return not "".join(row).strip() or _REMARK.match(row[0].strip()) is not None


def first_rows(rows: Iterable[_Row], header: Header = None) -> list[_Row]:
    """The rows in which to look for the header: fewer where they are long."""
    rows = iter(rows)
    head, size = list(islice(rows, header if isinstance(header, int) else 0)), 0
    for count, row in enumerate(islice(rows, HEAD_ROWS), 1):
        head.append(row)
        if (size := size + len(row)) > HEAD_SIZE and count >= 20:
            break
    return head


def find_layout(rows: list[list[str]], how: Keywords) -> Layout:
    sizes, rows = list(map(len, rows)), [_trim(row) for row in rows]
    numeric = [at for at, row in enumerate(rows) if any(map(is_value, row)) and not is_remark(row)]
    if not numeric:
        filled = [row for row in rows if row]
        raise (HeaderOnlyError if len(filled) == 1 else ReRouteError)(
            "expected a header with rows of numbers below it, found "
            + (f"no numbers below {list_names(filled[0])}." if filled else "nothing.")
        )
    width = max(len(rows[at]) for at in numeric[len(numeric) // 2 :])
    if isinstance(how.header, list | tuple):
        names = list(map(str, how.header)) or [""] * width
        return Layout(
            names,
            [],
            next(at for at in numeric if len(rows[at]) >= width or sizes[at] == sizes[numeric[-1]] >= width),
        )
    header = how.header - 1 if how.header else _find_header(rows, numeric, width)
    if header >= numeric[-1] or not rows[header]:
        raise ReRouteError(
            f"header={header + 1}: expected names in that row, counted from 1, and numbers below."
        )
    if len(rows[header]) > MAX_COLUMNS:
        raise ReRouteError(f"expected at most {MAX_COLUMNS:,} columns, found {len(rows[header]):,}.")

    layout = Layout(_uncommented(rows[header]), [], header + 1)
    for at in range(header + 1, numeric[-1]):
        row = _uncommented(rows[at]) if is_remark(rows[at]) else rows[at]
        if (
            not layout.units
            and row
            and _words(row) <= _words(layout.header)
            and _are_units(row, is_remark(rows[at]))
        ):
            layout.units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", cell) for cell in row]
        elif is_remark(rows[at]):
            pass
        elif at in numeric or not _words(row) or not (layout.units or _words(row) == _words(layout.header)):
            break
        elif not layout.units and not how.header:
            header, layout.header = at, row  # The row above named groups of columns.
        layout.first_row = at + 1  # After the units, a logger says how it sampled: Avg, Tot, Smp.
    how.show("header", header + 1)
    return layout


def _find_header(rows: list[list[str]], numeric: list[int], width: int) -> int:
    """The row with the most distinct words that has numbers below it. Failing that, a comment."""
    words, values = list(map(_words, rows)), [sum(map(is_value, row)) for row in rows]
    values_below = [*values, 0]
    for at in reversed(range(len(rows))):
        values_below[at] = values[at] or values_below[at + 1]
    # A row that is wider than the data and holds numbers describes the instrument.
    plain = [
        at
        for at in range(numeric[-1])
        if not is_remark(rows[at]) and not (values[at] and len(rows[at]) > width)
    ]
    # In a table of two columns, "Operator,Jo" has as many words as the header, but fewer numbers below.
    header = max(plain, key=lambda at: (words[at], values_below[at + 1]), default=numeric[-1])
    if words[header] < width:
        comments = {at: _uncommented(rows[at]) for at in range(numeric[0]) if is_remark(rows[at])}
        ranks = {
            at: _rank(row)
            for at, row in comments.items()
            if len(row) == width and words[at] > words[header] and not _PROSE.intersection(row)
        }
        best = [at for at in ranks if ranks[at] == max(ranks.values())]
        if best and (len(best) == 1 or ranks[best[0]] != (False, True, False)):
            header = best[-1]

    above = [at for at in numeric if at < header and values[at] > words[at] and len(rows[at]) > 1]
    # Settings begin with their names, and have no header of their own.
    if len(above) > 1 and (is_value(rows[above[1]][0]) or words[above[0] - 1] == len(rows[above[0]])):
        raise ReRouteError(
            f"expected one table with one header, found numbers from row {above[0] + 1} and then the names "
            f"{list_names(rows[header], 8)} in row {header + 1}. To read the second, give header={header + 1}."
        )
    first = next((at for at in numeric if at > header and not _are_units(rows[at], False)), header)
    if words[header] <= words[first] or 2 * sum(map(bool, rows[header])) < sum(map(bool, rows[first])):
        raise ReRouteError(
            f"expected a header row that names the columns, found {list_names(rows[numeric[0]], 8)} in row "
            f"{numeric[0] + 1} with no such row clearly above it. Give header=, as its row's number or as the names."
        )
    return header


def _rank(comment: list[str]) -> tuple[bool, bool, bool]:
    """A header, as numpy.savetxt writes one, may name time, is not all units, and has more than plain words."""
    is_wordy = all(re.fullmatch("[A-Za-z][a-z ]{2,}", cell) for cell in comment)
    return any(could_be([TIME], comment)), not _are_units(comment, True), not is_wordy


def _words(row: list[str]) -> int:
    return len({cell for cell in row if not is_value(cell)} - MISSING)


def _uncommented(row: list[str]) -> list[str]:
    return _trim([re.sub(r"^#\s+|^#(?=\w)", "", cell) for cell in row[:1]] + row[1:])


def name_columns(columns: list[pa.Array], layout: Layout) -> Cells:
    """Give columns their names and units, and drop empty rows, nameless empty columns and a row of totals."""
    headers = [" ".join(unicodedata.normalize("NFC", header).split()) for header in layout.header]
    if any(split_units(header)[1] for header in headers if header.lower().startswith("time/")):
        headers = [
            spaced if split_units(spaced := own.replace("/", " / ", 1))[1] and own[-1] not in ")]" else own
            for own in headers
        ]  # Then E/V is no ratio.
    uses, cells = Counter(split_units(header)[0] for header in headers), Cells({}, {})
    for at, (header, column) in enumerate(zip(headers, _drop_spare_rows(columns), strict=True)):
        name, units = split_units(header or f"column_{at + 1}")
        name = header if uses[name] > 1 else name  # Only the units tell "T [K]" from "T [degC]".
        if name in cells.columns:
            raise ReRouteError(
                f"expected each column to have its own name, found {name!r} twice. Rename them with header=."
            )
        if header or column.null_count < len(column):
            cells.columns[name] = column
            if units := units or "".join(own for own in layout.units[at : at + 1] if own != "-"):
                cells.units[name] = units
    return cells


def _trim(row: list[str]) -> list[str]:
    row = [cell.strip() for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _are_units(row: list[str], every_one: bool) -> bool:
    filled = [cell for cell in row if cell]
    if any(is_value(cell) and cell != "1" for cell in filled) or not set(filled) - (MISSING - {"-"}):
        return False
    if "1" in filled and any(cell in MISSING - {"-"} for cell in row):
        return False  # More likely a first row of data with cells missing.
    units = sum(cell == "-" or cell[0] in "[(" or (cell != "1" and is_unit(cell)) for cell in filled)
    return units == len(filled) if every_one else 2 * units >= len(filled) + filled.count("1")


def _drop_spare_rows(columns: list[pa.Array]) -> list[pa.Array]:
    if all(column.null_count for column in columns):
        filled = reduce(pc.or_, (column.is_valid() for column in columns))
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

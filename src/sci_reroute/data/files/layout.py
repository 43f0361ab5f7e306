"""Find the table among the rows that people put around it: titles, units, comments and totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from sci_reroute.data.files.keywords import Header, Keywords
from sci_reroute.data.files.names import TIME, could_be, list_names, split_units
from sci_reroute.data.files.numbers import MISSING
from sci_reroute.data.units import is_unit
from sci_reroute.errors import ReRouteError

HEAD_ROWS, HEAD_SIZE = 300, 200_000
MAX_COLUMNS = 20_000

_VALUE = re.compile(r"[-+\u2212(]?[.,]?\d(?:[-+\u2212\d.,:/' \xa0\u202f)%]|[eEdDT](?=[-+]?\d)|Z$)*")
_REMARK = re.compile(r"```|#(?!\d+\b|[A-Z/0]+[!?]|N/A|NV\b)")  # Not a label such as #12, nor #DIV/0!.
_WORD = re.compile("[A-Za-z][a-z ]{2,}")
_PROSE = frozenset("the each every of from and with by in for is are was on to".split())  # noqa: SIM905
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|std|stdev):?", re.IGNORECASE)


@dataclass
class Cells:
    """A table's named columns, with an empty cell as null. Text is not yet read as numbers or dates."""

    columns: dict[str, pa.Array]
    units: dict[str, str]
    mark: str | None = None
    """The decimal mark that the first rows show."""
    points_group: bool = False
    """Whether the file comes from where 1.250 is often 1250, as its semicolons show."""


@dataclass
class Layout:
    header: list[str]
    units: list[str]
    first_row: int

    def name(self, columns: list[pa.Array]) -> Cells:
        """Give columns their names and units, and drop empty rows, nameless empty columns and a row of totals."""
        headers = [" ".join(unicodedata.normalize("NFC", header).split()) for header in self.header]
        # Beside time/s, E/V has units too. Elsewhere it may be a ratio.
        slashed = any(split_units(own)[1] for own in headers if own.lower().startswith("time/"))
        parts = [split_units(header or f"column_{at + 1}", slashed) for at, header in enumerate(headers)]
        uses, cells = Counter(name for name, _ in parts), Cells({}, {})
        for at, ((name, units), column) in enumerate(zip(parts, _drop_spare_rows(columns), strict=True)):
            name = headers[at] if uses[name] > 1 else name  # Only the units tell "T [K]" from "T [degC]".
            if name in cells.columns:
                raise ReRouteError(
                    f"expected distinct names, found {name!r} twice. Give others with header=."
                )
            if headers[at] or column.null_count < len(column):
                cells.columns[name] = column
                if units := units or "".join(own for own in self.units[at : at + 1] if own != "-"):
                    cells.units[name] = units
        return cells


class HeaderOnlyError(ReRouteError):
    """A table has names and no rows."""


@lru_cache(2**12)
def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date, in any spelling."""
    return _VALUE.fullmatch(cell.strip()) is not None


def is_remark(row: list[str]) -> bool:
    """Whether a row is empty, a comment or a code fence."""
    return not "".join(row).strip() or _REMARK.match(row[0].strip()) is not None


def first_rows[Row: (str, list[str])](rows: Iterable[Row], header: Header = None) -> list[Row]:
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
        first = next(at for at in numeric if len(rows[at]) >= width or sizes[at] == sizes[numeric[-1]])
        return Layout(list(map(str, how.header)) or [""] * width, [], first)
    header = how.header - 1 if isinstance(how.header, int) else _find_header(rows, numeric, width, sizes)
    if header >= numeric[-1] or not rows[header]:
        raise ReRouteError(f"header={header + 1}: expected names in that row, from 1, and numbers below.")
    if len(rows[header]) > MAX_COLUMNS:
        raise ReRouteError(f"expected at most {MAX_COLUMNS:,} columns, found {len(rows[header]):,}.")

    layout = Layout(_uncommented(rows[header]), [], header + 1)
    for at in range(header + 1, numeric[-1]):
        row, is_comment, words = _uncommented(rows[at]), is_remark(rows[at]), _words(layout.header)
        if row and not layout.units and _words(row) <= words and _are_units(row, is_comment):
            layout.units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", cell) for cell in row]
        elif not is_comment and (
            at in numeric or not _words(row) or not (layout.units or _words(row) == words)
        ):
            break
        elif not (is_comment or layout.units or how.header):
            header, layout.header = at, row  # The row above named groups of columns.
        layout.first_row = at + 1  # After the units, a logger says how it sampled: Avg, Tot, Smp.
    how.show("header", header + 1)
    return layout


def _find_header(rows: list[list[str]], numeric: list[int], width: int, sizes: list[int]) -> int:
    """The row with the most distinct words that has numbers below it. Failing that, a comment as wide as they."""
    words, values = list(map(_words, rows)), [sum(map(is_value, row)) for row in rows]
    values_below = [*values, 0]
    for at in reversed(range(len(rows))):
        values_below[at] = values[at] or values_below[at + 1]
    # A row that is wider than the data and holds numbers describes the instrument.
    usable = [at for at in range(numeric[-1]) if not (values[at] and len(rows[at]) > width)]
    # In a table of two columns, "Operator,Jo" has as many words as the header, but fewer numbers below.
    plain = [at for at in usable if not is_remark(rows[at])]
    header = max(plain, key=lambda at: (words[at], values_below[at + 1]), default=numeric[-1])
    ranks = {}
    for at in set(usable) - set(plain):
        row = _uncommented(rows[at])
        has_time, is_wordy = any(could_be([TIME], row)), all(map(_WORD.fullmatch, row))
        fits = width <= len(row) <= sizes[numeric[-1]] and not _PROSE.intersection(row)
        if fits and words[at] + (has_time and not any(could_be([TIME], rows[header]))) > words[header]:
            ranks[at] = (
                has_time,
                _PROSE.isdisjoint(" ".join(row).split()),
                not _are_units(row, True),
                not is_wordy,
            )
    best = [at for at in ranks if ranks[at] == max(ranks.values())]
    # Of several comments in plain words, any could be the header.
    header = max(best) if best and (len(best) == 1 or ranks[best[0]][0] or ranks[best[0]][-1]) else header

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


def _words(row: list[str]) -> int:
    return len({cell for cell in row if not is_value(cell)} - MISSING)


def _uncommented(row: list[str]) -> list[str]:
    return _trim([re.sub(r"^#\s+|^#(?=\w)", "", cell) for cell in row[:1]] + row[1:])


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

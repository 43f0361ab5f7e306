"""CSV and its kin to columns."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from sci_reroute.data.files.layout import (
    MAX_COLUMNS,
    Cells,
    Layout,
    find_layout,
    first_rows,
    is_remark,
    is_value,
    name_columns,
    text_columns,
)
from sci_reroute.data.files.names import could_be
from sci_reroute.data.files.numbers import contains, find_plain_columns, is_text
from sci_reroute.errors import ReRouteError

MAX_LINE = 1_000_000
# In order of preference. A comma comes late because it may be a decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
SPACES = " "


def read_delimited(path: Path, encoding: str | None, decimal: str | None, labels: Sequence[str]) -> Cells:
    """Columns that may be among `labels` stay text. Others may come back as numbers already."""
    try:
        head = first_rows(_lines(path, encoding))
        separator = _choose_separator(head)
        rows = [_split(line, separator) for line in head]
        layout = find_layout(rows)
        below = [row for row in rows[layout.first_row :] if not is_remark(row)]
        width = Counter(map(len, below)).most_common(1)[0][0]
        mark, plain = find_plain_columns(text_columns(below, len(layout.header)), decimal, separator)
        plain -= {at for at, is_label in enumerate(could_be(labels, layout.header)) if is_label}

        columns = None
        has_spaced_quotes = any(f'{separator} "' in line for line in head)
        if separator != SPACES and not has_spaced_quotes and len(layout.header) <= width <= MAX_COLUMNS:
            types = [pa.float64() if at in plain else pa.large_string() for at in range(width)]
            columns = _read_quickly(path, encoding, separator, layout, types, mark or ".")
        columns = columns or _read_row_by_row(path, encoding, separator, layout)
    except UnicodeError as error:
        raise ReRouteError(
            f"expected {encoding or 'UTF-8'} text, found bytes that are not. Save the file as 'CSV UTF-8', "
            "or name its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error
    return replace(name_columns(columns, layout), separator=separator, shown_mark=mark)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open(encoding=encoding or "utf-8", newline="") as file:
        while line := file.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise ReRouteError(f"expected lines of at most {MAX_LINE:,} characters, found a longer one.")
            yield line.removeprefix("\ufeff")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(_reader([line], separator, strict=False), [])
    except csv.Error:
        return [line]


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == SPACES:
        lines = (line.strip().removeprefix("# ").replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _choose_separator(head: list[str]) -> str:
    """The separator that leaves the most cells looking like numbers, in a table that has a header."""
    lines = [line for line in head if not is_remark([line])][-20:]

    def score(separator: str) -> int:
        return sum(is_value(cell) for line in lines for cell in _split(line, separator)[:100])

    used = [mark for mark in SEPARATORS if 2 * sum(mark in line for line in lines) >= max(len(lines), 1)]
    if used == [","] and not any("," in line and not is_value(line) for line in head):
        return ";"  # One column, with decimal commas: not even the header has a separator.
    if used:
        return max(used, key=score)
    # Mostly a title or notes, or else one column, or columns set apart by spaces.
    used = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    return max([*used, ",", SPACES], key=score)


def _read_quickly(
    path: Path, encoding: str | None, separator: str, layout: Layout, types: list[pa.DataType], mark: str
) -> list[pa.Array] | None:
    """Arrow reads a rectangular table many times faster than Python. None if this one is not."""
    names = [str(position) for position in range(len(types))]

    def skip_remarks(row: Any) -> str:
        return "skip" if is_remark(row.text.split(separator)) else "error"

    # First as the head of the file promises; then as text, with comments allowed.
    for kinds, handler in ((types, None), ([pa.large_string()] * len(types), skip_remarks)):
        try:
            table = pyarrow.csv.read_csv(
                path,
                pyarrow.csv.ReadOptions(
                    skip_rows=layout.first_row,
                    column_names=names,
                    encoding=encoding or "utf8",
                    use_threads=not (handler or encoding),  # Both of these call back into Python.
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=handler),
                pyarrow.csv.ConvertOptions(
                    column_types=dict(zip(names, kinds, strict=True)),
                    decimal_point=mark,
                    null_values=["", " "],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            continue
        columns = [column.combine_chunks() for column in table.columns]
        beyond_header = any(column.null_count < len(column) for column in columns[len(layout.header) :])
        # A line break in a cell may be a stray quote that swallowed rows, which Arrow does not report.
        has_breaks = any(is_text(column) and contains(column, "\n", "\r") for column in columns)
        return None if beyond_header or has_breaks else columns
    return None


def _read_row_by_row(path: Path, encoding: str | None, separator: str, layout: Layout) -> list[pa.Array]:
    """Read a table whose rows differ in length, and name the line where cells cannot be told apart."""
    width = len(layout.header)
    reader = _reader(islice(_lines(path, encoding), layout.first_row, None), separator, strict=True)
    rows: list[list[str]] = []
    line = layout.first_row + 1
    note: str | None = None  # A line of words is a footnote, unless data follow it.
    try:
        for row in reader:
            problem = f"line {line}: expected {width} cells as in the header, found {len(row)}."
            if is_remark(row) and len(row) != width:
                pass
            elif len(row) >= width and not any(cell.strip() for cell in row[width:]):
                if note and any(row):
                    raise ReRouteError(note)
                rows.append(row)
            elif not any(map(is_value, row)):
                note = note or problem
            else:
                hint = " Text or numbers that contain the separator need quotes." if len(row) > width else ""
                raise ReRouteError(problem + hint)
            line = layout.first_row + reader.line_num + 1  # type: ignore[attr-defined]
    except csv.Error as error:
        raise ReRouteError(f"line {line}: a quote is not closed, or a cell is too long ({error}).") from error
    return text_columns(rows, width)

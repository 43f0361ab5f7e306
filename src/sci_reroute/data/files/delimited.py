"""CSV and its kin to columns. Arrow turns the bytes into cells, once the first rows have shown how."""

import csv
import io
import re
from dataclasses import replace
from itertools import islice, zip_longest
from statistics import mode
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from sci_reroute.core.numerals import tabulated
from sci_reroute.data.files.keywords import Keywords
from sci_reroute.data.files.layout import Cells, Layout, find_layout, first_rows, is_remark, is_value
from sci_reroute.data.files.names import RUN_NAMES, TRAJECTORY, could_be
from sci_reroute.data.files.numbers import MISSING, is_text, marks_in
from sci_reroute.data.files.sources import File
from sci_reroute.errors import ReRouteError

MAX_LINE, MAX_UNPACKED_BYTES = 1_000_000, 2**31
SEPARATORS = "\t;|,"  # In order of preference. A comma comes late because it may be a decimal mark.
_NUMBER = re.compile(rf" *({tabulated('.')}|{tabulated(',')}) *")


def read_delimited(file: File, how: Keywords) -> Cells:
    text = _as_utf8(file, how.encoding)
    head = first_rows(io.TextIOWrapper(io.BytesIO(text), "utf-8"), how.header)
    if max(map(len, head), default=0) > MAX_LINE:
        raise ReRouteError(f"expected lines of at most {MAX_LINE:,} characters, found a longer one.")
    how.show("separator", separator := _choose_separator(head, isinstance(how.header, list | tuple)))
    layout = find_layout(rows := [_split(line, separator) for line in head], how)
    below = [row for row in rows[layout.first_row :] if not is_remark(row)]
    width = max(len(layout.header), mode(map(len, below)))

    # Arrow reads a column as numbers if all of it is, and as text if not.
    cells = [cell.strip() for row in below for cell in row]
    shown = {how.decimal} if how.decimal else marks_in(pa.array(cells)) - {"either"}
    mark = shown.pop() if len(shown) == 1 else None
    in_doubt = not mark and (
        separator == ";" or ("," in "".join(cells) if separator == "," else b"," in text)
    )
    is_label = could_be([how.trajectory or TRAJECTORY, *RUN_NAMES, *how.text_columns], layout.header)
    types = {str(at): pa.large_string() for at in range(width)}
    for at, column in enumerate(islice(zip_longest(*below[:20], fillvalue=""), len(is_label))):
        if not is_label[at] and any(map(_NUMBER.fullmatch, column)):
            del types[str(at)]
    conversion = ConvertOptions(column_types=types, null_values=list(MISSING))
    conversion.decimal_point = mark or ("\a" if in_doubt else ".")  # In doubt, only whole numbers are read.

    if b"#" in text:
        text = re.sub(rb"\n#[ \t#][^\r\n]*", b"\n", text)
    if separator == " ":
        text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    elif any(f'{separator} "' in line for line in head):
        text = re.sub(f'[{separator}] +"'.encode(), f'{separator}"'.encode(), text)
    columns = _read_columns(text, separator, width, layout, conversion)
    return replace(layout.name(columns), mark=mark, points_group=separator == ";")


def _as_utf8(file: File, encoding: str | None) -> bytes:
    with file.open() as opened:
        text = opened.read(MAX_UNPACKED_BYTES if file.compression else -1)
        if file.compression and opened.read(1):
            raise ReRouteError(
                f"expected at most {MAX_UNPACKED_BYTES:,} bytes once unpacked. Unpack it first."
            )
    if text.isascii() and not encoding:
        return text
    try:
        return text.decode(encoding or "utf-8").replace("\ufeff", "").encode()
    except UnicodeError as error:
        raise ReRouteError(
            f"expected {encoding or 'UTF-8'} text, found bytes that are not. Save the file as 'CSV UTF-8', "
            "or name its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"^#\s+", "#\N{EM SPACE}", line.strip().replace("\t", " "))  # The mark is no column.
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _choose_separator(head: list[str], is_bare: bool) -> str:
    """Of the marks that part names and not only digits, the one that leaves the most numbers."""
    lines = [line for line in head if not is_remark([line])][-20:]
    worded = [line for line in head if is_bare or not is_value(re.sub("[\t;|]", " ", line))]
    marks = [mark for mark in SEPARATORS if any(mark in line for line in worded)]
    usual = [mark for mark in marks if 2 * sum(mark in line for line in lines) >= len(lines)]
    # With none there is one column, or spaces set the columns apart.
    return max(
        usual or [*marks, "|", " "],
        key=lambda mark: sum(is_value(cell) for line in lines for cell in _split(line, mark)[:100]),
    )


def _read_columns(text: bytes, separator: str, width: int, layout: Layout, conversion: Any) -> list[pa.Array]:
    """Rows of another length than `width` must be comments, footnotes, or differ only in empty last cells."""
    odd: list[Any] = []
    named, skipped, has_quotes = len(layout.header), layout.first_row, b'"' in text
    reading = ReadOptions(use_threads=False, block_size=2**21, skip_rows=skipped)
    reading.column_names = list(map(str, range(width)))
    parsing = ParseOptions(delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=False)
    parsing.invalid_row_handler = lambda row: (odd.append(row), "skip")[1]  # type: ignore[func-returns-value]
    table = read_csv(pa.py_buffer(text), reading, parsing, conversion)
    columns = [_null_if_empty(column.combine_chunks()) for column in table.columns]

    def refusal(line: int, found: int | None) -> ReRouteError:
        problem = (
            f"expected {named} cells as in the header, found {found}." if found else "a quote is not closed."
        )
        hint = " Text or numbers that contain the separator need quotes." * ((found or 0) > named)
        return ReRouteError(f"line {line}: {problem}{hint}")

    evened = {}
    for earlier, row in enumerate(odd):
        cells, later = (
            _split(row.text, separator),
            (own[row.number - skipped - earlier - 1 :] for own in columns),
        )
        if is_remark(cells) or not (any(map(is_value, cells)) or any(own.drop_null() for own in later)):
            continue
        if "\n" in row.text or len(cells) < named or "".join(cells[named:]).strip():
            raise refusal(row.number, None if "\n" in row.text else row.actual_columns)
        quoted = ['"{}"'.format(cell.replace('"', '""')) for cell in (cells + [""] * width)[:width]]
        evened[row.text.encode()] = separator.join(quoted).encode()
    if evened:
        text = b"\n".join(evened.get(line, line) for line in text.splitlines())
        return _read_columns(text, separator, width, layout, conversion)

    # A stray quote swallows rows, which show as a cell with a line break and then a number and a separator.
    swallowed = rf"\n(.*[{separator}])?[-+\d][-+.:/\dT ]*[{separator}]"
    for at, own in enumerate(columns):
        if at >= named and own.null_count < len(own):
            raise refusal(skipped + pc.index(own.is_valid(), True).as_py() + 1, width)
        has_breaks = has_quotes and is_text(own) and b"\n" in bytes(own.buffers()[2] or b"")
        if has_breaks and pc.any(stray := pc.match_substring_regex(own, swallowed)).as_py():
            raise refusal(skipped + pc.index(stray, True).as_py() + 1, None)
    return columns[:named]


def _null_if_empty(column: pa.Array) -> pa.Array:
    empty = is_text(column) and pc.or_(pc.equal(pc.binary_length(column), 0), pc.ascii_is_space(column))
    return pc.if_else(empty, None, column) if empty and empty.true_count else column

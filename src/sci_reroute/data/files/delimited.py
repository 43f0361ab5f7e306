"""CSV and its kin to columns. Arrow turns the bytes into cells, once the first rows have shown how."""

import csv
import io
import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sci_reroute.core.numerals import to_float
from sci_reroute.data.files.keywords import Keywords
from sci_reroute.data.files.layout import (
    Cells,
    Layout,
    find_layout,
    first_rows,
    is_remark,
    is_value,
    name_columns,
)
from sci_reroute.data.files.names import RUN_NAMES, TRAJECTORY, could_be
from sci_reroute.data.files.numbers import MISSING, is_text, marks_in
from sci_reroute.data.files.sources import File
from sci_reroute.errors import ReRouteError

MAX_LINE, MAX_UNPACKED_BYTES = 1_000_000, 2**31
SEPARATORS = "\t;|,"  # In order of preference. A comma comes late because it may be a decimal mark.


def read_delimited(file: File, how: Keywords) -> Cells:
    with file.open() as opened:
        text = opened.read(MAX_UNPACKED_BYTES + 1 if file.compression else -1)
    if file.compression and len(text) > MAX_UNPACKED_BYTES:
        raise ReRouteError(
            f"expected a file that unpacks to at most {MAX_UNPACKED_BYTES:,} bytes. Unpack it."
        )
    try:
        if how.encoding or not text.isascii():
            text = text.decode(how.encoding or "utf-8").replace("\ufeff", "").encode()
    except UnicodeError as error:
        raise ReRouteError(
            f"expected {how.encoding or 'UTF-8'} text, found bytes that are not. Save the file as 'CSV UTF-8', "
            "or name its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error
    head = first_rows(io.TextIOWrapper(io.BytesIO(text), "utf-8"), how.header)
    if max(map(len, head), default=0) > MAX_LINE:
        raise ReRouteError(f"expected lines of at most {MAX_LINE:,} characters, found a longer one.")
    separator = _choose_separator(head, isinstance(how.header, list | tuple))
    rows = [_split(line, separator) for line in head]
    layout = find_layout(rows, how)
    below = [row for row in rows[layout.first_row :] if not is_remark(row)]

    # Arrow reads a column as numbers if all of it is, but only where the decimal mark is beyond doubt.
    shown = (
        {how.decimal} if how.decimal else marks_in(pa.array([cell.strip() for row in below for cell in row]))
    )
    mark = next(iter(shown - {"either"})) if len(shown - {"either"}) == 1 else None
    has_commas = any("," in cell for row in below for cell in row) if separator == "," else b"," in text
    in_doubt = mark is None and (separator == ";" or has_commas)
    is_label = could_be([how.trajectory or TRAJECTORY, *RUN_NAMES, *how.text_columns], layout.header)
    numeric = {
        at
        for row in below[:20]
        for at, cell in enumerate(row[: len(is_label)])
        if not (in_doubt or is_label[at]) and to_float(cell.strip().replace(",", ".")) is not None
    }
    width = max([len(layout.header), *(size for size, _ in Counter(map(len, below)).most_common(1))])
    numbers = pyarrow.csv.ConvertOptions(
        column_types={str(at): pa.large_string() for at in range(width) if at not in numeric},
        null_values=sorted(MISSING),
        true_values=["TRUE"],
        false_values=["FALSE"],
        decimal_point=mark or ".",
    )

    if b"#" in text:
        text = re.sub(rb"\n#[ \t#][^\r\n]*", b"\n", text)
    if separator == " ":
        text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    elif b'"' in text and any(f'{separator} "' in line for line in head):
        text = re.sub(re.escape(separator.encode()) + b' +"', f'{separator}"'.encode(), text)
    cells = name_columns(_read_cells(text, separator, width, layout, numbers), layout)
    cells.mark, cells.points_group = mark, separator == ";"
    how.show("separator", separator)
    return cells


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


def _read_cells(text: bytes, separator: str, width: int, layout: Layout, numbers: Any) -> list[pa.Array]:
    """Rows of another length than `width` must be comments, footnotes, or differ only in empty last cells."""
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=2**21,
            skip_rows=layout.first_row,
            column_names=list(map(str, range(width))),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        numbers,
    )
    columns = [own.combine_chunks() for own in table.columns]
    columns = [
        pc.if_else(pc.equal(pc.ascii_trim_whitespace(own), ""), None, own) if is_text(own) else own
        for own in columns
    ]
    named, evened = len(layout.header), {}
    for before, row in enumerate(odd):
        cells, at = _split(row.text, separator), row.number - layout.first_row - 1 - before
        is_last = all(own[at:].null_count == len(own[at:]) for own in columns)
        if is_remark(cells) or (is_last and not any(map(is_value, cells))):
            continue
        if "\n" in row.text or len(cells) < named or "".join(cells[named:]).strip():
            hint = " Text or numbers that contain the separator need quotes." * (len(cells) > named)
            problem = f"expected {named} cells as in the header, found {row.actual_columns}.{hint}"
            raise ReRouteError(
                f"line {row.number}: " + ("a quote is not closed." if "\n" in row.text else problem)
            )
        quoted = [cell.replace('"', '""') for cell in cells[:named]]
        evened[row.text.encode()] = separator.join(
            [f'"{cell}"' for cell in quoted] + [""] * (width - named)
        ).encode()
    if evened:
        text = b"\n".join(evened.get(line, line) for line in text.splitlines())
        return _read_cells(text, separator, width, layout, numbers)

    # A stray quote swallows rows, which then show as a cell with a line break and numbers between separators.
    swallowed = (
        rf"(?s)\n(.*[{separator}])?[-+.\d]+[{separator}]" if named > 2 else rf"\n[-+.\d]+[{separator}]"
    )
    for own in filter(is_text, columns if b'"' in text else []):
        if (at := pc.index(pc.match_substring_regex(own, swallowed), True).as_py()) >= 0:
            raise ReRouteError(f"line {layout.first_row + at + 1}: a quote is not closed.")
    for own in columns[named:]:
        if own.null_count < len(own):
            line = layout.first_row + pc.index(own.is_valid(), True).as_py() + 1
            raise ReRouteError(f"line {line}: expected {named} cells as in the header, found {width}.")
    return columns[:named]

"""An xlsx sheet to columns of text, so that it is read by the same rules as a CSV file."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sci_reroute.data.files.layout import Cells, find_layout, first_rows, is_value, name_columns, text_columns
from sci_reroute.data.files.names import find_role, list_names
from sci_reroute.errors import ReRouteError

MAX_UNPACKED_BYTES, MAX_CELLS = 2**30, 20_000_000


def read_workbook(path: Path, sheet: str | None) -> Cells:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        raise ReRouteError(
            f"expected a workbook that unpacks to at most {MAX_UNPACKED_BYTES:,} bytes, found {unpacked:,}. "
            "Save it as CSV or Parquet."
        )
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and charts, which are not read.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        chosen = book[find_role("sheet", sheet, book.sheetnames)] if sheet else _only_table(book)
        layout = find_layout(first_rows(_rows(chosen)))
        width = len(layout.header)  # Cells to the right of the header are someone's side notes.
        below = filter(any, islice(_rows(chosen, width), layout.first_row, None))
        rows = list(islice(below, MAX_CELLS // width + 1))
    if len(rows) * width > MAX_CELLS:
        raise ReRouteError(f"expected a sheet of at most {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
    return name_columns(text_columns(rows, width), layout)


def _only_table(book: Any) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if len(sheets) == 1:
        return sheets[0]
    tables = [sheet for sheet in sheets if _holds_table(first_rows(_rows(sheet)))]
    if len(tables) != 1:
        raise ReRouteError(
            f"expected one sheet with a table, found {len(tables)}. "
            f"Choose among {list_names(sheet.title for sheet in tables or sheets)} with sheet=."
        )
    return tables[0]


def _holds_table(rows: list[list[str]]) -> bool:
    try:
        first_row = find_layout(rows).first_row
    except ReRouteError:
        return False
    return sum(any(map(is_value, row)) for row in rows[first_row:]) > 1


def _rows(sheet: Any, width: int | None = None) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # The size that a sheet declares is often wrong.
    return ([_as_text(value) for value in row] for row in sheet.iter_rows(max_col=width, values_only=True))


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        # A true number must not look like text in which the point could group thousands.
        return f"{value}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", str(value)) else str(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {(datetime.datetime.min + value % datetime.timedelta(1)).time()}"
    return str(value)

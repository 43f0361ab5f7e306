"""An xlsx sheet to columns of text, so that it is read by the same rules as a CSV file."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from sci_reroute.data.files.keywords import Keywords, listed
from sci_reroute.data.files.layout import Cells, find_layout, first_rows, is_value
from sci_reroute.data.files.names import RUN_NAMES, TRAJECTORY, could_be, find_role, list_names
from sci_reroute.data.files.sources import File
from sci_reroute.errors import ReRouteError

MAX_UNPACKED_BYTES, MAX_CELLS = 2**30, 20_000_000


def read_workbook(file: File, how: Keywords) -> dict[str, Cells]:
    """The chosen sheets, or the one table, or else a sheet for each run: tables alike, with no trajectory column."""
    import openpyxl

    with file.open() as opened, zipfile.ZipFile(opened) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        raise ReRouteError(
            f"expected a workbook that unpacks to at most {MAX_UNPACKED_BYTES:,} bytes, found {unpacked:,}. "
            "Save it as CSV or Parquet."
        )
    with file.open() as opened, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and charts, which are not read.
        book = openpyxl.load_workbook(opened, read_only=True, data_only=True, keep_links=False)
        sheets = [book[find_role("sheet", name, book.sheetnames)] for name in listed(how.sheet)]
        sheets = sheets or _tables([own for own in book.worksheets if own.sheet_state == "visible"], how)
        return {sheet.title: _read_sheet(sheet, how, MAX_CELLS // len(sheets)) for sheet in sheets}


def _read_sheet(sheet: Any, how: Keywords, most: int) -> Cells:
    layout = find_layout(first_rows(_rows(sheet), how.header), how)
    width = len(layout.header)  # Cells to the right of the header are someone's side notes.
    rows = list(islice(filter(any, islice(_rows(sheet, width), layout.first_row, None)), most // width + 1))
    if len(rows) * width > most:
        raise ReRouteError(f"expected a sheet of at most {most:,} cells. Save it as CSV or Parquet.")
    how.show("sheet", sheet.title)
    columns = [[row[at].strip() or None for row in rows] for at in range(width)]
    return layout.name([pa.array(column, pa.string()) for column in columns])


def _tables(sheets: list[Any], how: Keywords) -> list[Any]:
    headers = {}
    for sheet in sheets if sheets[1:] else ():
        with suppress(ReRouteError):
            layout = find_layout(rows := first_rows(_rows(sheet), how.header), Keywords(header=how.header))
            if sum(any(map(is_value, row)) for row in rows[layout.first_row :]) > 1:
                headers[sheet] = frozenset(layout.header)
    kinds, labels = set(headers.values()), [how.trajectory or TRAJECTORY, *RUN_NAMES]
    are_runs = len(kinds) == 1 and not any(could_be(labels, kinds.pop()))
    if len(sheets) > 1 and len(headers) != 1 and not are_runs:
        titles = list_names(sheet.title for sheet in headers or sheets)
        raise ReRouteError(f"expected one table, or a sheet for each run. Choose among {titles} with sheet=.")
    return list(headers) or sheets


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

"""Write tables in which no text can become a spreadsheet formula."""

import datetime
import math
import numbers
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sci_reroute.core.numerals import NUMBER
from sci_reroute.data.drafts import draft_of
from sci_reroute.errors import ReRouteError

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767

_FORMULA = r'(?=[ "\x00\xa0\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20])'
# A cell can also begin inside our text: a spreadsheet set to another separator splits there, quotes or not.
_CELL_STARTS = {",": re.compile(rf"(^|[;\t\r\n]){_FORMULA}"), "\t": re.compile(rf"(^|[,;\t\r\n]){_FORMULA}")}


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` as .csv, .tsv or .xlsx. A named index becomes the first columns.

    In CSV, text that a spreadsheet would evaluate gets a leading apostrophe. In xlsx every text cell is
    typed as text and stays as it is. Numbers stay numbers. A failed write leaves an existing file intact.

    Examples:
        >>> import pandas as pd
        >>> from sci_reroute.data.files import read_table, write_table
        >>> write_table(pd.DataFrame({"dose": [1.0, 2.0], "response": [0.4, 0.7]}), "doses.xlsx")
        >>> read_table("doses.xlsx")["response"].tolist()
        [0.4, 0.7]
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".xlsx"):
        raise ReRouteError(f"{path}: expected a name ending in .csv, .tsv or .xlsx.")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame]
    try:
        with draft_of(path, str(os.getpid())) as draft:
            if suffix == ".xlsx":
                _write_workbook(frame, header, draft, path)
            else:
                _write_text(frame, header, draft, "," if suffix == ".csv" else "\t")
    except OSError as error:
        raise ReRouteError(f"{path}: cannot be written: {error.strerror or error}.") from error


def _write_text(frame: pd.DataFrame, header: list[str], draft: Path, separator: str) -> None:
    columns = {}
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biufM":
            column = column.astype(object).map(lambda value: _defuse(value, separator), na_action="ignore")
        columns[position] = column.array
    # With CRLF as the line end, the csv module quotes a lone CR as well as a lone LF.
    table, names = pd.DataFrame(columns), [_defuse(name, separator) for name in header]
    table.to_csv(draft, sep=separator, header=names, index=False, lineterminator="\r\n", errors="replace")


def _defuse(value: Any, separator: str) -> Any:
    if isinstance(value, numbers.Real):
        return value
    text = str(value)
    return text if re.fullmatch(NUMBER, text) else _CELL_STARTS[separator].sub(r"\1'", text)


def _write_workbook(frame: pd.DataFrame, header: list[str], draft: Path, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(frame) >= SHEET_ROWS or len(header) > SHEET_COLUMNS:
        raise ReRouteError(
            f"{path}: a sheet holds {SHEET_ROWS - 1:,} rows and {SHEET_COLUMNS:,} columns, found "
            f"{len(frame):,} and {len(header):,}. Write a .csv file instead."
        )
    rows = [[_cell_value(value, path) for value in row] for row in (header, *frame.itertuples(False, None))]
    with draft.open("wb") as file:
        book = Workbook(write_only=True)
        sheet = book.create_sheet("data")
        for row in rows:
            for at, value in enumerate(row):
                if isinstance(
                    value, str
                ):  # With quotePrefix it stays text even after someone edits the cell.
                    row[at] = cell = WriteOnlyCell(sheet, value)
                    cell.data_type, cell.quotePrefix = "s", True
            sheet.append(row)
        book.save(file)


def _cell_value(value: Any, path: Path) -> Any:
    """`value` as a number, a date or text that a sheet can hold."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return value
    if isinstance(value, datetime.datetime) and value.tzinfo is None and value.year > 1900:
        return value
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))
    if len(text) > CELL_CHARACTERS:
        raise ReRouteError(
            f"{path}: a cell holds {CELL_CHARACTERS:,} characters, found {len(text):,}. Write a .csv instead."
        )
    return text

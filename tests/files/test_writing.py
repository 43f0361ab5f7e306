import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest

from sci_reroute.data.files import read_table, write_table
from sci_reroute.errors import ReRouteError

TEXTS = [
    "=1+1",
    "+A1",
    "-A1",
    "@SUM(A1)",
    " =A1",
    "\t=A1",
    "\r=A1",
    "a\n=A1",
    "a;=A1",
    'a;"=A1',
    "#N/A",
    "plain",
]
FRAME = pd.DataFrame(
    {
        "=header": TEXTS,
        "kind": pd.Categorical(TEXTS),
        "mixed": [-1.5, *TEXTS[1:]],
        "value": -np.arange(1, 13) / 4,
    },
    pd.Index(TEXTS, name="@index"),
)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
@pytest.mark.parametrize("opened_with", [",", ";", "\t"])
def test_no_cell_of_text_starts_a_formula_whatever_the_separator(tmp_path, name, opened_with):
    write_table(FRAME, tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        cells = [cell.strip() for row in csv.reader(file, delimiter=opened_with) for cell in row]
    starts = {cell for cell in cells if cell.startswith(("=", "+", "-", "@"))}
    assert starts <= {str(number) for number in FRAME["value"]}


def test_workbook_text_is_unchanged_and_typed_as_text(tmp_path):
    write_table(FRAME, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    assert [cell.value for cell in sheet[1]] == ["@index", "=header", "kind", "mixed", "value"]
    assert [cell.value for cell in sheet[2]] == ["=1+1", "=1+1", "=1+1", -1.5, -0.25]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_tables_read_back(tmp_path, name):
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=3, freq="12h"),
            "effect": [-1.234, np.nan, np.inf],
            "note": ["café, warm", None, "b"],
        }
    )
    write_table(frame, tmp_path / name)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), frame, check_dtype=False)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(ReRouteError, match="32,767 characters"):
        write_table(pd.DataFrame({"a": ["x" * 40_000]}), tmp_path / "t.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ReRouteError, match="cannot be written"):
        write_table(FRAME, tmp_path / "absent" / "t.csv")

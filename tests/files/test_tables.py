"""Tables as people save them give the same Dataset as a clean one, or a message that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

from sci_reroute.data.files import open_trajectories, read_table
from sci_reroute.errors import ReRouteError

HEADER = "trajectory,time,temp [K],rate,D"
ROWS = [
    "a,2024-01-30,1301.5,0.25,2",
    "a,2024-01-31,1302.25,-0.125,2",
    "a,2024-02-01,1303.125,,2",
    "b,2024-01-30,299.5,1.25,3",
    "b,2024-01-31,298.5,1.5,3",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
EXPECTED = xr.Dataset(
    {
        "temp": (
            ("trajectory", "time"),
            [[1301.5, 1302.25, 1303.125], [299.5, 298.5, np.nan]],
            {"units": "K"},
        ),
        "rate": (("trajectory", "time"), [[0.25, -0.125, np.nan], [1.25, 1.5, np.nan]]),
        "D": ("trajectory", [2.0, 3.0]),
    },
    {"trajectory": ["a", "b"], "time": pd.date_range("2024-01-30", periods=3)},
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **keywords):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return open_trajectories(path, **keywords)

    return open_text


def with_dates(spelling):
    text = CLEAN
    for day in EXPECTED.indexes["time"]:
        text = text.replace(day.strftime("%Y-%m-%d"), day.strftime(spelling))
    return text


SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac line ends": "Title\r" + CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(" [K]", "[K]").replace(",,", ",nan,").replace(",", "   "),
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace(";130", ";1.30"),
    "thousands spaces": GERMAN.replace(";130", ";1\xa030"),
    "thousands commas": CLEAN.replace("1301.5", '"1,301.5"'),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "space after commas": CLEAN.replace(",", ", "),
    "header case and spaces": CLEAN.replace(HEADER, " Trajectory ,TIME,temp  (K), rate,D "),
    "title": "Reactor runs, spring\n\n" + CLEAN,
    "export details": "Exported:,2024-03-01,,,\nRows,5,,,\n,,,,\n" + CLEAN,
    "comments": "# a, b, c, d, e, f, g\n" + CLEAN.replace("b,", "# second run\nb,", 1),
    "header in a comment": "# " + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "group names": "ids,,measured,,\n" + CLEAN,
    "row of units": CLEAN.replace(" [K],rate,D\n", ",rate,D\n,,K,-,-\n"),
    "empty rows": CLEAN.replace("b,", "\n  \n,,,,\nb,", 1) + ",,,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "some trailing separators": CLEAN.replace(",3\n", ",3,,\n"),
    "totals": CLEAN + "Total,,4504.875,2.875,12\n",
    "footnote": CLEAN + "\nSource: the lab\n",
    "unsorted": "\n".join([HEADER, *(ROWS[at] for at in (4, 2, 0, 3, 1))]),
    "missing words": CLEAN.replace(",,", ",#N/A,"),
    "typographic minus": CLEAN.replace("-0.125", "\N{MINUS SIGN}0.125"),
    "fortran exponent": CLEAN.replace("0.25", "2.5D-01"),
} | {
    f"dates {spelling}": with_dates(spelling)
    for spelling in (
        "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%Y/%m/%d %H:%M:%S", "%d %b %Y", '"%B %d, %Y"', "%Y%m%d",
        "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 01:30+01:30", "%d-%b-%Y 01:30 +0130",
    )
}  # fmt: skip


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_result_as_a_clean_table(opened, text):
    xr.testing.assert_identical(opened(text), EXPECTED)


REFUSED = {
    "found nothing": "",
    "found no numbers": HEADER,
    "header row that names the columns": "\n".join(ROWS),
    "'rate' twice": CLEAN.replace(",D", ",rate"),
    "column 'rate', data row 4.*'about 1.25'": CLEAN.replace("1.25,3", "about 1.25,3"),
    "column 'rate', data row 2.*'.0.125.'": CLEAN.replace("-0.125", "(0.125)"),
    "line 3: expected 5 cells.*found 6": CLEAN.replace("1302.25", "1302,25"),
    "line 6: expected 5 cells.*found 3": CLEAN[:-8],
    "line 2: a quote is not closed": 'time,u,note\n0,1,"oops\n1,2,fine\n2,3,fine\n',
    "data row 2: expected a time": CLEAN.replace("a,2024-01-31", "a,"),
    "data row 5: expected a trajectory": CLEAN.replace("b,2024-01-31", ",2024-01-31"),
    "data row 3.*'2024-02-30'": CLEAN.replace("02-01", "02-30"),
    "repeats in trajectory a.*2024-01-30": CLEAN.replace("a,2024-01-31", "a,2024-01-30"),
    "repeats.*name one of 'id'.*trajectory=": CLEAN.replace("trajectory", "id"),
    "several rows.*'day'.*time=": CLEAN.replace("time", "day"),
    "'01/02/2024' could be 2024-02-01 or 2024-01-02": "time,u\n01/01/2024,1\n01/02/2024,2\n",
    "'1,250' could be a decimal mark": "time;u\n0;1,250\n1;2,500\n",
    "'1.250' could be a decimal mark": "time;u\n0;1.250\n1;2.500\n",
    "'24-01-15' could be 2015-01-24 or 2024-01-15": "time,u\n24-01-15,1\n24-01-16,2\n",
    "one table with one header.*row 5": "a,b\n1,2\n3,4\n\nc,d,e\n5,6,7\n",
    "line 2: a quote": 'time,u,note\n0,1,"oops\n1,2,"fine"\n2,3,fine\n',
    "passes midnight": "time,u\n23:58,1\n23:59,2\n00:00,3\n",
    "at most 1,000,000 characters": "x" * 1_000_001,
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_refusal_names_the_file_and_the_cause(opened, message, text):
    with pytest.raises(ReRouteError, match=f"table.csv: .*{message}"):
        opened(text)


def test_keywords_settle_what_is_ambiguous(opened):
    assert opened("time;u\n0;1,250\n1;2,500\n", decimal=",")["u"].values.tolist() == [1.25, 2.5]
    assert opened("time;u\n0;1,250\n1;2,500\n", decimal=".")["u"].values.tolist() == [1250, 2500]
    dates = "time,u\n01/01/2024,1\n01/02/2024,2\n"
    assert opened(dates, dayfirst=True)["time"][1] == np.datetime64("2024-02-01")
    assert opened(dates, dayfirst=False)["time"][1] == np.datetime64("2024-01-02")
    assert opened("u,lot\n1,12\n2,13\n3,14a\n", text_columns=["LOT"])["lot"].values.tolist() == [
        "12",
        "13",
        "14a",
    ]
    assert opened("time,u\n2000-02-29,1\n2000-02-30,2\n", calendar="360_day")["time"].dt.day[1] == 30


def test_a_mark_far_down_a_long_column_is_not_guessed(opened):
    rows = "".join(f"{at}\t{at % 7}\n" for at in range(5000))
    with pytest.raises(ReRouteError, match="data row 2502"):
        opened("time\tu\n" + rows.replace("\n2501\t2\n", "\n2501\t1,250\n"))


def test_another_encoding_is_named_by_the_user(tmp_path):
    (tmp_path / "t.csv").write_bytes("time,T [°C]\n0,1\n1,2\n".encode("cp1252"))
    with pytest.raises(ReRouteError, match="encoding='cp1252'"):
        open_trajectories(tmp_path / "t.csv")
    assert open_trajectories(tmp_path / "t.csv", encoding="cp1252")["T"].attrs["units"] == "°C"


def test_columns_are_named_in_any_case(opened):
    text = CLEAN.replace(HEADER, "Reactor ID,Day,TEMP [K],Rate,D")
    data = opened(text, trajectory="reactor id", time="DAY", names=["temp", "rate", "d"])
    xr.testing.assert_identical(data, EXPECTED)
    with pytest.raises(ReRouteError, match=r"time='hour' is not there.*'Day'"):
        opened(text, time="hour")


def test_an_exact_name_wins_over_another_case(opened):
    data = opened("t,T\n0,300\n1,301\n", time="t")
    assert data["T"].values.tolist() == [300, 301]


def test_a_run_column_keeps_runs_apart_though_time_goes_on(opened):
    assert opened("run,time,u\n1,0,1\n1,1,2\n2,2,3\n2,3,4\n")["u"].values.tolist() == [[1, 2], [3, 4]]


def test_labels_are_kept_as_written(opened):
    text = "trajectory,time,u\n" + "".join(
        f"{label},0,1\n" for label in ("run10", "NA", "run2", "1.10", "1.1")
    )
    assert opened(text)["trajectory"].values.tolist() == ["1.1", "1.10", "NA", "run2", "run10"]


def test_details_above_a_table_as_narrow_as_they_are(opened):
    assert opened("Operator,Jo\nDate,2024-01-01\ntime,u\n0,1\n1,2\n")["u"].values.tolist() == [1, 2]


def test_a_leading_hash_may_be_a_label_or_a_missing_value(opened):
    assert opened("lot,u\n#1,2\n#2,3\n")["lot"].values.tolist() == ["#1", "#2"]
    np.testing.assert_array_equal(opened("u,v\n#N/A,2\n1,3\n")["u"], [np.nan, 1])


def test_rows_beyond_those_that_are_inspected_follow_the_same_rules(opened):
    rows = "".join(f"r{at // 50},{at % 50},{at}.5\n" for at in range(1000))
    data = opened("trajectory,time,u\n" + rows.replace(",900.5\n", ",n/a\n# paused\n") + "Total,,5\n")
    assert data["trajectory"].values.tolist() == [f"r{at}" for at in range(20)]
    np.testing.assert_array_equal(data["u"][18, :2], [np.nan, 901.5])


def test_headers_give_units(opened):
    data = opened("Time(s),u(t),x[0],log(P),T [K],T [degC],share [-],c (mol/(L s))\n0,1,1,1,1,1,1,1\n")
    units = {name: data[name].attrs.get("units") for name in data.variables}
    assert units == {
        "time": "s", "u(t)": None, "x[0]": None, "log(P)": None, "T [K]": "K", "T [degC]": "degC",
        "share": "1", "c": "mol/(L s)",
    }  # fmt: skip


def test_static_table_has_a_trajectory_for_each_row(opened):
    data = opened("time,yield,valve,note\n5,0.5,TRUE,first\n2,0.25,FALSE,second\n", time=False)
    assert dict(data.sizes) == {"trajectory": 2}
    assert data["time_column"].values.tolist() == [5, 2]
    assert data["valve"].values.tolist() == [1, 0]
    assert data["note"].values.tolist() == ["first", "second"]


def test_date_and_clock_in_two_columns(opened):
    data = opened("Date,Time,u\n31.01.2024,23:59:00,1\n01.02.2024,00:00:00,2\n")
    assert list(data.indexes["time"]) == list(pd.date_range("2024-01-31 23:59", periods=2, freq="min"))


def test_durations(opened):
    for first, second in (("0:00:00", "25:30:00"), ("0 days 00:00:00", "1 days 01:30:00")):
        assert opened(f"time,u\n{first},1\n{second},2\n")["time"][1] == np.timedelta64(1530, "m")


def test_numbers_are_read_exactly(opened):
    values = np.random.default_rng(0).lognormal(0, 20, 200)
    assert (opened("u\n" + "\n".join(map(str, values)))["u"] == values).all()


def clean_frame():
    rows = [row.split(",") for row in ROWS]
    frame = pd.DataFrame(rows, columns=HEADER.split(",")).replace("", np.nan)
    return frame.astype({"time": "M8[s]", "temp [K]": float, "rate": float, "D": int})


def test_parquet_with_an_index(tmp_path):
    clean_frame().set_index(["trajectory", "time"]).to_parquet(tmp_path / "t.parquet")
    xr.testing.assert_identical(open_trajectories(tmp_path / "t.parquet"), EXPECTED)


def test_workbook_with_notes_and_a_title(tmp_path):
    path = tmp_path / "t.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["Measured in spring"]}).to_excel(book, sheet_name="Notes", index=False)
        clean_frame().to_excel(book, sheet_name="Runs", index=False, startrow=2, startcol=1)
        book.sheets["Runs"]["A1"] = "Reactor runs"
    xr.testing.assert_identical(open_trajectories(path), EXPECTED)

    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["Runs"])
    book.save(path)
    with pytest.raises(ReRouteError, match="'Runs', 'Runs Copy' with sheet="):
        open_trajectories(path)
    xr.testing.assert_identical(open_trajectories(path, sheet="runs"), EXPECTED)


def test_folder_of_tables(tmp_path):
    for name, start in (("run10", 0), ("run2", 0), ("later", 2)):
        (tmp_path / f"{name}.csv").write_text(f"time,u\n{start},{len(name)}\n{start + 1},0\n")
    (tmp_path / "README.txt").write_text("Not data")
    runs = open_trajectories(tmp_path / "run*.csv")
    assert runs["trajectory"].values.tolist() == ["run2", "run10"]
    assert runs["u"].values.tolist() == [[4, 0], [5, 0]]
    stretches = [tmp_path / "later.csv", tmp_path / "run2.csv"]
    assert open_trajectories(stretches)["u"].values.tolist() == [4, 0, 5, 0]
    assert open_trajectories(stretches, join="trajectory")["u"].shape == (2, 2)
    assert open_trajectories(tmp_path)["u"].shape == (3, 2)

    (tmp_path / "later.csv").write_text("time,u [K]\n2,1\n3,1\n")
    with pytest.raises(ReRouteError, match=r"same units.*'u \[K\]' only in later"):
        open_trajectories(tmp_path)


def test_labels_that_recur_in_other_files_stay_apart(tmp_path):
    for name in ("x", "y"):
        (tmp_path / f"{name}.csv").write_text(CLEAN)
    assert open_trajectories(tmp_path)["trajectory"].values.tolist() == ["x/a", "x/b", "y/a", "y/b"]


def test_published_tables_match_pandas(shared_data):
    for path in [*shared_data.glob("co2_temperature_annual/*.csv"), *shared_data.glob("pv_nrel_mpert/*.csv")]:
        expected = pd.read_csv(path).dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(read_table(path), expected, check_dtype=False, rtol=1e-14, atol=0)
    gases = open_trajectories(shared_data / "co2_temperature_annual" / "ghg_concentrations.csv")
    assert gases["CO2"].sel(time=slice(1751, 1850)).isnull().sum() == 99
    outdoors = next(shared_data.glob("pv_nrel_mpert/nrel*.csv"))
    assert dict(open_trajectories(outdoors).sizes) == {"trajectory": 416}
    with pytest.raises(ReRouteError, match="uneven steps"):
        open_trajectories(outdoors, time="date_time")

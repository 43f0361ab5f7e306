"""Tables as instruments and archives write them. All values are invented."""

import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sci_reroute.data.files import open_trajectories, read_table
from sci_reroute.errors import ReRouteError

NAN = np.nan


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **keywords):
        (tmp_path / "table.dat").write_text(text, encoding="utf-8")
        return open_trajectories(tmp_path / "table.dat", **keywords)

    return open_text


def column(*values, name="u"):
    return f"time,{name}\n" + "".join(f"{at},{value}\n" for at, value in enumerate(values))


def assert_times(data, start, count, step):
    np.testing.assert_array_equal(data["time"], pd.date_range(start, periods=count, freq=step))


@pytest.mark.parametrize(
    "marker",
    ["-9999", "-9999.0", "-999", "-999.9", "-99.99", "-6999", "-32768", "9.97e36", "9.96921e+36", "-1e30"],
)
def test_a_usual_marker_is_missing(opened, marker):
    np.testing.assert_array_equal(opened(column(5, marker, 25))["u"], [5, NAN, 25])


def test_markers_are_told_from_readings(opened):
    np.testing.assert_array_equal(opened(column(-9999, 1200, -6999, 0))["u"], [NAN, 1200, NAN, 0])
    assert opened(column(-9999, -9999))["u"].isnull().all()
    for readings in ((-999, -870, 300), (999, 990, 1013), (-9999, -20000, 3), (1e20, 1e19, 1e18), (999, 999)):
        assert opened(column(*readings))["u"].values.tolist() == list(readings)
    assert opened(column(-9999, 1), missing=[])["u"].values.tolist() == [-9999, 1]


def test_a_doubtful_marker_is_refused_with_advice_that_works(opened):
    with pytest.raises(ReRouteError, match=r"missing=999; .* missing=\{'u': \[\]\}"):
        opened(text := column(10, 999, 350))
    np.testing.assert_array_equal(opened(text, missing=999)["u"], [10, NAN, 350])
    assert opened(text, missing={"u": []})["u"].values.tolist() == [10, 999, 350]


def test_own_markers(opened):
    data = opened("time,a,b\n0,M,0\n1,-1,-1\n2,M,-9999\n3,4,1\n", missing=["M", -1])
    np.testing.assert_array_equal(data.to_dataarray(), [[NAN, NAN, NAN, 4], [0, NAN, NAN, 1]])
    data = opened("time,a,b\n0,0,0\n1,1,1\n", missing={"A": 0})
    np.testing.assert_array_equal(data.to_dataarray(), [[NAN, 1], [0, 1]])
    with pytest.raises(ReRouteError, match="missing='c' is not there"):
        opened(column(1, 2), missing={"c": 1})


@pytest.mark.parametrize(
    ("spelling", "step"),
    [("%Y%m%d%H", "h"), ("%Y%m%d%H%M", "30min"), ("%Y%j", "D"), ("%Y%m", "MS"), ("%Y%m%d", "D")],
)
def test_packed_dates(opened, spelling, step):
    stamps = pd.date_range("2031-12-01" if step == "MS" else "2031-12-31", periods=72, freq=step)
    data = opened("time,level\n" + "".join(f"{own:{spelling}},{at}\n" for at, own in enumerate(stamps)))
    assert_times(data, stamps[0], 72, step)
    assert data["level"].values.tolist() == list(range(72))


def test_packed_dates_of_other_kinds(opened):
    assert_times(opened("time,u\n2031031023,1\n2031031024,2\n2031031101,3\n"), "2031-03-10 23:00", 3, "h")
    assert_times(opened("time,u\n20310331.5,1\n20310401.0,2\n20310401.5,3\n"), "2031-03-31 12:00", 3, "12h")
    assert opened("time,u\n20310229,1\n20310230,2\n20310301,3\n")["time"].dt.day.values.tolist() == [
        29,
        30,
        1,
    ]
    seconds = range(1_900_010_100, 1_900_010_200)
    assert opened("time,u\n" + "".join(f"{at},1\n" for at in seconds))["time"].values.tolist() == list(
        seconds
    )


@pytest.mark.parametrize(
    "head",
    [
        "# pump two, north tank, uncorrected\n# ask before sharing\ntime,level,flow\n",
        "time,level,flow\n# pump two, north tank, uncorrected\n",
        "# readings from the north tank in spring\n#\n# time level flow\n",
        "# time level flow\n# logged each minute\n",
        "# time level flow\n# north tank readings\n",
        "# north tank readings\ntime level flow\n",
    ],
)
def test_prose_is_never_the_header(opened, head):
    rows = "0,4.5,0.1\n1,4.75,0.2\n2,5.25,0.4\n"
    data = opened(head + (rows if "," in head else rows.replace(",", " ")))
    expected = {"level": ("time", [4.5, 4.75, 5.25]), "flow": ("time", [0.1, 0.2, 0.4])}
    xr.testing.assert_identical(data, xr.Dataset(expected, {"time": [0, 1, 2]}))


def test_comments_that_leave_the_header_in_doubt(opened):
    rows = "0 4.5 0.1\n1 4.75 0.2\n"
    for head in ("# logged each minute\n", "", text := "# depth level flow\n# north tank readings\n"):
        with pytest.raises(ReRouteError, match="header="):
            opened(head + rows)
        assert opened(head + rows, header=["time", "h [m]", "q"])["h"].values.tolist() == [4.5, 4.75]
    assert list(opened(text + rows, header=1)) == ["depth", "level", "flow"]
    assert list(opened("# Ising model results\n# T E M\n" + rows)) == ["T", "E", "M"]
    assert opened("# time level flow\n# [s] [m] [L/s]\n" + rows)["flow"].attrs == {"units": "L/s"}
    with pytest.raises(ReRouteError, match="expected 2 cells"):
        opened(rows, header=["time", "h"])
    with pytest.raises(ReRouteError, match=r"header.*at least 1"):
        opened(text + rows, header=0)


@pytest.mark.parametrize("count", [3, 4, 8])
@pytest.mark.parametrize("keywords", [{}, {"time": "TIMESTAMP"}, {"header": 2}])
def test_a_loggers_four_header_rows(opened, count, keywords):
    rows = [
        ["TIMESTAMP", "RECORD", "Soil", "Rain", "Wind", "Batt", "Sun", "Wet"],
        ["TS", "RN", "Deg C", "mm", "m/s", "Volts", "W/m^2", "%"],
        ["", "", "Avg", "Tot", "Avg", "Min", "Avg", "Smp"],
        *(
            [f"2031-05-01 0{at + 1}:00:00", at, 11.5 - at / 4, "NAN" if at else 0.2, 2, 12.5, 0, 80]
            for at in range(3)
        ),
    ]
    text = "".join(",".join(map(repr, row[:count])).replace("'", '"') + "\n" for row in rows)
    data = opened('"TOA5","Meadow","L1","7","v1","CPU:m","9","Hour"\n' + text, **keywords)
    assert_times(data, "2031-05-01 01:00", 3, "h")
    assert (data["Soil"].values.tolist(), data["Soil"].attrs) == ([11.5, 11.25, 11], {"units": "Deg C"})
    if count > 3:
        np.testing.assert_array_equal(data["Rain"], [0.2, NAN, NAN])


def test_numbers_above_the_header(opened):
    basin = " 12.50\n 300.00\n 1000000\nYear Mnth Day rain(mm/day)\n"
    data = opened(basin + "2031 01 01\t0.00\n2031 01 02\t2.50\n2031 01 03\t1.00\n")
    assert_times(data, "2031-01-01", 3, "D")
    assert (data["rain"].values.tolist(), data["rain"].attrs) == ([0, 2.5, 1], {"units": "mm/day"})
    rig = "Rig export\nPoints\t3\t3\nSpacing\t0.5\t0.5\nend of settings\ntime\tforce\tstrain\n"
    data = opened(rig + "0\t1.5\t0.01\n0.5\t1.75\t0.02\n1\t2\t0.03\n")
    assert (data["time"].values.tolist(), data["force"].values.tolist()) == ([0, 0.5, 1], [1.5, 1.75, 2])
    assert list(opened("a,b\n1,2\n3,4\n\nc,d,e\n5,6,7\n", header=5)) == ["c", "d", "e"]
    assert opened("setting,1\n" * 400 + column(7, 8), header=401)["u"].values.tolist() == [7, 8]


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("Year,Month,Day,Hour", "%Y,%m,%d,%H"),
        ("hr,day,month,year", "%H,%d,%m,%Y"),
        ("A,B,C,D,E", "%Y,%m,%d,%H,%M"),
        ("year,doy,hour", "%Y,%j,%H%M"),
        ("when,hour", "%d.%m.%Y,%H"),
        ("when,clock", "%Y%m%d,%I:%M %p"),
        ("yyyy,mm,dd,time", "%Y,%m,%d,%H:%M"),
    ],
)
def test_a_date_over_several_columns(opened, header, spelling):
    stamps = pd.date_range("2031-12-31 22:00", periods=4, freq="h")
    data = opened(
        f"{header},u\n" + "".join(f"{own:{spelling}},1\n" for own in stamps), time=header.split(",")
    )
    assert_times(data, stamps[0], 4, "h")


def test_an_impossible_date_in_parts_is_named(opened):
    with pytest.raises(ReRouteError, match=r"data row 2.*'2031 2 30'"):
        opened("year,month,day,u\n2031,2,28,1\n2031,2,30,2\n", time=["year", "month", "day"])


def test_a_building_simulators_output(opened):
    rows = "".join(f" 03/05  {21 + at}:00:00,{20 + at / 2}\n" for at in range(4))
    for keywords in ({}, {"time": "Date/Time"}):
        data = opened("Date/Time,ROOM:Air Temperature [C](Hourly)\n" + rows, **keywords)
        assert_times(data, "2001-03-05 21:00", 4, "h")
        room = data["ROOM:Air Temperature"]
        assert (room.values.tolist(), room.attrs) == ([20, 20.5, 21, 21.5], {"units": "C"})


def test_dates_with_no_year(opened):
    assert_times(opened("time,u\n12/31 23:00,1\n01/01 00:00,2\n01/01 01:00,3\n"), "2001-12-31 23:00", 3, "h")
    assert_times(opened("time,u\n28 Feb 0:00,1\n29 Feb 0:00,2\n1 Mar 0:00,3\n"), "2000-02-28", 3, "D")
    with pytest.raises(ReRouteError, match=r"could be 05-03 or 03-05.*dayfirst"):
        opened(text := "time,u\n03/05 12:00,1\n03/06 12:00,2\n")
    assert_times(opened(text, dayfirst=False), "2001-03-05 12:00", 2, "D")


@pytest.mark.parametrize("name", ["date", "TIMESTAMP", "Date_Time", "timestamp_start"])
def test_dates_under_another_name_are_the_time(opened, name):
    text = f"{name},u\n" + "".join(f"2031-01-0{day},{day}\n" for day in (1, 2, 3, 4, 5, 7))
    assert_times(opened(text), "2031-01-01", 7, "D")
    assert dict(opened(text, time=False).sizes) == {"trajectory": 6}


def test_dates_that_make_no_series_are_said_not_to_be_used(opened, caplog):
    days = ("01-01", "01-01", "03-07", "03-09", "08-30")
    assert dict(opened("date,u\n" + "".join(f"2031-{day},1\n" for day in days)).sizes) == {"trajectory": 5}
    assert "'date' is not used as time" in caplog.text
    with pytest.raises(ReRouteError, match="repeats"):
        opened("date,u\n" + "".join(f"2031-01-{day:02},1\n" for day in (*range(1, 20), 19)))


@pytest.mark.parametrize("header", ["time/s\tE/V\tI/mA", "Time / s\tE / V\tI / mA"])
def test_units_after_a_slash(opened, header):
    data = opened(header + "\n0\t3.5\t0\n1\t3.625\t1\n")
    assert {name: data[name].attrs["units"] for name in data.variables} == {"time": "s", "E": "V", "I": "mA"}
    assert list(opened("time,C/N\n0,1\n")) == ["C/N"]


def test_a_sheet_for_each_run(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "runs.xlsx") as book:
        pd.DataFrame({"About": ["Measured in spring"]}).to_excel(book, sheet_name="Notes", index=False)
        for name, values in (("cold", [1, 2]), ("warm", [3, 5]), ("hot", [4, 8])):
            pd.DataFrame({"time": [0, 1], "u": values}).to_excel(book, sheet_name=name, index=False)
    assert open_trajectories(path)["u"].to_pandas().T.to_dict("list") == {
        "cold": [1, 2],
        "warm": [3, 5],
        "hot": [4, 8],
    }
    assert open_trajectories(path, sheet=["hot", "cold"])["u"].values.tolist() == [[4, 8], [1, 2]]


def test_files_that_differ_in_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text("time,u,spare,P [Pa]\n0,1,7,1\n1,2,8,2\n")
    (tmp_path / "b.csv").write_text("time,note,u,P [Pa]\n0,x,3,1\n1,y,4,2\n")
    data = open_trajectories(tmp_path)
    assert data["u"].values.tolist() == [[1, 2], [3, 4]]
    np.testing.assert_array_equal(data["spare"], [[7, 8], [NAN, NAN]])
    (tmp_path / "c.csv").write_text("time,u,P [bar]\n0,5,1\n1,6,about 2\n2,7,3\n")
    assert list(open_trajectories(tmp_path, columns="U")) == ["u"]
    with pytest.raises(ReRouteError, match="columns='v' is not there"):
        open_trajectories(tmp_path, columns=["u", "v"])


def test_tables_that_overlap_by_a_step(tmp_path):
    (tmp_path / "a.csv").write_text("time,u\n0,0\n1,1\n2,2\n")
    (tmp_path / "b.csv").write_text("time,u\n2,2.1\n3,3\n4,4\n")
    with pytest.raises(ReRouteError, match="b overlaps the end of a, at 2"):
        open_trajectories(tmp_path)
    assert open_trajectories(tmp_path, join="time")["u"].values.tolist() == [0, 1, 2, 3, 4]
    assert open_trajectories(tmp_path, join="trajectory")["u"].shape == (2, 3)


def test_compressed(tmp_path):
    (tmp_path / "run.csv.gz").write_bytes(gzip.compress(column(4, 5).encode()))
    assert (
        open_trajectories(tmp_path)["u"].values.tolist()
        == read_table(tmp_path / "run.csv.gz")["u"].tolist()
        == [4, 5]
    )


PROFILES = xr.Dataset(
    {
        "T": (("trajectory", "time", "depth"), np.arange(18.0).reshape(2, 3, 3)),
        "air": (("trajectory", "time"), [[1, NAN, 3], [4, 5, 6]]),
        "lat": ("trajectory", [50.0, 60]),
    },
    {"trajectory": ["east", "west"], "time": pd.date_range("2031-01-01", periods=3), "depth": [0.5, 1, 2]},
)


def test_long_tables(opened):
    rows = PROFILES.to_dataframe().reset_index().sample(frac=1, random_state=0)
    text = rows.rename(columns={"trajectory": "Station", "time": "date"}).to_csv(index=False)
    xr.testing.assert_identical(opened(text), PROFILES)
    one = rows[rows["trajectory"] == "east"].drop(columns=["trajectory", "lat"]).to_csv(index=False)
    xr.testing.assert_identical(opened(one), PROFILES.sel(trajectory="east", drop=True).drop_vars("lat"))
    with pytest.raises(ReRouteError, match="axes="):
        opened(one.replace("depth", "probe"))
    assert opened(one.replace("depth", "probe"), axes="probe")["T"].dims == ("time", "probe")
    with pytest.raises(ReRouteError, match="has several rows"):
        opened(one + one.splitlines()[1])


def test_resampling_interpolates_each_column_and_leaves_long_gaps(opened):
    times = np.array([0, 0.7, 2, 2.4, 4.1, 5, 30, 31.5])
    rows = "".join(f"{time},{2 * time},{'' if at % 2 else -time}\n" for at, time in enumerate(times))
    with pytest.raises(ReRouteError, match="resample="):
        opened(text := "time [min],u,slow\n" + rows)
    for step in (1, "60 s"):
        data = opened(text, resample=step)
        assert (data["time"].values.tolist(), data["time"].attrs) == (list(range(32)), {"units": "min"})
        np.testing.assert_allclose(data["u"], [2 * at if at <= 5 or at >= 30 else NAN for at in range(32)])
        np.testing.assert_allclose(data["slow"][:6], [0, -1, -2, -3, -4, NAN])


def test_runs_logged_at_different_rates(opened):
    rows = [
        (run, f"2031-01-0{run} 00:{at:02}", run, at)
        for run in (1, 2)
        for at in range(0, 21, 1 + 3 * (run - 1))
    ]
    text = "run,time,D,u\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    data = opened(text, resample="10min")
    assert data["u"].values.tolist() == [[0, 10, 20]] * 2
    assert (data["trajectory"].values.tolist(), data["D"].values.tolist()) == ([1, 2], [1, 2])
    np.testing.assert_array_equal(data["time"], pd.to_timedelta([0, 10, 20], "min"))
    for step, message in (
        (10, "with a unit"),
        ("1 ms", "times larger"),
        ("3 kg", "converts"),
        ("-1 s", "positive"),
    ):
        with pytest.raises(ReRouteError, match=message):
            opened(text, resample=step)


def test_a_number_with_an_exponent_groups_no_thousands(opened):
    assert opened("time;u\n0;4,718e+01\n1;1,340e+02\n")["u"].values.tolist() == [47.18, 134]


def test_line_breaks_in_cells_are_told_from_stray_quotes(opened):
    assert opened('time,u,note\n0,1,"cold, then\nwarm, dry"\n1,2,x\n')["note"][0] == "cold, then\nwarm, dry"
    with pytest.raises(ReRouteError, match="quote is not closed"):
        opened('time,u,note\n0,1,x\n1,2,"\n2,3,"\n3,4,y\n')

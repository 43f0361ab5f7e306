import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from sci_reroute import ReRouteError
from sci_reroute.jobs.origin import Origin, split_assignments
from sci_reroute.jobs.scenarios import read_scenario
from sci_reroute.jobs.schema import Source
from sci_reroute.jobs.settings import read_settings

DRIVERS = {
    "T": xr.DataArray([280.0, 290.0], dims="trajectory", attrs={"units": "K"}),
    "m": xr.DataArray([1.0, 2.0], dims="trajectory", attrs={"units": "m"}),
    "flow rate": xr.DataArray([1.0, 2.0], dims="trajectory"),
}


def read(*texts):
    do = read_settings(split_assignments(texts, "--set"), DRIVERS, Origin(), ["set"])
    return {name: value(DRIVERS[name]) if callable(value) else value for name, value in do.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T=300", 300),
        (" T = 25 degC", 298.15),
        ("T=0.1,0.2", [0.1, 0.2]),
        ("T=280,290,300", [280, 290, 300]),
        ("T=[0,5]", [0, 5]),
        ("T=20, 30 degC", [293.15, 303.15]),
        ("T=0:10 degC:3", [273.15, 278.15, 283.15]),
        ("T=T+2", [282, 292]),
        ("T=max(T, 285)", [285, 290]),
        ("m=2 m", 2),
        ("m=2*m", [2, 4]),
        ("m=1e3*m", [1000, 2000]),
        ("Flow_Rate=`flow rate` / 2", [0.5, 1]),
    ],
)
def test_settings(text, expected):
    (value,) = read(text).values()
    np.testing.assert_allclose(value, expected)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["T"], "NAME=VALUE"),
        (["t=1"], "one of the emulator's drivers"),
        (["flow rate [L]=1"], "one of the emulator's drivers"),
        (["T=1", "T=2"], "twice"),
        (["T=0,5"], "one number or a sweep"),
        (["T=1,000,000"], "one number or a sweep"),
        (["T=1,250.5"], "one number or a sweep"),
        (["T=1.250,5"], "one number or a sweep"),
        (["T=0,5,1,5"], "to differ"),
        (["T=20 degC, 30"], "a unit after every value"),
        (["T=nan"], "expected a number"),
        (["T=0:1:0.1"], "FIRST:LAST:COUNT"),
        (["T=0:1:999999999999"], "1,000,000 points"),
        (["T=0:1:2000", "m=0:1:2000"], "found 4,000,000"),
        (["T=T + m"], "of 'T' alone"),
        (["T=__import__('os').system(T)"], "one of the functions"),
    ],
)
def test_unclear_settings_are_refused(texts, message):
    with pytest.raises(ReRouteError, match=message):
        read(*texts)


PIECES = [*"T=,:[]()*^-+.`'\\_019e \0²٣", "degC", "K", "1e999", "1e308", "nan", "exp", "__import__"]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(max_size=9),
    st.sampled_from(["T=", ""]),
)
def test_any_setting_gives_numbers_or_is_refused(text, start):
    try:
        (value,) = read(start + text).values()
    except ReRouteError as error:
        assert "xpected" in str(error) or "unit" in str(error) or "could be" in str(error)
    else:
        assert np.asarray(value).dtype == float


def scenario(tmp_path, text, **options):
    (tmp_path / "plan.csv").write_text(text)
    data = xr.Dataset(DRIVERS, {"time": ("time", [0, 30, 60], {"units": "min"})})
    like = Source(path=["runs.csv"], time="minute")
    return read_scenario(Source(path=["plan.csv"], **options), Origin(tmp_path), list(DRIVERS), data, like)


@pytest.mark.parametrize(
    "text",
    [
        "time,flow rate\n0,1.5\n30,2\n60,3\n",
        "Minute;Flow_Rate;note\n60;3;c\n0;1,5;a\n30;2;b\n",
        "time [h],flow rate\n0,1.5\n0.5,2\n1,3\n",
    ],
)
def test_scenarios_as_people_save_them(tmp_path, text):
    values = scenario(tmp_path, text)["flow rate"]
    assert values.values.tolist() == [1.5, 2, 3] and values["time"].values.tolist() == [0, 30, 60]


def test_a_scenario_for_each_trajectory(tmp_path):
    values = scenario(tmp_path, "trajectory,time,T [degC]\nb,0,1\na,0,2\na,30,3\nb,30,4\n")["T"]
    assert values.sel(trajectory="b").values.tolist() == [1, 4] and values.attrs == {"units": "degC"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,T,flow\n0,1,2\n30,1,2\n", r"found \['flow'\]"),
        ("T,m\n1,2\n3,4\n", "a column 'time'"),
        ("time,T\n0,1\n0,2\n", "row 2 again"),
    ],
)
def test_unclear_scenarios_are_refused(tmp_path, text, message):
    with pytest.raises(ReRouteError, match=message):
        scenario(tmp_path, text)

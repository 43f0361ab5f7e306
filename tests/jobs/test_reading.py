"""The keywords of `open_trajectories` in job files, and what `reroute init` says of how it read the data."""

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from jobs.commands import invoke, reroute, table_of, write_job

from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin, read_options
from sci_reroute.jobs.scenarios import read_scenario
from sci_reroute.jobs.schema import Source


def write_site(path):
    """growth = 0.02 light + 0.1 temp, with -9999 for every tenth temp. Returns the temperatures that are there."""
    light, temp = np.random.default_rng(0).uniform([50, 5], [300, 25], (200, 2)).T
    table = pd.DataFrame({"light": light, "temp": temp, "growth": 0.02 * light + 0.1 * temp})
    table.loc[::10, "temp"] = -9999
    table.to_csv(path, index=False)
    return table["temp"][table["temp"] > 0]


def test_a_marker_never_reaches_an_answer(tmp_path):
    known = write_site(tmp_path / "site.csv")
    sections = {
        "data": "site.csv",
        "emulator": {"inputs": ["light", "temp"], "outputs": ["growth"], "pretraining": {"updates": 200}},
        "reference": {"temp": "auto"},
        "pathway": {"linear": {"temp": {"growth": 0.1}}},
        "queries": {"cold": {"set": {"temp": -40}}},
    }
    with pytest.raises(ReRouteError, match=r"NaN.*skip_missing"):
        reroute("check", write_job(tmp_path, **sections))
    result = reroute("run", write_job(tmp_path, **sections, training={"updates": 100, "skip_missing": True}))
    assert table_of(result)["growth_effect"].mean() == pytest.approx(0.1 * (-40 - known.mean()), rel=0.05)


def test_init_says_how_it_read_the_file_and_writes_the_keywords(tmp_path):
    days = pd.date_range("2031-01-01", periods=30)
    rows = [f"{day:%Y;%m;%d};{-9999 if at == 9 else at % 7};{at * at},5\n" for at, day in enumerate(days)]
    (tmp_path / "log.csv").write_text("North field\nYear;Month;Day;rain;soil\n" + "".join(rows))
    printed = invoke("init", tmp_path / "log.csv", "--out", tmp_path / "job.yaml", "--output", "soil").output
    for words in ("semicolons", "row 2", "-9999", "[Year, Month, Day]", "from 2031-01-01 to 2031-01-30"):
        assert words in printed
    job = yaml.safe_load((tmp_path / "job.yaml").read_text())
    keywords = {"header": 2, "decimal": ",", "time": ["Year", "Month", "Day"], "missing": [-9999]}
    assert job["data"] == {"path": "log.csv"} | keywords
    assert job["emulator"]["inputs"] == ["soil", "rain"]
    assert reroute("check", tmp_path / "job.yaml")["sizes"] == {"time": 30}


def test_init_says_when_dates_are_not_used(tmp_path):
    rows = [
        f"2031-{day},{at},{at * at}\n" for at, day in enumerate(("01-01", "01-01", "03-07", "03-09", "08-30"))
    ]
    (tmp_path / "a.csv").write_text("date,light,growth\n" + "".join(rows))
    result = reroute("init", tmp_path / "a.csv", "--out", tmp_path / "job.yaml")
    assert "'date' is not used as time" in result["read"][-1]
    assert yaml.safe_load((tmp_path / "job.yaml").read_text())["data"]["time"] is False


def test_init_offers_no_cell_bounds(tmp_path):
    variables = {"tas": (("time", "lat"), np.arange(8.0).reshape(4, 2)), "co2": ("time", [1.0, 1, 2, 2])}
    xr.Dataset(variables | {"lat_bnds": (("lat", "bnds"), [[0, 10], [10, 20]])}).to_netcdf(tmp_path / "a.nc")
    assert reroute("init", tmp_path / "a.nc", "--out", tmp_path / "job.yaml")["inputs"] == ["tas", "co2"]


def test_a_job_reads_a_remote_table_with_no_header_at_another_rate(tmp_path):
    write_job(tmp_path)
    names, *rows = (tmp_path / "runs.csv").read_text().splitlines()
    fsspec.filesystem("memory").pipe("/jobs/runs.csv", "\n".join(rows).encode())
    data = {"path": "memory://jobs/runs.csv", "header": names.split(","), "columns": ["x", "a", "b"]}
    steps = reroute("check", write_job(tmp_path, data=data))["sizes"]["time"]
    half = np.diff(pd.read_csv(tmp_path / "runs.csv")["time [h]"].unique()).mean() / 2
    job = write_job(tmp_path, data=data | {"resample": f"{half * 60} min"})
    assert reroute("check", job)["sizes"]["time"] == 2 * steps - 1
    reroute("run", job)
    with pytest.raises(ReRouteError, match="no credentials") as refusal:
        reroute("check", write_job(tmp_path, data=data | {"storage_options": {"secret": "hunter2"}}))
    assert "hunter2" not in str(refusal.value)


def test_read_options():
    texts = [
        "time=y,m",
        "header=3",
        "missing.u=-1,M",
        "missing.v=[]",
        "columns=u",
        "storage_options.anon=true",
    ]
    assert Source(path="a", **read_options(texts)).options() == {
        "time": ["y", "m"], "header": 3, "missing": {"u": [-1, "M"], "v": []}, "columns": ["u"],
        "storage_options": {"anon": True},
    }  # fmt: skip


@pytest.mark.parametrize(
    "text", ["date,b\n2031-01-01,1\n2031-03-01,2\n", "Year,Month,b\n2031,1,1\n2031,3,2\n"]
)
def test_a_scenario_is_dated_as_data_are(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    b = read_scenario(Source(path="s.csv"), Origin(tmp_path), ["b"], xr.Dataset(), Source(path="a"))["b"]
    assert b.to_pandas().to_dict() == {pd.Timestamp("2031-01"): 1, pd.Timestamp("2031-03"): 2}

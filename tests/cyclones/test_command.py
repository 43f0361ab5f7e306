"""`reroute cyclones`, from files to pictures."""

from dataclasses import asdict

import pandas as pd
import pytest
import typer
import xarray as xr
from cyclones.storms import assert_known_storms, climate, world
from matplotlib.image import imread
from typer.testing import CliRunner

from sci_reroute.cli.cyclones import app
from sci_reroute.climate.cyclones import Criteria, read_tracks, write_tracks
from sci_reroute.errors import ReRouteError


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_track_then_stitch_again_with_other_criteria():
    world().drop_vars("HGTsfc").rename(UGRD10m="east").to_netcdf("run.nc")
    world()[["HGTsfc"]].to_netcdf("forcing.nc")
    output = run(
        "track run.nc --surface forcing.nc --variable u=east --save-candidates c.txt --out new/t.csv"
    )
    assert "3 tracks in 14 steps" in output
    assert_known_storms(read_tracks("new/t.csv"))
    assert "6 tracks" in run("track --candidates c.txt --min-wind 0 --max-height inf --max-latitude 60")


def test_help_shows_the_real_default_of_every_criterion():
    shown = {
        option.name: option.show_default for option in typer.main.get_command(app).commands["track"].params
    }
    assert {name: float(shown[name]) for name in asdict(Criteria())} == asdict(Criteria())


def test_compare_writes_maps_and_tables():
    for seed, name in enumerate(["truth.txt", "a.csv", "b.csv"]):
        write_tracks(climate(range(2001, 2007), 30, seed).assign(i=0, j=0, zs=0), name)
    output = run("compare $m^$=a.csv $m^$=b.csv truth.txt --reference truth --years 2002-2006 --out out")
    assert "Distance from truth" in output
    assert "2002-2006" in output
    assert set(pd.read_csv("out/distances.csv")["run"]) == {"$m^$"}
    assert xr.load_dataset("out/statistics.nc")["run"].values.tolist() == ["truth", "$m^$"]
    for picture in ("maps", "statistics"):
        assert imread(f"out/{picture}.png").std() > 0.05


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("track", "found none"),
        ("track --candidates c.txt --out c.txt", "in use"),
        ("track a.nc --out b.nc", "text or CSV"),
        ("track --candidates c.txt --warm-core 1", "--warm-core applies only"),
        ("track a.nc --variable slp", "expected slp=NAME"),
        ("compare absent.txt", "absent.txt"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(ReRouteError, match=message):
        run(line)

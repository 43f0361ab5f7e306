"""The same storms from data as ACE, ERA5 and people lay it out."""

import numpy as np
import pytest
import xarray as xr
from cyclones.storms import assert_known_storms, world
from xarray.backends.file_manager import FILE_CACHE

from sci_reroute.climate.cyclones import Criteria, Tracker, track
from sci_reroute.errors import ReRouteError

SLP = "sea_level_pressure"


def from_surface_pressure(data):
    ps = data[SLP] * np.exp(-9.8065 * data["HGTsfc"] / (287.05 * 290))
    return data.assign(PRESsfc=ps / 100, TMP2m=xr.full_like(ps, 290 - 273.15)).drop_vars(SLP)


def in_knots(data):
    return data.assign(
        {n: (data[n] * 3600 / 1852).assign_attrs(units="knots") for n in ("UGRD10m", "VGRD10m")}
    )


LAYOUTS = {
    "north to south": lambda d: d.isel(lat=slice(None, None, -1)),
    "from the date line": lambda d: d.assign_coords(lon=(d["lon"] + 180) % 360 - 180).sortby("lon"),
    "rolled and westward": lambda d: d.roll(lon=33, roll_coords=True).isel(lon=slice(None, None, -1)),
    "first column repeated": lambda d: d.isel(lon=[*range(180), 0]).assign_coords(lon=np.arange(1, 362, 2)),
    "transposed": lambda d: d.transpose("lon", "time", "lat"),
    "regional": lambda d: d.sel(lon=(d["lon"] < 220) | (d["lon"] > 330), lat=slice(-30, 40)),
    "hPa": lambda d: d.assign({SLP: d[SLP] / 100}),
    "surface pressure in hPa and Celsius": from_surface_pressure,
    "knots": in_knots,
    "three-hourly": lambda d: d.resample(time="3h").ffill(),
    "backwards": lambda d: d.isel(time=slice(None, None, -1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    data = LAYOUTS[layout](world())
    tracks = track(data)
    assert_known_storms(tracks)
    assert (data["lon"].values[tracks["i"]] % 360 == tracks["lon"]).all()
    assert (data["lat"].values[tracks["j"]] == tracks["lat"]).all()


@pytest.mark.parametrize(
    ("calendar", "start", "last"),
    [
        ("standard", "2004-02-27", [2004, 3, 1]),
        ("noleap", "2004-02-27", [2004, 3, 2]),
        ("360_day", "2004-02-27", [2004, 2, 30]),
        ("julian", "2100-02-27", [2100, 3, 1]),
        ("noleap", "0001-12-30", [2, 1, 2]),
    ],
)
def test_storms_cross_files_in_any_calendar(tmp_path, calendar, start, last):
    data = world(start, calendar)
    data.isel(time=slice(7, None)).to_netcdf(tmp_path / "a.nc")
    data.isel(time=slice(8), lat=slice(None, None, -1)).to_netcdf(tmp_path / "b.nc")
    tracks = track([tmp_path / "a.nc", tmp_path / "b.nc"], Criteria(max_gap_hours=6))
    assert_known_storms(tracks)
    assert tracks[["year", "month", "day"]].iloc[-1].tolist() == last


def test_files_are_closed_as_they_are_finished(tmp_path, monkeypatch):
    """Each open file keeps a cache of its chunks, so memory would grow with the length of the run."""
    paths = [tmp_path / f"{step}.nc" for step in range(6)]
    for step, path in enumerate(paths):
        world().isel(time=[step]).to_netcdf(path)
    already_open, still_open = len(FILE_CACHE), []
    monkeypatch.setattr(Tracker, "feed_fields", lambda *_: still_open.append(len(FILE_CACHE) - already_open))
    track(paths)
    assert len(still_open) == 6
    assert max(still_open) <= 1


@pytest.mark.parametrize("upper", ["t", "z"])
def test_era5_split_by_variable_and_time(upper):
    data = world().rename(time="valid_time", lat="latitude", lon="longitude").assign_coords(number=0)
    single = data[[SLP, "UGRD10m", "VGRD10m"]].rename({SLP: "msl", "UGRD10m": "u10", "VGRD10m": "v10"})
    static = (9.8065 * data["HGTsfc"]).expand_dims(valid_time=[np.datetime64("1979", "ns")])
    level = xr.DataArray([850, 500, 300], coords={"pressure_level": [850, 500, 300]})
    temperature = data["air_temperature_3"]
    aloft = {
        "t": temperature.where(level == 300, 500 - temperature),
        "z": 287.05 * temperature * np.log(1000 / level),
    }
    levels = aloft[upper].to_dataset(name=upper)
    sources = [levels.isel(valid_time=slice(5, None)), single, static.to_dataset(name="z")]
    with pytest.raises(ReRouteError, match="for 2004-02-27 00:00 in any file"):
        track(sources)

    sources.append(levels.isel(valid_time=slice(5)))
    assert_known_storms(track(sources, Criteria(warm_core=1.8, max_height=490)))
    assert track(sources, Criteria(warm_core=2.1, max_height=490)).empty


@pytest.mark.parametrize("level", [850, [850]])
def test_a_low_level_is_not_the_upper_air(level):
    data = world()
    levels = xr.DataArray([850, 500, 300], coords={"pressure_level": [850, 500, 300]})
    heights = (287.05 * data["air_temperature_3"] * np.log(1000 / levels)).to_dataset(name="z")
    low = xr.full_like(heights["z"], 280).to_dataset(name="t").sel(pressure_level=level)
    surface = data.drop_vars("air_temperature_3")
    assert_known_storms(track([surface, heights, low]))
    with pytest.raises(ReRouteError, match="250 to 400 hPa"):
        track([surface, low])
    # Nor is the geopotential of one level the height of the ground.
    assert_known_storms(track([data.drop_vars("HGTsfc"), data[["HGTsfc"]], heights.sel(pressure_level=500)]))


def test_the_users_own_names():
    data = world().rename({SLP: "p0"})
    assert_known_storms(track(data, variables={"slp": "p0"}))
    with pytest.raises(ReRouteError, match="no variable 'p1'"):
        track(data, variables={"slp": "p1"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.drop_vars("air_temperature_3"), "upper-air temperature .air_temperature_3"),
        (lambda d: d.drop_vars(SLP), "sea-level pressure"),
        (lambda d: d.drop_vars("VGRD10m"), "VGRD10m"),
        (lambda d: from_surface_pressure(d).drop_vars("TMP2m"), "TMP2m"),
        (lambda d: d.assign({SLP: d[SLP] / 1000}), "sea_level_pressure: expected pressure in Pa or hPa"),
        (lambda d: d.assign(UGRD10m=d["UGRD10m"].where(d["lat"] < 60)), "UGRD10m: cyclones need finite"),
        (lambda d: d.isel(time=slice(None, None, 4)), "step of 6 hours, found 24"),
        (lambda d: d.isel(time=[0, 1, 1]), "each date once"),
        (lambda d: d.isel(time=0), "time dimension"),
        (lambda d: d.drop_vars("time"), "need dates"),
        (lambda d: d.assign_coords(time=d["time"] + np.timedelta64(30, "m")), "whole hours"),
        (lambda d: d.drop_vars("lat"), "coordinates named lat"),
        (lambda d: d.drop_isel(lon=[5, 50]), "even spacing"),
        (lambda d: [d.drop_vars("HGTsfc"), d[["HGTsfc"]].isel(lat=slice(9))], "HGTsfc: expected the grid"),
        (lambda d: [d, world("2005-01-01").drop_vars(SLP)], "no sea-level pressure for its dates"),
        (lambda d: [d, world("2005-01-01", "noleap")], "calendar throughout"),
        (lambda d: "absent.nc", "no such file"),
        (lambda d: __file__, "expected a netCDF file"),
    ],
)
def test_refusals_name_the_cause(spoil, message):
    with pytest.raises(ReRouteError, match=message):
        track(spoil(world()))

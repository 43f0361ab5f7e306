"""What is made of a what-if, against direct calculations with xarray on every step of the same run."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ace.families import AK, BK, CO2, make_data
from scipy import stats

import sci_reroute as rr
from sci_reroute import ReRouteError, ace
from sci_reroute.climate.extremes import Extremes

STARTS = ["2001-01-30T00:00", "2001-01-30T06:00", "2001-01-30T12:00"]
KEPT = ["TMP2m", "PRATEsfc", "ULWRFtoa", "USWRFtoa", "PRESsfc", *(f"air_temperature_{k}" for k in range(8))]


@pytest.fixture(scope="module")
def model(models, pathway):
    return ace.reroute(models["era5"], pathway)


def area_mean(values, share=1):
    return values.astype(float).weighted(np.cos(np.radians(values.lat)) * share).mean(["lat", "lon"])


def test_diagnostics_effects_and_levels_match_xarray(model, data, tmp_path):
    asked = {"starts": STARTS, "steps": 12, "variables": KEPT, "report": False}
    ace.what_if(model, data, tmp_path, co2=["historical", "4x"], sst_offset=4, mean="day", **asked)
    table = ace.analyse(tmp_path, spin_up_days=1, levels=[500, 1000], report=False)
    pd.testing.assert_series_equal(pd.read_csv(tmp_path / "diagnostics.csv")["value"], table["value"])
    assert "feedback parameter" not in set(table[table["scenario"] == "4x, SST +4 K"]["quantity"])
    table = table[table["scenario"] == "historical, SST +4 K"].set_index("quantity")

    given = ace.rollout_data(model, data, starts=STARTS, steps=12)
    every = rr.what_if(model, given, {"surface_temperature": lambda sea: sea + 4}, variables=KEPT)
    effect, land = every.effect.isel(time=slice(5, None)).mean("time"), given["land_fraction"]
    warming, flux = area_mean(effect["TMP2m"]), area_mean(-effect["ULWRFtoa"] - effect["USWRFtoa"])
    rain = 100 * area_mean(effect["PRATEsfc"]) / area_mean(every.factual["PRATEsfc"][:, 5:]).mean()
    on_land, at_sea = (area_mean(effect["TMP2m"], share).mean() for share in (land, 1 - land))
    expected = {
        "global warming (TMP2m)": warming.mean(),
        "land warming (TMP2m)": on_land,
        "land over ocean warming": on_land / at_sea,
        "net downward flux at the top": flux.mean(),
        "feedback parameter": flux.mean() / warming.mean(),
        "precipitation per kelvin": rain.mean() / warming.mean(),
    }
    for quantity, value in expected.items():
        assert table["value"][quantity] == pytest.approx(float(value), rel=2e-3), quantity
    interval = stats.ttest_1samp(flux, 0).confidence_interval()
    assert table.loc["net downward flux at the top", ["low", "high"]].tolist() == pytest.approx(
        interval, rel=5e-3
    )

    maps = xr.load_dataset(tmp_path / "effects.nc")["ULWRFtoa"].isel(model=0, run=0)
    np.testing.assert_allclose(maps.sel(statistic="effect"), effect["ULWRFtoa"].mean("trajectory"), atol=1e-4)
    np.testing.assert_allclose(maps.sel(statistic="standard_error"), stats.sem(effect["ULWRFtoa"]), atol=1e-4)
    scored = ace.score(tmp_path, data, run="factual", variables=["TMP2m"])["rerouted"].members[0]
    error = every.factual["TMP2m"][0, 5:].mean("time") - data["TMP2m"][5:13].mean("time").values
    assert scored == pytest.approx(float(area_mean(error**2) ** 0.5) / 8, rel=1e-4)

    column = ace.open_results(tmp_path)["rerouted"].counterfactual.isel(
        scenario=1, trajectory=2, time=1, lat=0, lon=5
    )
    edges = np.array(AK) + np.array(BK) * float(column["PRESsfc"])
    layers = [float(column[f"air_temperature_{k}"]) for k in range(8)]
    on_levels = xr.load_dataset(tmp_path / "rerouted-levels.nc", group="counterfactual")["ta"]
    assert on_levels.attrs["standard_name"] == "air_temperature" and on_levels["plev"].attrs["units"] == "Pa"
    below_ground, found = on_levels[1, 2, 1, :, 0, 5].values
    assert np.isnan(below_ground) == (edges[-1] < 1e5)
    assert found == pytest.approx(np.interp(np.log(5e4), np.log((edges[1:] + edges[:-1]) / 2), layers))


def test_a_monthly_pattern_and_patches_reach_the_sea_alone(model, data, tmp_path):
    cycle = xr.DataArray(np.arange(12.0, 0, -1) / 2, {"month": np.arange(12, 0, -1)}) + 0 * data["HGTsfc"]
    cycle.to_dataset(name="surface_temperature").to_netcdf(tmp_path / "pattern.nc")
    asked = {"steps": 10, "mean": None, "variables": ["surface_temperature"], "report": False}
    patches = ["10,191.25", "-10,281.25,-2"]
    answer = ace.what_if(
        model, data, tmp_path / "out", sst_pattern=tmp_path / "pattern.nc", sst_patches=patches, **asked
    )
    effect = answer["rerouted"].effect["surface_temperature"].isel(trajectory=0).compute()
    assert not effect.isel(time=0).any()
    # The first of February lies half way from January's 0.5 K to February's 1 K.
    at_sea = effect.sel(time="2001-02-01 00").sel(lon=[191.25, 281.25])
    bump = 2 * np.cos(np.pi * (float(data.latitude[4]) - 10) / 20) ** 2
    np.testing.assert_allclose(at_sea[:, 3:5] - 0.75, [[[0, 0], [bump, 0]], [[0, -bump], [0, 0]]], atol=1e-4)
    assert not effect.isel(time=1).sel(lon=slice(0, 90)).any()


def test_extremes_and_days_beyond_a_threshold_survive_a_kill_between_two_saves(model, tmp_path, monkeypatch):
    data = make_data(13, start="2001-12-30")
    asked = {"co2": "4x", "extremes": ["ULWRFtoa"], "thresholds": ["TMP2m>14degC", "PRATEsfc < 3 mm/day"]}
    asked |= {"variables": ["h500"], "chunk": 3, "restart_seconds": 0, "report": False}
    save = Extremes.state

    def killed(self):
        save(self)
        if self.done > 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Extremes, "state", killed)
        ace.what_if(model, data, tmp_path, **asked)
    ace.what_if(model, data, tmp_path, **asked)
    found = xr.load_dataset(tmp_path / "extremes.nc", decode_timedelta=False).sel(model="rerouted", run="4x")
    every = rr.what_if(model, ace.rollout_data(model, data), {CO2: 4 * data[CO2].item(0)}).counterfactual
    every = every.isel(time=slice(1, None))
    expected = {
        "ULWRFtoa_max": every["ULWRFtoa"].groupby("time.year").max(),
        "ULWRFtoa_min": every["ULWRFtoa"].groupby("time.year").min(),
        "TMP2m_days_above_287p15": (every["TMP2m"] > 287.15).groupby("time.year").sum() / 4,
        "PRATEsfc_days_below_3p47222em05": (every["PRATEsfc"] < 3 / 86400).groupby("time.year").sum() / 4,
    }
    for name, values in expected.items():
        assert values.std() > 0
        np.testing.assert_allclose(found[name], values, atol=1e-3)
    assert found["days_in_year"].values.tolist() == [1.75, 1.25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spin_up_days": 30}, "leaves nothing"),
        ({"levels": [85000]}, "in hPa"),
        ({"levels": [850], "variables": ["TMP2m"]}, "need PRESsfc"),
        ({"thresholds": ["TMP2m>35"]}, "For Celsius"),
        ({"extremes": ["T2m"]}, "one of the outputs"),
        ({"repeat_years": "2001"}, "never ends"),
        ({"members": 2}, "draws no noise"),
        ({"co2": "40x"}, "pathway holds"),
    ],
)
def test_check_refuses_what_the_what_if_would(options, message, model, data, tmp_path):
    for call in (ace.check, lambda *given, **named: ace.what_if(*given, tmp_path / "out", **named)):
        with pytest.raises(ReRouteError, match=message):
            call(model, data, **options)
    assert not (tmp_path / "out").exists()


def test_check_refuses_what_the_fine_tune_would(models, data):
    with pytest.raises(ReRouteError, match=r"fine-tune would be refused.*'h500'"):
        ace.check(models["era5"], data.assign(h500=data["h500"].where(data.time != data.time[9])), steps=1)
    with pytest.raises(ReRouteError, match=r"fine-tune would be refused.*pathway holds"):
        ace.check(models["era5"], data.assign({CO2: data[CO2] / 10}), steps=1)

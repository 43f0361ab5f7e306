"""CO2 scenarios, dates and scores, against values worked out by hand."""

import numpy as np
import pytest
import xarray as xr

from sci_reroute import ReRouteError
from sci_reroute.climate import scores
from sci_reroute.climate.scenarios import co2_scenario
from sci_reroute.data.time.calendars import monthly

# Two years of 72 times. Index 36 is the middle of 1940.
DATES = xr.date_range("1940", periods=145, freq="5D", calendar="360_day", use_cftime=True).values
RECORD = xr.DataArray(np.where(np.arange(145) < 72, 300e-6, 320e-6), {"time": DATES})


def ppm(text, seed=0):
    return 1e6 * co2_scenario(str(text), RECORD, RECORD.values[None], DATES[None], seed)[0]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("historical", 300, 320),
        ("year:1941", 320, 320),
        ("560ppm", 560, 560),
        (" 560 ppmv", 560, 560),
        ("0.00056", 560, 560),
        ("4x", 1200, 1200),
        ("0.5xCO2", 150, 150),
        ("1%", 300, 300 * 1.01**2),
    ],
)
def test_named_scenarios(text, first, last):
    np.testing.assert_allclose(ppm(text)[[0, -1]], [first, last])


def test_random_co2_holds_each_level_for_thirty_days_and_follows_the_seed():
    levels = ppm("random")[:144].reshape(24, 6)
    assert (levels == levels[:, :1]).all() and len(set(levels[:, 0])) == 24
    assert 150 <= levels.min() < 300 < 600 < levels.max() <= 1200
    assert (ppm("random") == ppm("random")).all() and (ppm("random", seed=1) != ppm("random")).all()


def test_the_observed_record_gives_each_years_mean_at_mid_year(shared_data):
    assert ppm(shared_data / "co2_temperature_annual" / "ghg_concentrations.csv")[36] == pytest.approx(
        311.82, abs=0.01
    )


@pytest.mark.parametrize(
    "content",
    [
        "year,co2\n1940,300\n1941,310\n",
        "\ufeffYear;CO2 (ppm)\r\n1941;310,0\r\n1940;300,0\r\n;\r\n",
        "time,global_mean_co2\n1940.5,0.0003\n1941.5,0.00031\n",
        "date,CO₂\n1940-07-02,300\n1941-07-02,310\n",
    ],
)
def test_tables_as_people_write_them(content, tmp_path):
    (tmp_path / "co2.csv").write_bytes(content.encode())
    np.testing.assert_allclose(ppm(tmp_path / "co2.csv")[[0, 36, 72, 144]], [300, 300, 305, 310], atol=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("year,co2\n1939,300\n1940,310\n", "to cover the run"),
        ("year,co2\n1940,300\n1940,305\n1941,310\n", "1940.* twice"),
        ("year,ch4\n1940,300\n1941,310\n", "column called"),
        ("year,co2\n1940,0\n1941,310\n", "from 0 to 310"),
    ],
)
def test_bad_tables_are_refused(content, message, tmp_path):
    (tmp_path / "co2.csv").write_text(content)
    with pytest.raises(ReRouteError, match=message):
        ppm(tmp_path / "co2.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1940", "year:1940 or 1940ppm"),
        ("0", "found 0"),
        ("0x", "found 0"),
        ("year:1850", "found 1940 to 1942"),
        ("absent.csv", "no file either"),
        ("2100.csv", "no file either"),
    ],
)
def test_unclear_scenarios_are_refused(text, message):
    with pytest.raises(ReRouteError, match=message):
        ppm(text)


def test_monthly_starts_cross_years():
    assert monthly("2031-11-01T06:00", 3) == [
        f"{month}-01T06:00:00" for month in ("2031-11", "2031-12", "2032-01")
    ]


def test_opposite_errors_cancel_in_the_ensemble_mean_but_not_member_wise():
    """The latitudes weigh 1 and 1/2, and only the first is wrong."""
    truth = xr.Dataset({name: (("lat", "lon"), np.zeros((2, 3))) for name in "ab"}, {"lat": [0, 60]})
    wrong = xr.DataArray([1, -3], dims="member") * xr.DataArray([1, 0], {"lat": [0, 60]})
    error = scores.aggregate_error(truth + wrong, truth, {"a": 1, "b": 2})
    scale = 0.75 * (2 / 3) ** 0.5
    assert (error.ensemble_mean, error.member_wise, error.spread) == pytest.approx(
        scale * np.array([1, 2, 2**0.5])
    )


def test_a_long_mean_in_float32_keeps_its_precision(monkeypatch):
    monkeypatch.setattr(scores, "VALUES_PER_BLOCK", 30_000)
    values = xr.DataArray(np.full((118_000, 2), 288.1, "f4"), dims=("time", "lat"))
    np.testing.assert_allclose(scores.time_mean(values), float(np.float32(288.1)), rtol=1e-12)

import numpy as np
import xarray as xr

from sci_reroute.climate.comparison import compare
from sci_reroute.report.climate import climate_figures


def decades():
    """Twelve years of monthly means with a seasonal cycle, warming by 1 K a year."""
    time = xr.date_range("1940", periods=144, freq="MS", calendar="360_day", use_cftime=True)
    series = np.arange(144) // 12 + 5 * np.sin(np.arange(144) * np.pi / 6)
    values = np.broadcast_to(series[:, None, None], (1, 144, 2, 4))
    coordinates = {
        "time": time,
        "lat": [-45, 45],
        "lon": [0, 90, 180, 270],
        "steps_averaged": ("time", [120] * 144),
    }
    return xr.Dataset({"TMP2m": (("trajectory", "time", "lat", "lon"), values)}, coordinates)


def test_a_long_run_is_drawn_as_annual_means_and_with_no_scenario_as_itself():
    maps, series = climate_figures(compare({"baseline": (decades(), None)})).values()
    assert maps.axes[0].get_title() == "Baseline, TMP2m: 5.5"
    years, means = series.axes[0].lines[0].get_data()
    np.testing.assert_allclose(years, 1940.5 + np.arange(12), atol=0.01)
    np.testing.assert_allclose(means, np.arange(12), atol=1e-9)


def test_each_scenario_gets_its_own_figures_of_the_difference():
    offsets = xr.DataArray([1, -2], {"scenario": ["2x", "0.5x"]})
    figures = climate_figures(compare({"rerouted": (decades() + 0 * offsets, decades() + offsets)}))
    titles = [figure.axes[0].get_title() for caption, figure in figures.items() if "Time-mean" in caption]
    assert titles == ["ReRoute, TMP2m: +1", "ReRoute, TMP2m: -2"]

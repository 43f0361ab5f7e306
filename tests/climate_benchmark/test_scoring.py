import numpy as np
import pytest
import torch
import xarray as xr
from scipy import stats

from sci_reroute.bench.climate import pathways, scoring
from sci_reroute.bench.climate.simulation import summarise
from sci_reroute.systems.climate.variables import CO2, LOWEST, TOP

STDS = {TOP: 2.0, LOWEST: 2.0}
GRID = {"latitude": [-60.0, 0.0, 60.0], "longitude": [0.0, 180.0]}


def runs_with(biases):
    """Uniform maps, from values over ([seed,] run, season)."""
    values = xr.DataArray(np.array(biases, float, ndmin=3), dims=("seed", "run", "season"))
    values = values.assign_coords(run=np.arange(values.shape[1])).expand_dims(variable=list(STDS), **GRID)
    return xr.Dataset({"seasons": values.transpose("seed", "run", "variable", "season", ...)})


def scored(**arms):
    arms = {name: runs_with(biases) for name, biases in arms.items()}
    truth = xr.zeros_like(arms["baseline"].isel(seed=0))
    return scoring.score(arms, truth, STDS, dict.fromkeys(arms, "baseline"))


def test_members_give_students_interval_and_cancel_only_in_the_ensemble_mean():
    biases = np.array([1.0, -3.0, 2.5, 3.5])
    found = scored(baseline=biases[:, None])["baseline"]
    errors = np.abs(biases) / 2
    assert found["member_wise"]["value"] == pytest.approx(errors.mean())
    expected = stats.t.interval(0.95, 3, errors.mean(), stats.sem(errors))
    assert found["member_wise"]["interval"] == pytest.approx(expected, abs=1e-5)
    assert found["ensemble_mean"]["value"] == pytest.approx(0.5)
    assert found["bias_kelvin"] == {"top_layer": 1.0, "lowest_layer": 1.0}


def test_seeds_give_students_interval_too_and_widen_that_of_the_members():
    by_seed, by_run = np.array([2.0, 3.0, 7.0]), np.array([0.0, 1.0, -0.5, -0.5])
    found = scored(baseline=by_seed[:, None, None] + 0 * by_run[:, None])["baseline"]
    assert found["member_wise_by_seed"] == pytest.approx(by_seed / 2)
    expected = stats.t.interval(0.95, 2, 2, stats.sem(by_seed / 2))
    assert found["member_wise"]["interval"] == pytest.approx(expected, abs=1e-5)

    both = scored(baseline=by_seed[:, None, None] + by_run[:, None])["baseline"]["member_wise"]
    low, high = stats.ttest_ind(by_seed / 2, by_run / 2, equal_var=False).confidence_interval()
    assert both["interval"] == pytest.approx([low, high], abs=1e-5)


def test_long_runs_are_averaged_over_seasons_before_they_are_scored():
    found = scored(baseline=[[3, -1, 1], [-2, -2, -5]])["baseline"]
    assert found["member_wise"]["value"] == pytest.approx((1 + 3) / 2 / 2)
    assert found["ensemble_mean"]["value"] == pytest.approx(1 / 2)


def test_weather_that_two_arms_share_leaves_no_doubt_about_the_reduction():
    biases = np.array([[1.0], [3.0], [8.0]])
    reduction = scored(baseline=biases, ours=0.6 * biases)["ours"]["reduction"]["member_wise"]
    assert reduction == {"value": 0.4, "interval": [0.4, 0.4]}


def test_an_arm_that_blew_up_gets_no_score():
    found = scored(baseline=[[1], [np.nan]], ours=[[1], [2]])
    assert found["baseline"] is None
    assert "reduction" not in found["ours"]


def test_a_summary_leaves_the_first_state_out_of_its_means():
    maps = xr.DataArray(np.arange(9.0), dims="time", coords={"time": np.arange(9)}).expand_dims(GRID, (1, 2))
    summary = summarise(xr.Dataset({TOP: maps}), season_days=1).sel(variable=TOP)
    np.testing.assert_allclose(summary["first"], 0)
    np.testing.assert_allclose(summary["seasons"][:, 0, 0], [2.5, 6.5])
    np.testing.assert_allclose(summary["global_means"], np.arange(1, 9))


def test_both_pathways_recover_a_logarithmic_response():
    logs = xr.DataArray(np.log(pathways.RATIOS), {"ratio": pathways.RATIOS})
    response = xr.Dataset({TOP: (-0.2 * logs).expand_dims(GRID, (1, 2))})
    reference = {CO2: torch.full((1, 1, 1), pathways.REFERENCE)}
    for pathway in (pathways.tabulated(response), pathways.logarithmic(response)):
        increment = pathway({CO2: 4 * reference[CO2]}, reference)[TOP]
        np.testing.assert_allclose(increment, -0.2 * np.log(4), rtol=1e-5)

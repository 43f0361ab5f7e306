"""The tests of an effect against scipy, and against noise whose statistics are known."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

from sci_reroute import ReRouteError
from sci_reroute.climate.comparison import Comparison
from sci_reroute.climate.diagnostics import Experiment, diagnose
from sci_reroute.climate.significance import block_starts, discoveries, estimate


def red_noise(random, r, members, count, *space):
    """AR(1) along the second axis, with a variance of one."""
    white = random.standard_normal((members, count + 50, *space))
    return lfilter([(1 - r**2) ** 0.5], [1, -r], white, axis=1)[:, 50:]


def test_members_alone_give_students_test_and_maps_that_of_benjamini_and_hochberg():
    values = np.random.default_rng(0).standard_normal((12, 1, 10, 20)) + np.linspace(0, 2, 20)
    found, expected = estimate(values, np.ones(1)), stats.ttest_1samp(values[:, 0], 0)
    np.testing.assert_allclose(found.p_value, expected.pvalue)
    np.testing.assert_allclose(found.mean + found.half_width, expected.confidence_interval().high)
    adjusted = stats.false_discovery_control(expected.pvalue, axis=None).reshape(10, 20)
    assert (discoveries(found.p_value, 0.1) == (adjusted <= 0.1)).all() and 50 < found.significant.sum() < 200


@pytest.mark.parametrize(("members", "blocks"), [(1, 10), (1, 80), (3, 1), (2, 6), (4, 20), (36, 1)])
@pytest.mark.parametrize("r", [0, 0.5, 0.8])
def test_noise_alone_seldom_gives_a_map_any_significant_cell(members, blocks, r):
    random = np.random.default_rng([members, blocks])
    maps = [estimate(red_noise(random, r, members, blocks, 8, 16), np.ones(blocks)) for _ in range(200)]
    assert np.mean([each.significant.any() for each in maps]) <= 0.05


@pytest.mark.parametrize("r", [0, 0.7])
def test_the_interval_of_one_long_run_covers_the_truth(r):
    found = [estimate(run[None], np.ones(80)) for run in red_noise(np.random.default_rng(0), r, 1000, 80)]
    assert 0.93 < np.mean([abs(each.mean) < each.half_width for each in found]) < 0.98


def test_the_members_that_are_asked_for_do_settle_it():
    random = np.random.default_rng(0)
    few = estimate(0.3 + random.standard_normal((10, 1, 40, 80)), np.ones(1))
    more = estimate(0.3 + random.standard_normal((round(10 * few.shortfall()), 1, 40, 80)), np.ones(1))
    assert few.significant.mean() < 0.01 and 0.7 < more.significant.mean() < 0.9


def test_blocks_are_as_long_as_leaves_enough_of_them():
    months = np.tile([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], 20)
    assert block_starts(months, 36).tolist() == [0] == block_starts(months[:3], 3).tolist()
    assert block_starts(months, 1).tolist() == list(range(0, 240, 12))
    assert block_starts(months[:24], 2).tolist() == list(range(24))


def slab_run(forcing, feedback, years=30, noise=0.1):
    """Monthly means of C dT/dt = F + lambda T, with 2% more rain for each kelvin."""
    warming = -forcing / feedback * (1 - np.exp(-np.arange(12 * years) / 60))
    flux = forcing + feedback * warming + noise * np.random.default_rng(0).standard_normal(12 * years)
    series = {"TMP2m": warming, "ULWRFtoa": -flux, "USWRFtoa": 0 * flux, "PRATEsfc": 0.02 * 3e-5 * warming}
    time = xr.date_range("2001", periods=12 * years, freq="MS", calendar="360_day", use_cftime=True)
    coordinates = {
        "time": time,
        "lat": [-30, 30],
        "lon": [0, 180],
        "steps_averaged": ("time", [120] * len(time)),
    }
    effect = xr.Dataset({name: ("time", values) for name, values in series.items()}, coordinates)
    effect = effect.expand_dims("trajectory") + xr.zeros_like(effect.lat * effect.lon)
    return 0 * effect + 3e-5, effect + 3e-5


def test_a_gregory_regression_finds_the_forcing_and_feedback_of_a_slab():
    run = Comparison(*slab_run(7.4, -1.2), spin_up_days=3600)
    found = {
        name: each for name, _, each in diagnose(run, Experiment(co2=True, steady=True, sea=False, slab=True))
    }
    for name, truth in {
        "effective radiative forcing": 7.4,
        "feedback parameter": -1.2,
        "equilibrium warming": 7.4 / 1.2,
    }.items():
        assert abs(found[name].mean - truth) < found[name].half_width < 0.02 * abs(truth)
    assert found["precipitation per kelvin"].mean == pytest.approx(2)
    growing = [name for name, *_ in diagnose(run, Experiment(co2=True, steady=False, sea=False, slab=True))]
    assert "effective radiative forcing" not in growing
    with pytest.raises(ReRouteError, match="leaves nothing"):
        Comparison(*slab_run(7.4, -1.2, 1), spin_up_days=365)

"""Gaps and uneven steps are never taken for one step, and the jitter of real clocks is."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from sci_reroute.data.files.long_form import to_dataset
from sci_reroute.data.time.steps import require_even_steps
from sci_reroute.errors import ReRouteError

RANDOM = np.random.default_rng(0)
EVEN = {
    "one time": [3],
    "unsigned": np.arange(5, dtype=np.uint8),
    "rounded thirds": np.round(np.arange(30) / 3, 2),
    "float32": (2000 + np.arange(5000) / 1000).astype(np.float32),
    "jittered stamps": 60 * np.arange(5000) + RANDOM.uniform(-6, 6, 5000),
    "a sleeping loop": np.cumsum(1 + RANDOM.exponential(0.01, 5000)),
    "months": pd.date_range("2001-01", periods=40, freq="MS"),
    "february": pd.date_range("2001-01", periods=3, freq="MS"),
    "years": pd.date_range("1999", periods=10, freq="YS"),
    "durations": pd.timedelta_range(0, periods=5, freq="6h"),
    "360-day": xr.date_range("0001-02-27", periods=9, calendar="360_day", use_cftime=True),
    "noleap months": xr.date_range("0001", periods=30, freq="MS", calendar="noleap", use_cftime=True),
}
UNEVEN = {
    "gap.*2 steps between 2 and 4": [0, 1, 2, 4, 5],
    "gap.*between 2001-02-01 and 2001-04-01": EVEN["months"].delete(2),
    "gap.*0001-02-29": EVEN["360-day"].delete(3),
    "repeats.*found 1 and then 1": [0, 1, 1, 2],
    "backwards.*found 2 and then 1": np.array([0, 2, 1], np.uint8),
    "uneven.*found 1.5 between 3 and 4.5": [0, 1, 2, 3, 4.5, 5.5],
    "uneven steps: expected steps of 1.25": [0, 1, 2.5, 3.5, 5],
    "uneven steps: expected steps of 1.0": np.cumsum([1] * 50 + [1.1] * 20),
    "uneven": np.geomspace(1, 3, 100),
    "none at index 1": [0, np.nan, 2],
    "expected numbers.*'a'": ["a", "b"],
}


@pytest.mark.parametrize("times", EVEN.values(), ids=EVEN)
def test_even_times_pass_and_keep_their_labels(times):
    require_even_steps(xr.DataArray(times))
    data = spread(times)
    assert (data["time"].values == np.asarray(times)).all()
    assert "recorded_time" not in data


@pytest.mark.parametrize(("message", "times"), UNEVEN.items(), ids=UNEVEN)
def test_uneven_times_are_named(message, times):
    with pytest.raises(ReRouteError, match=message):
        require_even_steps(xr.DataArray(times))


def spread(times, runs=None):
    frame = pd.DataFrame({"time": np.asarray(times), "u": np.arange(len(times), dtype=float)})
    return to_dataset(frame if runs is None else frame.assign(trajectory=pd.Categorical(runs)))


@pytest.mark.parametrize(
    "times",
    [
        np.arange(9) / 10,
        np.arange(9) * 5,
        pd.date_range("2024-01-01", periods=9, freq="h"),
        pd.date_range("2024-01-01", periods=9, freq="MS"),
        pd.date_range("2024-01-01", periods=9, freq="ME"),
        EVEN["360-day"],
        EVEN["noleap months"][:9],
    ],
)
def test_a_gap_becomes_rows_of_nan_at_the_missing_times(times):
    data = spread(np.delete(np.asarray(times), [3, 4]))
    np.testing.assert_array_equal(data["time"], times)
    np.testing.assert_array_equal(data["u"], [0, 1, 2, np.nan, np.nan, 3, 4, 5, 6])


def test_trajectories_that_start_on_different_dates_each_begin_at_zero():
    times = pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04", "2025-06-01", "2025-06-02"])
    data = spread(times, ["a", "a", "a", "b", "b"])
    np.testing.assert_array_equal(data["time"], pd.to_timedelta(range(4), "D"))
    np.testing.assert_array_equal(data["u"], [[0, 1, np.nan, 2], [3, 4, np.nan, np.nan]])
    np.testing.assert_array_equal(data["recorded_time"].values[data["u"].notnull()], times)


@pytest.mark.parametrize(
    ("message", "times", "runs"),
    [
        ("over 20 times larger.*between 3 and 1000000000", [0, 1, 2, 3, 10**9], None),
        ("found 3 in a row of 2", [0, 1, 2, 3, 4, 0, 2, 4, 6], [0] * 5 + [1] * 4),
        ("found 9 in a row of 5", [*range(20), *range(20, 70, 5)], None),
        ("uneven steps in trajectory 1", [0, 1, 2, 3, 4, 0, 1.6], [0] * 5 + [1] * 2),
        ("padding 4,001 trajectories", [*range(4000), *[0] * 4000], [*[0] * 4000, *range(1, 4001)]),
    ],
)
def test_what_cannot_be_filled_is_refused(message, times, runs):
    with pytest.raises(ReRouteError, match=message):
        spread(times, runs)


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), jitter=st.sampled_from([0, 0.05]), stagger=st.sampled_from([0, 7.3]))
def test_every_row_lands_on_its_own_step(seed, jitter, stagger):
    random = np.random.default_rng(seed)
    kept = random.random((3, 30)) > 0.1
    kept[:, 0] = True
    runs, steps = random.permutation(np.argwhere(kept)).T
    times = 0.7 * (steps + stagger * runs + random.uniform(-jitter, jitter, len(steps)))
    data = spread(times, runs)
    require_even_steps(data["time"])
    assert data["u"].values[runs, steps].tolist() == list(range(len(steps)))
    assert data["u"].count() == len(steps)
    recorded = data.get("recorded_time", data["time"]).broadcast_like(data["u"])
    np.testing.assert_array_equal(recorded.values[runs, steps], times)

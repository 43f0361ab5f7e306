"""Queries against analytic solutions."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import KEEP, relax, relaxation, relaxation_data

import sci_reroute as rr


@pytest.fixture
def data():
    return relaxation_data(trajectories=3, steps=6, scatter=0.3)


def test_a_number_gives_the_analytic_answer_with_the_datas_labels(data):
    answer = rr.what_if(relaxation(), data.isel(time=slice(2)), {"a": 2.0}, steps=9)
    np.testing.assert_allclose(answer.counterfactual["x"], relax(data.x[:, 0], 2.0, data.b, 9))
    np.testing.assert_allclose(answer.effect["x"], relax(np.zeros(3), 2.0 - data.a, 0, 9), atol=1e-12)
    xr.testing.assert_allclose(answer.factual.isel(time=slice(7)), data[["x", "y"]])
    np.testing.assert_allclose(answer.effect.time, 0.5 * np.arange(10))
    assert answer.effect["x"].dims == ("trajectory", "time")
    assert answer.effect["x"].units == "K"


def test_sweeps_multiply_and_come_first(data):
    do = {"a": xr.DataArray([0.0, 1.0, 2.0], dims="level"), "b": xr.DataArray([5.0, 6.0], dims="dose")}
    answer = rr.what_if(relaxation(lambda x: 0 * torch.randn_like(x)), data, do, members=2, batch_size=5)
    for result in (answer.factual, answer.counterfactual, answer.effect):
        assert result["x"].dims == tuple(result.dims) == ("level", "dose", "member", "trajectory", "time")
    np.testing.assert_allclose(
        answer.counterfactual.x.sel(level=2, dose=5, member=1), relax(data.x[:, 0], 2, 5, 6)
    )


def test_a_scenario_aligns_by_label(data):
    times = np.arange(-2, 8)[::-1] * 0.5 + 1e-9
    answer = rr.what_if(relaxation(), data, {"a": xr.DataArray(times**2, coords={"time": times})})
    x = answer.counterfactual["x"].values
    np.testing.assert_allclose(
        x[:, 1:] - KEEP * x[:, :-1] - 2 * data.b.values[:, None], [data.time[:-1] ** 2] * 3, atol=1e-7
    )


def test_a_function_and_labelled_trajectories(data):
    expected = relax(np.zeros(3), data.a, 0, 6)
    for value in (lambda a: 2 * a, (2 * data.a).isel(trajectory=[2, 0, 1])):
        np.testing.assert_allclose(
            rr.what_if(relaxation(), data, {"a": value}).effect["x"], expected, atol=1e-12
        )


@pytest.mark.parametrize("start", [2, 1.0])
def test_start_delays_the_intervention(data, start):
    effect = rr.what_if(relaxation(), data, {"a": 2.0}, start=start).effect["x"]
    assert (effect[:, :3] == 0).all()
    np.testing.assert_allclose(effect[:, 2:], relax(np.zeros(3), 2.0 - data.a, 0, 4), atol=1e-12)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_dates_continue_past_the_data_and_average_by_month(data, calendar):
    dates = xr.date_range("2000-02-20", periods=41, calendar=calendar, use_cftime=calendar != "standard")
    dated = data.assign_coords(time=dates[:7])
    full = rr.what_if(relaxation(), dated, {"a": 2.0}, steps=40, start="2000-02-22").counterfactual
    assert list(full.indexes["time"]) == list(dates)
    monthly = rr.what_if(
        relaxation(), dated, {"a": 2.0}, steps=40, start=2, mean="month", chunk=7
    ).counterfactual
    np.testing.assert_allclose(monthly.x, full.x[:, 1:].resample(time="MS").mean().transpose(*monthly.x.dims))


def test_a_static_problem_has_no_time_unless_its_data_do():
    emulator = rr.Emulator(
        lambda fields: {"power": fields["sun"] * (2 - fields["heat"])}, ["sun", "heat"], ["power"]
    )
    rows = xr.Dataset({"sun": ("trajectory", [1.0, 2.0]), "heat": ("trajectory", [0.5, 1.0])})
    for data in (rows, rows.rename(trajectory="time")):
        effect = rr.what_if(emulator, data, {"heat": 0}).effect["power"]
        assert effect.dims == tuple(dict.fromkeys(["trajectory", *data.dims]))
        np.testing.assert_allclose(effect.squeeze(), [0.5, 2.0])


@given(st.integers(1, 3))
def test_drivers_may_vary_in_space_and_axes_may_come_in_any_order(axes):
    sizes = dict(list({"z": 2, "y": 3, "x": 4}.items())[:axes])
    start = xr.DataArray(np.random.default_rng(0).random(tuple(sizes.values())), dims=list(sizes))
    source = xr.DataArray([1.0, 2.0], coords={"z": [10.0, 20.0]})
    data = xr.Dataset({"u": start, "source": source * xr.DataArray([1.0, 2.0, 3.0], dims="time")})
    emulator = rr.Emulator(lambda fields: {"u": fields["u"] + fields["source"]}, ["u", "source"], ["u"])
    answer = rr.what_if(emulator, data, {"source": source[::-1]}, steps=3)
    assert answer.effect["u"].dims == ("trajectory", "time", *sizes)
    xr.testing.assert_allclose(answer.factual["u"][0, -1].drop_vars("time"), start + 6 * source)
    xr.testing.assert_allclose(answer.counterfactual["u"][0, -1].drop_vars("time"), start + 3 * source)


def test_history_gives_the_network_its_last_inputs_oldest_first():
    net = nn.Linear(4, 1, bias=False)
    net.weight.data = torch.tensor([[1.0, 10.0, 1.0, 0.0]])  # x' = x[t-1] + 10 s[t-1] + x
    emulator = rr.Emulator.from_channels(net, ["x", "s"], ["x"], history=2)
    data = xr.Dataset({"x": ("time", [1.0, 2.0]), "s": 0.0}, coords={"time": [7, 8]})
    answer = rr.what_if(emulator, data, {"s": 1.0}, steps=4)
    assert answer.factual["x"].values.tolist() == [[2, 3, 5, 8, 13]]
    assert answer.effect["x"].values.tolist() == [[0, 0, 10, 20, 40]]
    assert answer.effect.time.values.tolist() == [8, 9, 10, 11, 12]


def test_a_vectors_components_are_separate_fields_and_are_stacked_again():
    def turn(fields):
        return {"wind_x": -fields["rate"] * fields["wind_y"], "wind_y": fields["rate"] * fields["wind_x"]}

    wind = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    data = xr.Dataset({"wind": (("cell", "component"), wind), "rate": 1.0}, coords={"component": ["x", "y"]})
    emulator = rr.Emulator(turn, ["wind_x", "wind_y", "rate"], ["wind_y", "wind_x"])
    result = rr.what_if(emulator, data, {"rate": 2.0}, steps=1).counterfactual["wind"]
    assert result.dims == ("trajectory", "time", "cell", "component")
    np.testing.assert_allclose(result[0, 1], 2 * wind[:, ::-1] * [-1, 1])


def test_trajectories_of_different_lengths_each_run_to_their_own_end(data):
    ragged = data.assign(a=data.a * xr.ones_like(data.time)).copy(deep=True)
    for name in ("x", "y", "a"):
        ragged[name][1, 4:] = np.nan
    factual = rr.what_if(relaxation(), ragged, {"a": 1.0}).factual["x"]
    assert factual.count("time").values.tolist() == [7, 5, 7]
    assert rr.evaluate(relaxation(), ragged)["x"].max() < 1e-12
    with pytest.raises(rr.ReRouteError, match=r"'a'.*trajectory 1, time 2"):
        rr.what_if(relaxation(), ragged, {"a": 1.0}, steps=6)


def test_evaluate_matches_xarray(data):
    wrong = data.assign(a=data.a + xr.DataArray([1.0, -2.0, 3.0], dims="trajectory"))
    error = rr.what_if(relaxation(), wrong).factual - data[["x", "y"]]
    expected = {"rmse": (error**2).mean("trajectory") ** 0.5, "mae": abs(error).mean("trajectory")}
    for metric, scores in (expected | {"bias": error.mean("trajectory")}).items():
        xr.testing.assert_allclose(rr.evaluate(relaxation(), wrong, metric=metric).drop_vars("step"), scores)
    xr.testing.assert_allclose(
        rr.evaluate(relaxation(), wrong, per_trajectory=True).drop_vars("step"), abs(error)
    )

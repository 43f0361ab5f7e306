"""The examples' simulators against known solutions, and a shrunken run of each example."""

import importlib

import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.usefixtures("blank_reports")


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


def example(name):
    if name == "reactor":
        pytest.importorskip("cantera")
    return importlib.import_module(name)


def test_the_reactor_conserves_carbon_and_follows_the_rate_law_in_its_job():
    reactor = example("reactor")
    batches = reactor.simulate(reactor.plan_batches(3, 0.01, np.random.default_rng(0)))
    carbon = batches["A"] + batches["B"] + batches["P"] + 2 * batches["W"]
    xr.testing.assert_allclose(carbon, carbon.isel(time=0, drop=True).broadcast_like(carbon), rtol=1e-6)
    exposure = (120 * np.exp(-4811 / batches["T"]) * batches["catalyst"]).integrate("time")
    np.testing.assert_allclose(np.log(batches["A"][:, 0] / batches["A"][:, -1]), exposure, rtol=5e-3)


def test_the_glucose_model_settles_where_its_equations_say():
    glucose = example("glucose")
    sessions = glucose.plan_sessions(2, np.random.default_rng(0))
    resting = glucose.simulate(
        sessions.assign(active=0 * sessions["active"], emptying=0 * sessions["active"])
    )
    decay = 100 + (sessions["glucose"] - 100) * np.exp(-0.035 * sessions["time"])
    np.testing.assert_allclose(resting["glucose"], decay, rtol=1e-6)
    exercising = glucose.simulate(sessions.assign(active=1 + 0 * sessions["active"]))
    lowered = 11.5 - 0.00125 / 0.075 / 0.142 * sessions["intensity"]
    np.testing.assert_allclose(exercising["insulin"][:, -1], lowered, rtol=1e-3)


@pytest.mark.parametrize("name", ["reactor", "glucose"])
def test_a_shrunken_run_learns_most_of_the_dynamics(tmp_path, name):
    errors = example(name).main(["--quick", "--out", str(tmp_path)])["counterfactual"]
    assert 0 < errors["rerouted"]["all"] < 0.5  # Of the standard deviation.


def test_the_solar_example_scores_every_lab_row(tmp_path, shared_data):
    scores = example("solar").main([str(shared_data / "pv_nrel_mpert"), "--quick", "--out", str(tmp_path)])
    assert scores["rows"] == 18 and max(scores["rmse_percent"].values()) < 10

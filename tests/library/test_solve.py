import numpy as np
import pytest
import torch
import xarray as xr
from kinds import KINDS, runs
from toys import KEEP, relaxation, relaxation_data

import sci_reroute as rr


def curve(function, factual=0.0):
    """A static emulator y = function(s), and one sample."""
    return rr.Emulator(lambda f: {"y": function(f["s"])}, ["s"], ["y"]), xr.Dataset({"s": factual})


def needed_b(data, target, steps):
    kept = KEEP**steps
    return ((target - kept * data["x"].isel(time=0, drop=True)) * (1 - KEEP) / (1 - kept) - data["a"]) / 2


def test_each_trajectory_gets_the_analytic_setting():
    data = relaxation_data()
    found = rr.solve(relaxation(), data, vary={"b": (-3, 3)}, target={"x": 4.0}, steps=10)
    assert found.reached is True
    np.testing.assert_allclose(found.setting["b"], needed_b(data, 4, 10), atol=1e-6)
    np.testing.assert_allclose(found.answer.counterfactual["x"].isel(time=-1), 4, atol=1e-5)
    assert "reaches x = 4 K" in str(found)
    assert found.verdict == found.answer.assessment.verdict


def test_a_shared_setting_brings_the_mean_to_the_target():
    data = relaxation_data()
    found = rr.solve(relaxation(), data, {"b": (-3, 3)}, {"x": "-269.15 degC"}, shared=True)
    assert float(found.setting["b"]) == pytest.approx(float(needed_b(data, 4, 20).mean()))


def test_short_trajectories_reach_their_own_targets_at_their_own_last_step():
    data = relaxation_data(trajectories=3).assign_coords(trajectory=["p", "q", "r"])
    data["x"][1, 7:] = np.nan
    target = xr.DataArray([3.0, 2.0, 1.0], {"trajectory": ["r", "q", "p"]})
    found = rr.solve(relaxation(), data, {"b": (-3, 3)}, {"x": target})
    steps = xr.DataArray([20, 6, 20], dims="trajectory")
    np.testing.assert_allclose(
        found.setting["b"], needed_b(data, target.sortby("trajectory"), steps), atol=1e-6
    )


def test_a_target_out_of_reach_is_said_to_be(caplog):
    data = relaxation_data()
    found = rr.solve(relaxation(), data, {"b": (0, 0.25)}, {"x": 7.0})
    needed = needed_b(data, 7, 20)
    assert found.reached is False
    assert 0 < found.reached_by.sum() < 12
    np.testing.assert_array_equal(found.reached_by, (needed >= 0) & (needed <= 0.25))
    np.testing.assert_allclose(found.setting["b"], needed.clip(0, 0.25), atol=1e-6)
    assert "No setting of b from 0 to 0.25" in caplog.text


@pytest.mark.parametrize("factual", [-0.2, 0.2])
def test_of_two_settings_the_nearer_to_the_factual_is_taken(factual):
    found = rr.solve(*curve(torch.square, factual), {"s": (-3, 2)}, {"y": 2})
    assert found.setting["s"].item() == pytest.approx(np.sign(factual) * 2**0.5, abs=1e-5)
    assert "Other settings" in str(found)


def test_a_peak_between_the_first_settings_is_climbed():
    peak = curve(lambda s: 1 - (s - 0.515) ** 2)
    assert rr.solve(*peak, {"s": (0, 1)}, {"y": 0.9999}).setting["s"].item() == pytest.approx(
        0.515, abs=0.0101
    )
    above = rr.solve(*peak, {"s": (0, 1)}, {"y": 1.01})
    assert not above.reached
    assert above.setting["s"].item() == pytest.approx(0.515, abs=1e-3)


def test_a_wide_range_does_not_loosen_the_tolerance():
    found = rr.solve(*curve(torch.exp), {"s": (-5, 30)}, {"y": 2})
    assert found.reached
    assert found.setting["s"].item() == pytest.approx(np.log(2), abs=1e-3)
    assert not rr.solve(*curve(torch.exp), {"s": (1, 60)}, {"y": 2}).reached


def test_a_model_with_steps_and_no_gradient():
    stairs = curve(lambda s: torch.from_numpy(np.floor(100 * s.numpy())))
    assert rr.solve(*stairs, {"s": (0, 1)}, {"y": 42}).outcome["y"] == 42
    between = rr.solve(*stairs, {"s": (0, 1)}, {"y": 42.3})
    assert not between.reached
    assert "in a jump" in str(between)
    assert rr.solve(*stairs, {"s": (0, 1)}, {"y": 42.3}, tolerance={"y": 0.5}).reached


def test_settings_that_blow_up_are_left_out():
    found = rr.solve(*curve(torch.sqrt, 1.0), {"s": (-1, 7)}, {"y": 1.5})
    assert found.setting["s"].item() == pytest.approx(2.25, abs=1e-4)
    assert "blew up at 4 of" in str(found)
    with pytest.raises(rr.BlowUp):
        rr.solve(*curve(torch.sqrt, 1.0), {"s": (-2, -1)}, {"y": 1.5}, points=3)


def test_two_drivers():
    def step(f):
        return {"sum": f["p"] + f["q"], "product": 1000 * f["p"] * f["q"]}

    model, data = rr.Emulator(step, ["p", "q"], ["sum", "product"]), xr.Dataset({"p": 1.0, "q": 1.0})
    vary = {"p": (0, 2.5), "q": (2.5, 9)}
    found = rr.solve(model, data, vary, {"sum": 5.3, "product": 1000 * 1.9 * 3.4})
    assert found.reached
    np.testing.assert_allclose(found.setting.to_dataarray(), [1.9, 3.4], atol=1e-3)
    assert not rr.solve(model, data, vary, {"sum": 3, "product": 9000}).reached
    loose = rr.solve(model, data, vary, {"sum": 5.3})
    assert loose.setting["p"] + loose.setting["q"] == pytest.approx(5.3)
    assert "other settings" in str(loose)


def test_a_field_is_averaged_by_area_and_an_ensemble_over_its_members():
    def step(f):
        return {"T": f["albedo"] * f["sun"] + torch.randn_like(f["albedo"])}

    model = rr.Emulator(step, ["albedo", "sun"], ["T"])
    data = xr.Dataset({"albedo": ("lat", [1.0, 4.0]), "sun": 1.0}, {"lat": [0, 60]})
    found = rr.solve(model, data, {"sun": (0, 20)}, {"T": 20}, members=200)
    assert found.setting["sun"].item() == pytest.approx(10, abs=0.1)
    assert found.answer.counterfactual["T"].weighted(np.cos(np.radians(data["lat"]))).mean() == pytest.approx(
        20
    )


def test_another_driver_can_be_set_and_the_change_delayed():
    data = relaxation_data(trajectories=1)
    found = rr.solve(relaxation(), data, {"b": (-9, 9)}, {"y": 6}, 10, do={"a": 2}, start=4)
    asked = rr.what_if(relaxation(), data, {"a": 2, "b": found.setting["b"].item()}, 10, start=4)
    assert asked.counterfactual["y"].isel(time=-1).item() == pytest.approx(6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vary": {"x": (0, 1)}}, "vary names 'x'"),
        ({"vary": {"b": (1, 0)}}, "low below high"),
        ({"vary": {"b": 1}}, "low below high"),
        ({"vary": {"b": (0, np.inf)}}, "finite number"),
        ({"vary": {}}, "Expected vary"),
        ({"target": {"a": 1}}, "target names 'a'"),
        ({"target": {"x": [1, 2]}}, "finite number"),
        ({"target": {"x": xr.DataArray([1, 2], dims="time")}}, "one for each trajectory"),
        ({"do": {"b": 1}}, "found both"),
        ({"do": {"a": xr.DataArray([1, 2], dims="sweep")}}, "found a sweep"),
        ({"tolerance": {"x": 0}}, "above zero"),
        ({"tolerance": 0.1}, "Expected tolerance"),
        ({"points": 1}, "points"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(rr.ReRouteError, match=message):
        rr.solve(relaxation(), relaxation_data(), **{"vary": {"b": (0, 1)}, "target": {"x": 1}} | change)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_emulator_is_solved(kind):
    build, options = KINDS[kind]
    torch.manual_seed(0)
    model, data = build(True), runs(**options).isel(trajectory=[3, 15])
    found = rr.solve(model, data, {"b": (-3, 3)}, {"x": 0.0})
    assert found.reached
    last = rr.what_if(model, data, {"b": found.setting["b"]}).counterfactual["x"].isel(time=-1)
    np.testing.assert_allclose(last.mean(set(last.dims) - {"trajectory"}), 0, atol=1e-3)


def test_the_interval_holds_the_scatter_that_the_model_cannot_predict():
    rng = np.random.default_rng(0)
    s, c, scatter = rng.random(400), rng.random(400), 0.1 * rng.standard_normal(400)
    data = xr.Dataset(
        {"s": ("trajectory", s), "c": ("trajectory", c), "y": ("trajectory", 2 * s + c + scatter)}
    )
    model = rr.ReRouted(rr.new_emulator(data, ["s", "c"], ["y"]), {"s": 0.5}, rr.Linear("s", {"y": 2.0}))
    rr.finetune(model, data)
    found = rr.solve(model, data, {"s": (0, 1)}, {"y": 1.5})
    truth, (low, high) = 2 * found.setting["s"] + c + scatter, found.interval["y"]
    assert 0.8 < ((low < truth) & (truth < high)).mean() < 0.97

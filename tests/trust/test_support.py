"""Verdicts on where a query lies, against data whose support is known by construction."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr
from toys import linear_emulator, relaxation, relaxation_data, same_weights, weights
from trust.cases import entangled, examined, runs

import sci_reroute as rr


@pytest.fixture(scope="module")
def data():
    """Every level of a, from 0 to 1 in quarters, with every level of b."""
    a, b = np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 6))
    return runs(a.ravel(), b.ravel())


@pytest.fixture(scope="module")
def model(data):
    return examined(data)


@pytest.mark.parametrize(
    ("value", "support", "beyond"),
    [
        (0.25, "observed", 0),
        (lambda a: a, "observed", 0),
        (lambda a: 1 - a, "observed", 0),
        (0.3, "interpolated", 0),
        (1.5, "extrapolated", 0.5),
        (-2, "extrapolated", 2),
        (xr.DataArray([0.0, 0.5], dims="sweep"), "observed", 0),
        (xr.DataArray([0.0, 0.6, 1.0], dims="sweep"), "interpolated", 0),
        (xr.DataArray([0.5, 1.25, 0.6], dims="sweep"), "extrapolated", 0.25),
        (xr.DataArray(np.where(np.arange(21) == 7, 3.0, 0.5), dims="time"), "extrapolated", 2),
    ],
)
def test_the_verdict_is_the_querys_worst_case(model, data, value, support, beyond):
    for found in (rr.assess(model, data, {"a": value}), rr.what_if(model, data, {"a": value}).assessment):
        assert found.support == support and str(found).startswith(found.verdict.capitalize())
        assert found.drivers["a"].beyond == pytest.approx(beyond)
        assert not found.drivers["a"].apart_from


def test_values_before_a_delayed_start_do_not_count(model, data):
    scenario = xr.DataArray(np.where(np.arange(21) < 5, 9.0, 0.5), dims="time")
    assert rr.assess(model, data, {"a": scenario}, start=5).support == "observed"
    assert rr.assess(model, data, {"a": scenario}, start=4).support == "extrapolated"


def test_few_levels_and_unchecked_assumptions_are_stated(model, data):
    text = " ".join(str(rr.assess(model, data, {"a": 0.3})).split())
    assert "only 5 levels" in text and "Full mediation" in text and "Exogeneity" in text
    assert "theorem" not in text


@pytest.mark.parametrize(
    ("value", "support"), [(-2, "observed"), (-1.5, "interpolated"), (0, "extrapolated")]
)
def test_it_is_the_pathways_value_that_is_judged(value, support):
    rng = np.random.default_rng(0)
    data = runs(rng.choice([-1.0, 2.0], 20), rng.random(20), lambda a, x: a**2)
    model = examined(data, lambda fields, reference: {"x": fields["a"] ** 2 - reference["a"] ** 2})
    assert rr.assess(model, data, {"a": value}).support == support


def test_distance_is_measured_on_the_pathways_scale():
    rng = np.random.default_rng(0)
    data = runs(rng.choice([1.0, 2.0], 20), rng.random(20), lambda a, x: np.log(a))
    model = examined(data, rr.LogRatio("a", {"x": 1.0}), {"a": 1.0})
    assert rr.assess(model, data, {"a": 8.0}).drivers["a"].beyond == pytest.approx(2)


def test_doses_that_span_many_powers_of_ten_are_told_apart():
    data = runs(np.repeat([1e-9, 1e-6, 1e-3, 1], 3), np.tile([0, 0.5, 1], 4))
    verdicts = [rr.assess(relaxation(), data, {"a": dose}).support for dose in (1e-9, 1e-8, 1e-10)]
    assert verdicts == ["observed", "interpolated", "extrapolated"]


def test_a_value_never_seen_with_these_conditions_says_so_first():
    data = entangled(scatter=0.03)
    model, highest = examined(data), float(data.a.max())
    found = rr.assess(model, data, {"a": highest})
    assert found.support == "observed" and "b" in found.drivers["a"].apart_from
    assert "never with these other conditions" in found.headline and "pathway being right" in found.headline
    assert found.entanglement["a"].explained == pytest.approx(
        np.corrcoef(data.a[:, 0], data.b)[0, 1] ** 2, abs=0.01
    )
    assert next(iter(found.entanglement["a"].proxies)) == "b"
    assert not rr.assess(model, data, {"a": lambda a: a + 0.005}).drivers["a"].apart_from
    # Moved together, the drivers stay on the ridge of the data.
    together = rr.assess(model, data, {"a": 0.5, "b": 0.5}).drivers
    assert "b" not in together["a"].apart_from and together["a"].rerouted and not together["b"].rerouted


def test_queries_outside_the_theorem_are_named(data):
    def outside(pathway, reference, do):
        return " ".join(rr.assess(rr.ReRouted(relaxation(), reference, pathway), data, do).outside_theorem)

    linear = rr.Linear("a", {"x": 1.0})
    assert "depends on the state" in outside(
        lambda f, r: {"x": (f["a"] - r["a"]) * f["x"]}, {"a": 0}, {"a": 1}
    )
    assert "joint in a and b" in outside(linear + rr.Linear("b", {"x": 2.0}), {"a": 0, "b": 0}, {"a": 1})
    assert "b is not rerouted" in outside(linear, {"a": 0}, {"b": 1})


def test_a_controller_and_dosing_are_noticed_but_a_smooth_driver_is_not():
    rng = np.random.default_rng(0)
    b = rng.random(40)
    controlled = runs(lambda b, x: 1 - 0.1 * x + 0.2 * rng.standard_normal(40), b, noise=0.3)
    start = runs(b, b).x.values[:, 0]
    dosed = runs(0.1 * start + 0.2 * rng.standard_normal(40), b)
    clock = iter(range(100))
    smooth = runs(lambda b, x: np.sin(0.3 * next(clock) + np.arange(40)), b, noise=0.3)
    for data, expected in [(controlled, ["x"]), (dosed, ["x"]), (smooth, []), (entangled(), [])]:
        found = rr.assess(relaxation(), data, {"a": 0.5})
        assert found.entanglement["a"].responds_to == expected
        assert any("controller" in line for line in found.warnings) == bool(expected)


def test_without_a_summary_what_if_does_not_know_and_assess_changes_nothing():
    data = entangled()
    model = rr.ReRouted(linear_emulator(), {"a": "auto"}, rr.Linear("a", {"x": 0.5}))
    before = weights(model.backbone)
    found = rr.assess(model, data, {"a": 5.0})
    assert (
        found.support == "extrapolated" and found.gain.estimate == pytest.approx(2) and found.gain.value == 1
    )
    assert model.reference == {"a": "auto"} and model.gains == {"a": 1} and not model.record
    assert same_weights(weights(model.backbone), before)
    assert rr.what_if(relaxation(), data, {"a": 0.5}).assessment.support == "unknown"
    assert rr.assess(model, data.isel(time=[0]), {"a": 5.0}).support == "extrapolated"


def test_a_query_is_judged_by_the_training_data_and_not_by_its_own(model, data, tmp_path):
    rr.save(model, tmp_path)
    later = data.assign(a=data.a + 3, b=data.b + 3)
    for each in (model, rr.load(tmp_path, relaxation())):
        found = rr.assess(each, later, {"a": 3.5})
        assert found.support == "extrapolated" and {"a", "b"} == {left.variable for left in found.excursions}
        assert rr.what_if(each, later).assessment.support == "extrapolated"


def test_a_state_that_leaves_its_range_is_seen_even_at_steps_that_are_not_kept(model, data):
    assert not rr.what_if(model, data, {"a": 0.5}).assessment.excursions
    pulse = xr.DataArray(np.select([np.arange(21) == 3, np.arange(21) == 4], [100.0, -90.0]), dims="time")
    (left,) = rr.what_if(model, data, {"a": pulse}, every=20).assessment.excursions
    assert (left.variable, left.arm) == ("x", "counterfactual")
    assert left.reached[1] == rr.what_if(model, data, {"a": pulse}).counterfactual["x"].max()


@pytest.mark.parametrize("name", ["answer.nc", "answer.zarr"])
def test_an_assessment_survives_a_file_and_a_resume(data, tmp_path, name):
    calls = []

    def pathway(fields, reference):
        calls.append(len(fields["a"]) == 2 * data.sizes["trajectory"])
        if sum(calls) == 15 and calls[-1]:
            raise KeyboardInterrupt
        return {"x": fields["a"] - reference["a"]}

    model = examined(data, pathway)
    do = {"a": xr.DataArray(np.select([np.arange(21) == 1, np.arange(21) == 2], [100.0, -90.0]), dims="time")}
    options = {"out": tmp_path / name, "chunk": 4, "restart_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        rr.what_if(model, data, do, **options)
    rr.what_if(model, data, do, **options)
    expected = rr.what_if(model, data, do).assessment
    assert expected.excursions and rr.open_answer(tmp_path / name).assessment == expected
    json.dumps(expected.to_dict(), allow_nan=False)


def test_an_answer_keeps_the_assessment_of_the_model_that_gave_it():
    data = entangled()
    model = examined(
        data, lambda fields, reference: {"x": 0.5 * (fields["a"] - reference["a"])}, calibrate=False
    )
    answer = rr.what_if(model, data, {"a": 2.0})
    rr.finetune(
        model,
        relaxation_data(40, scatter=0.3).pipe(lambda other: other * 5).assign_coords(time=np.arange(21)),
    )
    assert model.gains["a"] == pytest.approx(2)
    for each in (pickle.loads(pickle.dumps(answer)), answer):
        assert each.assessment.gain.value == 1 and each.assessment.support == "extrapolated"


@pytest.mark.parametrize(
    ("value", "support"), [(25, "observed"), (30, "interpolated"), (130, "extrapolated")]
)
def test_an_offset_in_the_driver_changes_no_verdict(data, value, support):
    shifted = data.assign(a=100 * data.a + 1.7e9)
    found = rr.assess(relaxation(), shifted, {"a": 1.7e9 + value})
    assert found.support == support and "1700000000 to 1700000100" in " ".join(str(found).split())

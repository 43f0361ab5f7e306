"""The gain and the leftover check, on systems whose true pathway is known."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr
from toys import linear_emulator, relax, relaxation, same_weights, weights
from trust.cases import as_field, entangled, examined, runs

import sci_reroute as rr
from sci_reroute.api.assess import after_training, before_training
from sci_reroute.bench.trust import checks
from sci_reroute.bench.trust.equations import SYSTEMS
from sci_reroute.bench.trust.runs import factual_runs
from sci_reroute.data.trajectories import Trajectories
from sci_reroute.systems.advection_diffusion import equation, protocol
from sci_reroute.trust import sampling


def scaled(scale):
    return rr.Linear("a", {"x": scale})


@pytest.mark.parametrize("scale", [0.5, 0.7, 1.4, 1000])
def test_a_mis_scaled_pathway_is_repaired_by_default(scale):
    data = entangled()
    model = examined(data, scaled(scale))
    answer = rr.what_if(model, data, {"a": 0.5})
    np.testing.assert_allclose(answer.counterfactual["x"], relax(data.x[:, 0], 0.5, data.b, 20), atol=1e-5)
    gain = answer.assessment.gain
    assert gain.identified and gain.interval[0] < 1 / scale < gain.interval[1]
    assert gain.value == model.gains["a"] and answer.assessment.leftover.status == "passed"


def test_an_exact_pathway_trains_to_the_same_weights_as_without_calibration():
    data = entangled(noise=0.05)
    models = [rr.ReRouted(linear_emulator(), {"a": "auto"}, scaled(1.0)) for _ in range(2)]
    for model, calibrate in zip(models, (True, False), strict=True):
        rr.finetune(model, data, updates=10, calibrate=calibrate)
    gain = rr.assess(models[0], data).gain
    assert gain.identified and gain.value == 1 and gain.estimate != 1
    assert same_weights(*map(weights, models))


def test_without_calibration_a_wrong_size_is_kept_and_flagged():
    found = rr.assess(examined(entangled(), scaled(0.5), calibrate=False), entangled(), {"a": 0.5})
    assert found.gain.value == 1 and found.leftover.status == "flagged" and "wrong size" in str(found)


def test_a_pass_does_not_outlive_the_gain_that_earned_it():
    model = examined(entangled())
    assert rr.assess(model, entangled()).leftover.status == "passed"
    model.gains["a"] = 3.0
    assert rr.assess(model, entangled()).leftover.status == "cannot be checked"


def test_a_resume_keeps_the_gain_and_refuses_another_choice(tmp_path):
    data = entangled(noise=0.05)
    models = [rr.ReRouted(linear_emulator(), {"a": "auto"}, scaled(0.5)) for _ in range(3)]
    for model in models[:2]:
        rr.finetune(model, data, updates=10, out=tmp_path)
    loaded = rr.load(tmp_path, linear_emulator())
    assert models[0].gains["a"] == pytest.approx(2, abs=0.1)
    assert models[0].gains == models[1].gains == loaded.gains
    assert rr.assess(models[0], data) == rr.assess(models[1], data) == rr.assess(loaded, data)
    with pytest.raises(rr.ReRouteError, match="calibrate=True"):
        rr.finetune(models[2], data, updates=10, out=tmp_path, calibrate=False)


RANK_JOB = """
import os, sys, pathlib
import sci_reroute as rr
from trust.cases import entangled, examined
rank = os.environ["RANK"]
model = examined(entangled(), rr.Linear("a", {"x": 0.5 + 1e-6 * int(rank)}))  # As if devices rounded apart.
pathlib.Path(sys.argv[1], rank).write_text(repr(model.gains["a"]))
"""


def test_every_rank_ends_with_the_same_gain(tmp_path):
    (tmp_path / "job.py").write_text(RANK_JOB)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, *launcher, tmp_path / "job.py", tmp_path], env=environment, check=True, timeout=280
    )
    first, second = (float((tmp_path / rank).read_text()) for rank in "01")
    assert first == second == pytest.approx(2)


def test_data_that_cannot_tell_do_not_undo_an_earlier_gain():
    model = examined(entangled(), scaled(0.5))
    rr.finetune(model, entangled(scatter=0))
    assert model.gains["a"] == pytest.approx(2) and rr.assess(model, entangled()).gain.identified


def test_each_driver_of_a_sum_gets_its_own_gain_and_a_product_shares_one():
    data, reference = entangled(), {"a": 0.0, "b": 0.0}
    summed = examined(data, scaled(0.5) + rr.Linear("b", {"x": 4.0}), reference)
    gains = rr.assess(summed, data, {"b": 1.0}).gains
    assert (gains["a"].value, gains["b"].value) == pytest.approx((2, 0.5))
    assert rr.assess(summed, data, {"b": 1.0}).gain == gains["b"]

    a, b = data.a.values[:, 0], data.b.values
    product = runs(a, b, lambda a, x: a + a * b)
    joint = examined(product, lambda f, r: {"x": 0.5 * (f["a"] + 2 * f["b"] + f["a"] * f["b"])}, reference)
    assert joint.gains["a"] == joint.gains["b"] == pytest.approx(2)


@pytest.mark.parametrize(("scale", "gain"), [(1.0, 1.0), (0.5, 2.11)])
def test_the_timing_of_a_fields_input_pathway_is_not_taken_for_a_wrong_size(scale, gain):
    """a acts in the middle of the step, so 0.95 of it is left, where an increment to the input leaves 0.9."""
    data = as_field(entangled(scatter=0.3, effect=lambda a, x: 0.95 * a, noise=0.05))
    model = rr.ReRouted(relaxation(), {"a": 0.0}, scaled(scale), entry="input")
    rr.finetune(model, data)
    found = rr.assess(model, data)
    assert found.gain.interval[0] * scale > 1.03 and found.leftover.status == "passed"
    assert found.gain.value == pytest.approx(gain, rel=0.02)


def test_an_increment_to_another_driver_is_calibrated_although_the_backbone_is_wrong():
    """a acts as 0.5 a added to b. The untrained backbone's response to b says nothing about that."""
    model = rr.ReRouted(linear_emulator(), {"a": 0.0}, rr.Linear("a", {"b": 1.0}), entry="input")
    rr.finetune(model, entangled(), updates=0)
    assert model.gains["a"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("reference", "tolerance"), [({"c": 1.0, "D": 0.002}, 1e-4), ({"D": 0.002}, 0.05)])
def test_the_gain_of_a_field_needs_no_trained_backbone(reference, tolerance):
    data = protocol.factual_data("validation", size=16, steps=4)
    emulator = rr.new_emulator(data, ["u", "c", "D"], ["u"], "mlp", width=4)
    model = rr.ReRouted(emulator, reference, lambda f, r: {"u": 0.7 * equation.pathway(f, r)["u"]}, "input")
    rr.finetune(model, data, updates=0)
    assert 0.7 * model.gains["D"] == pytest.approx(1, abs=tolerance)
    assert rr.assess(model, data).leftover.status != "flagged"


def test_measurement_noise_biases_least_squares_but_not_the_gain():
    data = entangled(count=150, scatter=0.3, steps=50)
    data["x"] = data.x + 0.1 * data.x.values.std() * np.random.default_rng(1).standard_normal(data.x.shape)
    columns = [
        values.broadcast_like(data.x).values[:, :-1].ravel() for values in (data.a, data.b, data.x, data.x**0)
    ]
    plain = np.linalg.lstsq(np.stack(columns, 1), data.x.values[:, 1:].ravel(), rcond=None)[0][0]
    gain = rr.assess(examined(data), data).gain
    assert plain > 1.15 and gain.estimate == pytest.approx(1, abs=0.04) and gain.value == 1


@pytest.mark.parametrize("tie", checks.TIES)
def test_a_driver_that_is_a_function_of_other_inputs_cannot_be_checked(tie):
    system = SYSTEMS["reactor"]
    data = factual_runs(system, 0, measurement_noise=0.03 * ("two" in tie), tie=checks.TIES[tie])
    model = rr.ReRouted(system.simulator(), system.reference, system.pathway(scale=-0.5))
    rr.finetune(model, data, updates=0)
    found = rr.assess(model, data, {"catalyst": 1.0})
    assert not found.gain.identified and found.gain.value == 1 and found.gain.interval == (-np.inf, np.inf)
    assert found.leftover.status == "cannot be checked" and "passed" not in str(found)
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (runs(np.ones(20), np.linspace(0, 1, 20)), "never varies"),
        (entangled(count=3), "cannot be told"),
        (entangled(scatter=0.05, noise=5), "varies too little"),
    ],
)
def test_data_that_cannot_tell_leave_the_gain_at_one(data, reason):
    found = rr.assess(examined(data, scaled(0.7)), data)
    assert found.gain.value == pytest.approx(1, abs=0.1 * ("little" in reason))
    assert not found.gain.identified and reason in found.gain.reason
    assert found.leftover.status == "cannot be checked"


@pytest.mark.parametrize(
    ("effect", "finding"),
    [
        (lambda a, x: -a, "wrong sign"),
        (lambda a, x: 0 * a, "no effect"),
        (lambda a, x: a + a**2, "errors in x still depend on a"),
        (lambda a, x: a - 0.05 * a * x, "changes with x"),
    ],
)
def test_a_faulty_pathway_is_flagged_with_its_fault(effect, finding):
    data = entangled(scatter=0.2, effect=effect, noise=0.01)
    found = rr.assess(examined(data, calibrate=False), data, {"a": 0.5})
    assert found.leftover.status == "flagged" and finding in " ".join(found.leftover.findings)
    assert any("contradict the pathway" in reason for reason in found.reasons)


def test_an_output_that_the_pathway_forgot_is_named():
    data = entangled(noise=0.01)
    data["y"] = (3 * data.x + 30 * data.a).shift(time=1)
    (finding,) = rr.assess(examined(data, calibrate=False), data).leftover.findings
    assert finding.startswith("the errors in y still depend on a")


def test_another_trainer_gets_the_same_findings_from_a_bounded_read(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 3000))
    x = np.empty((3000, 16))
    x[0] = rng.random(16)
    for step in range(2999):
        x[step + 1] = 0.9 * x[step] + a[step] + 2 * b[step] + 0.01 * rng.standard_normal(16)
    xr.Dataset({"x": (("time", "cell"), x), "a": ("time", a), "b": ("time", b)}).to_netcdf(
        tmp_path / "long.nc"
    )
    data, times_read, span = rr.open_trajectories(tmp_path / "long.nc"), [], Trajectories.span

    def counted(self, name, start, stop, *rest):
        values = span(self, name, start, stop, *rest)
        times_read.append(values.numel() // 16 * (name == "x"))
        return values

    monkeypatch.setattr(Trajectories, "span", counted)
    monkeypatch.setattr(sampling, "MOST_VALUES_SURVEYED", 10_000)
    model = rr.ReRouted(relaxation(), {"a": "auto"}, scaled(0.5))
    with pytest.raises(rr.ReRouteError, match="before_training"):
        after_training(model, data)
    before_training(model, data, most_windows=48)
    after_training(model, data, most_windows=48)
    assert sum(times_read) < 1000
    found = rr.assess(model, data, {"a": float(a.max())}, steps=2)
    assert found.support == "interpolated" and found.leftover.status == "passed"
    assert found.gain.value == pytest.approx(2, abs=0.02)
    assert found.skill["after"]["x"] == pytest.approx(0.01, rel=0.3)


def test_a_bounded_read_skips_the_padding_of_short_runs():
    data = entangled()
    model = rr.ReRouted(relaxation(), {"a": 0.0}, scaled(0.5))
    before_training(model, data.where(data.time < 6).assign(b=data.b), most_windows=160)
    assert model.gains["a"] == pytest.approx(2) and model.record["trust"]["skill"]["before"]["x"] < 1e-6


def test_the_record_stays_small_and_leaves_the_random_state_alone():
    rng = np.random.default_rng(0)
    data = runs(lambda b, x: rng.random(len(b)), rng.random(2000), steps=50)
    state = torch.get_rng_state()
    assert len(json.dumps(examined(data).record)) < 60_000
    assert torch.equal(torch.get_rng_state(), state)

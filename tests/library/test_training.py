"""Training with its defaults, on awkward data, and across a kill or several ranks."""

import copy
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr
from library import training_job
from toys import linear_emulator, relax, relaxation_data, same_weights, weights

import sci_reroute as rr
from sci_reroute.data import trajectories
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.windows import find_windows


def test_with_no_keywords_rerouting_answers_what_the_baseline_cannot():
    data = relaxation_data(trajectories=40)
    baseline = rr.new_emulator(data, ["x", "a", "b"], ["x"])
    rr.finetune(baseline, data)
    model = rr.ReRouted(baseline, {"a": "auto"}, rr.Linear("a", {"x": 1.0}))
    rr.finetune(model, data)
    truth = relax(data.x[:, 0], 0.5, data.b, 10)
    errors = [
        abs(rr.what_if(each, data, {"a": 0.5}, 10).counterfactual["x"] - truth).mean()
        for each in (baseline, model)
    ]
    assert errors[1] < 0.05 * errors[0]


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_units_do_not_matter_and_missing_targets_are_masked(optimizer):
    data = relaxation_data(scatter=0.5)
    known = np.random.default_rng(0).random((2, *data.x.shape))
    measured = data.assign(x=data.x.where(known[0] > 0.2), y=1e6 * data.y.where(known[1] > 0.7))
    model = linear_emulator(outputs=["x", "y"], mean={"x": 8, "a": 0.5, "b": 0.5}, std={"x": 8, "y": 2.4e7})
    rr.finetune(model, measured, horizon=2, updates=400, lr=0.1, optimizer=optimizer)
    np.testing.assert_allclose(model.module.net.weight.detach(), [[0.9, 1 / 8, 2 / 8], [1, 0, 0]], atol=0.01)


def test_a_static_problem_trains():
    rng = np.random.default_rng(0)
    data = xr.Dataset({name: ("trajectory", rng.random(100)) for name in "ab"})
    data["y"] = data.a - 2 * data.b
    model = linear_emulator(inputs=["a", "b"], outputs=["y"])
    rr.finetune(model, data, updates=300, lr=0.1)
    assert rr.evaluate(model, data)["y"].item() < 0.01


def test_the_best_weights_are_kept():
    data, model = relaxation_data(), linear_emulator()
    model.module.net.weight.data, model.module.net.bias.data = torch.tensor([[0.9, 1, 2]]), torch.zeros(1)
    exact = weights(model)
    history = rr.finetune(model, data, updates=20, lr=10.0)
    assert history["validation_loss"].iloc[-1] > history["validation_loss"].iloc[0]
    assert history.attrs["best_update"] == 0 and same_weights(weights(model), exact)


@pytest.mark.parametrize("count", [1, 10])
def test_validation_shares_no_target_with_training(count):
    model = linear_emulator()
    windows = find_windows(model, trajectories_for(model, relaxation_data(count, steps=50)), horizon=4)
    training, held_out = (
        {
            (run, time + step)
            for run, time in zip(part.trajectory.tolist(), part.time.tolist(), strict=True)
            for step in (1, 4)
        }
        for part in windows.split(0.2, seed=0)
    )
    assert training and held_out and not training & held_out
    assert count == 1 or not {run for run, _ in training} & {run for run, _ in held_out}


def test_a_missing_driver_is_refused_unless_skipped():
    data = relaxation_data()
    data["a"] = (data.a * xr.ones_like(data.time)).where((data.trajectory != 3) | (data.time != 2))
    with pytest.raises(rr.ReRouteError, match=r"'a', found NaN at trajectory 3, time 2"):
        rr.finetune(linear_emulator(), data)
    history = rr.finetune(linear_emulator(), data, horizon=3, updates=20, skip_missing=True)
    assert history["training_loss"].iloc[1:].notna().all()


def test_data_too_large_to_hold_stream_to_the_same_weights(tmp_path, monkeypatch):
    relaxation_data().transpose().to_netcdf(tmp_path / "runs.nc")
    held, streamed = linear_emulator(history=2), linear_emulator(history=2)
    rr.finetune(held, relaxation_data(), horizon=3, updates=5, batch_size=4)
    monkeypatch.setattr(trajectories, "MOST_BYTES_HELD", 0)
    data = rr.open_trajectories(tmp_path / "runs.nc")
    rr.finetune(streamed, data, horizon=3, updates=5, batch_size=4)
    assert same_weights(weights(held), weights(streamed))
    assert not data["x"].variable._in_memory


def test_a_loss_that_stays_infinite_stops_the_run_and_keeps_the_weights():
    model = linear_emulator()
    model.module.net.weight.data *= 1e12
    original = weights(model)
    with pytest.raises(rr.ReRouteError, match="finite loss"):
        rr.finetune(model, relaxation_data(), horizon=5)
    assert same_weights(weights(model), original)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_an_interrupted_model_resumes_and_other_runs_are_refused(tmp_path, optimizer):
    data, calls = relaxation_data(), []

    def pathway(fields, reference):
        calls.append(torch.is_grad_enabled())
        if sum(calls) == 30 and calls[-1]:
            raise KeyboardInterrupt
        return {"x": fields["a"] - reference["a"]}

    def rerouted(pathway=pathway, seed=0):
        return rr.ReRouted(linear_emulator(seed), {"a": "auto"}, pathway)

    options = {"updates": 60, "optimizer": optimizer, "out": tmp_path}
    model, unbroken = rerouted(), rerouted()
    with pytest.raises(KeyboardInterrupt):
        rr.finetune(model, data, **options)
    checkpoint = (tmp_path / "checkpoint.safetensors").read_bytes()
    for other, other_data, changes, message in [
        (rerouted(), data, {"lr": 0.5}, "lr="),
        (rerouted(), data + 1, {}, "other"),
        (rerouted(seed=1), data, {}, "other starting weights"),
        (rerouted(rr.Linear("a", {"x": 1.0}).forward), data, {"horizon": 2}, "horizon="),
        (
            rerouted(lambda fields, reference: {"x": fields["x"] * (fields["a"] - reference["a"])}),
            data,
            {},
            "another pathway",
        ),
    ]:
        with pytest.raises(rr.ReRouteError, match=message):
            rr.finetune(other, other_data, **options | changes)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == checkpoint

    history = rr.finetune(model, data, **options)
    assert history.equals(rr.finetune(unbroken, data, **options | {"out": None}))
    assert same_weights(weights(model), weights(unbroken))


def run_job(*arguments, launcher=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *launcher, training_job.__file__, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)


def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    killed = run_job(tmp_path, "soap", 33)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["checkpoint.safetensors", "ledger.json"]
    resumed, steps_taken = training_job.train(tmp_path, "soap")
    unbroken, all_steps = training_job.train(None, "soap")
    assert same_weights(weights(resumed), weights(unbroken))
    assert steps_taken < all_steps / 2


def test_two_ranks_reach_the_weights_of_one(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    finished = run_job(tmp_path, "adam", 0, launcher=launcher)
    assert finished.returncode == 0, finished.stderr
    alone, _ = training_job.train(None, "adam")
    together = weights(rr.load(tmp_path, pathway=alone.pathway).backbone)
    start = weights(training_job.emulator())
    assert any(value.is_complex() for value in start.values())
    for key, value in weights(alone.backbone).items():
        moved = value - start[key]
        assert not value.is_complex() or moved.imag.abs().max() > 1e-3
        assert (together[key] - value).norm() <= 0.01 * moved.norm(), key


def test_a_default_fine_tune_stops_once_it_stops_gaining_and_tells_its_callback():
    data, rows = relaxation_data(40, scatter=0.3).drop_vars("y"), []
    noisy = data.assign(x=data.x + 0.3 * np.random.default_rng(0).standard_normal(data.x.shape))
    history = rr.finetune(rr.new_emulator(noisy, ["x", "a", "b"], ["x"], "mlp"), noisy, callback=rows.append)
    assert history.index[-1] <= 500 and [row["update"] for row in rows] == list(history.index)


def test_a_learning_rate_that_wrecks_the_network_is_not_used():
    """Its weights are a thousandth of the usual size, and 10% off."""

    class Delicate(torch.nn.Linear):
        def forward(self, x):
            return 1000 * super().forward(x)

    def loss(**options):
        net = Delicate(3, 1, bias=False)
        net.weight.data[:] = torch.tensor([0.9, 1.1, 2]) / 1000
        model = rr.Emulator.from_channels(net, ["x", "a", "b"], ["x"])
        history = rr.finetune(model, relaxation_data(40, scatter=0.3), hold=False, **options)
        return history["validation_loss"].iloc[1:4].max() / history["validation_loss"].iloc[0]

    assert loss() < 1 < loss(lr=3e-3)


def test_a_good_network_is_held_to_its_old_behaviour_away_from_the_data():
    """It has learned y = sin(a) + b. The new data lie on the line a = b, and are a little higher."""
    torch.manual_seed(0)
    everywhere = xr.Dataset({name: ("trajectory", 4 * torch.rand(2000).numpy() - 2) for name in "ab"})
    everywhere["y"] = np.sin(everywhere.a) + everywhere.b
    net = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    rr.finetune(rr.Emulator.from_channels(net, ["a", "b"], ["y"]), everywhere, updates=200, lr=0.03)
    a = xr.DataArray(np.linspace(-2, 2, 100, dtype="f4"), dims="trajectory")
    line = xr.Dataset({"a": a, "b": a, "y": np.sin(a) + a + 0.2})

    def error(hold):
        model = rr.Emulator.from_channels(copy.deepcopy(net), ["a", "b"], ["y"])
        rr.finetune(model, line, updates=200, lr=0.01, hold=hold)
        return rr.evaluate(model, everywhere.isel(trajectory=abs(everywhere.a - everywhere.b) > 1.5))["y"]

    assert error(None) < 0.6 * error(False)


def test_the_loss_and_the_weights_of_variables_are_the_users_to_choose():
    """One level is fitted to two variables: the median of the one that counts."""
    level = torch.nn.Linear(1, 1)
    values = np.array([0, 0, 0, 9], "f4").repeat(5)
    data = xr.Dataset(
        {"s": ("trajectory", 0 * values), "y": ("trajectory", values), "z": ("trajectory", values + 5)}
    )
    level.forward = lambda fields: dict.fromkeys("yz", level.bias + fields["s"])
    options = {"loss": "mae", "variable_weights": {"y": 0}, "validation": data, "optimizer": "adam"}
    rr.finetune(rr.Emulator(level, ["s"], ["y", "z"]), data, updates=150, lr=0.2, **options)
    assert level.bias.item() == pytest.approx(5, abs=0.05)

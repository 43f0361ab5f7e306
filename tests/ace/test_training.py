"""Fine-tuning with fme's trainer, alone and on two ranks."""

import copy
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr
from ace.families import CO2, make_data
from fme.ace.stepper import load_stepper

import sci_reroute as rr
from sci_reroute import ReRouteError, ace
from sci_reroute.ace.memory import plan_memory, recomputing
from sci_reroute.ace.reading import open_runs
from sci_reroute.ace.recipe import default_loss
from sci_reroute.ace.samples import Samples
from sci_reroute.ace.selection import Scoreboard
from sci_reroute.ace.split import describe_split, split_times
from sci_reroute.climate.windows import Piece

QUICK = {"updates": 4, "batch_size": 2, "horizon": 1, "lr": 1e-3, "assess": False}
ASKED = {
    "co2": "4x",
    "starts": ["2001-01-30", "2001-01-31"],
    "steps": 2,
    "variables": ["TMP2m"],
    "report": False,
}


def weights(model):
    return torch.cat([values.detach().flatten() for values in model.parameters()])


def fresh(checkpoints, pathway, family="era5"):
    return ace.reroute(ace.load(checkpoints[family]), pathway)


@pytest.fixture(scope="module")
def alone(checkpoints, pathway, data, tmp_path_factory):
    model, out = fresh(checkpoints, pathway), tmp_path_factory.mktemp("alone")
    return model, ace.finetune(model, data, out, **QUICK), out


def test_training_starts_from_the_checkpoint_and_improves_on_it(alone, models):
    model, history, out = alone
    assert history["validation"][4] < history["validation"][0]
    assert 0 < (weights(model) - weights(models["era5"])).abs().max() < 4 * 2e-3
    assert torch.equal(weights(ace.load(out)), weights(model))
    assert model.backbone.loss["weights"] == {"h500": 10.0}


def test_a_later_fine_tune_goes_on_with_the_checkpoints_settings_and_is_not_held(alone, data, tmp_path):
    assert "Windows of 1 steps, adamw at lr 0.001, jitter, held to" in (alone[2] / "train.log").read_text()
    ace.finetune(ace.load(alone[2]), data, tmp_path, updates=1, noise=2, assess=False)
    assert "Windows of 1 steps, adamw at lr 0.001, noise 2, jitter." in (tmp_path / "train.log").read_text()
    with pytest.raises(ReRouteError, match="never adapted"):
        ace.finetune(ace.load(alone[2]), data, tmp_path / "held", hold=True)


def test_the_trainers_step_is_the_rerouted_one(alone, data):
    """fme opens the result, and feels CO2 through the pathway alone."""
    from ace.test_step import fme_steps

    model, _, out = alone
    high = data.isel(time=slice(2)).assign({CO2: 4 * data[CO2][:2]})
    ours = rr.what_if(model, ace.rollout_data(model, high)).factual.isel(trajectory=0, time=1)
    low, theirs = (fme_steps(out / "model.tar", each, 1)[0] for each in (data.isel(time=slice(2)), high))
    assert torch.equal(low["h500"], theirs["h500"]) and (theirs["ULWRFtoa"] < low["ULWRFtoa"] - 4).all()
    np.testing.assert_allclose(ours["air_temperature_0"], theirs["air_temperature_0"][0], atol=1e-4)


def test_an_interrupted_run_resumes_to_the_same_weights_from_flipped_data_in_ppm(
    alone, checkpoints, pathway, data, tmp_path, monkeypatch
):
    other = data.isel(latitude=slice(None, None, -1)).assign({CO2: data[CO2].astype(float) * 1e6})
    options, read, calls = QUICK | {"overrides": ["checkpoint_every_n_batches=2"]}, Samples.__getitem__, []

    def interrupted(self, index):
        calls.append(self.seed)
        if self.seed == 0 and calls.count(0) == 9:  # One batch is logged, and three are trained on.
            raise KeyboardInterrupt
        return read(self, index)

    monkeypatch.setattr(Samples, "__getitem__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ace.finetune(fresh(checkpoints, pathway), other, tmp_path, **options)
    with pytest.raises(ReRouteError, match="differs in its lr"):
        ace.finetune(fresh(checkpoints, pathway), other, tmp_path, **options | {"lr": 1e-4})
    with pytest.raises(ReRouteError, match="differs in its values of the data"):
        changed = other.assign(h500=other["h500"].where(other.time != other.time[3], 5000))
        ace.finetune(fresh(checkpoints, pathway), changed, tmp_path, **options)
    model = fresh(checkpoints, pathway)
    ace.finetune(model, other, tmp_path, **options)
    assert calls.count(0) == 9 + 2 * 2 + 2  # Two more updates, and one batch that is scored.
    torch.testing.assert_close(weights(model), weights(alone[0]), rtol=0, atol=1e-6)

    restart = tmp_path / "training_checkpoints" / "ckpt.tar"
    torch.testing.assert_close(weights(ace.load(restart)), weights(model))  # Its averaged weights.
    torch.save(torch.load(restart, weights_only=False) | {"extra": shutil.which}, restart)
    with pytest.raises(ReRouteError, match="could run code"):
        ace.finetune(fresh(checkpoints, pathway), other, tmp_path, **options)


RANK_SCRIPT = """
import pickle, sys
from pathlib import Path
import torch.distributed as dist
from sci_reroute import ace

dist.init_process_group("cpu:gloo,cuda:gloo")  # One backend for each kind of device, as with GPUs.
out = Path(sys.argv[1])
checkpoints, pathway, data, asked, quick = pickle.loads((out / "job.pickle").read_bytes())
ace.what_if(ace.reroute(ace.load(checkpoints["shield"]), pathway), data, out / "answer", members=3, **asked)
ace.finetune(ace.reroute(ace.load(checkpoints["era5"]), pathway), data, out / "run", **quick)
"""


def test_two_ranks_reach_the_weights_and_the_answer_of_one(alone, checkpoints, pathway, data, tmp_path):
    (tmp_path / "job.pickle").write_bytes(pickle.dumps((checkpoints, pathway, data, ASKED, QUICK)))
    (tmp_path / "job.py").write_text(RANK_SCRIPT)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, *torchrun, tmp_path / "job.py", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert finished.returncode == 0, finished.stderr
    # Adam magnifies rounding where a gradient is nearly zero.
    assert (weights(ace.load(tmp_path / "run")) - weights(alone[0])).abs().quantile(0.95) < 1e-6
    assert len(list((tmp_path / "answer").glob("rerouted-part?.zarr"))) == 2
    single = ace.what_if(fresh(checkpoints, pathway, "shield"), data, tmp_path / "single", members=3, **ASKED)
    split = ace.open_results(tmp_path / "answer")
    xr.testing.assert_allclose(split["rerouted"].counterfactual, single["rerouted"].counterfactual, atol=1e-3)
    assert single["rerouted"].factual["TMP2m"].std("member").mean() > 0.01


def test_the_command_builds_the_pathway_and_its_result_stands_alone(reroute, checkpoints, data, tmp_path):
    pytest.importorskip("climt")
    base = shutil.copy(checkpoints["shield"], tmp_path)
    data.isel(time=slice(8)).to_zarr(tmp_path / "data.zarr", consolidated=False)
    words = ("--data", tmp_path / "data.zarr", "--out", tmp_path / "run", "--updates", 2, "--lr", 1e-3)
    assert "validation loss" in reroute("finetune", base, *words)
    os.unlink(base)  # noqa: PTH108
    model = ace.load(tmp_path / "run")
    assert model.pathway.made_for["form"] == "zonal"
    assessment = rr.assess(model, ace.rollout_data(model, data, steps=2), {CO2: "1400 ppm"})
    assert assessment.support == "extrapolated" and assessment.gain.value == 1
    assert assessment.leftover.status == "cannot be checked"


def test_a_baseline_stays_a_checkpoint_of_stock_fme_and_harmful_training_is_not_kept(
    checkpoints, data, tmp_path
):
    model = ace.load(checkpoints["som"])
    before = weights(model)
    history = ace.finetune(model, [data], tmp_path, validation=[make_data(3, seed=1)], **QUICK | {"lr": 1.0})
    assert history.attrs["best_update"] == 0 and torch.equal(weights(model), before)
    assert load_stepper(tmp_path / "model.tar").config.step.type == "single_module"


def test_a_worker_reads_the_same_window_across_two_files(models, data, data_folder):
    run = open_runs(models["era5"], data_folder, ["TMP2m", "HGTsfc", CO2])[0]
    fields, times, *_ = pickle.loads(pickle.dumps(Samples([Piece(run, 7, 3)], horizon=2, count=1)))[0]
    assert (times.values == data.time.values[7:10]).all()
    for name, values in fields.items():
        np.testing.assert_array_equal(values, data[name].broadcast_like(data["TMP2m"])[7:10])


def years_of(pieces):
    return [(piece.dates[0].year, piece.dates[-1].year) for piece in pieces]


def test_the_papers_years_are_the_default_where_the_data_cover_them():
    training, validation = split_times([record("1940", "2022-12")], [], 2, None, None)
    assert (years_of(training), years_of(validation)) == (
        [(1940, 1995), (2011, 2019), (2021, 2022)],
        [(1996, 2000)],
    )
    training, validation = split_times([record("2031", "2040-12")], [], 2, None, None)
    assert (years_of(training), years_of(validation)) == ([(2031, 2039)], [(2040, 2040)])
    training, validation = split_times([record("2031", "2040-12")], [], 2, "2031-2036", "2033")
    assert (years_of(training), years_of(validation)) == ([(2031, 2032), (2034, 2036)], [(2033, 2033)])
    training, _ = split_times([record("1995-12", "1996-12")], [record("2031", "2032")], 2, None, None)
    assert years_of(training) == [(1995, 1996)]  # It only touches Ai2's years of training.
    with pytest.raises(ReRouteError, match="3 times in a row to train on"):
        split_times([record("2031", "2040")], [], 2, "1940", None)


def record(first, last, calendar="proleptic_gregorian"):
    return xr.Dataset(
        coords={"time": xr.date_range(first, last, freq="MS", calendar=calendar, use_cftime=True)}
    )


@pytest.mark.parametrize("years", [(None, None), ("1979-2008", "2009-2011")])
def test_every_shield_run_is_used_and_ai2s_test_years_are_not(years):
    runs = [record("1940", "2021-12", "julian"), *(record("2031", "2040-12") for _ in range(3))]
    training, validation = split_times(runs, [], 2, *years)
    assert years_of(training) == [(1979, 2008), *[(2031, 2039)] * 3]
    assert years_of(validation) == [(2009, 2011), *[(2040, 2040)] * 3]
    assert describe_split(training, validation)[3].startswith(
        "Run 4: train on 2031-01-01 to 2039-12-01; validate"
    )
    assert years_of(split_times(runs[:1], runs[1:2], 2, None, None)[0]) == [(1979, 2008)]
    with pytest.raises(ReRouteError, match="cover 2050-01-01"):
        split_times([*runs, record("2050", "2050-02")], [], 2, *years)


def test_the_general_calls_take_a_checkpoint_too(checkpoints, models, pathway, data, tmp_path):
    model, short = fresh(checkpoints, pathway), data.isel(time=slice(6))
    before = rr.evaluate(model, short, steps=1)["TMP2m"][1]
    rounds = []
    rr.finetune(
        model,
        short,
        updates=2,
        batch_size=1,
        optimizer="adam",
        calibrate=False,
        out=tmp_path,
        callback=rounds.append,
    )
    assert [each["update"] for each in rounds] == [0, 2]
    rr.save(model, tmp_path / "saved")
    for again in (
        rr.load(tmp_path, emulator=models["era5"]),
        rr.load(tmp_path / "saved"),
        ace.load(tmp_path / "saved"),
    ):
        assert (
            rr.evaluate(again, short, steps=1)["TMP2m"][1]
            == rr.evaluate(model, short, steps=1)["TMP2m"][1]
            != before
        )
    assert torch.equal(weights(rr.load(checkpoints["era5"])), weights(models["era5"]))


def test_the_general_fine_tune_weights_cells_by_area(models, data):
    """Its first validation loss is the one of a direct calculation. The data are two undated trajectories."""
    model = copy.deepcopy(models["era5"])
    runs = xr.concat(
        [data.isel(time=slice(n, n + 2)).drop_vars("time") for n in (0, 2)], "trajectory", data_vars="all"
    )
    held_out = data.isel(time=slice(6, 8))
    step = rr.what_if(model, held_out).factual.isel(trajectory=0, time=1)
    area = np.cos(np.radians(data.latitude))
    expected = np.mean(
        [
            (((step[name] - held_out[name][1]) / model.stds[name] * (3**0.5 if name == "h500" else 1)) ** 2)
            .weighted(area)
            .mean()
            for name in model.outputs
        ]
    )
    history = rr.finetune(
        model,
        runs,
        updates=1,
        validation=held_out,
        variable_weights={"h500": 3},
        assess=False,
        free_run_days=0,
    )
    assert history["validation_loss"][0] == pytest.approx(expected, rel=1e-4)


def test_a_pathway_of_the_users_own_is_saved_as_any_other(models, data, tmp_path):
    def own(fields, reference):
        return {"TMP2m": 1e4 * (fields[CO2] - reference[CO2])}

    rr.save(models["som"], tmp_path)
    rr.save(rr.ReRouted(models["era5"], {CO2: 3e-4}, own), tmp_path)
    assert rr.load(tmp_path, models["era5"], own).pathway is own
    with pytest.raises(ReRouteError, match="code of your own"):
        ace.load(tmp_path)
    rr.save(models["shield"], tmp_path)
    assert rr.load(tmp_path).stochastic and [path.name for path in tmp_path.iterdir()] == ["model.tar"]


def test_weights_that_drift_or_blow_up_are_never_kept(checkpoints, pathway, data, tmp_path):
    board = Scoreboard(tmp_path / "scores.json", adapting=True, leading=True)
    for update, scores in enumerate(
        [(1, 0.1), (0.9, 0.12), (0.8, 0.11), (0.7, 0.2), (0.6, np.inf), (1.2, 0.05)]
    ):
        board.add(update, dict(zip(("validation_loss", "climate_error"), scores, strict=True)))
    assert [Scoreboard(board.path, adapting, False).best_update() for adapting in (True, False)] == [2, 0]
    with pytest.raises(ReRouteError, match="counts its pathway twice"):
        ace.finetune(fresh(checkpoints, pathway), data, tmp_path / "run", **QUICK | {"lr": 1.0})
    assert not (tmp_path / "run" / "model.tar").exists()


def test_the_free_run_is_that_of_the_weights_that_are_kept(alone, data, tmp_path):
    model, history, out = alone
    ace.what_if(model, data, tmp_path, starts="2001-02-04T12", report=False)
    assert history["climate_error"][4] == pytest.approx(
        ace.score(tmp_path, data)["rerouted"].member_wise, rel=1e-4
    )
    assert "validate on 2001-02-04 to 2001-02-04" in (out / "train.log").read_text()


@pytest.mark.parametrize("family", ["era5", "shield"])
def test_a_small_device_gets_a_leaner_plan_with_the_same_gradients(family, models):
    model, plans = models[family], []
    with pytest.raises(ReRouteError, match="at its leanest"):
        while True:
            plans.append(plan_memory(model, None, 2, 0.99 * plans[-1].needs / 0.92e9 if plans else 1))
    assert list(map(str, plans[-3:])) == [
        "2 windows a device, blocks recomputed",
        "1 window a device, blocks recomputed",
        "1 window a device, blocks recomputed, steps detached",
    ]
    net, given, gradients = rr.accelerate(model.module.net), torch.randn(2, 44, 8, 16), []
    for each in (net, recomputing(net)):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(each(given).square().sum(), list(net.parameters())))
        assert each.state_dict().keys() == net.state_dict().keys()
    torch.testing.assert_close(*gradients)


def test_ace2s_is_trained_with_ai2s_weights(models):
    weights = default_loss(models["shield"])["weights"]
    assert len(weights) == 18 and (weights["h500"], weights["PRESsfc"]) == (10, 3)

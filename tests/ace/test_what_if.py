"""The what-if, check and score commands, and the same model in fme's own inference and evaluator."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from ace.families import CO2, STATE, make_data, write_checkpoint

import sci_reroute as rr
from sci_reroute import ReRouteError, ace
from sci_reroute.ace.__main__ import main as launch
from sci_reroute.ace.storms import StormWatch

STARTS = ["2001-01-30T00:00:00", "2001-01-31T00:00:00"]

UNUSED_METRICS = ["mean_denorm", "power_spectrum", "zonal_mean", "time_mean_denorm", "annual"]
UNUSED_METRICS += ["enso_index", "enso_coefficient", "ipo_index"]


@pytest.fixture(scope="module")
def rerouted(models, pathway, tmp_path_factory):
    path = tmp_path_factory.mktemp("rerouted") / "model.tar"
    ace.save(ace.reroute(models["era5"], pathway), path)
    return path


def test_a_what_if_from_forcing_alone_writes_monthly_and_time_means_and_a_report(
    reroute, rerouted, checkpoints, data, tmp_path
):
    data.drop_vars(set(STATE) - {"surface_temperature"}).to_netcdf(tmp_path / "forcing.nc")
    data[list(STATE)].isel(time=[0]).to_netcdf(tmp_path / "ic.nc")
    kept = ["TMP2m", "air_temperature_0", "air_temperature_1"]
    words = ["what-if", rerouted, "--data", tmp_path / "forcing.nc", "--initial", tmp_path / "ic.nc"]
    words += ["--out", tmp_path / "out", "--co2", "4x", "--sst-offset", 2, "--days", 3]
    words += ["--baseline", checkpoints["era5"], *(f"--variable={name}" for name in kept)]
    reroute(*words)

    model = ace.load(rerouted)
    do = {CO2: 4 * data[CO2].item(0), "surface_temperature": lambda sea: sea + 2}
    every = (
        rr.what_if(model, ace.rollout_data(model, data, steps=12), do)
        .counterfactual[kept]
        .isel(time=slice(1, None))
    )
    answers = ace.open_results(tmp_path / "out")
    monthly = answers["rerouted"].counterfactual
    assert monthly["steps_averaged"].values.tolist() == [7, 5]
    assert monthly.attrs["Conventions"].startswith("CF") and monthly["lat"].attrs["units"] == "degrees_north"
    assert monthly["TMP2m"].attrs["units"] == "K" and monthly["TMP2m"].attrs["cell_methods"] == "time: mean"
    np.testing.assert_allclose(monthly["TMP2m"][0, 1], every["TMP2m"][0, 7:].mean("time"), atol=1e-4)
    assert answers["baseline"].effect["TMP2m"].shape == monthly["TMP2m"].shape
    means = xr.load_dataset(tmp_path / "out" / "time_mean.nc").sel(model="rerouted", run="4x, SST +2 K")
    np.testing.assert_allclose(means["air_temperature_0"], every["air_temperature_0"].mean("time"), atol=1e-4)
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(
        words in page for words in ("Time-mean difference", "Global means", "zonal-mean", "policy guidance")
    )
    with pytest.raises(ReRouteError, match="finished run"):
        reroute(*words)


def test_scenarios_share_the_factual_run_and_its_noise(models, pathway, data, tmp_path):
    model = ace.reroute(models["shield"], pathway)
    asked = {"co2": ["historical", "2x"], "steps": 2, "mean": None, "variables": ["h500"], "report": False}
    effect = ace.what_if(model, data, tmp_path, members=2, **asked)["rerouted"].effect["h500"].compute()
    assert (effect.sel(scenario="historical")[:, :, 1:] == 0).all()
    # The pathway leaves h500 alone, so after one step only unshared noise could show in it.
    assert (
        np.abs(effect.sel(scenario="2x")[:, :, 1]).max()
        < 1e-3
        < np.abs(effect.sel(scenario="2x")[:, :, 2]).max()
    )
    with pytest.raises(ReRouteError, match=r"--run to be one of \['factual', 'historical', '2x'\]"):
        ace.score(tmp_path, data)
    assert len(ace.score(tmp_path, data, run="2x")["rerouted"].members) == 2
    for mistake in ({"co2": "40x"}, {"mean": "week"}, {"variables": ["h50"]}):
        with pytest.raises(ReRouteError):
            ace.what_if(model, data, tmp_path, overwrite=True, **asked | mistake)
        assert (tmp_path / "time_mean.nc").exists()
    (tmp_path / "notes.txt").write_text("mine")
    ace.what_if(model, data, tmp_path, overwrite=True, **asked | {"co2": "historical"})
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("era5", {"members": 4}, "draws no noise"),
        ("som", {"sst_offset": 4}, "needs a prescribed ocean"),
        ("era5", {"starts": "2001-02-04", "steps": 4}, "forcing ends early.*3 steps after"),
        ("era5", {"starts": "1999"}, "Expected 1999-01-01"),
        ("era5", {"co2": "40x"}, "pathway holds from 69 to 5520 ppm"),
    ],
)
def test_questions_that_cannot_be_answered_are_refused(
    family, options, message, models, pathway, data, tmp_path
):
    with pytest.raises(ReRouteError, match=message):
        ace.what_if(ace.reroute(models[family], pathway), data, tmp_path, **options)


def test_check_estimates_the_disk_and_says_what_the_data_allow(
    reroute, checkpoints, models, data, data_folder
):
    said = reroute("check", checkpoints["era5"], "--data", data_folder, "--days", 2)
    assert "340.0 to 360.0 ppm" in said and "train on 2001-01-30" in said
    estimate = ace.check(models["era5"], data.drop_vars("h500"), starts=STARTS, steps=10)
    assert "cannot be fine-tuned on" in str(estimate)
    assert estimate.every_step_disk == 2 * 2 * 50 * 8 * 16 * 4 * (11 + 1)


def run_fme(command, config, folder):
    logging = {
        "log_to_wandb": False,
        "log_to_file": False,
        "log_to_screen": False,
        "metrics_log_dir": str(folder),
    }
    config |= {
        "experiment_dir": str(folder),
        "n_forward_steps": 4,
        "forward_steps_in_memory": 2,
        "logging": logging,
    }
    folder.mkdir()
    (folder / "config.yaml").write_text(json.dumps(config))
    launch([command, str(folder / "config.yaml")])


@pytest.fixture
def no_fme_plots(monkeypatch):
    """fme draws every variable, which would take most of this suite's time."""
    from fme.ace.aggregator.inference import spectrum, time_mean

    monkeypatch.setattr(time_mean, "plot_paneled_data", lambda *args, **kwargs: None)
    monkeypatch.setattr(spectrum.SphericalPowerSpectrumAggregator, "get_logs", lambda *args, **kwargs: {})


def test_the_score_equals_that_of_fmes_evaluator(reroute, rerouted, data_folder, tmp_path, no_fme_plots):
    config = {
        "checkpoint_path": str(rerouted),
        "loader": {"dataset": {"data_path": str(data_folder)}, "start_indices": {"times": STARTS}},
        "data_writer": {"save_prediction_files": False, "save_monthly_files": False},
        "aggregator": {name: {"enabled": False} for name in UNUSED_METRICS}
        | {"step_means": [], "ensembles": []},
    }
    run_fme("evaluator", config, tmp_path / "fme")
    logs = [json.loads(line) for line in (tmp_path / "fme" / "metrics.jsonl").read_text().splitlines()]
    (theirs,) = [row[key] for row in logs for key in row if key.endswith("time_mean_norm/rmse/channel_mean")]

    starts = [f"--start={start}" for start in STARTS]
    reroute(
        "what-if",
        rerouted,
        "--data",
        data_folder,
        "--out",
        tmp_path / "ours",
        *starts,
        "--steps",
        4,
        "--no-report",
    )
    ours = ace.score(tmp_path / "ours", data_folder)["rerouted"]
    assert ours.ensemble_mean == pytest.approx(theirs, abs=1e-5, rel=0)
    assert ours.member_wise > ours.ensemble_mean and ours.spread > 0
    said = reroute("score", tmp_path / "ours", "--truth", data_folder, "--variable", "h500")
    assert f"ensemble-mean-first {ours.by_variable['ensemble_mean']['h500']:.4f}" in said


@pytest.mark.filterwarnings("ignore:Requested variable")  # Of fme's target file, which has only the forcing.
def test_fmes_inference_runs_the_rerouted_model(rerouted, data, data_folder, tmp_path, no_fme_plots):
    data[list(STATE)].isel(time=[0]).to_netcdf(tmp_path / "ic.nc")
    config = {
        "checkpoint_path": str(rerouted),
        "initial_condition": {"path": str(tmp_path / "ic.nc")},
        "forcing_loader": {
            "dataset": {"data_path": str(data_folder), "overwrite": {"constant": {CO2: 1e-3}}}
        },
        "data_writer": {"names": ["ULWRFtoa"], "save_monthly_files": False},
        "aggregator": {"log_global_mean_time_series": False},
    }
    run_fme("inference", config, tmp_path / "fme")
    theirs = xr.load_dataset(tmp_path / "fme" / "autoregressive_predictions.nc", decode_timedelta=False)
    model = ace.load(rerouted)
    ours = rr.what_if(model, ace.rollout_data(model, data, steps=4), {CO2: 1e-3}).counterfactual
    np.testing.assert_allclose(theirs["ULWRFtoa"], ours["ULWRFtoa"][:, 1:], atol=1e-3)


STORM_GRID, STORM_STEPS = (72, 144), 12
STORM_FIELDS = ["PRESsfc", "TMP2m", "air_temperature_3", "UGRD10m", "VGRD10m"]


@pytest.fixture(scope="module")
def stormy(tmp_path_factory):
    """A checkpoint whose step keeps the state as it is, and a state with one warm-cored low at 21N 141E."""
    folder = tmp_path_factory.mktemp("stormy")
    names = {
        "in_names": [*STORM_FIELDS, "HGTsfc", CO2],
        "out_names": STORM_FIELDS,
        "next_step_forcing_names": [],
    }
    still = {"ocean": None, "corrector": {}, "residual_prediction": True}
    model = ace.load(write_checkpoint(folder / "still.tar", "era5", STORM_GRID, 2, 1, **names, **still))
    torch.nn.init.zeros_(model.module.net.decoder[-1].weight)
    data = make_data(STORM_STEPS + 2, STORM_GRID)[[*STORM_FIELDS, "HGTsfc", CO2]]
    core = np.exp(-((data.latitude - 21) ** 2 + (data.longitude - 141) ** 2) / 8)
    storm = dict(
        zip(
            STORM_FIELDS,
            (101000 - 3000 * core, 300 + 0 * core, 240 + 4 * core, 30 * core, 0 * core),
            strict=True,
        )
    )
    data = data.assign(
        {name: values.broadcast_like(data["TMP2m"]).astype("f4") for name, values in storm.items()}
    )
    data = data.assign({CO2: xr.full_like(data[CO2], 345e-6), "HGTsfc": 0 * data["HGTsfc"]})
    # Doubled CO2 fills the low within a step, so the counterfactual has no storm.
    filling = rr.LogRatio(CO2, {"PRESsfc": 3000 * core.values / np.log(2)})
    ace.save(rr.ReRouted(model, {CO2: 345e-6}, filling), folder / "model.tar")
    data.to_netcdf(folder / "data.nc")
    return folder


def test_cyclones_are_tracked_in_every_arm_and_start_across_an_interruption(
    reroute, stormy, tmp_path, monkeypatch
):
    starts = ["2001-01-30", "2001-01-30T06:00"]
    watch, seen = StormWatch.__call__, []

    def interrupted(self, arms):
        seen.append(arms["factual"].sizes["time"])
        if len(seen) == 3:
            raise KeyboardInterrupt
        watch(self, arms)

    monkeypatch.setattr(StormWatch, "__call__", interrupted)
    asked = {"co2": "2x", "starts": starts, "steps": STORM_STEPS, "variables": ["TMP2m"], "cyclones": True}
    with pytest.raises(KeyboardInterrupt):
        ace.what_if(ace.load(stormy), stormy / "data.nc", tmp_path, chunk=5, restart_seconds=0, **asked)
    words = ["what-if", stormy, "--data", stormy / "data.nc", "--out", tmp_path, "--steps", STORM_STEPS]
    words += [*(f"--start={start}" for start in starts), "--variable", "TMP2m", "--cyclones", "--no-report"]
    with pytest.raises(ReRouteError, match="differs in its CO2"):
        reroute(*words, "--co2", "3x")
    reroute(*words, "--co2", "2x")
    assert sum(seen[3:]) == STORM_STEPS - 5

    tracks = pd.read_csv(tmp_path / "tracks.csv")
    assert set(tracks["arm"]) == {"factual"}
    assert tracks.groupby("trajectory")["hour"].agg(["first", "size"]).values.tolist() == [[0, 13], [6, 13]]
    assert np.abs(tracks["lat"] - 21).max() < 1 and np.abs(tracks["lon"] - 141).max() < 1

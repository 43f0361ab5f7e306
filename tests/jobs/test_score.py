"""`reroute score`, against errors worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from jobs.commands import invoke, reroute, write_job
from toys import KEEP, relaxation, relaxation_data

import sci_reroute as rr
from sci_reroute.api.scoring import ridge, scaled_errors


def test_the_error_is_a_free_runs_over_the_training_spread():
    training, truth = relaxation_data()[["x", "a", "b"]], relaxation_data(5)[["x", "a", "b"]]
    biased = rr.Emulator(lambda f: {"x": KEEP * f["x"] + f["a"] + 2 * f["b"] + 0.1}, ["x", "a", "b"], ["x"])
    drift = 0.1 * (1 - KEEP ** np.arange(1, truth.sizes["time"])) / (1 - KEEP)
    expected = np.sqrt(np.mean(drift**2)) / float(training.x.std())
    assert scaled_errors(biased, truth, training) == {"x": pytest.approx(expected, rel=1e-4)}


def test_ridge_recovers_a_linear_system_in_any_units():
    data = relaxation_data()
    for each in (data, data.assign(a=1e6 * data.a + 1e9)):
        assert max(scaled_errors(ridge(relaxation(), each), each, each).values()) < 1e-3


def test_a_run_is_scored_beside_its_baseline_and_a_ridge(tmp_path):
    run = reroute("run", write_job(tmp_path))["run"]
    table = pd.read_csv(tmp_path / "runs.csv")
    table[table["trajectory"] < 3].to_csv(tmp_path / "truth.csv", index=False)
    models = reroute("score", run, "--truth", tmp_path / "truth.csv")["models"]
    training, truth = (rr.open_trajectories(tmp_path / name) for name in ("runs.csv", "truth.csv"))
    missed = rr.what_if(rr.load(f"{run}/models/rerouted"), truth).factual.x - truth.x
    expected = float(np.sqrt((missed.isel(time=slice(1, None)) ** 2).mean()) / training.x.std())
    assert list(models) == ["rerouted", "baseline", "ridge"] and models["ridge"]["error"] < 1e-3
    assert models["rerouted"]["error"] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert "ridge" in invoke("score", run, "--truth", tmp_path / "truth.csv").stdout

    table.drop(columns="a").to_csv(tmp_path / "lacking.csv", index=False)
    with pytest.raises(rr.ReRouteError, match="'a'"):
        reroute("score", run, "--truth", tmp_path / "lacking.csv")

"""Rough pathways in a job file, and the verdict that a run prints and exits with."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from jobs.commands import JOB, invoke, reroute, table_of, write_job

import sci_reroute as rr

pytestmark = pytest.mark.usefixtures("blank_reports")
UNSTABLE = """
import sci_reroute as rr
def build():
    return rr.Emulator(lambda f: {"x": 1.2 * f["x"] + f["a"] + 2 * f["b"]}, ["x", "a", "b"], ["x"])
"""


@pytest.mark.parametrize("queries", [{}, {"high": {"set": {"b": 0.9}}}])
def test_a_model_that_cannot_replay_its_data_fails_the_command(tmp_path, queries):
    (tmp_path / "model.py").write_text(UNSTABLE)
    job = write_job(
        tmp_path, emulator={"factory": "model.py:build"}, training={"updates": 0}, queries=queries
    )
    for _ in range(2):  # Also when there is nothing to redo.
        printed = invoke("run", job)
        assert printed.exit_code == 3 and "Do not use: the model cannot replay" in printed.stdout
    asked = invoke("what-if", tmp_path / "job-run", "--set", "b=0.2", "--trust-code", "--json")
    (answer,) = json.loads(asked.stdout)["queries"].values()
    assert asked.exit_code == 3 and answer["verdict"] == answer["assessment"]["verdict"] == "do not use"


def test_a_range_a_scale_and_bounds_reach_the_model(tmp_path):
    rng = np.random.default_rng(0)
    light, dose = rng.uniform(1, 2, (2, 200))
    pd.DataFrame({"light": light, "dose": dose, "rate": light * dose}).to_csv(
        tmp_path / "rates.csv", index=False
    )
    job = write_job(
        tmp_path,
        data="rates.csv",
        emulator={"inputs": ["light", "dose"], "outputs": ["rate"], "bounds": {"rate": [None, 5]}},
        reference={"dose": 1},
        pathway={
            "formula": {"rate": "k * (dose / dose_ref - 1)"},
            "where": {"k": {"between": [0.5, 1.5]}},
            "entry": "scale",
        },
        training={"updates": 200, "baseline": False},
        queries={"more": {"set": {"dose": 3}}},
    )
    result = reroute("run", job)
    assert table_of(result)["rate_counterfactual"].to_numpy() == pytest.approx(
        np.minimum(3 * light, 5), rel=0.03
    )
    assert rr.load(tmp_path / "job-run/models/rerouted").pathway.ranges == {"k": rr.Between(0.5, 1.5)}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"emulator": JOB["emulator"] | {"bounds": {"x": [0]}}}, r"emulator\.bounds\.x"),
        ({"emulator": JOB["emulator"] | {"bounds": {"z": [0, 1]}}}, "bounds names 'z'"),
        ({"pathway": JOB["pathway"] | {"where": {"k": {"between": [3, 1]}}}}, "the lower first"),
        ({"pathway": JOB["pathway"] | {"where": {"k": {"betwen": [1, 3]}}}}, "found {.betwen"),
    ],
)
def test_mistakes_in_them_are_named(tmp_path, sections, message):
    with pytest.raises(rr.ReRouteError, match=message):
        reroute("check", write_job(tmp_path, **sections))


def test_check_says_nothing_that_the_run_takes_back(tmp_path):
    queries = {"near": {"set": {"b": "b"}}, "far": {"set": {"b": 3}}}
    wrong = JOB["pathway"] | {"where": {"k": 1.5}}
    job = write_job(tmp_path, pathway=wrong, queries=queries, training={"horizon": 3, "updates": 4})
    before, after = (reroute(command, job, statuses=(0, 3))["queries"] for command in ("check", "run"))
    for name in queries:
        checked, ran = before[name]["assessment"], after[name]["assessment"]
        assert checked["drivers"] == ran["drivers"] and set(checked["reasons"]) <= set(ran["reasons"])
        assert checked["verdict"] is None and checked["gain"]["estimate"] is None
    assert "At best" in before["far"]["text"] and "At best" not in before["near"]["text"]


def test_the_interval_is_in_the_csv_and_the_terminal(tmp_path):
    job = write_job(tmp_path, queries={"high": {"set": {"b": 2}}})
    result = reroute("run", job)
    table, answer = table_of(result), result["queries"]["high"]
    moved = table[table["x_effect [K]"] != 0]
    assert (moved["x_effect_low [K]"] < moved["x_effect [K]"]).all()
    assert (moved["x_effect [K]"] < moved["x_effect_high [K]"]).all()
    low, high = answer["mean_interval"]["x"]
    assert low < answer["mean_effect"]["x"] < high
    assert f"90% interval: {low:.3g} to {high:.3g} K higher" in " ".join(invoke("run", job).stdout.split())


def test_init_guesses_the_column_that_the_others_drive_and_leaves_the_network_to_the_default(tmp_path):
    rng = np.random.default_rng(0)
    outdoor, heater, room = 5 + np.sin(np.arange(200) / 8), rng.random(200), [15.0]
    for step in range(199):
        room.append(room[-1] + 0.1 * (outdoor[step] - room[-1]) + heater[step])
    table = pd.DataFrame({"time": range(200), "T": room, "heater": heater, "outdoor": outdoor})
    table.to_csv(tmp_path / "room.csv", index=False)
    assert reroute("init", tmp_path / "room.csv", "--out", tmp_path / "job.yaml")["outputs"] == ["T"]
    assert "network" not in yaml.safe_load((tmp_path / "job.yaml").read_text())["emulator"]


def test_a_formula_may_delay_its_driver(tmp_path):
    pathway = {"formula": {"x": "2 * delay(b - b_ref, 3)"}}
    training = {"updates": 4, "calibrate": False, "baseline": False}
    queries = {"step": {"set": {"b": "b+1"}, "start": 2, "trajectories": [0]}}
    result = reroute("run", write_job(tmp_path, pathway=pathway, training=training, queries=queries))
    assert table_of(result)["x_effect [K]"].tolist()[:7] == pytest.approx([0, 0, 0, 0, 0, 0, 2], abs=1e-4)

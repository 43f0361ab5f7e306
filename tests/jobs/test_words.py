"""Rough pathways in a job file, and the verdict that a run prints and exits with."""

import json

import numpy as np
import pandas as pd
import pytest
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
        training={"updates": 200, "baseline": False, "calibrate": False},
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

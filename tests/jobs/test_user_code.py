import argparse
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from jobs.commands import reroute, table_of, write_job
from torch import nn
from toys import linear_emulator, relax, relaxation_data

import sci_reroute as rr
from sci_reroute.jobs.user_code import load_weights

CODE = """
from pathlib import Path
import torch
from job_helper import WEIGHT

Path(__file__).with_name("ran").touch()
print("this must not spoil the JSON")

def build(bias):
    return torch.nn.Linear(3, 1, bias=bias)

def pathway(fields, reference):
    return {"x": WEIGHT * (fields["b"] - reference["b"])}
"""
EMULATOR = {"factory": "model.py:build", "options": {"bias": False}, "weights": "weights.pt"}


@pytest.fixture
def job(tmp_path, monkeypatch, blank_reports):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.py").write_text(CODE)
    (tmp_path / "job_helper.py").write_text("WEIGHT = 2")
    torch.save({"weight": torch.tensor([[0.9, 1, 2]])}, tmp_path / "weights.pt")
    yield write_job(
        tmp_path,
        emulator=EMULATOR | {"inputs": ["x", "a", "b"], "outputs": ["x"]},
        pathway={"function": "model.py:pathway"},
        training={"updates": 0},
    )
    sys.modules.pop("job_helper", None)


def test_a_runs_code_needs_trust_and_must_be_unchanged(job, tmp_path):
    assert list(reroute("run", job)["models"]) == ["rerouted", "baseline"]
    (tmp_path / "ran").unlink()
    question = ["what-if", tmp_path / "job-run", "--set", "b=3"]
    with pytest.raises(rr.ReRouteError, match=r"model\.py.*--trust-code"):
        reroute(*question)
    assert not (tmp_path / "ran").exists()

    data, table = relaxation_data(), table_of(reroute(*question, "--trust-code"))
    truth = relax(data["x"][:, 0], data["a"], 3, 20).ravel()
    np.testing.assert_allclose(table["x_counterfactual [K]"], truth, atol=1e-3)

    (tmp_path / "job_helper.py").write_text("WEIGHT = 2.0")
    with pytest.raises(rr.ReRouteError, match=r"job_helper\.py as it was"):
        reroute(*question, "--trust-code")
    assert reroute("run", job)["models"]["rerouted"]["redone"]


def test_a_rerun_notices_other_files_that_the_code_reads(job, tmp_path):
    (tmp_path / "model.py").write_text(CODE + 'WEIGHT = float(Path(__file__).with_name("k").read_text())')

    def redone(coefficient):
        (tmp_path / "k").write_text(coefficient)
        models = reroute("run", job, statuses=(0, 3))["models"]  # Some of these do not fit the data.
        return [name for name, model in models.items() if model["redone"]]

    assert [redone("2"), redone("2.0"), redone("3")] == [["rerouted", "baseline"], [], ["rerouted"]]
    torch.save({"weight": torch.ones(1, 3)}, tmp_path / "weights.pt")
    assert redone("3") == ["rerouted", "baseline"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("torch.nn.Linear", "torch.nn.Linnear", r"emulator\.factory: model\.py, line 10: AttributeError"),
        ('fields["b"]', 'fields["c"]', r"pathway: model\.py, line 13: KeyError: 'c'"),
        ("def build(bias):", "def build(bias)", r"SyntaxError.*line 9"),
        ("def pathway", "def path", "to define a function 'pathway'"),
        ("Linear(3,", "Linear(4,", r"emulator\.weights: .*shape \(1, 4\)"),
    ],
)
def test_failures_in_user_code_name_its_line(job, tmp_path, old, new, message):
    (tmp_path / "model.py").write_text(CODE.replace(old, new))
    with pytest.raises(rr.ReRouteError, match=message):
        reroute("check", job)


def test_a_baseline_that_blows_up_does_not_cost_the_answer(job, tmp_path):
    steep = "lambda f: {'x': 0.9 * f['x'] + f['a'] + f['b'].exp()}"
    factory = f"import sci_reroute as rr\ndef build(): return rr.Emulator({steep}, ['x', 'a', 'b'], ['x'])"
    (tmp_path / "model.py").write_text(factory)
    queries = {"far": {"set": {"b": 1000}, "steps": 2, "format": "netcdf"}}
    result = reroute("run", write_job(tmp_path, emulator={"factory": "model.py:build"}, queries=queries))
    answer = result["queries"]["far"]
    assert "baseline blew up" in answer["warnings"][-1] and answer["mean_effect"]["x"] > 1000
    assert [Path(file).name for file in answer["files"]] == ["far.html", "far.nc"]


def test_weights_load_as_training_scripts_save_them(tmp_path):
    saved = linear_emulator(seed=1)
    net = saved.module.net.state_dict()
    # neuraloperator's state_dict holds a function and a class like these.
    metadata = {"_metadata": {"non_linearity": nn.functional.gelu, "conv_module": nn.Conv1d}}
    wrapped = {f"module._orig_mod.{key}": value for key, value in net.items()}
    contents = [net | metadata, saved.state_dict(), {"model": wrapped, "args": argparse.Namespace(lr=1)}]
    for prefix in ("_orig_mod.module.", "model.", "model._orig_mod.", "module.forecaster._orig_mod.module."):
        contents.append({"state_dict": {prefix + key: value for key, value in net.items()}})
    for index, content in enumerate(contents):
        torch.save(content, tmp_path / f"{index}.pt")
    safetensors.torch.save_file(net, tmp_path / "net.safetensors")
    for path in tmp_path.iterdir():
        emulator = linear_emulator(seed=2)
        load_weights(emulator, path)
        assert torch.equal(emulator.module.net.weight, net["weight"])


def test_weights_load_whichever_part_was_compiled(tmp_path):
    def emulator(compiled):
        layers = [nn.Linear(3, 3), nn.Linear(3, 1)]
        layers[compiled] = torch.compile(layers[compiled])
        return rr.Emulator.from_channels(nn.Sequential(*layers), ["x", "a", "b"], ["x"])

    saved, loaded = emulator(0), emulator(1)
    torch.save({"state_dict": nn.ModuleDict({"net": saved.module.net}).state_dict()}, tmp_path / "net.ckpt")
    load_weights(loaded, tmp_path / "net.ckpt")
    assert all(map(torch.equal, saved.parameters(), loaded.parameters()))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_weights_runs_no_code(tmp_path):
    for content in (Trap(tmp_path / "ran"), nn.Linear(3, 1)):
        torch.save(content, tmp_path / "weights.pt")
        with pytest.raises(rr.ReRouteError, match="to hold a state_dict"):
            load_weights(linear_emulator(), tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


READS_A_TABLE = """
from pathlib import Path
import torch

def read(name):
    return float(Path(__file__).with_name(name).read_text())

class Net(torch.nn.Linear):
    def forward(self, x):
        return read("scale") * super().forward(x)

def build(bias):
    return Net(3, 1, bias=bias)

def pathway(fields, reference):
    b = fields["b"]
    return {"x": read("k") * (b - reference["b"]) + read("far") * (b - 2).clamp(min=0)}
"""


@pytest.mark.parametrize("file", ["k", "scale", "far"])
def test_a_changed_file_that_the_code_reads_gives_no_stale_answer(job, tmp_path, file):
    (tmp_path / "model.py").write_text(READS_A_TABLE)
    for name in ("k", "scale", "far"):
        (tmp_path / name).write_text("1")
    question = ["what-if", tmp_path / "job-run", "--set", "b=3", "--steps", 1, "--trust-code"]
    reroute("run", job)
    before = table_of(reroute(*question))
    (tmp_path / file).write_text("1.01")
    if file != "far":  # That one acts beyond the training data, so the training still holds.
        with pytest.raises(rr.ReRouteError, match="A file or a package that it reads has changed"):
            reroute(*question)
    assert reroute("run", job)["models"]["rerouted"]["redone"] == (file != "far")
    after = table_of(reroute(*question))
    assert abs(after["x_counterfactual [K]"] - before["x_counterfactual [K]"]).max() > 0.005


FOREIGN = """
from sklearn.linear_model import Ridge
import sci_reroute as rr

def function():
    return rr.Emulator.from_function(lambda f: {"x": 0.9 * f["x"] + 3 * f["a"]}, ["x", "a", "b"], ["x"])

def estimator():
    return rr.Emulator.from_estimator(Ridge(1e-6), ["x", "a", "b"], ["x"])
"""


@pytest.mark.parametrize("factory", ["function", "estimator"])
def test_a_job_takes_an_emulator_outside_torch(factory, tmp_path, monkeypatch, blank_reports):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.py").write_text(FOREIGN)
    reroute(
        "run", write_job(tmp_path, emulator={"factory": f"model.py:{factory}"}, training={"updates": 200})
    )
    data, table = (
        relaxation_data(),
        table_of(reroute("what-if", tmp_path / "job-run", "--set", "b=0.2", "--trust-code")),
    )
    truth = relax(data["x"][:, 0], data["a"], 0.2, 20).ravel()
    np.testing.assert_allclose(table["x_counterfactual [K]"], truth, atol=0.3)

"""Exported steps are rolled out by hand in a process that cannot import ReRoute, and compared with `what_if`."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch
import xarray as xr
from torch import nn
from toys import linear_emulator, relaxation, relaxation_data

import sci_reroute as rr
from sci_reroute.engine.networks import FNO

STEPS = 4
DOCS = Path(__file__).parents[2] / "docs" / "solve-and-export.md"
ELSEWHERE = """
import json, sys
from pathlib import Path
sys.modules["sci_reroute"] = sys.modules["neuralop"] = None
import numpy as np, onnxruntime, torch

def open_step(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        about = json.loads(session.get_modelmeta().custom_metadata_map["reroute.json"])
        names = [name.removesuffix("[t+1]") for name in about["outputs"]]
        return lambda fields: dict(zip(names, session.run(None, fields))), about
    files = {"reroute.json": ""}
    module = torch.export.load(path, extra_files=files).module()
    def step(fields):
        return {k: v.detach().numpy() for k, v in module({k: torch.tensor(v) for k, v in fields.items()}).items()}
    return step, json.loads(files["reroute.json"])

for path in map(Path, sys.argv[1:]):
    step, about = open_step(path)
    given, results = np.load(path.with_suffix(".npz")), []
    fields = {}
    for key, field in reversed(about["inputs"].items()):
        shape = (len(given["b"]), *field["shape"][1:])
        values = given[key.partition("[")[0]] if key.partition("[")[0] in given else np.zeros(1)
        values = values.reshape(values.shape + (1,) * (len(shape) - values.ndim))
        fields[key] = np.broadcast_to(values, shape).astype(field["dtype"])
    fields["b"] = fields["b"] + 0.25
    for _ in range(%d):
        results.append(step(fields))
        fields = advance(fields, results[-1])
    np.savez(f"{path}.result.npz", **{key: np.stack([each[key] for each in results], 1) for key in results[0]})
"""


class Recurrent(nn.Module):
    def __init__(self, first=0.0):
        super().__init__()
        self.gru, self.head, self.first = nn.GRU(3, 4), nn.Linear(4, 1), first

    def forward(self, x, memory):
        memory = torch.full((len(x), 4), self.first) if memory is None else memory["h"]
        _, memory = self.gru(x[None], memory[None])
        return self.head(memory[0]), {"h": memory[0]}


def steady(offset=0.0, count=11):
    """Runs that were at rest before they began, so that their history is their start."""
    rng = np.random.default_rng(0)
    return xr.Dataset({name: ("trajectory", offset * (name == "x") + rng.random(count)) for name in "xab"})


def gridded(land=False):
    data = steady().astype(np.float32)
    x = data["x"] * xr.DataArray(np.random.default_rng(1).random((6, 8), np.float32), dims=("j", "i"))
    return data.assign(x=x.where(x["i"] > x["trajectory"] % 3) if land else x)


def rerouted(emulator, formula="2 * (b - b_ref)", **options):
    return rr.ReRouted(emulator, {"b": 0.5}, rr.Formula({"x": formula}), **options)


def finetuned():
    data = relaxation_data(scatter=0.3)
    formula = rr.Formula({"x": "k * (b - b_ref)"}, where={"k": rr.Between(1, 4)})
    model = rr.ReRouted(rr.new_emulator(data, ["x", "a", "b"], ["x"]), {"b": "auto"}, formula)
    rr.finetune(model, data, progress=False)
    return model


def channels(net, **options):
    return rr.Emulator.from_channels(net, ["x", "a", "b"], ["x"], **options)


LAGS = "smooth(b, 0.7) + delay(b, 1.5) - 2 * b_ref"
CASES = {
    "finetuned": lambda: (finetuned(), steady()),
    "lags": lambda: (rerouted(linear_emulator(history=2, bounds={"x": (0.1, None)}), LAGS), steady()),
    "input": lambda: (rerouted(linear_emulator(history=2), "delay(b, 2) - b_ref", entry="input"), steady()),
    "table": lambda: (
        rr.ReRouted(relaxation(), {"b": 0.5}, rr.Table("b", [0, 0.5, 0.7, 2], {"x": [1, 0, 2, 1]}), "scale"),
        steady(count=1),
    ),
    "offset": lambda: (
        rerouted(linear_emulator(mean={"x": 1e7}), "0.1234567891 * log(b / b_ref)"),
        steady(1e7),
    ),
    "gru": lambda: (rerouted(channels(Recurrent(), recurrent=True)), steady()),
    "gru_from_ones": lambda: (rerouted(channels(Recurrent(1.0), recurrent=True)), steady()),
    "land": lambda: (rerouted(channels(nn.Conv2d(3, 1, 3, padding=1), mean={"x": 0.3})), gridded(land=True)),
    "fno": lambda: (rerouted(channels(FNO(3, 1, [4, 4], width=4, layers=1))), gridded()),
}
FILES = [f"{name}{suffix}" for name in CASES for suffix in (".pt2", ".onnx")]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder, and each case's counterfactual run."""
    folder, expected = tmp_path_factory.mktemp("exported"), {}
    for name, make in CASES.items():
        torch.manual_seed(0)
        model, data = make()
        np.savez(folder / f"{name}.npz", **data)
        if model.history > 1:
            data["x"] = data["x"].expand_dims(time=2)
        for suffix in (".pt2", ".onnx"):
            rr.export(model, folder / f"{name}{suffix}", data)
        answer = rr.what_if(model, data, {"b": data["b"] + 0.25}, STEPS)
        expected[name] = answer.counterfactual.isel(time=slice(1, None))
    advance = next(block for block in DOCS.read_text().split("```") if "def advance" in block)
    code = advance.removeprefix("python") + ELSEWHERE % STEPS
    subprocess.run([sys.executable, "-c", code, *FILES], cwd=folder, check=True)
    return folder, expected


@pytest.mark.parametrize("file", FILES)
def test_a_file_rolls_out_as_the_model_does(exported, file):
    folder, expected = exported
    found = np.load(folder / f"{file}.result.npz")
    for name, values in expected[Path(file).stem].items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=2e-5)
    assert ("started" in found) == ("from_ones" in file)


def test_a_file_holds_no_data_and_no_path(exported):
    folder, _ = exported
    with zipfile.ZipFile(folder / "offset.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    ((example,), _) = torch.export.load(folder / "offset.pt2").example_inputs
    assert not any(values.any() for values in example.values())
    for each in (content, (folder / "offset.onnx").read_bytes()):
        assert str(Path(rr.__file__).parent).encode() not in each


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall("```python(.*?)```", DOCS.read_text(), re.S)), names := {})
    np.testing.assert_allclose(names["found"].setting["inflow"], [2, 1], atol=1e-6)
    assert names["level"].tolist() == [2, 3]


def test_a_prescribed_field_is_an_input_and_noise_is_drawn(tmp_path):
    def nudge(predicted, before, prescribed, carry):
        return {"x": predicted["x"] + prescribed["a"]}

    def step(fields):
        return {"x": fields["x"] + torch.randn_like(fields["x"])}

    model = rr.Emulator(step, ["x"], ["x"], prescribed=["a"], constrain=nudge)
    about = rr.export(model, tmp_path / "step.pt2", relaxation_data())
    assert about["inputs"]["x"] == {"shape": ["batch"], "dtype": "float64", "units": "K"}
    assert json.loads(json.dumps(about)) == about
    fields = {"x": torch.ones(70_000), "a[prescribed]": torch.full((70_000,), 2.0)}
    found = torch.export.load(tmp_path / "step.pt2").module()(fields)["x"]
    assert (found.mean().item(), found.std().item()) == pytest.approx((3, 1), abs=0.03)


def branching(x):
    return x if x.sum() > 0 else -x


def shy(x):
    return x * torch.compiler.is_compiling()


@pytest.mark.parametrize(
    ("model", "file", "message"),
    [
        (relaxation(), "step.pt", "ends in .pt2 or .onnx"),
        (relaxation(torch.randn_like), "step.onnx", "draws noise"),
        (
            relaxation(branching),
            "step.pt2",
            "depends on the values.* in branching, at line .* of test_export.py",
        ),
        (relaxation(shy), "step.pt2", "the file's 'x' differs"),
        (relaxation(lambda x: x if x.shape[0] < 50 else -x), "step.pt2", "larger batches"),
        (relaxation(torch.special.i0e), "step.onnx", "i0e"),
        (relaxation(lambda x: torch.from_numpy(scipy.special.j0(x.numpy()))), "step.onnx", "outside torch"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_no_file(model, file, message, tmp_path):
    with pytest.raises(rr.ReRouteError, match=message):
        rr.export(model, tmp_path / file, relaxation_data())
    assert not list(tmp_path.iterdir())


def test_an_earlier_file_is_kept(tmp_path):
    (path := tmp_path / "step.pt2").write_text("mine")
    with pytest.raises(rr.ReRouteError, match="exists"):
        rr.export(relaxation(), path, relaxation_data())
    with pytest.raises(rr.ReRouteError, match="differs"):
        rr.export(relaxation(shy), path, relaxation_data(), overwrite=True)
    assert path.read_text() == "mine"

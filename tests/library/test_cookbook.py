"""Every recipe of docs/cookbook.md, as it is written there. `make cookbook-check` installs the heavy packages."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import sci_reroute as rr

PAGE = (Path(__file__).parents[2] / "docs" / "cookbook.md").read_text()
(_, SETUP), *RECIPES = re.findall(r"^#+ (.*?)\n.*?```python\n(.*?)```", PAGE, re.S | re.M)
GRIDS = {"U-Net": {"lat": 4, "lon": 4}, "ocean": {"lat": 4, "lon": 4}, "graph": {"node": 4}}
HEAVY = ("peft", "onnxruntime", "jax", "xgboost")


def runs(title):
    """u' = 0.9 u + 0.1 c + 0.1 s, where s moves with c."""
    grid = next((grid for word, grid in GRIDS.items() if word in title), {})
    rng = np.random.default_rng(0)
    c = xr.DataArray(rng.random(30), dims="trajectory")
    s, time = c + 0.02 * rng.standard_normal(30), xr.DataArray(np.arange(12), dims="time")
    start = xr.DataArray(rng.random((30, *grid.values())), dims=("trajectory", *grid))
    u = (c + s + (4 * start - 1 - c - s) * 0.9**time).transpose("trajectory", "time", ...)
    return xr.Dataset({"u": u.where(u.lon > 0) if "ocean" in title else u, "c": c, "s": s}).astype(np.float32)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("title", "code"), RECIPES, ids=[title for title, _ in RECIPES])
def test_a_recipe_answers_a_what_if_and_is_saved(title, code, tmp_path, monkeypatch):
    if any(name in code for name in HEAVY) and "COOKBOOK" not in os.environ:
        pytest.skip("make cookbook-check runs it")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    if "onnx" in code:
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            torch.nn.Linear(3, 1),
            torch.ones(2, 3),
            "model.onnx",
            input_names=["x"],
            dynamic_axes=axes,
            dynamo=False,
        )
    names, data = {}, runs(title)
    exec(SETUP + code, names)
    assert len([line for line in code.splitlines() if line]) <= 10
    answer = names["ask"](
        names["emulator"], data, updates=200, lr=0.02, out="model", **names.get("training", {})
    )
    effect = answer.effect["u"]
    assert effect.isel(time=-1).mean() == pytest.approx(1 - 0.9 ** (effect.sizes["time"] - 1), rel=0.2)
    loaded = rr.load("model", emulator=names["emulator"])
    xr.testing.assert_equal(rr.what_if(loaded, data, {"s": lambda s: s + 1}).effect, answer.effect)
    if "writer" in names:
        names["writer"].close()
        assert b"validation" in next(Path("logs").iterdir()).read_bytes()


@pytest.mark.skipif("COOKBOOK" not in os.environ, reason="make cookbook-check runs it")
def test_NeuralFoil_keeps_its_skill_on_other_foils():
    import airfoils

    own = airfoils.tunnel(["naca2412"], 5, np.random.default_rng(0), "medium")
    assert rr.evaluate(rr.Emulator(airfoils.Lift(), airfoils.INPUTS, ["CL"]), own)["CL"] < 1e-5
    found = airfoils.run(1)
    assert found["rerouted"]["other foils"] < 1.1 * found["rerouted, before training"]["other foils"]

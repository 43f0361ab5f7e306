import json

import numpy as np
import pytest
import torch
from jobs.commands import invoke, table_of, write_job

import sci_reroute as rr

pytestmark = pytest.mark.usefixtures("blank_reports")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    job = write_job(
        folder, emulator={"inputs": ["x", "a", "b"], "outputs": ["x"]}, training={"baseline": False}
    )
    assert invoke("run", job).exit_code == 0
    return folder / "job-run"


def test_the_setting_is_found_and_its_answer_written(run):
    asked = ["solve", run, "--vary", "b=-100:200 cm", "--target", "x=8 K", "--steps", 15]
    result = json.loads(invoke(*asked, "--json").stdout)
    assert result["reached"]
    table = table_of(result).groupby("trajectory").last()
    np.testing.assert_allclose(table["x_counterfactual [K]"], 8, atol=1e-3)
    start = table_of(result).groupby("trajectory").first()["x_factual [K]"]
    needed = ((8 - 0.9**15 * start) * 0.1 / (1 - 0.9**15) - np.linspace(0, 1, 12)) / 2
    np.testing.assert_allclose(result["setting"]["b"], needed, atol=0.02)
    low, high = np.array(result["interval"]["x"])
    assert ((low < 8) & (high > 8)).all()
    (query,) = result["queries"].values()
    replay = 2 * 1.645 * query["assessment"]["replay"]["errors"]["x"]
    effect = table["x_effect_high [K]"] - table["x_effect_low [K]"]
    np.testing.assert_allclose(high - low, np.hypot(effect, replay), rtol=0.05)
    printed = invoke(*asked)
    assert printed.exit_code == 0
    assert "90% interval of x" in printed.stdout
    assert result["verdict"].capitalize() in printed.stdout


def test_a_target_out_of_reach_has_its_own_status(run):
    result = invoke("solve", run, "--vary", "b=0:1", "--target", "x=800", "--shared", "--set", "a=0.5")
    assert result.exit_code == 4
    assert "No setting of b from 0 to 1 m" in result.stdout
    assert "The closest is b = 1 m" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vary", "b=1", "--target", "x=1"], "LOW:HIGH"),
        (["--vary", "x=0:1", "--target", "x=1"], "drivers"),
        (["--vary", "b=0:1", "--target", "x=1 kg"], "kg"),
        (["--vary", "b=0:1", "--target", "x=1", "--set", "b=2"], "in both"),
        (["--vary", "b=0:1", "--target", "x=1", "--set", "a=1, 2"], "sweep"),
    ],
)
def test_refusals(run, options, message):
    with pytest.raises(rr.ReRouteError, match=message):
        invoke("solve", run, *options)


def test_a_run_is_exported(run, tmp_path):
    assert "(batch)  float64  K" in invoke("export", run, tmp_path / "step.pt2").stdout
    step = torch.export.load(tmp_path / "step.pt2").module()
    fields = {"x": torch.tensor([1.0]), "a": torch.tensor([0.5]), "b": torch.tensor([1.5])}
    assert step(fields)["x"].item() == pytest.approx(0.9 + 0.5 + 3, abs=0.05)

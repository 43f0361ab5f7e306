"""No training row, nor two values from one, in a saved model or answer."""

import json
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from safetensors.numpy import load_file
from toys import linear_emulator, relaxation
from trust.cases import BOTH, entangled, examined

import sci_reroute as rr
from sci_reroute.data.aggregates import pool, rounded_range

FIXTURES = Path(__file__).parent / "fixtures"


def numbers(saved):
    if isinstance(saved, dict | list):
        return [x for part in (saved.values() if isinstance(saved, dict) else saved) for x in numbers(part)]
    return [saved] if isinstance(saved, float) else []


def most_values_of_a_row(saved, data):
    """To the seven digits that version 1 kept."""
    kept = {f"{x:.7g}" for x in numbers(saved)}
    return int(data.to_dataframe().map(lambda x: f"{x:.7g}" in kept).sum(axis=1).max())


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def patients():
    rng = np.random.default_rng(0)
    b = rng.normal(80, 12, 200)
    a = b / 10 + rng.normal(0, 0.1, 200)  # So one patient has the extremes of both.
    columns = {"a": a, "b": b, "x": a + np.sin(b)}
    data = xr.Dataset({name: ("trajectory", values) for name, values in columns.items()})
    model = rr.ReRouted(linear_emulator(inputs=["a", "b"]), {"a": 8.0}, rr.Linear("a", {"x": 1.0}))
    rr.finetune(model, data, updates=2, progress=False)
    return model, data


def built_in():
    _, data = patients()
    emulator = rr.new_emulator(data, ["a", "b"], ["x"])
    rr.finetune(emulator, data, progress=False)
    model = rr.ReRouted(emulator, {"a": "auto"}, rr.Linear("a", {"x": 0.7}))
    rr.finetune(model, data, progress=False)
    return model, data


def steady_runs():
    data = entangled()
    return examined(data), data


@pytest.mark.parametrize("case", [patients, built_in, steady_runs])
def test_a_saved_model_and_an_answer_hold_no_two_values_of_a_row(case, tmp_path):
    model, data = case()
    rr.save(model, tmp_path / "model")
    (weights,) = (load_file(file) for file in (tmp_path / "model").glob("*.safetensors"))
    stored = [manifest(tmp_path / "model"), [x.tolist() for x in weights.values() if x.size < 100]]
    assert most_values_of_a_row(stored, data) <= 1
    rr.what_if(model, data, {"a": lambda a: a + 0.25}, out=tmp_path / "answer.nc", progress=False)
    with netCDF4.Dataset(tmp_path / "answer.nc") as file:
        assert most_values_of_a_row(json.loads(file.sci_reroute)["assessment"], data) <= 1


def test_saving_version_1_again_drops_its_rows(tmp_path):
    rows = manifest(FIXTURES / "model-v1")["model"]["record"]["trust"]["summary"]["points"]
    data = xr.Dataset({name: (BOTH, np.reshape(values, (12, 4))) for name, values in rows.items()})
    assert most_values_of_a_row(manifest(FIXTURES / "model-v1"), data) == 3
    rr.save(rr.load(FIXTURES / "model-v1", relaxation()), tmp_path)
    assert most_values_of_a_row(manifest(tmp_path), data) <= 1
    assert rr.assess(rr.load(tmp_path, relaxation()), data, {"a": 1.2}).drivers["a"].apart_from
    old = rr.open_answer(FIXTURES / "answer-v1.nc")
    assert most_values_of_a_row(old.assessment.drivers["a"].picture, data) <= 1
    assert "Each patch" in old.report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_every_cell_pools_five_runs_and_every_row_is_in_one(seed):
    rng = np.random.default_rng(seed)
    runs = np.repeat(np.arange(30), 9)
    rows = np.column_stack([rng.random((30, 2))[runs], rng.random(len(runs))])
    cells = list(pool(rows, rows, runs))
    assert len(cells) > 2 and min(len(set(runs[members])) for members in cells) >= 5
    assert sorted(np.concatenate(cells)) == list(range(len(rows)))


@pytest.mark.parametrize("ends", [(20, 89), (1e-9, 1), (-3.3, -0.001), (1.7e9 + 1, 1.7e9 + 70), (0.1, 0.3)])
def test_a_range_is_rounded_outward_a_little_and_keeps_its_sign(ends):
    moved = (np.array(rounded_range(*ends)) - ends) * [-1, 1]
    assert (moved > 0).all() and (moved <= 0.0201 * np.ptp(ends)).all()
    assert (np.sign(rounded_range(*ends)) == np.sign(ends)).all()

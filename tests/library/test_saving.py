"""Saved models reproduce their outputs, and what does not fit is refused with nothing lost."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from library import training_job
from toys import linear_emulator, relaxation_data, same_weights, weights

import sci_reroute as rr

FIXTURES = Path(__file__).parent / "fixtures"
DATA = relaxation_data(scatter=0.2) + 2
BUILT_IN = {
    "a": [rr.Linear("a", {"x": 0.3}), rr.LogRatio("a", {"x": 0.3}, {"y": 0.1})],
    "b": [rr.Table("b", [0, 2.5, 9], {"x": [0, 1, 1.5]})],
}


def answer(model, data=DATA):
    return rr.what_if(model, data, {"a": 2.1}, steps=3).counterfactual


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@given(
    *map(st.sampled_from, [*BUILT_IN.values(), ["output", "input"]]), st.integers(1, 2), st.integers(0, 99)
)
def test_built_in_models_load_with_no_code(tmp_path, first, second, entry, history, seed):
    emulator = rr.new_emulator(DATA, ["x", "a", "b"], ["x", "y"], width=4, history=history, seed=seed)
    model = rr.ReRouted(emulator, {"b": 2.2, "a": 2.4}, first + second, entry)
    model.gains["a"] = 1.25
    rr.save(model, tmp_path)
    loaded = rr.load(tmp_path)
    xr.testing.assert_identical(answer(loaded), answer(model))
    assert (loaded.reference, len(contents(tmp_path))) == ({"b": 2.2, "a": 2.4}, 2)


def test_a_users_own_code_is_passed_in_and_left_untouched(tmp_path):
    def pathway(fields, reference):
        return {"x": 0.1 * fields["x"] * (fields["a"] - reference["a"])}

    model = rr.ReRouted(linear_emulator(mean={"x": 3.0}, std={"x": 2.0}), {"a": "auto"}, pathway)
    rr.finetune(model, DATA, updates=5, out=tmp_path)
    architecture = linear_emulator(seed=1)
    original = weights(architecture)
    for loaded in (rr.load(tmp_path, architecture, pathway), rr.load(tmp_path, model)):
        xr.testing.assert_identical(answer(loaded), answer(model))
        assert loaded.record == model.record
    assert same_weights(weights(architecture), original)
    with pytest.raises(rr.ReRouteError, match="emulator="):
        rr.load(tmp_path, pathway=pathway)
    with pytest.raises(rr.ReRouteError, match="pathway="):
        rr.load(tmp_path, architecture)


def test_an_fnos_complex_weights_survive(tmp_path):
    model = training_job.emulator()
    rr.save(model, tmp_path)
    assert same_weights(weights(rr.load(tmp_path)), weights(model))
    model.load_state_dict(model.state_dict())  # neuraloperator's own entry would make this raise.


@pytest.mark.parametrize(
    ("emulator", "message"),
    [
        (linear_emulator(inputs=["x", "b", "a"]), r"inputs=\['x', 'a', 'b'\], found \['x', 'b', 'a'\]"),
        (linear_emulator(residual=True), "residual=False, found True"),
        (
            rr.Emulator.from_channels(torch.nn.Linear(4, 1), ["x", "a", "b"], ["x"]),
            r"\(1, 4\), found \(1, 3\)",
        ),
        (rr.Emulator.from_channels(torch.nn.Linear(3, 1, bias=False), ["x", "a", "b"], ["x"]), "net.bias"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, emulator, message):
    rr.save(linear_emulator(), tmp_path)
    with pytest.raises(rr.ReRouteError, match=message):
        rr.load(tmp_path, emulator)


def test_a_newer_format_is_neither_read_nor_overwritten(tmp_path):
    rr.save(linear_emulator(), tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    before = contents(tmp_path)
    for call in (
        lambda: rr.load(tmp_path, linear_emulator()),
        lambda: rr.save(linear_emulator(), tmp_path),
        lambda: rr.finetune(linear_emulator(), DATA, out=tmp_path),
    ):
        with pytest.raises(rr.ReRouteError, match="format version 3"):
            call()
    assert contents(tmp_path) == before


def test_training_does_not_overwrite_a_saved_model(tmp_path):
    rr.save(linear_emulator(), tmp_path)
    with pytest.raises(rr.ReRouteError, match="found a saved model"):
        rr.finetune(linear_emulator(), DATA, out=tmp_path)


def test_damaged_files_are_named(tmp_path):
    rr.save(linear_emulator(), tmp_path)
    (file,) = tmp_path.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(rr.ReRouteError, match="cut short"):
        rr.load(tmp_path, linear_emulator())
    with pytest.raises(rr.ReRouteError, match="Expected a saved model"):
        rr.load(tmp_path / "nothing")


def test_version_1_files_still_open():
    stored = rr.open_answer(FIXTURES / "answer-v1.nc")
    recomputed = rr.what_if(rr.load(FIXTURES / "model-v1"), DATA, {"a": 2.1}, steps=3)
    np.testing.assert_allclose(recomputed.effect["x"], stored.effect["x"], atol=1e-4)
    assert abs(stored.effect["x"]).max() > 0.1


@pytest.fixture
def stopped(tmp_path):
    """Two jobs on model-v1, each stopped part of the way: a fine-tune after 6 updates and a what-if after 4 steps."""
    folder = shutil.copytree(FIXTURES / "stopped-v1", tmp_path / "stopped")
    return folder, xr.load_dataset(folder / "data.nc")


def test_a_version_1_checkpoint_resumes(stopped, caplog):
    (folder, data), unbroken, resumed = (
        stopped,
        rr.load(FIXTURES / "model-v1"),
        rr.load(FIXTURES / "model-v1"),
    )
    expected = rr.finetune(unbroken, data, updates=12, batch_size=8)
    with caplog.at_level(logging.INFO, "sci_reroute"):
        found = rr.finetune(resumed, data, updates=12, batch_size=8, out=folder / "training")
    assert "update 7 of" in caplog.text and "update 6 of" not in caplog.text
    np.testing.assert_allclose(found["validation_loss"], expected["validation_loss"], rtol=1e-2)


def test_a_version_1_restart_resumes(stopped):
    (folder, data), model = stopped, rr.load(FIXTURES / "model-v1")
    assert rr.open_answer(folder / "answer.nc").effect.sizes["time"] == 5
    found = rr.what_if(model, data, {"a": 2.1}, out=folder / "answer.nc")
    xr.testing.assert_allclose(found.effect, rr.what_if(model, data, {"a": 2.1}).effect, atol=1e-4)


def test_a_version_1_zarr_store_resumes(stopped):
    (folder, data), model = stopped, rr.load(FIXTURES / "model-v1")
    shutil.unpack_archive(folder / "zarr.tar.xz", folder)
    with pytest.raises(rr.ReRouteError, match="differs in its data or intervention"):
        rr.what_if(model, data, {"a": 2.2}, out=folder / "answer.zarr")
    assert rr.open_answer(folder / "answer.zarr").effect.sizes["time"] == 3
    found = rr.what_if(model, data, {"a": 2.1}, out=folder / "answer.zarr")
    xr.testing.assert_allclose(found.effect, rr.what_if(model, data, {"a": 2.1}).effect, atol=1e-4)


def test_a_version_1_file_that_a_full_disk_broke_is_set_aside(stopped):
    (folder, data), model = stopped, rr.load(FIXTURES / "model-v1")
    (folder / "answer.nc").write_bytes(broken := (folder / "answer.nc").read_bytes()[:3000])
    found = rr.what_if(model, data, {"a": 2.1}, out=folder / "answer.nc")
    xr.testing.assert_allclose(found.effect, rr.what_if(model, data, {"a": 2.1}).effect, atol=1e-4)
    assert (folder / "answer.kept-1.nc").read_bytes() == broken

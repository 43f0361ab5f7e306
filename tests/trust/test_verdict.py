"""The replay, against errors worked out by hand, and the verdict that follows from it."""

import json
import math

import numpy as np
import pytest
import torch
import xarray as xr
from toys import KEEP, relaxation
from trust.cases import BOTH, entangled, examined, runs

import sci_reroute as rr
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.windows import find_windows
from sci_reroute.trust.replay import replay

CPU = torch.device("cpu")


def emulator(keep=KEEP, a=1.0, b=2.0, bias=0.0):
    return rr.Emulator(
        lambda f: {"x": keep * f["x"] + a * f["a"] + b * f["b"] + bias}, ["x", "a", "b"], ["x"]
    )


def rerouted(start, data, size=1.0, **options):
    model = rr.ReRouted(start, {"a": 0.0}, rr.Linear("a", {"x": size}))
    rr.finetune(model, data, **options)
    return model


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return runs(rng.random(60), rng.random(60), noise=0.01)


@pytest.mark.parametrize("horizon", [1, 4])
def test_each_run_is_replayed_to_its_own_end(horizon):
    data, model = entangled(count=6), emulator(bias=0.1)
    lengths = np.array([20, 7, 12, 20, 5, 9])
    known = data.time <= xr.DataArray(lengths, dims="trajectory")
    data = data.assign(x=data.x.where(known), a=data.a.where(known))
    found = replay(model, find_windows(model, trajectories_for(model, data), horizon), CPU)
    drift = np.concatenate([0.1 * (1 - KEEP ** np.arange(1, n + 1)) / (1 - KEEP) for n in lengths])
    assert found.errors["x"] == pytest.approx(np.sqrt(np.mean(drift**2)))
    assert (found.runs, found.steps) == (6, 20)
    assert found.score == pytest.approx(found.errors["x"] / float(data.x.std()))


def test_a_sound_model_asked_within_its_data_may_be_used(data):
    found = rr.assess(rerouted(emulator(a=0.0), data), data, {"a": 0.5})
    assert found.verdict == "use" and found.headline.startswith("Use: ")
    assert found.replay.errors["x"] < 0.05 and found.replay.starting_errors["x"] > 1
    assert "adds nothing" not in str(found)


def test_a_query_beyond_the_data_needs_care(data):
    found = rr.assess(examined(data), data, {"a": 3.0})
    assert found.verdict == "use with care" and "beyond the training data" in found.headline
    assert "adds nothing" not in str(found)


def test_an_emulator_that_already_responds_rightly_gains_nothing(data):
    assert "Rerouting adds nothing" in rr.assess(examined(data), data, {"a": 0.5}).reasons[-1]


@pytest.mark.parametrize(("keep", "words"), [(1.1, "guessing the average"), (1e30, "blows up")])
def test_a_model_that_cannot_replay_its_data_must_not_be_used(data, tmp_path, keep, words):
    rr.save(rerouted(emulator(keep), data, calibrate=False), tmp_path)
    found = rr.assess(rr.load(tmp_path, emulator(keep)), data, {"a": 0.5})
    assert (
        found.verdict == "do not use"
        and found.headline.startswith("Do not use: ")
        and words in found.headline
    )
    assert math.isinf(found.replay.errors["x"]) == (keep > 2)
    assert type(found).from_dict(json.loads(json.dumps(found.to_dict(True), allow_nan=False))) == found


def test_a_pathway_left_with_the_wrong_sign_must_not_be_used():
    rng = np.random.default_rng(0)
    data = runs(0.1 * rng.random(60), rng.random(60), noise=0.001)
    found = rr.assess(rerouted(emulator(), data, -1.0, calibrate=False, updates=0), data, {"a": 0.05})
    assert found.verdict == "do not use" and "opposite direction" in found.headline


def test_chaos_alone_does_not_condemn_a_model():
    rng = np.random.default_rng(0)
    x = [rng.uniform(0.2, 0.8, 30)]
    for _ in range(200):
        x.append(3.99 * x[-1] * (1 - x[-1]))
    data = xr.Dataset({"x": (BOTH, np.array(x).T)})
    model = rr.Emulator(lambda f: {"x": 3.9899 * f["x"] * (1 - f["x"])}, ["x"], ["x"])
    rr.finetune(model, data)
    found = rr.assess(model, data)
    assert found.replay.share("x") > 1.2 and found.verdict == "use with care"


def test_a_model_that_was_never_replayed_is_not_approved(data):
    found = rr.assess(rr.ReRouted(relaxation(), {"a": 0.0}, rr.Linear("a", {"x": 1.0})), data, {"a": 0.5})
    assert found.replay is None and found.verdict == "use with care"


@pytest.mark.parametrize(("size", "words"), [(1 / 1.53, "raised by 53%"), (2.0, "lowered by 50%")])
def test_a_change_to_the_formula_is_put_in_words(size, words):
    data = entangled(scatter=0.3)
    assert words in rr.assess(rerouted(emulator(), data, size), data).changes[0]

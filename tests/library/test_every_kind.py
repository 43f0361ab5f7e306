"""One battery, over every kind of emulator."""

import copy

import numpy as np
import pytest
import xarray as xr
from kinds import KINDS, runs
from toys import relax

import sci_reroute as rr

PATHWAY = rr.Linear("a", {"x": 1.0})
MORE = {"a": lambda a: a + 0.5}
TRAINING = {"updates": 150, "lr": 0.05}


class Stop(Exception):
    pass


class Stopper:
    """Raises at its third call, as a callback or as an observer that can be resumed."""

    calls = 0

    def __call__(self, _):
        self.calls += 1
        if self.calls == 3:
            raise Stop

    def state(self):
        return None

    def restore(self, state):
        pass


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def kind(request):
    build, geometry = request.param
    return build, runs(**geometry)


def error(model, data):
    """Of the effect at the last step, as a share of the true one."""
    effect = rr.what_if(model, data, MORE).effect["x"]
    assert (effect.isnull() == data["x"].isnull().isel(time=0)).all()
    true = relax([0.0], 0.5, 0, effect.sizes["time"] - 1)[0, -1]
    return float(abs(effect.isel(time=-1) / true - 1).max())


def test_the_backbone_never_sees_the_driver(kind):
    build, data = kind
    emulator = build(exact=False)
    rr.finetune(emulator, data, updates=5)
    model = rr.ReRouted(emulator, {"a": 0.5}, rr.Linear("a", {"x": 0.0}))
    found = [rr.what_if(model, data.assign(a=data.a + shift)).factual for shift in (0, 9)]
    xr.testing.assert_equal(*found)
    assert not found[0].equals(rr.what_if(emulator, data.assign(a=data.a + 9)).factual)


def test_an_exact_emulator_and_pathway_give_the_exact_effect(kind):
    build, data = kind
    assert error(rr.ReRouted(build(exact=True), {"a": 0.5}, PATHWAY), data) < 1e-5


def test_rerouting_beats_the_baseline_and_is_saved_and_resumed(kind, tmp_path):
    build, data = kind
    baseline = build(exact=False)
    rr.finetune(baseline, data, **TRAINING)
    model, stopped = (rr.ReRouted(baseline, {"a": "auto"}, PATHWAY) for _ in range(2))
    untrained = copy.deepcopy(baseline)
    for each in (baseline, model):
        history = rr.finetune(each, data, **TRAINING)
    assert error(model, data) < 0.25 * error(baseline, data)

    if len(history) > 3:  # An estimator is fitted in one go.
        with pytest.raises(Stop):
            rr.finetune(stopped, data, out=tmp_path / "model", callback=Stopper(), **TRAINING)
    for _ in range(2):
        rr.finetune(rr.ReRouted(untrained, {"a": "auto"}, PATHWAY), data, out=tmp_path / "model", **TRAINING)
    loaded = rr.load(tmp_path / "model", emulator=build(exact=False))
    options = {"out": tmp_path / "answer.nc", "chunk": 2, "restart_seconds": 0, "observers": [Stopper()]}
    with pytest.raises(Stop):
        rr.what_if(loaded, data, MORE, **options)
    found = rr.what_if(loaded, data, MORE, **options).counterfactual["x"]
    np.testing.assert_array_equal(found, rr.what_if(model, data, MORE).counterfactual["x"])

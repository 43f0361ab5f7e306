"""Recurrent emulators: h' = h / 2 + a + b, and the flow q = h'."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.signal
import torch
import xarray as xr
from torch import nn

import sci_reroute as rr

BOTH = ("trajectory", "time")


class Store(NamedTuple):
    water: torch.Tensor


class Bucket(nn.Module):
    def __init__(self, keep=0.5):
        super().__init__()
        self.keep = nn.Parameter(torch.tensor(keep))

    def forward(self, fields, memory):
        water = fields["a"] + fields["b"] + (0 if memory is None else self.keep * memory["upper"][0].water)
        return {"q": water}, {"upper": [Store(water)]}


def flow(inflow):
    return scipy.signal.lfilter([1], [1, -0.5], inflow)


A, B = np.random.default_rng(0).random((2, 6, 30))
DATA = xr.Dataset({"a": (BOTH, A), "b": (BOTH, B), "q": (BOTH, flow(A + B))})


def bucket(keep=0.5, **options):
    return rr.Emulator(Bucket(keep), ["a", "b"], ["q"], recurrent=True, **options)


@pytest.mark.parametrize("warm_up", [0, 5])
def test_memory_runs_through_a_sweep_after_its_warm_up(warm_up):
    model = rr.ReRouted(bucket(warm_up=warm_up), {"a": 0.0}, rr.Linear("a", {"b": 1.0}), entry="input")
    asked = np.where(np.arange(30) < warm_up, A, np.array([2.0, 3.0])[:, None, None])
    answer = rr.what_if(model, DATA, {"a": xr.DataArray([2.0, 3.0], dims="asked")}, batch_size=4, chunk=7)
    np.testing.assert_allclose(answer.counterfactual["q"], flow(asked + B)[..., warm_up:], atol=1e-5)


def test_a_pinned_driver_reaches_no_memory():
    model = rr.ReRouted(bucket(warm_up=3), {"a": 0.25}, rr.Linear("a", {"q": 0.0}))
    np.testing.assert_allclose(rr.what_if(model, DATA).factual["q"], flow(0.25 + B)[:, 3:], atol=1e-5)


@pytest.mark.parametrize("warm_up", [0, 12])
def test_training_on_single_steps_learns_what_to_remember(warm_up):
    model = bucket(0.1, warm_up=warm_up)
    rr.finetune(model, DATA, updates=80, lr=0.05, optimizer="adam")
    assert model.module.keep.item() == pytest.approx(0.5, abs=0.01)


def test_memory_with_the_layers_first_is_refused():
    emulator = rr.Emulator(lambda f, _: ({"q": f["a"]}, f["a"].view(1, -1)), ["a"], ["q"], recurrent=True)
    with pytest.raises(rr.ReRouteError, match="transpose"):
        rr.what_if(emulator, DATA)


def test_a_constraint_with_weights_never_sees_a_pinned_driver():
    class Learned(nn.Linear):
        def forward(self, predicted, before, prescribed, carry):
            return {"q": predicted["q"] + self.bias * before["a"]}

    emulator = rr.Emulator(lambda fields: {"q": fields["b"]}, ["a", "b"], ["q"], constrain=Learned(1, 1))
    model = rr.ReRouted(emulator, {"a": 0.5}, rr.Linear("a", {"q": 0.0}))
    assert (rr.what_if(model, DATA, {"a": 3.0}).effect["q"] == 0).all()

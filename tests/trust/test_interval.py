"""The interval of an effect, where its width is known."""

import pickle

import numpy as np
import pytest
import torch
import xarray as xr
from toys import KEEP, relaxation
from trust.cases import as_field, entangled, examined

import sci_reroute as rr

RAISED = {"a": lambda a: a + 1}


def half_width(interval, name="x"):
    return (interval[name].sel(bound="high") - interval[name].sel(bound="low")) / 2


@pytest.mark.parametrize("kind", ["untrained", "table", "field"])
def test_an_unchecked_pathway_has_the_default_doubt(kind):
    data = as_field(entangled(scatter=0)) if kind == "field" else entangled(scatter=0)
    untrained = rr.ReRouted(relaxation(), {"a": 0.0}, rr.Linear("a", {"x": 1.0}))
    answer = rr.what_if(untrained if kind == "untrained" else examined(data), data, RAISED)
    assert answer.interval["x"].dims == ("bound", *answer.effect["x"].dims)
    np.testing.assert_allclose(half_width(answer.interval), 1.645 * 0.4 * answer.effect["x"], rtol=0.05)


@pytest.mark.parametrize("field", [False, True])
def test_an_unchecked_range_is_the_doubt(field):
    data = as_field(entangled(scatter=0)) if field else entangled(scatter=0)
    model = examined(data, rr.Formula({"x": "2.75 * (a - a_ref) / C"}, {"C": rr.Between(1.5, 4)}))
    interval = rr.what_if(model, data, RAISED, steps=1).interval_of(lambda effect: effect.isel(time=1).mean())
    np.testing.assert_allclose(interval["x"], 2.75 / np.quantile([1.5, 4], [0.95, 0.05]), rtol=0.07)
    assert model.quantiles == [0]


def test_the_width_is_that_of_least_squares_where_the_driver_is_free():
    rng = np.random.default_rng(0)
    b, own, noise = rng.standard_normal((3, 400))
    a = b + 0.5 * own
    data = xr.Dataset(
        {name: ("trajectory", x) for name, x in {"a": a, "b": b, "x": 2 * a + b + 0.3 * noise}.items()}
    )
    model = rr.ReRouted(rr.new_emulator(data, ["a", "b"], ["x"]), {"a": 0.0}, rr.Linear("a", {"x": 1.5}))
    rr.finetune(model, data)
    interval = rr.what_if(model, data, RAISED).interval_of(lambda effect: effect.mean())
    assert interval["x"][0] < 2 < interval["x"][1]
    assert half_width(interval) == pytest.approx(1.645 * 0.3 / 0.5 / 20, rel=0.4)


def test_members_sweeps_and_means_keep_their_dimensions_and_their_noise():
    model = rr.ReRouted(relaxation(lambda x: torch.randn_like(x)), {"a": 0.0}, rr.Linear("a", {"x": 1.0}))
    answer = rr.what_if(
        model, entangled(count=3), {"a": xr.DataArray([0.0, 2.0], dims="dose")}, members=2, mean=5
    )
    xr.testing.assert_allclose(half_width(answer.interval), 1.6449 * 0.4 * abs(answer.effect["x"]), rtol=1e-3)


def test_it_is_that_of_the_model_at_the_query_and_survives_a_pickle():
    data = entangled(scatter=0.3, noise=0.05)
    rr.finetune(model := rr.new_emulator(data, ["x", "a", "b"], ["x"]), data)
    early, late = (rr.what_if(model, data, RAISED) for _ in range(2))
    assert 0 < half_width(early.interval)[0, -1] < 0.1 / (1 - KEEP)
    rr.finetune(model, entangled(effect=lambda a, x: -a), updates=20)
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(late)).interval, early.interval)


def test_a_network_with_no_pathway_has_none():
    assert rr.what_if(relaxation(), entangled(), RAISED).interval is None

"""Bands and sign changes against analytic effects."""

import numpy as np
import pytest
import torch
from toys import linear_emulator, relax, relaxation
from trust.cases import entangled, examined

import sci_reroute as rr


def test_the_band_scales_with_a_linear_pathway():
    data = entangled()
    model = examined(data, rr.Linear("a", {"x": 0.5}))
    found = rr.sensitivity(model, data, {"a": lambda a: a + 1}, error=0.2)
    for bound, size in {"low": 0.8, "high": 1.2}.items():
        np.testing.assert_allclose(
            found.band["x"].sel(bound=bound), relax(np.zeros(40), size, 0, 20), atol=1e-5
        )
    assert found.sign_change["x"] == -1 and "only if the pathway does" in str(found)
    assert model.gains["a"] == pytest.approx(2) and found.band["x"].units == "K"


@pytest.mark.parametrize(("change", "root"), [(-0.4, -0.2), (-0.9, 0.8)])
def test_the_sign_changes_where_the_pathway_cancels_another_driver(change, root):
    data = entangled()
    found = rr.sensitivity(examined(data), data, {"a": lambda a: a + 1, "b": lambda b: b + change})
    assert found.sign_change["x"] == pytest.approx(root)
    assert ("straight line" in str(found)) == (root > 0.3)


def test_a_refit_lets_the_backbone_make_up_for_the_pathway_through_a_proxy():
    """With a = b, a stronger pathway takes from the effect of b exactly what it adds to that of a."""
    data, emulator = entangled(scatter=0), linear_emulator()
    emulator.module.net.weight.data, emulator.module.net.bias.data = (
        torch.tensor([[0.9, 1, 2]]),
        torch.zeros(1),
    )
    model = rr.ReRouted(emulator, {"a": 0.0}, rr.Linear("a", {"x": 1.0}))
    query = (model, data, {"b": lambda b: b + 1}, 1)
    refitted = rr.sensitivity(*query, points=1, refit={"updates": 200, "lr": 0.03})
    np.testing.assert_allclose(refitted.final["x"], [2.3, 2, 1.7], atol=0.02)
    np.testing.assert_allclose(rr.sensitivity(*query, points=1, refit=False).final["x"], 2, atol=1e-5)


def test_the_spread_of_an_ensemble():
    """With x' = 0.9 x + a + 2 b + 0.1 x e, the effect of one more a after two steps is 1.9 + 0.1 e."""
    data, model = entangled(count=2), relaxation(lambda x: 0.1 * x * torch.randn_like(x))
    answer = rr.what_if(model, data, {"a": lambda a: a + 1}, steps=2, members=400)
    np.testing.assert_allclose(answer.spread["x"], [[0, 0, 0.1]] * 2, atol=0.01)
    with pytest.raises(rr.ReRouteError, match="members="):
        _ = rr.what_if(model, data, {"a": 1.0}).spread


def test_refusals():
    data = entangled()
    model = rr.ReRouted(linear_emulator(), {"a": 0.0}, rr.Linear("a", {"x": 1.0}))
    rr.finetune(model, data, updates=0)
    for arguments, options, message in [
        ((relaxation(), data, {"a": 1}), {}, "ReRouted"),
        ((model, data, {}), {}, "query"),
        ((model, data.isel(trajectory=[0]), {"a": 1}), {}, "training="),
        ((model, data, {"a": 1}), {"error": -1}, "positive"),
    ]:
        with pytest.raises(rr.ReRouteError, match=message):
            rr.sensitivity(*arguments, **options)

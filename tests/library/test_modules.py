"""Whatever a user's network is made of, it is trained or refused."""

import io

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from toys import KEEP, linear_emulator, relax, relaxation, relaxation_data

import sci_reroute as rr

DATA = relaxation_data(30, 12, scatter=0.1).drop_vars("y").astype(np.float32)
PATHWAY = rr.Linear("a", {"x": 1.0})


class Proxy(nn.Module):
    """It takes b for a."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 1)
        self.linear.weight.data[:], self.linear.bias.data[:] = torch.tensor([KEEP, 0, 3]), 0

    def forward(self, fields):
        return {"x": self.linear(torch.stack([fields[name] for name in "xab"], 1))[:, 0]}


PROXY = Proxy()


def rerouted(module):
    return rr.ReRouted(rr.Emulator(module, list("xab"), ["x"]), {"a": 0.0}, PATHWAY)


def from_net(net):
    return rr.ReRouted(rr.Emulator.from_channels(net, list("xab"), ["x"]), {"a": 0.0}, PATHWAY)


def scripted(net, frozen=False):
    if not hasattr(torch.jit, "script"):
        pytest.skip("torch 2.16 has no TorchScript")
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(net), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    return torch.jit.freeze(loaded.eval()) if frozen else loaded


MODELS = {
    "bound method": lambda: rerouted(Proxy().forward),
    "TorchScript": lambda: from_net(scripted(Proxy().linear)),
    "weight_norm": lambda: from_net(nn.utils.weight_norm(Proxy().linear)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_the_backbone_is_adapted(build):
    model = build()
    rr.finetune(model, DATA, updates=600, lr=0.1)
    found = rr.what_if(model, DATA, {"a": 0.1}).counterfactual["x"]
    np.testing.assert_allclose(found, relax(DATA.x[:, 0], 0.1, DATA.b, 12), atol=0.05)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: rerouted(lambda fields: PROXY(fields)),
        lambda: from_net(scripted(Proxy().linear, frozen=True)),
    ],
    ids=["lambda", "frozen TorchScript"],
)
def test_a_frozen_backbone_gets_a_correction_beside_it(build):
    rr.finetune(model := build(), DATA)
    found = rr.what_if(model, DATA, {"a": 0.5}).counterfactual["x"]
    np.testing.assert_allclose(found, relax(DATA.x[:, 0], 0.5, DATA.b, found.sizes["time"] - 1), atol=2e-3)


def test_a_frozen_backbone_of_fields_is_refused():
    with pytest.raises(rr.ReRouteError, match="count twice"):
        rr.finetune(
            rerouted(lambda f: {"x": 0.9 * f["x"] + 3 * f["b"]}), DATA.assign(x=DATA.x.expand_dims(cell=3))
        )


def test_the_unadapted_weights_are_not_kept_for_validating_best():
    """The held-out runs have a = 0, at which counting it twice does no harm."""
    model = rerouted(Proxy())
    x = relax(DATA.x[:, 0], 0.0, 1.5 * DATA.b, 12).astype(np.float32)
    history = rr.finetune(model, DATA, updates=40, validation=DATA.assign(a=0 * DATA.a, x=(DATA.x.dims, x)))
    assert history["validation_loss"].idxmin() == 0 and history.attrs["best_update"] > 0


def test_one_reading_on_which_the_pathway_is_not_defined_spoils_no_training():
    data = DATA.assign(x=DATA.x + 100)
    held_out = data.copy(deep=True)
    held_out["x"][3, 5] = -0.01
    pathway = rr.Formula({"x": "(a - a_ref) * sqrt(x) / sqrt(x)"})
    model = rr.ReRouted(rr.new_emulator(data, list("xab"), ["x"]), {"a": 0.0}, pathway)
    rr.finetune(model, data, updates=200, validation=held_out)
    assert rr.evaluate(model, data)["x"].max() < 0.3


def test_members_that_would_be_equal_are_refused():
    dropping = rr.Emulator.from_channels(
        nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1)), list("xab"), "x"
    )
    for model in (relaxation(), dropping):
        with pytest.raises(rr.ReRouteError, match="draws no noise"):
            rr.what_if(model, DATA, {"a": 1.0}, members=8)


def test_a_spectrum_is_predicted_without_a_target_in_the_query():
    slopes = torch.arange(5.0, dtype=torch.float64)
    emulator = rr.Emulator(lambda fields: {"y": slopes * fields["s"].view(-1, 1)}, ["s"], ["y"])
    s = xr.DataArray(np.linspace(0, 1, 9), dims="trajectory")
    data = xr.Dataset({"s": s, "y": s * xr.DataArray(slopes.numpy(), {"k": 10 * np.arange(5)})})
    rr.finetune(emulator, data)
    xr.testing.assert_allclose(rr.what_if(emulator, data[["s"]], {"s": lambda s: 2 * s}).effect["y"], data.y)


def test_a_model_that_was_just_loaded_exports(tmp_path):
    rr.save(rr.ReRouted(linear_emulator(), {"a": 0.5}, PATHWAY), tmp_path)
    model, fields = rr.load(tmp_path, emulator=linear_emulator()), {name: torch.rand(4) for name in "xab"}
    torch.testing.assert_close(torch.export.export(model, (fields,)).module()(fields), model(fields))

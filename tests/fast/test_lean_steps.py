"""The step that a job runs against the model as it is written, and a rollout that runs ahead."""

import pytest
import torch
import xarray as xr
from neuralop.layers.channel_mlp import ChannelMLP
from torch import nn
from toys import linear_emulator, relaxation, relaxation_data

import sci_reroute as rr
from sci_reroute.engine import overlap, rollout
from sci_reroute.engine.preflight import running
from sci_reroute.engine.stepper import step_of
from sci_reroute.fast import with_lean_perceptrons

DATA = relaxation_data(trajectories=3, steps=6)


def consuming(fields, reference):
    """A pathway that overwrites what it is given, which a kept reference must survive."""
    return {"x": fields["x"] * reference["a"].neg_().add_(fields["a"]), "y": fields["b"] - reference["b"]}


NETS = {
    "perceptron": lambda: nn.Sequential(
        nn.Linear(6, 5), nn.GELU(), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 2)
    ),
    "other layers": lambda: nn.Sequential(nn.ReLU(), nn.Linear(6, 5), nn.GELU("tanh"), nn.Linear(5, 2)),
}
PATHWAYS = {"built in": rr.Linear("a", {"x": 2.0}) + rr.LogRatio("b", {"y": 3.0}), "own": consuming}


@pytest.mark.parametrize("entry", ["output", "input"])
@pytest.mark.parametrize("pathway", PATHWAYS.values(), ids=PATHWAYS)
@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_the_lean_step_follows_the_model(net, pathway, entry):
    def constrain(predicted, before, prescribed, carry):
        carry["sum"] = before["a"] + predicted["x"]
        return {"y": predicted["y"] * before["b"]}

    torch.manual_seed(0)
    options = {"mean": {"x": 3}, "std": {"a": 2}, "residual": True, "history": 2, "constrain": constrain}
    emulator = rr.Emulator.from_channels(net(), ["x", "a", "b"], ["x", "y"], **options)
    model = rr.ReRouted(emulator, {"a": 0.5, "b": 1.5}, pathway, entry)
    model.pathway_checked = True
    lean, plain = step_of(with_lean_perceptrons(model)), step_of(model)
    for rows, gains in [(4, (1, 1)), (4, (1, 1)), (3, (2, 2)), (4, (1, 3))]:
        fields = {key: 1 + torch.rand(rows) for name in "xab" for key in model.lags_of(name)}
        for differentiating in (False, True, False):
            with torch.set_grad_enabled(differentiating):
                expected = plain(fields, {}, {})
                with running(model):
                    lean(fields, {}, {})
                    torch.testing.assert_close(lean(fields, {}, {}), expected)
            model.gains.update(zip("ab", gains, strict=True))
            fields["x"] = fields["x"] + 1
            next(model.parameters()).data.mul_(1.1)


def test_a_query_runs_the_one_copy_of_the_method(monkeypatch):
    model = rr.ReRouted(linear_emulator(), {"a": 0.5}, rr.Linear("a", {"x": 2.0}))
    monkeypatch.setattr(rr.ReRouted, "predict_with", lambda self, fields, *_: {"x": 0 * fields["x"] + 99})
    assert (rr.what_if(model, DATA, {"a": 2.0}).counterfactual["x"][:, 1:] == 99).all()


def test_what_a_users_module_sets_on_itself_reaches_their_constraint():
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = ChannelMLP(1)

        def forward(self, x):
            self.latest = self.layer(x)
            return self.latest

    net = Remembering()
    model = rr.Emulator.from_channels(net, "u", "u", constrain=lambda *_: {"u": 2 * net.latest[:, 0]})
    data = xr.Dataset({"u": (("time", "x"), [[1.0, 2.0, 3.0]])})
    expected, found = (rr.what_if(model, data, steps=3, precision=each) for each in (None, "default"))
    xr.testing.assert_equal(found.factual, expected.factual)


def test_before_a_delayed_intervention_only_the_factual_arm_is_stepped():
    model, rows = relaxation(), []
    model.module.register_forward_hook(lambda module, given, result: rows.append(len(result["x"])))
    rr.what_if(model, DATA, {"a": xr.DataArray([2.0, 3.0], dims="asked")}, start=4)
    assert rows[-6:] == [3, 3, 3, 3, 9, 9]


def test_a_what_if_runs_in_inference_mode():
    expected = rr.what_if(model := linear_emulator(), DATA, {"a": 2.0})
    with torch.inference_mode():
        xr.testing.assert_equal(rr.what_if(model, DATA, {"a": 2.0}).effect, expected.effect)


def test_a_rollout_that_runs_ahead_as_on_a_gpu_resumes_exactly(monkeypatch, tmp_path):
    class Stopper:
        chunks = 0

        def __call__(self, arms):
            self.chunks += 1
            if self.chunks == 3:
                raise KeyboardInterrupt

        def state(self):
            return None

        def restore(self, state):
            assert state is None

    expected = rr.what_if(relaxation(), DATA, {"a": 2.0}, start=2)
    monkeypatch.setattr(rollout, "overlapped", overlap.one_ahead)
    options = {
        "start": 2,
        "chunk": 2,
        "out": tmp_path / "a.nc",
        "restart_seconds": 0,
        "observers": [Stopper()],
    }
    with pytest.raises(KeyboardInterrupt):
        rr.what_if(relaxation(), DATA, {"a": 2.0}, **options)
    assert (rr.what_if(relaxation(), DATA, {"a": 2.0}, **options).effect["x"] == expected.effect["x"]).all()


def test_what_was_queued_before_an_error_is_still_handed_over():
    def results():
        yield from (1, 2)
        raise OSError

    taken = []
    with pytest.raises(OSError):
        for result in overlap.one_ahead(results(), torch.device("cpu")):
            taken.append(result)
    assert taken == [1, 2]


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.SiLU, nn.GELU])
def test_a_wide_perceptron_on_many_rows_is_the_same_function(activation):
    net = nn.Sequential(nn.Linear(64, 64), activation(), nn.Linear(64, 64))
    x = torch.randn(64, 1024).T
    with torch.no_grad():
        torch.testing.assert_close(with_lean_perceptrons(net)(x), net(x))

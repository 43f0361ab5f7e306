"""The method's own guarantees, over every shape of problem."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import linear_emulator, relaxation, relaxation_data, same_weights, weights

import sci_reroute as rr

grids = st.lists(st.integers(1, 4), max_size=3).map(tuple)
entries = st.sampled_from(["output", "input"])
seeds = st.integers(0, 2**16)


class Pointwise(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))

    def forward(self, x):
        self.seen = x
        return self.layers(x.movedim(1, -1)).movedim(-1, 1)


def problem(grid, history, seed):
    torch.manual_seed(seed)
    emulator = rr.Emulator.from_channels(
        Pointwise(3 * history, 2), ["u", "c", "s"], ["u", "flux"], history=history
    )
    shapes = {"u": grid, "c": grid, "s": (1,) * len(grid)}
    return emulator, {
        key: torch.rand(5, *shapes[name]) + 1 for name in shapes for key in emulator.lags_of(name)
    }


def state_dependent(fields, reference):
    change = fields["s"] - reference["s"]
    return {"u": change * fields["u"] ** 2, "flux": 2 * change}


@given(grids, entries, st.integers(1, 3), seeds, st.floats(0.5, 3))
def test_at_the_reference_a_fresh_model_equals_its_backbone(grid, entry, history, seed, reference):
    emulator, fields = problem(grid, history, seed)
    fields |= dict.fromkeys(emulator.lags_of("s"), torch.full_like(fields["s"], reference))
    outputs = rr.ReRouted(emulator, {"s": reference}, state_dependent, entry)(fields)
    assert same_weights(outputs, emulator(fields))


@given(grids, entries, st.integers(1, 3), seeds)
def test_the_actual_driver_never_reaches_the_backbone(grid, entry, history, seed):
    emulator, fields = problem(grid, history, seed)
    model = rr.ReRouted(emulator, {"s": 0.25}, state_dependent, entry)
    model(fields)
    assert (model.backbone.module.net.seen[:, 2::3] == 0.25).all()


@given(grids, seeds)
def test_each_entry_follows_its_formula(grid, seed):
    emulator, fields = problem(grid, 1, seed)
    pinned = fields | {"s": torch.full_like(fields["s"], 0.25)}
    added = state_dependent(fields, pinned)
    after = rr.ReRouted(emulator, {"s": 0.25}, state_dependent, "output")(fields)
    before = rr.ReRouted(emulator, {"s": 0.25}, state_dependent, "input")(fields)
    perturbed = emulator(pinned | {"u": fields["u"] + added["u"]})
    torch.testing.assert_close(after, {name: value + added[name] for name, value in emulator(pinned).items()})
    torch.testing.assert_close(before, {"u": perturbed["u"], "flux": perturbed["flux"] + added["flux"]})


def test_input_entry_may_change_another_driver():
    model = rr.ReRouted(relaxation(), {"a": 0.0}, rr.Linear("a", {"b": 0.5}), entry="input")
    assert rr.evaluate(model, relaxation_data())["x"].max() < 1e-12


def test_the_users_weights_are_untouched():
    emulator = linear_emulator()
    original = weights(emulator)
    model = rr.ReRouted(emulator, {"a": 0.5}, rr.Linear("a", {"x": 1.0}))
    rr.finetune(model, relaxation_data(), updates=10)
    assert same_weights(weights(emulator), original)
    assert not same_weights(weights(model.backbone), original)
    assert emulator.record == {} and emulator.training


def test_gains_scale_each_drivers_term():
    model = rr.ReRouted(
        relaxation(), {"a": 0, "b": 0}, rr.Linear("a", {"x": 4.0}) + rr.Linear("b", {"x": 1.0})
    )
    model.gains.update(a=0.25, b=2.0)
    assert rr.evaluate(model, relaxation_data(scatter=0.3))["x"].max() < 1e-12


def test_a_reference_may_vary_in_space():
    emulator, fields = problem((3, 4), 1, 0)
    reference = np.arange(3.0)[:, None]
    model = rr.ReRouted(emulator, {"c": reference}, rr.Linear("c", {"u": 1.0}))
    pinned = torch.tensor(reference).float().expand(5, 3, 4)
    torch.testing.assert_close(
        model(fields)["u"], emulator(fields | {"c": pinned})["u"] + fields["c"] - pinned
    )


@given(st.floats(1, 8), st.floats(1, 8))
def test_built_in_pathways_follow_their_formulas(actual, pinned):
    fields, reference = (
        {"s": torch.full((2, 1, 1), value, dtype=torch.float64)} for value in (actual, pinned)
    )
    by_row = np.array([[1.0], [2.0], [3.0]])
    knots, curve = [8, 1, 2, 5], np.array([0.0, 3.0, -1.0, 4.0])

    def interpolate(value):
        return np.interp(value, np.sort(knots), curve[np.argsort(knots)])

    log = np.log(actual / pinned)
    for pathway, expected in [
        (rr.Linear("s", {"u": by_row}), by_row * (actual - pinned)),
        (rr.LogRatio("s", {"u": by_row}, quadratic={"u": 0.5}), by_row * log + 0.5 * log**2),
        (
            rr.Table("s", knots, {"u": curve[:, None, None] * by_row}),
            by_row * (interpolate(actual) - interpolate(pinned)),
        ),
    ]:
        np.testing.assert_allclose(pathway(fields, reference)["u"], [expected] * 2, atol=1e-12)


def test_from_channels_normalises_and_survives_a_constant_driver():
    net = nn.Linear(2, 2, bias=False)
    net.weight.data = torch.tensor([[1.0, 1.0], [0.0, 1.0]])
    statistics = {"mean": {"x": 10, "s": 4, "y": 100}, "std": {"x": 2, "s": 0, "y": 5}}
    fields = {"x": torch.tensor([14.0]), "s": torch.tensor([5.0])}
    for options, x in [
        ({}, 16),
        ({"residual": True}, 20),
        ({"residual": True, "change_std": {"x": 0.5}}, 15.5),
    ]:
        outputs = rr.Emulator.from_channels(net, ["x", "s"], ["x", "y"], **statistics, **options)(fields)
        assert (outputs["x"].item(), outputs["y"].item()) == (x, 105)


def test_auto_reference_must_be_chosen_before_use():
    model = rr.ReRouted(linear_emulator(), {"a": "auto"}, rr.Linear("a", {"x": 1.0}))
    with pytest.raises(rr.ReRouteError, match="finetune"):
        rr.what_if(model, relaxation_data(), {"a": 1})
    rr.finetune(model, relaxation_data(), updates=1)
    assert model.reference == {"a": pytest.approx(0.5)}

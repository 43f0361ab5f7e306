"""Lags, delays, scaling, bounds and ranges, against their analytic results."""

import numpy as np
import pytest
import scipy.signal
import torch
import xarray as xr
from torch import nn
from toys import KEEP, linear_emulator, relaxation, relaxation_data

import sci_reroute as rr

BOTH = ("trajectory", "time")
SERIES = xr.Dataset(
    {name: (BOTH, np.random.default_rng(seed).normal(size=(3, 40))) for seed, name in enumerate("PT")}
)


def test_an_input_pathway_enters_at_every_lag():
    net = nn.Linear(16, 1, bias=False)
    net.weight.data[:] = torch.tensor([1.0, -0.5]).repeat(8) / 8
    emulator = rr.Emulator.from_channels(net, ["P", "T"], ["Q"], history=8)
    model = rr.ReRouted(emulator, {"T": 0.0}, rr.Linear("T", {"P": -0.5}), entry="input")
    answer = rr.what_if(model, SERIES, {"T": lambda T: T + 1})
    np.testing.assert_allclose(
        answer.factual["Q"], (SERIES.P - SERIES["T"] / 2).rolling(time=8).mean()[:, 7:], atol=1e-6
    )
    np.testing.assert_allclose(answer.effect["Q"][:, 7:], -0.5, atol=1e-6)


def lagged_by(steps):
    return lambda x: np.stack([np.interp(np.arange(40) - steps, np.arange(40), run) for run in x])


def smoothed_by(steps):
    kept = np.exp(-1 / steps)
    return lambda x: x[:, :1] + scipy.signal.lfilter([1 - kept], [1, -kept], x - x[:, :1])


FILTERED = {
    "delay(T - T_ref, 3)": lagged_by(3),
    "delay(T, n) - T_ref": lagged_by(1.5),
    "smooth(excess, 2)": smoothed_by(2),
    "smooth(delay(excess, 2), n)": lambda x: smoothed_by(1.5)(lagged_by(2)(x)),
}


@pytest.mark.parametrize(("history", "entry"), [(1, "output"), (3, "input")])
@pytest.mark.parametrize("formula", FILTERED)
def test_delay_and_smooth_filter_the_driver(formula, history, entry):
    oldest = f"P[t-{history - 1}]" if history > 1 else "P"
    emulator = rr.Emulator(lambda fields: {"Q": fields[oldest]}, ["P", "T"], ["Q"], history=history)
    where = {"n": rr.Between(1, 2), "excess": "T - T_ref"}
    model = rr.ReRouted(
        emulator, {"T": 0.0}, rr.Formula({"P" if entry == "input" else "Q": formula}, where), entry
    )
    expected = SERIES.P.values + FILTERED[formula](SERIES["T"].values)
    np.testing.assert_allclose(
        rr.what_if(model, SERIES, chunk=7).factual["Q"], expected[:, : 41 - history], atol=1e-3
    )


def test_training_windows_know_the_past_that_a_delay_reads(tmp_path):
    data = SERIES.assign(Q=2 * SERIES.P + lagged_by(4)(SERIES["T"].values))
    model = rr.ReRouted(
        rr.new_emulator(data, ["P", "T"], ["Q"]), {"T": 0.0}, rr.Formula({"Q": "delay(T - T_ref, 4)"})
    )
    rr.finetune(model, data, updates=200, out=tmp_path)
    assert rr.evaluate(model, data)["Q"].mean() < 0.05
    effect = rr.what_if(rr.load(tmp_path), data, {"T": lambda T: T + 1}).effect["Q"]
    np.testing.assert_allclose(effect, np.broadcast_to(np.arange(40) >= 4, (3, 40)), atol=0.02)


def test_a_python_pathway_sees_the_history():
    def late(fields, reference):
        return {"Q": fields["T[t-1]"] - reference["T"]}

    emulator = rr.Emulator(lambda fields: {"Q": fields["P"]}, ["P", "T"], ["Q"], history=2)
    found = rr.what_if(rr.ReRouted(emulator, {"T": 0.0}, late), SERIES).factual["Q"]
    np.testing.assert_allclose(found, SERIES.P.values[:, 1:] + SERIES["T"].values[:, :-1])


def test_a_scaling_pathway_multiplies_the_change_of_a_state_and_the_whole_of_a_diagnostic():
    data = relaxation_data(3, 1)
    pathway = rr.Formula(dict.fromkeys("xy", "a / a_ref - 1"))
    found = rr.what_if(
        rr.ReRouted(relaxation(), {"a": 2.0}, pathway, "scale"), data, {"a": 6.0}
    ).counterfactual
    x = data.x[:, 0].values
    np.testing.assert_allclose(found["x"][:, 1], x + 3 * ((KEEP - 1) * x + 2 + 2 * data.b.values))
    np.testing.assert_allclose(found["y"][:, 1], 9 * x)


def test_bounds_hold_after_the_pathway_and_are_saved(tmp_path):
    data = relaxation_data(6, 8)
    emulator = rr.new_emulator(data, ["x", "a", "b"], ["x"], bounds={"x": (0, None)})
    rr.save(rr.ReRouted(emulator, {"a": 0.0}, rr.Linear("a", {"x": 1.0})), tmp_path)
    assert (rr.what_if(rr.load(tmp_path), data, {"a": -100.0}).counterfactual["x"][:, 1:] == 0).all()


def test_a_range_starts_at_its_middle_and_is_saved(tmp_path):
    pathway = rr.Formula({"x": "k * (a - a_ref)"}, {"k": rr.Between(1, 3)})
    model = rr.ReRouted(linear_emulator(), {"a": 0.0}, pathway)
    assert model.pathway.coefficients()["k"] == 2
    model.pathway.quantiles[0].data.fill_(1)
    rr.save(model, tmp_path)
    assert rr.load(tmp_path, linear_emulator()).pathway.coefficients()["k"].item() == pytest.approx(
        2.6827, abs=1e-4
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rr.Between(3, 1), "the lower first"),
        (lambda: rr.Formula({"x": "delay(a - a_ref, b)"}), "number of steps"),
        (lambda: rr.Formula({"x": "smooth(a - a_ref, 1e6)"}), "at most 10,000 steps"),
        (lambda: linear_emulator(bounds={"x": (1, 0)}), "low, high"),
        (lambda: linear_emulator(bounds={"a": (0, 1)}), "one of the outputs"),
        (
            lambda: rr.what_if(
                rr.ReRouted(relaxation(), {"a": 0.0}, rr.Formula({"x": "k * (a - a_ref)"}, {"k": [1, 2]})),
                relaxation_data(2),
            ),
            "Between",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(rr.ReRouteError, match=message):
        make()

"""Every part of the step, on a rod with a conserved total and a prescribed end."""

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn

import sci_reroute as rr

CELLS = 5


class Leaky(nn.Module):
    """Smooths the rod, and wrongly loses a share of its heat, which the constraint must put back."""

    def __init__(self, keep=0.8):
        super().__init__()
        self.keep = nn.Parameter(torch.tensor(keep, dtype=torch.float64))

    def forward(self, fields):
        heat = fields["heat"]
        smooth = (heat + heat.roll(1, 1)) / 2
        return {
            "heat": self.keep * smooth + fields["sun"] + fields["gas"],
            "absorbed": fields["sun"] + fields["gas"],
        }


def conserve(predicted, before, prescribed, carry):
    """The last cell is prescribed. The others hold what they began with, plus all that they absorbed."""
    total = carry.get("total", before["heat"][:, :-1].sum(1, keepdim=True))
    carry["total"] = total + (CELLS - 1) * predicted["absorbed"]
    inside = predicted["heat"][:, :-1]
    inside = inside + (carry["total"] - inside.sum(1, keepdim=True)) / (CELLS - 1)
    return {"heat": torch.cat([inside, prescribed["heat"][:, -1:]], dim=1)}


def rod(keep=0.8, constrain=conserve):
    step = {"next_step": ["sun"], "prescribed": ["heat"], "constrain": constrain}
    return rr.Emulator(Leaky(keep), ["heat", "sun", "gas"], ["heat", "absorbed"], **step)


@pytest.fixture
def data():
    heat = np.full((2, 9, CELLS), np.nan)
    heat[:, 0] = np.random.default_rng(0).random((2, CELLS))
    heat[:, 1:, -1] = np.arange(1, 9)
    return xr.Dataset(
        {
            "heat": (("trajectory", "time", "x"), heat),
            "sun": ("time", 0.1 * np.arange(9)),
            "gas": ("trajectory", [0, 1.0]),
        }
    )


def inside(results):
    return results["heat"].isel(x=slice(-1)).sum("x")


def test_the_total_is_conserved_and_the_end_follows_the_data_at_the_next_time(data):
    factual = rr.what_if(rod(), data, chunk=3, batch_size=1).factual
    absorbed = (data.gas + data.sun)[:, 1:]
    np.testing.assert_allclose(factual["absorbed"][:, 1:], absorbed)
    np.testing.assert_allclose(inside(factual).diff("time"), (CELLS - 1) * absorbed)
    np.testing.assert_array_equal(factual["heat"][..., -1], data["heat"][..., -1])
    assert factual["absorbed"].dims == ("trajectory", "time")


@pytest.mark.parametrize("entry", ["output", "input"])
def test_the_pathway_adds_before_the_constraint_which_sees_the_unperturbed_state(data, entry):
    """Heat alone is cancelled by the constraint. With its flux it counts once, not twice."""
    for coefficients, warming in [({"heat": 1.0}, 0), ({"heat": 1.0, "absorbed": 1.0}, 1)]:
        model = rr.ReRouted(rod(), {"gas": 0.0}, rr.Linear("gas", coefficients), entry)
        effect = rr.what_if(model, data, {"gas": lambda gas: gas + 1}).effect
        np.testing.assert_allclose(inside(effect), [warming * (CELLS - 1) * np.arange(9)] * 2, atol=1e-12)
        assert (effect["heat"][..., -1] == 0).all()


def test_a_driver_read_at_the_next_time_can_be_rerouted_and_follows_a_scenario(data):
    model = rr.ReRouted(rod(), {"sun": 0.0}, rr.Linear("sun", {"heat": 1.0, "absorbed": 1.0}))
    answer = rr.what_if(
        model, data, {"sun": xr.DataArray(np.arange(1.0, 9), coords={"time": np.arange(1, 9)})}
    )
    np.testing.assert_allclose(answer.counterfactual["absorbed"][0, 1:], np.arange(1, 9))
    np.testing.assert_allclose(answer.factual["absorbed"][0, 1:], data.sun[1:])


def test_an_intervention_can_move_the_boundary_but_not_the_starting_state(data):
    effect = rr.what_if(rod(), data, {"heat": lambda heat: heat + 4}).effect["heat"]
    assert (effect[:, 0] == 0).all() and (effect[:, 1:, -1] == 4).all()


def test_training_goes_through_the_same_step(data):
    truth = rr.what_if(rod(keep=0.5), data).factual.merge(data[["sun", "gas"]])
    model = rod(keep=0.8)
    rr.finetune(model, truth, horizon=3, updates=60, lr=0.05, batch_size=4)
    assert model.module.keep.item() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["run.zarr", "run.nc"])
def test_a_resume_restores_the_carry_and_the_running_mean(data, tmp_path, name):
    calls = []

    def interrupted(predicted, before, prescribed, carry):
        calls.append("total" in carry)
        if sum(calls) == 5 and calls[-1]:
            raise KeyboardInterrupt
        # Had the carry been lost, this leak would make the total differ.
        return conserve(predicted, {"heat": before["heat"] / 2}, prescribed, carry)

    options = {"do": {"gas": 2.0}, "mean": 3, "chunk": 2, "restart_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        rr.what_if(rod(constrain=interrupted), data, out=tmp_path / name, **options)
    assert rr.open_answer(tmp_path / name).effect.sizes["time"] == 1
    with pytest.raises(rr.ReRouteError, match="run that differs in its weights"):
        rr.what_if(rod(0.7, interrupted), data, out=tmp_path / name, **options)
    calls[:] = [True] * 10
    resumed = rr.what_if(rod(constrain=interrupted), data, out=tmp_path / name, **options)
    assert sum(calls) == 10 + 4
    unbroken = rr.what_if(rod(constrain=interrupted), data, **options)
    xr.testing.assert_identical(resumed.counterfactual.compute(), unbroken.counterfactual)
    assert [path.name for path in tmp_path.iterdir()] == [name]

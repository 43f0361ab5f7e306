"""Noise belongs to the seed, trajectory, member and step, and to nothing else."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import KEEP, linear_emulator, relax, relaxation, relaxation_data

import sci_reroute as rr

NOISES = {
    "randn_like": torch.randn_like,
    "two draws": lambda x: torch.randn(len(x), dtype=x.dtype) + torch.rand(size=(len(x), 3)).sum(1),
    "distribution": lambda x: torch.distributions.Normal(0 * x, 1).rsample(),
    "dropout": lambda x: nn.functional.dropout(torch.ones_like(x), training=True),
    "batch axis second": lambda x: torch.randn(2, len(x)).sum(0),
}
DATA = relaxation_data(trajectories=3, steps=5).assign_coords(trajectory=["p", "q", "r"])


@given(st.sampled_from([None, *NOISES.values()]), st.integers(0, 2**40))
def test_a_null_intervention_has_exactly_zero_effect(noise, seed):
    effect = rr.what_if(relaxation(noise), DATA, {"a": lambda a: a}, members=noise and 2, seed=seed).effect
    assert (effect["x"] == 0).all()


def test_the_null_point_of_a_sweep_has_exactly_zero_effect_in_a_network():
    sweep = xr.DataArray([1.0, 0.0, 2.0], dims="shift")
    effect = rr.what_if(linear_emulator(), DATA, {"a": lambda a: a + sweep}, batch_size=5).effect["x"]
    assert (effect[1] == 0).all() and (effect[0, :, 1:] != 0).all()


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_both_arms_share_their_noise(noise):
    answer = rr.what_if(relaxation(noise), DATA, {"a": 2.0}, members=4)
    np.testing.assert_allclose(answer.effect["x"], [relax(np.zeros(3), 2 - DATA.a, 0, 5)] * 4, atol=1e-12)
    assert (answer.factual["x"][..., -1].std("member") > 0).all()


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_noise_ignores_batch_chunk_and_company(noise):
    def run(data=DATA, **options):
        return rr.what_if(relaxation(noise), data, **{"members": 4} | options).factual["x"]

    state = torch.get_rng_state()
    expected = run()
    xr.testing.assert_identical(run(chunk=2, batch_size=5), expected)
    xr.testing.assert_identical(run(batch_size=1), expected)
    xr.testing.assert_identical(run(DATA.isel(trajectory=[2]), members=[3]), expected[[3], [2]])
    assert not run(seed=1).equals(expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_draws_are_independent_across_steps_members_and_trajectories():
    data = relaxation_data(trajectories=20, steps=20)
    x = rr.what_if(relaxation(torch.randn_like), data, members=20).factual["x"].values
    draws = x[..., 1:] - KEEP * x[..., :-1] - 3 * data.a.values[:, None]
    assert draws.std() == pytest.approx(1, abs=0.03)
    for axis in range(3):
        assert abs(np.mean(draws * np.roll(draws, 1, axis))) < 0.04


def test_noise_that_cannot_be_seeded_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(rr.ReRouteError, match="two answers for the same inputs"):
        rr.what_if(relaxation(lambda x: torch.from_numpy(rng.random(len(x)))), DATA, {"a": 1.0})


def test_training_keeps_the_spread_of_a_stochastic_emulator():
    class Walk(nn.Module):
        def __init__(self):
            super().__init__()
            self.spread = nn.Parameter(torch.tensor(1.5))

        def forward(self, fields):
            return {"x": fields["x"] + self.spread * torch.randn_like(fields["x"])}

    steps = 0.5 * np.random.default_rng(0).standard_normal((200, 50))
    model = rr.Emulator(Walk(), ["x"], ["x"])
    rr.finetune(model, xr.Dataset({"x": (("trajectory", "time"), steps.cumsum(1))}), updates=80, lr=0.05)
    assert model.module.spread.item() == pytest.approx(0.5, abs=0.1)

"""Jitter, noise and holding, and the optimiser and loss that fme's trainer is given."""

import math

import numpy as np
import pytest
import torch
from ace.families import CO2
from fme.core.normalizer import StandardNormalizer

import sci_reroute as rr
from sci_reroute.ace.disturbances import Jitter, Noise, Shift, shift_of
from sci_reroute.ace.holding import SHARE, Hold
from sci_reroute.ace.optimizing import WeightedLossConfig
from sci_reroute.engine.soap import Soap

TOP, SECOND, THIRD = (f"air_temperature_{layer}" for layer in range(3))


def test_a_shift_fades_at_the_rate_that_balances_the_pathway(models):
    backbone = models["era5"]
    model = rr.ReRouted(backbone, {CO2: 4e-4}, rr.LogRatio(CO2, {TOP: -0.2, SECOND: 0.05}))

    def equilibrium(ratio):
        values = {CO2: 4e-4 * ratio, TOP: 220 - 80 * 0.2 * math.log(ratio), SECOND: 210 - math.log(ratio)}
        return {name: torch.full((2, 8, 16), values.get(name, 1.0)) for name in model.inputs}

    windows = [equilibrium(ratio) for ratio in (1, 2, 4)]
    shifts = Jitter.of(model, windows).shifts
    assert list(shifts) == [TOP, SECOND]
    assert shifts[TOP].kept == pytest.approx(1 - 1 / 80)
    usual = pytest.approx(1 - 0.25 / 30)
    assert shifts[SECOND].kept == usual  # It cools where the pathway heats.
    assert [shift.kept for shift in Jitter.of(backbone, windows).shifts.values()] == [usual, usual]


def test_half_of_the_windows_are_shifted_and_only_aloft():
    jitter, random = Jitter({TOP: Shift(10, 0.5)}), np.random.default_rng(0)
    window = {name: torch.zeros(3, 2, 2) for name in (TOP, THIRD, "ULWRFtoa")}
    shifted = [each for _ in range(2000) if (each := jitter(window, random))[TOP].any()]
    assert 900 < len(shifted) < 1100
    assert np.std([each[TOP][0, 0, 0] for each in shifted]) == pytest.approx(10, rel=0.2)
    first = shifted[0]
    assert (first[TOP] / first[TOP][0, 0, 0]).mean((1, 2)).tolist() == pytest.approx([1, 0.5, 0.25])
    assert first["ULWRFtoa"].isnan().all(2).all(1).tolist() == [False, True, True]
    assert not first[THIRD].any() and not any(values.any() for values in window.values())


def test_noise_is_on_the_first_state_alone_and_scales_with_its_changes(models):
    model = models["era5"]
    window = {name: torch.zeros(3, 50, 50) for name in [*model.inputs, *model.outputs]}
    noisy = Noise.of(model, 4)(window, np.random.default_rng(0))
    assert {name for name, values in noisy.items() if values.any()} == set(model.state)
    change = model.config.normalization.loss.stds[TOP]
    assert noisy[TOP][0].std() == pytest.approx(4 * change / math.sqrt(12), rel=0.05)
    assert not noisy[TOP][1:].any() and not window[TOP].any()


def test_held_targets_lie_between_the_data_and_the_former_forecast_and_keep_their_shift(
    models, pathway, data
):
    backbone, short = models["era5"], data.isel(time=slice(3))
    forecast = rr.what_if(
        backbone, rr.ace.rollout_data(backbone, short), precision=None, progress=False
    ).factual
    names = {*backbone.inputs, *backbone.outputs}
    window = {name: torch.tensor(short[name].broadcast_like(short[TOP]).values).float() for name in names}
    shifted = Jitter({TOP: Shift(10, 0.5)})(window, np.random.default_rng(0))
    assert shifted[shift_of(TOP)].any()

    hold = Hold.of(rr.ace.reroute(backbone, pathway), torch.device("cpu"), None)
    held = hold({name: values[None] for name, values in shifted.items()})
    for name in (TOP, THIRD, "PRATEsfc"):
        towards = torch.tensor(forecast[name].squeeze().values[1:]) - window[name][1:]
        torch.testing.assert_close(held[name][0, 1:], shifted[name][1:] + SHARE * towards)
        assert torch.equal(held[name][0, 0], shifted[name][0]) and towards.any()
    assert held["ULWRFtoa"][0, 1:].isnan().all()


def test_the_zonal_weight_adds_the_zonal_means_squared_error():
    normalizer = StandardNormalizer({"x": torch.tensor(0.0)}, {"x": torch.tensor(1.0)})
    loss = WeightedLossConfig(type="MSE", zonal_weight=10).build(None, ["x"], normalizer)
    error = torch.randn(2, 1, 4, 6, generator=torch.Generator().manual_seed(0))
    found = loss({"x": error}, {"x": torch.zeros_like(error)}, step=0).total()
    torch.testing.assert_close(found, error.square().mean() + 10 * error.mean(-1).square().mean())


def test_soap_resumes_exactly():
    def train(weight, optimizer, updates):
        for _ in range(updates):
            weight.grad = (weight.detach() - 1) @ torch.arange(16.0).view(4, 4)
            optimizer.step()

    first = torch.nn.Parameter(torch.eye(4))
    optimizer = Soap([first], lr=0.01)
    train(first, optimizer, 12)
    second = torch.nn.Parameter(first.detach().clone())
    resumed = Soap([second], lr=1.0)
    resumed.load_state_dict(optimizer.state_dict())
    train(first, optimizer, 12)
    train(second, resumed, 12)
    assert torch.equal(first, second) and not torch.equal(first, torch.eye(4))

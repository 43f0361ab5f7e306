"""The CPU's Numba kernels against neuraloperator's FNO, and the jobs that use them."""

import copy
import logging
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from fnos import all_close, assert_same, derivatives, distance, make
from hypothesis import given
from hypothesis import strategies as st
from neuralop.models import FNO
from toys import same_weights, weights

import sci_reroute as rr
from sci_reroute.bench.speed.loops import pathway, waves
from sci_reroute.engine.training import Trainer
from sci_reroute.fast import (
    CompiledWhenItPays,
    Job,
    accelerate,
    has_own_kernels,
    shared_weights,
    with_fused_kernels,
)
from sci_reroute.fast.cpu.filtering import Filter
from sci_reroute.fast.cpu.perceptron import Perceptron
from sci_reroute.fast.spectral import plane

CPU = torch.device("cpu")
DATA = waves(4, (8, 10), seed=0)
SWEEP = {"D": lambda D: D * xr.DataArray([1.0, 2.0], dims="factor")}


def fused(net):
    return with_fused_kernels(accelerate(net), Job(CPU, 1, 1, training=True))


def rerouted():
    torch.manual_seed(0)
    net = FNO((4, 4), 3, 1, hidden_channels=6, n_layers=2)
    return rr.ReRouted(rr.Emulator.from_channels(net, ["u", "c", "D"], ["u"]), {"D": 0.002}, pathway)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, forward = [], Perceptron.forward
    monkeypatch.setattr(Perceptron, "forward", lambda *given: calls.append(1) or forward(*given))
    return calls


@pytest.mark.parametrize(
    ("modes", "grid", "options"),
    [
        ((16, 16), (32, 32), {"positional_embedding": None}),
        ((6, 40), (70, 64), {}),
        ((8,), (300,), {}),
        ((4, 5, 6), (7, 6, 5), {}),
        ((5, 7), (9, 11), {"use_channel_mlp": False}),
        ((4, 4), (1, 6), {"lifting_channel_ratio": 0}),
        ((4, 4), (8, 8), {"max_n_modes": (7, 6)}),
        ((6, 6), (10, 12), {"domain_padding": 0.25}),
    ],
)
def test_outputs_and_gradients_agree_with_no_gelu_from_torch(modes, grid, options, threads):
    threads(3)
    net = make(modes, **options)
    fast, x = fused(net), torch.randn(2, 3, *grid)
    assert_same(net, fast, x)
    with torch.profiler.profile() as profile:
        fast(x).sum().backward()
    names = {event.name for event in profile.events()}
    assert "PerceptronBackward" in names and not any("gelu" in name for name in names)


@given(*[st.integers(1, most) for most in (3, 70, 70, 12, 12, 9, 4)], st.booleans())
def test_any_sizes_agree(batch, height, width, rows, columns, channels, threads, mlp):
    torch.manual_seed(0)
    net, before = (
        FNO((rows, columns), 1, 3, hidden_channels=channels + 1, n_layers=2, use_channel_mlp=mlp),
        torch.get_num_threads(),
    )
    try:
        torch.set_num_threads(threads)
        x = torch.randn(batch, 1, height, width, requires_grad=True)
        results = []
        for module in (fused(net), net):
            y = module(x)
            gradients = torch.autograd.grad(y.square().sum(), [x, *net.parameters()])
            results.append((y, torch.cat([each.flatten().cfloat() for each in gradients])))
    finally:
        torch.set_num_threads(before)
    assert all_close(*results)


@pytest.mark.parametrize(
    "options",
    [
        {"non_linearity": F.silu},
        {"fno_skip": "soft-gating"},
        {"channel_mlp_skip": "linear"},
        {"channel_mlp_skip": None},
        {"channel_mlp_dropout": 0.3},
        {"norm": "group_norm"},
    ],
)
def test_other_forms_are_left_to_torch_and_keep_their_meaning(options):
    net = make(**options)
    assert has_own_kernels(accelerate(make()), CPU) and not has_own_kernels(accelerate(net), CPU)
    assert_same(net, fused(net), torch.randn(2, 3, 8, 8))


def test_calls_that_the_kernels_do_not_take():
    net = make()
    fast, x = fused(net), torch.randn(2, 3, 8, 8)
    assert_same(net, fast, x, output_shape=(12, 10))
    assert_same(net, fast, x.mT.detach())
    with pytest.raises(RuntimeError, match="to have 5 channels, but got 6"):
        fast(torch.randn(1, 4, 8, 8))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_tangents_second_derivatives_and_vmap():
    net = make()
    fast, (x, direction) = fused(net), torch.randn(2, 2, 3, 8, 8)
    assert all_close(derivatives(fast, x, direction), derivatives(net, x, direction))
    assert distance(torch.vmap(fast)(x[:, None])[:, 0], net(x)) < 1e-5


def test_a_sample_gets_the_same_digits_in_any_batch_and_on_any_threads(threads):
    fast, x = fused(make()), torch.randn(5, 3, 19, 21)
    x[1:4] = torch.nan
    with torch.no_grad():
        alone = fast(x[4:])
        threads(4)
        together = fast(x)
    assert torch.equal(together[4:], alone) and together[1:4].isnan().all() and together[0].isfinite().all()


def test_sizes_that_do_not_fit_are_refused_before_any_kernel_runs():
    layers, x = np.array([(3, 2, 1)]), torch.zeros(1, 3, 4)
    for given_weights, field, addend in [(8, x[:, :2], None), (7, x, None), (11, x, None), (8, x, x)]:
        with pytest.raises(ValueError, match="do not suit"):
            Perceptron.apply(layers, torch.zeros(given_weights), field, addend)
    for channels, grid in [(2, (4, 4)), (3, (4, 5))]:
        with pytest.raises(ValueError, match="do not suit"):
            Filter.apply(plane((4, 4), (2, 2), x), torch.zeros(3, 3, 2, 32), torch.zeros(1, channels, *grid))


@pytest.mark.parametrize("faster", [accelerate, fused])
def test_steps_that_share_their_weights_have_the_same_gradients_and_see_a_change(faster):
    torch.manual_seed(0)
    net, x = FNO((4, 4), 2, 2, hidden_channels=4, n_layers=1), torch.randn(2, 2, 8, 8)
    fast = faster(net)
    with shared_weights():
        for _ in range(2):
            found, expected = (
                torch.autograd.grad(f(f(x)).square().sum(), net.parameters()) for f in (fast, net)
            )
            assert all_close(found, expected)
            with torch.no_grad():
                for parameter in net.parameters():
                    parameter.mul_(1.5)


def test_only_a_long_job_uses_the_kernels(kernel_calls):
    net, x = accelerate(make()), torch.randn(2, 3, 8, 8)
    CompiledWhenItPays(net, calls=100)(x)
    rr.what_if(rerouted(), DATA, SWEEP)
    assert not kernel_calls
    assert distance(CompiledWhenItPays(net, calls=10**6)(x), net(x)) < 1e-5
    assert kernel_calls


def test_a_what_if_agrees_and_no_change_has_no_effect(kernel_calls):
    found = rr.what_if(rerouted(), DATA, SWEEP, start=2, compile=True, batch_size=5)
    assert kernel_calls and (found.effect["u"][0] == 0).all()
    expected = rr.what_if(rerouted(), DATA, SWEEP, start=2, precision=None)
    xr.testing.assert_allclose(found.counterfactual, expected.counterfactual, atol=1e-6)


def test_training_agrees_and_resumes_exactly(kernel_calls, threads, tmp_path, monkeypatch):
    threads(2)
    plain = rerouted()
    unbroken, resumed = copy.deepcopy(plain), copy.deepcopy(plain)
    options = {"horizon": 2, "updates": 6, "batch_size": 4, "optimizer": "adam"}
    expected = rr.finetune(plain, DATA, precision=None, **options)
    found = rr.finetune(unbroken, DATA, compile=True, **options)
    assert kernel_calls
    np.testing.assert_allclose(found["validation_loss"], expected["validation_loss"], rtol=1e-4)
    update = Trainer._update
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Trainer, "_update", lambda self, lr: sys.exit() if self.done == 4 else update(self, lr))
        rr.finetune(resumed, DATA, compile=True, out=tmp_path, **options)
    rr.finetune(resumed, DATA, compile=True, out=tmp_path, **options)
    assert same_weights(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("fault", ["no Numba", "a wrong result"])
def test_a_job_goes_on_if_the_kernels_fail(fault, monkeypatch, caplog):
    if fault == "no Numba":
        monkeypatch.setitem(sys.modules, "sci_reroute.fast.cpu.fno", None)
    else:
        forward = Perceptron.forward
        monkeypatch.setattr(Perceptron, "forward", lambda *given: 1.01 * forward(*given))
    with caplog.at_level(logging.INFO, "sci_reroute"):
        found = rr.what_if(rerouted(), DATA, SWEEP, compile=True)
    assert "Going on without" in caplog.text
    xr.testing.assert_equal(found.effect, rr.what_if(rerouted(), DATA, SWEEP).effect)

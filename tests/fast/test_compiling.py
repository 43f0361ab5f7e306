"""What is compiled and when, and that a job's guarantees survive it. Nothing here runs a C++ compiler."""

import logging

import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from neuralop.models import FNO
from torch import nn
from torch.utils._pytree import tree_map_only
from toys import linear_emulator, relaxation, relaxation_data, same_weights, weights

import sci_reroute as rr
from sci_reroute.fast import Job, accelerate, compile_networks, estimate, fixed_weights
from sci_reroute.fast.gelu import RationalGelu

DATA = relaxation_data(trajectories=5, steps=12)
SWEEP = {"a": lambda a: a + xr.DataArray([1.0, 0.0], dims="shift")}
CPU = torch.device("cpu")


class Compiler:
    """Stands for one whose results differ in the last digits. With it, ten steps are a long job."""

    def __init__(self):
        self.graphs, self.calls, self.error, self.stop_at = 0, 0, 3e-7, None

    def __call__(self, function, **options):
        self.graphs += 1

        def compiled(*arguments):
            self.calls += 1
            if self.calls == self.stop_at:
                raise KeyboardInterrupt
            return tree_map_only(torch.Tensor, lambda x: x * (1 + self.error), function(*arguments))

        return compiled


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setattr(estimate, "SAVINGS", {"cpu": estimate._Savings(0, 0, call=-1)})
    monkeypatch.setattr(estimate, "WAIT_SECONDS", 9.5)
    monkeypatch.setattr(estimate, "WAIT_SECONDS_PER_OPERATION", 0)
    monkeypatch.setattr(torch, "compile", Compiler())
    return torch.compile


@pytest.fixture
def graphs(monkeypatch):
    """Trace as torch.compile does, but keep the graphs and run them as they are."""
    traced, real = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda step, options, **rest: real(step, backend=backend, **rest))
    return traced


def rerouted(pathway=None):
    return rr.ReRouted(linear_emulator(), {"a": 0.5}, pathway or rr.Linear("a", {"x": 1.0}))


def small_fno():
    """Its identity skip is one that the CPU's own kernels leave to torch.compile."""
    torch.manual_seed(0)
    return FNO(
        n_modes=(4, 4), in_channels=2, out_channels=2, hidden_channels=4, n_layers=1, fno_skip="identity"
    )


def test_only_a_long_job_is_compiled(compiler):
    rr.what_if(rerouted(), DATA, SWEEP, steps=9)
    rr.what_if(rerouted(), DATA, SWEEP, precision=None)
    rr.what_if(rerouted(), DATA, SWEEP, compile=False)
    assert compiler.graphs == 0
    rr.what_if(rerouted(), DATA, SWEEP, steps=10)
    assert (compiler.graphs, compiler.calls) == (1, 1 + 10)


@pytest.mark.parametrize(("steps", "pays"), [(10_000, False), (1_000_000, True)])
def test_a_sweep_of_an_fno_pays_from_minutes_on(steps, pays):
    net = accelerate(FNO(n_modes=(16, 16), in_channels=3, out_channels=1, hidden_channels=16))
    with torch.no_grad(), estimate.Work(rows=1) as work:
        net(torch.zeros(1, 3, 32, 32))
    assert work.pays_to_compile(Job(CPU, 32, steps // 32)) == pays


def test_a_users_code_is_never_compiled(compiler):
    hooked = linear_emulator()
    hooked.module.net.register_forward_hook(lambda *_: None)
    constrained = linear_emulator(constrain=lambda predicted, *_: predicted)
    own_pathway = rerouted(lambda fields, reference: {"x": fields["a"] - reference["a"]})
    for model in (relaxation(), hooked, constrained, own_pathway):
        rr.what_if(model, DATA, SWEEP)
    assert compiler.graphs == 0


def test_a_network_that_a_users_code_calls_in_other_ways_still_answers(compiler):
    net, x = small_fno(), torch.randn(2, 2, 8, 8)
    fast = compile_networks(net, Job(CPU, 2, 1))
    with torch.no_grad():
        torch.testing.assert_close(fast(x), net(x))
        assert torch.equal(fast(x[..., :6]), net(x[..., :6]))
        assert torch.equal(fast(x=x, output_shape=(4, 4)), net(x, (4, 4)))
    assert compiler.calls == 2


def test_a_step_that_takes_gradients_is_not_compiled(compiler):
    x = torch.ones(1, requires_grad=True)
    with estimate.Work(rows=1) as work:
        loss = x * x
        assert work.pays_to_compile(Job(CPU, 1, 100, training=True))
        torch.autograd.grad(loss, x, create_graph=True)
    assert not work.pays_to_compile(Job(CPU, 1, 100, training=True))


def test_a_compiled_rollout_ignores_its_chunks_and_resumes_exactly(compiler, tmp_path):
    options = {"do": SWEEP, "start": 2, "batch_size": 4}
    expected = rr.what_if(rerouted(), DATA, **options)
    assert compiler.calls == 1 + 12 * 4  # Every tile of every step.
    assert (expected.effect["x"][1] == 0).all()
    options |= {"chunk": 1, "out": tmp_path / "answer.nc", "restart_seconds": 0}
    compiler.stop_at = compiler.calls + 1 + 11 * 4 + 1  # What is left would not be worth compiling.
    with pytest.raises(KeyboardInterrupt):
        rr.what_if(rerouted(), DATA, **options)
    resumed = rr.what_if(rerouted(), DATA, **options)
    assert compiler.calls == compiler.stop_at + 1 + 4
    assert (resumed.counterfactual["x"] == expected.counterfactual["x"]).all()


def test_compiled_training_resumes_exactly(compiler, tmp_path):
    unbroken, resumed, options = rerouted(), rerouted(), {"horizon": 2, "updates": 10, "batch_size": 8}
    rr.finetune(unbroken, DATA, **options)
    assert compiler.calls == 1 + 10 * 2
    compiler.stop_at = 2 * compiler.calls
    with pytest.raises(KeyboardInterrupt):
        rr.finetune(resumed, DATA, out=tmp_path, **options)
    rr.finetune(resumed, DATA, out=tmp_path, **options)
    assert compiler.calls == compiler.stop_at + 1 + 2
    assert same_weights(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("error", [0.01, None], ids=["a wrong result", "no compiler"])
def test_a_job_goes_on_if_compiling_fails(error, compiler):
    compiler.error = error
    found = rr.what_if(rerouted(), DATA, SWEEP)
    assert compiler.calls == 1
    xr.testing.assert_equal(found.effect, rr.what_if(rerouted(), DATA, SWEEP, precision=None).effect)


def test_an_fno_inside_a_noisy_step_is_one_graph_and_sees_the_current_weights(graphs, caplog):
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = small_fno()

        def forward(self, x):
            return self.net(x + torch.randn_like(x))

    caplog.set_level(logging.INFO, "sci_reroute")
    data = xr.Dataset({name: (("time", "x", "y"), torch.rand(1, 8, 8).numpy()) for name in "uv"})
    model = rr.Emulator.from_channels(Noisy(), ["u", "v"], ["u", "v"])
    for jobs in (1, 2):
        found = rr.what_if(model, data, steps=3, members=2, compile=True).factual
        assert caplog.records[-1].waited
        expected = rr.what_if(model, data, steps=3, members=2, precision=None).factual
        xr.testing.assert_allclose(found, expected, atol=1e-5)
        assert len(graphs) == jobs
        model.module.net.net.fno_blocks.convs[0].weight.tensor.data.mul_(5)


def test_a_traced_fno_has_the_same_gradients_from_one_graph(graphs, caplog):
    net, x = small_fno(), torch.randn(2, 2, 8, 8)
    fast = compile_networks(accelerate(net), Job(CPU, 2, 1, training=True, chained=True))
    with caplog.at_level(logging.INFO, "sci_reroute"):
        for _ in range(2):
            found, expected = (
                torch.autograd.grad(f(f(x)).square().sum(), net.parameters()) for f in (fast, net)
            )
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
            with torch.no_grad(), fixed_weights():  # As in a validation.
                torch.testing.assert_close(fast(x), net(x))
    assert caplog.records[-1].waited and len(graphs) == 1


def test_the_compiled_gelu_and_its_slope_are_exact_to_float32():
    x = torch.linspace(-30, 30, 60_001, requires_grad=True)
    exact = x.detach().double().requires_grad_()
    found, expected = RationalGelu.apply(x), F.gelu(exact)
    (found.sum() + expected.sum()).backward()
    assert ((found - expected).abs() <= 3e-7 * x.abs()).all()
    assert (x.grad - exact.grad).abs().max() < 5e-7

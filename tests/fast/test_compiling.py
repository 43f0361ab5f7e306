"""When a step is compiled, and that the job survives either way. Nothing here runs a C++ compiler."""

import functools

import pytest
import torch
import torch.nn.functional as F
from neuralop.models import FNO

from sci_reroute.fast import CompiledWhenItPays, accelerate, compiling
from sci_reroute.fast.gelu import RationalGelu

LONG_JOB = 10**12


def double(fields):
    return {"u": 2 * fields["u"]}


@pytest.fixture
def graphs(monkeypatch):
    """Trace as torch.compile does, but keep the graphs and run them as they are."""
    traced, real = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda step, **_: real(step, backend=backend, dynamic=False))
    return traced


@pytest.mark.parametrize(("calls", "pays"), [(1_000, False), (100_000, True)])
def test_only_a_long_job_is_compiled(calls, pays, graphs, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(compiling, "_clock", lambda device: next(ticks) * 0.01)
    step = CompiledWhenItPays(double, calls)
    for _ in range(300):
        assert step({"u": torch.ones(2)})["u"].tolist() == [2, 2]
    assert step.compiled == pays
    assert len(graphs) == pays


def test_a_rare_shape_is_not_compiled(graphs):
    step = CompiledWhenItPays(double, LONG_JOB)
    for size in [4] * 6 + [3] + [4]:
        assert len(step({"u": torch.ones(size)})["u"]) == size
    assert len(graphs) == 1


def test_a_failing_compiler_is_tried_once(monkeypatch):
    attempts = []

    def no_compiler(graph, inputs, **options):
        attempts.append(graph)
        raise FileNotFoundError("g++")

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=no_compiler))
    step = CompiledWhenItPays(double, LONG_JOB)
    for _ in range(8):
        assert step({"u": torch.ones(2)})["u"].tolist() == [2, 2]
    assert len(attempts) == 1
    assert not step.compiled


def test_a_mistake_in_the_step_is_raised_as_it_is(graphs):
    def checked(x):
        if x.isnan().any():
            raise ValueError("not a number")
        return x

    step = CompiledWhenItPays(checked, LONG_JOB)
    for _ in range(5):
        step(torch.ones(1))
    with pytest.raises(ValueError, match="not a number"):
        step(torch.tensor([torch.nan]))


@torch.no_grad()
def test_an_fno_is_one_graph_and_each_job_sees_the_current_weights(graphs):
    torch.manual_seed(0)
    net = FNO(n_modes=(4, 4), in_channels=2, out_channels=2, hidden_channels=4, n_layers=1)
    fast, x = accelerate(net), torch.randn(2, 2, 8, 8)
    for _ in range(2):
        step = CompiledWhenItPays(fast, LONG_JOB, weights_fixed=True)
        for _ in range(6):
            torch.testing.assert_close(step(x), net(x))
        assert step.compiled
        net.fno_blocks.convs[0].weight.tensor.data.mul_(5)
    assert len(graphs) == 1


def test_the_compiled_gelu_and_its_slope_are_exact_to_float32():
    x = torch.linspace(-30, 30, 60_001, requires_grad=True)
    exact = x.detach().double().requires_grad_()
    found, expected = RationalGelu.apply(x), F.gelu(exact)
    (found.sum() + expected.sum()).backward()
    assert ((found - expected).abs() <= 3e-7 * x.abs()).all()
    assert (x.grad - exact.grad).abs().max() < 5e-7


def test_a_traced_fno_has_the_same_gradients(graphs):
    torch.manual_seed(0)
    net = FNO(n_modes=(4, 4), in_channels=2, out_channels=2, hidden_channels=4, n_layers=1)
    step, x = CompiledWhenItPays(accelerate(net), LONG_JOB), torch.randn(2, 2, 8, 8)
    for _ in range(compiling.TIMED_CALLS):
        step(x)
    found, expected = (torch.autograd.grad(f(x).square().sum(), net.parameters()) for f in (step, net))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert step.compiled
    assert len(graphs) == 1

"""CUDA graphs, and the default path of a job on a GPU against the plain one on a CPU."""

import logging

import numpy as np
import pytest
import torch
import xarray as xr

import sci_reroute as rr
from sci_reroute.bench.speed.loops import Finetune, Sweep
from sci_reroute.bench.speed.workload import distance
from sci_reroute.fast import CudaGraphed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NETWORKS = [
    {"network": "mlp", "grid": (), "width": 16},
    {"network": "fno", "grid": (24, 20), "width": 12, "modes": 8},
]


@pytest.fixture
def graphs(caplog):
    caplog.set_level(logging.INFO, "sci_reroute")
    return lambda: sum(hasattr(record, "recorded") for record in caplog.records)


def test_a_replay_follows_its_inputs_and_leaves_earlier_results_alone():
    calls = []

    def double(fields, factor):
        calls.append(1)
        return {"y": fields["x"] * factor}

    replayed = CudaGraphed(double)
    results = [replayed({"x": torch.full((3,), float(n), device="cuda")}, 2) for n in range(20)]
    assert [result["y"][0].item() for result in results] == [2 * n for n in range(20)]
    assert len(calls) < 10
    assert replayed({"x": torch.ones(3, device="cuda")}, 5)["y"][0] == 5


def test_a_function_that_branches_on_a_value_is_still_right():
    replayed = CudaGraphed(lambda x: x + 1 if x.sum() > 10 else x - 1)
    found = [replayed(torch.full((), float(n), device="cuda")).item() for n in range(20)]
    assert found == [n + 1 if n > 10 else n - 1 for n in range(20)]


def test_a_failed_recording_leaves_the_gpu_usable():
    def unrecordable(x):
        torch.cuda.synchronize()
        return x + torch.zeros_like(x).normal_(0, 1e-9)

    replayed = CudaGraphed(unrecordable)
    found = [replayed(torch.full((), float(n), device="cuda")).item() for n in range(10)]
    assert found == pytest.approx(range(10), abs=1e-6)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


@pytest.mark.parametrize(("rows", "inner", "columns"), [(16, 3, 1000), (5, 5000, 33), (700, 18, 40)])
def test_the_narrow_kernel_and_its_gradients_are_as_exact_as_float32(rows, inner, columns):
    from sci_reroute.fast.narrow import NarrowProduct

    torch.manual_seed(0)
    given = [
        torch.randn(shape, device="cuda") for shape in ((3, inner, rows), (3, inner, columns), (rows, 1))
    ]

    def results(multiply, dtype):
        a, b, offset = (each.to(dtype, copy=True).requires_grad_() for each in given)
        y = multiply(a.mT, b, offset)
        return [y.detach(), *torch.autograd.grad(y.square().sum(), (a, b, offset))]

    exact = results(lambda a, b, offset: a @ b + offset, torch.float64)
    for found, expected in zip(results(NarrowProduct.apply, torch.float32), exact, strict=True):
        assert (found - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("network", NETWORKS)
def test_a_sweep_matches_a_plain_loop_on_the_cpu(network, graphs, tmp_path):
    ours, plain = (Sweep(tmp_path, device, runs=2, points=5, **network) for device in ("cuda", "cpu"))
    ours.ours(30)
    plain.peer(30)
    assert graphs() == 1
    assert distance(ours.evidence["outputs"], plain.evidence["outputs"]) < 1e-5


def test_a_driver_that_varies_is_not_frozen_into_the_graph(graphs):
    emulator = rr.Emulator.from_channels(torch.nn.Linear(2, 1), ["x", "s"], ["x"])
    model = rr.ReRouted(emulator, {"s": 0.0}, rr.Linear("s", {"x": 1.0}))
    data = xr.Dataset({"x": ("time", np.zeros(40)), "s": ("time", np.sin(np.arange(40)))}).astype("float32")
    on_gpu, on_cpu = (rr.what_if(model, data, device=device, progress=False) for device in ("cuda", "cpu"))
    assert graphs() == 1
    xr.testing.assert_allclose(on_gpu.factual, on_cpu.factual, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
@pytest.mark.parametrize("network", NETWORKS)
def test_graphs_do_not_change_what_training_reaches(network, optimizer, graphs, tmp_path):
    losses = []
    for compile in (None, False):
        job = Finetune(tmp_path, "cuda", batch_size=8, horizon=2, **network)
        before = job.loss()
        options = {"optimizer": optimizer, "compile": compile, "validation": job.held_out, "progress": False}
        rr.finetune(job.model, job.data, 2, updates=80, batch_size=8, hold=False, calibrate=False, **options)
        losses.append(job.loss())
    assert graphs() >= 2  # The gradients and the optimiser.
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert losses[0] < before

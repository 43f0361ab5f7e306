"""Pretrain a small ACE-style emulator from scratch, and write it as an ordinary fme checkpoint.

fme builds the network and the step. The loop is this one, because on a CPU and a coarse grid fme's trainer
spends more time on loading and on per-variable work than on the network, and has no SOAP.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dacite
import numpy as np
import pandas as pd
import torch
import xarray as xr
from fme.ace import Stepper, StepperConfig
from fme.core.coordinates import HybridSigmaPressureCoordinate, LatLonCoordinates
from fme.core.dataset_info import DatasetInfo
from torch import Tensor, nn

import sci_reroute.ace.sfno  # noqa: F401 (it teaches `accelerate` the SFNO)
from sci_reroute.engine.soap import Soap
from sci_reroute.fast import accelerate
from sci_reroute.fast.compiling import CompiledWhenItPays

UPDATES_BETWEEN_CHECKPOINTS = 250
# Weather dominates the error at a point, but the climate depends on the small error in the zonal mean.
ZONAL_MEAN_WEIGHT = 10.0
# Uniform noise on the first state, in one-step changes. It teaches the network to damp waves shorter than any
# in the data, which would otherwise pile up over years.
NOISE_WIDTH = 0.5

log = logging.getLogger("sci_reroute")


@dataclass(frozen=True)
class Network:
    """An SFNO that predicts the change of `state`, and `diagnostics`, on a Gaussian grid."""

    state: Sequence[str]
    diagnostics: Sequence[str]
    forcings: Sequence[str]
    next_step: Sequence[str]
    width: int
    blocks: int


@dataclass(frozen=True)
class Phase:
    updates: int
    horizon: int
    batch_size: int
    lr: float

    def lr_at(self, update: int) -> float:
        return self.lr * min(1, (update + 1) / (0.03 * self.updates), 1.5 * (1 - update / self.updates))


class PackedRuns:
    """Runs end to end in one normalised (time, channel, latitude, longitude) tensor.

    The channels are the diagnostics, the state, then the forcings that the step from that time reads.
    """

    def __init__(self, network: Network, runs: Sequence[xr.Dataset]) -> None:
        self.network = network
        self.names = [*network.diagnostics, *network.state, *network.forcings]
        lengths = [run.sizes["time"] for run in runs]
        self.steps_left = torch.cat([torch.arange(length).flip(0) for length in lengths])
        grid = runs[0][network.state[0]]
        self.values = torch.empty(sum(lengths), len(self.names), *grid.shape[1:])
        self.mean, self.std, self.change = {}, {}, {}
        for channel, name in enumerate(self.names):
            series = [run[name].broadcast_like(run[network.state[0]]).transpose(*grid.dims) for run in runs]
            field = torch.from_numpy(np.concatenate(series)).double()
            self.mean[name], self.std[name] = field.mean().item(), field.std().item()
            self.change[name] = field.diff(dim=0)[self.steps_left[:-1] > 0].std().item()
            field = field.roll(-1, 0) if name in network.next_step else field
            self.values[:, channel] = (field - self.mean[name]) / self.std[name]
        weights = torch.from_numpy(np.cos(np.deg2rad(grid[grid.dims[1]].to_numpy()))).float()
        self.area = (weights / weights.mean())[:, None]
        self.scale = torch.tensor([self.change[name] / self.std[name] for name in network.state])[
            :, None, None
        ]

    def loss(self, net: Callable[[Tensor], Tensor], starts: Tensor, horizon: int) -> Tensor:
        """The mean squared error of a rollout. A state's is in units of its typical one-step change."""
        diagnostics, states = len(self.network.diagnostics), len(self.network.state)
        sizes = [diagnostics, states, len(self.network.forcings)]
        _, state, forcings = self.values[starts].split(sizes, 1)
        # With gradients from the first step on, one compiled graph serves every step.
        state = state.addcmul(torch.rand_like(state) - 0.5, self.scale, value=NOISE_WIDTH).requires_grad_()
        total = torch.zeros(())
        for step in range(1, horizon + 1):
            change, diagnosed = net(torch.cat([state, forcings], 1)).split([states, diagnostics], 1)
            state = state.addcmul(change, self.scale)
            true_diagnosed, true_state, forcings = self.values[starts + step].split(sizes, 1)
            error = torch.cat([(state - true_state) / self.scale, diagnosed - true_diagnosed], 1)
            squares = error.square().mean(-1, True) + ZONAL_MEAN_WEIGHT * error.mean(-1, True).square()
            total = total + (squares * self.area).mean()
        return total / horizon


def pretrain(network: Network, runs: Sequence[xr.Dataset], phases: Sequence[Phase], out: Path) -> float:
    """Train on `runs`, write the checkpoint `out`, and return the CPU seconds. The same call resumes."""
    packed = PackedRuns(network, runs)
    torch.manual_seed(0)
    stepper = _new_stepper(packed, runs[0])
    net = accelerate(stepper.modules[0])
    optimizer = Soap(list(net.parameters()), rotate=True)
    restart, done, seconds = out.with_suffix(".unfinished"), 0, 0.0
    if restart.exists():
        weights, moments, done, seconds = torch.load(restart, weights_only=True)
        net.load_state_dict(weights)
        for key, moment in optimizer.state().items():
            moment.copy_(moments[key])

    began, losses = time.process_time() - seconds, []
    schedule = [(phase, update) for phase in phases for update in range(phase.updates)]
    forward = CompiledWhenItPays(net, calls=sum(phase.horizon for phase, _ in schedule[done:]))
    for number, (phase, update) in enumerate(schedule[done:], done + 1):
        torch.manual_seed(number)
        usable = (packed.steps_left >= phase.horizon).nonzero()[:, 0]
        starts = usable[torch.randint(len(usable), (phase.batch_size,))]
        net.zero_grad()
        loss = packed.loss(forward, starts, phase.horizon)
        loss.backward()
        losses.append(loss.item())
        if math.isfinite(nn.utils.clip_grad_norm_(net.parameters(), 1.0)):
            optimizer.step(phase.lr_at(update), number)
        if number % UPDATES_BETWEEN_CHECKPOINTS == 0:
            seconds = time.process_time() - began
            log.info("Pretraining: update %d of %d, loss %.4f", number, len(schedule), np.mean(losses))
            losses.clear()
            _write((net.state_dict(), optimizer.state(), number, seconds), restart)
    _write({"stepper": stepper.get_state()}, out)
    restart.unlink(missing_ok=True)
    return time.process_time() - began


def _new_stepper(packed: PackedRuns, data: xr.Dataset) -> Stepper:
    network = packed.network
    builder = {
        "embed_dim": network.width,
        "num_layers": network.blocks,
        "operator_type": "dhconv",
        "activation_function": "silu",
        "hard_thresholding_fraction": 0.7,  # A spectral model's grid has half as many points again as waves.
        # An instance norm would hide from the blocks how warm the whole atmosphere is.
        "normalization_layer": "none",
    }
    step = {
        "builder": {"type": "SphericalFourierNeuralOperatorNet", "config": builder},
        "in_names": [*network.state, *network.forcings],
        "out_names": [*network.state, *network.diagnostics],
        "next_step_forcing_names": list(network.next_step),
        "residual_prediction": {"normalized": True},
        "normalization": {
            "network": {"means": packed.mean, "stds": packed.std},
            "residual": {
                "means": packed.mean,
                "stds": packed.std | {name: packed.change[name] for name in network.state},
            },
        },
    }
    config = dacite.from_dict(StepperConfig, {"step": {"type": "single_module", "config": step}})
    _, latitude, longitude = (
        torch.tensor(data[dim].to_numpy().astype(np.float32)) for dim in data[network.state[0]].dims
    )
    interfaces = range(sum(str(name).startswith("ak_") for name in data))
    ak, bk = (torch.tensor([float(data[f"{name}_{k}"]) for k in interfaces]) for name in ("ak", "bk"))
    info = DatasetInfo(
        horizontal_coordinates=LatLonCoordinates(lat=latitude, lon=longitude),
        vertical_coordinate=HybridSigmaPressureCoordinate(ak=ak, bk=bk),
        timestep=pd.Timedelta(data["time"].diff("time")[0].item()).to_pytimedelta(),
    )
    return config.get_stepper(info)


def _write(contents: Any, path: Path) -> None:
    """A kill while writing leaves the earlier file whole."""
    writing = path.with_suffix(".writing")
    torch.save(contents, writing)
    writing.replace(path)

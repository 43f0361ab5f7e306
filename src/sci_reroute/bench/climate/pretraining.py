"""Pretrain a small ACE-style emulator from scratch, and write it as an ordinary fme checkpoint.

fme builds the network and the step. The loop is this one, because on a CPU and a coarse grid fme's trainer
spends more time on loading and on per-variable work than on the network, and has no SOAP.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import dacite
import numpy as np
import pandas as pd
import torch
import xarray as xr
from fme.ace import Stepper, StepperConfig
from fme.core.coordinates import HybridSigmaPressureCoordinate, LatLonCoordinates
from fme.core.dataset_info import DatasetInfo
from fme.core.device import get_device
from torch import Tensor, nn

import sci_reroute.ace.sfno  # noqa: F401 (it teaches `accelerate` the SFNO)
from sci_reroute.ace.checkpoints import write_checkpoint
from sci_reroute.ace.optimizing import UPDATES_BETWEEN_BASES
from sci_reroute.data.trajectories import as_tensor
from sci_reroute.engine.soap import Soap
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import CompiledWhenItPays, Replayed, accelerate

UPDATES_BETWEEN_CHECKPOINTS = 500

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
    """Each setting means what it does in `finetune`."""

    updates: int
    horizon: int
    batch_size: int
    lr: float
    zonal_weight: float = 0.0
    noise: float = 0.0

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
        self.steps_left = torch.cat([torch.arange(length).flip(0) for length in lengths]).to(get_device())
        grid = runs[0][network.state[0]]
        self.values = torch.empty(sum(lengths), len(self.names), *grid.shape[1:], device=get_device())
        self.mean, self.std, self.change = {}, {}, {}
        for channel, name in enumerate(self.names):
            series = [
                as_tensor(run[name].variable, list(map(str, grid.dims))).to(self.values) for run in runs
            ]
            whole = [
                each.expand(length, *grid.shape[1:]) for each, length in zip(series, lengths, strict=True)
            ]
            field = torch.cat(whole).double()
            self.mean[name], self.std[name] = field.mean().item(), field.std().item()
            self.change[name] = field.diff(dim=0)[self.steps_left[:-1] > 0].std().item()
            field = field.roll(-1, 0) if name in network.next_step else field
            self.values[:, channel] = (field - self.mean[name]) / self.std[name]
        weights = torch.from_numpy(np.cos(np.deg2rad(grid[grid.dims[1]].to_numpy()))).to(self.values)
        self.area = (weights / weights.mean())[:, None]
        self.scale = self.values.new_tensor(
            [self.change[name] / self.std[name] for name in network.state]
        ).view(-1, 1, 1)

    def loss(self, net: Callable[[Tensor], Tensor], starts: Tensor, phase: Phase) -> Tensor:
        """The mean squared error of a rollout. A state's is in units of its typical one-step change."""
        diagnostics, states = len(self.network.diagnostics), len(self.network.state)
        sizes = [diagnostics, states, len(self.network.forcings)]
        _, state, forcings = self.values[starts].split(sizes, 1)
        # With gradients from the first step on, one compiled graph serves every step.
        state = state.addcmul(torch.rand_like(state) - 0.5, self.scale, value=phase.noise).requires_grad_()
        total = state.new_zeros(())
        for step in range(1, phase.horizon + 1):
            change, diagnosed = net(torch.cat([state, forcings], 1)).split([states, diagnostics], 1)
            state = state.addcmul(change, self.scale)
            true_diagnosed, true_state, forcings = self.values[starts + step].split(sizes, 1)
            error = torch.cat([(state - true_state) / self.scale, diagnosed - true_diagnosed], 1)
            squares = error.square().mean(-1, True) + phase.zonal_weight * error.mean(-1, True).square()
            total = total + (squares * self.area).mean()
        return total / phase.horizon


def pretrain(network: Network, runs: Sequence[xr.Dataset], phases: Sequence[Phase], out: Path) -> None:
    """Train on `runs`, on a GPU if there is one, and write the checkpoint `out`. The same call resumes."""
    packed = PackedRuns(network, runs)
    torch.manual_seed(0)
    stepper = _new_stepper(packed, runs[0])
    net, on_gpu = accelerate(stepper.modules[0].module), packed.values.is_cuda
    optimizer = Soap(list(net.parameters()), replay=on_gpu, between_bases=UPDATES_BETWEEN_BASES)
    restart, done = out.with_suffix(".unfinished"), 0
    if restart.exists():
        weights, moments, done = torch.load(restart, packed.values.device, weights_only=True)
        net.load_state_dict(weights)
        optimizer.load_moments(moments)

    schedule = [(phase, update) for phase in phases for update in range(phase.updates)]
    calls = sum(phase.horizon for phase, _ in schedule)
    forward = net if on_gpu else CompiledWhenItPays(net, calls)
    usable = {phase.horizon: (packed.steps_left >= phase.horizon).nonzero()[:, 0] for phase in phases}

    def differentiate(phase: Phase) -> Tensor:
        chosen = torch.randint(len(usable[phase.horizon]), (phase.batch_size,), device=packed.values.device)
        net.zero_grad(set_to_none=False)
        loss = packed.loss(forward, usable[phase.horizon][chosen], phase)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        return loss.detach()

    find_gradients, losses = Replayed(differentiate) if on_gpu else differentiate, []
    for number, (phase, update) in enumerate(schedule[done:], done + 1):
        torch.manual_seed(number)
        losses.append(find_gradients(phase))
        optimizer.param_groups[0].update(lr=phase.lr_at(update), count=number - 1)
        optimizer.step()
        if number % UPDATES_BETWEEN_CHECKPOINTS == 0 or number == len(schedule):
            if not (loss := torch.stack(losses).mean()).isfinite():
                raise ReRouteError(f"Expected a finite loss in pretraining, found {loss} by update {number}.")
            log.info("Pretraining: update %d of %d, loss %.4f", number, len(schedule), loss)
            losses.clear()
            write_checkpoint((net.state_dict(), optimizer.moments(), number), restart)
    write_checkpoint({"stepper": stepper.get_state()}, out)
    restart.unlink(missing_ok=True)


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

"""Pretrain a small ACE-style emulator from scratch: random weights, then a fine-tune for each phase."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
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

from sci_reroute import ace
from sci_reroute.ace.checkpoints import write_checkpoint
from sci_reroute.bench.climate.protocol import Training

NOISE_CHANNELS = 8


@dataclass(frozen=True)
class Network:
    """An SFNO that predicts the change of `state`, and `diagnostics`, on a Gaussian grid.

    Attributes:
        stochastic: of ACE2S's kind, whose norms are conditioned on noise.
        ocean: fme's setting. The forcing that it names becomes a state, which the ocean overwrites.
    """

    state: Sequence[str]
    diagnostics: Sequence[str]
    forcings: Sequence[str]
    next_step: Sequence[str]
    width: int
    blocks: int
    stochastic: bool = False
    ocean: Mapping[str, str] | None = None


def pretrain(
    network: Network,
    runs: Sequence[xr.Dataset],
    validation: Sequence[xr.Dataset],
    phases: Mapping[Path, Training],
) -> None:
    """Train on `runs`, with cells weighted by area, and write a checkpoint after each phase. The same call resumes."""
    work = list(phases)[-1].with_suffix(".unfinished")
    work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    write_checkpoint({"stepper": _new_stepper(network, runs).get_state()}, work / "random.tar")
    model = ace.load(work / "random.tar")
    for number, (out, phase) in enumerate(phases.items()):
        ace.finetune(
            model,
            list(runs),
            work / f"phase-{number}",
            validation=list(validation),
            **dataclasses.asdict(phase),
            optimizer="soap",
            cell_weights=None,
            free_run_days=0,
            assess=False,
            precision="half",
            seed=number,
            overrides=["optimization.max_grad_norm=1"],
            workers=0,
            progress=False,
        )
        ace.save(model, out)
    shutil.rmtree(work)


def _new_stepper(network: Network, runs: Sequence[xr.Dataset]) -> Stepper:
    data, means, stds, changes = runs[0], {}, {}, {}
    for name in (*network.state, *network.diagnostics, *network.forcings):
        values = np.concatenate([run[name].values.ravel() for run in runs])
        means[name], stds[name] = float(values.mean(dtype=float)), float(values.std(dtype=float))
    surface = [network.ocean["surface_temperature_name"]] if network.ocean else []
    for name in (*network.state, *surface):
        changes[name] = float(np.concatenate([run[name].diff("time") for run in runs]).std(dtype=float))
    step = {
        "builder": _builder(network),
        "ocean": network.ocean,
        "in_names": [*network.state, *network.forcings],
        "out_names": [*network.state, *network.diagnostics, *surface],
        "next_step_forcing_names": list(network.next_step),
        "residual_prediction": {"normalized": True},
        "normalization": {
            "network": {"means": means, "stds": stds},
            "residual": {"means": means, "stds": stds | changes},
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


def _builder(network: Network) -> dict[str, Any]:
    shared = {"embed_dim": network.width, "num_layers": network.blocks, "activation_function": "silu"}
    if network.stochastic:
        noise = {"noise_embed_dim": NOISE_CHANNELS, "noise_type": "isotropic", "affine_norms": True}
        return {"type": "NoiseConditionedSFNO", "config": shared | noise}
    own = {
        "operator_type": "dhconv",
        "hard_thresholding_fraction": 0.7,  # A spectral model's grid has half as many points again as waves.
        # An instance norm would hide from the blocks how warm the whole atmosphere is.
        "normalization_layer": "none",
    }
    return {"type": "SphericalFourierNeuralOperatorNet", "config": shared | own}

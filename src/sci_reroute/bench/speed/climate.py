"""A step, a rollout and a fine-tune of an emulator with ACE2's variables, correctors and ocean, on random weights."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import xarray as xr
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from sci_reroute import ace
from sci_reroute.api.what_if import what_if
from sci_reroute.bench.speed import peer
from sci_reroute.bench.speed.workload import Evidence, Workload
from sci_reroute.engine.stepper import Stepper
from sci_reroute.fast import accelerate

LAYERS = 8
CO2, SEA = "global_mean_co2", "surface_temperature"
# The mean and the spread of each variable.
SURFACE = {"land_fraction": (0.3, 0.1), "HGTsfc": (200, 50)}
FORCINGS = {"ocean_fraction": (0.6, 0.1), "sea_ice_fraction": (0.1, 0.02), "DSWRFtoa": (340, 40)}
STATE = {"PRESsfc": (98500, 500), SEA: (288, 8), "TMP2m": (287, 8), "Q2m": (0.009, 0.001)}
STATE |= dict.fromkeys(["UGRD10m", "VGRD10m"], (0, 4))
for _layer in range(LAYERS):
    STATE[f"air_temperature_{_layer}"] = 210 + 10 * _layer, 4
    STATE[f"specific_total_water_{_layer}"] = 3e-6 * 3**_layer, 1e-7 * 3**_layer
    STATE |= dict.fromkeys([f"eastward_wind_{_layer}", f"northward_wind_{_layer}"], (0, 8))
RADIATION = ["ULWRFsfc", "ULWRFtoa", "DLWRFsfc", "DSWRFsfc", "USWRFsfc", "USWRFtoa"]
DIAGNOSTICS = dict.fromkeys([*RADIATION, "TMP850"], (250, 20)) | {
    "h500": (5600, 100),
    "LHTFLsfc": (85, 10),
    "SHTFLsfc": (18, 5),
    "PRATEsfc": (3.4e-5, 4e-6),
    "tendency_of_total_water_path_due_to_advection": (0, 1e-5),
}
STATISTICS = SURFACE | FORCINGS | STATE | DIAGNOSTICS | {CO2: (4e-4, 3e-5)}


def step_settings(width: int, blocks: int) -> dict[str, Any]:
    means, stds = ({name: float(pair[index]) for name, pair in STATISTICS.items()} for index in (0, 1))
    water = [name for name in STATE if "water" in name]
    return {
        "builder": {
            "type": "SphericalFourierNeuralOperatorNet",
            "config": {"embed_dim": width, "num_layers": blocks, "operator_type": "dhconv"},
        },
        "in_names": [*SURFACE, *FORCINGS, CO2, *STATE],
        "out_names": [*STATE, *DIAGNOSTICS],
        "next_step_forcing_names": ["DSWRFtoa"],
        "normalization": {kind: {"means": means, "stds": stds} for kind in ("network", "residual")},
        "ocean": {"surface_temperature_name": SEA, "ocean_fraction_name": "ocean_fraction"},
        "corrector": {
            "conserve_dry_air": True,
            "moisture_budget_correction": "advection_and_precipitation",
            "force_positive_names": [*water, "Q2m", "PRATEsfc", *RADIATION],
        },
    }


def random_run(grid: tuple[int, int], times: int, names: Any) -> xr.Dataset:
    """These variables, the fixed maps and CO2, laid out as in Ai2's files."""
    rng = np.random.default_rng(0)

    def noise(name: str, *shape: int) -> np.ndarray:
        return STATISTICS[name][0] + 0.5 * STATISTICS[name][1] * rng.standard_normal(shape, dtype=np.float32)

    variables: dict[str, Any] = {name: (("time", "lat", "lon"), noise(name, times, *grid)) for name in names}
    variables |= {name: (("lat", "lon"), noise(name, *grid)) for name in SURFACE}
    variables[CO2] = "time", np.linspace(4e-4, 4.1e-4, times, dtype=np.float32)
    for k in range(LAYERS + 1):
        variables |= {f"ak_{k}": np.float32(0), f"bk_{k}": np.float32(k / LAYERS)}
    coordinates = {
        "time": xr.date_range("2001-01-01", periods=times, freq="6h", calendar="noleap", use_cftime=True),
        "lat": np.degrees(np.arcsin(np.polynomial.legendre.leggauss(grid[0])[0])).astype(np.float32),
        "lon": ((np.arange(grid[1]) + 0.5) * 360 / grid[1]).astype(np.float32),
    }
    return xr.Dataset(variables, coordinates)


class _Climate(Workload):
    """The timed calls start from the checkpoint on disk, and end with their results there."""

    paced = True

    def __init__(self, folder: Path, device: str, grid: tuple[int, int], width: int, blocks: int) -> None:
        super().__init__(folder, device)
        self.grid, self.settings = grid, step_settings(width, blocks)
        self.checkpoint, self.out = folder / "checkpoint.tar", folder / "out"

    def write_inputs(self, count: int) -> None:
        peer.write_untrained(self.checkpoint, self.settings, random_run(self.grid, 1, []), LAYERS)

    def reset(self) -> None:
        shutil.rmtree(self.out, ignore_errors=True)


class Forward(_Climate):
    """fme's network alone, called again and again as it is and through `accelerate`."""

    paced = False

    def __init__(self, folder: Path, device: str, batch: int, **network: Any) -> None:
        super().__init__(folder, device, **network)
        shape = batch, len(self.settings["in_names"]), *self.grid
        self.given = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)

    def reset(self) -> None:
        self.net = peer.network_of(self.checkpoint).to(self.device)

    @torch.no_grad()
    def peer(self, count: int, batch: int | None = None) -> None:
        for _ in range(count):
            predicted = self.net(self.given)
        self.evidence["outputs"] = predicted.cpu().numpy()

    def ours(self, count: int, **options: Any) -> None:
        self.net = accelerate(self.net, **options)
        self.peer(count)


class Rollout(_Climate):
    """One trajectory, with its forcing read from netCDF and the time mean of every output written."""

    search_share = 2
    peer_batches = (10, 40)  # Steps in memory.

    def write_inputs(self, count: int) -> None:
        super().write_inputs(count)
        (self.folder / "forcing").mkdir()
        random_run(self.grid, count + 1, [*FORCINGS, SEA]).to_netcdf(self.folder / "forcing" / "forcing.nc")
        random_run(self.grid, 1, STATE)[list(STATE)].to_netcdf(self.folder / "initial.nc")

    def peer(self, count: int, batch: int | None = None) -> None:
        files = self.checkpoint, self.folder / "initial.nc", self.folder / "forcing"
        with self._ticking(peer.Stepper, "step"):
            self.means = peer.infer(*files, count, batch or count, self.out)

    def ours(self, count: int, **options: Any) -> None:
        model = ace.load(self.checkpoint)
        data = ace.rollout_data(model, self.folder / "forcing", self.folder / "initial.nc", steps=count)
        with self._ticking(Stepper, "__call__"):
            answer = what_if(model, data, mean="all", out=self.out / "means.nc", progress=False, **options)
        self.means = answer.factual

    def _ticking(self, owner: type, method: str) -> AbstractContextManager[Any]:
        step = getattr(owner, method)

        def counted(*arguments: Any, **keywords: Any) -> Any:
            self.tick()
            return step(*arguments, **keywords)

        return mock.patch.object(owner, method, counted)

    def collect(self) -> Evidence:
        sizes = {name: abs(mean) + spread for name, (mean, spread) in (STATE | DIAGNOSTICS).items()}
        with self.means:
            return {"outputs": np.stack([self.means[name].values.ravel() / sizes[name] for name in sizes])}


class Finetune(_Climate):
    """Updates of two steps, on two windows that are in memory, through fme's trainer on both sides."""

    def __init__(self, folder: Path, device: str, **network: Any) -> None:
        super().__init__(folder, device, **network)
        self.data = random_run(self.grid, 12, FORCINGS | STATE | DIAGNOSTICS)

    def peer(self, count: int, batch: int | None = None) -> None:
        with peer.stock_step():
            self.ours(count, precision=None)

    def ours(self, count: int, **options: Any) -> None:
        def keep_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            if not optimizer.state:  # Of a large network, every n-th value is enough.
                gradients = torch.cat(
                    [weight.grad.flatten() for weight in optimizer.param_groups[0]["params"]]
                )
                self.evidence["gradients"] = gradients[:: 1 + len(gradients) // 10**7].cpu().numpy()

        with register_optimizer_step_pre_hook(keep_gradients), register_optimizer_step_post_hook(self.tick):
            options |= {
                "updates": count,
                "batch_size": 2,
                "horizon": 2,
                "assess": False,
                "free_run_days": 0,
                "progress": False,
            }
            self.history = ace.finetune(ace.load(self.checkpoint), self.data, self.out, **options)

    def loss(self) -> float:
        return float(self.history["validation"].iloc[-1])

"""A sweep and a fine-tune of an MLP, an FNO or a U-Net, by hand and through `what_if` and `finetune`."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from sci_reroute.api.finetune import finetune
from sci_reroute.api.what_if import what_if
from sci_reroute.bench.speed.unet import UNet
from sci_reroute.bench.speed.workload import Workload, watch_first_gradients
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.engine.noise import mix
from sci_reroute.engine.soap import ADAM
from sci_reroute.engine.training import DEFAULT_LR, Recipe

NAMES = ("u", "c", "D")
MEAN, STD, CHANGE = (0.1, 1.0, 0.01), (0.8, 0.3, 0.005), 0.02
REFERENCE, DT, TIMES = 0.002, 0.02, 9


def damping(u: Tensor, excess: Tensor) -> Tensor:
    """What D does in one step. It depends on the state, and both sides call this same function."""
    return -50 * DT * excess * u


def pathway(fields: dict[str, Tensor], reference: dict[str, Tensor]) -> dict[str, Tensor]:
    return {"u": damping(fields["u"], fields["D"] - reference["D"])}


def waves(runs: int, grid: tuple[int, ...], seed: int) -> xr.Dataset:
    """Damped waves that travel at the speed c. With no grid, a value that relaxes towards sin(3 c)."""
    rng = np.random.default_rng(seed)
    c, D = rng.uniform(0.5, 1.5, runs), rng.uniform(REFERENCE, 0.02, runs)
    spare = (None,) * len(grid)
    time, speed, rate = DT * np.arange(TIMES)[:, *spare], c[:, None, *spare], 50 * D[:, None, *spare]
    if grid:
        x, y = np.meshgrid(*(2 * np.pi * np.arange(size) / size for size in grid), indexing="ij")
        phases = rng.uniform(0, 2 * np.pi, (3, runs, 1, 1, 1))
        u = sum(np.sin(k * (x - speed * time) + (2 - k) * y + phases[k - 1]) / k for k in (1, 2, 3))
    else:
        u = np.sin(3 * speed) + rng.standard_normal((runs, 1)) * np.exp(-speed * time)
    variables = {"u": (("trajectory", "time", *"xy"[: len(grid)]), u * np.exp(-rate * time))}
    return xr.Dataset(variables | {"c": ("trajectory", c), "D": ("trajectory", D)}).astype(np.float32)


class _Loops(Workload):
    """The network is an "mlp" of two layers, neuraloperator's "fno" of four, or a "unet"."""

    def __init__(
        self, folder: Path, device: str, network: str, grid: tuple[int, ...], width: int, modes: int = 0
    ) -> None:
        super().__init__(folder, device)
        torch.manual_seed(0)
        if network == "fno":
            from neuralop.models import FNO

            self.untrained = FNO((modes, modes), 3, 1, hidden_channels=width)
        elif network == "unet":
            self.untrained = UNet(3, 1, width)
        else:
            hidden = [nn.Linear(3, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
            self.untrained = nn.Sequential(*hidden, nn.Linear(width, 1))
        self.grid = grid
        self.reset()

    def reset(self) -> None:
        net = copy.deepcopy(self.untrained).to(self.device)
        mean, std = (dict(zip(NAMES, values, strict=True)) for values in (MEAN, STD))
        emulator = Emulator.from_channels(net, NAMES, ["u"], mean, std, True, change_std={"u": CHANGE})
        self.model = ReRouted(emulator, {"D": REFERENCE}, pathway).to(self.device)
        self.net: nn.Module = self.model.get_submodule("module.module.net")

    def tensors(self, data: xr.Dataset) -> tuple[Tensor, Tensor, Tensor]:
        u, c, D = (torch.from_numpy(data[name].values).to(self.device) for name in NAMES)
        shape = (-1, *[1] * len(self.grid))
        return u, c.view(shape), D.view(shape)

    def step_by_hand(self, c: Tensor, D: Tensor) -> Callable[[Tensor], Tensor]:
        """All that does not depend on the state is worked out once, as a careful user would."""
        c, excess = (c - MEAN[1]) / STD[1], D - REFERENCE
        c = c.expand(-1, *self.grid)
        pinned = torch.full_like(c, (REFERENCE - MEAN[2]) / STD[2])

        def step(u: Tensor) -> Tensor:
            change = self.net(torch.stack([(u - MEAN[0]) / STD[0], c, pinned], dim=1))[:, 0]
            return u + CHANGE * change + damping(u, excess)

        return step


class Sweep(_Loops):
    """`points` values of D and the factual one, from each of `runs` states. Every step is kept."""

    def __init__(self, folder: Path, device: str, runs: int, points: int, **network: Any) -> None:
        super().__init__(folder, device, **network)
        self.data = waves(runs, self.grid, 0).isel(time=[0])
        self.values = np.linspace(REFERENCE, 0.02, points, dtype=np.float32)
        rows, cells = runs * (points + 1), int(np.prod(self.grid))
        powers = (14, 15, 16, 17, 19, 21) if device == "cpu" else (19, 20, 21)
        self.peer_batches = tuple({min(rows, max(1, 2**power // cells)) for power in powers})

    @torch.no_grad()
    def peer(self, count: int, batch: int | None = None) -> None:
        u, c, D = self.tensors(self.data)
        arms = len(self.values) + 1
        asked = torch.from_numpy(self.values).to(self.device).repeat_interleave(len(u))
        u, c, D = (
            torch.cat([u[:, 0]] * arms),
            torch.cat([c] * arms),
            torch.cat([D, asked.view(-1, *D.shape[1:])]),
        )
        results = []
        for state, speed, rate in zip(*(each.split(batch or len(u)) for each in (u, c, D)), strict=True):
            step, states = self.step_by_hand(speed, rate), [state]
            for _ in range(count):
                states.append(step(states[-1]))
            results.append(torch.stack(states, dim=1).cpu())
        everything = torch.cat(results).view(arms, -1, count + 1, *self.grid)
        self.evidence["outputs"] = everything[1:, :, -1].numpy()

    def ours(self, count: int, **options: Any) -> None:
        do = {"D": xr.DataArray(self.values, dims="asked")}
        answer = what_if(self.model, self.data, do, count, device=self.device, progress=False, **options)
        self.evidence["outputs"] = answer.counterfactual["u"].values[:, :, -1]


class Finetune(_Loops):
    """Both sides take the same batches, loss, Adam settings and learning rates. The peer does not validate."""

    paced = True
    shortest_with_evidence = 3  # That of the first update.
    lr = DEFAULT_LR["adam"]

    def __init__(self, folder: Path, device: str, batch_size: int, horizon: int, **network: Any) -> None:
        super().__init__(folder, device, **network)
        self.batch_size, self.horizon = batch_size, horizon
        self.data, self.held_out = (
            waves(16 if self.grid else 512, self.grid, 0),
            waves(2 if self.grid else 64, self.grid, 1),
        )
        self.scale = float(np.sqrt(np.square(self.data["u"].diff("time").values, dtype=float).mean()))
        pieces = (1, 2, 4)[: 3 if device == "cpu" else 2] if self.grid else (1,)
        self.peer_batches = tuple(batch_size // count for count in pieces)

    def reset(self) -> None:
        super().reset()
        watch_first_gradients(self.net, self.evidence)

    def peer(self, count: int, batch: int | None = None) -> None:
        recipe, tensors = Recipe(count, self.lr, self.batch_size, "adam", 0), self.tensors(self.data)
        optimizer = torch.optim.Adam(
            self.net.parameters(), betas=(ADAM["beta1"], ADAM["beta2"]), eps=ADAM["eps"]
        )
        windows = np.uint64(len(tensors[0]) * (TIMES - self.horizon))
        draws = mix(0, np.arange(count)[:, None], np.arange(self.batch_size)) % windows
        for update, chosen in enumerate(torch.from_numpy(draws.astype(np.int64)).to(self.device)):
            optimizer.zero_grad()
            for part in chosen.split(batch or len(chosen)):
                (self._loss(*tensors, part) * (len(part) / len(chosen))).backward()
            optimizer.param_groups[0]["lr"] = recipe.lr_at(update)
            optimizer.step()
            self.tick()

    def ours(self, count: int, **options: Any) -> None:
        options |= {"batch_size": self.batch_size, "validation": self.held_out, "device": self.device}
        options |= {"lr": self.lr, "hold": False, "calibrate": False}  # As the peer has them.
        options |= {"updates": count, "optimizer": "adam", "progress": False}
        with register_optimizer_step_post_hook(self.tick):
            finetune(self.model, self.data, self.horizon, **options)

    @torch.no_grad()
    def loss(self) -> float:
        tensors = self.tensors(self.held_out)
        windows = torch.arange(len(tensors[0]) * (TIMES - self.horizon), device=self.device)
        return sum(self._loss(*tensors, part).item() * len(part) for part in windows.split(64)) / len(windows)

    def _loss(self, u: Tensor, c: Tensor, D: Tensor, windows: Tensor) -> Tensor:
        run, time = windows // (TIMES - self.horizon), windows % (TIMES - self.horizon)
        step, state, total = self.step_by_hand(c[run], D[run]), u[run, time], u.new_zeros(())
        for lead in range(1, self.horizon + 1):
            state = step(state)
            total = total + nn.functional.mse_loss(state, u[run, time + lead])
        return total / (self.horizon * self.scale**2)


class ToLoss(Finetune):
    """The peer trains at its best learning rate. `finetune` has every default but `updates`, and gets as few as
    reach the peer's loss.
    """

    paced = False

    def __init__(self, folder: Path, device: str, **network: Any) -> None:
        super().__init__(folder, device, 16 if network["grid"] else 128, 1, **network)
        self.tuning = folder / "tuning.json"
        if self.tuning.exists():
            self.facts = json.loads(self.tuning.read_text())
            self.lr = self.facts["peers_lr"]

    def reset(self) -> None:
        _Loops.reset(self)  # The optimisers differ, so there are no gradients to compare.

    def write_inputs(self, count: int) -> None:
        goal = self._tune_peer(count)
        for power in range(-6, 1):
            self.reset()
            self.facts = {"peers_lr": self.lr, "updates": round(count * 2 ** (power / 2))}
            self.ours(count)
            self.facts["reached"] = self.history["validation_loss"].min().item() <= goal
            if self.facts["reached"]:
                break
        self.tuning.write_text(json.dumps(self.facts))

    def ours(self, count: int, **options: Any) -> None:
        options |= {"updates": min(count, self.facts["updates"]), "validation": self.held_out}
        self.history = finetune(self.model, self.data, device=self.device, progress=False, **options)

    def _tune_peer(self, count: int) -> float:
        """Try learning rates half a decade apart, until the best has a worse one on each side. Returns its loss."""
        losses: dict[int, float] = {}
        best = -4
        while untried := {best - 1, best, best + 1} - losses.keys():
            for power in untried:
                self.lr = 10 ** (power / 2)
                self.reset()
                self.peer(count)
                losses[power] = float(np.nan_to_num(self.loss(), nan=np.inf))
            best = min(losses, key=losses.__getitem__)
        self.lr = 10 ** (best / 2)
        return losses[best]

"""The models that the experiment compares, each trained through the public API on factual data alone."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from sci_reroute.api.building import new_emulator
from sci_reroute.api.finetune import finetune
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.systems.advection_diffusion.equation import pathway

MODES = [14, 14]  # The least even number that holds every wavenumber in the data.
BATCH_SIZE = 8
PRETRAINING_UPDATES = 3000

TITLES = {
    "pretrained": "Pretrained",
    "baseline": "Baseline",
    "pinned": "Pinned, not fine-tuned",
    "diffusivity": "ReRoute D",
    "joint": "ReRoute (c, D)",
}
REROUTED_DRIVERS = {"pinned": ["c", "D"], "diffusivity": ["D"], "joint": ["c", "D"]}


@dataclass(frozen=True)
class Backbone:
    """An FNO and its learning rate, a third of which fine-tunes it. The benchmark chooses these defaults."""

    width: int = 16
    layers: int = 1
    channel_mlp: bool = False
    lr: float = 0.01

    def __str__(self) -> str:
        return f"width{self.width}-layers{self.layers}{'-mlp' * self.channel_mlp}-lr{self.lr:g}"


@dataclass(frozen=True)
class Training:
    """What every arm is trained on and with. With a folder, each run is kept there and resumes."""

    data: xr.Dataset
    validation: xr.Dataset
    backbone: Backbone
    seed: int = 0
    folder: Path | None = None

    def pretrain(self, updates: int) -> Emulator:
        shape = {key: getattr(self.backbone, key) for key in ("width", "layers", "channel_mlp")}
        model = new_emulator(self.data, ["u", "c", "D"], ["u"], "fno", modes=MODES, seed=self.seed, **shape)
        return self._train(model, "pretrained", updates, self.backbone.lr, seed=self.seed)

    def adapt(self, pretrained: Emulator, arm: str, updates: int, calibrate: bool = False) -> Emulator:
        """The baseline and the rerouted arms get the same updates, on the same batches."""
        if arm == "pretrained":
            return pretrained
        if arm == "baseline":
            model = copy.deepcopy(pretrained)
        else:
            model = ReRouted(pretrained, dict.fromkeys(REROUTED_DRIVERS[arm], "auto"), pathway, entry="input")
        updates = 0 if arm == "pinned" else updates
        return self._train(
            model, arm, updates, self.backbone.lr / 3, seed=self.seed + 1000, calibrate=calibrate
        )

    def _train(self, model: Emulator, name: str, updates: int, lr: float, **options: Any) -> Emulator:
        out = None if self.folder is None else self.folder / name
        finetune(
            model,
            self.data,
            updates=updates,
            lr=lr,
            batch_size=BATCH_SIZE,
            validation=self.validation,
            out=out,
            **options,
        )
        return model

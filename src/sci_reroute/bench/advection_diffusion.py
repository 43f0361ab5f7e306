"""The whole advection-diffusion protocol. Every stage is kept in a work folder, so it resumes."""

import dataclasses
import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.core.emulator import Emulator
from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.rollout import BlowUp
from sci_reroute.engine.saving import MANIFEST, load
from sci_reroute.errors import ReRouteError
from sci_reroute.report import transport
from sci_reroute.systems.advection_diffusion import protocol
from sci_reroute.systems.advection_diffusion.arms import (
    PRETRAINING_UPDATES,
    REROUTED_DRIVERS,
    TITLES,
    Backbone,
    Training,
)
from sci_reroute.systems.advection_diffusion.equation import pathway
from sci_reroute.systems.advection_diffusion.scoring import Queries, factual_rmse, last_fields, query_grid

FULL_GRID_ARMS = ("baseline", "joint")

log = logging.getLogger("sci_reroute.benchmark")


@dataclass(frozen=True)
class Size:
    candidates: tuple[Backbone, ...]
    seeds: int = 3
    pretraining_updates: int = PRETRAINING_UPDATES
    finetuning_updates: int = 2000
    steps: int = protocol.STEPS
    cells: int = 32
    grid: int = 11
    full_grid: int = 41


STANDARD = Size(
    candidates=(
        Backbone(width=8, lr=0.03),
        Backbone(lr=0.01),
        Backbone(lr=0.03),
        Backbone(lr=0.1),
        Backbone(lr=0.3),
        Backbone(layers=2, lr=0.03),
        Backbone(layers=4, channel_mlp=True, lr=0.01),
    )
)
# Runs every stage in seconds. Its figures mean nothing.
TINY = Size((Backbone(width=2), Backbone(width=3)), 1, 2, 2, steps=10, cells=14, grid=2, full_grid=3)


class Benchmark:
    def __init__(self, work: Path, size: Size = STANDARD) -> None:
        self.work, self.size = work, size
        settings = json.loads(json.dumps(dataclasses.asdict(size)))
        if self._kept("settings", lambda: settings) != settings:
            raise ReRouteError(f"{work} holds a benchmark with other settings. Choose another work folder.")
        self.settings = settings
        self.data = self._data(size.cells)

    def run(self, results_file: Path, figures: Path) -> dict[str, Any]:
        size = self.size
        selection = {
            str(each): self._kept(f"selection/{each}", partial(self._validate, each))
            for each in size.candidates
        }
        backbone = min(size.candidates, key=lambda each: selection[str(each)])
        scores = {
            arm: [self._score(backbone, seed, arm, size.grid) for seed in range(size.seeds)] for arm in TITLES
        }
        full = {arm: self._score(backbone, 0, arm, size.full_grid) for arm in FULL_GRID_ARMS}
        finer = self._kept("finer-grid", partial(self._on_finer_grid, backbone))

        arms = {arm: _summarise(seeds) for arm, seeds in scores.items()}
        full_arms = {arm: _summarise([one]) for arm, one in full.items()}
        results = {
            "headline": {
                "joint_rmse": arms["joint"]["grid_rmse"]["mean"],
                "diffusivity_rmse": arms["diffusivity"]["grid_rmse"]["mean"],
                "baseline_factual_rmse": arms["baseline"]["factual_rmse"]["mean"],
                **_reductions(arms),
            },
            "arms": arms,
            "full_grid": {**full_arms, **_reductions(full_arms)},
            "finer_grid": finer,
            "backbone": {"chosen": str(backbone), "factual_validation_rmse": selection},
            "settings": self.settings | {"torch": str(torch.__version__)},
        }
        results_file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(results_file, (json.dumps(results, indent=1) + "\n").encode())
        self._draw(backbone, scores, full, figures)
        return results

    def _data(self, cells: int) -> dict[str, xr.Dataset]:
        return {split: protocol.factual_data(split, cells, self.size.steps) for split in protocol.STATES_IN}

    def _model(
        self, backbone: Backbone, seed: int, arm: str, data: dict[str, xr.Dataset] | None = None
    ) -> Emulator:
        """Training that has finished is read back from its checkpoint."""
        data = data or self.data
        folder = self.work / "models" / f"{backbone}-cells{data['train'].sizes['x']}-seed{seed}"
        training = Training(data["train"], data["validation"], backbone, seed, folder)
        if (folder / arm / MANIFEST).exists():
            return load(folder / arm, pathway=pathway if arm in REROUTED_DRIVERS else None)
        if arm == "pretrained":
            return training.pretrain(self.size.pretraining_updates)
        return training.adapt(
            self._model(backbone, seed, "pretrained", data), arm, self.size.finetuning_updates
        )

    def _validate(self, backbone: Backbone) -> float:
        """What chooses the backbone: the baseline's error at the last step of the factual validation runs."""
        try:
            return float(factual_rmse(self._model(backbone, 0, "baseline"), self.data["validation"])[-1])
        except BlowUp:
            return math.inf

    def _score(self, backbone: Backbone, seed: int, arm: str, points: int) -> dict[str, Any]:
        """Errors at every step: on the factual test runs, at the showcase, and as (c, D, step) on the grid."""
        queries = cache(lambda: Queries(self._model(backbone, seed, arm), self.data["test"]))

        def row(c: float, diffusivities: Any) -> dict[str, Any]:
            return {key: values.tolist() for key, values in queries().errors(c, diffusivities).items()}

        name, (speeds, diffusivities) = f"scores/{arm}-seed{seed}", query_grid(points)
        rows = [
            self._kept(f"{name}/{points}-{index}", partial(row, c, diffusivities))
            for index, c in enumerate(speeds)
        ]
        showcase = self._kept(
            f"{name}/showcase", partial(row, protocol.SHOWCASE["c"], [protocol.SHOWCASE["D"]])
        )
        factual = self._kept(
            f"{name}/factual", lambda: factual_rmse(queries().model, self.data["test"]).tolist()
        )
        grid = {key: np.array([each[key] for each in rows]) for key in ("error", "response")}
        return grid | {"factual": np.array(factual), "showcase": np.array(showcase["error"][0])}

    def _on_finer_grid(self, backbone: Backbone) -> dict[str, Any]:
        """ReRoute (c, D) with twice the cells on each side, where a careless reference blows up."""
        data = self._data(2 * self.size.cells)
        results: dict[str, Any] = {"cells": 2 * self.size.cells}
        for name, trained_on in {"trained_there": data, "trained_on_coarse_grid": self.data}.items():
            model = self._model(backbone, 0, "joint", trained_on)
            queries, (speeds, diffusivities) = Queries(model, data["test"]), query_grid(3)
            results[name] = {
                "factual_rmse": float(factual_rmse(model, data["test"])[-1]),
                "worst_query_rmse": max(
                    float(queries.errors(c, diffusivities)["error"].max()) for c in speeds
                ),
            }
        return results

    def _draw(self, backbone: Backbone, scores: dict[str, Any], full: dict[str, Any], folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        shown = {
            "baseline": full["baseline"],
            "diffusivity": scores["diffusivity"][0],
            "joint": full["joint"],
        }
        maps = {}
        for arm, score in shown.items():
            c, D = query_grid(len(score["error"]))
            maps[TITLES[arm]] = xr.DataArray(score["error"][..., -1], {"c": c, "D": D})
        curves = {
            TITLES[arm]: np.array([one["error"].mean((0, 1)) for one in seeds])
            for arm, seeds in scores.items()
        }
        models = {TITLES[arm]: self._model(backbone, 0, arm) for arm in shown}
        fields = last_fields(models, self.data["test"], **protocol.SHOWCASE)
        for name, figure in {
            "map": transport.error_maps(maps, protocol.factual_controls(), self.size.steps),
            "steps": transport.error_curves(curves),
            "fields": transport.fields_and_errors(
                fields, protocol.SHOWCASE, self.size.steps, protocol.factual_controls()
            ),
        }.items():
            figure.savefig(folder / f"advection-diffusion-{name}.png")

    def _kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / f"{name}.json"
        if not path.exists():
            log.info("computing %s", name)
            content = json.dumps(compute()).encode()
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        return json.loads(path.read_bytes())


def _summarise(seeds: list[dict[str, Any]]) -> dict[str, Any]:
    """Each figure at the last step, unless its name says otherwise."""
    figures: dict[str, Callable[[dict[str, Any]], Any]] = {
        "factual_rmse_step_10": lambda score: score["factual"][10],
        "factual_rmse": lambda score: score["factual"][-1],
        "grid_rmse": lambda score: score["error"][..., -1].mean(),
        "worst_grid_rmse": lambda score: score["error"][..., -1].max(),
        "response_rmse": lambda score: score["response"][..., -1].mean(),
        "showcase_rmse": lambda score: score["showcase"][-1],
    }
    values = {name: [float(figure(score)) for score in seeds] for name, figure in figures.items()}
    return {name: {"mean": float(np.mean(each)), "seeds": each} for name, each in values.items()}


def _reductions(arms: dict[str, Any]) -> dict[str, float]:
    return {
        name: 1 - arms["joint"][figure]["mean"] / arms["baseline"][figure]["mean"]
        for name, figure in {"reduction": "grid_rmse", "response_reduction": "response_rmse"}.items()
    }

"""The benchmark's stages. Each leaves files in the work folder, and is skipped once they are there."""

import dataclasses
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import xarray as xr

from sci_reroute import ace
from sci_reroute.bench.climate import pathways, rollouts
from sci_reroute.bench.climate.experiments import Run
from sci_reroute.bench.climate.protocol import ARMS, CONTROLLED, STOCHASTIC, Arm, Size
from sci_reroute.bench.climate.simulation import Simulator, write_netcdf
from sci_reroute.bench.climate.workers import pool
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.systems.climate import variables

CONTROLLED_REPEATS = 4  # So that they make up a third of the windows.
COST = "cost.json"

Scenarios = Mapping[str, Sequence[Run]]

log = logging.getLogger("sci_reroute")


class Benchmark:
    def __init__(self, size: Size, work: Path, workers: int = 1) -> None:
        require_count(workers, "workers", most=256)
        self.size, self.work, self.workers = size, work, workers
        self.experiments = size.experiments
        self.simulator = Simulator(size.experiments, work / "gcm", workers)
        self._claim()

    def truth(self, scenarios: Scenarios) -> dict[str, xr.Dataset]:
        self.simulator.ensure(run for runs in scenarios.values() for run in runs)
        return {name: rollouts.simulated(self.simulator, runs) for name, runs in scenarios.items()}

    def arms(self, asked: Mapping[str, Scenarios]) -> dict[str, dict[str, xr.Dataset]]:
        """Each arm's answer to each scenario that it is asked, over `seed`."""
        unfinished = [
            (name, seed, scenarios)
            for name, scenarios in asked.items()
            for seed in self.seeds(name)
            if not all(self._answer(name, seed, each).exists() for each in scenarios)
        ]
        if unfinished:
            arms = [ARMS[name] for name, *_ in unfinished]
            backbones = list(dict.fromkeys(arm.backbone for arm in arms))
            runs = [run for *_, scenarios in unfinished for members in scenarios.values() for run in members]
            runs += [run for backbone in backbones for run in self._training(backbone)]
            self.simulator.ensure([*runs, *self.experiments.validation()])
            with pool(self.workers) as workers:
                list(workers.map(self.pretrain, backbones))
                for arm in arms:  # What the arms share is made once, before they run side by side.
                    self._start(arm)
                list(workers.map(self.emulate, *zip(*unfinished, strict=True)))
        return {name: {each: self._answers(name, each) for each in asked[name]} for name in asked}

    def seeds(self, name: str) -> range:
        return range(self.size.seeds if ARMS[name].seeded else 1)

    def emulate(self, name: str, seed: int, scenarios: Scenarios) -> None:
        missing = {
            each: runs for each, runs in scenarios.items() if not self._answer(name, seed, each).exists()
        }
        for batch in rollouts.batches(missing):
            model = self.model(name, seed, slab=batch[0].slab)
            log.info("%s: %d runs of %d days", ARMS[name].label, len(batch), batch[0].days)
            means = rollouts.emulate(model, self.simulator, batch)
            for scenario, runs in missing.items():
                if runs[0] in batch:
                    write_netcdf(
                        means.sel(run=[run.name for run in runs]), self._answer(name, seed, scenario)
                    )

    def model(self, name: str, seed: int = 0, slab: bool = False) -> Emulator:
        arm, folder = ARMS[name], self._folder(name, seed)
        if arm.options is not None and not (folder / COST).exists():
            log.info("%s: fine-tuning with seed %d", arm.label, seed)
            with _timed(folder / COST):
                self._finetune(arm, seed, folder)
        return ace.load(self._start(arm) if arm.options is None else folder, ocean="slab" if slab else None)

    def pretrain(self, name: str) -> list[Path]:
        """The checkpoint after each phase."""
        backbone, folder = self.size.backbones[name], self.work / "backbones" / name
        paths = [folder / f"phase-{number}.tar" for number in range(len(backbone.phases))]
        if not paths[-1].exists():
            ace.require_fme()
            from sci_reroute.bench.climate.pretraining import Network, pretrain

            names = variables.STATE, variables.DIAGNOSTICS, variables.FORCINGS, variables.NEXT_STEP
            network = Network(*names, backbone.width, backbone.blocks, name == STOCHASTIC, variables.OCEAN)
            runs, validation = self._training(name), self.experiments.validation()
            self.simulator.ensure([*runs, *validation])
            loaded = {run: self.simulator.data(run).load() for run in {*runs, *validation}}
            log.info("Pretraining the %s emulator", name)
            with _timed(folder / COST):
                seen, unseen = ([loaded[run] for run in each] for each in (runs, validation))
                pretrain(network, seen, unseen, dict(zip(paths, backbone.phases, strict=True)))
        return paths

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        """Seconds. A stage that was resumed counts its last part alone."""

        def of_gcm(runs: Sequence[Run]) -> int:
            return round(sum(self.simulator.summary(run).attrs["cpu_seconds"] for run in runs))

        experiments, backbones = self.experiments, dict.fromkeys(ARMS[name].backbone for name in names)
        factual = [*experiments.spin_ups(), *experiments.training(), *experiments.validation()]
        return {
            "factual_gcm_cpu_seconds": of_gcm(factual),
            "controlled_gcm_cpu_seconds": of_gcm(experiments.controlled() * (CONTROLLED in backbones)),
            "pretraining": {name: _read_cost(self.work / "backbones" / name) for name in backbones},
            "finetuning": {
                name: [_read_cost(self._folder(name, seed)) for seed in self.seeds(name)]
                for name in names
                if ARMS[name].options is not None
            },
        }

    def _finetune(self, arm: Arm, seed: int, folder: Path) -> None:
        """By the command that a user would type."""
        words = ["ace", "finetune", self._start(arm), "--out", folder, *(arm.options or ())]
        words += ["--updates", self.size.backbones[arm.backbone].updates, "--seed", seed]
        for option, runs in (
            ("--data", self.experiments.training()),
            ("--validation", self.experiments.validation()),
        ):
            words += [word for run in runs for word in (option, self.simulator.data_folder(run))]
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        command = [sys.executable, "-m", "sci_reroute", *map(str, words)]
        if subprocess.run(command, env=os.environ | threads, stdout=subprocess.DEVNULL).returncode:
            raise ReRouteError(f"The fine-tune in {folder} failed, as it says above.")

    def _start(self, arm: Arm) -> Path:
        """The pretrained checkpoint, with the GCM's pathway in it if the arm has that."""
        pretrained = self.pretrain(arm.backbone)[arm.phase]
        if arm.pathway is None:
            return pretrained
        if not (path := pretrained.with_name(f"{arm.pathway}.tar")).exists():
            response = pathways.radiative_response(self.simulator, self.work / "response.nc")
            pathway = pathways.FORMS[arm.pathway](response)
            ace.save(ReRouted(ace.load(pretrained), {variables.CO2: pathways.REFERENCE}, pathway), path)
        return path

    def _training(self, backbone: str) -> list[Run]:
        repeats = CONTROLLED_REPEATS * (backbone == CONTROLLED)
        return self.experiments.training() + self.experiments.controlled() * repeats

    def _folder(self, name: str, seed: int) -> Path:
        return self.work / "arms" / name / f"seed-{seed}"

    def _answer(self, name: str, seed: int, scenario: str) -> Path:
        return self._folder(name, seed) / f"{scenario}.nc"

    def _answers(self, name: str, scenario: str) -> xr.Dataset:
        paths = (self._answer(name, seed, scenario) for seed in self.seeds(name))
        return xr.concat(map(xr.load_dataset, paths), "seed")

    def _claim(self) -> None:
        """Files made at another size must not be taken for finished stages."""
        path, size = self.work / "size.json", json.dumps(dataclasses.asdict(self.size), indent=1)
        if self.work.is_file():
            raise ReRouteError(f"Expected the work folder {self.work} to be a folder, found a file.")
        if not path.exists():
            self.work.mkdir(parents=True, exist_ok=True)
            write_atomically(path, size.encode())
        if path.read_text() != size:
            raise ReRouteError(f"{self.work} holds a benchmark of another size. Choose another --work.")


@contextmanager
def _timed(path: Path) -> Iterator[None]:
    began = time.perf_counter()
    yield
    machine = (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} CPU threads"
    )
    write_atomically(
        path, json.dumps({"seconds": round(time.perf_counter() - began), "on": machine}).encode()
    )


def _read_cost(folder: Path) -> Any:
    return json.loads((folder / COST).read_text()) if (folder / COST).exists() else None

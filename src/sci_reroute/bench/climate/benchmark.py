"""The benchmark's stages. Each leaves files in the work folder, and is skipped once they are there."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xarray as xr

from sci_reroute import ace
from sci_reroute.bench.climate import pathways, rollouts
from sci_reroute.bench.climate.experiments import Run
from sci_reroute.bench.climate.protocol import ARMS, Arm, Size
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
        self.pretrained = work / "pretrained.tar"
        self._claim()

    def truth(self, scenarios: Scenarios) -> dict[str, xr.Dataset]:
        self.simulator.ensure(run for runs in scenarios.values() for run in runs)
        return {name: rollouts.simulated(self.simulator, runs) for name, runs in scenarios.items()}

    def arms(self, names: Sequence[str], scenarios: Scenarios) -> dict[str, dict[str, xr.Dataset]]:
        """Each arm's answer to each scenario."""
        paths = {name: {each: self._answer(name, each) for each in scenarios} for name in names}
        if unfinished := [name for name in names if not all(map(Path.exists, paths[name].values()))]:
            asked = [run for runs in scenarios.values() for run in runs]
            self.simulator.ensure(
                [*(run for name in names for run in self._learned_from(ARMS[name])), *asked]
            )
            for name in unfinished:  # What the arms share is made once, before they run side by side.
                self._with_pathway(ARMS[name])
            unfinished.sort(key=lambda name: not ARMS[name].trained)
            with pool(self.workers) as workers:
                list(workers.map(partial(self.emulate, scenarios=scenarios), unfinished))
        return {name: {each: xr.load_dataset(path) for each, path in paths[name].items()} for name in names}

    def emulate(self, name: str, scenarios: Scenarios) -> None:
        model = self.model(name)
        missing = {each: runs for each, runs in scenarios.items() if not self._answer(name, each).exists()}
        for days, batch in rollouts.by_length(missing).items():
            log.info("%s: %d runs of %d days", ARMS[name].label, len(batch), days)
            means = rollouts.emulate(model, self.simulator, batch)
            for scenario, runs in missing.items():
                if runs[0].days == days:
                    write_netcdf(means.sel(run=[run.name for run in runs]), self._answer(name, scenario))

    def model(self, name: str) -> Emulator:
        arm, folder = ARMS[name], self.work / "arms" / name
        if not arm.trained:
            return self._with_pathway(arm)
        if not (folder / COST).exists():
            model, recipe = self._with_pathway(arm), self.size.finetuning
            training = [run.load() for run in self._data(self.experiments.training())]
            if arm.controlled:
                training += [
                    run.load() for run in self._data(self.experiments.controlled())
                ] * CONTROLLED_REPEATS
            log.info("%s: fine-tuning", arm.label)
            with _timed(folder / COST):
                ace.finetune(
                    model,
                    training,
                    folder,
                    # Factual runs alone would not show what the controlled ones teach, so each keeps its end back.
                    validation=None if arm.controlled else self._data(self.experiments.validation()),
                    **dataclasses.asdict(dataclasses.replace(recipe, lr=recipe.lr * arm.lr_share)),
                    optimizer="soap",
                    jitter=arm.jitter,
                    calibrate=arm.calibrate,
                    assess=arm.calibrate,
                    workers=0,
                    progress=False,
                )
        return ace.load(folder)

    def pretrain(self) -> Path:
        if not self.pretrained.exists():
            ace.require_fme()
            from sci_reroute.bench.climate.pretraining import Network, pretrain

            names = variables.STATE, variables.DIAGNOSTICS, variables.FORCINGS, variables.NEXT_STEP
            network = Network(*names, self.size.width, self.size.blocks)
            runs, validation = map(self._data, (self.experiments.training(), self.experiments.validation()))
            with _timed(self.work / COST):
                pretrain(network, runs, validation, self.size.pretraining, self.pretrained)
        return self.pretrained

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        """Seconds. A stage that was resumed counts its last part alone."""

        def of_gcm(runs: Sequence[Run]) -> int:
            return round(sum(self.simulator.summary(run).attrs["cpu_seconds"] for run in runs))

        experiments = self.experiments
        factual = [*experiments.spin_ups(), *experiments.training(), *experiments.validation()]
        arms = {
            name: {
                "finetuning": _read_cost(self.work / "arms" / name / COST),
                "extra_gcm_cpu_seconds": of_gcm(experiments.controlled()) if ARMS[name].controlled else 0,
            }
            for name in names
        }
        pretraining = _read_cost(self.work / COST)
        return {"factual_gcm_cpu_seconds": of_gcm(factual), "pretraining": pretraining, "arms": arms}

    def _with_pathway(self, arm: Arm) -> Emulator:
        model = ace.load(self.pretrain())
        if arm.pathway is None:
            return model
        if arm.pathway == "rrtmg":
            if not (path := self.work / "rrtmg.json").exists():
                training = self._data(self.experiments.training())
                ace.write_pathway(ace.co2_pathway(model, training, reference=pathways.REFERENCE), path)
            return ace.reroute(model, path)
        response = pathways.radiative_response(self.simulator, self.work / "response.nc")
        forms: dict[str, Callable[[xr.Dataset], Any]] = {
            "table": pathways.tabulated,
            "log": pathways.logarithmic,
        }
        return ReRouted(model, {variables.CO2: pathways.REFERENCE}, forms[arm.pathway](response))

    def _learned_from(self, arm: Arm) -> list[Run]:
        controlled = self.experiments.controlled()
        return [run for run in self.experiments.learned_from() if arm.controlled or run not in controlled]

    def _answer(self, name: str, scenario: str) -> Path:
        return self.work / "arms" / name / f"{scenario}.nc"

    def _data(self, runs: Sequence[Run]) -> list[xr.Dataset]:
        self.simulator.ensure(runs)
        return [self.simulator.data(run) for run in runs]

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


def _read_cost(path: Path) -> Any:
    return json.loads(path.read_text()) if path.exists() else None

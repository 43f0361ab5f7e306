"""The benchmark's stages. Each leaves files in the work folder, and is skipped once they are there."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from sci_reroute import ace
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.engine.tensor_files import write_atomically
from sci_reroute.errors import ReRouteError
from sci_reroute.systems.climate import pathways, rollouts, variables
from sci_reroute.systems.climate.experiments import Run
from sci_reroute.systems.climate.protocol import ARMS, Arm, Size
from sci_reroute.systems.climate.simulation import Simulator, write_netcdf

ZONAL_MEAN_WEIGHT = 10.0

Scenarios = Mapping[str, Sequence[Run]]

log = logging.getLogger("sci_reroute")


class Benchmark:
    def __init__(self, size: Size, work: Path) -> None:
        self.size, self.work = size, work
        self.experiments = size.experiments
        self.simulator = Simulator(size.experiments, work / "gcm")
        self.pretrained = work / "pretrained.tar"
        self._claim()

    def truth(self, scenarios: Scenarios) -> dict[str, xr.Dataset]:
        for runs in scenarios.values():
            self.simulator.ensure(runs)
        return {name: rollouts.simulated(self.simulator, runs) for name, runs in scenarios.items()}

    def emulated(self, name: str, scenarios: Scenarios) -> dict[str, xr.Dataset]:
        """One arm's answer to each scenario."""
        paths = {scenario: self.work / "arms" / name / f"{scenario}.nc" for scenario in scenarios}
        missing = {scenario: runs for scenario, runs in scenarios.items() if not paths[scenario].exists()}
        for days, batch in rollouts.by_length(missing).items():
            self.simulator.ensure(batch)
            model = self.model(name)
            log.info("%s: %d runs of %d days", ARMS[name].label, len(batch), days)
            means = rollouts.emulate(model, self.simulator, batch)
            for scenario, runs in missing.items():
                if runs[0].days == days:
                    write_netcdf(means.sel(run=[run.name for run in runs]), paths[scenario])
        return {scenario: xr.load_dataset(path) for scenario, path in paths.items()}

    def model(self, name: str) -> Emulator:
        arm, folder = ARMS[name], self.work / "arms" / name
        if not arm.trained:
            return self._with_pathway(arm)
        if not (folder / "cpu-seconds").exists():
            model = self._with_pathway(arm)
            runs = [*self.experiments.training(), *(self.experiments.controlled() if arm.controlled else [])]
            training, validation = self._data(runs), self._data(self.experiments.validation())
            log.info("%s: fine-tuning", arm.label)
            began = time.process_time()
            ace.finetune(
                model,
                training,
                folder,
                validation=validation,
                **dataclasses.asdict(self.size.finetuning),
                optimizer="soap",
                zonal_weight=ZONAL_MEAN_WEIGHT,
                jitter=arm.jitter,
                calibrate=arm.calibrate,
                assess=arm.calibrate,
                workers=0,
                progress=False,
            )
            _write_seconds(folder / "cpu-seconds", time.process_time() - began)
        return ace.load(folder)

    def pretrain(self) -> Path:
        if not self.pretrained.exists():
            ace.require_fme()
            from sci_reroute.ace.pretraining import Network, Phase, pretrain

            names = variables.STATE, variables.DIAGNOSTICS, variables.FORCINGS, variables.NEXT_STEP
            network = Network(*names, self.size.width, self.size.blocks)
            phases = [Phase(**dataclasses.asdict(phase)) for phase in self.size.pretraining]
            seconds = pretrain(network, self._data(self.experiments.training()), phases, self.pretrained)
            _write_seconds(self.work / "cpu-seconds", seconds)
        return self.pretrained

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        """CPU seconds. A stage that was resumed may count its last part alone."""

        def of_gcm(runs: Sequence[Run]) -> int:
            return round(sum(self.simulator.summary(run).attrs["cpu_seconds"] for run in runs))

        experiments = self.experiments
        factual = [*experiments.spin_ups(), *experiments.training(), *experiments.validation()]
        arms = {
            name: {
                "finetuning": _read_seconds(self.work / "arms" / name / "cpu-seconds"),
                "extra_gcm_runs": of_gcm(experiments.controlled()) if ARMS[name].controlled else 0,
            }
            for name in names
        }
        pretraining = _read_seconds(self.work / "cpu-seconds")
        return {"factual_gcm_runs": of_gcm(factual), "pretraining": pretraining, "arms": arms}

    def _with_pathway(self, arm: Arm) -> Emulator:
        model = ace.load(self.pretrain())
        if arm.pathway is None:
            return model
        if arm.pathway == "rrtmg":
            training = self._data(self.experiments.training())
            return ace.reroute(model, ace.co2_pathway(model, training, reference=pathways.REFERENCE))
        response = pathways.radiative_response(self.simulator, self.work / "response.nc")
        forms: dict[str, Callable[[xr.Dataset], Any]] = {
            "table": pathways.tabulated,
            "log": pathways.logarithmic,
        }
        return ReRouted(model, {variables.CO2: pathways.REFERENCE}, forms[arm.pathway](response))

    def _data(self, runs: Sequence[Run]) -> list[xr.Dataset]:
        self.simulator.ensure(runs)
        return [self.simulator.data(run) for run in runs]

    def _claim(self) -> None:
        """Files made at another size must not be taken for finished stages."""
        path, size = self.work / "size.json", json.dumps(dataclasses.asdict(self.size), indent=1)
        if self.work.is_file():
            raise ReRouteError(f"Expected the work folder {self.work} to be a folder, found a file.")
        if path.exists() and path.read_text() != size:
            raise ReRouteError(f"{self.work} holds a benchmark of another size. Choose another --work.")
        self.work.mkdir(parents=True, exist_ok=True)
        write_atomically(path, size.encode())


def _write_seconds(path: Path, seconds: float) -> None:
    write_atomically(path, str(round(seconds)).encode())


def _read_seconds(path: Path) -> int:
    return int(path.read_text()) if path.exists() else 0

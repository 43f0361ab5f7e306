"""Integrate the GCM into files in ACE's format. A finished run is never repeated.

FOLDER/NAME/data.nc       every step: all variables, or for a scored run the forcings alone
FOLDER/NAME.summary.nc    the first state, each season's mean maps, and each step's global means
FOLDER/NAME.DAY.npz       the GCM's own state, where another run branches off
"""

import logging
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from sci_reroute.bench.climate.experiments import STEPS_PER_DAY, Experiments, Run
from sci_reroute.bench.climate.slab import Slab, seasonal_flux
from sci_reroute.bench.climate.workers import pool
from sci_reroute.climate import seas
from sci_reroute.data.drafts import draft_of
from sci_reroute.errors import ReRouteError
from sci_reroute.systems.climate.variables import BOUNDARY, CO2, SPACE, SURFACE, global_mean, units_of

if TYPE_CHECKING:
    from sci_reroute.bench.climate.gcm import Gcm, Maps, State

STEP = np.timedelta64(24 // STEPS_PER_DAY, "h")

log = logging.getLogger("sci_reroute")


@cache
def load_gcm() -> "Gcm":
    from sci_reroute.bench.climate.gcm import Gcm  # Only a run that is still to do needs jcm.

    return Gcm()


class Simulator:
    def __init__(self, experiments: Experiments, folder: Path, workers: int = 1) -> None:
        self.experiments, self.folder, self.workers = experiments, folder, workers

    def data_folder(self, run: Run) -> Path:
        return self.folder / run.name

    def data(self, run: Run) -> xr.Dataset:
        """Read only as it is used."""
        return xr.open_dataset(self.data_folder(run) / "data.nc", cache=False)

    def summary(self, run: Run) -> xr.Dataset:
        return xr.load_dataset(self._summary_path(run))

    def ensure(self, runs: Iterable[Run]) -> None:
        """Integrate each of these runs that is not finished, after the run that it branches from."""
        known = {run.name: run for run in self.experiments.everything()}
        waiting: dict[Run, Run | None] = {}  # Each with its parent.
        for wanted in runs:
            run: Run | None = wanted
            while run and not self._is_finished(run):
                waiting[run] = parent = known[run.parent[0]] if run.parent else None
                run = parent
        if not waiting:
            return
        with pool(self.workers) as workers:
            running: set[Future[None]] = set()
            while waiting or running:
                ready = [run for run, parent in waiting.items() if not parent or self._is_finished(parent)]
                # Parents and long runs go first, so that no worker is left alone with one at the end.
                ready.sort(key=lambda run: (run not in waiting.values(), -run.days))
                for run in ready[: self.workers - len(running)]:
                    running.add(workers.submit(self.integrate, run))
                    del waiting[run]
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()

    def integrate(self, run: Run) -> None:
        branches = {other.parent for other in self.experiments.everything()}
        restart_days = [day for day in range(run.days + 1) if (run.name, day) in branches]
        gcm = load_gcm()
        log.info("GCM: %s, %d days", run.name, run.days)
        began = time.process_time()
        self.data_folder(run).mkdir(parents=True, exist_ok=True)
        state, start, first = self._start(run)
        times = start + STEP * np.arange(run.steps + 1)
        ppm, warming = run.co2_ppm(self.experiments.season_days), run.surface_warming()
        anomalies, slab = gcm.sea_anomalies(times[:-1]), self._slab(times) if run.slab else None
        patch = np.zeros(anomalies.shape[1:])
        if run.patch:
            patch = seas.patch(run.patch, gcm.latitude, gcm.longitude)[1].values
        records = [first]
        for step in range(run.steps):
            anomaly = anomalies[step] + (slab.anomalies[-1] if slab else 0)
            state, maps = gcm.step(state, times[step], ppm[step], warming[step] + patch, anomaly)
            maps = slab.heated(maps) if slab else maps
            if not np.isfinite(maps["PRESsfc"]).all():
                raise ReRouteError(
                    f"Expected finite values from the GCM, found NaN in {run.name} at {times[step]}."
                )
            records.append(maps)
            day, remainder = divmod(step + 1, STEPS_PER_DAY)
            if not remainder and day in restart_days:
                own = gcm.to_arrays(state)
                np.savez(self._restart_path(run.name, day), *own, time=times[step + 1], **maps)  # type: ignore[arg-type]
        records[0] = first or records[1]  # A run from rest has no fluxes yet.

        data = self._dataset(records, times, np.concatenate([ppm[:1], ppm]), slab)
        summary = summarise(data[list(records[0])], self.experiments.season_days)
        summary.attrs["cpu_seconds"] = time.process_time() - began
        if run not in self.experiments.learned_from():
            data = data.drop_vars([name for name in records[0] if name not in BOUNDARY])
        data.to_netcdf(self.data_folder(run) / "data.nc")
        write_netcdf(summary, self._summary_path(run))

    def _start(self, run: Run) -> tuple["State", np.datetime64, "Maps"]:
        if run.parent is None:
            return load_gcm().at_rest(), np.datetime64(f"{run.year}-09-01T00", "h"), {}
        with np.load(self._restart_path(*run.parent)) as stored:
            maps = dict(stored)
        start = maps.pop("time")[()]
        state = load_gcm().from_arrays([maps.pop(name) for name in list(maps) if name.startswith("arr_")])
        if run.year is not None:
            start = np.datetime64(str(run.year)) + (start - start.astype("datetime64[Y]"))
        return load_gcm().perturbed(state) if run.twin else state, start, maps

    def _slab(self, times: np.ndarray) -> Slab:
        """Its usual fluxes are those of the two factual years that the control descends from."""
        years = self.experiments.equilibria()[0], self.experiments.validation()[0]
        usual = seasonal_flux([self.data(run) for run in years], times)
        return Slab(usual, load_gcm().open_sea(), STEP / np.timedelta64(1, "s"))

    def _dataset(
        self, records: Sequence["Maps"], times: np.ndarray, ppm: np.ndarray, slab: Slab | None
    ) -> xr.Dataset:
        gcm = load_gcm()
        data = xr.Dataset(
            {name: (("time", *SPACE), np.stack([maps[name] for maps in records])) for name in records[0]},
            {"time": times.astype("datetime64[ns]"), "latitude": gcm.latitude, "longitude": gcm.longitude},
            {"source": "jcm 3.0.0, SPEEDY physics, T21"},
        )
        data = data.assign({name: (SPACE, values) for name, values in gcm.fixed_maps().items()})
        if slab:
            data = data.assign(slab.forcing(data[SURFACE].values))
        data[CO2] = "time", (ppm * 1e-6).astype(np.float32)
        for k, sigma in enumerate(gcm.sigma_interfaces):
            data[f"ak_{k}"], data[f"bk_{k}"] = 0.0, sigma
        for name, variable in data.variables.items():
            if name != "time":
                variable.attrs["units"] = units_of(str(name))
        return data

    def _is_finished(self, run: Run) -> bool:
        return self._summary_path(run).exists()

    def _summary_path(self, run: Run) -> Path:
        return self.folder / f"{run.name}.summary.nc"

    def _restart_path(self, name: str, day: int) -> Path:
        return self.folder / f"{name}.{day}.npz"


def summarise(maps: xr.Dataset, season_days: int) -> xr.Dataset:
    """The first state, and over the later steps each whole season's mean map and each step's global mean."""
    stacked = maps.to_dataarray("variable")
    later = stacked.isel(time=slice(1, None)).drop_vars("time")
    seasons = later.coarsen(time=season_days * STEPS_PER_DAY, boundary="trim").reduce(
        np.mean, dtype=np.float64
    )
    return xr.Dataset(
        {
            "first": stacked.isel(time=0, drop=True),
            "seasons": seasons.rename(time="season").astype(np.float32),
            "global_means": global_mean(later).rename(time="step"),
        }
    )


def write_netcdf(data: xr.Dataset, path: Path) -> None:
    """The file exists only once it is whole, which is how a stage is known to be finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft:
        data.to_netcdf(draft)

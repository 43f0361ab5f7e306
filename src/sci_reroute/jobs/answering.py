"""One query: checked, rolled out on both models, and written as results and a report."""

import logging
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.api.answer import Answer
from sci_reroute.api.assess import assess
from sci_reroute.api.sensitivity import sensitivity
from sci_reroute.api.what_if import what_if
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.files import write_table
from sci_reroute.data.files.names import list_names
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.intervention import Intervention
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import TIME, TRAJECTORY, Trajectories
from sci_reroute.engine.ledger import key_of, remove
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.rollout import BlowUp
from sci_reroute.engine.stores import STORABLE_NAME
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.probing import behaviour_key
from sci_reroute.jobs.scenarios import read_scenario
from sci_reroute.jobs.schema import SHARED_BY_ALL_TRAINING, Query, Source, Training
from sci_reroute.jobs.settings import read_settings
from sci_reroute.jobs.study import open_source, source_key
from sci_reroute.report.summary import BOUND, summarise
from sci_reroute.trust.assessment import Assessment
from sci_reroute.trust.wording import listed, span

ANSWERS = "answers"
LAYOUT = 2  # Of an answer's files and summary. One with another is written again.
MOST_STEPS_IN_ALL = 10**10
MOST_CSV_ROWS = 10**7
ROLLOUT_FIELDS = ("steps", "start", "members", "seed", "variables", "every", "mean")


@dataclass
class Models:
    rerouted: Emulator
    baseline: Emulator | None
    data: xr.Dataset  # What they were trained on, and how.
    training: Training
    own_code: bool = False


class Question:
    """A query on its data. Making one checks all that can be known without a trained model."""

    def __init__(
        self, query: Query, model: Emulator, data: xr.Dataset, like: Source, origin: Origin, *address: str
    ) -> None:
        self.query, self.origin, self.address = query, origin, address
        with origin.at(*address, "data"):
            data = open_source(query.data, origin) if query.data else data
        with origin.at(*address, "trajectories"):
            self.data = _select(data, query.trajectories) if query.trajectories else data
        with origin.at(*address):
            trajectories = trajectories_for(model, self.data)
            if (complete := _complete_samples(model, trajectories)) is not None:
                self.data = self.data.isel({TRAJECTORY: complete})
                trajectories = trajectories_for(model, self.data)
        drivers = {name: trajectories.arrays[name] for name in (*model.drivers, *model.prescribed)}
        self.do = read_settings(query.set, drivers, origin, (*address, "set"))
        if query.scenario:
            with origin.at(*address, "scenario"):
                scenario = read_scenario(query.scenario, origin, list(drivers), self.data, like)
                if twice := [name for name in scenario if name in self.do]:
                    raise ReRouteError(f"Expected {twice[0]!r} in set or in the scenario, found it in both.")
            self.do |= scenario
        with origin.at(*address, "variables"):
            if unknown := [name for name in query.variables or () if name not in model.outputs]:
                raise ReRouteError(
                    f"Expected some of the outputs {list(model.outputs)}, found {unknown[0]!r}."
                )
        self.format = query.format or ("netcdf" if trajectories.space else "csv")
        with origin.at(*address, "format"):
            odd = [name for name in query.variables or model.outputs if not STORABLE_NAME.fullmatch(name)]
            if odd and self.format == "netcdf":
                raise ReRouteError(f"netCDF cannot hold the name {odd[0]!r}. Rename it, or choose csv.")
        with origin.at(*address):
            self._check_size(model, trajectories)

    def key(self) -> str:
        files = [source_key(source, self.origin) for source in (self.query.data, self.query.scenario)]
        return key_of(
            self.query.given("set", "trajectories", "sensitivity", *ROLLOUT_FIELDS),
            self.format,
            files,
            LAYOUT,
        )

    def behaviour_keys(self, models: Models) -> list[str]:
        """Hashes of what a user's code does on this query, which the hashes of its files may not show."""
        asked = [model for model in (models.rerouted, models.baseline) if model and models.own_code]
        return [behaviour_key(model, self.forcing) for model in asked]

    def assess(self, model: Emulator) -> Assessment:
        with self.origin.at(*self.address):
            return assess(model, self.data, self.do, **self.query.given("steps", "start"))

    def answer(self, models: Models, name: str, folder: Path, provenance: dict[str, str]) -> dict[str, Any]:
        """Write NAME.csv or NAME.nc, and NAME.html, into `folder`. Returns a summary as JSON data."""
        folder.mkdir(exist_ok=True)
        with self.origin.at(*self.address):
            stopped = any(folder.iterdir())  # Then its results may have their room already.
            if (
                self.format == "netcdf"
                and not stopped
                and self.bytes > (free := shutil.disk_usage(folder).free)
            ):
                raise ReRouteError(
                    f"The results need {self.bytes / 1e9:,.1f} GB, found {free / 1e9:,.1f} GB free. "
                    "Keep less with every, mean, variables or trajectories."
                )
            answer = self._roll_out(models.rerouted, folder / f"{name}.nc")
            baseline, warnings = None, list(answer.assessment.warnings)
            if models.baseline is not None:
                try:
                    baseline = self._roll_out(models.baseline, folder / f"{name}.baseline.nc")
                except BlowUp:  # That is a finding about the baseline, and no reason to lose the answer.
                    warnings.append("The baseline blew up on this query, so it is left out.")
                    for partial in folder.glob(f"{name}.baseline.*"):
                        remove(partial)
            if self.format == "csv":
                write_table(_as_table(answer, baseline), folder / f"{name}.csv")
            band = None
            if error := self.query.sensitivity:
                options = self.query.given(*ROLLOUT_FIELDS)
                options["refit"] = models.training.given(*SHARED_BY_ALL_TRAINING)
                band = sensitivity(
                    models.rerouted, self.data, self.do, error=error, training=models.data, **options
                )
            answer.report(
                folder / f"{name}.html",
                baseline=baseline,
                sensitivity=band,
                title=self._in_words(),
                provenance=provenance,
            )
        ours = summarise(answer.effect, answer.interval_of)
        return {
            "assessment": answer.assessment.to_dict(),
            "verdict": answer.assessment.verdict,
            "headline": answer.assessment.headline,
            "answer": [summary.sentence() for summary in ours.values()],
            "warnings": warnings,
            "sensitivity": band.sentences() if band else [],
            "sweep": {dim: labels.values.tolist() for dim, labels in self.sweep.items()},
            "units": {name: str(values.attrs.get("units", "")) for name, values in answer.effect.items()},
            "mean_effect": {key: _as_json(summary.mean.value) for key, summary in ours.items()},
            "mean_interval": {key: _as_json(summary.mean.interval()) for key, summary in ours.items()},
            "baseline_mean_effect": baseline
            and {key: _as_json(each.mean.value) for key, each in summarise(baseline.effect).items()},
        }

    def _roll_out(self, model: Emulator, path: Path) -> Answer:
        options = self.query.given(*ROLLOUT_FIELDS)
        if self.format == "netcdf":
            options |= {"out": path, "overwrite": True}  # In a draft, where a stopped rollout goes on.
        return what_if(model, self.data, self.do, **options)

    def _in_words(self) -> str:
        swept = {
            dim: span([float(x.min()), float(x.max())], x.attrs.get("units", ""))
            for dim, x in self.sweep.items()
            if dim in self.query.set
        }
        settings = [
            f"{name} ranged from {swept[name]}" if name in swept else f"{name} were {value}"
            for name, value in self.query.set.items()
        ]
        if self.query.scenario:
            others = [name for name in self.do if name not in self.query.set]
            settings.append(f"{listed(others)} followed {Path(self.query.scenario.path[0]).name}")
        return f"What if {listed(settings)}?"

    def _check_size(self, model: Emulator, trajectories: Trajectories) -> None:
        query, intervention = self.query, Intervention(self.do, model, trajectories)
        self.sweep = intervention.sweep
        rollouts = intervention.points * (query.members or 1) * trajectories.count
        if (steps := rollouts * (query.steps or trajectories.length)) > MOST_STEPS_IN_ALL:
            raise ReRouteError(
                f"Expected at most {MOST_STEPS_IN_ALL:,} steps over all points, members and trajectories, "
                f"found {steps:,}."
            )
        cells = math.prod(trajectories.grid)
        if query.mean is None:  # Before the drivers are read, which takes a while for a large sweep.
            self._check_rows(steps // query.every * cells)
        self.forcing = forcing = Forcing(
            model, trajectories, self.do, query.steps, query.start, ragged=query.steps is None
        )
        records = len(Recorder(forcing.times, model.lead, model.outputs, query.every, query.mean).times)
        self._check_rows(rollouts * records * cells)
        self.bytes = (
            2 * rollouts * records * cells * len(query.variables or model.outputs) * forcing.dtype.itemsize
        )

    def _check_rows(self, rows: int) -> None:
        if self.format == "csv" and rows > MOST_CSV_ROWS:
            raise ReRouteError(
                f"Expected at most {MOST_CSV_ROWS:,} rows of CSV, found {rows:,}. Choose the format netcdf, "
                "or keep less with every, mean or trajectories."
            )


def _complete_samples(model: Emulator, data: Trajectories) -> np.ndarray | None:
    """Which separate samples have all their drivers, if some do not. Those have no factual answer."""
    columns = [data.arrays[name] for name in model.drivers if data.arrays[name].dims == (TRAJECTORY,)]
    complete = np.all([column.notnull() for column in columns], axis=0)
    if TIME in data.data.dims or complete.all() or not complete.any():
        return None
    logging.getLogger("sci_reroute").warning(f"Left out {(~complete).sum():,} samples that lack a driver.")
    return complete


def _as_json(values: xr.DataArray | None) -> Any:
    return None if values is None else np.ma.masked_invalid(values.values).tolist()


def _select(data: xr.Dataset, labels: list[str]) -> xr.Dataset:
    known = [str(label) for label in data[TRAJECTORY].values] if TRAJECTORY in data.dims else []
    rows = {label: row for row, label in enumerate(known)}
    if missing := [label for label in labels if label not in rows]:
        raise ReRouteError(
            f"Expected labels of the data's trajectories ({list_names(known)}), found {missing[0]!r}."
        )
    labelled = data.assign_coords({TRAJECTORY: data[TRAJECTORY]})
    return labelled.isel({TRAJECTORY: [rows[label] for label in dict.fromkeys(labels)]})


def _as_table(answer: Answer, baseline: Answer | None) -> pd.DataFrame:
    """One row for each point of the sweep, member, trajectory, time and place."""
    arms = {"factual": answer.factual, "counterfactual": answer.counterfactual, "effect": answer.effect}
    if (interval := answer.interval) is not None:
        arms |= {f"effect_{bound}": interval.sel({BOUND: bound}, drop=True) for bound in ("low", "high")}
    if baseline:
        arms |= {"baseline_counterfactual": baseline.counterfactual, "baseline_effect": baseline.effect}
    columns = xr.Dataset(
        {
            _header(f"{name}_{arm}", values): arms[arm][name].reset_coords(drop=True)
            for name, values in answer.counterfactual.items()
            for arm in arms
        }
    )
    order = max((values.dims for values in answer.counterfactual.values()), key=len)
    table = columns.to_dataframe(list(dict.fromkeys((*order, *columns.dims))))
    table.index.names = [_header(str(dim), columns[dim]) for dim in table.index.names]
    return table.dropna(how="all")  # The padding after a short trajectory.


def _header(name: str, values: xr.DataArray) -> str:
    return f"{name} [{values.attrs['units']}]" if values.attrs.get("units") else name

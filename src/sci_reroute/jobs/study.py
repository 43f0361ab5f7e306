"""The data, the emulator and the pathway that a job names."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import xarray as xr
from torch import nn

from sci_reroute.api.building import new_emulator
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.expression import Expression
from sci_reroute.core.formula import Formula
from sci_reroute.core.pathways import BuiltIn, Linear, LogRatio, Pathway, Sum, Table
from sci_reroute.core.rerouted import AUTO, ReRouted
from sci_reroute.data.files import open_trajectories
from sci_reroute.data.files.sources import ZARR, File, label_files, reading
from sci_reroute.data.layout import describe_layout, trajectories_for
from sci_reroute.data.windows import Windows, find_windows
from sci_reroute.engine.estimators import prepare
from sci_reroute.engine.ledger import hash_file, key_of
from sci_reroute.engine.preflight import preflight, running
from sci_reroute.engine.reference import choose_reference
from sci_reroute.engine.stepper import Stepper
from sci_reroute.engine.tensor_files import hash_tensors, weights_of
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import EmulatorSection, Job, PathwaySection, Source
from sci_reroute.jobs.settings import find_driver, read_number
from sci_reroute.jobs.user_code import UserCode, load_weights

CHANNEL_FIELDS = (
    "inputs",
    "outputs",
    "mean",
    "std",
    "residual",
    "history",
    "next_step",
    "bounds",
    "recurrent",
    "warm_up",
)
BUILDING_KEYWORDS = ("data", "inputs", "outputs", "network", "history", "next_step", "bounds", "seed")


class Study:
    """Everything up to training. Making one finds the mistakes that would otherwise stop a run halfway."""

    def __init__(self, job: Job, origin: Origin) -> None:
        self.job, self.origin, self.code = job, origin, UserCode(origin)
        with origin.at("data"):
            self.data = open_source(job.data, origin)
        self.emulator = self._build_emulator()
        # Code may read files that no hash covers, so what it gave is hashed too.
        self.emulator_key = key_of(
            self.code.hashes(), job.emulator.factory and hash_tensors(weights_of(self.emulator))
        )
        self.pathway_key = ""
        with origin.at("emulator"):
            self.trajectories = trajectories_for(self.emulator, self.data)
        self.reference = self._read_reference()
        self.pathway = self._build_pathway(job.pathway) if job.pathway else None
        self.model = self._try_untrained()
        # Queries are checked before training, and must meet the units and the time step that it will record.
        self.model.record["layout"] = describe_layout(self.model, self.trajectories)

    def reroute(self, emulator: Emulator) -> ReRouted:
        assert self.job.pathway and self.pathway
        return ReRouted(emulator, self.reference, self.pathway, self.job.pathway.entry)

    def _build_emulator(self) -> Emulator:
        section, seed = self.job.emulator, self.job.training.seed
        if not section.factory:
            with self.origin.at("emulator"):
                if taken := [name for name in section.options if name in BUILDING_KEYWORDS]:
                    raise ReRouteError(f"Expected options of the network, such as width, found {taken[0]!r}.")
                step = section.given("inputs", "outputs", "network", "history", "next_step", "bounds")
                return new_emulator(self.data, **step, seed=seed, **section.options)
        with self.origin.at("emulator", "factory"):
            emulator = call_factory(section, self.code, seed)
        if section.weights:
            with self.origin.at("emulator", "weights"):
                load_weights(emulator, self.origin.resolve(section.weights))
        return emulator

    def _read_reference(self) -> dict[str, Any]:
        reference = {}
        for written, value in self.job.reference.items():
            with self.origin.at("reference", written):
                name = find_driver(written, self.emulator.drivers)
                unit = self.trajectories.arrays[name].attrs.get("units")
                reference[name] = (
                    value if value == AUTO or isinstance(value, list) else read_number(value, name, unit)
                )
        return reference

    def _build_pathway(self, section: PathwaySection) -> Pathway:
        if section.function:
            with self.origin.at("pathway", "function"):
                return self.code.function(section.function)
        terms: list[BuiltIn] = []
        if section.formula:
            terms.append(self._build_formula(section))
        for field, kind in (("linear", Linear), ("log_ratio", LogRatio)):
            for driver, coefficients in getattr(section, field).items():
                with self.origin.at("pathway", field, driver):
                    terms.append(kind(driver, coefficients))
        for driver, table in section.table.items():
            with self.origin.at("pathway", "table", driver):
                terms.append(Table(driver, table.values, table.responses))
        return Sum(terms) if terms[1:] else terms[0]

    def _build_formula(self, section: PathwaySection) -> Formula:
        for field in ("formula", "where"):  # One at a time first, so that an error names its field.
            for name, text in getattr(section, field).items():
                with self.origin.at("pathway", field, name):
                    if text is None or isinstance(text, bool):
                        raise ReRouteError("Expected a number or a formula, found neither.")
                    if isinstance(text, str):
                        Expression(text)
        with self.origin.at("pathway", "formula"):
            return Formula(section.formula, section.where)

    def _try_untrained(self) -> Emulator:
        """The model as it is before any training, once it has taken a step on the data."""
        training, pretraining = self.job.training, self.job.emulator.pretraining
        horizon = max(training.horizon or 1, (pretraining and pretraining.horizon) or 1)
        with self.origin.at("training"):
            self.windows = windows = find_windows(
                self.emulator, self.trajectories, horizon, training.skip_missing
            )
        with self.origin.at("emulator"):
            prepare(windows, training.seed)
            _take_a_step(self.emulator, windows)
        if not self.pathway:
            return self.emulator
        with self.origin.at("pathway" if self.reference else "reference"):
            model = self.reroute(self.emulator)
            windows = replace(windows, model=model)  # Its pathway may read further into the past.
            _take_a_step(model, windows)
            if self.job.pathway and self.job.pathway.function:
                increments = model.pathway_at(windows.sample(8).batch(slice(None)).first_inputs())
                self.pathway_key = key_of(self.code.hashes(), hash_tensors(increments))
        return model


def _take_a_step(model: Emulator, windows: Windows) -> None:
    with running(model) as device:
        for name in model.rerouted:
            model.check_range(name, windows.surveys[name].low, windows.surveys[name].high)
        choose_reference(model, windows, device)
        batch = windows.sample(2).batch(slice(None), device)
        fed = (
            {name: steps[0] for name, steps in group.items()} for group in (batch.drivers, batch.prescribed)
        )
        preflight(Stepper(model, device, 2, None), windows.data, batch.initial, *fed)


def call_factory(section: EmulatorSection, code: UserCode, seed: int = 0) -> Emulator:
    """A factory returns an Emulator, or a network on channels that the job's fields describe."""
    assert section.factory
    factory = code.function(section.factory)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        built = factory(**section.options)
    fields = section.given(*CHANNEL_FIELDS)
    if isinstance(built, Emulator):
        for name, value in fields.items():
            own = getattr(built, name, None)
            if value != json.loads(json.dumps(own, default=repr)):
                raise ReRouteError(
                    f"The factory returns an Emulator, which sets {name} itself. Remove that field."
                )
        return built
    if not isinstance(built, nn.Module):
        raise ReRouteError(f"Expected an Emulator or a torch module, found {type(built).__name__}.")
    if not (section.inputs and section.outputs):
        raise ReRouteError(
            "The factory returns a bare network, so inputs and outputs must name its channels."
        )
    return Emulator.from_channels(built, **fields)


def open_source(source: Source, origin: Origin) -> xr.Dataset:
    return open_trajectories(origin.files(source), **source.options())


def source_key(source: Source | None, origin: Origin) -> str | None:
    """Depends on the files' content, so touching or moving them changes nothing."""
    if source is None:
        return None
    files = origin.files(source)
    return key_of(
        source.options(), [_content_key(file) for file in files], label_files(files) if files[1:] else []
    )


def _content_key(file: File) -> str:
    """A remote file is not downloaded for this: it goes by its address and what its server says of it."""
    if file.is_local:
        return hash_file(Path(file.path))
    marks = ("size", "ETag", "etag", "md5Hash", "LastModified", "Last-Modified", "created")
    paths = (
        [f"{file.path}/{name}" for name in ("zarr.json", ".zmetadata", ".zgroup")]
        if file.kind == ZARR
        else [file.path]
    )
    with reading(file):
        facts = [file.system.info(path) for path in paths if file.system.exists(path)]
    return key_of(file.name, [[str(own.get(mark)) for mark in marks] for own in facts])

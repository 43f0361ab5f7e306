"""What a finished run keeps so that it can answer new questions, and `reroute what-if`, which asks them."""

import re
from pathlib import Path
from typing import Any

import xarray as xr
from pydantic import Field

from sci_reroute.core.emulator import Emulator
from sci_reroute.data.files.sources import reading
from sci_reroute.data.trajectories import MOST_BYTES_HELD, Trajectories
from sci_reroute.engine.ledger import hash_file, key_of
from sci_reroute.engine.saving import load
from sci_reroute.engine.stores import netcdf_writing
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.answering import ANSWERS, Models, Question
from sci_reroute.jobs.folder import LEDGER, RunFolder
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.probing import behaves_as_recorded
from sci_reroute.jobs.schema import EmulatorSection, NewQuery, PythonName, Section, Source, Training
from sci_reroute.jobs.study import call_factory, open_source, source_key
from sci_reroute.jobs.user_code import UserCode

FINISHED, MODELS, DATA = "setup", "models", "data.nc"
BEHAVIOUR = "behaviour"


class Setup(Section):
    """The ledger's facts about a finished run. Paths are relative to `job_folder`, and that to the run."""

    models: dict[str, str]
    job_folder: str
    data: Source
    data_key: str
    renamed: dict[str, str] = Field(default_factory=dict)
    emulator: EmulatorSection
    training: Training
    function: PythonName | None = None
    code: dict[str, str]


def ask(run: Path, query: NewQuery, out: Path | None, trust_code: bool) -> dict[str, Any]:
    folder = RunFolder(run)
    setup = read_setup(folder)
    rerouted, baseline = load_models(folder, setup, trust_code)
    data = xr.Dataset() if query.data and not query.sensitivity else load_data(folder, setup)
    models = Models(rerouted, baseline, data, setup.training, bool(setup.code))
    question = Question(query, models.rerouted, data, setup.data, Origin())
    drivers = re.sub(r"[^\w+]", "_", "+".join(question.do))[:60]
    name = query.name or f"what-if-{drivers}-{question.key()[:8]}"
    target = RunFolder(out, create=True) if out else folder
    with target.locked():
        answer = answer_in(target, name, question, models, folder.stages[FINISHED].key)
    return {"run": str(run), "queries": {name: answer}}


def answer_in(folder: RunFolder, name: str, question: Question, models: Models, key: str) -> dict[str, Any]:
    """Answer unless that has been done. `key` is that of the models."""

    def write(draft: Path) -> dict[str, Any]:
        provenance = {"Query": str(question.query.given()), "Run": key}
        return question.answer(models, name, draft / ANSWERS, provenance) | {"models": key}

    stage = f"{ANSWERS}/{name}"
    redone = folder.ensure(stage, key_of(stage, key, question.key(), *question.behaviour_keys(models)), write)
    files = [str(folder.path / file) for file in folder.stages[stage].files]
    return folder.stages[stage].facts | {"files": files, "redone": redone}


def copy_data(trajectories: Trajectories, draft: Path) -> dict[str, Any]:
    """Copy the emulator's variables into the run, so that it can travel alone."""
    used = trajectories.data[list(dict.fromkeys(source.variable for source in trajectories.sources.values()))]
    kept = used.drop_encoding().drop_attrs(deep=False).copy()
    for variable in kept.variables.values():
        variable.attrs = {
            key: text for key in ("units", "long_name") if isinstance(text := variable.attrs.get(key), str)
        }
    # netCDF forbids some names that a table's header may have, such as a/b.
    awkward = [name for name in map(str, kept.variables) if not name.isidentifier()]
    renamed = {f"renamed_{index}": name for index, name in enumerate(awkward)}
    if kept.nbytes > MOST_BYTES_HELD:
        kept = kept.chunk("auto")
    with netcdf_writing():
        kept.rename({name: alias for alias, name in renamed.items()}).to_netcdf(
            draft / DATA, engine="netcdf4"
        )
    return {"renamed": renamed}


def read_setup(folder: RunFolder) -> Setup:
    unfinished = ReRouteError(f"The training in {folder.path} has not finished. Run its job again, to go on.")
    if FINISHED not in folder.stages or "models" not in folder.stages[FINISHED].facts:
        raise unfinished
    setup = Origin(title=str(folder.path / LEDGER)).validate(Setup, folder.stages[FINISHED].facts)
    if any(name not in folder.stages or folder.stages[name].key != key for name, key in setup.models.items()):
        raise unfinished
    return setup


def load_models(folder: RunFolder, setup: Setup, trust_code: bool) -> tuple[Emulator, Emulator | None]:
    emulator = pathway = None
    if named := [name for name in (setup.emulator.factory, setup.function) if name]:
        origin = Origin(folder.path.resolve() / setup.job_folder)
        if not trust_code:
            files = sorted({str(origin.resolve(name.rpartition(":")[0]).resolve()) for name in named})
            raise ReRouteError(
                f"This run needs Python code from {files}. Read it, and pass --trust-code if you trust it."
            )
        for file, digest in setup.code.items():
            if not (path := origin.resolve(file).resolve()).is_file() or hash_file(path) != digest:
                raise ReRouteError(
                    f"Expected {path} as it was when the run was trained, found it changed or missing. "
                    "Put it back, or run the job again."
                )
        code = UserCode(origin)
        emulator = call_factory(setup.emulator, code) if setup.emulator.factory else None
        pathway = code.function(setup.function) if setup.function else None
    rerouted = load(folder.inside(f"{MODELS}/rerouted"), emulator, pathway)
    baseline = load(folder.inside(f"{MODELS}/baseline"), emulator) if "baseline" in setup.models else None
    for name, model in (("rerouted", rerouted), ("baseline", baseline)):
        recorded = model and named and folder.stages[name].facts.get(BEHAVIOUR)
        if model and recorded and not behaves_as_recorded(model, recorded):
            raise ReRouteError(
                f"Expected {' and '.join(named)} to compute what it did in training, found other values. "
                "A file or a package that it reads has changed. Put that back, or run the job again."
            )
    return rerouted, baseline


def load_data(folder: RunFolder, setup: Setup) -> xr.Dataset:
    if DATA in folder.stages[FINISHED].files:
        path = folder.inside(DATA)
        with reading(path):
            if hash_file(path) != folder.stages[FINISHED].files[DATA]:
                raise ReRouteError(
                    "expected the run's copy of its data, found it changed. Give other data with --data."
                )
            return xr.load_dataset(path, engine="netcdf4").rename(setup.renamed)
    origin = Origin(folder.path.resolve() / setup.job_folder)
    try:
        if source_key(setup.data, origin) != setup.data_key:
            raise ReRouteError(f"{setup.data.path} changed after training.")
        return open_source(setup.data, origin)
    except (ReRouteError, OSError) as error:
        raise ReRouteError(
            f"The run holds no copy of its data, and cannot use the originals: {error} Name them with --data, "
            "or run the job again. With --keep-data, a run works without them."
        ) from None

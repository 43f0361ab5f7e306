"""`reroute check` and `reroute run`."""

import os
from pathlib import Path
from typing import Any

from sci_reroute.api.assess import assess
from sci_reroute.api.finetune import finetune, sample_to_examine
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.windows import find_windows
from sci_reroute.engine.ledger import key_of
from sci_reroute.engine.preflight import running
from sci_reroute.engine.saving import load, save
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.answering import ANSWERS, Models, Question
from sci_reroute.jobs.finished import BEHAVIOUR, DATA, FINISHED, MODELS, answer_in, copy_data
from sci_reroute.jobs.folder import RunFolder
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.probing import behaves_as_recorded, record_behaviour
from sci_reroute.jobs.schema import SHARED_BY_ALL_TRAINING, Job
from sci_reroute.jobs.study import Study, source_key
from sci_reroute.trust import USE_WITH_CARE, record
from sci_reroute.trust.assessment import Assessment
from sci_reroute.trust.query import assess_fit
from sci_reroute.trust.verdict import doubts_about_query
from sci_reroute.trust.wording import as_text, sentence


def check_job(job: Job, origin: Origin) -> dict[str, Any]:
    """Says only what the run will find too. So it examines the very same sample, and fits nothing."""
    study, training = Study(job, origin), job.training
    questions = _questions(study)
    # Queries may bring their own data, but are judged against those that the model will be trained on.
    with running(study.model) as device:
        windows = find_windows(study.model, study.trajectories, training.horizon or 1, training.skip_missing)
        sample = sample_to_examine(windows, **training.given("updates", "batch_size"))
        study.model.record[record.KEY] = record.examine(study.model, sample, device, with_outputs=False)
    assessments = {name: question.assess(study.model) for name, question in questions.items()}
    if not assessments:  # The data alone still show how entangled the drivers are.
        assessments["(none)"] = assess(study.model, study.data)
    emulator = study.emulator
    return {
        "ready": study.pathway is not None,
        "sizes": {str(dim): size for dim, size in study.data.sizes.items()},
        "state": list(emulator.state),
        "drivers": list(emulator.drivers),
        "diagnostics": list(emulator.diagnostics),
        "queries": {name: _before_training(assessment) for name, assessment in assessments.items()},
    }


def _before_training(found: Assessment) -> dict[str, Any]:
    """With no verdict, and no word on the pathway, since the run may yet correct it."""
    doubts = [sentence(doubt) for doubt in doubts_about_query(found)]
    opening = (
        f'No verdict until the run. At best it will be "{USE_WITH_CARE}":'
        if doubts
        else "No verdict until the run. So far nothing speaks against it."
    )
    details = {
        subject: lines for subject, lines in found.sections().items() if subject not in ("Also", "Pathway")
    }
    unsaid = {"verdict": None, "headline": opening, "reasons": doubts, "changes": []}
    return {"assessment": found.to_dict() | unsaid, "text": as_text({opening: doubts} | details)}


def run_job(job: Job, origin: Origin, out: Path | None = None, keep_data: bool = False) -> dict[str, Any]:
    if not job.pathway:
        with origin.at("pathway"):
            raise ReRouteError(
                "this field is required for a run. It says what the driver does directly in one step."
            )
    study = Study(job, origin)
    questions = _questions(study)
    folder = RunFolder(out or origin.resolve(job.out or f"{Path(origin.title).stem}-run"), create=True)
    with folder.locked():
        training = _Training(study, folder)
        models = training.run(keep_data or job.keep_data)
        current = folder.stages[FINISHED].key
        answers = {
            name: answer_in(folder, name, question, models, current) for name, question in questions.items()
        }
        folder.discard_unfinished()
    model = models.rerouted
    fitted = assess_fit(record.record_of(model) or {}, model.gains, model.record["layout"]["units"])
    return {
        "run": str(folder.path),
        "models": training.summaries,
        "assessment": fitted.to_dict(),
        "replay": fitted.sections().get("Replay", []),
        "queries": answers,
        "outdated": [
            name.removeprefix(f"{ANSWERS}/")
            for name, stage in folder.stages.items()
            if stage.facts.get("models", current) != current and name.startswith(ANSWERS)
        ],
    }


def _questions(study: Study) -> dict[str, Question]:
    return {
        name: Question(query, study.model, study.data, study.job.data, study.origin, "queries", name)
        for name, query in study.job.queries.items()
    }


class _Training:
    """Each stage's key holds all that its result depends on, which includes the key of the stage before."""

    def __init__(self, study: Study, folder: RunFolder) -> None:
        self.study, self.folder = study, folder
        self.summaries: dict[str, dict[str, Any]] = {}
        self.keys: dict[str, str] = {}
        self.behaviours: list[dict[str, Any]] = []

    def run(self, keep_data: bool) -> Models:
        study, job = self.study, self.study.job
        assert job.pathway
        section, emulator = job.emulator, study.emulator
        data_key = source_key(job.data, study.origin)
        described = section.given() | {"weights": None}  # Their values count, and not their file's name.
        key = key_of(data_key, described, study.emulator_key, job.training.seed)
        if section.pretraining or not section.factory:
            options = job.training.given(*SHARED_BY_ALL_TRAINING)
            options |= section.pretraining.given() if section.pretraining else {}
            emulator = self._train("pretrained", key, emulator, options)
            key = self.keys["pretrained"]

        options = {name: value for name, value in job.training.given().items() if name != "baseline"}
        rerouting = key_of(key, study.reference, job.pathway.given(), study.pathway_key)
        rerouted = self._train("rerouted", rerouting, study.reroute(emulator), options)
        options.pop("calibrate", None)
        # Last, since it trains the emulator in place.
        baseline = self._train("baseline", key, emulator, options) if job.training.baseline else None

        setup = {
            "models": self.keys,
            "job_folder": Path(
                os.path.relpath(study.origin.folder.resolve(), self.folder.path.resolve())
            ).as_posix(),
            "data": job.data.given(),
            "data_key": data_key,
            "emulator": section.given(),
            "training": job.training.given(),
            "function": job.pathway.function,
            "code": study.code.hashes(),
        }
        key = key_of(self.keys, *self.behaviours)
        self.folder.ensure(
            FINISHED,
            key,
            lambda draft: copy_data(study.trajectories, draft) if keep_data else {},
            redo=FINISHED in self.folder.stages and (DATA in self.folder.stages[FINISHED].files) != keep_data,
        )
        self.folder.note(FINISHED, setup)
        return Models(rerouted, baseline, study.data, job.training, bool(study.code.modules))

    def _train(self, name: str, key: str, model: Emulator, options: dict[str, Any]) -> Emulator:
        study, folder = self.study, self.folder
        own_code = study.job.emulator.factory or (name == "rerouted" and study.pathway_key)

        def keep(trained: Emulator, draft: Path, facts: dict[str, Any]) -> dict[str, Any]:
            save(trained, draft / MODELS / name)
            return facts | ({BEHAVIOUR: record_behaviour(trained, study.windows)} if own_code else {})

        def train(draft: Path) -> dict[str, Any]:
            with study.origin.at(*(("emulator", "pretraining") if name == "pretrained" else ("training",))):
                history = finetune(model, study.data, out=draft / "scratch", **options)
            return keep(model, draft, {"validation_loss": float(history["validation_loss"].min())})

        key = self.keys[name] = key_of(name, key, options)
        changed = False
        if folder.is_current(name, key):
            facts = folder.stages[name].facts
            if folder.is_old(name):  # Saving it again drops its rows.
                folder.make(name, key, lambda draft: keep(self._load(name), draft, facts))
            elif BEHAVIOUR in facts:
                changed = not behaves_as_recorded(self._load(name), facts[BEHAVIOUR])
        redone = folder.ensure(name, key, train, redo=changed)
        facts = folder.stages[name].facts
        self.summaries[name] = {"validation_loss": facts["validation_loss"], "redone": redone}
        self.behaviours += [facts[BEHAVIOUR]] if BEHAVIOUR in facts else []
        return self._load(name)

    def _load(self, name: str) -> Emulator:
        study, job = self.study, self.study.job
        own_pathway = study.pathway if name == "rerouted" and job.pathway and job.pathway.function else None
        return load(
            self.folder.path / MODELS / name, study.emulator if job.emulator.factory else None, own_pathway
        )

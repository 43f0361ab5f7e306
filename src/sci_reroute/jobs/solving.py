"""`reroute solve` and `reroute export`, on a finished run."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.api.export import export
from sci_reroute.api.solution import Solution
from sci_reroute.api.solve import solve
from sci_reroute.data.trajectories import TRAJECTORY
from sci_reroute.engine.ledger import key_of
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.answering import Models, Question
from sci_reroute.jobs.finished import FINISHED, answer_in, load_data, load_models, read_setup
from sci_reroute.jobs.folder import RunFolder
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import NewQuery, Source
from sci_reroute.jobs.settings import find_driver, with_shared_unit
from sci_reroute.jobs.study import open_source


@dataclass
class Search:
    """The arguments of `solve`, as they were typed."""

    vary: dict[str, str]
    target: dict[str, str]
    tolerance: dict[str, str]
    shared: bool
    points: int | None


class _Solved(Question):
    """The what-if at the setting that was found. The query's `set` names the varied drivers too."""

    def solve(self, models: Models, search: Search) -> Solution:
        model = models.rerouted
        drivers = [*model.drivers, *model.prescribed]
        vary = {find_driver(name, drivers): range_of(text) for name, text in search.vary.items()}
        options = self.query.given("steps", "start", "members", "seed")
        options |= {"shared": search.shared, "tolerance": search.tolerance, "points": search.points}
        others = {name: value for name, value in self.do.items() if name not in vary}
        self.solution = solve(model, self.data, vary, search.target, do=others, warn=False, **options)
        self.do |= {name: self.solution.setting[name] for name in vary}
        return self.solution

    def key(self) -> str:
        return key_of(super().key(), _as_json(self.solution.setting), self.solution.headline)

    def _in_words(self) -> str:
        return self.solution.headline


def solve_run(
    run: Path, query: NewQuery, search: Search, out: Path | None, trust_code: bool
) -> dict[str, Any]:
    folder = RunFolder(run)
    setup = read_setup(folder)
    rerouted, baseline = load_models(folder, setup, trust_code)
    data = xr.Dataset() if query.data else load_data(folder, setup)
    models = Models(rerouted, baseline, data, setup.training, bool(setup.code))
    question = _Solved(query, rerouted, data, setup.data, Origin())
    found = question.solve(models, search)
    drivers = re.sub(r"[^\w+]", "_", "+".join(search.vary))[:60]
    name = query.name or f"solve-{drivers}-{question.key()[:8]}"
    target = RunFolder(out, create=True) if out else folder
    with target.locked():
        answer = answer_in(target, name, question, models, folder.stages[FINISHED].key)
    return {
        "run": str(run),
        "reached": found.reached,
        "verdict": found.verdict,
        "solution": found.sentences(),
        "trajectories": list(map(str, found.reached_by[TRAJECTORY].values))
        if found.reached_by.ndim
        else None,
        "reached_by": found.reached_by.values.tolist(),
        "setting": _as_json(found.setting),
        "outcome": _as_json(found.outcome),
        "interval": None if found.interval is None else _as_json(found.interval),
        "queries": {name: answer},
    }


def range_of(text: str) -> list[str]:
    if len(ends := [end.strip() for end in text.split(":")]) != 2 or not all(ends):
        raise ReRouteError(f"Expected --vary DRIVER=LOW:HIGH, found the range {text!r:.80}.")
    return with_shared_unit(ends)


def export_run(
    run: Path, path: Path, data: Source | None, overwrite: bool, trust_code: bool
) -> dict[str, Any]:
    """`data` are read as the run's were, but for the options that they give."""
    folder = RunFolder(run)
    setup = read_setup(folder)
    model, _ = load_models(folder, setup, trust_code)
    like = (
        open_source(Source(**setup.data.options() | data.given()), Origin())
        if data
        else load_data(folder, setup)
    )
    return {"run": str(run), "file": str(path)} | export(model, path, like, overwrite=overwrite)


def _as_json(values: xr.Dataset) -> dict[str, Any]:
    return {str(name): np.ma.masked_invalid(each.values).tolist() for name, each in values.items()}

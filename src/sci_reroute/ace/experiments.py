"""A CO2 what-if with an ACE model, from the words that name it to a folder of results."""

from collections.abc import Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace import results
from sci_reroute.ace.analysis import Analysis, write_setting
from sci_reroute.ace.question import Question
from sci_reroute.ace.reading import Data
from sci_reroute.ace.storms import StormWatch, write_all_tracks
from sci_reroute.api.answer import Answer
from sci_reroute.api.what_if import what_if as roll_out
from sci_reroute.climate.extremes import Extremes
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.ledger import Ledger, StaleWork, remove
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.results import home_of, read_status, retire
from sci_reroute.engine.streaming import Observer
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Precision

STAGE = "what-if"
REMEDY = "Repeat its settings to resume it, choose another --out, or pass --overwrite."


def what_if(
    model: Emulator,
    data: Data,
    out: str | PathLike[str],
    *,
    report: bool = True,
    overwrite: bool = False,
    precision: Precision | None = "default",
    progress: bool = True,
    observers: Sequence[Observer] = (),
    **options: Any,
) -> dict[str, Answer]:
    """Run the data's own forcing and each scenario side by side, on the same noise, into the folder `out`.

    The same call resumes an unfinished run. Under `torchrun` the ranks share the starts or the members.

    Args:
        options: the question, as in `sci_reroute.ace.question.Question`: `co2`, `sst_offset`, `starts` and so
            on. Any others are for `rr.what_if`, such as `batch_size`.

    Returns:
        The answer of each model, "rerouted" or "baseline", as `open_results` gives them.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> answers = rr.ace.what_if(model, "era5/", "doubled/", co2="2x", steps=4,
        ...                          variables=["TMP2m"], report=False)
        >>> list(answers), "TMP2m" in answers["baseline"].effect
        (['baseline'], True)
    """
    out, ranks = Path(out), Ranks()
    question = Question(
        model,
        data,
        **{each.name: options.pop(each.name) for each in fields(Question) if each.name in options},
    )
    given, steps = question.given, question.given.sizes[TIME] - 1
    split, shares = _share(given.sizes[TRAJECTORY], question.members, ranks.count)
    settings = question.settings() | {"split over ranks": [split, len(shares)]}
    ledger = Ledger(out, ranks=ranks, discard=retire)
    with ledger.locked(), question.few_open_files():
        folder = ledger.on_leader(lambda: _claim(ledger, settings, overwrite))
        if ranks.index < len(shares):
            share = shares[ranks.index]
            chosen = {TRAJECTORY: slice(share[0], share[-1] + 1)} if split == TRAJECTORY else {}
            own = {name: values.isel(chosen, missing_dims="ignore") for name, values in question.do.items()}
            options |= {"members": share if split == MEMBER else question.members, "seed": question.seed}
            options |= {"mean": question.mean, "variables": question.variables, "precision": precision}
            options |= {"progress": progress and ranks.leading}
            for name, each in question.models.items():
                path, part = results.part_path(folder, name, ranks.index, len(shares)), given.isel(chosen)
                if not _is_answered(path, each, part, own, steps):
                    watches = [*_observers(question, part, name, path), *observers]
                    roll_out(each, part, own, steps, out=path, observers=watches, **options)
                results.describe_part(path, name)
        ranks.barrier()
        if ranks.leading:
            if question.cyclones:
                write_all_tracks(folder)
            write_setting(folder, question)
            Analysis(folder, question.spin_up_days).write(question.levels, report)
            if folder != out:
                made, earlier = ([path.name for path in results.outputs_in(each)] for each in (folder, out))
                ledger.publish(STAGE, STAGE, dict.fromkeys([*made, results.QUESTION], ""), replaced=earlier)
        ranks.barrier()
        answers = results.open_results(out)
        ledger.on_leader(lambda: ledger.release(STAGE))
    return answers


def _observers(question: Question, given: xr.Dataset, model: str, path: Path) -> list[Any]:
    observers: list[Any] = [StormWatch(given, model, path)] if question.cyclones else []
    if question.statistics:
        file = path.with_suffix(results.EXTREMES_SO_FAR)
        observers.append(Extremes(question.statistics, given[TIME].values, question.step_days, file))
    return observers


def _share(starts: int, members: int | None, ranks: int) -> tuple[str, list[list[int]]]:
    """The dimension that the ranks divide, and each one's part of it."""
    split, count = (MEMBER, members) if members and members > starts else (TRAJECTORY, starts)
    return split, [part.tolist() for part in np.array_split(np.arange(count), min(count, ranks))]


def _claim(ledger: Ledger, question: dict[str, Any], overwrite: bool) -> Path:
    """The folder to work in: a draft, where a finished run must stay until its replacement is whole."""
    folder = ledger.path
    if (folder / results.TIME_MEANS).exists() and (folder / results.QUESTION).is_file():
        results.read_settings(folder / results.QUESTION)  # Only our own results are ever replaced.
        if overwrite or results.outputs_in(ledger.draft(STAGE)):
            folder = ledger.draft(STAGE)
        elif STAGE not in ledger.claims:  # Or else its call was stopped at the very end.
            raise ReRouteError(f"{folder} holds a finished run. Choose another --out, or pass --overwrite.")
    asked = folder / results.QUESTION
    recorded = results.read_settings(asked) if asked.is_file() else None
    ledger.claim(STAGE, question, results.outputs_in(folder), REMEDY, overwrite, recorded)
    folder.mkdir(parents=True, exist_ok=True)
    results.write_settings(asked, question)
    return folder


def _is_answered(
    path: Path, model: Emulator, given: xr.Dataset, do: dict[str, xr.DataArray], steps: int
) -> bool:
    """Whether a stopped job had finished this part. One that cannot go on is cleared away."""
    if not path.exists() or path.with_name(f"{path.name}.restart").exists():  # Version 1 kept it there.
        return False
    try:
        status = read_status(path)
    except ReRouteError:
        status = {}
    if not status.get("complete"):
        retire(path)
        return False
    fingerprint = Forcing(model, trajectories_for(model, given), do, steps).fingerprint
    if status.get("forcing", fingerprint) != fingerprint:
        raise StaleWork(f"{path} is from a run that differs in its forcing. {REMEDY}")
    remove(home_of(path))
    return True

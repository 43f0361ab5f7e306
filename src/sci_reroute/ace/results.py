"""The folder that a what-if writes: each model's means as they stream, then its time means and report."""

import json
from collections.abc import Mapping, Sequence
from datetime import timedelta
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from sci_reroute.api.answer import Answer, open_answer
from sci_reroute.climate.scenarios import HISTORICAL
from sci_reroute.climate.scores import after_start, time_mean
from sci_reroute.data.drafts import draft_of, write_atomically
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.results import has_results, read_status
from sci_reroute.engine.results import open_results as open_arms
from sci_reroute.engine.stores import netcdf_writing
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

VERSION = 1
QUESTION, TIME_MEANS, REPORT, TRACKS = "question.json", "time_mean.nc", "report.html", "tracks.csv"
STORMS = ".cyclones.npz"
OUTPUTS = [
    *(
        f"{model}{part}{kind}"
        for model in ("rerouted", "baseline")
        for part in ("", "-part[0-9]*")
        for kind in (".zarr.restart", ".zarr.unfinished", ".zarr", STORMS)
    ),
    *(TIME_MEANS, REPORT, TRACKS),
]
WORST_FIRST = ["unknown", "extrapolated", "interpolated", "observed"]
CAUTION = (
    "ReRoute is a research tool. It does not replace a physical climate model, and is not policy guidance."
)


def open_results(folder: str | PathLike[str]) -> dict[str, Answer]:
    """Each model's answer, lazily, with the ranks' parts joined."""
    folder = Path(folder)
    question = read_settings(folder / QUESTION)
    split, count = question["split over ranks"]
    answers = {}
    for model in question["models"]:
        paths = [part_path(folder, model, index, count) for index in range(count)]
        if all(map(has_results, paths)):
            answers[model] = open_answer(paths[0]) if count == 1 else _join(paths, split)
    return answers


def part_path(folder: Path, model: str, index: int, count: int) -> Path:
    return folder / (f"{model}.zarr" if count == 1 else f"{model}-part{index}.zarr")


def outputs_in(folder: Path) -> list[Path]:
    return [path for pattern in OUTPUTS for path in sorted(folder.glob(pattern))]


def write_settings(path: Path, settings: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": VERSION, **settings}, indent=1).encode())


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ReRouteError(
            f"Expected the settings of a run in {path}, but it cannot be read: {error}"
        ) from None
    require_known_version(settings.get("version"), VERSION, path)
    return settings


def describe_part(path: Path, model: str) -> None:
    for arm in read_status(path)["arms"]:
        zarr.open_group(path / arm, mode="r+").attrs.update(
            _global_attributes(f"{arm} run of the {model} model")
        )


def write_time_means(
    folder: Path,
    answers: Mapping[str, Answer],
    scenarios: Sequence[str],
    stds: Mapping[str, float],
    steps: int,
    timestep: timedelta,
) -> None:
    """One file over (model, run, member, trajectory, lat, lon). Its presence marks the what-if as finished."""
    facts = {"steps": steps, "step_seconds": timestep.total_seconds()}
    with draft_of(folder / TIME_MEANS) as draft, netcdf_writing():
        xr.Dataset(attrs=_global_attributes("means over all steps after init_time") | facts).to_netcdf(draft)
        for name in next(iter(answers.values())).factual.data_vars:
            means = xr.concat(
                [_means_of(answer, str(name), bool(scenarios)) for answer in answers.values()], "model"
            )
            means = means.assign_coords(model=list(answers), run=[FACTUAL, *scenarios]).astype("float32")
            means.attrs |= {"cell_methods": "time: mean", "normalisation_std": stds[str(name)]}
            means.to_dataset().to_netcdf(draft, mode="a")


def write_report(
    folder: Path, answers: Mapping[str, Answer], question: Mapping[str, Any], land: xr.DataArray | None
) -> None:
    from sci_reroute.report.climate import climate_figures  # matplotlib takes a second to import.

    first = next(iter(answers.values()))
    scenarios = [Path(text).name if Path(text).is_file() else text for text in question["CO2"]]
    changes = [f"CO2 {' or '.join(scenarios)}"] if scenarios != [HISTORICAL] else []
    changes += [f"SST {question['SST offset']:+g} K"] if question["SST offset"] else []
    arms = {
        model: (answer.factual, answer.counterfactual if changes else None)
        for model, answer in answers.items()
    }
    starts = question["starts"]
    facts = {"Starts": starts[0] if len(starts) == 1 else f"{len(starts)}, from {starts[0]} to {starts[-1]}"}
    first.report(
        folder / REPORT,
        title=f"What if: {', '.join(changes)}" if changes else None,
        variables=[],
        figures=climate_figures(arms, land),
        provenance=facts | {"Ocean": question["ocean"], "Caution": CAUTION},
    )


def _join(paths: list[Path], split: str) -> Answer:
    parts = [open_arms(path)[0] for path in paths]
    arms = {arm: xr.concat([part[arm] for part in parts], split, join="inner") for arm in parts[0]}
    assessments = [open_answer(path).assessment for path in paths]
    worst = min(assessments, key=lambda each: (WORST_FIRST.index(each.support), -len(each.warnings)))
    return Answer(arms, lambda: worst)


def _means_of(answer: Answer, name: str, intervened: bool) -> xr.DataArray:
    means = []
    for arm in (FACTUAL, COUNTERFACTUAL) if intervened else (FACTUAL,):
        values = getattr(answer, arm)[name]
        if "scenario" in values.dims:  # The scenarios share one factual run.
            values = values.isel(scenario=slice(1 if arm == FACTUAL else None))
            values = values.drop_vars("scenario").rename(scenario="run")
        else:
            values = values.expand_dims("run")
        means.append(time_mean(after_start(values)))
    return xr.concat(means, "run")


def _global_attributes(title: str) -> dict[str, str]:
    source = f"ACE, run by sci-reroute {version('sci-reroute')}"
    return {"Conventions": "CF-1.8", "title": f"ACE what-if: {title}", "source": source, "comment": CAUTION}

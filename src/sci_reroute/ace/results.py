"""The folder that a what-if writes: each model's means as they stream, then what is made of them."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from sci_reroute.api.answer import Answer, open_answer
from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.results import has_results, read_status
from sci_reroute.engine.results import open_results as open_arms
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError

VERSION = 1
QUESTION, TIME_MEANS, REPORT, TRACKS = "question.json", "time_mean.nc", "report.html", "tracks.csv"
SETTING, EFFECTS, DIAGNOSTICS, EXTREMES = "setting.nc", "effects.nc", "diagnostics.csv", "extremes.nc"
STORMS, EXTREMES_SO_FAR, LEVELS = ".cyclones.npz", ".extremes.nc", "-levels.nc"
OUTPUTS = [
    *(
        f"{model}{part}{kind}"
        for model in ("rerouted", "baseline")
        for part in ("", "-part[0-9]*")
        for kind in (".zarr.restart", ".zarr.unfinished", ".zarr", STORMS, EXTREMES_SO_FAR)
    ),
    *(f"{model}{LEVELS}" for model in ("rerouted", "baseline")),
    *(TIME_MEANS, REPORT, TRACKS, SETTING, EFFECTS, DIAGNOSTICS, EXTREMES),
]
WORST_FIRST = ["unknown", "extrapolated", "interpolated", "observed"]
CAUTION = (
    "ReRoute is a research tool. It does not replace a physical climate model, and is not policy guidance."
)


def open_results(folder: str | PathLike[str]) -> dict[str, Answer]:
    """Each model's answer, lazily, with the ranks' parts joined.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> answers = rr.ace.what_if(model, "era5/", "doubled/", co2="2x", steps=4,
        ...                          variables=["TMP2m"], report=False)
        >>> rr.ace.open_results("doubled/")["baseline"].effect["TMP2m"].dims[-2:]
        ('lat', 'lon')
    """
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
            global_attributes(f"{arm} run of the {model} model")
        )


def _join(paths: list[Path], split: str) -> Answer:
    parts = [open_arms(path)[0] for path in paths]
    arms = {arm: xr.concat([part[arm] for part in parts], split, join="inner") for arm in parts[0]}
    assessments = [open_answer(path).assessment for path in paths]
    worst = min(assessments, key=lambda each: (WORST_FIRST.index(each.support), -len(each.warnings)))
    return Answer(arms, lambda: worst)


def global_attributes(title: str) -> dict[str, str]:
    source = f"ACE, run by sci-reroute {version('sci-reroute')}"
    return {"Conventions": "CF-1.8", "title": f"ACE what-if: {title}", "source": source, "comment": CAUTION}

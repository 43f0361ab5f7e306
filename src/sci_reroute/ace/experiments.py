"""A CO2 what-if with an ACE model, from the words that name it to a folder of results."""

import hashlib
import math
from collections.abc import Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace import results
from sci_reroute.ace.emulator import SEA_TEMPERATURE, ace_of, co2_name
from sci_reroute.ace.plugin import hash_rerouting
from sci_reroute.ace.reading import Data, open_data, rollout_data
from sci_reroute.ace.storms import StormWatch, write_all_tracks
from sci_reroute.api.answer import Answer
from sci_reroute.api.what_if import what_if as roll_out
from sci_reroute.climate.scenarios import HISTORICAL, co2_scenario
from sci_reroute.climate.windows import shifted
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.ledger import Ledger, StaleWork, remove
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.results import home_of, read_status, retire
from sci_reroute.engine.tensor_files import hash_tensors, weights_of
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import Precision

DAYS_PER_PERIOD = {"day": 1, "month": 30, "year": 365}
MOST_SST_OFFSET = 30
STAGE = "what-if"
REMEDY = "Repeat its settings to resume it, choose another --out, or pass --overwrite."


def what_if(
    model: Emulator,
    data: Data,
    out: str | PathLike[str],
    *,
    co2: str | Sequence[str] = HISTORICAL,
    sst_offset: float = 0,
    initial: Data | None = None,
    starts: Sequence[Any] | str | None = None,
    steps: int | None = None,
    members: int | None = None,
    seed: int = 0,
    baseline: Emulator | None = None,
    mean: int | str | None = "month",
    variables: Sequence[str] | None = None,
    cyclones: bool = False,
    report: bool = True,
    overwrite: bool = False,
    precision: Precision | None = "default",
    progress: bool = True,
    **options: Any,
) -> dict[str, Answer]:
    """Run the data's own forcing and each scenario side by side, on the same noise, into the folder `out`.

    The same call resumes an unfinished run. Under `torchrun` the ranks share the starts or the members.

    Args:
        data, initial, starts, steps: as for `rollout_data`.
        co2: one scenario or several: "historical", "year:1940", "560ppm", "4x", "1%", "random" or a table.
        sst_offset: kelvin added to the prescribed sea surface, in every scenario.
        members: noise members for each start, of a stochastic model.
        baseline: the unadapted model, to answer the same question.
        mean: "day", "month", "year", a number of steps, or None to keep every step. With several starts,
            months have 30 days and years 365.
        cyclones: track tropical cyclones in every arm as it runs.
        options: for `rr.what_if`, such as `batch_size`.

    Returns:
        The answer of each model, "rerouted" or "baseline", as `open_results` gives them.
    """
    out, ranks, ace = Path(out), Ranks(), ace_of(model)
    models = _name_models(model, baseline)
    forcing = open_data(model, data)
    given = rollout_data(model, forcing, initial, starts, steps)
    steps = given.sizes[TIME] - 1
    named = map(str, co2 if isinstance(co2, list | tuple) else [co2])
    scenarios = list(
        dict.fromkeys(HISTORICAL if text.strip().lower() == HISTORICAL else text for text in named)
    )
    do = _intervention(model, forcing, given, scenarios, sst_offset, seed)
    if TIME in given.coords and given[TIME].dtype.kind == "m" and mean in DAYS_PER_PERIOD:
        mean = round(DAYS_PER_PERIOD[str(mean)] * 86400 / ace.grid.timestep.total_seconds())
    if members is not None:
        require_count(members, "members")
        if members > 1 and not ace.stochastic:
            raise ReRouteError(
                f"This checkpoint draws no noise, so its {members} members would be identical. "
                "Make an ensemble from several starts instead."
            )
    split, shares = _share(given.sizes[TRAJECTORY], members, ranks.count)
    question = {
        "CO2": scenarios,
        "SST offset": sst_offset,
        "starts": [str(date) for date in given["init_time"].values],
        "steps": steps,
        "members": members,
        "seed": seed,
        "mean": mean,
        "variables": None if variables is None else list(variables),
        "cyclones": cyclones,
        "ocean": "none" if ace.config.ocean is None else "slab" if ace.config.ocean.slab else "prescribed",
        "models": {
            name: hash_tensors(weights_of(each)) + hash_rerouting(each) for name, each in models.items()
        },
        "starting state or CO2 values": _fingerprint(given, do.get(co2_name(model)), ace.state),
        "split over ranks": [split, len(shares)],
    }
    _rehearse(models, given, do, mean, variables)
    ledger = Ledger(out, ranks=ranks, discard=retire)
    with ledger.locked():
        folder = ledger.on_leader(lambda: _claim(ledger, question, overwrite))
        if ranks.index < len(shares):
            share = shares[ranks.index]
            chosen = {TRAJECTORY: slice(share[0], share[-1] + 1)} if split == TRAJECTORY else {}
            own = {name: values.isel(chosen, missing_dims="ignore") for name, values in do.items()}
            options |= {
                "members": share if split == MEMBER else members,
                "seed": seed,
                "precision": precision,
            }
            options |= {"mean": mean, "variables": variables, "progress": progress and ranks.leading}
            for name, each in models.items():
                path = results.part_path(folder, name, ranks.index, len(shares))
                if not _is_answered(path, each, given.isel(chosen), own, steps):
                    watches = [StormWatch(given.isel(chosen), name, path)] if cyclones else []
                    roll_out(each, given.isel(chosen), own, steps, out=path, observers=watches, **options)
                results.describe_part(path, name)
        ranks.barrier()
        if ranks.leading:
            answers = results.open_results(folder)
            if cyclones:
                write_all_tracks(folder)
            if report:
                land = given.isel({TRAJECTORY: 0, TIME: 0}).get("land_fraction")
                results.write_report(folder, answers, question, land)
            labels = [f"{each}, SST {sst_offset:+g} K" if sst_offset else each for each in scenarios]
            results.write_time_means(
                folder, answers, labels if do else [], ace.stds, steps, ace.grid.timestep
            )
            if folder != out:
                made, earlier = ([path.name for path in results.outputs_in(each)] for each in (folder, out))
                ledger.publish(STAGE, STAGE, dict.fromkeys([*made, results.QUESTION], ""), replaced=earlier)
        ranks.barrier()
        answers = results.open_results(out)
        ledger.on_leader(lambda: ledger.release(STAGE))
    return answers


def _name_models(model: Emulator, baseline: Emulator | None) -> dict[str, Emulator]:
    if baseline is None:
        return {"rerouted" if isinstance(model, ReRouted) else "baseline": model}
    if not isinstance(model, ReRouted) or isinstance(baseline, ReRouted):
        raise ReRouteError("Expected a rerouted model, and as its baseline a checkpoint with no pathway.")
    ours, theirs = ace_of(model), ace_of(baseline)
    for what in ("inputs", "outputs", "prescribed"):
        if differing := set(getattr(ours, what)) ^ set(getattr(theirs, what)):
            raise ReRouteError(
                f"Expected the baseline to have the model's {what}, found {sorted(differing)} in one."
            )
    return {"rerouted": model, "baseline": baseline}


def _intervention(
    model: Emulator,
    forcing: xr.Dataset,
    given: xr.Dataset,
    scenarios: list[str],
    sst_offset: float,
    seed: int,
) -> dict[str, xr.DataArray]:
    do, co2 = {}, co2_name(model)
    require_count(len(scenarios), "the number of CO2 scenarios", most=1000)
    require_count(seed, "seed", least=0)
    if scenarios != [HISTORICAL]:
        dates = _valid_times(given, forcing)
        factual = np.broadcast_to(given[co2].values, dates.shape)
        values = [co2_scenario(each, forcing[co2], factual, dates, seed) for each in scenarios]
        asked = xr.DataArray(np.stack(values), {"scenario": scenarios}, ("scenario", TRAJECTORY, TIME))
        do[co2] = asked if len(scenarios) > 1 else asked.squeeze("scenario", drop=True)
    if not isinstance(sst_offset, Real) or not math.fabs(sst_offset) <= MOST_SST_OFFSET:
        raise ReRouteError(f"Expected an SST offset of at most {MOST_SST_OFFSET} K, found {sst_offset!r}.")
    if sst_offset:
        ocean = ace_of(model).config.ocean
        name = ocean.surface_temperature_name if ocean else SEA_TEMPERATURE
        if name not in (*model.prescribed, *model.drivers):
            raise ReRouteError("An SST offset needs a prescribed ocean, found a model that computes its own.")
        do[name] = shifted(given[name], float(sst_offset))
    return do


def _valid_times(given: xr.Dataset, forcing: xr.Dataset) -> np.ndarray:
    """The dates of a rollout, over (trajectory, time)."""
    firsts = forcing.indexes[TIME].get_indexer(given["init_time"].values)
    return forcing[TIME].values[firsts[:, None] + np.arange(given.sizes[TIME])]


def _share(starts: int, members: int | None, ranks: int) -> tuple[str, list[list[int]]]:
    """The dimension that the ranks divide, and each one's part of it."""
    split, count = (MEMBER, members) if members and members > starts else (TRAJECTORY, starts)
    return split, [part.tolist() for part in np.array_split(np.arange(count), min(count, ranks))]


def _fingerprint(given: xr.Dataset, co2: xr.DataArray | None, state: Sequence[str]) -> str:
    digest = hashlib.sha256(b"" if co2 is None else co2.values.tobytes())
    for name in state:
        digest.update(given[name].isel({TIME: 0}, missing_dims="ignore").values.tobytes())
    return digest.hexdigest()


def _rehearse(
    models: dict[str, Emulator],
    given: xr.Dataset,
    do: dict[str, xr.DataArray],
    mean: int | str | None,
    variables: Sequence[str] | None,
) -> None:
    """Find mistakes before stopped work is discarded, and before the first model has run for hours."""
    for model in models.values():
        Forcing(model, trajectories_for(model, given), do, 1)
        if unknown := [name for name in variables or () if name not in model.outputs]:
            raise ReRouteError(
                f"Expected variables among the outputs {list(model.outputs)}, found {unknown}."
            )
    Recorder(given[TIME].values[:2], 1, (), 1, mean)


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

"""Ask an emulator what would have happened."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import xarray as xr

from sci_reroute.api.answer import Answer, stored_answer
from sci_reroute.api.assess import Assessor
from sci_reroute.api.interval import Interval
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.layout import trajectories_for
from sci_reroute.engine.labelling import Labeller
from sci_reroute.engine.preflight import running, tile_rows
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.rollout import Rollout
from sci_reroute.engine.scores import score
from sci_reroute.engine.stepper import Stepper
from sci_reroute.engine.stores import MemoryStore, store_for
from sci_reroute.engine.streaming import FileRun, Observer, stopped_dtype, stream
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import Precision
from sci_reroute.trust.excursions import WatchedRollout

MOST_MEMBERS = 1_000_000


def what_if(
    model: Emulator,
    data: xr.Dataset,
    do: Mapping[str, Any] | None = None,
    steps: int | None = None,
    *,
    start: Any = 0,
    members: int | Sequence[int] | None = None,
    seed: int = 0,
    variables: Sequence[str] | None = None,
    every: int = 1,
    mean: int | str | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    restart_seconds: float = 60,
    observers: Sequence[Observer] = (),
    chunk: int | None = None,
    batch_size: int | None = None,
    precision: Precision | None = "default",
    compile: bool | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Answer:
    """Roll each trajectory from its first time, with and without an intervention, on the same noise.

    Args:
        data: the starting state and the factual drivers. Later states are not needed.
        do: each driver's new value: a number; a DataArray over `time` (a scenario, aligned by label),
            over the data's other dimensions, or over a new one (a sweep); or a function of the
            factual DataArray.
        steps: by default, each trajectory runs for as long as its data do.
        start: delays the intervention, by a whole number of steps or until a time label.
        members: the size of a stochastic emulator's ensemble, or its members' numbers.
        variables: the outputs to keep.
        every: keep every n-th time.
        mean: keep time means instead, over n steps, or each "day", "month" or "year", or "all".
        out: a .zarr or .nc path to stream the results to. The same call resumes an unfinished run, from
            a restart that is written every `restart_seconds`. Earlier results need `overwrite`.
        observers: callables that get each chunk of every output, as a dict of one Dataset for each arm.
        chunk: steps held in memory at once. It never changes a trajectory.
        batch_size: rows given to the emulator at once. It changes rounding alone.
        precision: for `accelerate`. None runs the emulator exactly as it was written.
        compile: whether to compile the step. By default, only where the job is long enough to gain.

    Examples:
        A room in which the heater gives 1 kW more is, after a day, about 4.5 K warmer.

        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> answer = rr.what_if(room.model(), room.days(3), {"heater": lambda kW: kW + 1})
        >>> print(answer.effect["T"].sel(time=24).values.round(1))
        [4.5 4.5 4.5]
    """
    trajectories = trajectories_for(model, data)
    names = _kept_outputs(model, variables)
    path = None if out is None else Path(out)
    if path is not None:
        store_for(path)  # A wrong ending is refused before the data are scanned.
    dtype = None if path is None or overwrite else stopped_dtype(path)
    forcing = Forcing(model, trajectories, do, steps, start, ragged=steps is None, dtype=dtype)
    new_recorder = partial(Recorder, forcing.times, model.lead, names, every, mean, forcing.ends)
    recorder = new_recorder()
    with running(model, device) as device:
        rollout = WatchedRollout(
            *_setup(forcing, members, batch_size, precision, compile, device), seed, chunk
        )
        assessor = Assessor(rollout, seed)
        labeller = Labeller(rollout, names, with_members=members is not None)
        interval = None
        if model.rerouted or model.posterior.draws:
            numbers, tile = None if members is None else rollout.members, rollout.stepper.tile
            interval = Interval(forcing, new_recorder, names, numbers, seed, tile, precision, device)
        if path is None:
            memory = MemoryStore(labeller, recorder)
            stream(rollout, memory, observers, progress)
            answer = Answer(memory.datasets(), assessor, interval)
        else:
            run = FileRun(rollout, labeller, recorder, path, observers, assessor, seed)
            answer = stored_answer(*run.run(overwrite, progress, restart_seconds), interval)
    if mean is None:
        answer.measurements = trajectories.data[
            [name for name in labeller.variables if name in trajectories.data]
        ]
    return answer


def evaluate(
    model: Emulator,
    data: xr.Dataset,
    steps: int | None = None,
    *,
    metric: str = "rmse",
    per_trajectory: bool = False,
    cell_weights: Any = None,
    members: int | Sequence[int] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    precision: Precision | None = "default",
    compile: bool | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Errors of a rollout from each trajectory's first time, for each output that `data` holds.

    The result is over `time`, with `steps + 1` entries like those of `what_if` and a `step` coordinate.
    Missing values are left out. `metric` is "rmse", "mae" or "bias", over space and, unless
    `per_trajectory`, over trajectories. With `members`, the ensemble mean is scored. `cell_weights` is a
    DataArray over space. By default it is the area on a latitude, and `cell_weights=1` counts all cells alike.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> error = rr.evaluate(room.model(), room.days(5, seed=1), metric="mae")
        >>> error["T"].sizes["time"], error["T"].max().item() < 0.1
        (25, True)
    """
    trajectories = trajectories_for(model, data)
    forcing = Forcing(model, trajectories, steps=steps, ragged=True)
    with running(model, device) as device:
        rollout = Rollout(*_setup(forcing, members, batch_size, precision, compile, device), seed)
        return score(rollout, metric, per_trajectory, trajectories.cell_weights(cell_weights), progress)


def _setup(
    forcing: Forcing,
    members: Any,
    batch_size: int | None,
    precision: Precision | None,
    compile: bool | None,
    device: torch.device,
) -> tuple[Stepper, Forcing, list[int]]:
    tile = tile_rows(forcing.trajectories, device) if batch_size is None else batch_size
    require_count(tile, "batch_size")
    return Stepper(forcing.model, device, tile, precision, compile), forcing, _member_numbers(members)


def _member_numbers(members: Any) -> list[int]:
    if members is None:
        return [0]
    if isinstance(members, Integral) or not hasattr(members, "__len__"):
        require_count(members, "members", most=MOST_MEMBERS)
        return list(range(int(members)))
    require_count(len(members), "the number of members", most=MOST_MEMBERS)
    for number in members:
        require_count(number, "each member", least=0)
    return [int(number) for number in members]


def _kept_outputs(model: Emulator, variables: Sequence[str] | None) -> Sequence[str]:
    if variables is None:
        return model.outputs
    names = [variables] if isinstance(variables, str) else list(dict.fromkeys(variables))
    if not names or not set(names) <= set(model.outputs):
        raise ReRouteError(
            f"Expected variables to be some of the outputs {list(model.outputs)}, found {names}."
        )
    return names

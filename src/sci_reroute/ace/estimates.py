"""Before a long job: whether a checkpoint and its data fit together, and what the job will take."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.holding import can_hold
from sci_reroute.ace.memory import plan_memory
from sci_reroute.ace.question import Question
from sci_reroute.ace.reading import Data, open_data, open_runs
from sci_reroute.ace.recipe import settings_for
from sci_reroute.ace.samples import check_samples
from sci_reroute.ace.split import describe_split, split_times
from sci_reroute.climate.co2 import require_in_range
from sci_reroute.climate.concentrations import PPM
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.preflight import running
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import accelerate

LIBRARY_BYTES = 1e9
WEIGHT_COPIES_IN_ROLLOUT = 2  # Beside the weights, first the file as it is read and then their faster layout.
STATE_COPIES = 8  # The state, a chunk of outputs, float64 sums and a restart.
BACKWARD_COST, FREE_RUN_COST = 3, 1  # In forward steps.


@dataclass
class Estimate:
    """Sizes are in bytes and times in seconds, for one process on this machine."""

    findings: list[str]
    rollout_memory: float
    rollout_disk: float
    every_step_disk: float
    rollout_seconds: float
    training_memory: float
    training_disk: float
    training_seconds: float

    def __str__(self) -> str:
        return "\n".join(
            [
                *self.findings,
                f"What-if: about {_size(self.rollout_memory)} of memory and {_duration(self.rollout_seconds)}. "
                f"Monthly means take {_size(self.rollout_disk)}, and every step {_size(self.every_step_disk)}.",
                f"Fine-tune: about {_size(self.training_memory)} of memory, {_duration(self.training_seconds)} "
                f"and {_size(self.training_disk)} of disk.",
            ]
        )


def check(
    model: Emulator,
    data: Data | Sequence[Data],
    *,
    updates: int = 10_000,
    batch_size: int | None = None,
    horizon: int | None = None,
    years: str | None = None,
    validation_years: str | None = None,
    memory: float | None = None,
    scan: bool = True,
    **asked: Any,
) -> Estimate:
    """Refuse what a what-if would, and what a fine-tune would if the data hold the outputs. Then estimate both.

    Args:
        data: a run, or several. The what-if is on the first.
        scan: read all the training data, and not only the ends of each stretch. The forcing is always read.
        asked: the question, as for `what_if`. The other arguments are those of `finetune`, on one device.

    Examples:
        >>> import sci_reroute as rr
        >>> estimate = rr.ace.check(rr.ace.load("era5/"), "era5/", co2="2x", steps=4)
        >>> estimate.rollout_seconds > 0
        True
    """
    settings = settings_for(model, horizon=horizon, batch_size=batch_size)
    horizon, batch_size, hold = settings["horizon"], settings["batch_size"], can_hold(model)
    for name, count in (
        ("updates", updates),
        ("batch_size", 1 if batch_size is None else batch_size),
        ("horizon", horizon),
    ):
        require_count(count, name)
    horizon = cast(int, horizon)
    sources: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    question = Question(model, sources[0], **asked)
    ace, run, given, members = question.ace, question.record, question.given, question.members or 1
    with question.few_open_files():
        forcing = Forcing(model, trajectories_for(model, given), question.do)
    seconds, activations = _measure_step(forcing)
    weights = sum(values.nbytes for values in model.parameters())
    rows = max(2, forcing.arms) * members * given.sizes[TRAJECTORY]
    step_bytes = rows * len(ace.outputs) * math.prod(ace.grid.shape) * 4
    months = math.ceil(forcing.steps * ace.grid.timestep.total_seconds() / (30.4 * 86400))
    blocks = ace.config.builder.config.get("num_layers", 1)

    kind = f"{'rerouted ' * bool(model.rerouted)}{'stochastic' if ace.stochastic else 'deterministic'}"
    times = run[TIME].values
    findings = [
        f"Model: {kind}, {weights // 4:,} weights, {len(ace.inputs)} inputs and {len(ace.outputs)} outputs "
        f"on {ace.grid.shape[0]} x {ace.grid.shape[1]}.",
        f"Data: {times[0]} to {times[-1]} ({times[0].calendar}). The grid, layers and time step fit.",
    ]
    if ace.co2 is not None:
        low, high = (float(value) / PPM for value in (run[ace.co2].min(), run[ace.co2].max()))
        findings.append(
            f"CO2: {low:.1f} to {high:.1f} ppm. It averaged {ace.means[ace.co2] / PPM:.1f} in pretraining."
        )
    findings.append(f"The forcing is complete for {forcing.steps:,} steps from each start.")
    findings += [f"It descends from {ace.revision}."] if ace.revision else []
    findings += _training_findings(model, sources, horizon, years, validation_years, scan)
    try:
        plan = plan_memory(model, batch_size, horizon, memory, optimizer=settings["optimizer"], hold=hold)
        findings.append(f"A fine-tune would take {plan}.")
    except ReRouteError as error:
        plan = plan_memory(model, batch_size or 1, horizon, 1e6, optimizer=settings["optimizer"], hold=hold)
        findings.append(str(error))
    rows_trained = plan.windows * horizon * (1 + ace.stochastic)
    return Estimate(
        findings,
        rollout_memory=LIBRARY_BYTES
        + WEIGHT_COPIES_IN_ROLLOUT * weights
        + activations / blocks
        + STATE_COPIES * step_bytes,
        rollout_disk=(months + 1) * step_bytes,
        every_step_disk=(forcing.steps + 2) * step_bytes,
        rollout_seconds=seconds * rows * forcing.steps * len(question.models),
        training_memory=LIBRARY_BYTES + plan.needs,
        # The restart holds four sets of weights and is replaced by a copy. Two best and the result hold one each.
        training_disk=11 * weights,
        training_seconds=(BACKWARD_COST + plan.recompute + hold + FREE_RUN_COST)
        * seconds
        * updates
        * rows_trained,
    )


def _training_findings(
    model: Emulator,
    sources: list[Data],
    horizon: int,
    years: str | None,
    validation_years: str | None,
    scan: bool,
) -> list[str]:
    runs = [open_data(model, source) for source in sources]
    if missing := [name for name in model.outputs if name not in runs[0]]:
        return [
            f"These data cannot be fine-tuned on: they lack {len(missing)} outputs, such as {missing[0]!r}."
        ]
    runs = open_runs(model, runs, list(dict.fromkeys([*model.inputs, *model.outputs, *model.prescribed])))
    try:
        training, validation = split_times(runs, [], horizon, years, validation_years)
    except ReRouteError as error:
        if years or validation_years or len(runs) > 1:
            raise
        return [f"These data cannot be fine-tuned on. {error}"]
    ace = ace_of(model)
    try:
        check_samples(model, [*training, *validation], horizon, whole=scan)
        if ace.co2 is not None and not model.rerouted:  # The range of the pathway that it would be given.
            for run in runs:
                require_in_range(float(run[ace.co2].min()), float(run[ace.co2].max()), ace.means[ace.co2])
    except ReRouteError as error:
        raise ReRouteError(f"A fine-tune would be refused. {error}") from None
    return [
        "A fine-tune would train on these times:",
        *(f"  {line}" for line in describe_split(training, validation)),
    ]


def _measure_step(forcing: Forcing) -> tuple[float, int]:
    """The seconds that one row's step takes, and the bytes that it would keep for a backward pass."""
    model = forcing.model
    with running(model) as device:
        fields = {name: values[:1].to(device) for name, values in forcing.initial.items()}
        prescribed: dict[str, Tensor] = {}
        for feed in forcing.feeds:
            (prescribed if feed.prescribed else fields)[feed.name] = forcing.read(feed, 0, 1)[0, 0, :1].to(
                device
            )
        fast, seconds = accelerate(model), list[float]()
        with torch.no_grad():
            while len(seconds) < 2 or (len(seconds) < 10 and sum(seconds) < 1):
                began = time.perf_counter()
                totals = {name: values.sum().item() for name, values in fast(fields, prescribed).items()}
                seconds.append(time.perf_counter() - began)
        if failed := [name for name, total in totals.items() if not math.isfinite(total)]:
            raise ReRouteError(f"Expected a finite first step, found NaN or inf in {failed[0]!r}.")
        kept: list[int] = []
        # Counted and dropped, so that measuring takes little of the memory that it measures.
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes), lambda x: x),
        ):
            fast(fields, prescribed)
    weights = sum(values.nbytes for values in model.parameters())
    return float(np.min(seconds)), max(sum(kept) - weights, 0)


def _size(count: float) -> str:
    scale, unit = next((each for each in ((1e12, "TB"), (1e9, "GB")) if count >= each[0]), (1e6, "MB"))
    return f"{count / scale:.3g} {unit}"


def _duration(seconds: float) -> str:
    units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
    scale, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "seconds"))
    return f"{seconds / scale:,.1f} {unit}"

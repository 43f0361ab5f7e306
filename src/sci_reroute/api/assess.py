"""Say how far a query can be trusted: before any training, around another trainer, or beside a rollout."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch
import xarray as xr

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.pathways import BuiltIn
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import MOST_BYTES_HELD, Trajectories
from sci_reroute.data.windows import Windows, find_windows
from sci_reroute.engine.preflight import running
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.reference import choose_reference
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.trust import record
from sci_reroute.trust.assessment import Assessment
from sci_reroute.trust.calibration import calibration_of
from sci_reroute.trust.excursions import WatchedRollout, find_excursions
from sci_reroute.trust.outcome import Learned
from sci_reroute.trust.query import assess_query
from sci_reroute.trust.sampling import Sample, draw_sample, sample_size, spaced_windows

Device = str | torch.device | None


def assess(
    model: Emulator,
    data: xr.Dataset,
    do: Mapping[str, Any] | None = None,
    steps: int | None = None,
    *,
    start: Any = 0,
    device: Device = None,
) -> Assessment:
    """How far to trust the answer to a query, without running it. The arguments are those of `what_if`.

    The query is judged against the summary of the training data that `finetune` stored. A model with none is
    judged against `data`, where its gain is estimated but not applied. The model is left as it was.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> assessment = rr.assess(room.model(), room.days(), {"heater": 9.0})
        >>> assessment.support, assessment.entanglement["heater"].proxies["outdoor"]
        ('extrapolated', 1.0)
    """
    trajectories = trajectories_for(model, data)
    stepless = steps is None and trajectories.length <= model.origin + model.lead
    forcing = Forcing(model, trajectories, do, 1 if stepless else steps, start, ragged=steps is None)
    if (known := record.record_of(model)) is not None:
        return assess_query(forcing, known, dict(model.gains))
    windows, complete = _any_windows(model, trajectories)
    with running(model, device) as device, model.trying_references():
        sample = draw_sample(windows, sample_size(trajectories))
        _settle_reference(model, windows, complete, device)
        return assess_query(forcing, record.examine(model, sample, device, complete), dict(model.gains))


def before_training(
    model: Emulator,
    data: xr.Dataset,
    *,
    calibrate: bool = True,
    validation: xr.Dataset | None = None,
    most_windows: int = 32,
    device: Device = None,
) -> None:
    """What `finetune` does before it trains, for a model that another trainer will train.

    Stores a summary of `data` and calibrates the gains, from at most `most_windows` steps, read a tile at a
    time. Skill is scored on `validation`, or else on `data`.
    """
    sample, scored = _bounded(model, data, validation, most_windows)
    ranks = Ranks()
    with running(model, device or ranks.device) as device:
        choose_reference(model, sample.windows, device)
        model.check(sample.windows.batch(slice(1), device).first_inputs())
        calibration = calibration_of(sample, device, calibrate)
        keep_record(model, record.before_training(model, sample, scored, device, calibration), ranks)


def after_training(
    model: Emulator,
    data: xr.Dataset,
    *,
    validation: xr.Dataset | None = None,
    most_windows: int = 32,
    device: Device = None,
) -> None:
    """What `finetune` does after it trains: the leftover check, and skill. Pass what `before_training` got."""
    sample, scored = _bounded(model, data, validation, most_windows)
    ranks = Ranks()
    with running(model, device or ranks.device) as device:
        keep_record(model, record.after_training(model, sample, scored, device), ranks)


def keep_record(model: Emulator, found: record.Record, ranks: Ranks) -> None:
    """Every rank takes the leader's findings and pathway, since rounding may differ between devices."""
    own = Learned(dict(model.gains), model.quantiles, model.posterior)
    model.record[record.KEY], learned = ranks.broadcast_object((found, own))
    learned.apply(model)


class Assessor:
    """Assesses a rollout when first asked, with the record and gains that its model had when it ran."""

    def __init__(self, rollout: WatchedRollout, seed: int) -> None:
        self.forcing, self.extremes = rollout.forcing, rollout.extremes
        self.members, self.seed = len(rollout.members), seed
        self.record, self.gains = record.record_of(rollout.model), dict(rollout.model.gains)

    def __call__(self) -> Assessment:
        left = find_excursions(self.extremes, self.record["summary"]) if self.record else []
        return replace(self._of_query, excursions=left + self._of_query.excursions)

    def facts(self) -> dict[str, Any]:
        """For a result file's status."""
        return {"assessment": self().to_dict(pictures=True), "extremes": self.extremes}

    def resume(self, status: Mapping[str, Any]) -> None:
        self.extremes.update(status.get("extremes", {}))

    @cached_property
    def _of_query(self) -> Assessment:
        return replace(assess_query(self.forcing, self.record, self.gains), provenance=self._provenance())

    def _provenance(self) -> dict[str, str]:
        model, forcing = self.forcing.model, self.forcing
        weights = sum(parameter.numel() for parameter in model.parameters())
        facts = {"Emulator": f"{', '.join(model.inputs)} to {', '.join(model.outputs)}; {weights:,} weights"}
        if model.rerouted:
            pinned = {
                name: f"{x:.6g}" if isinstance(x, float) else "a field" for name, x in model.reference.items()
            }
            own = getattr(model.pathway, "__name__", type(model.pathway).__name__)
            kind = model.pathway.kind if isinstance(model.pathway, BuiltIn) else own
            facts["Reference"] = ", ".join(f"{name} = {value}" for name, value in pinned.items())
            facts["Pathway"] = f"{kind}, " + (
                "as a scale" if model.entry == "scale" else f"added to the {model.entry}"
            )
        if self.record:
            summary = self.record["summary"]
            facts["Training data"] = f"trajectories: {summary['trajectories']:,}, times: {summary['times']:,}"
        counts = {"steps": forcing.steps, "trajectories": forcing.trajectories.count, "members": self.members}
        facts["Rollout"] = (
            ", ".join(f"{name}: {count:,}" for name, count in counts.items()) + f", seed: {self.seed}"
        )
        facts["Hash of the data and query"] = forcing.fingerprint[:16]
        return facts | {"Software": f"sci-reroute {version('sci-reroute')}, torch {torch.__version__}"}


def _any_windows(model: Emulator, data: Trajectories) -> tuple[Windows, bool]:
    """Also whether they hold outputs. Data with starting states alone still show where the drivers lie."""
    if sum(array.nbytes for array in data.arrays.values()) > MOST_BYTES_HELD:
        return spaced_windows(model, data, sample_size(data)), data.length >= model.history + model.lead
    try:
        return find_windows(model, data, 1, skip_missing=True), True
    except ReRouteError:
        return spaced_windows(model, data, sample_size(data)), False


def _settle_reference(model: Emulator, windows: Windows, complete: bool, device: torch.device) -> None:
    if complete:
        choose_reference(model, windows, device)
        model.check(windows.sample(2).batch(slice(None), device).first_inputs())
    for name in model.rerouted:
        model.pinned[name] = model.pinned[name].nan_to_num(windows.surveys[name].mean)


def _bounded(
    model: Emulator, data: xr.Dataset, validation: xr.Dataset | None, most: int
) -> tuple[Sample, Windows]:
    require_count(most, "most_windows")
    trajectories = trajectories_for(model, data)
    if trajectories.length < model.history + model.lead:
        raise ReRouteError(f"Expected at least one step of data, found {trajectories.length} times.")
    sample = draw_sample(spaced_windows(model, trajectories, most), most)
    count = max(1, most // 4)
    if validation is None:
        return sample, draw_sample(sample.windows, count).windows
    return sample, spaced_windows(model, trajectories_for(model, validation), count)

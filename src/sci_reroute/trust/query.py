"""Judges one query against what is known of the training data."""

from collections.abc import Mapping
from dataclasses import replace

from sci_reroute.data.forcing import Forcing
from sci_reroute.engine.labelling import FACTUAL
from sci_reroute.trust import joint
from sci_reroute.trust.assessment import Assessment, fitted_findings, worst_support
from sci_reroute.trust.excursions import find_excursions
from sci_reroute.trust.findings import (
    OBSERVED,
    PASSED,
    UNCHECKED,
    UNKNOWN,
    DriverSupport,
    Entanglement,
    Gain,
    Leftover,
)
from sci_reroute.trust.record import Record
from sci_reroute.trust.support import PathwayProbe, judge, scan
from sci_reroute.trust.wording import listed

NOT_TUNED = "it has not been compared with factual steps, as finetune does"


def assess_query(forcing: Forcing, record: Record | None, gains: Mapping[str, float]) -> Assessment:
    """`record` and `gains` are the model's, as they were when the query was made."""
    model, record = forcing.model, record or {}
    summary = record.get("summary")
    levels = summary["levels"] if summary else {}
    feeds = {feed.name: feed for feed in reversed(forcing.feeds)}
    queried = list(forcing.intervention.values)
    factual = {name: scan(forcing, feed, levels.get(name), factual=True) for name, feed in feeds.items()}
    asked = {name: scan(forcing, feeds[name], levels.get(name)) for name in queried}
    asked = {name: found for name, found in asked.items() if found.low <= found.high} or dict(
        reversed(factual.items())
    )
    probe = PathwayProbe(model, forcing) if model.rerouted else None
    points = joint.query_points(forcing) if summary else {}

    drivers = {}
    for name, found in asked.items():
        units = _units(forcing, name)
        drivers[name] = DriverSupport(UNKNOWN, name in gains, [found.low, found.high], units)
        if summary:
            support, beyond = judge(name, found, summary, probe if name in gains else None)
            distance, apart_from = joint.joint_distance(name, points, summary)
            tangle, picture = summary["entanglement"].get(name), joint.picture(name, points, summary)
            drivers[name] = replace(
                drivers[name],
                support=support,
                trained=summary["ranges"][name],
                beyond=beyond,
                levels=summary["distinct"].get(name),
                distance=distance,
                apart_from=apart_from,
                entanglement=tangle and Entanglement(**tangle),
                picture=picture and picture | {"units": _units(forcing, picture["cells"]["labels"][-1])},
            )

    ends = {name: [found.low, found.high] for name, found in factual.items()}
    ranges = {
        name: [
            min(ends[name][0], asked.get(name, factual[name]).low),
            max(ends[name][1], asked.get(name, factual[name]).high),
        ]
        for name in gains
    }
    return replace(
        assess_fit(record, gains, {name: _units(forcing, name) for name in model.outputs}),
        support=worst_support(drivers) if summary else UNKNOWN,
        queried=bool(queried),
        drivers=drivers,
        excursions=find_excursions({FACTUAL: ends}, summary) if summary and queried else [],
        outside_theorem=_outside_theorem(queried, gains, bool(probe and probe.reads_state(ranges))),
    )


def assess_fit(record: Record, gains: Mapping[str, float], units: Mapping[str, str]) -> Assessment:
    """What holds of a model, whatever it is asked."""
    fitted = {name: Gain.from_dict(gain) for name, gain in record.get("gains", {}).items()}
    leftover = Leftover(**record["leftover"]) if "leftover" in record else Leftover(UNCHECKED, [NOT_TUNED])
    if any(gain.value != gains[name] for name, gain in fitted.items()) and leftover.status == PASSED:
        leftover = Leftover(UNCHECKED, ["its gain was changed after the check"])
    found = Assessment(
        support=OBSERVED if record else UNKNOWN,
        queried=False,
        gains={
            name: replace(fitted.get(name, Gain(reason=NOT_TUNED)), value=value)
            for name, value in gains.items()
        },
        leftover=leftover if gains else None,
        skill=record.get("skill", {}),
        **fitted_findings(record),
    )
    return replace(found, replay=found.replay and replace(found.replay, units=dict(units)))


def _outside_theorem(queried: list[str], gains: Mapping[str, float], reads_state: bool) -> list[str]:
    lines = []
    if direct := [name for name in queried if name not in gains]:
        lines.append(
            f"The response to {listed(direct)} is not rerouted: it is whatever the emulator learned."
        )
    if len(direct) < len(queried):
        covered = "ReRoute's own proofs cover that for one step, and for rollouts if the pathway is exact."
        reasons = ["depends on the state"] * reads_state + [f"is joint in {listed(list(gains))}"] * (
            len(gains) > 1
        )
        lines += [f"The pathway {listed(reasons)}. {covered}"] if reasons else []
    return lines


def _units(forcing: Forcing, name: str) -> str:
    array = forcing.trajectories.arrays.get(name)
    return "" if array is None else str(array.attrs.get("units", ""))

"""From findings to a verdict: "use", "use with care" or "do not use", with each reason in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sci_reroute.trust.findings import EXTRAPOLATED, FLAGGED, UNCHECKED, UNKNOWN, DriverSupport, Replay
from sci_reroute.trust.wording import listed, span

if TYPE_CHECKING:
    from sci_reroute.trust.assessment import Assessment

# Free-run errors, as shares of an output's standard deviation. Guessing the mean scores 1, and a perfect model
# of a chaotic system scores the square root of 2.
CLOSE, LOOSE, WORSE_THAN_THE_MEAN, ASTRAY = 0.25, 0.5, 1.2, 2.0
MUCH_WORSE = 2.0  # Times the starting emulator's error.
SAME_RESPONSE = 0.1  # Of the pathway's own.
MOST_NAMED = 3


def faults(found: "Assessment") -> Iterator[str]:
    """Why the answer must not be used."""
    if found.replay and (name := _failed_output(found.replay)):
        share = found.replay.share(name)
        if share > 1e3:
            yield f"the model cannot replay its own data: left to run, {name} blows up"
        else:
            yield (
                f"the model cannot replay its own data: it misses the measured {name} by "
                f"{found.replay.shown(name, found.replay.worst(name))}, which is {share:.1f} times the error of "
                "guessing the average"
            )
    for name, gain in found.gains.items():
        # Before training, the fit may yet turn it round.
        if found.replay and gain.identified and max(end * gain.value for end in gain.interval) < 0:
            yield f"the data contradict the pathway: {name} acts in the opposite direction"


def doubts(found: "Assessment") -> Iterator[str]:
    """Why it needs care, the gravest first."""
    if found.support == UNKNOWN:
        yield "nothing is known of this model's training data, so nothing was checked. finetune keeps a summary"
        return
    if found.leftover and found.leftover.status == FLAGGED:
        yield "the data contradict the pathway as written"
    if found.replay:
        yield from _doubts_about(found.replay)
    yield from doubts_about_query(found)
    if found.queried and found.leftover and found.leftover.status == UNCHECKED:
        if found.terms or any(gain.value != 1 or gain.identified for gain in found.gains.values()):
            yield "the data say something about the pathway, but too little to confirm all of it"
        else:
            yield "the data cannot confirm the pathway, so the answer is only as good as your formula"
    if not found.replay:
        yield "the model has not been run against measurements, as finetune does"


def doubts_about_query(found: "Assessment") -> Iterator[str]:
    """Those that no training can remove."""
    if beyond := {name: each for name, each in found.drivers.items() if each.support == EXTRAPOLATED}:
        trained = [span(each.trained or [], each.units) for each in beyond.values()][:MOST_NAMED]
        yield (
            f"{_asked(beyond, 'goes', 'go')} beyond the training data ({listed(trained)}), so the answer rests "
            f"on {_basis(beyond)}"
        )
    if apart := {
        name: each for name, each in found.drivers.items() if each.apart_from and name not in beyond
    }:
        others = list(dict.fromkeys(label for each in apart.values() for label in each.apart_from))
        yield (
            f"{_asked(apart, 'is', 'are')} within the range of the data, but never with these other conditions "
            f"({listed(others[:MOST_NAMED])}), so the answer rests on {_basis(apart)}"
        )
    for name, each in found.drivers.items() if found.queried else ():
        if each.entanglement and each.entanglement.proxies and not each.rerouted:
            proxy = next(iter(each.entanglement.proxies))
            yield f"{name} has no pathway and moves with {proxy} in the data, so their effects may be confused"
    if left := [excursion.variable for excursion in found.excursions]:
        yield f"the run takes {listed(left[:MOST_NAMED])} outside the range that the model was trained on"
    for name, each in found.drivers.items() if found.queried else ():
        if each.entanglement and (states := each.entanglement.responds_to):
            yield (
                f"in the data, {name} seems to be set in response to {listed(states[:MOST_NAMED])}, which can "
                "blur cause and effect"
            )


def grounds(found: "Assessment") -> str:
    """Why it may be used, when nothing speaks against it."""
    follows = "the model follows measurements that were held out of its training"
    checked = ", they bear out the pathway," if found.gains else ""
    return f"the question stays within the data{checked} and {follows}" if found.queried else follows


def adds_nothing(found: "Assessment") -> bool:
    """Whether the starting emulator already responded as the pathway does, where this query asks."""
    gap = found.replay.response_gap if found.replay else None
    rerouted = found.queried and all(each.rerouted for each in found.drivers.values())
    return gap is not None and gap < SAME_RESPONSE and rerouted and found.support != EXTRAPOLATED


def needs_repair(replay: Replay) -> bool:
    """Whether a free run fails, or is far worse than the starting emulator's."""
    worse = (
        replay.errors[name] / replay.spread[name] > max(CLOSE, MUCH_WORSE * replay.starting_share(name))
        for name in replay.ranked()
    )
    return _failed_output(replay) is not None or any(worse)


def _failed_output(replay: Replay) -> str | None:
    """An error near the data's spread is what chaos gives too. It fails only if chaos cannot be the cause."""
    for name in replay.ranked():
        could_be_met = replay.starting_share(name) * MUCH_WORSE < replay.errors[name] / replay.spread[name]
        if replay.share(name) > (WORSE_THAN_THE_MEAN if could_be_met or replay.steps == 1 else ASTRAY):
            return name
    return None


def _doubts_about(replay: Replay) -> Iterator[str]:
    if _failed_output(replay):
        return
    for name in replay.ranked():
        share, error = replay.share(name), replay.worst(name)
        if share > LOOSE:
            yield (
                f"the model follows the measured {name} only loosely: it is off by {replay.shown(name, error)}, "
                f"where guessing the average is off by {replay.shown(name, replay.spread[name])}"
            )
            return
        if replay.errors[name] / replay.spread[name] > max(CLOSE, MUCH_WORSE * replay.starting_share(name)):
            yield (
                f"the model follows the measured {name} less well than the emulator that it started from: it is "
                f"off by {replay.shown(name, replay.errors[name])}, "
                f"against {replay.shown(name, replay.starting_errors[name])}"
            )
            return


def _asked(drivers: dict[str, DriverSupport], singular: str, plural: str) -> str:
    asked = [f"{name} = {span(each.asked, each.units)}" for name, each in drivers.items()][:MOST_NAMED]
    return f"{listed(asked)} {singular if len(asked) == 1 else plural}"


def _basis(drivers: dict[str, DriverSupport]) -> str:
    return (
        "the pathway being right"
        if all(each.rerouted for each in drivers.values())
        else "the emulator's guess"
    )

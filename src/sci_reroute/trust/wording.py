"""Findings in plain words."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from sci_reroute.trust.findings import (
    EXTRAPOLATED,
    FLAGGED,
    INTERPOLATED,
    PASSED,
    Coefficient,
    DriverSupport,
    Entanglement,
    Excursion,
    Gain,
    Leftover,
    Replay,
    Term,
)

WIDTH = 100
FEW_LEVELS = 8
LEAST_CHANGE = 0.01
MOST_CHANGES = 6
ASSUMPTIONS = (
    "Full mediation: the driver acts only through its pathway.",
    "Exogeneity: nothing that the emulator cannot see moves both the driver and the outcome.",
)


def listed(names: Sequence[Any]) -> str:
    words = [str(name) for name in names]
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def span(values: Sequence[float], units: str = "") -> str:
    """To four digits, or as many more as tell the ends of a narrow range apart."""
    size, width = max(map(abs, values)), values[1] - values[0]
    digits = max(4, math.ceil(math.log10(size / width)) + 2) if 1e-12 * size < width < math.inf else 4
    low, high = (f"{value:.{digits}g}" for value in values)
    return f"{low if low == high else f'{low} to {high}'} {units}".strip()


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.99 < share < 0.9995 else f"{share:.0%}"


def as_text(sections: Mapping[str, Sequence[str]]) -> str:
    """Each heading over its sentences, for a terminal."""
    bullet = textwrap.TextWrapper(WIDTH, "  - ", "    ", break_on_hyphens=False)
    return "\n\n".join("\n".join([heading, *map(bullet.fill, lines)]) for heading, lines in sections.items())


def sentence(text: str) -> str:
    """A clause may begin with a user's name for something, whose case must stay."""
    first = text.partition(" ")[0].rstrip(",")
    return f"{text[0].upper() if first in ('the', 'in', 'nothing') else text[0]}{text[1:]}."


def about_support(name: str, found: DriverSupport) -> str:
    asked = f"{name} = {span(found.asked, found.units)}"
    if found.trained is None:
        return f"{asked} cannot be compared with the training data."
    trained = span(found.trained, found.units)
    value = "the pathway's value" if found.rerouted else "it"
    if found.support == EXTRAPOLATED:
        far = "" if found.beyond is None else f", by {100 * found.beyond:.3g}% of that range's width"
        text = f"{asked} takes {value} outside" if found.rerouted else f"{asked} is outside"
        text += f" what training covered ({name} = {trained}){far}. No data can verify the response there."
    elif found.support == INTERPOLATED:
        text = f"{asked} lies inside the training range ({trained}), but few rows or none hold it. "
        text += "That needs a continuous response"
        few = found.levels is not None and found.levels < FEW_LEVELS
        text += f", and with only {found.levels} levels, one that bends little between them." if few else "."
        text += " Only the field's size is judged, not its pattern." if found.levels is None else ""
    elif (found.trained[0] <= found.asked[0] and found.asked[1] <= found.trained[1]) or not found.rerouted:
        text = f"{asked} was seen in training, which covered {trained}."
    else:
        text = f"{asked} gives the pathway a value that was seen in training, which covered {trained}."
    if found.apart_from:
        text += (
            f" It was never seen with such values of {listed(found.apart_from)}: the query is up to "
            f"{found.distance:.3g} standard deviations of the data's scatter from the nearest training data."
        )
    return text


def about_entanglement(name: str, found: Entanglement) -> str:
    text = f"The other inputs predict {percent(found.explained)} of the variance of {name}."
    proxies = [f"{label} ({percent(share)})" for label, share in found.proxies.items()]
    if not proxies:
        return f"{text} None is a proxy for it alone."
    return f"{text} Its {'proxy is' if len(proxies) == 1 else 'proxies are'} {listed(proxies)}."


def about_gain(drivers: Sequence[str], gain: Gain) -> list[str]:
    """What became of the size of the user's formula."""
    subject = f"Your formula's effect of {listed(drivers)}"
    changed = {name: each for name, each in gain.outputs.items() if abs(each["value"] - 1) >= LEAST_CHANGE}
    if changed:
        largest = sorted(changed, key=lambda name: -abs(changed[name]["value"] - 1))
        lines = [f"{subject} on {name} {_change(**changed[name])}." for name in largest[:MOST_CHANGES]]
        more = len(largest) - MOST_CHANGES
        return lines + [f"Its effects on {more} more outputs were changed by less."] * (more > 0)
    if abs(gain.value - 1) >= LEAST_CHANGE:
        if gain.estimate is None:  # It was set by hand, or fitted to other data.
            return [
                f"{subject} is multiplied by {gain.value:.3g}. The data cannot check its size: {gain.reason}."
            ]
        return [f"{subject} {_change(gain.value, gain.interval)}."]
    if not gain.identified:
        return [f"{subject} is used as written. The data cannot check its size: {gain.reason}."]
    fitted = f"{_between(gain.interval)} times that size (90% interval)"
    if gain.supported and not gain.interval[0] <= 1 <= gain.interval[1]:
        return [
            f"{subject} is used as written, but the data give {fitted}. finetune applies that, unless calibrate=False."
        ]
    return [f"{subject} is used as written. The data give {fitted}."]


def _change(value: float, interval: Sequence[float] | None = None) -> str:
    if value < 0:
        change = f"was turned round, to {value:.3g} times what you wrote"
    elif value >= 3:
        change = f"was raised to {value:.3g} times what you wrote"
    else:
        change = f"was {'raised' if value > 1 else 'lowered'} by {abs(value - 1):.0%}"
    if not interval:
        return f"{change}, though the data fix that only loosely"
    return f"{change} (90% interval: {_between(interval)} times what you wrote)"


def _between(ends: Sequence[float]) -> str:
    return " to ".join(f"{end:.3g}" for end in ends)


def about_term(term: Term) -> str:
    size = f"about {term.share:.0%} of" if term.share < 3 else "several times"
    return (
        f"An effect of {term.driver} on {term.output} was added{', ' if term.words else ''}{term.words}. "
        f"The data show it, and your formula lacks it. It is {size} the size of your formula's effect."
    )


def about_coefficient(name: str, found: Coefficient) -> str:
    if found.interval[1] - found.interval[0] > 0.75 * (found.stated[1] - found.stated[0]):
        return f"You gave {name} as {span(found.stated)}. The data hardly narrow that, and {found.value:.3g} is used."
    return (
        f"{name}, which you gave as {span(found.stated)}, was fitted as {found.value:.3g} "
        f"(90% interval: {_between(found.interval)})."
    )


def about_replay(name: str, replay: Replay) -> str:
    def off_by(error: float) -> str:
        return f"is off by {replay.shown(name, error)}" if math.isfinite(error) else "blows up"

    others = [f"guessing the average {off_by(replay.spread[name])}"]
    if name in replay.starting_errors:
        others.insert(0, f"the starting emulator {off_by(replay.starting_errors[name])}")
    text = f"Held-out {name}: the model {off_by(replay.errors[name])}, where {listed(others)}."
    if replay.worst(name) > 2 * replay.errors[name]:
        text += f" Over all the data it {off_by(replay.worst(name))}."
    return text


def about_adding_nothing(drivers: Sequence[str]) -> str:
    return (
        f"Rerouting adds nothing here: the starting emulator already responds to {listed(drivers)} as the "
        "pathway does."
    )


def about_leftover(leftover: Leftover) -> str:
    if leftover.status == PASSED:
        return (
            "The leftover check passed: held-out errors show no further dependence on the rerouted drivers."
        )
    opening = "The pathway is flagged" if leftover.status == FLAGGED else "The pathway cannot be checked"
    return f"{opening}: {'; '.join(leftover.findings)}."


def about_excursion(excursion: Excursion) -> str:
    return (
        f"{excursion.variable} left the training range ({span(excursion.trained)}): it covers "
        f"{span(excursion.reached)} in the {excursion.arm} run, where the emulator was never fitted."
    )


def about_feedback(name: str, states: Sequence[str]) -> str:
    return (
        f"{name} seems to respond to {listed(states)}, as under a controller or dosing. A what-if replays it "
        "without that response, and exogeneity fails if it also responds to anything unmeasured."
    )

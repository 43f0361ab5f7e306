"""Findings in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sci_reroute.trust.findings import (
    EXTRAPOLATED,
    FLAGGED,
    INTERPOLATED,
    OBSERVED,
    PASSED,
    UNKNOWN,
    DriverSupport,
    Entanglement,
    Excursion,
    Gain,
    Leftover,
)

FEW_LEVELS = 8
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
    digits = 4 if not 1e-12 * size < width < math.inf else max(4, math.ceil(math.log10(size / width)) + 2)
    low, high = (f"{value:.{digits}g}" for value in values)
    return f"{low if low == high else f'{low} to {high}'} {units}".strip()


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.99 < share < 0.9995 else f"{share:.0%}"


def headline(
    support: str, drivers: Mapping[str, DriverSupport], queried: bool, leftover: Leftover | None
) -> str:
    """The verdict, and what the answer rests on."""
    if support == UNKNOWN:
        return "Unknown: this model keeps no summary of its training data. finetune stores one."
    if not drivers:
        return "Observed: the emulator has no drivers, so nothing was changed."
    worst = {name: found for name, found in drivers.items() if found.support == support}
    apart = [found for found in drivers.values() if found.apart_from]
    doubtful = list(worst.values()) if support == EXTRAPOLATED else apart
    rests = "the pathway being right" if all(found.rerouted for found in doubtful) else "the emulator's guess"
    subject = listed([f"{name} = {span(found.asked, found.units)}" for name, found in worst.items()][:3])
    subject += "" if queried else " (the data's own)"
    verb = "is" if len(worst) == 1 else "are"
    if support == EXTRAPOLATED:
        line = f"Extrapolated: {subject} {verb} beyond the training data, so the answer rests on {rests}."
    else:
        place = "in" if support == OBSERVED else "within the range of"
        line = f"{support.capitalize()}: {subject} {verb} {place} the training data"
        line += f", but never with these other conditions, so the answer rests on {rests}." if apart else "."
    return line + (
        " The data contradict the pathway as written." if leftover and leftover.status == FLAGGED else ""
    )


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
        text = f"{asked} falls between training values ({trained}). That needs a continuous response"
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


def about_gain(drivers: Sequence[str], gain: Gain) -> str:
    subject = f"The gain of {listed(drivers)}"
    half_width = (gain.interval[1] - gain.interval[0]) / 2
    found = "" if gain.estimate is None else f"{gain.estimate:.4g} ± {half_width:.2g} (90% interval)"
    if not gain.identified:
        wide = f", and the fit is only {found}" if found else ""
        return f"{subject} is not identified, and stays {gain.value:.4g}: {gain.reason}{wide}."
    fitted = f"{subject} is fitted as {found}"
    if gain.value == gain.estimate:
        return f"{fitted}, and the pathway is multiplied by it."
    if gain.supported or gain.value != 1:
        return f"{fitted}, but the model uses {gain.value:.4g}. finetune applies the fit, unless calibrate=False."
    return f"{fitted}. That is too near 1 to act on, so the pathway is used as written."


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

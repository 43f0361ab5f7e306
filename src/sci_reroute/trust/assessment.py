"""How far to trust an answer."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

from sci_reroute.errors import ReRouteError
from sci_reroute.trust import wording
from sci_reroute.trust.findings import (
    BEST_TO_WORST,
    FLAGGED,
    OBSERVED,
    UNKNOWN,
    DriverSupport,
    Excursion,
    Gain,
    Leftover,
)

VERSION = 2
MOST_LINES_OF_A_KIND = 4
WIDTH = 100


@dataclass(frozen=True)
class Assessment:
    """`print` it for the verdict in words.

    Attributes:
        support: "observed", "interpolated" or "extrapolated", at the query's worst; or "unknown".
        drivers: the support and entanglement of each queried driver, or of all if none was queried.
        gains: of each rerouted driver. They are equal where the pathway is not a sum over drivers.
        leftover: the check of the pathway against the data, or None if there is no pathway.
        excursions: the variables that left their training range. The state is known only after a rollout.
        outside_theorem: why the paper's identification theorem does not cover this query.
        skill: the one-step error on factual data, by stage and output.
    """

    support: str = UNKNOWN
    queried: bool = True
    drivers: dict[str, DriverSupport] = field(default_factory=dict)
    gains: dict[str, Gain] = field(default_factory=dict)
    leftover: Leftover | None = None
    excursions: list[Excursion] = field(default_factory=list)
    outside_theorem: list[str] = field(default_factory=list)
    skill: dict[str, dict[str, float]] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)

    @property
    def gain(self) -> Gain:
        """The gain of the pathway. Where drivers have their own, that of the first that was queried."""
        names = [*(name for name in self.drivers if name in self.gains), *self.gains]
        return self.gains[names[0]] if names else Gain(reason="no driver is rerouted")

    @property
    def entanglement(self) -> dict[str, Any]:
        return {name: found.entanglement for name, found in self.drivers.items() if found.entanglement}

    @property
    def headline(self) -> str:
        return wording.headline(self.support, self.drivers, self.queried, self.leftover)

    @property
    def warnings(self) -> list[str]:
        """What the data hold against this answer."""
        lines = (
            [wording.about_leftover(self.leftover)]
            if self.leftover and self.leftover.status == FLAGGED
            else []
        )
        for name, found in self.drivers.items() if self.queried else ():
            if found.entanglement and found.entanglement.proxies and not found.rerouted:
                proxies = wording.listed(list(found.entanglement.proxies))
                lines.append(
                    f"{name} is not rerouted, so the emulator may confuse its effect with that of {proxies}."
                )
            if found.entanglement and found.entanglement.responds_to:
                lines.append(wording.about_feedback(name, found.entanglement.responds_to))
        lines += map(wording.about_excursion, self.excursions[:MOST_LINES_OF_A_KIND])
        if more := [excursion.variable for excursion in self.excursions[MOST_LINES_OF_A_KIND:]]:
            lines.append(f"{wording.listed(more)} left the training range too.")
        return lines

    def sections(self) -> dict[str, list[str]]:
        """The sentences that follow the headline, by subject."""
        drivers = sorted(self.drivers.items(), key=lambda item: -BEST_TO_WORST.index(item[1].support))
        drivers = drivers if self.queried else drivers[:MOST_LINES_OF_A_KIND]
        sharing: dict[Gain, list[str]] = {}
        for name, gain in self.gains.items():
            sharing.setdefault(gain, []).append(name)
        pathway = [wording.about_gain(names, gain) for gain, names in sharing.items()]
        if self.leftover and self.leftover.status != FLAGGED:
            pathway.append(wording.about_leftover(self.leftover))
        assumed = wording.ASSUMPTIONS if self.gains else wording.ASSUMPTIONS[1:]
        sections = {
            "Warnings": self.warnings,
            "Support": [wording.about_support(name, found) for name, found in drivers],
            "Entanglement": [
                wording.about_entanglement(name, found.entanglement)
                for name, found in drivers
                if found.entanglement
            ],
            "Pathway": pathway,
            "Assumed, not checked": list(assumed) if self.queried else [],
            "Outside the paper's theorem": self.outside_theorem,
        }
        return {subject: lines for subject, lines in sections.items() if lines}

    def __str__(self) -> str:
        lines = [self.headline]
        for subject, sentences in self.sections().items():
            lines += ["", subject]
            lines += [
                textwrap.fill(
                    text, WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
                )
                for text in sentences
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self, pictures: bool = False) -> dict[str, Any]:
        """Plain data for JSON. `pictures` keeps the points that the report draws."""
        plain = asdict(self) | {"gains": {name: gain.to_dict() for name, gain in self.gains.items()}}
        for found in () if pictures else plain["drivers"].values():
            del found["picture"]
        derived = {"headline": self.headline, "warnings": self.warnings, "gain": self.gain.to_dict()}
        return {"version": VERSION, **derived, **plain}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "Assessment":
        if saved.get("version") not in range(1, VERSION + 1):
            raise ReRouteError(
                f"Expected an assessment of version {VERSION}, found {saved.get('version')!r}. Upgrade sci-reroute."
            )
        return Assessment(
            support=saved["support"],
            queried=saved["queried"],
            drivers={name: DriverSupport.from_dict(found) for name, found in saved["drivers"].items()},
            gains={name: Gain.from_dict(gain) for name, gain in saved["gains"].items()},
            leftover=saved["leftover"] and Leftover(**saved["leftover"]),
            excursions=[Excursion(**excursion) for excursion in saved["excursions"]],
            outside_theorem=saved["outside_theorem"],
            skill=saved["skill"],
            provenance=saved["provenance"],
        )


def worst_support(drivers: dict[str, DriverSupport]) -> str:
    return max((found.support for found in drivers.values()), key=BEST_TO_WORST.index, default=OBSERVED)

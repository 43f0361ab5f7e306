"""How far to trust an answer."""

from dataclasses import asdict, dataclass, field
from typing import Any

from sci_reroute.errors import ReRouteError
from sci_reroute.trust import DO_NOT_USE, USE, USE_WITH_CARE, verdict, wording
from sci_reroute.trust.findings import (
    BEST_TO_WORST,
    FLAGGED,
    OBSERVED,
    UNKNOWN,
    Coefficient,
    DriverSupport,
    Excursion,
    Gain,
    Leftover,
    Replay,
    Term,
)

VERSION = 2
MOST_LINES_OF_A_KIND = 4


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
        replay: free-run errors against held-out measurements, or None before fine-tuning.
        terms, coefficients: what the fit added to the pathway, and made of each coefficient given as a range.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> print(rr.assess(room.model(), room.days(), {"heater": 9.0}).headline)
        Use with care: heater = 9 kW goes beyond the training data ...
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
    replay: Replay | None = None
    terms: list[Term] = field(default_factory=list)
    coefficients: dict[str, Coefficient] = field(default_factory=dict)

    @property
    def gain(self) -> Gain:
        """The gain of the pathway. Where drivers have their own, that of the first that was queried."""
        names = [*(name for name in self.drivers if name in self.gains), *self.gains]
        return self.gains[names[0]] if names else Gain(reason="no driver is rerouted")

    @property
    def entanglement(self) -> dict[str, Any]:
        return {name: found.entanglement for name, found in self.drivers.items() if found.entanglement}

    @property
    def verdict(self) -> str:
        """One of "use", "use with care" and "do not use"."""
        if any(verdict.faults(self)):
            return DO_NOT_USE
        return USE_WITH_CARE if any(verdict.doubts(self)) else USE

    @property
    def headline(self) -> str:
        """The verdict, and the gravest reason for it."""
        return f"{self.verdict.capitalize()}: {self._clauses()[0]}."

    @property
    def reasons(self) -> list[str]:
        """Every reason for the verdict in plain words, the headline's first."""
        useless = [wording.about_adding_nothing(list(self.drivers))] * verdict.adds_nothing(self)
        return [*map(wording.sentence, self._clauses()), *useless]

    @property
    def changes(self) -> list[str]:
        """What the data changed in the pathway as it was written, in plain words."""
        sharing: dict[Gain, list[str]] = {}
        for name, gain in self.gains.items():
            sizes = [gain.value, *(each["value"] for each in gain.outputs.values())]
            told = (
                self.coefficients
                and gain.identified
                and max(abs(x - 1) for x in sizes) < wording.LEAST_CHANGE
            )
            if not told:  # A fitted coefficient may be all that changed.
                sharing.setdefault(gain, []).append(name)
        terms = sorted(self.terms, key=lambda term: -term.share)[: wording.MOST_CHANGES]
        return [
            *(wording.about_coefficient(name, found) for name, found in self.coefficients.items()),
            *(line for gain, names in sharing.items() for line in wording.about_gain(names, gain)),
            *map(wording.about_term, terms),
        ]

    def _clauses(self) -> list[str]:
        return [*verdict.faults(self), *verdict.doubts(self)] or [verdict.grounds(self)]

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
        pathway = self.changes
        if self.leftover and self.leftover.status != FLAGGED:
            pathway.append(wording.about_leftover(self.leftover))
        assumed = wording.ASSUMPTIONS if self.gains else wording.ASSUMPTIONS[1:]
        sections = {
            "Also": self.reasons[1:],
            "Warnings": self.warnings,
            "Replay": [
                wording.about_replay(name, self.replay)
                for name in self.replay.ranked()[:MOST_LINES_OF_A_KIND]
            ]
            if self.replay
            else [],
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
        return wording.as_text({self.headline: []} | self.sections())

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self, pictures: bool = False) -> dict[str, Any]:
        """Plain data for JSON. `pictures` keeps the points that the report draws."""
        plain = asdict(self) | {"gains": {name: gain.to_dict() for name, gain in self.gains.items()}}
        for found in () if pictures else plain["drivers"].values():
            del found["picture"]
        words = {
            name: getattr(self, name) for name in ("verdict", "headline", "reasons", "warnings", "changes")
        }
        plain |= {"gain": self.gain.to_dict(), "replay": self.replay and self.replay.to_dict()}
        return {"version": VERSION, **words, **plain}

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
            **fitted_findings(saved),
        )


def fitted_findings(saved: dict[str, Any]) -> dict[str, Any]:
    """`replay`, `terms` and `coefficients`, from a saved assessment or a model's record."""
    replay = saved.get("replay") or {}
    return {
        "replay": Replay.from_dict(replay) if "errors" in replay else None,
        "terms": [Term(**term) for term in saved.get("terms", ())],
        "coefficients": {name: Coefficient(**found) for name, found in saved.get("coefficients", {}).items()},
    }


def worst_support(drivers: dict[str, DriverSupport]) -> str:
    return max((found.support for found in drivers.values()), key=BEST_TO_WORST.index, default=OBSERVED)

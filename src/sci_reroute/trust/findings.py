"""What an assessment is made of. Everything here is plain data, which JSON can hold."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from sci_reroute.core.formula import Between
from sci_reroute.engine.migration import upgraded_picture

OBSERVED, INTERPOLATED, EXTRAPOLATED, UNKNOWN = "observed", "interpolated", "extrapolated", "unknown"
BEST_TO_WORST = (OBSERVED, INTERPOLATED, EXTRAPOLATED, UNKNOWN)
PASSED, FLAGGED, UNCHECKED = "passed", "flagged", "cannot be checked"


def number(value: float, sign: str = "") -> str:
    """Three digits, with no exponent for thousands."""
    return f"{float(f'{value:.3g}'):{sign},.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:{sign}.3g}"


@dataclass(frozen=True)
class Gain:
    """The factor on a pathway as it was written.

    Attributes:
        value: the factor that the model uses.
        estimate: what the data say, or None where they say nothing.
        interval: the 90% interval about the estimate.
        identified: whether the data determine it. If not, `reason` says why.
        supported: whether held-out data prefer the estimate to 1, clearly enough to apply it.
        outputs: the `value` and `interval` for each output, where those have their own.
    """

    value: float = 1.0
    estimate: float | None = None
    interval: tuple[float, float] = (-math.inf, math.inf)
    identified: bool = False
    reason: str = ""
    supported: bool = False
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"interval": None if self.estimate is None else list(self.interval)}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "Gain":
        low, high = saved["interval"] or (-math.inf, math.inf)
        return replace(Gain(**saved), interval=(low, high))


@dataclass(frozen=True)
class Term:
    """An effect of `driver` on `output` that the pathway lacked, and the fit added.

    `words` say how it acts, and `share` is its size over that of the pathway's effect.
    """

    driver: str
    output: str
    words: str
    share: float


@dataclass(frozen=True)
class Coefficient:
    """One that was `stated` as a range: its fitted `value`, and the 90% `interval` about that."""

    value: float
    interval: list[float]
    stated: list[float]

    @staticmethod
    def of(stated: Between, z: float, half_width: float) -> "Coefficient":
        low, value, high = stated.at(
            torch.tensor([z - half_width, z, z + half_width], dtype=torch.float64)
        ).tolist()
        return Coefficient(value, [low, high], [stated.low, stated.high])


@dataclass(frozen=True)
class Replay:
    """Root mean square errors of free runs against measurements, by output and in its own units.

    Attributes:
        errors: on held-out measurements, in `runs` runs of up to `steps` steps. Infinite if a run blew up.
        starting_errors: the same, for the emulator that fine-tuning started from.
        training_errors: on all the data, whose runs may be longer than the held-out ones.
        spread: each output's standard deviation in the data, which is the error of guessing its mean.
        response_gap: how far the starting emulator's response to the rerouted drivers was from the pathway's,
            as a share of the pathway's.
    """

    errors: dict[str, float]
    starting_errors: dict[str, float]
    training_errors: dict[str, float]
    spread: dict[str, float]
    runs: int
    steps: int
    response_gap: float | None = None
    units: dict[str, str] = field(default_factory=dict)

    def shown(self, name: str, error: float) -> str:
        return f"{number(error)} {self.units.get(name, '')}".strip()

    def worst(self, name: str) -> float:
        return max(self.errors[name], self.training_errors.get(name, 0))

    def share(self, name: str) -> float:
        """An output's larger error, over its spread."""
        return self.worst(name) / self.spread[name]

    def starting_share(self, name: str) -> float:
        return self.starting_errors.get(name, math.inf) / self.spread[name]

    def ranked(self) -> list[str]:
        """The outputs that vary, the worst followed first."""
        return sorted((name for name in self.errors if self.spread[name]), key=self.share, reverse=True)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {key: errors_as_json(getattr(self, key)) for key in _ERRORS}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "Replay":
        errors: dict[str, Any] = {
            key: {name: math.inf if x is None else x for name, x in saved[key].items()} for key in _ERRORS
        }
        return Replay(**saved | errors)


_ERRORS = ("errors", "starting_errors", "training_errors")


def errors_as_json(errors: dict[str, float]) -> dict[str, float | None]:
    """JSON has no infinity, so a blow-up is None."""
    return {name: error if math.isfinite(error) else None for name, error in errors.items()}


@dataclass(frozen=True)
class Leftover:
    """`status` is "passed", "flagged" or "cannot be checked". `findings` say where, or why not."""

    status: str
    findings: list[str]


@dataclass(frozen=True)
class Entanglement:
    """How a driver moves with the rest of the training data.

    Attributes:
        explained: the share of its variance that the other drivers and the state predict, on held-out data.
        proxies: the inputs that predict much of it alone, each with its share, the best first.
        responds_to: the states that it seems to be set by.
    """

    explained: float
    proxies: dict[str, float]
    responds_to: list[str]


@dataclass(frozen=True)
class DriverSupport:
    """Where one driver's queried values lie.

    Attributes:
        asked, trained: the lowest and highest values in the query and in the training data.
        beyond: how far the pathway's value lies outside its training range, in widths of that range.
            None if there is no width to measure by.
        levels: how many distinct values the training data hold, if it is the same everywhere in space.
        distance: from the query to the nearest cell of training data, jointly with the driver's proxies, in standard
            deviations of the data's own scatter.
        apart_from: the conditions that these values were never seen with.
        picture: the training data's `cells` and the `query`'s points, for this driver and one other input.
    """

    support: str
    rerouted: bool
    asked: list[float]
    units: str = ""
    trained: list[float] | None = None
    beyond: float | None = 0.0
    levels: int | None = None
    distance: float | None = None
    apart_from: list[str] = field(default_factory=list)
    entanglement: Entanglement | None = None
    picture: dict[str, Any] | None = field(default=None, repr=False)

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "DriverSupport":
        found, picture = saved["entanglement"], saved.get("picture")
        if picture and "training" in picture:
            picture = upgraded_picture(picture)
        return replace(DriverSupport(**saved), entanglement=found and Entanglement(**found), picture=picture)


@dataclass(frozen=True)
class Excursion:
    """A variable left its training range: `reached` against `trained`, in the factual or counterfactual `arm`."""

    variable: str
    arm: str
    reached: list[float]
    trained: list[float]

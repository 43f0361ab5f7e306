"""What an assessment is made of. Everything here is plain data, which JSON can hold."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sci_reroute.engine.migration import upgraded_picture

OBSERVED, INTERPOLATED, EXTRAPOLATED, UNKNOWN = "observed", "interpolated", "extrapolated", "unknown"
BEST_TO_WORST = (OBSERVED, INTERPOLATED, EXTRAPOLATED, UNKNOWN)
PASSED, FLAGGED, UNCHECKED = "passed", "flagged", "cannot be checked"


@dataclass(frozen=True)
class Gain:
    """The factor on a pathway as it was written.

    Attributes:
        value: the factor that the model uses.
        estimate: what the data say, or None where they say nothing.
        interval: the 90% interval about the estimate.
        identified: whether the data determine it. If not, `reason` says why.
        supported: whether held-out data prefer the estimate to 1, clearly enough to apply it.
    """

    value: float = 1.0
    estimate: float | None = None
    interval: tuple[float, float] = (-math.inf, math.inf)
    identified: bool = False
    reason: str = ""
    supported: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"interval": None if self.estimate is None else list(self.interval)}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "Gain":
        low, high = saved["interval"] or (-math.inf, math.inf)
        return replace(Gain(**saved), interval=(low, high))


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

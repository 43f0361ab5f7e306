"""What counts as a tropical cyclone."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import ClassVar

from sci_reroute.errors import ReRouteError

# The widest search that is accepted, in degrees: several times any cyclone, and it bounds time and memory.
MAX_RADIUS = 30.0


@dataclass(frozen=True)
class Criteria:
    """Thresholds of the tracker. The defaults are Ai2's for ACE2. Distances are great-circle degrees.

    A *candidate* is a minimum of sea-level pressure at one time, such that

    - no deeper minimum lies within `merge_distance`;
    - pressure rises by `pressure_rise` (Pa) on every path out to `pressure_radius`;
    - the upper air cools by `warm_core` (K) on every path out to `warm_core_radius`, starting from the
      warmest point within `warm_core_offset`.

    Its wind is the largest within `wind_radius`. A *track* joins candidates that are at most `max_move`
    and `max_gap_hours` apart. It lasts `min_hours` or more, and meets each of `min_wind` (m/s),
    `max_latitude` and `max_height` (m) at `min_points` points or more. Points are `step_hours` apart:
    more frequent data is thinned, so that `min_points` keeps its meaning.

    A test is switched off by 0, or for `max_height` by infinity, and its variable is then not needed.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> anywhere = cyclones.Criteria(max_latitude=90)
        >>> cyclones.track("run.nc", anywhere)["track_id"].nunique()
        4
    """

    merge_distance: float = 6.0
    pressure_rise: float = 200.0
    pressure_radius: float = 5.5
    warm_core: float = 0.4
    warm_core_radius: float = 6.5
    warm_core_offset: float = 1.0
    wind_radius: float = 2.0
    max_move: float = 8.0
    max_gap_hours: float = 24.0
    min_hours: float = 54.0
    min_wind: float = 10.0
    max_latitude: float = 50.0
    max_height: float = 150.0
    min_points: int = 10
    step_hours: int = 6

    # The criteria that pick candidates. The others act only when candidates are joined.
    DETECTION: ClassVar = (
        "merge_distance",
        "pressure_rise",
        "pressure_radius",
        "warm_core",
        "warm_core_radius",
        "warm_core_offset",
        "wind_radius",
    )

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            is_distance = name.endswith(("_distance", "_radius", "_offset", "_move"))
            largest = MAX_RADIUS if is_distance else math.inf
            if not isinstance(value, Real) or not 0 <= float(value) <= largest:
                expected = f"0 to {MAX_RADIUS:g} degrees" if is_distance else "a number that is 0 or more"
                raise ReRouteError(f"Cyclone criterion {name}: expected {expected}, found {value!r}.")
        if self.step_hours not in (1, 2, 3, 4, 6, 8, 12, 24):
            raise ReRouteError(
                f"Cyclone criterion step_hours: expected a divisor of 24, found {self.step_hours!r}."
            )
        if self.max_gap_hours < self.step_hours:
            raise ReRouteError(
                f"Cyclone criterion max_gap_hours: expected at least step_hours ({self.step_hours}), "
                f"found {self.max_gap_hours:g}, which joins no two points."
            )

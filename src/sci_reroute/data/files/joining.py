"""Decide how several files belong together."""

from collections.abc import Mapping, Set
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from sci_reroute.data.files.names import TIME, TRAJECTORY, list_names
from sci_reroute.data.time.steps import elapsed
from sci_reroute.errors import ReRouteError

Join = Literal["time", "trajectory"] | None


def should_join_in_time(times: Mapping[str, np.ndarray], join: Join) -> bool:
    """Whether files are stretches of one record: no two overlap, and less is missing than is there.

    Otherwise each file holds trajectories of its own, which is the safe reading: no step crosses files.
    """
    require_one_clock(times)
    if join is not None or len(times) == 1:
        return join != TRAJECTORY
    ends = np.cumsum([len(own) for own in times.values()])
    offsets = sorted(np.split(elapsed(np.concatenate(list(times.values()))), ends[:-1]), key=np.min)
    if any(later.min() <= earlier.max() for earlier, later in pairwise(offsets)):
        return False
    spans = np.diff(np.unique(np.concatenate(offsets)))
    return bool(spans.sum() <= 2 * len(spans) * np.median(spans))


def require_one_clock(times: Mapping[str, np.ndarray]) -> None:
    def kind(own: np.ndarray) -> str:
        if own.dtype.kind in "iuf":
            return "numbers"
        return {"m": "durations", "M": "dates"}.get(own.dtype.kind) or getattr(own[0], "calendar", "text")

    require_same("kind of time", {file: {kind(own)} for file, own in times.items()})


def require_valid(join: Any) -> None:
    if join not in (None, TIME, TRAJECTORY):
        raise ReRouteError(f"join: expected 'time' or 'trajectory', found {join!r}.")


def require_same(what: str, found: Mapping[str, Set[Any]]) -> None:
    """Every file must have what the first has."""
    (first, expected), *others = found.items()
    for file, own in others:
        if own != expected:
            sides = ((expected - own, first), (own - expected, file))
            only = [f"{list_names(sorted(extra, key=str))} only in {name}" for extra, name in sides if extra]
            raise ReRouteError(f"expected the same {what} in {first} and {file}, found {' and '.join(only)}.")

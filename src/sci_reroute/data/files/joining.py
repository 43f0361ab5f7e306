"""Decide how several files belong together."""

from collections.abc import Mapping, Set
from itertools import pairwise
from typing import Any

import numpy as np

from sci_reroute.data.files.keywords import Join
from sci_reroute.data.files.names import TIME, TRAJECTORY, list_names
from sci_reroute.data.time.steps import elapsed, show_time
from sci_reroute.errors import ReRouteError


def join_in_time(times: Mapping[str, np.ndarray], join: Join) -> dict[str, Any] | None:
    """If files are stretches of one record, with less missing than there, which of each one's times are new.

    Otherwise each file holds trajectories of its own, which is the safe reading: no step crosses files.
    """
    require_one_clock(times)
    new: dict[str, Any] = dict.fromkeys(times, slice(None))
    if join == TRAJECTORY or len(times) == 1:
        return None if join == TRAJECTORY else new
    files, ends = list(times), np.cumsum([len(own) for own in times.values()])
    offsets = np.split(elapsed(np.concatenate(list(times.values()))), ends[:-1])
    overlap = None
    for earlier, later in pairwise(np.argsort([own.min() for own in offsets], kind="stable")):
        own = offsets[later]
        repeats = own <= offsets[earlier].max()
        # A restart repeats a step or a few. Files that share more than that are other runs.
        if repeats.all() or repeats.mean() > max(0.1, np.mean(own == own.min())):
            return dict.fromkeys(times, slice(None)) if join == TIME else None
        if repeats.any():
            new[files[later]], when = ~repeats, show_time(times[files[later]][repeats][0])
            overlap = overlap or f"{files[later]} overlaps the end of {files[earlier]}, at {when}"
    spans = np.diff(np.unique(np.concatenate(offsets)))
    if join is None and spans.sum() > 2 * len(spans) * np.median(spans):
        return None
    if join is None and overlap:
        raise ReRouteError(
            f"{overlap}. If they are one run, give join='time', which keeps the earlier file's values; if they "
            "are not, join='trajectory'."
        )
    return new


def require_one_clock(times: Mapping[str, np.ndarray]) -> None:
    def kind(own: np.ndarray) -> str:
        if own.dtype.kind in "iuf":
            return "numbers"
        return {"m": "durations", "M": "dates"}.get(own.dtype.kind) or getattr(own[0], "calendar", "text")

    require_same("kind of time", {file: {kind(own)} for file, own in times.items()})


def require_same(what: str, found: Mapping[str, Set[Any]]) -> None:
    """Every file must have what the first has."""
    (first, expected), *others = found.items()
    for file, own in others:
        if own != expected:
            sides = ((expected - own, first), (own - expected, file))
            only = [f"{list_names(sorted(extra, key=str))} only in {name}" for extra, name in sides if extra]
            hint = "" if "time" in what else " To read only some, give columns=."
            raise ReRouteError(
                f"expected the same {what} in {first} and {file}, found {' and '.join(only)}.{hint}"
            )

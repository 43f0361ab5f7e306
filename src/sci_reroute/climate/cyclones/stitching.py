"""Tracks: candidates joined through time (Ullrich and Zarzycki 2017; Ullrich et al. 2021)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.climate.cyclones.dates import DATE, check_spacing, elapsed_hours
from sci_reroute.climate.cyclones.detect import POINT
from sci_reroute.climate.cyclones.grid import RIM
from sci_reroute.data.time.calendars import GREGORIAN
from sci_reroute.errors import ReRouteError

# Labels that tell apart samples of one climate. Any other label, such as an arm, tells apart climates.
ENSEMBLE = ("member", "trajectory", "sample", "number", "realization", "ensemble")


@dataclass(frozen=True)
class Candidates:
    """The candidates of one series of time steps, such as one member of one arm.

    `dates` has a row of (year, month, day, hour) for every step in order, with or without candidates.
    `counts` says how many of `points` belong to each.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> (candidates,) = cyclones.find_candidates("run.nc")
        >>> candidates.dates[0].tolist()
        [2004, 2, 27, 0]
    """

    dates: np.ndarray
    counts: np.ndarray
    points: np.ndarray
    calendar: str = GREGORIAN
    labels: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_steps(cls, steps: Mapping[tuple[int, ...], bytes], calendar: str, /, **labels: Any) -> Self:
        """From each date's points, packed as bytes."""
        dates = sorted(steps)
        counts = np.array([len(steps[date]) // POINT.itemsize for date in dates], int)
        points = np.frombuffer(b"".join(steps[date] for date in dates), POINT)
        return cls(np.array(dates, int).reshape(-1, 4), counts, points, calendar, labels)


def stitch(candidates: Candidates | Iterable[Candidates], criteria: Criteria | None = None) -> pd.DataFrame:
    """Joins candidates into tracks, and returns a table with a row for each point.

    The columns are the series' labels, `track_id`, `year`, `month`, `day`, `hour`, `i`, `j`, `lon`, `lat`,
    `slp` (Pa), `wind` (m/s) and `zs` (m). A `run` column names the climate where labels tell several apart.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> cyclones.stitch(cyclones.find_candidates("run.nc"))["track_id"].nunique()
        3
    """
    every = [candidates] if isinstance(candidates, Candidates) else list(candidates)
    tables, names, n_tracks = [], dict[str, Any](), 0
    for series in every or [Candidates.from_steps({}, GREGORIAN)]:
        table = _stitch_series(series, criteria or Criteria())
        table["track_id"] += n_tracks
        n_tracks += table["track_id"].nunique()
        climate = [
            str(v) if k == "arm" else f"{k}={v}" for k, v in series.labels.items() if k not in ENSEMBLE
        ]
        labels = ({"run": " ".join(climate)} if climate else {}) | series.labels
        if taken := set(labels) & set(table):
            raise ReRouteError(
                f"A dimension or label may not be called {taken.pop()!r}, as a track column is."
            )
        names |= labels
        tables.append(table.assign(**labels))
    tracks = pd.concat(tables, ignore_index=True)
    tracks = tracks[[*names, *table.columns]]
    # A series with no storm has no rows to show that it was tracked.
    tracks.attrs = {"series": [series.labels for series in every], "rows": len(tracks)}
    return tracks


def _stitch_series(series: Candidates, criteria: Criteria) -> pd.DataFrame:
    hours = elapsed_hours(series.dates, series.calendar)
    check_spacing(hours, criteria.step_hours)
    step = np.repeat(np.arange(len(hours)), series.counts)
    # A fixed order, so that ties fall the same way however the grid was laid out.
    order = np.lexsort((series.points["lon"] % 360, series.points["lat"], step))
    order = order[(hours[step[order]] - hours[:1]) % criteria.step_hours == 0]
    points, step = series.points[order], step[order]

    nodes, lengths = _follow(_successors(points, hours[step], criteria))
    path = np.repeat(np.arange(len(lengths)), lengths)
    ends = lengths.cumsum()
    keep = hours[step[nodes[ends - 1]]] - hours[step[nodes[ends - lengths]]] >= criteria.min_hours
    for passes in _point_tests(points, criteria):
        keep &= np.bincount(path, passes[nodes], len(lengths)) >= criteria.min_points

    nodes, path = nodes[keep[path]], path[keep[path]]
    table = pd.DataFrame(series.dates[step[nodes]], columns=DATE).join(pd.DataFrame(points[nodes]))
    table.insert(0, "track_id", keep.cumsum()[path] - 1)
    return table


def _point_tests(points: np.ndarray, criteria: Criteria) -> list[np.ndarray]:
    tests = [points["lat"] <= criteria.max_latitude, points["lat"] >= -criteria.max_latitude]
    for name, passes, is_on, switch in (
        ("wind", points["wind"] >= criteria.min_wind, criteria.min_wind > 0, "min_wind to 0"),
        ("zs", points["zs"] <= criteria.max_height, criteria.max_height < np.inf, "max_height to inf"),
    ):
        if is_on and np.isnan(points[name]).any():
            raise ReRouteError(
                f"The criteria test {name}, which the candidates lack. Add it, or set {switch}."
            )
        if is_on:
            tests.append(passes)
    return tests


def _successors(points: np.ndarray, hours: np.ndarray, criteria: Criteria) -> np.ndarray:
    """For each point, the nearest one in range at the first later time that has any, or -1."""
    successor = np.full(len(points), -1)
    if not len(points):
        return successor
    lon, lat = np.radians(points["lon"]), np.radians(points["lat"])
    # Time is a fourth axis on which steps lie further apart than any chord, so one tree serves them all.
    place = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat), 4.0 * hours])
    tree = KDTree(place, balanced_tree=False)
    chord = 2 * np.sin(np.radians(criteria.max_move + RIM) / 2)
    waiting = np.arange(len(points))
    longest = int(min(criteria.max_gap_hours, hours[-1] - hours[0]))
    for gap in range(criteria.step_hours, longest + 1, criteria.step_hours):
        distance, nearest = tree.query(place[waiting] + [0, 0, 0, 4.0 * gap], k=2, distance_upper_bound=chord)
        # Of two that are equally near, the first in order wins, and rounding has no say.
        nearest = np.where(distance[:, 1] <= distance[:, 0] + 1e-12, nearest.min(1), nearest[:, 0])
        found = nearest < len(points)
        successor[waiting[found]] = nearest[found]
        waiting = waiting[~found]
    return successor


def _follow(successors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Paths, end to end, and their lengths. A link is used once: where two paths meet, the older goes on."""
    unused, nodes, lengths = successors.tolist(), list[int](), []
    for node in range(len(unused)):
        if unused[node] < 0:
            continue
        start = len(nodes)
        while node >= 0:
            nodes.append(node)
            unused[node], node = -1, unused[node]
        lengths.append(len(nodes) - start)
    return np.array(nodes, int), np.array(lengths, int)

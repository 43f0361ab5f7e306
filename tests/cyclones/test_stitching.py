"""Joining candidates, at the edge of each criterion."""

import numpy as np
import pandas as pd
import pytest

from sci_reroute.climate.cyclones import Candidates, Criteria, stitch
from sci_reroute.climate.cyclones.detect import POINT
from sci_reroute.errors import ReRouteError


def candidates(*points):
    """From (step, lon, lat) and optionally wind and height."""
    points = sorted(((*point, 20, 0)[:5] for point in points), key=lambda point: point[0])
    times = pd.date_range("2001", periods=points[-1][0] + 1, freq="6h")
    return Candidates(
        np.column_stack([times.year, times.month, times.day, times.hour]),
        np.bincount([point[0] for point in points]),
        np.array([(0, 0, lon, lat, 1e5, wind, zs) for _, lon, lat, wind, zs in points], POINT),
    )


def lengths(*points, **criteria):
    return stitch(candidates(*points), Criteria(**criteria)).groupby("track_id").size().tolist()


@pytest.mark.parametrize(("missing", "expected"), [(3, [20]), (4, [10, 10])])
def test_gaps_of_a_day_are_bridged(missing, expected):
    assert lengths(*((step + missing * (step >= 10), 0, 10) for step in range(20))) == expected


@pytest.mark.parametrize(("jump", "expected"), [(8, [20]), (8.01, [10, 10])])
def test_longest_move(jump, expected):
    assert lengths(*((step, (355 + jump * (step >= 10)) % 360, 0) for step in range(20))) == expected


@pytest.mark.parametrize(("steps", "expected"), [(10, [10]), (9, [])])
def test_shortest_life(steps, expected):
    assert lengths(*((step, 0, 10) for step in range(steps)), min_points=1) == expected


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ((50, 10, 150), (50.1, 10, 150)),
        ((-50, 10, 0), (-50.1, 10, 0)),
        ((0, 10, 0), (0, 9.9, 0)),
        ((0, 10, 150), (0, 10, 151)),
    ],
)
def test_ten_points_must_meet_each_threshold(good, bad):
    for n_good, expected in ((10, [15]), (9, [])):
        assert lengths(*((step, 0, *(good if step < n_good else bad)) for step in range(15))) == expected


def test_where_two_storms_meet_the_older_goes_on():
    older = [(step, 20, 10) for step in range(30)]
    assert lengths(*older, *((step, 15, 10) for step in range(1, 12))) == [30, 12]


def test_a_tie_does_not_depend_on_the_order_of_candidates():
    west, east = ([(step, lon, 10) for step in range(10, 12)] for lon in (17, 23))
    stem = [(step, 20, 10) for step in range(10)]
    for points in (stem + west + east, stem + east + west):
        assert stitch(candidates(*points))["lon"].iloc[-1] == 17


def test_a_criterion_is_never_skipped_for_want_of_data():
    points = [(step, 0, 10, np.nan) for step in range(10)]
    with pytest.raises(ReRouteError, match="min_wind to 0"):
        lengths(*points)
    assert lengths(*points, min_wind=0) == [10]

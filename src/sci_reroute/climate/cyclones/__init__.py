"""Tropical cyclones: track them in a run, and compare climatologies."""

from sci_reroute.climate.cyclones.comparison import Comparison, compare, pool
from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.climate.cyclones.files import find_candidates, track
from sci_reroute.climate.cyclones.stitching import Candidates, stitch
from sci_reroute.climate.cyclones.tempest import read_candidates, write_candidates
from sci_reroute.climate.cyclones.track_files import read_tracks, write_tracks
from sci_reroute.climate.cyclones.tracker import Tracker

__all__ = [
    "Candidates",
    "Comparison",
    "Criteria",
    "Tracker",
    "compare",
    "find_candidates",
    "pool",
    "read_candidates",
    "read_tracks",
    "stitch",
    "track",
    "write_candidates",
    "write_tracks",
]

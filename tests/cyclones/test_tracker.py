"""The stream that a rollout feeds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cyclones.storms import STEPS, assert_known_storms, world

from sci_reroute.climate.cyclones import Criteria, Tracker
from sci_reroute.errors import ReRouteError


def fed(*chunks, **options):
    tracker = Tracker(**options)
    for chunk in chunks:
        tracker.feed(chunk)
    return tracker


def test_chunks_of_any_size_and_order_may_overlap():
    data = world()
    chunks = [data.isel(time=steps) for steps in (slice(9, None), slice(0, 1), slice(0, 5), slice(4, 9))]
    assert_known_storms(fed(*chunks).tracks())


def test_every_arm_sweep_and_member_is_its_own_series():
    data = world()
    calm = data.assign(UGRD10m=0 * data["UGRD10m"], VGRD10m=0 * data["VGRD10m"])
    members = xr.concat([calm, data], "member", data_vars=["UGRD10m", "VGRD10m"]).expand_dims(sweep=[3e-4])
    tracker = Tracker(surface=data["HGTsfc"])
    tracker.feed(data.drop_vars("HGTsfc").expand_dims(trajectory=["a"]), arm="factual")
    tracker.feed(members.drop_vars("HGTsfc"), arm="counterfactual")

    runs = dict(list(tracker.tracks().groupby("run")))
    assert set(runs) == {"factual", "counterfactual sweep=0.0003"}
    assert set(runs["counterfactual sweep=0.0003"]["member"]) == {1}
    assert tracker.tracks()["track_id"].nunique() == 6
    for tracks in runs.values():
        assert_known_storms(tracks)


@pytest.mark.parametrize("size", [1, STEPS])
def test_the_given_state_has_no_diagnostics(size):
    data = world()
    data["UGRD10m"][0] = np.nan
    chunks = [data.isel(time=slice(start, start + size)) for start in range(0, STEPS, size)]
    assert_known_storms(fed(*chunks).tracks(), first=1)


def test_a_run_that_blows_up_is_refused():
    data = world()
    data["sea_level_pressure"][3:] = np.nan
    with pytest.raises(ReRouteError, match=r"sea_level_pressure.*missing.*2004-02-27 18:00"):
        fed(data.isel(time=slice(3)), data.isel(time=[3]))


def test_two_runs_are_not_mixed():
    data = world().isel(time=[0])
    with pytest.raises(ReRouteError, match="2004-02-27 00:00 comes twice"):
        fed(data, data.roll(lon=5))


def test_resume_replaces_what_was_saved_after_the_checkpoint(tmp_path):
    data = world(calendar="noleap").expand_dims(member=[7])
    fed(data.isel(time=slice(6)), data.isel(time=[6]).roll(lon=5)).save(tmp_path / "tracker.npz")
    tracker = Tracker()
    tracker.restore(tmp_path / "tracker.npz")
    tracker.feed(data.isel(time=slice(6, None)))
    pd.testing.assert_frame_equal(tracker.tracks(), fed(data).tracks())

    with pytest.raises(ReRouteError, match=r"warm_core=0\.4, but this run has warm_core=1"):
        Tracker(Criteria(warm_core=1)).restore(tmp_path / "tracker.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "tracker.npz").read_bytes()[:100])
    with pytest.raises(ReRouteError, match="expected a saved cyclone tracker"):
        tracker.restore(tmp_path / "cut.npz")


def test_format_1_keeps_opening():
    tracker = Tracker()
    tracker.restore(Path(__file__).with_name("tracker_v1.npz"))
    tracker.feed(world(calendar="noleap").isel(time=slice(7, None)).expand_dims(member=[0]), arm="factual")
    assert_known_storms(tracker.tracks())


def test_no_storms_make_an_empty_table():
    for tracker in (
        Tracker(),
        fed(world().isel(time=slice(3))),
        fed(world(), criteria=Criteria(warm_core=9)),
    ):
        assert tracker.tracks()[["track_id", "lon", "lat"]].empty


@pytest.mark.parametrize(
    "wrong",
    [{"min_wind": -1}, {"max_move": 800}, {"warm_core": np.nan}, {"step_hours": 5}, {"max_gap_hours": 1}],
)
def test_impossible_criteria(wrong):
    with pytest.raises(ReRouteError, match=next(iter(wrong))):
        Criteria(**wrong)

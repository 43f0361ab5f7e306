"""The same bytes as the real TempestExtremes wrote."""

import numpy as np
import pytest
import xarray as xr
from cyclones.storms import SHARED, needs_shared

from sci_reroute.climate import cyclones

pytestmark = needs_shared
ORACLE, AI2 = SHARED / "tc_detect_oracle", SHARED / "tc_ai2_tracks"


@pytest.mark.parametrize("dropped", ["PRESsfc", "sea_level_pressure"])
def test_synthetic_vortices(tmp_path, dropped):
    with xr.open_dataset(ORACLE / "synthetic_1deg.nc") as data:
        candidates = cyclones.find_candidates(data.drop_vars(dropped))
    [path] = cyclones.write_candidates(candidates, tmp_path / "candidates.txt")
    assert path.read_bytes() == (ORACLE / "synthetic_candidates.txt").read_bytes()
    [path] = cyclones.write_tracks(cyclones.stitch(candidates), tmp_path / "tracks.txt")
    assert path.read_bytes() == (ORACLE / "synthetic_tracks.txt").read_bytes()


@pytest.mark.parametrize(("rise", "name"), [(0, "merged"), (200, "closed")])
def test_minima_of_real_pressure(tmp_path, rise, name):
    criteria = cyclones.Criteria(pressure_rise=rise, warm_core=0, min_wind=0, max_height=np.inf)
    candidates = cyclones.find_candidates(ORACLE / "era5_slp_20251201_1deg.nc", criteria)
    [path] = cyclones.write_candidates(candidates, tmp_path / "minima.txt")
    assert path.read_bytes() == (ORACLE / f"era5_minima_{name}.txt").read_bytes()


def test_a_decade_of_era5(tmp_path):
    tracks = cyclones.stitch(cyclones.read_candidates(AI2 / "ERA5_candidate_points.txt.xz"))
    [path] = cyclones.write_tracks(tracks, tmp_path / "tracks.txt")
    assert tracks["track_id"].nunique() == 510
    assert path.read_bytes() == (AI2 / "ERA5_tracks.txt").read_bytes()

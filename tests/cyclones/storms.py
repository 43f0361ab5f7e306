"""A small world with storms whose tracks are known."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not (SHARED / "tc_detect_oracle").exists(), reason="no shared data")
STEPS = 14
LAT, LON = np.arange(-61.0, 62, 2), np.arange(1.0, 360, 2)
# Start, and what differs from a healthy storm. All move east by one cell a step.
STORMS = [
    (-15, 101, {}),
    (21, 349, {}),  # crosses Greenwich
    (15, 171, {}),  # crosses the date line
    (-15, 201, {"warmth": -2}),
    (-15, 261, {"depth": 150}),
    (15, 61, {"wind": 8}),
    (35, 241, {}),  # over the plateau
    (53, 121, {}),
]


def distance(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(np.radians, (lat1, lon1, lat2, lon2))
    cosine = np.sin(lat1) * np.sin(lat2) + np.cos(lat1) * np.cos(lat2) * np.cos(lon1 - lon2)
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))


@cache
def _fields():
    slp, temperature, u = (np.full((STEPS, len(LAT), len(LON)), v, "f4") for v in (101_000, 240, 0))
    for lat, lon, changes in STORMS:
        storm = {"depth": 2000, "warmth": 2, "wind": 20} | changes
        for step in range(STEPS):
            bump = np.exp(-((distance(lat, lon + 2 * step, LAT[:, None], LON) / 3) ** 2))
            slp[step] -= storm["depth"] * bump
            temperature[step] += storm["warmth"] * bump
            u[step] += storm["wind"] * bump
    return {
        "sea_level_pressure": slp,
        "air_temperature_3": temperature,
        "UGRD10m": 0.6 * u,
        "VGRD10m": 0.8 * u,
    }


def world(start="2004-02-27", calendar="standard"):
    """Fourteen six-hourly steps under ACE's names, in which the first three STORMS are cyclones."""
    height = 500.0 * ((LAT[:, None] > 30) & (LON > 230) & (LON < 280))
    data = xr.Dataset(
        {name: (("time", "lat", "lon"), values.copy()) for name, values in _fields().items()},
        {"time": xr.date_range(start, periods=STEPS, freq="6h", calendar=calendar), "lat": LAT, "lon": LON},
    )
    return data.assign(HGTsfc=(("lat", "lon"), height))


def assert_known_storms(tracks, first=0):
    """The three cyclones, point for point, from step `first` on."""
    assert tracks["track_id"].nunique() == 3
    for (lat, lon, _), (_, found) in zip(sorted(STORMS[:3]), tracks.groupby("track_id"), strict=True):
        assert found["lon"].tolist() == [(lon + 2 * step) % 360 for step in range(first, STEPS)]
        np.testing.assert_allclose(found[["lat", "slp", "wind"]], [[lat, 99_000, 20]] * len(found), rtol=1e-5)


def climate(years, storms_a_year, seed, lat=15.0):
    """Straight tracks in the western Pacific, their number Poisson and their month uniform."""
    rng = np.random.default_rng(seed)
    year = np.repeat(list(years), rng.poisson(storms_a_year, len(years)))
    genesis = {"year": year, "month": rng.integers(1, 13, len(year)), "lon": rng.uniform(130, 170, len(year))}
    genesis |= {"lat": rng.normal(lat, 3, len(year)), "wind": rng.uniform(12, 35, len(year))}
    table = pd.DataFrame(genesis).rename_axis("track_id").reset_index()
    table = table.merge(pd.DataFrame({"hour": [0, 6, 12, 18]}), how="cross")
    return table.assign(day=1, lon=table["lon"] - table["hour"] / 6, slp=101_000 - 100 * table["wind"])

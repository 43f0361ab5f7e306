"""Climatologies and their distances, against climates whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cyclones.storms import SHARED, climate, needs_shared

from sci_reroute.climate.cyclones import compare, pool, read_tracks
from sci_reroute.climate.cyclones.climatology import BASINS, basin
from sci_reroute.climate.cyclones.distance import relative_distance, resample_years, summarise
from sci_reroute.errors import ReRouteError

DECADE = range(2001, 2011)


def test_basins_of_known_places():
    places = {(-94, 20): "NA", (-81, 13): "NA", (265, 13): "EP", (-155, 18): "EP", (130, 15): "WP"}
    places |= {(88, 15): "NI", (55, -15): "SI", (178, -17): "SP", (-45, -28): "SA", (18, 36): "NA"}
    assert [list(BASINS)[number] for number in basin(*np.array(list(places), float).T)] == [*places.values()]


def test_one_storm_is_counted_once_where_it_starts():
    storm = {"track_id": "a", "year": [2001, 2002, 2002], "month": [12, 1, 1], "day": [31, 1, 1]}
    storm = pd.DataFrame(
        storm | {"hour": [18, 0, 6], "lon": [133, 134, 136], "lat": -12, "wind": [11, 26, 9]}
    )
    result = compare({"a": storm[::-1], "calm": storm[:0]}, years={"a": (2001, 2004), "calm": (2001, 2004)})
    counts = result.statistics.sel(run="a")
    assert counts["basins"].sel(basin="SI") == counts["storms"] == 0.25
    assert counts["season"].sel(hemisphere="south", month=12) == counts["peak_wind"].sel(wind=26.25) == 0.25
    assert counts["density"].sel(lat=-12.5, lon=[132.5, 137.5]).values.tolist() == [0.25, 0.25]
    assert counts["density"].sum() == 0.5
    assert result.summary.loc["All basins", "calm"] == 0


def test_distances_tell_what_differs():
    runs = {"truth": climate(DECADE, 100, 0), "double": climate(DECADE, 200, 1)}
    runs |= {"alike": climate(range(2041, 2061), 100, 2), "north": climate(DECADE, 100, 3, lat=40)}
    result = compare(runs | {"same": runs["truth"]})
    distance = result.distances["distance"]
    np.testing.assert_allclose(distance["double"], [1, 1, 1, 0, 0, 0], atol=0.2)
    np.testing.assert_allclose(distance["north"], [0, 0, np.sqrt(2), 0, 0, 0], atol=0.2)
    assert (result.distances.loc["alike", "low"] == 0).all()
    np.testing.assert_allclose(result.distances.loc["same", ["distance", "high"]], 0, atol=1e-6)
    assert "In track density, alike is closer to truth than double is." in str(result)


@pytest.mark.parametrize("factor", [1, 1.3, 2])
def test_intervals_cover_the_truth_although_the_runs_share_their_years(factor):
    rng, years = np.random.default_rng(0), np.arange(10)
    weights, covered = resample_years([years, years], 400, 0), []
    for _ in range(100):
        rate = np.array([8, 7, 16, 1, 12, 7]) * rng.gamma(25, 1 / 25, (10, 6))
        pair = [xr.DataArray(rng.poisson(f * rate), {"year": years}, ("year", "x")) for f in (factor, 1)]
        _, low, high = summarise(relative_distance(*pair, weights, shares=False), len(years))
        covered.append(low <= factor - 1 <= high)
        assert high - low < 1
    assert np.mean(covered) >= 0.88


def test_members_are_pooled_and_arms_are_not():
    one = climate(DECADE, 60, 0)
    arms = pd.concat(
        [pool([one, one]).assign(run="factual"), one[one["track_id"] % 2 == 0].assign(run="warm")]
    )
    halves = pool([one[one["year"] <= 2005], one[one["year"] > 2005]])
    summary = compare({"one": one, "halves": halves, "what if": arms}, years=(2001, 2010)).summary
    storms = summary.loc["All basins"] / (one["track_id"].nunique() / 10)
    expected = {"one": 1, "halves": 1, "what if: factual": 1, "what if: warm": 0.5}
    assert storms.to_dict() == pytest.approx(expected, abs=0.01)


def test_partial_years_do_not_lower_the_rate():
    whole = climate(DECADE, 100, 0)
    cut = whole[(whole["year"] * 100 + whole["month"]).between(200106, 201008)]
    assert [run.period for run in compare({"a": whole, "b": cut}).runs.values()] == ["2001-2010", "2002-2009"]


def test_one_year_gives_counts_but_no_distance():
    result = compare({"a": climate([2001], 99, 0), "b": climate([2001], 99, 1)})
    assert result.distances.isna().all(axis=None)
    assert "A distance needs" in str(result)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda t: t[(t["year"] == 2001) & (t["month"] < 4)], {}, "span none"),
        (lambda t: t[:0], {}, "found 0"),
        (lambda t: t[t["year"] > 2003], {"years": (2001, 2010)}, "found storms in 2004-2010"),
        (lambda t: pd.concat([t, t]), {}, "`member` column"),
        (lambda t: t.drop(columns="lat"), {}, "expected tracks with lat"),
        (lambda t: t, {"reference": "c"}, "found 'c'"),
        (lambda t: t, {"years": {"c": (2001, 2002)}}, "found 'c'"),
    ],
)
def test_refusals(spoil, options, message):
    tracks = climate(DECADE, 50, 0)
    with pytest.raises(ReRouteError, match=message):
        compare({"a": tracks, "b": spoil(tracks)}, **options)


@needs_shared
def test_ace2_against_era5():
    folder = SHARED / "tc_ai2_tracks"
    result = compare({name: read_tracks(folder / f"{name}_tracks.txt") for name in ("ERA5", "ACE2_ERA5")})
    assert result.summary.loc["All basins"].tolist() == pytest.approx([51.0, 66.2])
    assert result.distances.loc[("ACE2_ERA5", "storms"), "low"] > 0

import numpy as np
import pytest
import xarray as xr

from sci_reroute import ReRouteError
from sci_reroute.climate.seas import greens_function, patch, read_pattern

LAT, LON = np.arange(-87.5, 90, 5), np.arange(2.5, 360, 5)


def smooth(lat, lon):
    lat, lon = xr.DataArray(lat, {"latitude": lat}), xr.DataArray(lon, {"longitude": lon})
    return np.cos(np.radians(lat)) * np.sin(np.radians(lon)) + lat / 90


def test_a_pattern_is_put_on_the_grid_by_its_labels_and_is_zero_where_it_is_missing():
    given, expected = smooth(np.arange(90, -91, -2.0), np.arange(-180, 180, 2.0)), smooth(LAT, LON).values
    np.testing.assert_allclose(
        read_pattern(given.T.assign_attrs(units="degC"), LAT, LON), expected, atol=1e-3
    )
    inside = (np.abs(LAT)[:, None] < 20) & (np.minimum(LON, 360 - LON) < 40)
    regional = given.sel(latitude=slice(18, -18), longitude=slice(-38, 38))
    for part in (regional, regional.reindex_like(given)):
        np.testing.assert_allclose(read_pattern(part, LAT, LON), expected * inside, atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x + 288, "Subtract the present"),
        (lambda x: (x + 18).assign_attrs(units="degC"), "Subtract the present"),
        (lambda x: x * np.nan, "change of temperature"),
        (lambda x: x.assign_attrs(units="W m-2"), "converts"),
        (lambda x: x.expand_dims(time=5), "twelve monthly"),
        (lambda x: x.drop_vars("latitude"), "over latitude and longitude"),
        (lambda x: xr.Dataset({"one": x, "other": x}), "a single map"),
    ],
)
def test_what_is_no_change_of_temperature_is_refused(spoil, message):
    with pytest.raises(ReRouteError, match=message):
        read_pattern(spoil(smooth(LAT, LON)), LAT, LON)


def test_patches_recover_a_smooth_greens_function():
    area = np.cos(np.radians(LAT))[:, None] * np.ones(len(LON))
    truth = 3 * smooth(LAT, LON).values
    patches = np.stack(
        [
            patch((lat, lon, 2 if lon % 80 else -2), LAT, LON)[1]
            for lat in range(-30, 31, 10)
            for lon in range(0, 360, 40)
        ]
    )
    found = greens_function(patches, (patches * truth * area).sum((1, 2)) / area.sum(), area)
    np.testing.assert_allclose(
        found[np.abs(LAT) < 30], truth[np.abs(LAT) < 30], atol=0.4
    )  # A patch is 80° wide.
    assert np.isnan(found[np.abs(LAT) > 40]).all()
    assert patch("-10, -20", LAT, LON)[0] == "patch of +2 K at 10S 340E"
    with pytest.raises(ReRouteError, match="LAT,LON"):
        patch("140,0", LAT, LON)

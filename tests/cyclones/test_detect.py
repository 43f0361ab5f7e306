"""The vectorised search against the published algorithm, written out one point at a time."""

import numpy as np
import pytest
from cyclones.storms import distance
from scipy.ndimage import gaussian_filter

from sci_reroute.climate.cyclones import Criteria, detect, grid

CRITERIA = Criteria(
    merge_distance=14,
    pressure_rise=3,
    pressure_radius=23,
    warm_core=1,
    warm_core_radius=27,
    warm_core_offset=11,
    wind_radius=16,
)


def plain_search(fields, lat, lon):
    def neighbours(j, i):
        around = [(j - 1, i), (j + 1, i), (j, (i - 1) % len(lon)), (j, (i + 1) % len(lon))]
        return [cell for cell in around if 0 <= cell[0] < len(lat)]

    def disc(cell, radius):
        return distance(lat[cell[0]], lon[cell[1]], lat[:, None], lon) <= radius

    def is_closed(field, start, rise, radius):
        inside, seen, waiting = disc(start, radius), set(), [start]
        while waiting:
            if not inside[cell := waiting.pop()]:
                return False
            if cell not in seen and field[cell] - field[start] < rise:
                waiting += neighbours(*cell)
            seen.add(cell)
        return True

    slp, temperature = fields["slp"], fields["temperature"]
    minima = [c for c in np.ndindex(slp.shape) if all(slp[c] <= slp[n] for n in neighbours(*c))]
    for cell in minima:
        near = disc(cell, CRITERIA.merge_distance)
        core = np.where(disc(cell, CRITERIA.warm_core_offset), temperature, -np.inf).argmax()
        if (
            not any(near[other] and slp[other] < slp[cell] for other in minima)
            and is_closed(slp, cell, CRITERIA.pressure_rise, CRITERIA.pressure_radius)
            and is_closed(-temperature, divmod(core, len(lon)), CRITERIA.warm_core, CRITERIA.warm_core_radius)
        ):
            yield *cell, np.hypot(fields["u"], fields["v"])[disc(cell, CRITERIA.wind_radius)].max()


@pytest.mark.parametrize(
    ("lat", "n_lon"),
    [(np.linspace(-90, 90, 31), 48), (np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0])), 45)],
    ids=["with poles", "gaussian"],
)
def test_random_fields(lat, n_lon, monkeypatch):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 500)
    monkeypatch.setattr(detect, "FLOOD_BYTES", 5000)
    lon = np.arange(n_lon) * 360 / n_lon
    noise = np.random.default_rng(0).normal(size=(4, 6, len(lat), n_lon))
    slp, temperature, u, v = 30 * gaussian_filter(noise, (0, 0, 1, 1), mode="wrap").astype("f4")
    fields = {"slp": slp.round(), "temperature": temperature - slp, "u": u, "v": v}  # rounding makes ties

    for step, found in enumerate(detect.detect(fields, grid.Grid(lat, lon), CRITERIA)):
        expected = list(plain_search({name: values[step] for name, values in fields.items()}, lat, lon))
        assert len(expected) > 10
        np.testing.assert_allclose(found[["j", "i", "wind"]].tolist(), expected, rtol=1e-6)


def test_a_contour_that_meets_a_regions_edge_is_open():
    region = grid.Grid(np.arange(10.0, 31), np.arange(-10.0, 11))
    criteria = Criteria(warm_core=0)
    for (j, i), count in {(10, 10): 1, (1, 10): 0, (19, 10): 0, (10, 1): 0, (10, 19): 0}.items():
        slp = 50 * np.add.outer((np.arange(21.0) - j) ** 2, (np.arange(21.0) - i) ** 2)
        assert len(detect.detect({"slp": slp[None]}, region, criteria)[0]) == count

"""Candidates: warm-cored pressure minima inside closed contours.

The method is that of Ullrich and Zarzycki (2017) and Ullrich et al. (2021). Every test here runs on all the
points of many time steps at once, each point being a flat index into a `(time, lat, lon)` array.
"""

from collections.abc import Mapping

import numpy as np

from sci_reroute.climate.cyclones.criteria import Criteria
from sci_reroute.climate.cyclones.grid import Grid

# One candidate. `i` and `j` index longitude and latitude in the user's own file.
POINT = np.dtype(
    [
        ("i", "<i4"),
        ("j", "<i4"),
        ("lon", "<f8"),
        ("lat", "<f8"),
        ("slp", "<f4"),
        ("wind", "<f4"),
        ("zs", "<f4"),
    ]
)
# Bytes that one block of flood fills may use to remember where it has been.
FLOOD_BYTES = 1 << 24


def detect(fields: Mapping[str, np.ndarray], grid: Grid, criteria: Criteria) -> list[np.ndarray]:
    """The candidates of each time step, from fields in SI units and in the grid's orientation."""
    pressure = fields["slp"]
    is_minimum = _local_minima(pressure, grid)
    points = np.flatnonzero(is_minimum)

    # The tests are independent of each other, so the cheapest go first.
    if criteria.pressure_rise:
        points = points[
            ~_leaks_straight(pressure, points, criteria.pressure_rise, criteria.pressure_radius, grid)
        ]
    points = points[~_has_deeper_minimum(pressure, is_minimum, points, criteria.merge_distance, grid)]
    if criteria.warm_core:
        coldness = -fields["temperature"]
        cores = _lowest_nearby(coldness, points, criteria.warm_core_offset, grid)
        points = points[closed_contour(coldness, cores, criteria.warm_core, criteria.warm_core_radius, grid)]
    if criteria.pressure_rise:
        points = points[
            closed_contour(pressure, points, criteria.pressure_rise, criteria.pressure_radius, grid)
        ]

    step, row, column = np.unravel_index(points, pressure.shape)
    found = np.empty(len(points), POINT)
    found["i"], found["j"] = grid.columns[column], grid.rows[row]
    found["lon"], found["lat"] = grid.lon[column], grid.lat[row]
    found["slp"] = pressure.take(points)
    found["zs"] = fields["zs"][row, column] if "zs" in fields else np.nan
    found["wind"] = np.nan
    if "u" in fields and "v" in fields:
        for block, cells, starts in grid.discs(points, criteria.wind_radius):
            u, v = fields["u"].take(cells), fields["v"].take(cells)
            found["wind"][block] = np.sqrt(np.maximum.reduceat(u * u + v * v, starts))
    return np.split(found, np.searchsorted(step, np.arange(1, len(pressure))))


def _local_minima(field: np.ndarray, grid: Grid) -> np.ndarray:
    """Points that none of their four neighbours is below. A region's edge has no minima."""
    lowest = (field <= np.roll(field, 1, -1)) & (field <= np.roll(field, -1, -1))
    lowest[:, 1:] &= field[:, 1:] <= field[:, :-1]
    lowest[:, :-1] &= field[:, :-1] <= field[:, 1:]
    lowest[:, 0] &= grid.at_south_pole
    lowest[:, -1] &= grid.at_north_pole
    lowest[:, :, [0, -1]] &= grid.periodic
    return lowest


def _has_deeper_minimum(
    field: np.ndarray, is_minimum: np.ndarray, points: np.ndarray, radius: float, grid: Grid
) -> np.ndarray:
    minima = np.where(is_minimum, field, np.inf)
    deepest = np.empty(len(points), field.dtype)
    for block, cells, starts in grid.discs(points, radius):
        deepest[block] = np.minimum.reduceat(minima.take(cells), starts)
    return deepest < field.take(points)


def _lowest_nearby(field: np.ndarray, points: np.ndarray, radius: float, grid: Grid) -> np.ndarray:
    """Where the field is lowest within `radius` of each point. A tie goes to the point itself."""
    lowest = points.copy()
    for block, cells, starts in grid.discs(points, radius):
        values = field.take(cells)
        least = np.minimum.reduceat(values, starts)
        hits = np.flatnonzero(values == np.repeat(least, np.diff(starts, append=len(cells))))
        first = cells[hits[np.searchsorted(hits, starts)]]
        lowest[block] = np.where(least < field.take(points[block]), first, points[block])
    return lowest


def _leaks_straight(
    field: np.ndarray, points: np.ndarray, rise: float, radius: float, grid: Grid
) -> np.ndarray:
    """A quick way to fail `closed_contour`: the path due north or due south never rises enough."""
    n_rows, n_columns = grid.shape
    inside = grid.half_widths(radius) >= 0
    reach = inside.shape[1] // 2
    row, base = points // n_columns % n_rows, field.take(points)
    leaks = np.zeros(len(points), bool)
    for direction, rows_inside in ((1, inside[:, reach + 1 :].sum(1)), (-1, inside[:, :reach].sum(1))):
        length = rows_inside[row]
        beyond = row + direction * (length + 1)
        is_open = (beyond >= 0) & (beyond < n_rows)
        for distance in range(1, reach):
            cells = points + direction * n_columns * np.minimum(distance, length)
            is_open &= field.take(cells) - base < rise
        leaks |= is_open
    return leaks


def closed_contour(
    field: np.ndarray, points: np.ndarray, rise: float, radius: float, grid: Grid
) -> np.ndarray:
    """Whether every path from each point climbs by `rise` before it leaves the disc of `radius`."""
    closed = ~_leaks_straight(field, points, rise, radius, grid)
    undecided = np.flatnonzero(closed)
    size = max(1, FLOOD_BYTES // (grid.half_widths(radius).shape[1] * grid.shape[1]))
    for start in range(0, len(undecided), size):
        block = undecided[start : start + size]
        closed[block] = _flood(field, points[block], rise, radius, grid)
    return closed


def _flood(field: np.ndarray, points: np.ndarray, rise: float, radius: float, grid: Grid) -> np.ndarray:
    """Floods outwards from all points together, one ring of neighbours a turn, until each stops or leaks.

    Each flood has its own strip of the grid's rows, so a cell is `(flood, row of the strip, column)`.
    """
    n_rows, n_columns = grid.shape
    line, centre = np.divmod(points, n_columns)
    widths = grid.half_widths(radius)[line % n_rows]
    height = widths.shape[1]
    offsets = np.arange(height) - height // 2
    rows = line[:, None] % n_rows + offsets
    # No path crosses a pole, whereas one that leaves a region has leaked.
    is_wall = ((rows < 0) & grid.at_south_pole) | ((rows >= n_rows) & grid.at_north_pole)
    visited = np.zeros((len(points) * height, n_columns), bool)
    visited[is_wall.ravel()] = True
    row_starts, widths = ((line[:, None] + offsets) * n_columns).ravel(), widths.ravel()
    base, closed = field.take(points), np.ones(len(points), bool)

    strip_row, column = np.arange(len(points)) * height + height // 2, centre
    visited[strip_row, column] = True
    while len(column):
        strip_row = np.concatenate([strip_row - 1, strip_row + 1, strip_row, strip_row])
        column = np.concatenate([column, column, (column - 1) % n_columns, (column + 1) % n_columns])
        cells = strip_row * n_columns + column
        cells = np.sort(cells[~visited.take(cells)])
        cells = cells[np.diff(cells, prepend=-1) > 0]
        visited.put(cells, True)

        strip_row, column = np.divmod(cells, n_columns)
        flood = strip_row // height
        away = np.abs(column - centre[flood])
        is_low = field.take(row_starts[strip_row] + column, mode="clip") - base[flood] < rise
        if grid.periodic:
            leaked = np.minimum(away, n_columns - away) > widths[strip_row]
        else:
            leaked = (away > widths[strip_row]) | (is_low & ((column == 0) | (column == n_columns - 1)))
        closed[flood[leaked]] = False
        spreads = is_low & closed[flood]
        strip_row, column = strip_row[spreads], column[spreads]
    return closed

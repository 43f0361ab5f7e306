"""A latitude-longitude grid in one standard orientation, and great-circle discs on it."""

from collections.abc import Iterator

import numpy as np

from sci_reroute.errors import ReRouteError

# Keeps a point that is exactly on a disc's rim inside it, whatever the rounding (degrees).
RIM = 1e-9
# Work on many discs is cut into blocks of about this many cells.
BLOCK_CELLS = 1 << 18


class Grid:
    """Rows run south to north and columns east from Greenwich, or from a region's western edge.

    Every search runs in this orientation, so ties fall the same way however a file is laid out.
    `rows` and `columns` give the file's index of each row and column.
    """

    def __init__(self, lat: np.ndarray, lon: np.ndarray) -> None:
        lat, lon = np.asarray(lat, float), np.asarray(lon, float) % 360
        self.rows = np.argsort(lat)
        self.lat = lat[self.rows]
        # A last column that repeats the first (0 and 360) is dropped here.
        self.columns = np.unique(lon.round(4), return_index=True)[1]
        if len(lat) < 3 or len(self.columns) < 3:
            raise ReRouteError(f"Cyclones need a grid of 3 x 3 or more, found {len(lat)} x {len(lon)}.")
        if not (np.abs(lat).max() <= 90 and np.diff(self.lat).min() > 0):
            raise ReRouteError(
                f"Latitude: expected distinct values from -90 to 90, found {lat.min():g} to {lat.max():g}."
            )
        gaps = np.diff(lon[self.columns], append=lon[self.columns[0]] + 360)
        self.periodic = bool(gaps.max() < 1.5 * gaps.min())
        if not self.periodic:
            first = gaps.argmax() + 1
            self.columns, gaps = np.roll(self.columns, -first), np.roll(gaps, -first)[:-1]
        if np.ptp(gaps) > 0.01 * gaps.min():
            raise ReRouteError(
                f"Longitude: expected even spacing, found steps of {gaps.min():g} to {gaps.max():g} degrees."
            )
        self.lon, self.lon_step = lon[self.columns], float(gaps.mean())
        self.shape = (len(self.lat), len(self.lon))
        self.at_south_pole = bool(self.lat[0] + 90 < 1.01 * (self.lat[1] - self.lat[0]))
        self.at_north_pole = bool(90 - self.lat[-1] < 1.01 * (self.lat[-1] - self.lat[-2]))
        self._half_widths: dict[float, np.ndarray] = {}

    def __str__(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]} points from ({self.lat[0]:g}N, {self.lon[0]:g}E)"

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same points, to single precision."""
        return (
            self.shape == other.shape
            and np.allclose(self.lat, other.lat, atol=1e-3)
            and np.allclose(self.lon, other.lon, atol=1e-3)
        )

    def orient(self, values: np.ndarray) -> np.ndarray:
        """Reorders the last two axes from the file's layout to the standard one."""
        for axis, order in ((-2, self.rows), (-1, self.columns)):
            if not np.array_equal(order, np.arange(values.shape[axis])):
                values = values.take(order, axis)
        return np.ascontiguousarray(values)

    def half_widths(self, radius: float) -> np.ndarray:
        """How many columns a disc spans either side of its centre, as `[centre row, reach + row offset]`.

        It is -1 for a row outside the disc or the grid, as the first and last offsets always are.
        By the haversine law, hav(dlon) = (hav(radius) - hav(dlat)) / (cos(lat1) cos(lat2)).
        """
        if radius not in self._half_widths:
            rows = np.arange(len(self.lat))
            reach = int((np.searchsorted(self.lat, self.lat + radius + RIM, "right") - rows).max())
            other = rows[:, None] + np.arange(-reach, reach + 1)
            lat1, lat2 = np.radians(self.lat)[:, None], np.radians(self.lat.take(other, mode="clip"))
            room = np.sin(np.radians(radius + RIM) / 2) ** 2 - np.sin((lat2 - lat1) / 2) ** 2
            span = 2 * np.degrees(np.arcsin(np.sqrt(np.clip(room / (np.cos(lat1) * np.cos(lat2)), 0, 1))))
            widths = np.minimum((span + RIM) // self.lon_step, len(self.lon)).astype(np.intp)
            self._half_widths[radius] = np.where((room >= 0) & (other >= 0) & (other < len(rows)), widths, -1)
        return self._half_widths[radius]

    def discs(self, centres: np.ndarray, radius: float) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """The cells within `radius` of each centre, all as flat indices into `(time, lat, lon)`.

        Yields, block by block, which centres it covers, their cells end to end, and where each disc starts.
        """
        n_rows, n_columns = self.shape
        table = self.half_widths(radius)
        offsets = np.arange(table.shape[1]) - table.shape[1] // 2
        sizes = np.maximum(2 * table + 1, 0).sum(1)[centres // n_columns % n_rows]
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // BLOCK_CELLS, prepend=-1, append=-1))
        for block in map(slice, cuts[:-1], cuts[1:]):
            line, column = np.divmod(centres[block], n_columns)
            widths = table[line % n_rows]
            lengths = np.maximum(2 * widths + 1, 0).ravel()
            before = lengths.cumsum() - lengths
            columns = np.repeat((column[:, None] - widths).ravel() - before, lengths)
            columns += np.arange(len(columns))
            wrapped = np.arange(n_columns).take(columns, mode="wrap" if self.periodic else "clip")
            wrapped += np.repeat((line[:, None] + offsets).ravel() * n_columns, lengths)
            yield block, wrapped, before[:: len(offsets)]

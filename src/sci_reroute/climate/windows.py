"""Stretches of long records as the trajectories of one Dataset, without reading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data.files.lazy import Tile, mosaic
from sci_reroute.data.files.names import TIME, TRAJECTORY
from sci_reroute.data.trajectories import MOST_BYTES_HELD
from sci_reroute.errors import ReRouteError


@dataclass
class Piece:
    """`count` times of a run, from its index `first`."""

    run: xr.Dataset
    first: int
    count: int

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.count)

    @property
    def dates(self) -> np.ndarray:
        return self.run[TIME].values[self.span]


def side_by_side(trajectories: Sequence[Sequence[Piece]]) -> xr.Dataset:
    """Each trajectory is its pieces, one after another. Short ones are padded with NaN.

    `time` holds dates if all the trajectories start together, and else the time since each one's start.
    """
    lengths = [sum(piece.count for piece in pieces) for pieces in trajectories]
    longest = trajectories[int(np.argmax(lengths))]
    times: Any = np.concatenate([piece.dates for piece in longest]) if len(longest) == 1 else None
    if times is not None and len({str(pieces[0].dates[0]) for pieces in trajectories}) > 1:
        times = (times - times[0]).astype("timedelta64[s]")
    runs = list({id(piece.run): piece.run for pieces in trajectories for piece in pieces}.values())
    variables = {}
    for name, values in longest[-1].run.data_vars.items():
        same = all(TIME not in run[name].dims and run[name].equals(values) for run in runs)
        variables[name] = values.variable if same else _lay_out(trajectories, str(name), max(lengths))
    coordinates = {dim: labels for dim, labels in runs[0].coords.items() if TIME not in labels.dims}
    return xr.Dataset(variables, coordinates | ({} if times is None else {TIME: times}))


def repeated(run: xr.Dataset, years: str, count: int) -> xr.Dataset:
    """`count` times from the run's first. From the first of `years` on, it cycles through those, date for date.

    A leap day that its source year lacks repeats the day before.
    """
    cycle, times = sorted(parse_years(years)), run[TIME].values
    places = {(date.year, date.month, date.day, date.hour): index for index, date in enumerate(times)}
    dates = times[0] + (times[min(1, len(times) - 1)] - times[0]) * np.arange(count)
    sources = []
    for date in dates:
        year = date.year if date.year < cycle[0] else cycle[(date.year - cycle[0]) % len(cycle)]
        keys = [(year, date.month, date.day, date.hour)]
        keys += [(year, 2, 28, date.hour)] * ((date.month, date.day) == (2, 29))
        keys += [(year + 1, 1, 1, 0)] * (keys[0][1:] == (1, 1, 0))  # Ai2's runs go from 06Z to 00Z.
        if not (found := [places[key] for key in keys if key in places]):
            raise ReRouteError(
                f"Expected the whole of {year} to repeat, found forcing from {times[0]} to {times[-1]}."
            )
        sources.append(found[0])
    return run.isel({TIME: sources}).assign_coords({TIME: dates})


def held_if_small(data: xr.Dataset) -> xr.Dataset:
    """Many small reads cost far more than one large one."""
    return data.compute() if data.nbytes <= MOST_BYTES_HELD else data


def _lay_out(trajectories: Sequence[Sequence[Piece]], name: str, length: int) -> xr.Variable:
    if len(trajectories) == len(trajectories[0]) == 1:
        return trajectories[0][0].run[name].variable.isel({TIME: trajectories[0][0].span})
    tiles = []
    for number, pieces in enumerate(trajectories):
        done = 0
        for piece in pieces:
            variable = piece.run[name].variable.isel({TIME: piece.span}, missing_dims="ignore")
            tiles.append(
                Tile(variable, {TRAJECTORY: np.array([number]), TIME: done + np.arange(piece.count)})
            )
            done += piece.count
    space = {dim: size for tile in tiles for dim, size in tile.variable.sizes.items() if dim != TIME}
    sizes = {TRAJECTORY: len(trajectories), TIME: length} | space
    laid_out = mosaic(tiles, sizes, tiles[-1].variable.attrs)
    return laid_out if space else laid_out.load()


def parse_years(text: str) -> set[int]:
    years: set[int] = set()
    for part in str(text).replace("\N{EN DASH}", "-").split(","):
        ends = [end.strip() for end in part.split("-")]
        if (
            len(ends) > 2
            or not all(end.isdecimal() and len(end) <= 4 for end in ends)
            or int(ends[0]) > int(ends[-1])
        ):
            raise ReRouteError(f"Expected years such as 1940-1995,2011, found {text!r}.")
        years.update(range(int(ends[0]), int(ends[-1]) + 1))
    return years

"""Stretches of long records as the trajectories of one Dataset, without reading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data.files.lazy import Mosaic, Tile, lazy_variable
from sci_reroute.data.files.names import TIME, TRAJECTORY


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


def _lay_out(trajectories: Sequence[Sequence[Piece]], name: str, length: int) -> xr.Variable:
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
    laid_out = lazy_variable(tuple(sizes), Mosaic(tiles, sizes), tiles[-1].variable.attrs)
    return laid_out if space else laid_out.load()

"""Which times are trained on, and handing their windows to fme's trainer.

fme's own reader would take flipped latitudes or CO2 in ppm as they come, so it is given ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from fme.core.coordinates import LatLonCoordinates
from fme.core.dataset.data_typing import VariableMetadata
from fme.core.dataset.properties import DatasetProperties
from fme.core.dataset.xarray import XarrayDataConfig
from fme.core.generics.dataset import GenericDataset
from fme.core.spatial_mask_provider import SpatialMaskProvider

from sci_reroute.ace.disturbances import Jitter, Noise
from sci_reroute.ace.emulator import AceEmulator
from sci_reroute.ace.grid import LAT, LON
from sci_reroute.climate.windows import Piece
from sci_reroute.data.files.lazy import is_in_memory
from sci_reroute.data.trajectories import TIME, as_tensor
from sci_reroute.errors import ReRouteError

# The paper's split of ERA5, which is ACE2's own. 2001-2010 and 2020 are kept for testing.
ERA5_TRAINING = "1940-1995,2011-2019,2021-2022"
ERA5_VALIDATION = "1996-2000"
VALIDATION_SHARE = 0.1


def split_times(
    runs: list[xr.Dataset],
    held_out: list[xr.Dataset],
    horizon: int,
    years: str | None,
    validation_years: str | None,
) -> tuple[list[Piece], list[Piece]]:
    """The stretches to train on and to validate on, which share no time."""
    if years is None and validation_years is None and not held_out and _covers_era5(runs):
        years, validation_years = ERA5_TRAINING, ERA5_VALIDATION
    left_out = set() if held_out or validation_years is None else _parse_years(validation_years)
    training = _stretches(runs, None if years is None else _parse_years(years), left_out)
    if held_out or validation_years is not None:
        chosen = None if validation_years is None else _parse_years(validation_years)
        validation = _stretches(held_out or runs, chosen, set())
    else:
        ends = [max(horizon + 1, int(VALIDATION_SHARE * piece.count)) for piece in training]
        cut = [(piece, end) for piece, end in zip(training, ends, strict=True) if piece.count > end]
        training = [Piece(piece.run, piece.first, piece.count - end) for piece, end in cut]
        validation = [Piece(piece.run, piece.first + piece.count - end, end) for piece, end in cut]
    for purpose, pieces in (("train", training), ("validate", validation)):
        pieces[:] = [piece for piece in pieces if piece.count > horizon]
        if not pieces:
            spans = ", ".join(
                f"{run[TIME].values[0]} to {run[TIME].values[-1]}" for run in [*runs, *held_out]
            )
            raise ReRouteError(
                f"Expected {horizon + 1} times in a row to {purpose} on, found none. The data cover {spans}."
            )
    return training, validation


class Samples(GenericDataset):
    """`count` windows of `horizon` steps for each of fme's epochs.

    With a seed, the epochs go through all the windows in a random order, which a resume repeats. Without
    one, every epoch has the same windows, evenly spread.
    """

    def __init__(
        self,
        pieces: list[Piece],
        horizon: int,
        count: int,
        seed: int | None = None,
        disturbances: Sequence[Jitter | Noise] = (),
    ) -> None:
        self.disturbances = disturbances
        self.pieces, self.horizon, self.count, self.seed = pieces, horizon, count, seed
        self.edges = np.cumsum([0, *(piece.count - horizon for piece in pieces)])
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, total = epoch, int(self.edges[-1])
        if self.seed is None:
            self.chosen = np.linspace(0, total - 1, self.count).round().astype(int)
            return
        passes, places = np.divmod(max(epoch - 1, 0) * self.count + np.arange(self.count), total)
        self.chosen = np.concatenate(
            [
                np.random.default_rng([self.seed, number]).permutation(total)[places[passes == number]]
                for number in np.unique(passes)
            ]
        )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        number = int(np.searchsorted(self.edges, self.chosen[index], side="right")) - 1
        piece = self.pieces[number]
        window = Piece(
            piece.run, int(piece.first + self.chosen[index] - self.edges[number]), self.horizon + 1
        )
        shape = (window.count, piece.run.sizes[LAT], piece.run.sizes[LON])
        fields = {}
        for name, variable in piece.run.variables.items():
            if name not in (TIME, LAT, LON):
                values = _read(variable, window.span)
                if not values.sum().isfinite():
                    raise ReRouteError(
                        f"Expected finite values of {name!r}, found NaN or inf from {window.dates[0]} "
                        f"to {window.dates[-1]}."
                    )
                fields[str(name)] = values.float().expand(shape)
        random = np.random.default_rng([index] if self.seed is None else [index, self.seed, self.epoch])
        for disturb in self.disturbances:
            fields = disturb(fields, random)
        return fields, xr.DataArray(window.dates, dims=TIME), None, self.epoch, None

    @property
    def first_time(self) -> Any:
        return self.pieces[0].dates[0]

    @property
    def last_time(self) -> Any:
        return self.pieces[-1].dates[-1]

    def enable_shared_memory(self) -> None:
        """Workers need none, since fme starts new ones for each epoch."""


@dataclasses.dataclass
class SamplesConfig(XarrayDataConfig):
    """Stands where fme's configuration names its files."""

    @staticmethod
    def of(samples: Samples, ace: AceEmulator) -> "SamplesConfig":
        run = samples.pieces[0].run
        lat, lon = (torch.tensor(run[axis].values, dtype=torch.float32) for axis in (LAT, LON))
        properties = DatasetProperties(
            {str(name): VariableMetadata.from_attrs(values.attrs) for name, values in run.data_vars.items()},
            ace.dataset_info.vertical_coordinate,
            LatLonCoordinates(lon=lon, lat=lat),
            SpatialMaskProvider(),
            ace.grid.timestep,
            is_remote=False,
            all_labels=None,
        )
        config = SamplesConfig(data_path="")
        config.built = samples, properties
        return config

    @property
    def zarr_engine_used(self) -> bool:
        return True  # fme then starts its workers afresh, instead of forking them with our files open.

    def build(self, names: Sequence[str], n_timesteps: Any, allow_missing_variables: bool = False) -> Any:
        return self.built


def _read(variable: xr.Variable, span: slice) -> torch.Tensor:
    if variable.dims == (TIME, LAT, LON) and is_in_memory(
        variable
    ):  # Ten times quicker than xarray's indexing.
        return torch.from_numpy(np.array(variable.data[span], dtype=np.float32))
    return as_tensor(variable.isel({TIME: span}, missing_dims="ignore"), (TIME, LAT, LON))


def _covers_era5(runs: list[xr.Dataset]) -> bool:
    """Whether the paper's split leaves some years to validate on, and most of the rest to train on."""
    years = np.concatenate([run[TIME].dt.year.values for run in runs])
    training, validation = (
        np.isin(years, list(_parse_years(text))) for text in (ERA5_TRAINING, ERA5_VALIDATION)
    )
    return bool(validation.any() and training.sum() >= validation.sum())


def _parse_years(text: str) -> set[int]:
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


def _stretches(runs: list[xr.Dataset], years: set[int] | None, left_out: set[int]) -> list[Piece]:
    pieces = []
    for run in runs:
        own = run[TIME].dt.year.values
        kept = np.isin(own, list((set(own) if years is None else years) - left_out))
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        pieces += [Piece(run, int(first), int(stop - first)) for first, stop in edges]
    return pieces

"""Hands windows of the data to fme's trainer.

fme's own reader would take flipped latitudes or CO2 in ppm as they come, so it is given ours.
"""

import dataclasses
import math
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
from sci_reroute.ace.emulator import AceEmulator, ace_of
from sci_reroute.ace.grid import LAT, LON
from sci_reroute.climate.windows import Piece
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.files.lazy import is_in_memory
from sci_reroute.data.trajectories import TIME, TRAJECTORY, as_tensor
from sci_reroute.errors import ReRouteError

STEPS_PER_SCAN = 32


class Samples(GenericDataset):
    """`count` windows of `horizon` steps for each of fme's epochs.

    With a seed, the epochs go through all the windows in a random order, which a resume repeats. Without
    one, every epoch has the same windows, evenly spread. `diagnostics` need no value at a window's first time.
    """

    def __init__(
        self,
        pieces: list[Piece],
        horizon: int,
        count: int,
        seed: int | None = None,
        disturbances: Sequence[Jitter | Noise] = (),
        diagnostics: Sequence[str] = (),
    ) -> None:
        self.disturbances, self.diagnostics = disturbances, diagnostics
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
                if name in self.diagnostics and len(values) > 1 and values[0].isnan().any():
                    values = torch.cat([values[1:2], values[1:]])
                if not math.isfinite(values.sum()):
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


def separate_runs(model: Emulator, data: Any) -> Any:
    """A Dataset's trajectories as a list of runs, without their padding, and dated if they were not."""
    if not isinstance(data, xr.Dataset) or TIME not in data.dims:
        return data
    if data[TIME].dtype.kind not in "MO":
        step = ace_of(model).grid.timestep
        ace_of(model).grid.require_same_step(data[TIME].values)
        data = data.assign_coords(
            {TIME: xr.date_range("0001", periods=data.sizes[TIME], freq=step, use_cftime=True)}
        )
    if data.sizes.get(TRAJECTORY, 1) == 1 or model.state[0] not in data:
        return data
    runs = [data.isel({TRAJECTORY: index}, drop=True) for index in range(data.sizes[TRAJECTORY])]
    cell = {dim: 0 for dim in data[model.state[0]].dims if dim not in (TRAJECTORY, TIME)}
    known = data[model.state[0]].isel(cell).notnull().transpose(TRAJECTORY, ...).values
    ends = data.sizes[TIME] - known.reshape(len(runs), -1)[:, ::-1].argmax(1)
    return [run.isel({TIME: slice(end)}) for run, end in zip(runs, ends, strict=True)]


def check_samples(model: Emulator, pieces: list[Piece], horizon: int, whole: bool = False) -> None:
    """Before a long job: each stretch's range of drivers, and its first and last window, or the `whole` of it."""
    for piece in pieces:
        for name in model.drivers:
            if piece.run[name].dims == (TIME,):
                values = piece.run[name].values[piece.span]
                model.check_range(name, float(values.min()), float(values.max()))
        length = min(piece.count - 1, STEPS_PER_SCAN) if whole else horizon
        count = math.ceil((piece.count - 1) / length) if whole else 2
        windows = Samples([piece], length, count, diagnostics=model.diagnostics)
        for index in range(count):
            windows[index]


def _read(variable: xr.Variable, span: slice) -> torch.Tensor:
    # Ten times quicker than xarray's indexing.
    if variable.dims == (TIME, LAT, LON) and is_in_memory(variable):
        return torch.from_numpy(np.array(variable.data[span], dtype=np.float32))
    return as_tensor(variable.isel({TIME: span}, missing_dims="ignore"), (TIME, LAT, LON))

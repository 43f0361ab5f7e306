"""The windows that each update trains on. They depend on the seed and the update alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.nests import map_tensors
from sci_reroute.data.windows import Batch, Windows
from sci_reroute.engine.noise import mix
from sci_reroute.engine.overlap import upload
from sci_reroute.engine.stepper import Stepper

VALUES_READ_TOGETHER = 2**20
MOST_UPDATES_READ_TOGETHER = 64


@dataclass
class Tile:
    """Part of an update's batch. With noise, it holds each window twice, and `seeds` has one for each."""

    batch: Batch
    seeds: np.ndarray | None
    share: float


class Batches:
    """This rank's `slots` in batches of `size`, in tiles. Small windows are read for many updates at once."""

    def __init__(self, stepper: Stepper, windows: Windows, slots: Tensor, size: int, seed: int) -> None:
        self.stepper, self.windows, self.size, self.seed = stepper, windows, size, seed
        self.members = 2 if stepper.stochastic else 1
        tiles = math.ceil(len(slots) / stepper.tile)
        self.tiles = np.array_split(slots.numpy(), tiles) if tiles else []
        self.together = min(
            VALUES_READ_TOGETHER // (windows.values_per_window * self.members * size),
            MOST_UPDATES_READ_TOGETHER,
        )
        self._ahead: dict[int, list[Batch]] = {}
        self._begun: dict[int, Iterator[Tile]] = {}

    def __getitem__(self, update: int) -> Iterator[Tile]:
        return self._begun.pop(update, None) or self._tiles(update)

    def begin(self, update: int) -> None:
        """Read this update's first tile now, while a GPU is busy with the update before."""
        tiles = self._tiles(update)
        self._begun = {update: chain(list(islice(tiles, 1)), tiles)}

    def _tiles(self, update: int) -> Iterator[Tile]:
        if self.together and self.tiles and update not in self._ahead:
            self._read_ahead(update - update % self.together)  # A resume then finds the same layout.
        for index, slots in enumerate(self.tiles):
            batch = self._ahead[update][index] if self.together else self._read(np.array([update]), slots)
            seeds = mix(self.seed, 1 + update, slots, 1) if self.stepper.stochastic else None
            yield Tile(batch, seeds, len(slots) / self.size)

    def _read_ahead(self, first: int) -> None:
        updates, count = np.arange(first, first + self.together), len(self.tiles)
        sizes = [self.members * len(slots) for slots in self.tiles]
        parts = self._read(updates, *self.tiles).split(sizes * len(updates))
        self._ahead = {first + n: parts[n * count : (n + 1) * count] for n in range(len(updates))}

    def _read(self, updates: np.ndarray, *tiles: np.ndarray) -> Batch:
        slots = np.concatenate([np.tile(each, self.members) for each in tiles])
        chosen = mix(self.seed, updates[:, None], slots).ravel() % np.uint64(len(self.windows))
        batch = self.windows.batch(torch.from_numpy(chosen.astype(np.int64)))
        return Batch(**map_tensors(partial(upload, device=self.stepper.device), vars(batch)))

"""Results on disk, opened lazily. Each store has an id, and a reader takes values from no store but its own."""

import glob
import json
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from sci_reroute.data.files.gridded import open_groups
from sci_reroute.data.files.sources import locate
from sci_reroute.data.trajectories import TIME
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.ledger import UNFINISHED, key_of, remove
from sci_reroute.engine.stores import STATUS, VERSION, ZarrStore, store_for
from sci_reroute.engine.tensor_files import read_snapshot, require_known_version
from sci_reroute.errors import ReRouteError

RESULTS, RESTART = "results", "restart.safetensors"

Opened = tuple[dict[str, xr.Dataset], dict[str, Any]]

_readers: "weakref.WeakSet[_Reader]" = weakref.WeakSet()
# dask reads in several threads, and HDF5 crashes if one opens or closes a file while another uses any.
_one_at_a_time = threading.RLock()


def home_of(path: Path) -> Path:
    """The folder beside `path` that holds the ledger, the restart and the store until the run ends."""
    return path.with_name(f"{path.name}{UNFINISHED}")


def draft_of_results(path: Path) -> Path:
    return home_of(path) / UNFINISHED / RESULTS / path.name


def has_results(path: Path) -> bool:
    return path.exists() or draft_of_results(path).exists()


def read_status(path: Path) -> dict[str, Any]:
    store_for(path)
    try:
        groups, close = open_groups(locate(path), cache=False)
        close()
        status = json.loads(groups[""].attrs[STATUS])
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise ReRouteError(f"Expected {path} to hold the results of what_if, found none: {error}") from None
    require_known_version(status.get("version"), VERSION, path)
    return status


def open_results(path: Path) -> Opened:
    """Each arm and the status: of the finished run, or else of a stopped one as far as its last restart."""
    stopped = not path.exists() and draft_of_results(path).exists()
    try:
        status = read_status(draft_of_results(path) if stopped else path)
    except ReRouteError as error:
        if not stopped:
            raise
        raise ReRouteError(
            f"The run into {path} is still writing, or stopped with no step to read. Repeat the call to finish it."
        ) from error
    reader = _Reader(path.resolve(), _id_of(status))
    if stopped and not status.get("complete") and (home_of(path) / RESTART).exists():
        status = read_snapshot(home_of(path) / RESTART)[1]["status"]
    written = {TIME: slice(status["records"])}
    return {arm: reader.dataset(arm).isel(written, missing_dims="ignore") for arm in status["arms"]}, status


def retire(path: Path) -> None:
    """Remove `path`. Results that this process still reads get a hidden name, until their last reader goes."""
    held = {reader.retired.path for reader in _readers if reader.retired}
    for left in path.parent.glob(f".{glob.escape(path.name)}.replaced-*"):
        if left.resolve() not in held:  # A kill left it.
            remove(left)
    readers = [reader for reader in _readers if reader.path == path.resolve() and not reader.retired]
    if readers := [reader for reader in readers if reader.is_in(path)]:
        retired = _Retired(path.rename(_retired_name(path, readers[0].id)).resolve())
        for reader in readers:
            reader.retired = retired
    else:
        remove(path)


class _Retired:
    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, remove, path)


class _Reader:
    """Follows one store as it is published and retired, and refuses once it is gone."""

    def __init__(self, path: Path, id: str) -> None:
        self.path, self.id = path, id
        self.retired: _Retired | None = None
        self._close: Callable[[], None] = lambda: None
        self._find()
        _readers.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self.path, self.id)

    def dataset(self, arm: str) -> xr.Dataset:
        opened = self._opened[2][arm]
        lazy = {}
        for name in opened.data_vars:
            variable = opened.variables[name]
            stored = variable.encoding.get("preferred_chunks", {})
            chunks = tuple(stored.get(dim, -1) for dim in variable.dims)
            array, meta = (
                _Array(self, arm, str(name), variable),
                np.empty((0,) * variable.ndim, variable.dtype),
            )
            lazy[name] = variable.copy(data=dask.array.from_array(array, chunks, name=False, meta=meta))
        return xr.Dataset(lazy, opened.coords.to_dataset().compute().coords, opened.attrs)

    def read(self, arm: str, name: str, key: Any) -> np.ndarray:
        with nullcontext() if store_for(self.path) is ZarrStore else _one_at_a_time:
            return self._read(arm, name, key)

    def _read(self, arm: str, name: str, key: Any) -> np.ndarray:
        while True:
            place, stamp, arms = self._opened
            try:
                values = arms[arm].variables[name][key].values
                if _stamp(place) == stamp:  # Afterwards, since another process may replace it at any time.
                    return values
            except Exception:
                if _stamp(place) == stamp:
                    raise
            self._find()

    def is_in(self, place: Path) -> bool:
        try:
            return place.exists() and _id_of(read_status(place)) == self.id
        except ReRouteError:
            return False

    def _find(self) -> None:
        for place in (self.path, draft_of_results(self.path), _retired_name(self.path, self.id)):
            stamp = _stamp(place)
            if self.is_in(place):
                self._close()  # Now, and not whenever some thread collects it.
                arms, self._close = open_groups(locate(place), [FACTUAL, COUNTERFACTUAL], cache=False)
                self._opened = place, stamp, arms
                return
        raise ReRouteError(
            f"Expected this answer's values in {self.path}, found that they have since been replaced or removed. "
            "rr.open_answer opens what is there now."
        )


class _Array:
    """One variable, as dask reads it."""

    def __init__(self, reader: _Reader, arm: str, name: str, like: xr.Variable) -> None:
        self.reader, self.arm, self.name = reader, arm, name
        self.shape, self.dtype, self.ndim = like.shape, like.dtype, like.ndim

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.reader.read(self.arm, self.name, key)


def _id_of(status: dict[str, Any]) -> str:
    return key_of(status.get("id", status))  # Version 1 gave none.


def _retired_name(path: Path, id: str) -> Path:
    return path.with_name(f".{path.name}.replaced-{id}{path.suffix}")


def _stamp(place: Path) -> tuple[int, int] | None:
    """Cheap to take, and changes whenever the store at `place` is another."""
    try:
        found = (place / "zarr.json" if store_for(place) is ZarrStore else place).stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns

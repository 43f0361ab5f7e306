"""Drives a rollout into a store and past its observers, and lets one that writes to a file resume."""

import shutil
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import torch
import xarray as xr

from sci_reroute.engine.labelling import Labeller
from sci_reroute.engine.preflight import agree
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.rollout import BlowUp, Rollout
from sci_reroute.engine.stepper import Position, map_fields
from sci_reroute.engine.stores import FileStore, Store, read_status
from sci_reroute.engine.tensor_files import hash_tensors, read_snapshot, weights_of, write_snapshot
from sci_reroute.errors import ReRouteError

# Gets every chunk of every output, as a Dataset for each arm: "factual" and "counterfactual".
Observer = Callable[[dict[str, xr.Dataset]], None]


@runtime_checkable
class Resumable(Protocol):
    """An observer whose memory, as JSON data, is kept across a resume."""

    def state(self) -> Any: ...
    def restore(self, state: Any) -> None: ...


def stream(
    rollout: Rollout,
    store: Store,
    observers: Sequence[Observer],
    progress: bool,
    after_chunk: Callable[[], None] = lambda: None,
) -> None:
    times = rollout.forcing.times
    labeller = (
        Labeller(rollout, rollout.model.outputs, store.labeller.members is not None) if observers else None
    )
    with progress_bar("Rolling out", len(times), progress) as report:
        for chunk in rollout:
            if (records := store.recorder.add(chunk)) is not None:
                store.write(records)
            if labeller is not None:
                labels = times[chunk.first : chunk.first + len(chunk)]
                arms = {
                    arm: labeller.dataset(arm, labeller.arrays(chunk, arm), labels) for arm in labeller.arms
                }
                for observer in observers:
                    observer(arms)
            after_chunk()
            report(rollout.done)


class FileRun:
    """A rollout into a file. Until it ends, a restart file beside that holds what a resume needs."""

    def __init__(self, rollout: Rollout, store: FileStore, observers: Sequence[Observer], seed: int) -> None:
        self.rollout, self.store, self.observers = rollout, store, observers
        self.path = store.path
        self.restart = self.path.with_name(f"{self.path.name}.restart")
        self._resumable = [each for each in list[object](observers) if isinstance(each, Resumable)]
        recorder, forcing = store.recorder, rollout.forcing
        self.identity = {
            "weights": hash_tensors(weights_of(rollout.model)),
            "data or intervention": forcing.fingerprint,
            "steps, members or seed": [forcing.steps, list(rollout.members), seed],
            "choice of what to keep": [
                list(recorder.names),
                hash_tensors({"": torch.tensor(recorder.stops)}),
            ],
            "observers": len(observers),
        }

    def run(self, overwrite: bool, progress: bool, restart_seconds: float) -> None:
        if self.path.exists() and self.restart.exists() and not overwrite:
            self._resume()
        else:
            self._make_room(overwrite)
            self.store.create()
            self._write_restart()

        def after_chunk() -> None:
            if time.monotonic() - self._written >= restart_seconds and not self.rollout.failed:
                self._write_restart()

        try:
            stream(self.rollout, self.store, self.observers, progress, after_chunk)
        except BlowUp as failure:
            self._mark()
            raise BlowUp(f"{failure} The steps before it are in {self.path}.") from None
        else:
            self._mark()
            self.restart.unlink()
        finally:
            self.store.close()

    def _make_room(self, overwrite: bool) -> None:
        if self.path.exists():
            if not overwrite:
                raise ReRouteError(
                    f"{self.path} already exists. Choose another out=, or pass overwrite=True."
                )
            read_status(self.path)  # Only our own results are ever replaced.
            if self.path.is_dir():
                shutil.rmtree(self.path)
            else:
                self.path.unlink()
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def _mark(self) -> None:
        done = self.rollout.done
        self.store.mark(
            self.store.recorder.finished(done), {"complete": done == len(self.rollout.forcing.times)}
        )

    def _write_restart(self) -> None:
        self._mark()
        rollout = self.rollout
        tensors = {"fields": rollout.position.fields, "carry": rollout.position.carry}
        tensors |= {
            "sums": self.store.recorder.sums,
            "trial": rollout.trial,
            "arms": {"diverged": rollout.diverged},
        }
        facts = {"identity": self.identity, "done": rollout.done}
        write_snapshot(
            self.restart, tensors, facts | {"observers": [each.state() for each in self._resumable]}
        )
        self._written = time.monotonic()

    def _resume(self) -> None:
        rollout = self.rollout
        tensors, facts = read_snapshot(self.restart)
        changed = [key for key, value in self.identity.items() if facts["identity"].get(key) != value]
        on_device = {
            group: map_fields(tensors[group], lambda x: x.to(rollout.stepper.device)) for group in tensors
        }
        # Code leaves no hash, but a changed pathway or network would not take the same first step.
        if not changed and not agree(on_device["trial"], rollout.trial):
            changed = ["pathway or network"]
        if changed or len(self._resumable) < len(self.observers):
            reason = (
                f"differs in its {changed[0]}" if changed else "has an observer without state() and restore()"
            )
            raise ReRouteError(
                f"{self.path} holds an unfinished run that {reason}. Choose another out=, or pass overwrite=True."
            )
        rollout.position = Position(on_device["fields"], on_device["carry"])
        rollout.done, rollout.diverged = facts["done"], tensors["arms"]["diverged"]
        self.store.recorder.sums = on_device["sums"]
        for observer, state in zip(self._resumable, facts["observers"], strict=True):
            observer.restore(state)
        self.store.reopen()
        self._written = time.monotonic()

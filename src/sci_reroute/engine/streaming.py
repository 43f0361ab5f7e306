"""Drives a rollout into a store and past its observers, and lets one that writes to a file resume."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
import xarray as xr

from sci_reroute.engine.behaviour import Behaviour, QueryProbe, behaviour, same_behaviour
from sci_reroute.engine.labelling import Labeller
from sci_reroute.engine.ledger import LOCK, Ledger, StaleWork, key_of, move_aside, remove
from sci_reroute.engine.preflight import agree
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.results import (
    RESTART,
    RESULTS,
    Opened,
    draft_of_results,
    home_of,
    open_results,
    read_status,
    retire,
)
from sci_reroute.engine.rollout import BlowUp, Rollout
from sci_reroute.engine.stepper import Position, map_fields
from sci_reroute.engine.stores import Store, store_for
from sci_reroute.engine.tensor_files import hash_tensors, read_snapshot, weights_of, write_snapshot
from sci_reroute.errors import ReRouteError

REMEDY = "Choose another out=, or pass overwrite=True."

log = logging.getLogger(__name__)

# Gets every chunk of every output, as a Dataset for each arm: "factual" and "counterfactual".
Observer = Callable[[dict[str, xr.Dataset]], None]


@runtime_checkable
class Resumable(Protocol):
    """An observer whose memory, as JSON data, is kept across a resume."""

    def state(self) -> Any: ...
    def restore(self, state: Any) -> None: ...


class Annotator(Protocol):
    """Adds its facts to the status of the results, and takes them back at a resume."""

    def facts(self) -> dict[str, Any]: ...
    def resume(self, status: Mapping[str, Any]) -> None: ...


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


def stopped_dtype(path: Path) -> torch.dtype | None:
    """The type of the fields of a stopped run, in which it goes on. Version 1 used that of the weights."""
    for restart in (home_of(path) / RESTART, _restart_of_version_1(path)):
        if restart.exists():
            tensors = read_snapshot(restart)[0]
            return next(
                (values.dtype for values in (tensors["fields"] | tensors.get("trial", {})).values()), None
            )
    return None


def _restart_of_version_1(path: Path) -> Path:
    return path.with_name(f"{path.name}.restart")


class FileRun:
    """A rollout into a file. It is made in a folder beside `path`, and takes that place once it is whole."""

    def __init__(
        self,
        rollout: Rollout,
        labeller: Labeller,
        recorder: Recorder,
        path: Path,
        observers: Sequence[Observer],
        annotator: Annotator,
        seed: int,
    ) -> None:
        self.rollout, self.observers, self.annotator = rollout, observers, annotator
        self.path = path = path.resolve() if path.is_symlink() else path
        forcing = rollout.forcing
        records_per_write = max(1, len(recorder.times) * rollout.chunk // len(forcing.times))
        self.store = store_for(path)(labeller, recorder, draft_of_results(path), records_per_write)
        self.ledger = Ledger(path.parent, home=home_of(path), discard=retire)
        self.restart = self.ledger.home / RESTART
        self._resumable = [each for each in list[object](observers) if isinstance(each, Resumable)]
        labels = self.store.coordinates(labeller.arms[-1])
        self.inputs = {
            "weights": hash_tensors(weights_of(rollout.model)),
            "data or intervention": forcing.fingerprint,
            "steps, members or seed": [forcing.steps, list(rollout.members), seed],
            "choice of what to keep": [
                list(recorder.names),
                hash_tensors({"": torch.tensor(recorder.stops)}),
            ],
            "observers": len(observers),
            "labels": key_of({str(name): str(x.values.tolist()) for name, x in labels.coords.items()}),
        }

    def run(self, overwrite: bool, progress: bool, restart_seconds: float) -> Opened:
        with self.ledger.locked():
            try:
                if not self._resume(overwrite):
                    self.restart.unlink(missing_ok=True)
                    remove(self.store.path)
                    self.store.path.parent.mkdir(parents=True, exist_ok=True)
                    self.store.create()
                self._roll_out(progress, restart_seconds)
            finally:
                self.store.close()
            return self._publish()

    def _roll_out(self, progress: bool, restart_seconds: float) -> None:
        self._written = time.monotonic()

        def after_chunk() -> None:
            if time.monotonic() - self._written >= restart_seconds and not self.rollout.failed:
                self._write_restart()

        try:
            stream(self.rollout, self.store, self.observers, progress, after_chunk)
        except BlowUp as failure:
            self.store.commit(self._status())
            self.store.close()
            if self.path.exists():  # Earlier results give way only to whole ones.
                raise BlowUp(f"{failure} The steps before it are in {self.store.path}.") from None
            self._publish()
            raise BlowUp(f"{failure} The steps before it are in {self.path}.") from None
        if self.restart.exists():  # A long run finds a full disk here, and not in the middle of the commit.
            self._write_restart()
        self.store.commit(self._status())

    def _publish(self) -> Opened:
        if self.path.exists():
            read_status(self.path)  # Only our own results are ever replaced.
        self.ledger.publish(RESULTS, RESULTS, {self.path.name: ""}, {"inputs": key_of(self.inputs)})
        opened = open_results(self.path)
        for path in sorted(self.ledger.home.iterdir(), key=lambda path: path == self.ledger.file):
            if path.name != LOCK:
                remove(path)
        return opened

    def _status(self) -> dict[str, Any]:
        done, forcing = self.rollout.done, self.rollout.forcing
        status = self.store.status(self.store.recorder.finished(done))
        status |= {"complete": done == len(forcing.times), "forcing": forcing.fingerprint}
        return status | self.annotator.facts()

    def _write_restart(self) -> None:
        rollout = self.rollout
        tensors = {"fields": rollout.position.fields, "carry": rollout.position.carry}
        tensors |= {"sums": self.store.recorder.sums, "arms": {"diverged": rollout.diverged}}
        tensors |= {"behaviour": self._behaviour(rollout.position)}
        facts = {"done": rollout.done, "status": self._status()}
        write_snapshot(
            self.restart, tensors, facts | {"observers": [each.state() for each in self._resumable]}
        )
        self._written = time.monotonic()

    def _resume(self, overwrite: bool) -> bool:
        """Go on from the restart, if there is one that this call may use."""
        self._adopt_version_1()
        tensors, facts = read_snapshot(self.restart) if self.restart.exists() else ({}, {})
        if self.path.exists():
            if not (overwrite or self._may_replace()):
                raise ReRouteError(f"{self.path} already exists. {REMEDY}")
            read_status(self.path)
        if not self.ledger.claim(
            RESULTS, self.inputs, [self.restart], REMEDY, overwrite, facts.get("identity")
        ):
            return False
        rollout = self.rollout
        on_device = {
            group: map_fields(tensors[group], lambda x: x.to(rollout.stepper.device)) for group in tensors
        }
        position = Position(on_device["fields"], on_device["carry"])
        if "behaviour" in tensors:
            same = same_behaviour(tensors["behaviour"], self._behaviour(position))
        else:  # Version 1 kept a first step alone.
            same = agree(on_device["trial"], rollout.trial)
        if not same or len(self._resumable) < len(self.observers):
            if overwrite:
                return False
            reason = (
                "has an observer without state() and restore()"
                if same
                else "differs in its pathway or network"
            )
            raise StaleWork(f"{self.ledger.home} holds an unfinished run that {reason}. {REMEDY}")
        try:
            read_status(self.store.path)
        except ReRouteError:  # The steps are lost, so they are taken again.
            return False
        self.store.reopen()
        self.store.id = facts["status"].get("id", self.store.id)
        rollout.position, rollout.done, rollout.diverged = (
            position,
            facts["done"],
            tensors["arms"]["diverged"],
        )
        self.store.recorder.sums = on_device["sums"]
        for observer, state in zip(self._resumable, facts["observers"], strict=True):
            observer.restore(state)
        self.annotator.resume(facts["status"])
        return True

    def _may_replace(self) -> bool:
        """Whether a stopped call was overwriting these results, or had published them and not yet returned."""
        claim, published = self.ledger.claims.get(RESULTS), self.ledger.stages.get(RESULTS)
        if published and published.facts["inputs"] == key_of(self.inputs):
            return True
        return claim is not None and claim.overwrite and self.restart.exists()

    def _adopt_version_1(self) -> None:
        """Version 1 wrote at `path` itself, with its restart beside it. Both move to where they now belong."""
        old = _restart_of_version_1(self.path)
        if old.exists() and self.path.exists():
            tensors, facts = read_snapshot(old)
            try:
                status = read_status(self.path)
            except ReRouteError:  # A full disk broke it, or it is not ours.
                log.warning("%s cannot be resumed, and is kept as %s", self.path, move_aside(self.path))
            else:
                write_snapshot(self.restart, tensors, facts | {"status": status})
                remove(self.store.path)
                self.store.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.rename(self.store.path)
        old.unlink(missing_ok=True)

    @cached_property
    def _probe(self) -> QueryProbe:
        return QueryProbe(self.rollout.forcing)

    def _behaviour(self, position: Position) -> Behaviour:
        """Under the drivers of the whole query, from its starting state and from the one that it has reached."""
        rollout, found = self.rollout, Behaviour()
        reached = map_fields(position.fields, lambda x: x.cpu().reshape(*rollout.layout, *x.shape[1:])[:, 0])
        for when, state in (("start", None), ("restart", reached)):
            fields, prescribed = (
                map_fields(group, lambda x: x.to(rollout.stepper.device))
                for group in self._probe.inputs(state)
            )
            found |= {f"{when} {key}": x for key, x in behaviour(rollout.stepper, fields, prescribed).items()}
        return found

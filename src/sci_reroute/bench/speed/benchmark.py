"""Run rows of the speed benchmark, compare the two sides, and keep the results."""

import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from sci_reroute.ace import require_fme
from sci_reroute.bench.speed import timing
from sci_reroute.bench.speed.rows import ROWS, Row
from sci_reroute.bench.speed.timing import Timing
from sci_reroute.bench.speed.workload import Evidence, distance
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError

TOLERANCE = 1e-5
GPU_ALLOWANCE = 1.5  # Times the peer's own distance from strict float32.


def choose(patterns: Sequence[str]) -> list[Row]:
    for pattern in patterns:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            raise ReRouteError(f"Expected rows among {[row.name for row in ROWS]}, found {pattern!r}.")
    return [row for row in ROWS if not patterns or any(fnmatch(row.name, pattern) for pattern in patterns)]


def run(rows: Sequence[Row], out: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's result, as soon as it is in `out`. The file's other rows stay."""
    kept = _read(out)
    results = kept["rows"]
    modules = {row.module for row in rows if not _obstacle(row)}
    multiprocessing.set_forkserver_preload([timing.__name__, "neuralop.models", *sorted(modules)])
    for row in rows:
        result = {"settings": row.settings, "count": row.count}
        if obstacle := _obstacle(row):
            result["not_measured"] = obstacle
            results.setdefault(row.name, result)
        else:
            with tempfile.TemporaryDirectory() as folder:
                result |= measure(row, Path(folder)) | {"machine": _machine(row.device)}
            results[row.name] = result
        _write(out, kept | {"rows": {each.name: results[each.name] for each in ROWS if each.name in results}})
        yield row.name, result


def run_half(checkpoint: Path, data: Path, out: Path) -> list[dict[str, Any]]:
    kept = _read(out)
    require_fme()
    rows = importlib.import_module(f"{__package__}.half").compare_precisions(checkpoint, data)
    _write(out, kept | {"half_precision": rows})
    return rows


def measure(row: Row, folder: Path) -> dict[str, Any]:
    batch = _apart(timing.prepare, row, folder)
    turns = _take_turns(row, folder, batch)
    sides = {name: Timing.typical(each) for name, each in turns.items()}
    strict = (
        sides["peer"].evidence if row.device == "cpu" else _apart(timing.strict_evidence, row, folder, batch)
    )
    result = compare(row, sides, strict)
    alone = (dict(zip(turns, each, strict=True)) for each in zip(*turns.values(), strict=True))
    for each in (compare(row, turn, strict) for turn in alone):
        for name, job in result["jobs"].items():
            job.setdefault("in_each_turn", []).append(each["jobs"][name]["ratio"])
    return result | {"peers_batch": batch}


def _take_turns(row: Row, folder: Path, batch: int | None) -> dict[str, list[Timing]]:
    """The sides alternate, so that a change in the machine's speed falls on them all."""
    timers: dict[str, tuple[Any, ...]] = {"peer": (timing.time_peer, batch), "ours": (timing.time_ours,)}
    if row.long_job:
        timers["compiled"] = timing.time_ours, "default", True
    if row.half_target:
        timers["half"] = timing.time_ours, "half", True
    turns: dict[str, list[Timing]] = {name: [] for name in timers}
    for _ in range(row.turns):
        for name in list(turns):
            function, *arguments = timers[name]
            try:
                turns[name].append(_apart(function, row, folder, *arguments))
            except ChildProcessError:  # A long job is then judged as it would run here, uncompiled.
                del turns[name]
    # Only the first turn finds the compiler's cache empty.
    return {
        name: [replace(turn, compiling=each[0].compiling) for turn in each] for name, each in turns.items()
    }


def compare(row: Row, sides: dict[str, Timing], strict: Evidence) -> dict[str, Any]:
    """The "short" job is the timed call. The "long" one, and that at "half" precision, are worked out from it."""
    peer, ours = sides["peer"], sides["ours"]
    distances = {
        name: {what: distance(side.evidence[what], values) for what, values in strict.items()}
        for name, side in sides.items()
    }
    allowance = GPU_ALLOWANCE if row.half_target else 0  # Only an SFNO rounds to TF32.
    agrees = all(
        found <= max(TOLERANCE, allowance * distances["peer"][what])
        for name in sides.keys() - {"half"}
        for what, found in distances[name].items()
    )
    result: dict[str, Any] = {"agrees": agrees, "jobs": {}} | ours.facts

    def judge(job: str, ratio: float, target: float | None) -> None:
        met = target and agrees and ours.facts.get("reached", True) and ratio >= target
        result["jobs"][job] = {"ratio": ratio, "target": target, "met": met}

    judge("short", peer.whole_call / ours.whole_call, row.target)
    if long := row.long_job:
        compiles = "compiled" in sides and ours.compiles_from is not None and ours.compiles_from < long
        judge("long", peer.job(long) / sides["compiled" if compiles else "ours"].job(long), row.long_target)
        result |= {"long_job": long, "compiles_from": ours.compiles_from}
        if "half" in sides:
            judge("half", peer.job(long) / sides["half"].job(long), row.half_target)
    for name, side in sides.items():
        result[name] = {
            "ms_each": 1000 * side.each,
            "call_seconds": side.whole_call,
            "startup_seconds": side.startup,
            "compile_seconds": side.compiling,
            "peak_mib": side.peak_mib,
            "distance": distances[name],
            "loss": side.loss,
        }
    return result


def _apart[T](function: Callable[..., T], row: Row, *arguments: Any) -> T:
    """In a new process. Forking one that has only done the imports saves seconds."""
    context, usual = multiprocessing.get_context("forkserver"), multiprocessing.get_start_method()
    # fme asks for a GPU as it is imported. Had the driver answered, no fork could use one.
    with (
        mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"),
        ProcessPoolExecutor(1, context, _as_if_new, (row.device, usual)) as pool,
    ):
        return pool.submit(function, row, *arguments).result()


def _as_if_new(device: str, start_method: str) -> None:
    multiprocessing.set_start_method(start_method, force=True)  # For fme's readers.
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _obstacle(row: Row) -> str | None:
    if row.device == "cuda" and not torch.cuda.is_available():
        return "no GPU"
    if row.kind.startswith("climate") and importlib.util.find_spec("fme") is None:
        return "fme is not installed"
    return None


def _machine(device: str) -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    threads = min(timing.CPU_THREADS, torch.get_num_threads())
    cpu = f"{threads} threads of {named[1] if named else platform.machine()}"
    return f"{cpu if device == 'cpu' else torch.cuda.get_device_name()}, torch {importlib.metadata.version('torch')}"


def _read(path: Path) -> dict[str, Any]:
    try:
        kept = json.loads(path.read_text()) if path.exists() else {"rows": {}}
        return kept | {"rows": dict(kept["rows"])}
    except (OSError, ValueError, KeyError, TypeError):
        raise ReRouteError(
            f"Expected {path} to be new or to hold speed results. Choose another --out."
        ) from None


def _write(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(_rounded(results), indent=1) + "\n").encode())


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_rounded, value))
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value

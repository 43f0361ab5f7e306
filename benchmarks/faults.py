"""Kills and full disks at random moments, for each kind of output that resumes.

    python benchmarks/faults.py [--faults 200] [--out FILE] [KIND ...]

A trial makes one call again and again, in forked processes. Up to four of them meet a fault, and then one is
left alone. Its result must equal an unbroken run's, bit for bit. Every other trial replaces earlier results,
which must stay whole until the new are. A kill is an uncaught signal. A full disk is a limit on the size of
files, which makes writes fail from that moment on. Moments are uniform over the CPU time of an unbroken call.

The jobs are tiny, so that most of their time goes to writing. For the same reason they draw no reports.
"""

import argparse
import gc
import json
import logging
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import dask
import numpy as np
import torch
import xarray as xr

import sci_reroute as rr
from sci_reroute.jobs.origin import read_job
from sci_reroute.jobs.running import run_job

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from toys import linear_emulator, relaxation, relaxation_data

RESULTS = Path(__file__).parent / "results" / "faults.json"
MOST_FAULTS_IN_A_TRIAL = 4
FINISHED = re.compile("already exists. Choose another out=|holds a finished run")
DATA = relaxation_data(6, 12, scatter=0.2).drop_vars("y")


def values_of(answer):
    return {
        f"{arm} {name}": values.values
        for arm in ("factual", "counterfactual")
        for name, values in getattr(answer, arm).items()
    }


def weights_of(model):
    return {name: values.numpy() for name, values in model.state_dict().items()}


def equal(one, other):
    return one.keys() == other.keys() and all(
        np.array_equal(one[key], other[key], equal_nan=not isinstance(one[key], bytes)) for key in one
    )


class Zarr:
    """A stochastic ensemble, with means whose periods span the restarts."""

    name = "run.zarr"

    def call(self, folder, overwrite=False, earlier=False):
        options = {"members": 2, "mean": 2, "variables": ["x"], "chunk": 3, "restart_seconds": 0}
        model, do = relaxation(torch.randn_like), {"a": 0.0 if earlier else 2.0}
        rr.what_if(model, DATA, do, out=folder / self.name, overwrite=overwrite, progress=False, **options)

    def read(self, folder):
        return values_of(rr.open_answer(folder / self.name))


class NetCDF(Zarr):
    name = "run.nc"


class Training:
    replaces = False

    def model(self):
        return rr.ReRouted(linear_emulator(), {"a": "auto"}, rr.Linear("a", {"x": 0.8}))

    def call(self, folder, overwrite=False):
        rr.finetune(self.model(), DATA, updates=12, batch_size=8, out=folder, progress=False)

    def read(self, folder):
        model = rr.load(folder, linear_emulator())
        return weights_of(model) | {"manifest": (folder / "manifest.json").read_bytes()}


class RunFolder:
    """`reroute run`: three models, and answers as CSV and netCDF. The earlier run has another pathway."""

    JOB = """
        data: runs.csv
        emulator: {inputs: [x, a, b], outputs: [x], options: {width: 4, layers: 1}, pretraining: {updates: 2}}
        reference: {b: 0.5}
        pathway: {linear: {b: {x: %s}}}
        training: {updates: 2, batch_size: 8}
        queries: {table: {set: {b: 1}, steps: 2}, fields: {set: {b: 0}, steps: 2, format: netcdf}}
    """
    piecemeal = True  # Each stage is replaced on its own.

    def __init__(self):
        self.inputs = tempfile.TemporaryDirectory()
        folder = Path(self.inputs.name)
        DATA.to_dataframe().to_csv(folder / "runs.csv")
        for earlier in (False, True):
            (folder / f"{earlier}.yaml").write_text(self.JOB % (1 if earlier else 2))
        rr.Answer.report = lambda self, path, **options: path.write_text("report")

    def call(self, folder, overwrite=False, earlier=False):
        run_job(*read_job(Path(self.inputs.name) / f"{earlier}.yaml"), folder)

    def read(self, folder):
        found = {}
        for path in folder.rglob("*"):
            name = str(path.relative_to(folder))
            if path.suffix == ".nc":
                found |= {f"{name} {key}": x for key, x in values_of(rr.open_answer(path)).items()}
            elif path.is_file() and name != "run.json":
                found[name] = path.read_bytes()
        return found


class AceWhatIf:
    def __init__(self):
        from ace.families import CO2, make_data, write_checkpoint

        with tempfile.TemporaryDirectory() as folder:
            self.base = rr.ace.load(write_checkpoint(Path(folder) / "base.tar", "era5", (4, 8), 4, 1))
        self.data, self.driver = make_data(8, (4, 8)), CO2

    def model(self):
        return rr.ReRouted(self.base, {self.driver: 345e-6}, rr.LogRatio(self.driver, {"TMP2m": 1.0}))

    def call(self, folder, overwrite=False, earlier=False):
        options = {"steps": 3, "mean": 2, "variables": ["TMP2m"], "chunk": 2, "restart_seconds": 0}
        options |= {"co2": "3x" if earlier else "2x", "report": False, "progress": False}
        rr.ace.what_if(self.model(), self.data, folder, overwrite=overwrite, **options)

    def read(self, folder):
        means = xr.load_dataset(folder / "time_mean.nc")["TMP2m"].values
        return values_of(rr.ace.open_results(folder)["rerouted"]) | {"means": means}


class AceTraining(AceWhatIf):
    replaces = False

    def call(self, folder, overwrite=False):
        options = {
            "updates": 3,
            "batch_size": 1,
            "horizon": 1,
            "lr": 1e-3,
            "assess": False,
            "progress": False,
        }
        rr.ace.finetune(
            self.model(), self.data, folder, overrides=["checkpoint_every_n_batches=1"], **options
        )

    def read(self, folder):
        return weights_of(rr.ace.load(folder))


KINDS = {
    "zarr": Zarr,
    "netcdf": NetCDF,
    "training": Training,
    "run-folder": RunFolder,
    "ace-what-if": AceWhatIf,
    "ace-training": AceTraining,
}


def attempt(call, seconds=0, size_limit=None):
    """How a forked call ended ("" if well), and its CPU time. After `seconds` it is killed, or its disk fills."""
    reader, writer = os.pipe()
    gc.freeze()  # Or the child would copy every page that the collector visits.
    if not (child := os.fork()):
        try:
            if size_limit is not None:
                limit = (size_limit, resource.RLIM_INFINITY)
                signal.signal(signal.SIGPROF, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
            signal.setitimer(signal.ITIMER_PROF, seconds)
            call()
        except BaseException as error:
            told = "refused: " if isinstance(error, rr.ReRouteError) else traceback.format_exc(-3)
            os.write(writer, f"{told}{error}"[:3000].encode())
        finally:
            os._exit(0)
    gc.unfreeze()
    os.close(writer)
    with os.fdopen(reader) as pipe:
        said = pipe.read()
    _, status, usage = os.wait4(child, 0)
    return "killed" if os.WIFSIGNALED(status) else said, usage.ru_utime + usage.ru_stime


def is_whole(kind, folder, *results):
    try:
        found = kind.read(folder)
    except (OSError, rr.ReRouteError):
        return False
    return any(equal(found, each) for each in results)


def is_being_published(folder):
    """The moment in which files are renamed. The next call completes that."""
    return any(json.loads(path.read_text())["publishing"] for path in folder.rglob("ledger.json"))


def measure(kind, faults, scratch):
    rng, counts, replaces = random.Random(0), Counter(), getattr(kind, "replaces", True)
    kind.call(scratch / "unbroken")
    expected = kind.read(scratch / "unbroken")
    if replaces:
        kind.call(scratch / "earlier", earlier=True)
        earlier = kind.read(scratch / "earlier")
        assert not equal(earlier, expected)
    largest = max(path.stat().st_size for path in (scratch / "unbroken").rglob("*"))
    seconds = np.median([attempt(partial(kind.call, scratch / f"timed-{n}"))[1] for n in range(3)])
    folder, problems = scratch / "trial", []
    while counts["kills"] + counts["full disks"] < faults:
        shutil.rmtree(folder, ignore_errors=True)
        if overwrite := replaces and counts["trials"] % 2 == 1:
            shutil.copytree(scratch / "earlier", folder)

        call, left = partial(kind.call, folder, overwrite), seconds
        for _ in range(min(MOST_FAULTS_IN_A_TRIAL, faults - counts["kills"] - counts["full disks"])):
            killing = counts["kills"] <= counts["full disks"]
            limit = None if killing else rng.choice([0, int(largest ** rng.random())])
            moment = rng.uniform(1e-4, left)
            if not (ending := attempt(call, moment, limit)[0]) or FINISHED.search(ending):
                break
            left = max(left - moment / 2, seconds / 4)  # A call that resumes is shorter.
            counts["kills" if killing else "full disks"] += 1
            if ending != "killed" and (
                killing or not re.match("refused: .*(File too large|full disk)", ending)
            ):
                counts["unclear errors"] += 1
                print(ending, file=sys.stderr)
            if overwrite and not getattr(kind, "piecemeal", False) and not is_being_published(folder):
                counts["earlier results lost"] += not is_whole(kind, folder, earlier, expected)
        else:
            ending = attempt(call)[0]
        counts["trials"] += 1
        if FINISHED.search(ending):  # The last kill came as the call returned. Its results must be there.
            counts["killed after the end"] += 1
            ending = ""
        if ending or not is_whole(kind, folder, expected):
            problems.append(ending or "other values")
            print(problems[-1], file=sys.stderr)
    counts["equal to an unbroken run"] = counts["trials"] - len(problems)
    names = [
        "kills",
        "full disks",
        "trials",
        "equal to an unbroken run",
        "killed after the end",
        "earlier results lost",
        "unclear errors",
    ]
    return {name: counts[name] for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND", help=" ".join(KINDS))
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    dask.config.set(scheduler="synchronous")  # Pools of threads do not survive a fork.
    logging.raiseExceptions = False
    results = json.loads(arguments.out.read_text()) if arguments.out.exists() else {}
    for name in arguments.kinds:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = measure(KINDS[name](), arguments.faults, Path(scratch))
        print(name, results[name], f"{time.monotonic() - began:.0f} s", flush=True)
        arguments.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

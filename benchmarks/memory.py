"""Peak memory and time of long rollouts and of training on large data, at two sizes ten times apart.

    python benchmarks/memory.py

Each job runs in a process of its own. It needs 3 GB of temporary disk.
"""

import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import zarr

import sci_reroute as rr

RESULTS = Path(__file__).parent / "results" / "memory.json"
GRID = (64, 64)


def emulator():
    net = torch.nn.Conv2d(2, 1, 1)
    net.weight.data.fill_(0.5)
    return rr.Emulator.from_channels(net, ["u", "s"], ["u"])


def roll_out(folder, steps, suffix, **thinning):
    data = xr.Dataset({"u": (("trajectory", "y", "x"), np.ones((4, *GRID), np.float32)), "s": 0.0})
    rr.what_if(emulator(), data, {"s": 1.0}, steps, out=folder / f"run{suffix}", **thinning)


def train(folder, gigabytes):
    """Most of the store is left at its fill value, which takes no disk but is read like any other data."""
    shape = (round(gigabytes * 1e9 / (4 * 64 * np.prod(GRID))), 64, *GRID)
    store = zarr.create_group(folder / "runs.zarr")
    dims = ("trajectory", "time", "y", "x")
    u = store.create_array(
        "u", shape=shape, chunks=(1, *shape[1:]), dtype="f4", fill_value=1, dimension_names=dims
    )
    u[:10] = np.random.default_rng(0).random((10, *shape[1:]))
    store.create_array("s", data=np.linspace(0, 1, shape[0]), dimension_names=dims[:1])
    rr.finetune(emulator(), rr.open_trajectories(folder / "runs.zarr"), horizon=2, updates=20)


def measure(job, arguments, options):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        job(Path(folder), *arguments, **options)
        seconds = time.process_time() - start
    return {
        "cpu_seconds": round(seconds, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main():
    jobs = {}
    for steps in (2_000, 20_000):
        jobs[f"what_if to zarr, {steps} steps"] = (roll_out, (steps, ".zarr"), {})
        jobs[f"what_if to netCDF, {steps} steps"] = (roll_out, (steps, ".nc"), {})
        jobs[f"what_if to netCDF as means, {steps} steps"] = (roll_out, (steps, ".nc"), {"mean": 100})
    for gigabytes in (3, 30):
        jobs[f"finetune on {gigabytes} GB of zarr"] = (train, (gigabytes,), {})
    results = {}
    for name, job in jobs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(measure, *job).result()
        print(name, results[name], flush=True)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Time and peak memory of every verb and command, at a usual size and at ten times that.

    python benchmarks/scaling.py [PATTERN ...]

Each job runs in a process of its own. It needs Linux, fme and 3 GB of temporary disk, and writes
benchmarks/results/scaling.json, in which the jobs that match no pattern stay as they were.
"""

import gc
import json
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from scaling_jobs import JOBS, megabytes

import sci_reroute as rr

RESULTS = Path(__file__).parent / "results" / "scaling.json"


def measure(name, size):
    """A command is timed with its start-up, and gives its own peak. A verb's is what it adds to the process."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        call = JOBS[name][0](size)
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the preparations.
        before, began = megabytes("VmRSS"), time.perf_counter()
        found = call()
        seconds = time.perf_counter() - began
    peak = found if name.startswith("reroute") else megabytes("VmHWM") - before
    return {"size": size, "seconds": float(f"{seconds:.3g}"), "peak_mb": peak}


def main(patterns):
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    multiprocessing.set_forkserver_preload(
        [getattr(rr, name).__module__ for name in rr.__all__ if name != "ace"]
    )
    for name, (_, size, unit) in JOBS.items():
        if any(fnmatch(name, pattern) for pattern in patterns):
            results[name] = {"unit": unit}
            for label, times in (("usual", 1), ("tenfold", 10)):
                with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
                    results[name][label] = process.submit(measure, name, times * size).result()
            print(name, results[name], flush=True)
            kept = {each: results[each] for each in JOBS if each in results}
            RESULTS.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])

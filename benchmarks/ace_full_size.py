"""Loads a checkpoint of ACE2-ERA5's size, reroutes it and takes a step in both arms, for its peak memory.

    python benchmarks/ace_full_size.py

The weights are random, and the layout, variables and grid are the released model's. It needs 12 GB of
memory and 2 GB of disk, and writes benchmarks/results/ace.json.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from ace.families import CO2, make_data, write_checkpoint

import sci_reroute as rr
from sci_reroute import ace

GRID, WIDTH, BLOCKS = (180, 360), 384, 8


def peak_gigabytes() -> float:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "full.tar"
        # In a process of its own, so that making the file does not count towards the peak.
        writer = multiprocessing.Process(target=write_checkpoint, args=(path, "era5", GRID, WIDTH, BLOCKS))
        writer.start()
        writer.join()
        data, began = make_data(2, GRID), time.process_time()
        model = ace.load(path)
        results = {"weights": sum(values.numel() for values in model.parameters()), "grid": GRID}
        results |= {"load_cpu_seconds": round(time.process_time() - began, 1), "load_gb": peak_gigabytes()}
        model = ace.reroute(model, ace.co2_pathway(model, data))
        began = time.process_time()
        effect = rr.what_if(model, ace.rollout_data(model, data), {CO2: lambda co2: 4 * co2}).effect
    assert all(np.isfinite(values[0, 1]).all() for values in effect.values())
    results |= {
        "what_if_cpu_seconds": round(time.process_time() - began, 1),  # Two trial steps, and one in each arm.
        "peak_gb": peak_gigabytes(),
        "outgoing_longwave_change": round(float(effect["ULWRFtoa"][0, 1].mean()), 2),
        "threads": torch.get_num_threads(),
    }
    print(json.dumps(results, indent=1))
    (Path(__file__).parent / "results" / "ace.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

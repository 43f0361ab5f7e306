"""Speed and memory of the cyclone tracker: `python benchmarks/cyclones.py [DATA]`.

DATA holds the folders tc_detect_oracle and tc_ai2_tracks. The weather is a real ERA5 pressure map that drifts
east, so there are as many minima to reject as in a real run, plus idealised vortices and noise.
It needs 2 GB of temporary disk, and Linux for the memory figures.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from sci_reroute.climate import cyclones

DATA = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2] / "shared" / "data"
FILE_STEPS, YEAR_FILES = 73, 20
# The child reports its own peak: the one that the operating system gives its parent includes the parent's.
COMMAND = """
import atexit, pathlib
atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0]))
from sci_reroute.cli.cyclones import app
app()
"""


def weather() -> xr.Dataset:
    """FILE_STEPS steps as ACE writes them, so sea-level pressure has to be derived."""
    real = xr.load_dataset(DATA / "tc_detect_oracle/era5_slp_20251201_1deg.nc")["sea_level_pressure"].values[
        0
    ]
    data = xr.load_dataset(DATA / "tc_detect_oracle/synthetic_1deg.nc").isel(time=np.arange(FILE_STEPS) % 28)
    vortices = data["sea_level_pressure"] - data["sea_level_pressure"].median("lon")
    slp = vortices + np.stack([np.roll(real, step, axis=1) for step in range(FILE_STEPS)])
    data["PRESsfc"] = slp * np.exp(-9.8065 * data["HGTsfc"] / (287.05 * data["TMP2m"]))
    rng = np.random.default_rng(0)
    for name in ("air_temperature_3", "UGRD10m", "VGRD10m", "TMP2m"):
        noise = gaussian_filter(rng.standard_normal(slp.shape, np.float32), (0, 3, 3), mode="wrap")
        data[name] += noise * (0.1 if name == "TMP2m" else 5)
    times = xr.date_range("2001", periods=FILE_STEPS, freq="6h", calendar="noleap")
    return data.drop_vars("sea_level_pressure").assign_coords(time=times).drop_encoding()


def write_year(data: xr.Dataset, folder: Path, compress: bool) -> list[Path]:
    paths = [folder / f"part{number:02d}.nc" for number in range(YEAR_FILES)]
    storage = {"zlib": True, "complevel": 1, "chunksizes": (1, 180, 360)} if compress else {}
    encoding = {name: storage for name in data if name != "HGTsfc"}
    data.to_netcdf(paths[0], encoding=encoding | {"time": {"units": "hours since 2001-01-01"}})
    for number, path in enumerate(paths[1:], 1):
        with netCDF4.Dataset(shutil.copy(paths[0], path), "r+") as file:
            file["time"][:] += 6 * FILE_STEPS * number
    return paths


def command(*arguments: object) -> dict:
    """One run of `reroute cyclones track`, start-up included."""
    before = os.times()
    line = [sys.executable, "-c", COMMAND, "track", *map(str, arguments)]
    *_, result, peak = subprocess.run(line, check=True, capture_output=True, text=True).stdout.splitlines()
    after = os.times()
    return {
        "wall_s": round(after.elapsed - before.elapsed, 2),
        "cpu_s": round(sum(after[2:4]) - sum(before[2:4]), 2),
        "peak_mb": int(peak) // 1024,
        "found": result.split(":")[0],
    }


def stream(data: xr.Dataset, chunk_steps: int, n_steps: int) -> dict:
    """Feeds a tracker from memory, as a rollout does."""
    times = xr.date_range("2001", periods=n_steps, freq="6h", calendar="noleap")
    tracker, seconds, resident = cyclones.Tracker(), 0.0, []
    for start in range(0, n_steps, chunk_steps):
        chunk = data.isel(time=slice(start % FILE_STEPS, start % FILE_STEPS + chunk_steps))
        chunk = chunk.assign_coords(time=times[start : start + chunk_steps])
        started = time.process_time()
        tracker.feed(chunk)
        seconds += time.process_time() - started
        resident.append(int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024)
    return {
        "cpu_ms_per_step": round(1000 * seconds / n_steps, 2),
        "candidates_per_step": round(len(tracker.candidates()[0].points) / n_steps, 1),
        "growth_after_first_tenth_mb": round(resident[-1] - resident[len(resident) // 10], 1),
    }


def main() -> None:
    data, results = weather(), {}
    candidates = DATA / "tc_ai2_tracks/ERA5_candidate_points.txt.xz"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = folder / "tracks.txt"
        paths = write_year(data, folder, compress=False)
        results["command_tenth_of_a_year"] = command(*paths[:2], "--out", out)
        results["command_year"] = command(*paths, "--out", out)
        results["command_year_compressed"] = command(*write_year(data, folder, compress=True), "--out", out)
        results["command_stitch_decade"] = command("--candidates", candidates, "--out", out)

        started = time.process_time()
        found = cyclones.read_candidates(candidates)
        read = time.process_time()
        cyclones.write_tracks(cyclones.stitch(found), out)
        results["python_stitch_decade"] = {
            "read_cpu_s": round(read - started, 2),
            "stitch_and_write_cpu_s": round(time.process_time() - read, 2),
        }
    results["stream_decade"] = stream(data, FILE_STEPS, 10 * YEAR_FILES * FILE_STEPS)
    results["stream_single_steps"] = stream(data, 1, 2 * FILE_STEPS)
    text = json.dumps(results, indent=2)
    (Path(__file__).parent / "results" / "cyclones.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()

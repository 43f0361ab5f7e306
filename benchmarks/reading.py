"""Time `open_trajectories` beside `pandas.read_csv` and `xarray.open_mfdataset`.

    python benchmarks/reading.py             # about two minutes; writes benchmarks/results/reading.json

Times are CPU seconds over all threads, the best of several runs. pandas only parses the file;
`open_trajectories` also reads the dates, sorts the rows, checks the steps and builds the Dataset.
"""

import argparse
import json
import platform
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xarray as xr

from sci_reroute.data.files import open_trajectories

STEPS = 1000
TABLES = ("clean", "shuffled rows", "semicolons and decimal commas", "ISO dates", "day-first dates")


def best_time(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(min(times), 4)


def write_csv(path: Path, rows: int, kind: str) -> dict[str, str]:
    """Seven columns: a label, a time, a control and four measurements. Returns what pandas must be told."""
    random = np.random.default_rng(0)
    row = random.permutation(rows) if kind == "shuffled rows" else np.arange(rows)
    columns = {"trajectory": row // STEPS, "time": row % STEPS / 10, "D": (row // STEPS + 1) / 64}
    columns |= {name: random.normal(300, 20, rows).round(4) for name in ("T", "c", "u", "v")}
    if kind.endswith("dates"):
        stamps = pa.array(np.datetime64("2024-01-13T00:00:00") + 60 * row)
        columns["time"] = pc.strftime(stamps, "%d/%m/%Y %H:%M") if kind == "day-first dates" else stamps
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    if not kind.startswith("semicolons"):
        return {}
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
    return {"sep": ";", "decimal": ","}


def time_table(folder: Path, rows: int, kind: str, repeats: int) -> dict[str, object]:
    path = folder / "table.csv"
    dialect = write_csv(path, rows, kind)
    assert open_trajectories(path)["u"].shape == (rows // STEPS, STEPS)
    # They take turns, so that a busy machine slows both alike.
    sides = partial(open_trajectories, path), partial(pd.read_csv, path, **dialect)
    ours, theirs = np.min([[best_time(side, 1) for side in sides] for _ in range(repeats)], axis=0).tolist()
    return {
        "table": kind,
        "rows": rows,
        "reroute_s": ours,
        "pandas_s": theirs,
        "ratio": round(ours / theirs, 2),
    }


def time_folder(folder: Path, repeats: int, files: int = 40, windows: int = 100) -> dict[str, object]:
    """One netCDF file for each run, read in windows of 10 steps, as training does."""
    field = np.random.default_rng(0).random((100, 64, 64), dtype=np.float32)
    for run in range(files):
        data = xr.Dataset({"u": (("time", "y", "x"), field), "D": run / 100}, {"time": np.arange(100)})
        data.to_netcdf(folder / f"run{run:03}.nc")
    pattern = str(folder / "*.nc")

    def read_windows(data: xr.Dataset) -> None:
        for at in range(windows):
            data["u"].isel(trajectory=at % files, time=slice(at % 90, at % 90 + 10)).to_numpy()

    openers = {
        "reroute": partial(open_trajectories, pattern),
        "xarray": partial(xr.open_mfdataset, pattern, combine="nested", concat_dim="trajectory"),
    }
    result: dict[str, object] = {"files": files, "windows": windows}
    for name, opener in openers.items():
        result[f"{name}_open_s"] = best_time(lambda opener=opener: opener().close(), repeats)
        with opener() as data:
            result[f"{name}_windows_s"] = best_time(partial(read_windows, data), repeats)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description="Time open_trajectories beside pandas and xarray.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "reading.json")
    options = parser.parse_args()
    cases = [(options.rows, kind) for kind in TABLES] + [
        (options.rows // 10, "clean"),
        (options.rows * 10, "clean"),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            "machine": platform.processor() or platform.machine(),
            "versions": {name: version(name) for name in ("pandas", "pyarrow", "xarray")},
            "tables": [time_table(Path(scratch), rows, kind, options.repeats) for rows, kind in cases],
            "netcdf_folder": time_folder(Path(scratch), options.repeats),
        }
    options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(pd.DataFrame(results["tables"]).to_string(index=False), results["netcdf_folder"], sep="\n")


if __name__ == "__main__":
    main()

"""The memory of a what-if as it goes through 81 forcing files on ACE2's grid. It needs Linux.

    python benchmarks/ace_forcing_memory.py

The files are short and the network is tiny, since what is measured is whether anything is kept for each file.
They are chunked by one time, as Ai2's are, or by many. It writes benchmarks/results/ace-forcing-memory.json.
"""

import json
import multiprocessing
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import netCDF4
import xarray as xr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from ace.families import CO2, FORCINGS, make_data, write_checkpoint

from sci_reroute import ace

GRID, FILES, TIMES = (180, 360), 81, 24
STATE = ["surface_temperature", "TMP2m"]


def write_files(folder: Path, times_in_a_chunk: int) -> None:
    first = make_data(1, GRID, "1940-01-01")
    first[STATE].to_netcdf(folder / "initial.nc")
    maps = [*FORCINGS, STATE[0]]
    forcing = first[[*maps, CO2]].isel(time=[0] * TIMES)
    forcing["time"] = xr.date_range("1940-01-01", periods=TIMES, freq="6h", use_cftime=True)
    forcing = forcing.assign({name: forcing[name].round().broadcast_like(forcing[STATE[0]]) for name in maps})
    encoding = {
        name: {"zlib": True, "complevel": 1, "chunksizes": (times_in_a_chunk, *GRID)} for name in maps
    }
    forcing.to_netcdf(folder / "one.nc", encoding=encoding | {"time": {"units": "hours since 1940-01-01"}})
    (folder / "forcing").mkdir()
    for number in range(FILES):
        with netCDF4.Dataset(
            shutil.copy(folder / "one.nc", folder / "forcing" / f"{number:02}.nc"), "a"
        ) as file:
            file["time"][:] += 6 * TIMES * number


def measure(times_in_a_chunk: int) -> dict:
    megabytes = []

    def watch(arms) -> None:
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        megabytes.extend([round(resident / 1e6)] * arms["factual"].sizes["time"])

    with tempfile.TemporaryDirectory() as scratch:
        write_files(folder := Path(scratch), times_in_a_chunk)
        names = {"in_names": [*FORCINGS, CO2, *STATE], "out_names": STATE, "corrector": {}}
        model = ace.load(write_checkpoint(folder / "model.tar", "era5", GRID, 2, 1, **names))
        asked = {"initial": folder / "initial.nc", "report": False, "progress": False, "compile": False}
        ace.what_if(model, folder / "forcing", folder / "out", observers=[watch], **asked)
    peak = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
    after = {f"mb_after_file_{count}": megabytes[count * TIMES - 1] for count in (10, 40, FILES)}
    return {"times_in_a_chunk": times_in_a_chunk, **after, "peak_mb": peak}


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        results = pool.map(measure, [1, 8], chunksize=1)
    print(text := json.dumps(results, indent=1))
    (Path(__file__).parent / "results" / "ace-forcing-memory.json").write_text(text + "\n")

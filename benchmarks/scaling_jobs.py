"""The jobs of `scaling.py`. Each prepares inputs of a size in the working folder, and returns the call to time."""

import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
import zarr
from scipy.signal import lfilter

import sci_reroute as rr
from sci_reroute.api.assess import after_training
from sci_reroute.systems import room

JOBS = {}
INPUTS, MORE_HEAT = ["T", "outdoor", "heater"], {"heater": lambda kW: kW + 1}
GRID = (64, 64)
QUIET = {"progress": False}
# The child reports its own peak: the one that the operating system gives its parent includes the parent's.
COMMAND = """
import atexit, pathlib
atexit.register(lambda: pathlib.Path('status').write_text(pathlib.Path('/proc/self/status').read_text()))
from sci_reroute.cli.app import main
main()
"""
JOB_FILE = """
data: {path: days.csv, trajectory: trajectory}
emulator: {inputs: [T, outdoor, heater], outputs: [T]}
reference: {heater: 3}
pathway: {formula: {T: (heater - heater_ref) / 2.2}}
queries: {warmer: {set: {heater: heater + 1}}}
"""


def job(name, size, unit, *arguments, **options):
    def add(function):
        JOBS[name] = (lambda size: function(size, *arguments, **options)), size, unit
        return function

    return add


def megabytes(entry, status="/proc/self/status"):
    return int(Path(status).read_text().split(f"{entry}:")[1].split()[0]) // 1024


def reroute(line):
    done = subprocess.run([sys.executable, "-c", COMMAND, *line.split()], capture_output=True, text=True)
    if done.returncode not in (0, 3, 4):  # Those are verdicts on the answer.
        raise RuntimeError(done.stderr)
    return megabytes("VmHWM", "status")


def days(rows, seed=0):
    return room.days(rows // (room.HOURS + 1), seed=seed)


def one_long_run(hours):
    random = np.random.default_rng(0)
    outdoor = 5 + lfilter([1], [1, -0.98], random.normal(0, 0.8, hours))
    heater = 0.15 * (23 - outdoor) + random.normal(0, 0.3, hours)
    inside = 20 + lfilter([0, 0.1], [1, -0.9], outdoor + heater / room.LOSS - 20)
    values = inside + random.normal(0, room.SENSOR_NOISE, hours), outdoor, heater
    return xr.Dataset({name: ("time", each) for name, each in zip(INPUTS, values, strict=True)})


def rerouted(emulator):
    return rr.ReRouted(emulator, {"heater": 3.0}, rr.Linear("heater", {"T": 0.45}))


def trained(data, **options):
    model = rerouted(rr.new_emulator(data, INPUTS, ["T"], **options))
    rr.finetune(model, data, **QUIET)
    return model


@job("open_trajectories, CSV", 50_000, "rows")
def read(rows):
    days(rows).to_dataframe().to_csv("days.csv")
    return partial(rr.open_trajectories, "days.csv", trajectory="trajectory")


@job("finetune, one long run", 10_000, "rows", one_long_run)
@job("finetune, MLP", 5000, "rows", days, network="mlp")
@job("finetune, polynomial", 5000, "rows", days)
def train_on_a_table(rows, table, **options):
    return partial(trained, table(rows), **options)


@job("interval, one long run", 10_000, "rows", lambda *given: ask(*given).interval, one_long_run)
@job("what_if, one long run", 10_000, "rows", lambda *given: ask(*given), one_long_run)
@job("export", 5000, "rows", lambda model, data: rr.export(model, "step.pt2", data))
@job("save and load", 5000, "rows", lambda model, _: (rr.save(model, "model"), rr.load("model")))
@job("report", 5000, "rows", lambda *given: ask(*given).report("report.html"))
@job("solve", 5000, "rows", partial(rr.solve, vary={"heater": (0, 9)}, target={"T": 21}))
@job("replay", 5000, "rows", after_training)
@job("evaluate", 5000, "rows", partial(rr.evaluate, **QUIET))
@job("assess", 5000, "rows", partial(rr.assess, do=MORE_HEAT))
@job("interval", 5000, "rows", lambda *given: ask(*given).interval)
@job(
    "what_if, 50 values",
    5000,
    "rows",
    partial(rr.what_if, do={"heater": xr.DataArray(np.linspace(1, 5, 50), dims="kW")}, **QUIET),
)
@job("what_if", 5000, "rows", lambda *given: ask(*given))
def use_a_model(rows, verb, table=days):
    return partial(verb, trained(table(2500)), table(rows))


@job("sensitivity", 5000, "rows")
def refit(rows):
    data = days(rows)
    return partial(rr.sensitivity, trained(data), data, MORE_HEAT, error=0.3)


def ask(model, data):
    return rr.what_if(model, data, MORE_HEAT, **QUIET)


class Lstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = torch.nn.LSTMCell(3, 32), torch.nn.Linear(32, 1)

    def forward(self, x, memory):
        memory = self.cell(x, memory)
        return self.head(memory[0]), memory


@job("what_if, LSTM", 5000, "rows", ask)
@job("finetune, LSTM, 200 updates", 5000, "rows", partial(rr.finetune, updates=200, **QUIET))
def recurrent(rows, verb):
    torch.manual_seed(0)
    data = days(rows)
    mean, std = ({name: float(each[name]) for name in INPUTS} for each in (data.mean(), data.std()))
    emulator = rr.Emulator.from_channels(Lstm(), INPUTS, ["T"], mean, std, residual=True, recurrent=True)
    return partial(verb, rerouted(emulator), data)


def fields(runs):
    """The room's days over a 32 x 32 floor, with a pattern that differs from run to run."""
    data = room.days(runs).astype(np.float32)
    pattern = np.random.default_rng(0).normal(0, 1, (runs, 32, 32)).astype(np.float32)
    return data.assign(T=data["T"] + xr.DataArray(pattern, dims=("trajectory", "y", "x")))


def with_land(data):
    return data.assign(T=data["T"].where(data["x"] > 8))


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def served(data):
    data.to_zarr("runs.zarr", zarr_format=2, encoding={"T": {"chunks": (1, *data["T"].shape[1:])}})
    ThreadingHTTPServer.request_queue_size = 128  # With the usual five, each further request waits a second.
    server = ThreadingHTTPServer(("127.0.0.1", 0), Files)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return rr.open_trajectories(f"http://127.0.0.1:{server.server_port}/runs.zarr")


@job("what_if, zarr over HTTP", 20, "runs", ask, served)
@job("finetune, zarr over HTTP, 50 updates", 20, "runs", partial(rr.finetune, updates=50, **QUIET), served)
@job("what_if, masked fields", 20, "runs", ask, with_land)
@job("finetune, masked fields, 50 updates", 20, "runs", partial(rr.finetune, updates=50, **QUIET), with_land)
def on_fields(runs, verb, change):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv2d(8, 1, 1))
    emulator = rr.Emulator.from_channels(net, INPUTS, ["T"], {"T": 18}, residual=True)
    return partial(verb, rerouted(emulator), change(fields(runs)))


def trivial_emulator():
    net = torch.nn.Conv2d(2, 1, 1)
    net.weight.data.fill_(0.5)
    return rr.Emulator.from_channels(net, ["u", "s"], ["u"])


@job("what_if to netCDF, 8 rows of 64 x 64", 2000, "steps", "run.nc")
@job("what_if to zarr, 8 rows of 64 x 64", 2000, "steps", "run.zarr")
def roll_out(steps, out):
    data = xr.Dataset({"u": (("trajectory", "y", "x"), np.ones((4, *GRID), np.float32)), "s": 0.0})
    return partial(rr.what_if, trivial_emulator(), data, {"s": 1.0}, steps, out=out, **QUIET)


@job("finetune on zarr, 20 updates", 3, "GB")
def train_on_a_store(gigabytes):
    """Most of the store is left at its fill value, which takes no disk but is read like any other data."""
    shape = (round(gigabytes * 1e9 / (4 * 64 * np.prod(GRID))), 64, *GRID)
    store, dims = zarr.create_group("runs.zarr"), ("trajectory", "time", "y", "x")
    u = store.create_array(
        "u", shape=shape, chunks=(1, *shape[1:]), dtype="f4", fill_value=1, dimension_names=dims
    )
    u[:10] = np.random.default_rng(0).random((10, *shape[1:]))
    store.create_array("s", data=np.linspace(0, 1, shape[0]), dimension_names=dims[:1])
    return lambda: rr.finetune(trivial_emulator(), rr.open_trajectories("runs.zarr"), 2, updates=20, **QUIET)


@job("reroute export", 5000, "rows", "export job-run step.pt2")
@job("reroute solve", 5000, "rows", "solve job-run --vary heater=0:9 --target T=21")
@job("reroute score", 5000, "rows", "score job-run --truth later.csv")
@job("reroute what-if", 5000, "rows", "what-if job-run --set heater=4")
@job("reroute run", 5000, "rows", "run job.yaml")
@job("reroute check", 5000, "rows", "check job.yaml")
@job("reroute init", 5000, "rows", "init days.csv --out new.yaml")
def job_command(rows, line):
    for name, seed in (("days.csv", 0), ("later.csv", 1)):
        days(rows, seed).to_dataframe().to_csv(name)
    Path("job.yaml").write_text(JOB_FILE)
    if "job-run" in line:
        reroute("run job.yaml")
    return partial(reroute, line)


ASK_ACE = "ace what-if model.tar --data run.nc --co2 2x --out answer"


@job("reroute ace score", 120, "steps", "ace score answer --truth run.nc", ASK_ACE)
@job("reroute ace analyse", 120, "steps", "ace analyse answer --level 500", ASK_ACE)
@job("reroute ace what-if", 120, "steps", ASK_ACE)
@job(
    "reroute ace finetune, 20 updates",
    120,
    "steps",
    "ace finetune model.tar --data run.nc --form standard --updates 20 --out tuned",
)
@job("reroute ace pathway, standard", 120, "steps", "ace pathway model.tar --data run.nc --form standard")
@job("reroute ace check", 120, "steps", "ace check model.tar --data run.nc")
def ace_command(steps, line, first=None):
    """ACE2's variables on a grid of 16 x 32, with a small network of random weights."""
    from sci_reroute.bench.speed import climate, peer

    run = climate.random_run((16, 32), steps + 1, climate.FORCINGS | climate.STATE | climate.DIAGNOSTICS)
    run.to_netcdf("run.nc")
    peer.write_untrained(Path("model.tar"), climate.step_settings(32, 2), run, climate.LAYERS)
    if first:
        reroute(first)
    return partial(reroute, line)


@job("reroute cyclones compare", 10, "years")
def compare_storms(years):
    random, storms = np.random.default_rng(0), 80 * years
    for name in "ab":
        hours = (6 * random.integers(0, 1460 * years - 30, (storms, 1)) + 6 * np.arange(30)).ravel()
        lon, lat = (
            (random.uniform(*ends, (storms, 1)) + 0.4 * np.arange(30)).ravel()
            for ends in ((0, 340), (-30, 20))
        )
        table = {"track_id": np.arange(storms).repeat(30), "time": pd.to_datetime(hours, unit="h")}
        table |= {"lon": lon, "lat": lat, "slp": random.normal(99_000, 900, len(lon))}
        pd.DataFrame(table | {"wind": random.uniform(10, 40, len(lon))}).to_csv(f"{name}.csv", index=False)
    return partial(reroute, "cyclones compare a.csv b.csv --out compared")

"""Array files as models and archives write them, here and at URLs. All values are invented."""

import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

from sci_reroute.data.files import open_dataset, open_trajectories
from sci_reroute.errors import ReRouteError

NAN = np.nan
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def test_default_fill_and_valid_range_read_as_netcdf4_reads_them(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "unfinished.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time")[:] = range(5)
        for name, kind in (("T", "f4"), ("count", "i4"), ("packed", "i2")):
            variable = file.createVariable(name, kind, "time")
            if name == "packed":
                variable.setncatts({"scale_factor": 0.5, "add_offset": 100.0, "valid_max": np.int16(0)})
            variable[:4] = [1, 2, 100, 101]
        file.createVariable("q", "f4", "time")[:] = [0, 100, -7, 4, 101]
        file["q"].valid_range = np.float32([0, 100])
    with netCDF4.Dataset(path) as file:
        expected = {name: file[name][:].astype(float).filled(NAN) for name in ("T", "count", "packed", "q")}
    for data in (open_trajectories(path), open_dataset(path)):
        for name, values in expected.items():
            assert np.isnan(values).any()
            np.testing.assert_array_equal(data[name], values)


def test_markers_in_arrays(tmp_path):
    values = np.float32([[1, -999.9], [3, 0.1]])
    xr.Dataset({"u": (("time", "x"), values)}).to_netcdf(tmp_path / "a.nc")
    np.savez(tmp_path / "a.npz", u=values)
    for name in ("a.nc", "a.npz"):
        opened = partial(open_trajectories, tmp_path / name, axes="time x")
        np.testing.assert_array_equal(opened()["u"], np.float32([[1, NAN], [3, 0.1]]))
        np.testing.assert_array_equal(opened(missing=0.1)["u"], [[1, NAN], [3, NAN]])
        np.testing.assert_array_equal(opened(missing=[])["u"], values)


@pytest.mark.parametrize("keywords", [{}, {"time": "date"}])
def test_dates_packed_as_integers(tmp_path, keywords):
    months = pd.date_range("2031-01", periods=24, freq="MS")
    stamps = months.strftime("%Y%m%d").astype(int)
    xr.Dataset({"t2m": ("date", 280.0 + np.arange(24))}, {"date": stamps}).to_netcdf(tmp_path / "monthly.nc")
    data = open_trajectories(tmp_path, **keywords)
    np.testing.assert_array_equal(data["time"], months)
    assert data["t2m"].values.tolist() == list(range(280, 304))


def test_wrfs_character_times_across_files(tmp_path):
    for day in (1, 2):
        stamps = np.array([f"2031-06-0{day}_{hour:02}:00:00" for hour in (0, 12)], "S19")
        xr.Dataset({"Times": ("Time", stamps), "T2": ("Time", [day, day + 0.5])}).to_netcdf(
            tmp_path / f"{day}.nc"
        )
    data = open_trajectories(tmp_path)
    np.testing.assert_array_equal(data["time"], pd.date_range("2031-06-01", periods=4, freq="12h"))
    assert data["T2"].values.tolist() == [1, 1.5, 2, 2.5]


def test_one_repeated_step_between_files(tmp_path):
    months = xr.date_range("2031", periods=36, freq="MS", calendar="360_day", use_cftime=True)
    run = xr.Dataset({"tas": ("time", 280.0 + np.arange(36))}, {"time": months})
    for at, span in enumerate((slice(12), slice(11, 24), slice(24, 36))):
        (run + 0.2 * (run["tas"] == 291) * at).isel(time=span).to_netcdf(tmp_path / f"part{at}.nc")
    with pytest.raises(ReRouteError, match=r"part1 overlaps the end of part0, at 2031-12-01.*join='time'"):
        open_trajectories(tmp_path)
    xr.testing.assert_identical(open_trajectories(tmp_path, join="time"), run)
    run.to_netcdf(tmp_path / "whole.nc")
    with pytest.raises(ReRouteError, match="repeats"):
        open_trajectories(tmp_path, join="time")


def test_columns_picks_the_variables_that_files_share(tmp_path):
    run = xr.Dataset({"u": ("time", [1.0, 2])}, {"time": [0, 1]})
    run.to_netcdf(tmp_path / "a.nc")
    run.assign(v=run["u"]).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(ReRouteError, match="columns="):
        open_trajectories(tmp_path)
    assert open_trajectories(tmp_path, columns="u")["u"].values.tolist() == [[1, 2], [1, 2]]


def test_fields_are_resampled_as_xarray_interpolates_them(tmp_path):
    random = np.random.default_rng(0)
    run = xr.Dataset({"u": (("time", "x"), random.random((6, 3)))}, {"time": [0, 0.1, 0.7, 1.2, 2.5, 3]})
    run.to_netcdf(tmp_path / "a.nc")
    data = pickle.loads(pickle.dumps(open_trajectories(tmp_path, resample=0.5)))
    xr.testing.assert_allclose(data, run.interp(time=np.arange(7) / 2))


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab(tmp_path, version):
    time, u = np.array([[0], [0.5], [1]]), np.arange(6.0).reshape(3, 2)
    if version == "5":
        scipy.io.savemat(tmp_path / "a.mat", {"t": time, "run": {"u": u, "by": "Kim"}, "D": 0.25})
    else:
        with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
            file["t"], file["run/u"], file["D"], file["by"] = time.T, u.T, [[0.25]], np.uint16([[75], [105]])
            file["by"].attrs["MATLAB_class"] = np.bytes_("char")
        with (tmp_path / "a.mat").open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    expected = xr.Dataset({"run_u": (("time", "x"), u), "D": 0.25}, {"time": [0, 0.5, 1]})
    xr.testing.assert_identical(open_trajectories(tmp_path, axes="time x"), expected)


FIELD = xr.Dataset(
    {"u": (("time", "x"), np.random.default_rng(0).random((64, 20_000)))}, {"time": np.arange(64)}
)


class Ranges(SimpleHTTPRequestHandler):
    """Serves byte ranges, as real servers do, and counts what it sends."""

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        part = content[int(first) : int(last or len(content)) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if "Range" in self.headers or ".zarr" in self.path:  # The others are dropped once they have answered.
            self.server.sent += len(part)
        self.server.keys.add(self.headers.get("X-Key"))
        try:
            self.wfile.write(part)
        except ConnectionError:
            return None

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    FIELD.to_netcdf(folder / "run.nc")
    for version in (2, 3):
        FIELD.to_zarr(
            folder / f"v{version}.zarr", zarr_format=version, encoding={"u": {"chunks": (1, 20_000)}}
        )
    with h5py.File(folder / "run.h5", "w") as file:
        file["u"], file["time"] = FIELD["u"].values, FIELD["time"].values
    (folder / "run.csv").write_text("time,u\n0,1\n1,2\n")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["run.nc", "run.h5", "v2.zarr", "v3.zarr"])
def test_a_url_is_read_a_window_at_a_time(server, name):
    server.sent, server.keys = 0, set()
    options = {"headers": {"X-Key": "open"}}
    with open_trajectories(f"{server.url}/{name}", axes="time x", storage_options=options) as data:
        xr.testing.assert_equal(data.isel(time=[30, 31]), FIELD.isel(time=[30, 31]))
        assert 0 < server.sent < FIELD.nbytes / 5
        xr.testing.assert_equal(pickle.loads(pickle.dumps(data)).isel(time=5), FIELD.isel(time=5))
    assert server.keys == {"open"}


def test_tables_at_urls_and_messages_without_tokens(server):
    server.sent, server.keys = 0, set()
    assert open_trajectories(f"{server.url}/run.csv?token=hidden")["u"].values.tolist() == [1, 2]
    with pytest.raises(ReRouteError, match=r"absent\.nc: no such file") as refusal:
        open_trajectories(f"{server.url}/absent.nc?token=hidden")
    assert "hidden" not in str(refusal.value)


def test_folders_and_globs_in_a_remote_store(folder, tmp_path):
    memory = fsspec.filesystem("memory")
    for at in (0, 1):
        FIELD.isel(time=slice(2 * at, 2 * at + 2), x=slice(3)).to_netcdf(tmp_path / "part.nc")
        memory.pipe(f"/archive/run/part{at}.nc", (tmp_path / "part.nc").read_bytes())
    memory.put(str(folder / "v3.zarr"), "/archive/store", recursive=True)
    for url in ("memory://archive/run", "memory://archive/run/part*.nc", Path("memory://archive/run")):
        xr.testing.assert_identical(open_trajectories(url), FIELD.isel(time=slice(4), x=slice(3)))
    xr.testing.assert_identical(open_dataset("memory://archive/store"), FIELD)
    memory.rm("/archive", recursive=True)

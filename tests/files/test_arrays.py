"""netCDF, zarr, HDF5 and bare arrays: one layout, and nothing loaded before it is asked for."""

import json
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from sci_reroute.data.files import open_trajectories
from sci_reroute.errors import ReRouteError

DIMS = ("trajectory", "time", "x")
RUNS = xr.Dataset(
    {
        "u": (DIMS, np.arange(72, dtype=np.float32).reshape(3, 6, 4), {"units": "K"}),
        "D": ("trajectory", [0.1, 0.2, 0.3]),
        "depth": ("x", [5.0, 6, 7, 8]),
    },
    {"trajectory": [0, 1, 2], "time": np.arange(6) / 2, "x": [0.0, 1, 2, 3]},
)


def write(folder, **files):
    for name, data in files.items():
        data.to_netcdf(folder / f"{name}.nc")
    return folder


def test_netcdf_with_other_names_and_order(tmp_path):
    other = RUNS.rename(trajectory="Case", time="Hours").transpose("Hours", "x", "Case")
    write(tmp_path, runs=other.isel(Hours=[3, 0, 5, 1, 2, 4]))
    data = open_trajectories(tmp_path / "runs.nc", trajectory="case", time="HOURS")
    xr.testing.assert_identical(data, RUNS)


def test_conventional_names_need_no_keywords(tmp_path):
    write(tmp_path, runs=RUNS.rename(trajectory="sample").rename_dims(time="record"))
    xr.testing.assert_identical(open_trajectories(tmp_path), RUNS)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    RUNS.to_zarr(tmp_path / "store", zarr_format=version)
    xr.testing.assert_identical(open_trajectories(tmp_path / "store"), RUNS)


SPLITS = {
    "in time": {"b": RUNS.isel(time=slice(2)), "a": RUNS.isel(time=slice(2, 6))},
    "by run": {"a": RUNS.isel(trajectory=[0]), "b": RUNS.isel(trajectory=[1, 2])},
    "by variable": {"a": RUNS[["u"]], "b": RUNS[["D", "depth"]]},
    "by run and time": {
        f"run{run}_{start}": RUNS.isel(trajectory=[run], time=slice(start, start + 3))
        for run in range(3)
        for start in (0, 3)
    },
    "by snapshot": {f"u{at}": RUNS[["u"]].isel(time=at) for at in range(6)},
}


@pytest.mark.parametrize("files", SPLITS.values(), ids=SPLITS)
def test_folder(tmp_path, files):
    data = open_trajectories(write(tmp_path, **files))
    xr.testing.assert_identical(data, RUNS[["u"]] if len(data) == 1 else RUNS)
    assert len(data) == len({name for part in files.values() for name in part})


def test_a_file_for_each_run_of_its_own_length(tmp_path):
    files = {f"run{at * 5}": RUNS.isel(trajectory=at, time=slice(6 - at), drop=True) for at in range(3)}
    data = open_trajectories(write(tmp_path, **files) / "run*.nc")
    expected = RUNS.assign(u=RUNS["u"].where(2 * RUNS["time"] < 6 - RUNS["trajectory"]))
    xr.testing.assert_identical(data, expected.assign_coords(trajectory=list(files)))


def test_files_with_other_controls_are_not_joined_in_time(tmp_path):
    first, second = (RUNS.isel(trajectory=at, time=slice(3 * at, 3 * at + 3), drop=True) for at in (0, 1))
    data = open_trajectories(write(tmp_path, a=first, b=second))
    assert data["D"].values.tolist() == [0.1, 0.2]
    assert data["recorded_time"].values.tolist() == [[0, 0.5, 1], [1.5, 2, 2.5]]
    assert open_trajectories(tmp_path, join="time")["D"].values.tolist() == [0.1] * 3 + [0.2] * 3


def test_cftime_across_files_with_a_gap(tmp_path):
    dated = RUNS.assign_coords(
        time=xr.date_range("2000-02-27", periods=6, calendar="360_day", use_cftime=True)
    )
    data = open_trajectories(write(tmp_path, a=dated.isel(time=[0, 1, 2]), b=dated.isel(time=[4, 5])))
    xr.testing.assert_identical(data, dated.assign(u=dated["u"].where(dated["time"].dt.day != 30)))


def test_each_trajectory_with_its_own_clock(tmp_path):
    clocks = [[0, 1, 2, 3, 4, 5], [10, 11, 13, 14, 15, np.nan], [20, 21, *[np.nan] * 4]]
    write(tmp_path, runs=RUNS.drop_vars("time").rename(time="n").assign(clock=(("trajectory", "n"), clocks)))
    data = open_trajectories(tmp_path, time="clock")
    np.testing.assert_array_equal(data["u"][1, :, 0], [24, 28, np.nan, 32, 36, 40])
    np.testing.assert_array_equal(data["recorded_time"][2], clocks[2])
    assert data["D"].values.tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("message", "other"),
    [
        (r"'u \[degC\].* only in b", RUNS.assign(u=RUNS["u"].assign_attrs(units="degC"))),
        ("other values of 'x' in a and b", RUNS.isel(x=slice(None, None, -1))),
        ("'v' only in b", RUNS.assign(v=RUNS["u"])),
        ("same kind of time", RUNS.assign_coords(time=xr.date_range("2000", periods=6))),
        ("must share their trajectories, times", RUNS[["u"]].rename(u="v").isel(time=slice(3))),
    ],
)
def test_files_that_do_not_belong_together(tmp_path, message, other):
    with pytest.raises(ReRouteError, match=message):
        open_trajectories(write(tmp_path, a=RUNS, b=other))


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    parts = {
        "a": RUNS.isel(trajectory=[0, 1], time=[0, 1, 2, 3, 5]),
        "b": RUNS.isel(trajectory=[2], time=[1, 0]),
    }
    folder = write(
        tmp_path_factory.mktemp("mosaic"), **{name: part.transpose() for name, part in parts.items()}
    )
    expected = xr.concat([part["u"].reindex_like(RUNS["time"]) for part in parts.values()], "trajectory")
    return pickle.loads(pickle.dumps(open_trajectories(folder)))["u"].transpose(*DIMS, ...), expected


def indexers(size):
    index = st.integers(-size, size - 1)
    return (
        index
        | st.slices(size).filter(lambda part: range(size)[part])
        | st.lists(index, min_size=1, max_size=4)
    )


@settings(max_examples=60)
@given(trajectory=indexers(3), time=indexers(6), x=indexers(4))
def test_any_window_of_joined_files(mosaic, trajectory, time, x):
    data, expected = mosaic
    window = {"trajectory": trajectory, "time": time, "x": x}
    xr.testing.assert_equal(data.isel(window), expected.isel(window))


@pytest.mark.parametrize("suffix", ["nc", "h5"])
def test_joined_files_stay_on_disk(tmp_path, suffix):
    field = np.ones((40, 25_000), np.float32)
    for name in "ab":
        if suffix == "nc":
            xr.Dataset({"u": (("time", "x"), field)}).to_netcdf(tmp_path / f"{name}.nc")
        else:
            with h5py.File(tmp_path / f"{name}.h5", "w") as file:
                file["u"] = field
    open_trajectories(tmp_path, axes="time x").close()  # Imports are not the data's memory.
    tracemalloc.start()
    with open_trajectories(tmp_path, axes="time x") as data:
        assert data["u"].isel(trajectory=[1], time=slice(3, 5)).values.sum() == 50_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < field.nbytes / 2


def save_arrays(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".pt":
        torch.save({name: torch.tensor(values) for name, values in arrays.items()}, path)
    else:
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file[f"results/{name}"] = values
    return path


@pytest.mark.parametrize("suffix", [".npz", ".pt", ".h5"])
def test_bare_arrays(tmp_path, suffix):
    arrays = {name: RUNS[name].values for name in ("u", "D", "depth", "x")} | {"t": RUNS["time"].values}
    path = save_arrays(tmp_path / f"runs{suffix}", arrays | {"D": arrays["D"][:, None]})
    with pytest.raises(ReRouteError, match=r"'u' \(3, 6, 4\).*axes="):
        open_trajectories(path)
    xr.testing.assert_equal(open_trajectories(path, axes=DIMS), RUNS)


def test_axes_that_sizes_do_not_settle(tmp_path):
    path = save_arrays(tmp_path / "a.npz", {"u": np.ones((4, 4)), "D": np.ones(4), "log": np.ones(9)})
    with pytest.raises(ReRouteError, match=r"'D' \(4,\) could have the axes"):
        open_trajectories(path, axes="trajectory time")
    with pytest.raises(ReRouteError, match=r"'log' \(9,\) does not fit"):
        open_trajectories(path, axes={"u": "trajectory time", "D": "trajectory"})
    data = open_trajectories(path, axes={"u": "time trajectory", "D": "trajectory", "log": None})
    assert {name: data[name].dims for name in data} == {"u": DIMS[:2], "D": DIMS[:1]}


def test_hdf5_with_a_group_for_each_run(tmp_path):
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        for at in range(3):
            file[f"{at:04}/u"] = RUNS["u"].values[at]
            file[f"{at:04}/grid/t"] = RUNS["time"].values
            file[f"{at:04}"].attrs["D"] = RUNS["D"].values[at]
    data = open_trajectories(tmp_path / "runs.h5", axes=("time", "x"))
    xr.testing.assert_equal(
        data, RUNS[["u", "D"]].drop_vars("x").assign_coords(trajectory=["0000", "0001", "0002"])
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.filterwarnings("ignore:The Pickle codec is deprecated")
@pytest.mark.parametrize("name", ["a.npz", "a.pt", "a.zarr"])
def test_opening_runs_no_code(tmp_path, name):
    path, trap = tmp_path / name, Trap(tmp_path / "sprung")
    if name == "a.npz":
        np.savez(path, u=np.array([trap]))
    elif name == "a.pt":
        torch.save({"u": trap}, path)
    else:
        RUNS.to_zarr(path, zarr_format=2, consolidated=False)
        settings = json.loads((path / "time/.zarray").read_text())
        settings |= {"dtype": "|O", "fill_value": "", "filters": [{"id": "vlen-utf8"}]}
        (path / "time/.zarray").write_text(json.dumps(settings | {"compressor": {"id": "pickle"}}))
        (path / "time/0").write_bytes(pickle.dumps(trap))
    with pytest.raises(ReRouteError, match="can run code"):
        open_trajectories(path)
    assert not trap.path.exists()


@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.npz", "a.pt", "a.parquet", "a.xlsx", "a.csv", "a.grib"])
def test_damaged_and_absent_files_are_named(tmp_path, name):
    with pytest.raises(ReRouteError, match=f"{name}: no such file"):
        open_trajectories(tmp_path / name)
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff" * 9)
    with pytest.raises(ReRouteError, match=f"{name}: "):
        open_trajectories(tmp_path / name)


@pytest.fixture
def layouts(shared_data):
    return shared_data / "pde_layouts"


def test_the_well(tmp_path, layouts):
    for name, control in (("first", 0.25), ("second", 0.5)):
        (tmp_path / f"{name}.hdf5").write_bytes((layouts / "the_well_dummy.hdf5").read_bytes())
        with h5py.File(tmp_path / f"{name}.hdf5", "r+") as file:
            file["scalars/a"][()] = control
            file["t2_fields/stress"] = np.ones((2, 10, 32, 1, 2, 2))
            file["t2_fields/stress"].attrs["dim_varying"] = [True, False]
            field = file["t1_fields/field"][()]
    data = open_trajectories(tmp_path)
    assert data["field"].dims == ("trajectory", "time", "x", "y", "component")
    assert data["stress"].dims == ("trajectory", "time", "x", "component", "component_2")
    assert data["constant_field"].dims == ("trajectory", "x", "y")
    assert data["a"].values.tolist() == [0.25, 0.25, 0.5, 0.5]
    assert data["b"].item() == 0.75
    np.testing.assert_array_equal(data["field"].sel(component="y")[3], field[1, ..., 1])


def test_neuraloperator_and_py_pde_files(layouts):
    burgers = open_trajectories(layouts / "burgers_test_16.pt", axes=("trajectory", "time", "position"))
    assert burgers["x"].dims == ("trajectory", "position")
    assert burgers["y"].shape == (400, 17, 16)
    assert burgers["visc"].dims == ()
    with pytest.raises(ReRouteError, match="'x' is already the name of an array"):
        open_trajectories(layouts / "burgers_test_16.pt", axes=DIMS)
    darcy = open_trajectories(layouts / "darcy_test_16.pt", axes="trajectory row column")
    assert dict(darcy.sizes) == {"trajectory": 50, "row": 16, "column": 16}
    # py-pde saved this run at 0.1, 0.7 and 2.9.
    with pytest.raises(ReRouteError, match=r"uneven steps.*between 0.7 and 2.9"):
        open_trajectories(layouts / "storage_2.hdf5", axes="time r z")
    assert open_trajectories(layouts / "storage_2.hdf5", axes="trajectory r z")["data"].shape == (3, 2, 2)

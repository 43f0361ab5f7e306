"""Results on disk equal those in memory, however they are thinned or chunked."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from toys import linear_emulator, relaxation, relaxation_data

import sci_reroute as rr
from sci_reroute.data import intervention

DATA = relaxation_data(trajectories=3, steps=10).assign_coords(site=("trajectory", ["p", "q", "r"]))
SWEEP = {"a": xr.DataArray([0.0, 2.0], dims="level")}
FORMATS = ["run.zarr", "run.nc"]


@given(st.integers(1, 12), st.integers(1, 12))
def test_thinning_matches_xarray_at_any_chunk_size(chunk, n):
    def run(**options):
        return rr.what_if(linear_emulator(), DATA, SWEEP, **options).counterfactual["x"]

    full = run()
    xr.testing.assert_identical(run(chunk=chunk, every=n), full[..., ::n])
    np.testing.assert_allclose(
        run(chunk=chunk, mean=n), full[..., 1:].coarsen(time=n, boundary="pad").mean(), atol=1e-6
    )
    np.testing.assert_allclose(run(chunk=chunk, mean="all")[..., 0], full[..., 1:].mean("time"), atol=1e-6)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("thinning", [{}, {"every": 4, "variables": ["y"]}, {"mean": "month"}])
def test_files_hold_what_memory_does(tmp_path, name, thinning):
    data = DATA.assign_coords(
        time=xr.date_range("2000-02-25", periods=11, calendar="noleap", use_cftime=True)
    )
    options = {"do": SWEEP, "members": 2, "chunk": 3, **thinning}
    expected = rr.what_if(relaxation(torch.randn_like), data, **options)
    answer = rr.what_if(relaxation(torch.randn_like), data, out=tmp_path / name, **options)
    for arm in ("factual", "counterfactual", "effect"):
        xr.testing.assert_identical(getattr(answer, arm).compute(), getattr(expected, arm))


@pytest.mark.parametrize("name", FORMATS)
def test_a_static_answer_can_be_written(tmp_path, name):
    model, data = linear_emulator(inputs=["a", "b"], outputs=["z"]), DATA[["a", "b"]]
    answer = rr.what_if(model, data, SWEEP, out=tmp_path / name)
    xr.testing.assert_identical(answer.effect.compute(), rr.what_if(model, data, SWEEP).effect)


def test_observers_see_every_step_of_both_arms():
    seen = []
    rr.what_if(relaxation(), DATA, SWEEP, mean="all", variables=["y"], chunk=4, observers=[seen.append])
    whole = xr.concat([arms["counterfactual"] for arms in seen], "time")
    xr.testing.assert_identical(whole, rr.what_if(relaxation(), DATA, SWEEP).counterfactual)


@pytest.mark.parametrize("name", FORMATS)
def test_a_blow_up_is_named_and_what_came_before_is_kept(tmp_path, name):
    emulator = rr.Emulator(lambda fields: {"x": fields["x"] * fields["a"]}, ["x", "a"], ["x"])
    data = xr.Dataset(
        {"x": ("trajectory", np.float32([0, 1])), "a": 1.0}, coords={"trajectory": ["calm", "wild"]}
    )
    do = {"a": xr.DataArray([2.0, 1e5], dims="rate")}
    with pytest.raises(rr.BlowUp, match=r"step 8 .*'x' is not finite in trajectory wild .* rate=100000"):
        rr.what_if(emulator, data, do, steps=20, chunk=5, out=tmp_path / name)
    kept = rr.open_answer(tmp_path / name).counterfactual["x"]
    np.testing.assert_allclose(kept[1, 1], 1e5 ** np.arange(8), rtol=1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_earlier_results_are_replaced_only_on_request_and_other_files_never(tmp_path, name):
    path = tmp_path / name
    rr.what_if(relaxation(), DATA, {"a": 1.0}, steps=2, out=path)
    with pytest.raises(rr.ReRouteError, match="already exists"):
        rr.what_if(relaxation(), DATA, {"a": 1.0}, steps=3, out=path)
    with pytest.raises(rr.ReRouteError, match="finite"):
        rr.what_if(relaxation(), DATA, {"a": np.nan}, out=path, overwrite=True)
    assert rr.open_answer(path).effect.sizes["time"] == 3
    assert (
        rr.what_if(relaxation(), DATA, {"a": 1.0}, steps=3, out=path, overwrite=True).effect.sizes["time"]
        == 4
    )

    DATA.to_netcdf(tmp_path / "data.nc")
    with pytest.raises(rr.ReRouteError, match="results of what_if"):
        rr.what_if(relaxation(), DATA, out=tmp_path / "data.nc", overwrite=True)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "data.nc"), DATA)


@pytest.mark.parametrize("name", ["a/b", "=heat", "../up"])
def test_a_name_that_a_file_cannot_hold_is_refused_before_writing(tmp_path, name):
    with pytest.raises(rr.ReRouteError, match="netCDF and zarr can hold"):
        rr.what_if(linear_emulator(outputs=["x", name]), DATA, out=tmp_path / "run.zarr")
    assert not list(tmp_path.iterdir())


def test_a_function_of_a_large_driver_is_computed_in_pieces(monkeypatch):
    data, do = DATA.assign(a=DATA.a + DATA.time), {"a": lambda a: a - a.mean("time")}
    expected = rr.what_if(relaxation(), data, do).effect
    monkeypatch.setattr(intervention, "LAZY_ABOVE_BYTES", 0)
    monkeypatch.setattr(intervention, "BYTES_PER_PIECE", 100)
    xr.testing.assert_allclose(rr.what_if(relaxation(), data, do, chunk=3).effect, expected)


def test_a_state_far_beyond_its_training_data_has_blown_up_while_still_finite():
    emulator = rr.Emulator(lambda fields: {"x": fields["x"] * fields["a"]}, ["x", "a"], ["x"])
    data = xr.Dataset({"x": (("trajectory", "time"), np.full((2, 3), 2.0)), "a": 1.0})
    rr.finetune(emulator, data)
    assert rr.what_if(emulator, data, {"a": -9.0}, steps=6).counterfactual["x"].max() == 2 * 9**6
    with pytest.raises(rr.BlowUp, match=r"step 7 .*'x' ran away to 9.57e\+06 in trajectory 0"):
        rr.what_if(emulator, data, {"a": -9.0}, steps=20)

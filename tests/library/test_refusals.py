"""Each mistake raises a ReRouteError that names it, before any rollout and with nothing written."""

import numpy as np
import pytest
import torch
import xarray as xr
from toys import linear_emulator, relaxation, relaxation_data

import sci_reroute as rr

DATA = relaxation_data(trajectories=4, steps=6)
FIELD = DATA.assign(x=DATA.x * xr.DataArray([1.0, 2.0, 3.0], coords={"lat": [-30.0, 0.0, 30.0]})).drop_vars(
    "y"
)
VARYING = DATA.assign(a=DATA.a + DATA.time)


def rerouted(pathway, reference=0.5, **options):
    return rr.ReRouted(linear_emulator(), {"a": reference}, pathway, **options)


def stepping(step):
    return rr.Emulator(step, ["x", "a", "b"], ["x"])


def scenario(times):
    return xr.DataArray(np.ones(len(times)), coords={"time": times})


MODEL_OR_DATA = {
    "missing variable": (linear_emulator(), DATA.rename(a="A"), "needs the variable 'a'.*Did you mean 'A'"),
    "text variable": (linear_emulator(), DATA.assign(a="high"), "'a' to hold real numbers"),
    "not a Dataset": (linear_emulator(), DATA.to_dataframe(), "found DataFrame"),
    "not an Emulator": (torch.nn.Linear(3, 1), DATA, "found Linear"),
    "NaN driver": (
        linear_emulator(),
        DATA.assign(a=DATA.a.where(DATA.a > 0)),
        "'a', found NaN.* trajectory 0",
    ),
    "inf state": (
        linear_emulator(),
        DATA.assign(x=DATA.x / (DATA.a < 1)),
        "'x', found .*inf at trajectory 3",
    ),
    "gap in time": (linear_emulator(), DATA.drop_isel(time=3), "gap"),
    "wrong grid": (linear_emulator(), FIELD.isel(lat=[0, 1]), r"'x': \(2, 2\).*'lat'"),
    "wrong output shape": (
        stepping(lambda fields: {"x": fields["x"][:, None]}),
        DATA,
        r"\(2,\).*found \(2, 1\)",
    ),
    "missing output": (stepping(lambda fields: {"z": fields["x"]}), DATA, r"return 'x', found \['z'\]"),
    "changes its input": (stepping(lambda fields: {"x": fields["x"].add_(1)}), DATA, "'x' changed in place"),
    "pathway not zero": (
        rerouted(lambda fields, _: {"x": 1e-3 * fields["a"]}),
        DATA,
        "zero at the reference",
    ),
    "pathway to unknown": (rerouted(rr.Linear("a", {"z": 1})), DATA, "changes 'z'"),
    "pathway to a driver": (rerouted(rr.Linear("a", {"b": 1})), DATA, "changes 'b'"),
    "pathway from unknown": (rerouted(lambda fields, _: {"x": fields["z"]}), DATA, "asked for 'z'"),
    "pathway's shape": (rerouted(rr.Linear("a", {"x": [[1.0]]})), DATA, "increment to 'x' to have the shape"),
    "reference's shape": (rerouted(rr.Linear("a", {"x": 1}), [1, 2]), DATA, r"reference of 'a'.*\(2,\)"),
    "log of zero": (rerouted(rr.LogRatio("a", {"x": 1})), DATA, "'a' above zero, found 0"),
    "off the table": (rerouted(rr.Table("a", [0, 0.7], {"x": [0, 1]})), DATA, "0 to 0.7, found .* to 1"),
}


@pytest.mark.parametrize(("model", "data", "message"), MODEL_OR_DATA.values(), ids=MODEL_OR_DATA)
def test_what_if_and_finetune_refuse(tmp_path, model, data, message):
    with pytest.raises(rr.ReRouteError, match=message):
        rr.what_if(model, data, {"a": 0.6}, out=tmp_path / "run.zarr")
    with pytest.raises(rr.ReRouteError, match=message):
        rr.finetune(model, data, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


QUERIES = {
    "unknown driver": (DATA, {"do": {"c": 1}}, r"'c', which is not an input.*\['a', 'b'\]"),
    "state": (DATA, {"do": {"x": 1}}, "'x', which is an output"),
    "NaN": (DATA, {"do": {"a": np.nan}}, "finite values of 'a' in do"),
    "bare list": (DATA, {"do": {"a": [1, 2]}}, "sweep or a scenario"),
    "wrong length": (
        DATA,
        {"do": {"a": xr.DataArray([1, 2], dims="trajectory")}},
        "4 values of 'a'.*found 2",
    ),
    "other grid": (FIELD, {"do": {"a": FIELD.lat.assign_coords(lat=[0, 1, 2])}}, "'lat' labels of 'a'"),
    "short scenario": (DATA, {"do": {"a": scenario([0, 0.5, 1])}}, "no value at 1.5"),
    "short bare scenario": (DATA, {"do": {"a": xr.DataArray([1, 2], dims="time")}}, "no value at 1"),
    "coarse scenario": (DATA, {"do": {"a": scenario(np.arange(9))}}, "no value at 0.5"),
    "dated scenario": (
        DATA,
        {"do": {"a": scenario(xr.date_range("2000", periods=9))}},
        "numbers, found dates",
    ),
    "short forcing": (VARYING, {"steps": 8}, "need 'a' at 8 times, but the data end after 7"),
    "no steps": (DATA.isel(time=0), {}, "steps= must say"),
    "late start": (DATA, {"do": {"a": 1}, "start": 6}, "from 0 to 5"),
    "fractional steps": (DATA, {"steps": 2.5}, "steps to be a whole number"),
    "too many steps": (DATA, {"steps": 10**12}, "100,000,000"),
    "too wide": (DATA, {"do": {name: xr.DataArray(np.ones(2000), dims=name) for name in "ab"}}, "4,000,000"),
    "unknown output": (DATA, {"variables": ["z"]}, r"found \['z'\]"),
    "months without dates": (DATA, {"mean": "month"}, "needs times that are dates"),
}


@pytest.mark.parametrize(("data", "options", "message"), QUERIES.values(), ids=QUERIES)
def test_a_bad_query_is_refused_before_the_emulator_runs(tmp_path, data, options, message):
    model = relaxation()
    model.module.register_forward_pre_hook(lambda *_: pytest.fail("the emulator ran"))
    with pytest.raises(rr.ReRouteError, match=message):
        rr.what_if(model, data, out=tmp_path / "run.nc", **options)
    assert not list(tmp_path.iterdir())


def test_results_too_large_for_memory_are_refused():
    with pytest.raises(rr.ReRouteError, match="out="):
        rr.what_if(relaxation(torch.randn_like), DATA, {"a": 1.0}, steps=10**6, members=1000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign_coords(lat=data.lat + 5), "trained with the 'lat' labels"),
        (lambda data: data.isel(time=slice(None, None, 2)), "steps of 0.5, found steps of 1"),
        (lambda data: data.assign(x=data.x.assign_attrs(units="degC")), "'K', found 'degC'"),
    ],
)
def test_data_unlike_the_training_data_are_refused(change, message):
    model = rr.Emulator.from_channels(torch.nn.Conv1d(3, 1, 1), ["x", "a", "b"], ["x"])
    data = FIELD.assign(x=FIELD.x.assign_attrs(units="K"))
    rr.finetune(model, data, updates=1)
    with pytest.raises(rr.ReRouteError, match=message):
        rr.what_if(model, change(data), {"a": 1.0})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rr.ReRouted(relaxation(), {"x": 0}, print), "'x', which is an output"),
        (lambda: rr.ReRouted(relaxation(), {"a": np.inf}, print), "reference of 'a' to be finite"),
        (lambda: rr.ReRouted(relaxation(), {"a": 0}, rr.Linear("b", {"x": 1})), r"found one for \['b'\]"),
        (lambda: rr.ReRouted(relaxation(), {"a": 0}, print, entry="middle"), "found 'middle'"),
        (lambda: linear_emulator(mean={"typo": 1}), "typo"),
        (lambda: linear_emulator(inputs=["x", "x"]), "distinct"),
        (lambda: rr.Table("a", [0, 1], {"x": [0, 1, 2]}), "2 rows"),
        (lambda: rr.finetune(linear_emulator(), DATA, horizon=7), "need 8 times, found 7"),
        (lambda: rr.finetune(linear_emulator(), DATA, lr=-1), "lr to be a positive"),
        (lambda: rr.evaluate(linear_emulator(), DATA, steps=7), "needs 8 times, found 7"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(rr.ReRouteError, match=message):
        build()

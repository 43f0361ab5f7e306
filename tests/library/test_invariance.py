"""An answer does not change with offsets, units, the order of labels, batching or padding."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import KEEP, relax, relaxation, relaxation_data

import sci_reroute as rr

BOTH = ("trajectory", "time")
DATA = relaxation_data(trajectories=5, steps=12)
WEIGHTS = torch.tensor([[KEEP - 1, 1.0, 2.0]])


class Own(nn.Module):
    """x' = 0.9 x + a + 2 b about an offset, with float32 weights and no normalisation by ReRoute."""

    def __init__(self, offset, cast):
        super().__init__()
        self.linear, self.offset, self.cast = nn.Linear(3, 1, bias=False), offset, cast
        self.linear.weight.data[:] = WEIGHTS

    def forward(self, fields):
        given = torch.stack([fields["x"] - self.offset, fields["a"], fields["b"]], 1)
        return {"x": fields["x"] + self.linear(self.cast(given))[:, 0]}


def channels(offset):
    net = nn.Linear(3, 1, bias=False)
    net.weight.data[:] = WEIGHTS
    return rr.Emulator.from_channels(net, ["x", "a", "b"], ["x"], {"x": offset}, residual=True)


OFFSET_EMULATORS = {
    "channels": channels,
    "own module": lambda offset: rr.Emulator(Own(offset, lambda x: x), ["x", "a", "b"], ["x"]),
    "own module that casts": lambda offset: rr.Emulator(
        Own(offset, torch.Tensor.float), ["x", "a", "b"], ["x"]
    ),
}


@pytest.mark.parametrize("emulator", OFFSET_EMULATORS.values(), ids=OFFSET_EMULATORS)
@given(offset=st.sampled_from([101325.0, -3e6, 1.7e9]))
def test_an_offset_in_the_state_rounds_no_effect_away(emulator, offset):
    model = rr.ReRouted(emulator(offset), {"a": 0.0}, rr.Linear("a", {"x": 1.0}))
    effect = rr.what_if(model, DATA.assign(x=DATA.x + offset), {"a": lambda a: a + 5e-4}).effect["x"]
    np.testing.assert_allclose(effect[:, -1], relax([0.0], 5e-4, 0, 12)[0, -1], rtol=0.01)


def test_float32_data_with_an_offset_keep_a_small_effect():
    data = DATA.assign(x=DATA.x + 101325).astype(np.float32)
    effect = rr.what_if(channels(101325.0), data, {"a": lambda a: a + 5e-4}).effect["x"]
    np.testing.assert_allclose(effect[:, -1], relax([0.0], 5e-4, 0, 12)[0, -1], rtol=0.01)


def test_a_driver_far_from_zero_trains_to_the_same_answer():
    def effect(offset):
        data = relaxation_data(30, 20, scatter=0.3).drop_vars("y")
        data["a"] = 100 * data.a + offset
        emulator = rr.new_emulator(data, ["x", "a", "b"], ["x"])
        model = rr.ReRouted(emulator, {"a": offset}, rr.Linear("a", {"x": 0.01}))
        rr.finetune(model, data, updates=150)
        return rr.what_if(model, data, {"a": lambda a: a + 30}).effect["x"][:, -1].mean().item()

    assert effect(1.7e9) == pytest.approx(effect(0.0), rel=0.01)


def recorded(data, emulator=None):
    """A model that knows the layout of `data`."""
    model = emulator or relaxation()
    rr.finetune(model, data, updates=0)
    return model


def timed(step, units, data=DATA):
    return data.assign_coords(
        time=("time", step * np.arange(data.sizes["time"]), {"units": units} if units else {})
    )


IN_SECONDS = recorded(timed(1, "s").assign(a=DATA.a.assign_attrs(units="mg")))


@pytest.mark.parametrize(
    ("step", "units"), [(1000, "ms"), (1 / 60, "min"), (1, None), (np.timedelta64(1, "s"), None)]
)
def test_the_same_step_in_another_unit_gives_the_same_answer(step, units):
    found = rr.what_if(IN_SECONDS, timed(step, units), {"a": 2.0}).counterfactual["x"]
    np.testing.assert_allclose(found, relax(DATA.x[:, 0], 2, DATA.b, 12))


@pytest.mark.parametrize(
    "data", [timed(1, "h"), timed(1.1, "s"), DATA.assign_coords(time=xr.date_range("2020", periods=13))]
)
def test_another_step_is_refused(data):
    with pytest.raises(rr.ReRouteError, match="trained on time steps of"):
        rr.what_if(IN_SECONDS, data, {"a": 2.0})


def test_dates_against_steps_with_no_unit_are_refused():
    with pytest.raises(rr.ReRouteError, match="with no unit"):
        rr.what_if(recorded(timed(1, None)), DATA.assign_coords(time=xr.date_range("2020", periods=13)))


def test_the_step_of_a_scenario_is_checked_where_the_data_have_none():
    scenario = xr.DataArray(np.ones(13), coords={"time": 2.0 * np.arange(13)})
    with pytest.raises(rr.ReRouteError, match="steps of 1 s, found steps of 2 s"):
        rr.what_if(IN_SECONDS, timed(1, "s").isel(time=[0]), {"a": scenario}, steps=5)


@given(st.sampled_from([("s", 1), ("ms", 1000), ("h", 1 / 3600)]), st.sampled_from([("mg", 1), ("g", 1e-3)]))
def test_a_scenario_may_be_in_any_units_although_the_data_have_none(clock, mass):
    times = ("time", clock[1] * np.arange(13.0), {"units": clock[0]})
    scenario = xr.DataArray(mass[1] * (np.arange(13) >= 5), coords={"time": times}, attrs={"units": mass[0]})
    effect = rr.what_if(IN_SECONDS, timed(1, None).assign(a=0 * DATA.a), {"a": scenario}).effect["x"]
    np.testing.assert_allclose(effect[0], [0] * 5 + list(relax([0.0], 1, 0, 7)[0]), atol=1e-9)


def test_a_whole_start_is_a_time_where_it_can_be_nothing_else():
    def first_effect(times, start):
        effect = rr.what_if(relaxation(), DATA.assign_coords(time=times), {"a": 2.0}, start=start).effect
        return int((effect["x"][0] != 0).argmax("time")) - 1

    assert first_effect(2000 + np.arange(13), 2005) == first_effect(2000 + np.arange(13), 5) == 5
    assert first_effect(5 * np.arange(13), 10.0) == 2
    with pytest.raises(rr.ReRouteError, match=r"10\.0 or 50\.0"):
        first_effect(5 * np.arange(13), 10)


def test_a_scenario_follows_the_clock_of_runs_that_start_at_other_times():
    starts = np.array([100, 103, 106, 100, 101])
    data = timed(1, None).assign(a=0 * DATA.a, recorded_time=(BOTH, starts[:, None] + np.arange(13)))

    def first_effects(dim, times, switch):
        effect = rr.what_if(
            relaxation(), data, {"a": xr.DataArray(1.0 * (times >= switch), {dim: times})}
        ).effect
        return ((effect["x"] != 0).argmax("time") - 1).values.tolist()

    assert first_effects("time", np.arange(100, 120), 108) == (108 - starts).tolist()
    assert first_effects("recorded_time", np.arange(120), 108) == (108 - starts).tolist()
    assert first_effects("time_since_start", np.arange(120), 4) == [4] * 5
    with pytest.raises(rr.ReRouteError, match="time_since_start"):
        first_effects("time", np.arange(120), 108)


def placed(dim, labels):
    """Each place keeps its own share of the state, so the order of places matters."""
    keep = torch.linspace(0.3, 0.9, len(labels), dtype=torch.float64)
    emulator = rr.Emulator(lambda f: {"x": keep * f["x"] + f["a"]}, ["x", "a"], ["x"])
    x = np.random.default_rng(0).random((3, 6, len(labels)))
    data = xr.Dataset({"x": ((*BOTH, dim), x), "a": ("trajectory", [0.0, 1, 2])}, {dim: labels})
    return recorded(data, emulator), data


ORGANS, GLOBE = placed("organ", ["gut", "blood", "liver", "skin"]), placed("lon", [0.0, 90, 180, 270])


@given(st.permutations(range(4)))
def test_the_order_of_labels_changes_no_answer(order):
    model, data = ORGANS
    dose = xr.DataArray([1.0, 2, 3, 4], dims="organ")
    expected = rr.what_if(model, data, {"a": dose}).effect.isel(organ=order)
    for asked in (dose.isel(organ=order), dose.assign_coords(organ=data.organ)):
        xr.testing.assert_allclose(rr.what_if(model, data.isel(organ=order), {"a": asked}).effect, expected)
    xr.testing.assert_allclose(rr.evaluate(model, data.isel(organ=order)), rr.evaluate(model, data))


def test_longitudes_match_round_the_circle():
    def shifted(data):
        return data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")

    model, data = GLOBE
    expected = shifted(rr.what_if(model, data, {"a": 5.0}).effect)
    xr.testing.assert_allclose(rr.what_if(model, shifted(data), {"a": 5.0}).effect, expected)


def test_other_places_are_refused():
    model, data = ORGANS
    with pytest.raises(rr.ReRouteError, match="'organ' labels"):
        rr.what_if(model, data.assign_coords(organ=["gut", "blood", "liver", "bone"]))


@pytest.mark.parametrize("steady", [True, False], ids=["steady drivers", "drivers that end"])
@given(
    ends=st.lists(st.integers(1, 12), min_size=4, max_size=4),
    mean=st.sampled_from(["all", 5]),
    chunk=st.integers(1, 13),
)
def test_each_run_is_averaged_over_its_own_steps(steady, ends, mean, chunk):
    ends = [*ends, 12]
    inside = xr.DataArray(np.arange(13) <= np.array(ends)[:, None], dims=BOTH)
    data = DATA.assign(x=DATA.x.where(inside))
    if not steady:  # A driver's value at a run's last time takes one more step.
        data["a"] = DATA.a.where(inside.shift(time=-1, fill_value=False))
    found = rr.what_if(relaxation(), data, {"b": 3.0}, mean=mean, chunk=chunk).effect["x"]
    for run, end in enumerate(ends):
        alone = rr.what_if(relaxation(), DATA.isel(trajectory=[run]), {"b": 3.0}, end, mean=mean).effect["x"][
            0
        ]
        np.testing.assert_allclose(found[run, : len(alone)], alone)
        assert found[run, len(alone) :].isnull().all()


@given(st.integers(1, 11), st.integers(1, 12), st.permutations(range(5)))
def test_batching_and_the_order_of_runs_change_no_answer(batch_size, chunk, order):
    model = rr.ReRouted(
        relaxation(torch.randn_like), {"a": 0.0}, rr.Formula({"x": "smooth(x * (a - a_ref), 2) / 9"})
    )
    expected = rr.what_if(model, DATA, {"a": 0.3}).counterfactual.isel(trajectory=order)
    found = rr.what_if(model, DATA.isel(trajectory=order), {"a": 0.3}, batch_size=batch_size, chunk=chunk)
    xr.testing.assert_allclose(found.counterfactual, expected)


def test_cells_count_by_their_area():
    class Level(nn.Module):
        def __init__(self):
            super().__init__()
            self.level = nn.Parameter(torch.zeros(()))

        def forward(self, fields):
            return {"y": self.level.expand(len(fields["s"]), 18)}

    lat = xr.DataArray(np.linspace(-85, 85, 18), dims="y_axis", attrs={"units": "degrees_north"})
    polar = (abs(lat) > 60).astype("f4").expand_dims(trajectory=4)
    data = xr.Dataset({"s": ("trajectory", np.zeros(4, "f4")), "y": polar}, {"y_axis": lat})
    for weights, expected in ((None, polar.weighted(np.cos(np.deg2rad(lat))).mean()), (1, polar.mean())):
        model = rr.Emulator(Level(), ["s"], ["y"])
        assert rr.evaluate(model, data, metric="mae", cell_weights=weights)["y"] == pytest.approx(
            expected.item()
        )
        rr.finetune(model, data, updates=150, lr=0.03, optimizer="adam", cell_weights=weights)
        assert model.module.level.item() == pytest.approx(expected.item(), abs=0.01)


@pytest.mark.parametrize("kind", ["linear", "formula", "table"])
def test_labelled_coefficients_references_and_statistics_are_aligned(kind, tmp_path):
    """The grid is square, so an array on the wrong axis would fit."""
    places = {"organ": ["gut", "blood"], "side": ["left", "right"]}
    data = xr.Dataset({"x": ((*BOTH, *places), np.ones((1, 2, 2, 2))), "a": 0.0}, places)
    k = xr.DataArray([3.0, 5.0], {"organ": ["blood", "gut"]})
    pathway = {
        "linear": rr.Linear("a", {"x": k}),
        "formula": rr.Formula({"x": "k * (a - a_ref)"}, {"k": k}),
        "table": rr.Table("a", [9, -9], {"x": xr.DataArray([9, -9], dims="a") * k}),
    }[kind]
    net = nn.Conv2d(2, 1, 1)
    net.weight.data[:], net.bias.data[:] = 0, 1
    emulator = rr.Emulator.from_channels(net, ["x", "a"], ["x"], {"x": 100 * k}, {"x": 10 * k})
    model = rr.ReRouted(emulator, {"a": -k}, pathway)
    expected = (110 * k + k * (1 + k)).broadcast_like(data.x[0, 0]).sel(places).transpose(*places)
    np.testing.assert_allclose(rr.what_if(model, data, {"a": 1.0}).counterfactual["x"][0, 1], expected)
    rr.save(model, tmp_path)
    np.testing.assert_allclose(
        rr.what_if(rr.load(tmp_path, emulator), data, {"a": 1.0}).counterfactual["x"][0, 1], expected
    )

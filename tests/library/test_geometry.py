"""Land, padded meshes, variables with axes of their own, and the date."""

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from toys import KEEP, relax, relaxation_data

import sci_reroute as rr
from sci_reroute.data import masks
from sci_reroute.data.trajectories import Trajectories

LINE = relaxation_data(8, 10, scatter=0.3).drop_vars("y")
SEA = xr.DataArray([True, False, True, True], dims="lon")
PADDED = xr.DataArray(np.arange(4) < np.array([2, 3, 4, 4, 3, 2, 4, 3])[:, None], dims=("trajectory", "lon"))


class Spreading(nn.Module):
    """The exact step, but any NaN spreads to every cell, and a fill that moved would too."""

    def __init__(self):
        super().__init__()
        self.keep = nn.Parameter(torch.tensor(KEEP))

    def forward(self, fields):
        x = fields["x"]
        return {
            "x": self.keep * x + fields["a"] + 2 * fields["b"] + 0 * x.sum(1, keepdim=True),
            "y": x[:, [1] * 4],
        }


def masked(known):
    return LINE.assign(x=LINE.x.where(known), b=LINE.b.where(known))


@pytest.mark.parametrize("known", [SEA, PADDED], ids=["land", "padded meshes"])
def test_masked_cells_are_filled_for_the_network_and_nan_in_the_results(known, tmp_path):
    data = masked(known)
    model = rr.ReRouted(
        rr.Emulator(Spreading(), list("xab"), ["x", "y"]), {"a": 0.0}, rr.Linear("a", {"x": 1.0})
    )
    rr.finetune(model, data, horizon=2, updates=20)
    answer = rr.what_if(model, data, {"a": 2.0, "b": lambda b: b + 1})
    expected = LINE.x.copy(data=relax(LINE.x[:, 0], 2, LINE.b + 1, 10)).where(known)
    np.testing.assert_allclose(answer.counterfactual["x"], expected.transpose(..., "lon"), atol=1e-3)
    assert (answer.factual["y"][:, 1:].notnull() == known).all()
    assert known is PADDED or (answer.factual["y"][:, 1:, 0] == 0).all()  # What the network saw on land.
    assert rr.evaluate(model, data)["x"].max() < 1e-3
    assert (rr.what_if(model, data, mean="all").factual["x"].notnull() == known).all()
    assert "nan" not in str(answer.assessment) and answer.report(tmp_path / "report.html").exists()


def test_masks_are_the_same_when_found_a_few_runs_at_a_time(monkeypatch):
    monkeypatch.setattr(masks, "VALUES_PER_SCAN", 12)
    answer = rr.what_if(rr.Emulator(Spreading(), list("xab"), ["x", "y"]), masked(PADDED))
    assert (answer.factual["x"].notnull() == PADDED).all()


def test_a_hole_that_is_not_always_there_is_no_mask():
    data = LINE.assign(x=LINE.x.where(SEA | (LINE.time > 0)))
    with pytest.raises(rr.ReRouteError, match="finite starting value"):
        rr.what_if(rr.Emulator(Spreading(), list("xab"), ["x", "y"]), data)


def test_air_levels_and_soil_depths_lie_side_by_side():
    def step(fields):
        air, soil = fields["air"], fields["soil"]
        return {"air": air / 2 + fields["s"], "soil": soil + air.mean(3, keepdim=True)}

    where = ("trajectory", "time", "lat", "lon")
    data = xr.Dataset(
        {
            "air": ((*where, "level"), np.zeros((2, 1, 3, 4, 5))),
            "soil": ((*where, "depth"), np.zeros((2, 1, 3, 4, 2))),
            "s": 0.0,
        }
    )
    model = rr.ReRouted(
        rr.Emulator(step, ["air", "soil", "s"], ["air", "soil"]), {"s": 0.0}, rr.Linear("s", {"air": 1})
    )
    effect = rr.what_if(model, data, {"s": 1.0}, steps=3).effect
    assert effect["soil"].dims == (*where, "depth") and effect["air"].dims == (*where, "level")
    assert (effect["soil"].isel(time=-1) == 2.5).all()


@pytest.mark.parametrize(
    ("dim", "coords", "gridded"),
    [
        ("x", {}, True),
        ("lat", {"lat": [60.0, 10, -20]}, True),
        ("ncells", {}, False),
        ("stations", {}, False),
        ("organ", {"organ": ["gut", "blood", "liver"]}, False),
        ("id", {"id": [7, 2, 9]}, False),
        ("i", {"lat": ("i", [1.0, 5, 2]), "lon": ("i", [3.0, 1, 8])}, False),
    ],
)
def test_a_list_of_places_is_no_grid(dim, coords, gridded):
    assert Trajectories(xr.Dataset({"u": (dim, np.zeros(3))}, coords), ["u"]).gridded() == [gridded]


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_an_emulator_reads_the_date_past_the_end_of_the_data(calendar):
    times = xr.date_range("2020-02-27", periods=6, calendar=calendar)
    data = xr.Dataset({"u": ("time", np.zeros(2))}, {"time": times[:2]})
    emulator = rr.Emulator(lambda fields: {"u": fields["time.day"]}, ["u", "time.day"], ["u"])
    found = rr.what_if(emulator, data, steps=5).factual["u"][0, 1:]
    assert found.values.tolist() == list(times.day[:5])

"""Files from the real writers: fme's, and what_if's."""

import numpy as np
import pytest
import torch
import xarray as xr
from cyclones.storms import LAT, LON, STEPS, assert_known_storms, world

import sci_reroute as rr
from sci_reroute.climate.cyclones import read_tracks, track, write_tracks

STATE = ["sea_level_pressure", "air_temperature_3", "UGRD10m", "VGRD10m"]


@pytest.mark.filterwarnings("ignore:The GlobalTimer")
def test_fme_ensemble_with_a_start_date_for_each_sample(tmp_path):
    raw = pytest.importorskip("fme.ace.inference.data_writer.raw")
    data = world(calendar="noleap").expand_dims(sample=2).drop_vars("time")
    times = np.stack([world(start, "noleap")["time"].values for start in ("2004-02-27", "2005-06-01")])

    def write(label, fields):
        coords = {"lat": LAT, "lon": LON}
        writer = raw.RawDataWriter(str(tmp_path), label, times[:, 0], None, {}, coords, raw.DatasetMetadata())
        tensors = {
            name: torch.tensor(array.transpose("sample", "time", ...).values)
            for name, array in fields.items()
        }
        writer.append_batch(tensors, xr.DataArray(times, dims=("sample", "time")))
        writer.finalize()

    write("autoregressive_predictions", data[STATE])
    with pytest.raises(rr.ReRouteError, match="HGTsfc"):
        track(tmp_path / "autoregressive_predictions.nc")

    write("autoregressive_target", xr.broadcast(data.assign({n: data[n].roll(lon=9) for n in STATE}))[0])
    tracks = track(tmp_path / "autoregressive_predictions.nc")
    for sample, year in enumerate([2004, 2005]):
        assert_known_storms(tracks[(tracks["sample"] == sample) & (tracks["year"] == year)])


class Drift(torch.nn.Module):
    """Carries the weather east by a cell a step, and scales the wind by `gust`."""

    def forward(self, fields):
        return {name: fields[name].roll(1, -1) * (fields["gust"] if "10m" in name else 1) for name in STATE}


@pytest.mark.parametrize("name", ["answer.nc", "answer.zarr"])
def test_every_arm_of_a_what_if_sweep(tmp_path, name):
    data = world().assign(gust=("time", np.ones(STEPS)))
    model = rr.Emulator(Drift(), inputs=[*STATE, "gust"], outputs=STATE)
    sweep = xr.DataArray([1.0, 0.5], coords={"scale": [1.0, 0.5]})
    rr.what_if(model, data, do={"gust": sweep}, steps=STEPS - 1, out=tmp_path / name, progress=False)

    tracks = track(tmp_path / name, surface=data)
    assert set(tracks["run"]) == {"factual", "counterfactual scale=1.0"}
    paths = {path.name: path for path in write_tracks(tracks, tmp_path / "t.txt")}
    assert_known_storms(read_tracks(paths.pop("t.factual.txt")))
    assert_known_storms(read_tracks(paths.pop("t.counterfactual.scale-1.0.txt")))
    assert read_tracks(paths.pop("t.counterfactual.scale-0.5.txt")).empty
    assert not paths
    assert write_tracks(tracks[tracks["arm"] == "factual"], tmp_path / "t.txt") == [tmp_path / "t.txt"]

"""Each mistake in a checkpoint, its data or its pathway is put right, or refused by name."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from ace.families import CO2, STATE, make_data, write_checkpoint

import sci_reroute as rr
from sci_reroute import ReRouteError, ace
from sci_reroute.ace.__main__ import main as launch
from sci_reroute.climate.co2 import standard_fluxes
from sci_reroute.climate.scores import global_mean

FIXTURES = Path(__file__).parent / "fixtures"


def first_step(model, data, **options):
    return rr.what_if(model, ace.rollout_data(model, data, steps=1, **options), variables=["TMP2m"]).factual


def westwards(data):
    return data.assign_coords(longitude=(data.longitude + 180) % 360 - 180).sortby("longitude")


@pytest.mark.parametrize("family", ["era5", "shield"])
def test_the_same_data_laid_out_differently_give_the_same_step(family, models, data):
    model, data = models[family], data.isel(time=slice(2))
    expected = first_step(model, data)
    other = westwards(data).isel(latitude=slice(None, None, -1)).transpose("longitude", "time", "latitude")
    other = other.assign({CO2: (1e6 * data[CO2].astype(float)).broadcast_like(other["PRESsfc"])})
    xr.testing.assert_equal(first_step(model, other.convert_calendar("standard", use_cftime=False)), expected)
    flipped_start = other[list(STATE)].isel(time=0)
    forcing = data.drop_vars(set(STATE) - {"surface_temperature"})
    xr.testing.assert_equal(first_step(model, forcing, initial=flipped_start), expected)
    # The plain call conforms its data too.
    np.testing.assert_array_equal(rr.what_if(model, other).factual["TMP2m"], expected["TMP2m"])


def test_starting_states_and_forcing_come_from_zarr_and_from_urls(models, data, tmp_path):
    model, data = models["era5"], data.isel(time=slice(2))
    states, forcing = data[list(STATE)].isel(time=[0]), data.drop_vars(set(STATE) - {"surface_temperature"})
    expected = first_step(model, forcing, initial=states)
    for folder in (tmp_path, "memory://ace-inputs"):
        states.to_zarr(f"{folder}/start.zarr", mode="w", consolidated=False)
        forcing.to_zarr(f"{folder}/forcing.zarr", mode="w", consolidated=False)
        found = first_step(model, f"{folder}/forcing.zarr", initial=f"{folder}/start.zarr")
        xr.testing.assert_equal(found, expected)


def test_a_restart_file_starts_each_member_from_its_own_state_and_date(models, data, tmp_path):
    states = data[list(STATE)].isel(time=[5, 1]) * 1.001
    restart = (
        states.rename(time="sample").assign_coords(time=("sample", states.time.values)).drop_vars("sample")
    )
    restart.to_netcdf(tmp_path / "restart.nc")
    given = ace.rollout_data(models["era5"], data, tmp_path / "restart.nc", steps=2)
    np.testing.assert_array_equal(given["surface_temperature"][:, 0], states["surface_temperature"])
    np.testing.assert_array_equal(given["surface_temperature"][0, 1:], data["surface_temperature"][6:8])
    np.testing.assert_array_equal(given[CO2], [data[CO2][5:8], data[CO2][1:4]])
    assert (given["time"].values / np.timedelta64(1, "h")).tolist() == [0, 6, 12]


@pytest.mark.parametrize(
    ("family", "spoil", "message"),
    [
        ("era5", lambda x: x.assign({CO2: x[CO2] * 0}), "global_mean_co2.*from 0 to 0"),
        (
            "era5",
            lambda x: x.assign({CO2: x[CO2].where(x[CO2] > 345e-6, 340)}),
            "all in ppm or all in mol/mol",
        ),
        ("era5", lambda x: x.assign({CO2: x[CO2].assign_attrs(units="kg/kg")}), "mass ratio"),
        ("era5", lambda x: x.assign(PRESsfc=x.PRESsfc / 100), "'PRESsfc' in Pa"),
        ("era5", lambda x: x.drop_vars("DSWRFtoa"), "DSWRFtoa.*missing"),
        ("som", lambda x: x.drop_vars("prescribed_qflux"), "prescribed_qflux.*missing"),
        ("era5", lambda x: x.drop_vars("Q2m"), "no starting state: 'Q2m'"),
        ("era5", lambda x: x.isel(time=[0]), "forcing ends early"),
        ("era5", lambda x: x.isel(time=slice(None, None, 4)), "time step of 6 h, found 24 h"),
        ("era5", lambda x: x.assign(ak_3=x.ak_3 + 500), "checkpoint's layers"),
        ("era5", lambda x: x.isel(longitude=slice(8)), r"\(8, 16\) latitudes and longitudes"),
        ("era5", lambda x: x.drop_vars("latitude"), "dimension with coordinates"),
        ("era5", lambda x: x.assign_coords(latitude=np.linspace(-90, 90, 8)), "area weights"),
        ("shield", lambda x: x.assign_coords(latitude=np.linspace(-90, 90, 8)), "checkpoint's latitudes"),
        ("shield", lambda x: x.assign_coords(longitude=x.longitude - 11.25), "longitudes"),
        ("era5", lambda x: x.assign(DSWRFtoa=x.DSWRFtoa.shift(time=2)), "finite values of 'DSWRFtoa'"),
    ],
)
def test_data_that_do_not_fit_are_refused(family, spoil, message, models, data):
    with pytest.raises(ReRouteError, match=message):
        first_step(models[family], spoil(data))


def test_calendars_must_agree(models, data):
    leapless = make_data(2, calendar="noleap")
    assert first_step(models["era5"], leapless).time.values[1].calendar == "noleap"
    with pytest.raises(ReRouteError, match=r"one calendar, found 'noleap' .* 'proleptic_gregorian'"):
        first_step(models["era5"], data, initial=leapless)


@pytest.mark.parametrize("amount", [415, 0])
def test_an_intervention_in_ppm_or_of_zero_is_refused(amount, models, data, pathway):
    own = rr.ReRouted(models["era5"], {CO2: 3e-4}, rr.Linear(CO2, {"TMP2m": 1.0}))
    for model in (models["era5"], ace.reroute(models["era5"], pathway), own):
        with pytest.raises(ReRouteError, match="in mol/mol"):
            rr.what_if(model, ace.rollout_data(model, data, steps=1), {CO2: amount})


def test_the_pathway_command_builds_each_form_and_the_file_fits_only_its_own_grid(
    reroute, checkpoints, models, data, data_folder, tmp_path
):
    pytest.importorskip("climt")
    path = tmp_path / "pathway.json"
    said = reroute(
        "pathway", checkpoints["era5"], "--data", data_folder, "--out", path, "--reference", "300ppm"
    )
    assert "from 300.0 ppm" in said
    model = ace.reroute(models["era5"], path)
    assert model.reference[CO2] == pytest.approx(300e-6)
    zonal = xr.DataArray(
        model.pathway.coefficients["ULWRFtoa"], {"lat": data.latitude.values}, ("lat", "lon")
    )
    assert zonal[3] < 1.2 * zonal[0] < 0  # The warm tropics lose more.
    paper = ace.co2_pathway(models["era5"], data, form="paper", reference=300e-6)
    assert not paper.quadratic.keys
    assert paper.coefficients["ULWRFtoa"].item() == pytest.approx(float(global_mean(zonal)), rel=0.05)

    saved = json.loads(path.read_text())
    for key, what in (("bk", "layers"), ("hours", "time step"), ("latitudes", "latitudes")):
        spoilt = saved["made_for"] | {key: (0.9 * np.array(saved["made_for"][key])).tolist()}
        path.write_text(json.dumps(saved | {"made_for": spoilt}))
        with pytest.raises(ReRouteError, match=f"made for (another checkpoint's|other) {what}"):
            ace.reroute(models["shield"], path)
    with pytest.raises(ReRouteError, match="to be a pathway"):
        ace.write_pathway(paper, checkpoints["era5"])


def test_damaged_and_foreign_checkpoints_are_refused(checkpoints, tmp_path):
    whole, path = checkpoints["era5"].read_bytes(), tmp_path / "cut.tar"
    for content in (whole[: len(whole) // 2], b"", b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(content)
        with pytest.raises(ReRouteError, match="truncated"):
            ace.load(path)
    torch.save({"weights": torch.ones(1)}, path)
    with pytest.raises(ReRouteError, match="'stepper' entry"):
        ace.load(path)
    with pytest.raises(ReRouteError, match="include_channel_mask_inputs"):
        ace.load(write_checkpoint(path, "shield", include_channel_mask_inputs=True))
    with pytest.raises(ReRouteError, match="no such file"):
        ace.load(str(tmp_path / "absent"))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path),)


def test_code_in_a_checkpoint_runs_only_when_it_is_trusted(checkpoints, data_folder, tmp_path, monkeypatch):
    path, marker = tmp_path / "code.tar", tmp_path / "ran"
    torch.save(torch.load(checkpoints["era5"]) | {"extra": MakesFolder(marker)}, path)
    config = {
        "experiment_dir": str(tmp_path / "out"),
        "n_forward_steps": 1,
        "forward_steps_in_memory": 1,
        "checkpoint_path": str(path),
        "logging": {"log_to_wandb": False, "log_to_file": False, "log_to_screen": False},
        "loader": {"dataset": {"data_path": str(data_folder)}, "start_indices": {"list": [0]}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    for opening in (lambda: ace.load(path), lambda: launch(["evaluator", str(tmp_path / "config.yaml")])):
        with pytest.raises(ReRouteError, match=r"could run code.*--trust"):
            opening()
    assert not marker.exists()
    monkeypatch.delenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD")  # The launcher set it.
    assert "TMP2m" in ace.load(path, trust=True).outputs and marker.exists()


def test_a_hugging_face_name_is_found_in_its_cache(checkpoints, tmp_path, monkeypatch):
    settings = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--someone--small-ace", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (snapshot / "era5.tar").symlink_to(checkpoints["era5"])
    assert not ace.load("someone/small-ace").stochastic
    (snapshot / "shield.tar").symlink_to(checkpoints["shield"])
    ace.save(ace.load("someone/small-ace/shield.tar"), tmp_path / "copy.tar")
    assert ace.load(tmp_path / "copy.tar").revision == f"someone/small-ace/shield.tar at revision {commit}"
    with pytest.raises(ReRouteError, match="Name the file"):
        ace.load("someone/small-ace")
    with pytest.raises(ReRouteError, match="Hugging Face did not give it"):
        ace.load("someone/absent")


def test_files_of_the_first_format_still_open(data):
    model = ace.load(FIXTURES / "model-1.tar")
    assert model.pathway.to_dict() == ace.read_pathway(FIXTURES / "pathway-1.json").to_dict()
    assert model.reference == {CO2: 345e-6} and model.gains == {CO2: 0.5}
    effect = rr.what_if(model, ace.rollout_data(model, data, steps=1), {CO2: lambda co2: 2 * co2}).effect
    np.testing.assert_allclose(effect["ULWRFtoa"][0, 1], -0.5 * 2.93, atol=0.01)


def test_a_what_if_folder_of_the_first_format_still_opens(tmp_path):
    shutil.unpack_archive(FIXTURES / "what-if-1.tar.xz", tmp_path)
    effect = ace.open_results(tmp_path)["rerouted"].effect["ULWRFtoa"]
    np.testing.assert_allclose(effect.isel(time=1), -0.5 * 2.93, atol=0.01)


def labelled(values, units):
    return values.assign_attrs(units=units)


def test_fields_in_other_units_are_converted_if_labelled_and_else_refused(models, data, tmp_path):
    model, data = models["era5"], data.isel(time=slice(2))
    others = {
        "sea_ice_fraction": labelled(100 * data["sea_ice_fraction"], "%"),
        "land_fraction": labelled(100 * data["land_fraction"], "percent"),
        "HGTsfc": labelled(9.80665 * 2 * data["HGTsfc"], "m**2 s**-2"),
        "TMP2m": labelled(data["TMP2m"] - 273.15, "degC"),
        "PRESsfc": labelled(data["PRESsfc"] / 100, "hPa"),
        "Q2m": labelled(1000 * data["Q2m"], "g/kg"),
    }
    data = data.assign(HGTsfc=2 * data["HGTsfc"], ocean_fraction=labelled(data["ocean_fraction"], "(0-1)"))
    data.assign(others).to_netcdf(tmp_path / "other.nc")
    found = first_step(model, tmp_path / "other.nc", initial=tmp_path / "other.nc", starts="2001-01-30")
    xr.testing.assert_allclose(found, first_step(model, data), atol=1e-3)
    for name, values in others.items():
        with pytest.raises(ReRouteError, match=f"Expected '{name}' in"):
            first_step(model, data.assign({name: values.drop_attrs()}))
    with pytest.raises(
        ReRouteError, match=r"'DSWRFtoa' in W/m..2, or a unit that converts to it, found 'J m-2'"
    ):
        first_step(model, data.assign(DSWRFtoa=labelled(data["DSWRFtoa"], "J m-2")))


def test_a_start_takes_every_state_with_its_stamp_and_a_day_means_its_first_time(models, data):
    members = data[list(STATE)].isel(time=[1, 2, 3, 4]).assign_coords(time=data.time.values[[1, 1, 1, 2]])
    given = ace.rollout_data(models["era5"], data, members, starts="2001-01-30", steps=1)
    np.testing.assert_array_equal(given["TMP2m"], members["TMP2m"][:3])
    with pytest.raises(ReRouteError, match="Expected 2001-01-30 00:00"):
        ace.rollout_data(models["era5"], data, members, starts="2001-01-30T00:00")


def test_repeated_forcing_cycles_through_whole_years_date_for_date(models):
    year = make_data(1, start="2003-01-01T06").isel(time=[0] * 1460)[[*models["era5"].inputs]]
    year["time"] = xr.date_range("2003-01-01T06", periods=1460, freq="6h", calendar="julian", use_cftime=True)
    year[CO2] = ("time", np.linspace(3e-4, 4e-4, 1460))
    co2 = ace.rollout_data(models["era5"], year, steps=3000, repeat_years="2003")[CO2]
    for date, source in (
        ("2005-01-10", "2003-01-10"),
        ("2004-03-01", "2003-03-01"),
        ("2004-02-29", "2003-02-28"),
    ):
        np.testing.assert_array_equal(co2.sel(time=date), year[CO2].sel(time=source))
    with pytest.raises(ReRouteError, match="whole of 2004"):
        ace.rollout_data(models["era5"], year, steps=3000, repeat_years="2003-2004")


def test_the_pathway_adds_no_sunlight_at_night_and_reaches_91_ppm(models):
    pathway = ace.co2_pathway(models["era5"], form="standard", reference="848 ppm")
    pathway.check_range(CO2, 91e-6, 5815e-6)
    reference, low = ({CO2: torch.tensor([[[amount]]], dtype=torch.float64)} for amount in (848e-6, 91e-6))
    found = pathway(low | {"DSWRFtoa": torch.tensor([[[0, 1361 / 4]]])}, reference)
    assert all(
        found[name][0, 0, 0] == 0 != found[name][0, 0, 1] for name in ("DSWRFsfc", "USWRFsfc", "USWRFtoa")
    )
    grid = models["era5"].grid
    interfaces = grid.ak + grid.bk * 98500
    fluxes_at = standard_fluxes(interfaces / interfaces[-1])
    up, down, reflected, sun = (fluxes_at(91e-6) - fluxes_at(848e-6))[:, 0]
    heating = -np.diff(down - up + sun - reflected) / np.diff(interfaces) * 9.80665 / 1004.6 * 21600
    direct = {"ULWRFtoa": up[0], "DLWRFsfc": down[-1], "DSWRFsfc": sun[-1], "air_temperature_0": heating[0]}
    for name, value in direct.items():
        assert found[name][0, 0, -1].item() == pytest.approx(value, rel=0.06 if "SW" in name else 0.02)
    for cell in (0, -1):  # By night and by day, the column keeps what the fluxes leave in it.
        change = {name: values[0, 0, cell].item() for name, values in found.items()}
        stored = sum(change[f"air_temperature_{k}"] * depth for k, depth in enumerate(np.diff(interfaces)))
        lost = sum(
            change[name] * (-1 if name[0] == "U" and "sfc" in name else 1) for name in change if "WRF" in name
        )
        assert stored * 1004.6 / 9.80665 / 21600 == pytest.approx(-lost, abs=1e-4)

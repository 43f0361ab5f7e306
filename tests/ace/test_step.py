"""One step against fme's own, and what the pathway does to its energy budget and ocean."""

import numpy as np
import pytest
import torch
import xarray as xr
from ace.families import AK, BK, CO2, write_checkpoint
from fme.ace.stepper import load_stepper
from fme.core.atmosphere_data import AtmosphereData
from fme.core.optimization import NullOptimization

import sci_reroute as rr
from sci_reroute import ace
from sci_reroute.climate.scores import global_mean

SECONDS = 6 * 3600


def tensors(data):
    """As fme's loader gives them: (1, time, lat, lon)."""
    like = data["PRESsfc"]
    return {
        name: torch.tensor(x.broadcast_like(like).transpose(*like.dims).values)[None]
        for name, x in data.items()
    }


@torch.no_grad()
def fme_steps(path, data, steps):
    stepper, fields = load_stepper(path), tensors(data)
    stepper.set_eval()
    start = {name: fields[name][:, :1] for name in stepper.prognostic_names}
    torch.manual_seed(1)
    return [each.output for each in stepper.predict_generator(start, fields, steps, NullOptimization(), None)]


@torch.no_grad()
def our_steps(model, data, steps):
    fields, carry, results = tensors(data), {}, []
    outputs = {name: fields[name][:, 0] for name in model.state}
    torch.manual_seed(1)
    for step in range(steps):
        drivers = {name: fields[name][:, step + (name in model.next_step)] for name in model.drivers}
        outputs = model(
            outputs | drivers, {name: fields[name][:, step + 1] for name in model.prescribed}, carry
        )
        results.append(outputs)
    return results


def assert_identical(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        assert [name for name in one if not torch.equal(one[name], other[name])] == []
        assert all(values.dtype == torch.float32 for values in one.values())


def effect_of(model, data, do, steps=1, **options):
    given = ace.rollout_data(model, data, steps=steps)
    return rr.what_if(model, given, do, precision=None, **options).effect.isel(trajectory=0).astype(float)


@pytest.mark.parametrize("family", ["era5", "som", "shield"])
def test_steps_equal_fmes_bit_for_bit_and_so_do_rerouted_ones_at_the_reference(
    family, checkpoints, models, data, pathway
):
    model, data = models[family], data.isel(time=slice(4))
    assert (len(model.inputs), len(model.outputs)) == (44, 51 if family == "shield" else 50)
    assert_identical(our_steps(model, data, 3), fme_steps(checkpoints[family], data, 3))
    pinned = data.assign({CO2: xr.full_like(data[CO2], pathway.reference)})
    assert_identical(
        our_steps(ace.reroute(model, pathway), pinned, 3), fme_steps(checkpoints[family], pinned, 3)
    )


@pytest.mark.parametrize("residual", [True, {"names": ["PRESsfc", "TMP2m"], "normalized": True}])
def test_so_do_steps_that_predict_changes(residual, data, tmp_path):
    path = write_checkpoint(tmp_path / "residual.tar", "shield", residual_prediction=residual)
    data = data.isel(time=slice(3))
    assert_identical(our_steps(ace.load(path), data, 2), fme_steps(path, data, 2))


@pytest.mark.parametrize("family", ["era5", "som"])
def test_the_rollout_loop_gives_fmes_steps_and_acceleration_changes_only_rounding(
    family, checkpoints, models, data
):
    given = ace.rollout_data(models[family], data, steps=3)
    exact = rr.what_if(models[family], given, precision=None, chunk=2).factual.isel(trajectory=0, time=3)
    fast = rr.what_if(models[family], given).factual.isel(trajectory=0, time=3)
    for name, values in fme_steps(checkpoints[family], data.isel(time=slice(4)), 3)[-1].items():
        np.testing.assert_array_equal(exact[name], values[0])
        np.testing.assert_allclose(fast[name], values[0], rtol=1e-4, atol=1e-2 * models[family].stds[name])
    assert exact["ULWRFtoa"].attrs["units"] == "W/m**2"


@pytest.mark.parametrize(("family", "first_felt"), [("era5", 3), ("shield", 2)])
def test_co2_is_read_at_the_time_that_the_checkpoint_expects(family, first_felt, models, data, pathway):
    """CO2 doubles at time 2. ACE2 reads it as a step begins, and ACE2S as it ends."""
    doubling = {CO2: lambda co2: co2 * xr.DataArray([1, 1, 2, 2], dims="time")}
    model = ace.reroute(models[family], pathway)
    effect = effect_of(model, data, doubling, steps=3)["ULWRFtoa"]
    assert (effect[1:first_felt] == 0).all()
    before, after = np.log(np.array([1, 2]) * data[CO2].values[2] / pathway.reference)
    linear, quadratic = pathway.coefficients["ULWRFtoa"].item(), pathway.quadratic["ULWRFtoa"].item()
    expected = linear * (after - before) + quadratic * (after**2 - before**2)
    np.testing.assert_allclose(effect[first_felt], expected, atol=1e-4)


def test_the_energy_corrector_neither_cancels_nor_doubles_the_forcing(models, data, pathway):
    base = models["shield"]
    given = ace.rollout_data(base, data.assign({CO2: xr.full_like(data[CO2], pathway.reference)}), steps=1)

    def gained_and_let_in(model):
        """In W/m2: the change of the atmosphere's energy as fme counts it, and that of the fluxes into it."""
        answer, totals = rr.what_if(model, given, {CO2: 4 * pathway.reference}), []
        for arm in (answer.factual, answer.counterfactual):
            last = arm.merge(given[["HGTsfc", "DSWRFtoa"]]).isel(trajectory=0, time=1)
            fields = {name: torch.tensor(values.values).double() for name, values in last.items()}
            air = AtmosphereData(fields, base.dataset_info.vertical_coordinate)
            budget = torch.stack([air.total_energy_ace2_path / SECONDS, air.net_energy_flux_into_atmosphere])
            totals.append(budget.mean(-1).numpy() @ base.grid.weights)
        return totals[1] - totals[0]

    model = ace.reroute(base, pathway)
    increments = model.increments(
        {name: torch.full((1, 1, 1), 4 * pathway.reference) for name in model.inputs}
        | {"DSWRFtoa": torch.full((1, 1, 1), 340.0)}
    )
    heating = [increments[f"air_temperature_{layer}"].item() for layer in range(8)]
    forcing = np.diff(np.array(AK) + 98500 * np.array(BK)) @ heating * 1004.6 / 9.80665 / SECONDS
    assert abs(forcing) > 0.5
    np.testing.assert_allclose(gained_and_let_in(model), forcing, atol=0.15 * abs(forcing))

    # Without its fluxes, the corrector takes the same kind of heating away again.
    alone = rr.LogRatio(CO2, {f"air_temperature_{layer}": 0.1 for layer in range(8)})
    assert abs(gained_and_let_in(rr.ReRouted(base, {CO2: pathway.reference}, alone))[0]) < 0.3  # of 65


@pytest.mark.parametrize("family", ["som", "shield"])
def test_the_slab_ocean_feels_the_surface_flux(family, checkpoints, data, pathway):
    model = ace.reroute(ace.load(checkpoints[family], ocean="slab"), pathway)
    shallow = data.assign(prescribed_mixed_layer_depth=xr.full_like(data["PRESsfc"], 2))
    effect = effect_of(model, shallow, {CO2: "1400 ppm"}).isel(time=1)
    absorbed = effect["DLWRFsfc"] - effect["ULWRFsfc"] + effect["DSWRFsfc"] - effect["USWRFsfc"]
    expected = data["ocean_fraction"].values[1] * absorbed * SECONDS / (1000 * 4000 * 2)
    assert global_mean(expected) > 5e-3
    np.testing.assert_allclose(effect["surface_temperature"], expected, atol=1e-4)


def test_a_slab_can_be_replaced_by_prescribed_temperatures(checkpoints, data):
    model = ace.load(checkpoints["som"], ocean="prescribed")
    given = ace.rollout_data(model, data.drop_vars("prescribed_qflux"), steps=1)
    sea = rr.what_if(model, given).factual["surface_temperature"].values[0, 1, :, 8:]
    np.testing.assert_array_equal(sea, data["surface_temperature"].values[1, :, 8:])

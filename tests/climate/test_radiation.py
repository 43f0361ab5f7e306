"""RRTMG against line-by-line results, and the pathway that is fitted to it."""

import dataclasses
import json
from importlib.resources import files

import numpy as np
import pytest
import xarray as xr

from sci_reroute import ReRouteError
from sci_reroute.climate import co2, rrtmg
from sci_reroute.climate.columns import annual_sun, refine, standard_column

pytest.importorskip("climt")

SIGMA = np.array([0, 0.05, 0.14, 0.25, 0.41, 0.6, 0.77, 0.9, 1])
PREINDUSTRIAL = 284.3e-6
# Longwave forcing at the top and at the surface: the mean of six codes in Pincus et al. (2020).
LINE_BY_LINE = {2: (2.70, 1.98), 4: (5.43, 4.25)}


@pytest.fixture(scope="module")
def rfmip(shared_data):
    """The 100 present-day profiles, and their weights in the global mean."""
    sites = xr.load_dataset(next((shared_data / "rfmip_profiles").glob("*.nc")), decode_times=False).isel(
        expt=0
    )
    water = sites.water_vapor.values.astype(float) * 18.015 / 28.964
    profiles = (sites.pres_level.values, sites.temp_layer.values, water / (1 + water), sites.ozone.values)
    surface = (sites.surface_temperature.values, sites.surface_albedo.values)
    gases = (sites.methane_GM.item() * 1e-9, sites.nitrous_oxide_GM.item() * 1e-9)
    return rrtmg.Columns(
        *profiles, *surface, 340.0, 2 / 3, *gases, sites.surface_emissivity.values
    ), sites.profile_weight.values


def on_eight_layers(columns):
    """Only the layer means that an emulator would have, refined again."""
    interfaces = SIGMA * columns.interfaces[:, -1:]

    def means(values):
        totals = np.pad(np.cumsum(values * np.diff(columns.interfaces), axis=1), ((0, 0), (1, 0)))
        at_edges = [np.interp(*each) for each in zip(interfaces, columns.interfaces, totals, strict=True)]
        return np.diff(at_edges) / np.diff(interfaces)

    profiles = (means(columns.temperature), means(columns.humidity))
    return interfaces, *refine(interfaces, *profiles, columns.surface_temperature, columns.albedo, None)


def test_longwave_forcing_is_close_to_line_by_line(rfmip):
    columns, weights = rfmip
    before = rrtmg.fluxes(columns, PREINDUSTRIAL)
    for ratio, (top, surface) in LINE_BY_LINE.items():
        up, down, *_ = weights @ (rrtmg.fluxes(columns, ratio * PREINDUSTRIAL) - before)
        assert -up[0] == pytest.approx(top, rel=0.10)
        assert down[-1] - up[-1] == pytest.approx(surface, rel=0.15)


def test_so_is_the_pathway_from_eight_layer_means_and_it_closes_the_energy_budget(rfmip):
    interfaces, columns, edges = on_eight_layers(rfmip[0])
    fitted = co2.fit_response(
        lambda s: rrtmg.fluxes(columns, s)[..., edges], interfaces, PREINDUSTRIAL, 86400, 2
    )
    for ratio, (top, surface) in LINE_BY_LINE.items():
        change = {name: np.log(ratio) ** np.array([1, 2]) @ values for name, values in fitted.items()}
        assert -rfmip[1] @ change["ULWRFtoa"] == pytest.approx(top, rel=0.10)
        assert rfmip[1] @ (change["DLWRFsfc"] - change["ULWRFsfc"]) == pytest.approx(surface, rel=0.15)
        warming = np.stack([change[f"air_temperature_{layer}"] for layer in range(8)], axis=1)
        stored = (warming * np.diff(interfaces)).sum(1) * 1004.6 / 9.80665 / 86400
        lost = sum(change[name] for name in ("ULWRFtoa", "USWRFtoa", "DLWRFsfc", "DSWRFsfc"))
        lost -= change["ULWRFsfc"] + change["USWRFsfc"]
        np.testing.assert_allclose(stored, -lost, atol=1e-9)
    assert rfmip[1] @ change["air_temperature_0"] == pytest.approx(-0.775, rel=0.10)  # K/day, line-by-line


def test_the_quadratic_follows_the_surface_flux_where_the_log_law_does_not():
    column, errors = standard_column(), {}
    direct = {ratio: rrtmg.fluxes(column, ratio * PREINDUSTRIAL)[1, 0, -1] for ratio in (0.5, 1, 2, 4, 8)}
    for order in (1, 2):
        fitted = co2.fit_response(
            lambda s: rrtmg.fluxes(column, s), column.interfaces, PREINDUSTRIAL, 1, order
        )
        errors[order] = max(
            abs(
                np.log(ratio) ** np.arange(1, order + 1)
                @ fitted["DLWRFsfc"][:, 0]
                / (direct[ratio] - direct[1])
                - 1
            )
            for ratio in (0.5, 2, 4, 8)
        )
    assert errors[2] < 0.02 < 0.2 < errors[1]


def test_the_bundled_table_is_what_its_command_makes(tmp_path):
    co2.write_standard_table(tmp_path / "table.json")
    made = json.loads((tmp_path / "table.json").read_text())
    bundled = json.loads(files("sci_reroute.climate").joinpath(co2.STANDARD_TABLE).read_text())
    np.testing.assert_allclose(made["fluxes"], bundled["fluxes"], atol=1e-3)
    between_rows = co2.standard_fluxes(np.array(made["sigma"]))(500e-6)
    np.testing.assert_allclose(between_rows, rrtmg.fluxes(standard_column(), 500e-6), atol=0.1)


def test_sunlight_averages_to_a_quarter_of_the_solar_constant():
    sines, weights = np.polynomial.legendre.leggauss(32)
    sunlight, cos_zenith = annual_sun(np.degrees(np.arcsin(sines)))
    assert weights @ sunlight / 2 == pytest.approx(1361 / 4, rel=1e-3)
    assert weights @ (sunlight * cos_zenith) / (weights @ sunlight) == pytest.approx(2 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("interfaces", lambda p: p[:, ::-1], "top down"),
        ("interfaces", lambda p: p / 100, "in Pa"),
        ("temperature", lambda t: np.where(t > 280, np.nan, t), "temperature from 140"),
        ("temperature", lambda t: t - 273.15, "temperature from 140"),
        ("temperature", lambda t: t[:, 1:], "shape"),
        ("humidity", lambda q: q - 1e-4, "humidity from 0"),
        ("humidity", lambda q: q * 1000, "humidity from 0"),
        ("cos_zenith", lambda mu: -mu, "cos_zenith"),
    ],
)
def test_input_that_would_crash_rrtmg_or_fool_it_is_refused(name, spoil, message):
    column = standard_column()
    with pytest.raises(ReRouteError, match=message):
        rrtmg.fluxes(dataclasses.replace(column, **{name: spoil(getattr(column, name))}), 400e-6)


@pytest.mark.parametrize("amount", [0, 415, np.nan])
def test_co2_must_be_a_mole_fraction(amount):
    with pytest.raises(ReRouteError, match="CO2 in mol/mol"):
        rrtmg.fluxes(standard_column(), amount)

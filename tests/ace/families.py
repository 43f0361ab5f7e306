"""Small checkpoints with the real variables, options and file layouts of Ai2's three families, and data."""

from datetime import timedelta

import numpy as np
import torch
import xarray as xr
from fme.ace.stepper import StepperConfig
from fme.core.coordinates import HybridSigmaPressureCoordinate, LatLonCoordinates
from fme.core.dataset.data_typing import VariableMetadata
from fme.core.dataset_info import DatasetInfo

CO2 = "global_mean_co2"
AK = [0, 5119.895, 13881.331, 19343.512, 20087.086, 15596.695, 8880.453, 3057.266, 0]
BK = [0, 0, 0.005378, 0.059728, 0.203491, 0.438391, 0.680643, 0.873929, 1]
TEMPERATURES = [220, 208, 218, 236, 254, 268, 278, 284]
WATER = [3e-6, 3e-6, 4e-5, 3e-4, 1.2e-3, 3e-3, 5.5e-3, 9e-3]

# The mean and the spread of each variable.
FORCINGS = {
    "land_fraction": (0.3, 0.4),
    "ocean_fraction": (0.6, 0.4),
    "sea_ice_fraction": (0.1, 0.02),
    "DSWRFtoa": (340, 40),
    "HGTsfc": (200, 40),
}
STATE = {
    "PRESsfc": (98500, 500),
    "surface_temperature": (288, 8),
    "TMP2m": (287, 8),
    "Q2m": (0.009, 0.001),
    "UGRD10m": (0, 4),
    "VGRD10m": (0, 4),
    **{f"air_temperature_{k}": (value, 4) for k, value in enumerate(TEMPERATURES)},
    **{f"specific_total_water_{k}": (value, value / 100) for k, value in enumerate(WATER)},
    **{f"{side}ward_wind_{k}": (0, 8) for side in ("east", "north") for k in range(8)},
}
DIAGNOSTICS = {
    "LHTFLsfc": (85, 10),
    "SHTFLsfc": (18, 5),
    "PRATEsfc": (3.4e-5, 4e-6),
    "ULWRFsfc": (398, 20),
    "ULWRFtoa": (240, 15),
    "DLWRFsfc": (340, 20),
    "DSWRFsfc": (186, 20),
    "USWRFsfc": (24, 3),
    "USWRFtoa": (99, 10),
    "TMP850": (280, 6),
    "h500": (5600, 100),
    "tendency_of_total_water_path_due_to_advection": (0, 1e-5),
}
FROZEN = {"total_frozen_precipitation_rate": (3e-6, 4e-7)}
SLAB = {"prescribed_mixed_layer_depth": (50, 0), "prescribed_qflux": (0, 5)}
STATISTICS = FORCINGS | STATE | DIAGNOSTICS | FROZEN | {CO2: (345e-6, 30e-6)}
POSITIVE = [*(f"specific_total_water_{k}" for k in range(8)), "Q2m", "PRATEsfc", "ULWRFsfc", "ULWRFtoa"]
POSITIVE += ["DLWRFsfc", "DSWRFsfc", "USWRFsfc", "USWRFtoa"]


def coordinates(shape):
    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(shape[0])[0]))
    return lat.astype("f4"), ((np.arange(shape[1]) + 0.5) * 360 / shape[1]).astype("f4")


def step_config(family, width=8, blocks=2):
    """`family` is "era5", "som" or "shield"."""
    stochastic = family == "shield"
    in_names = [*FORCINGS, CO2, *STATE] if family == "era5" else [*FORCINGS, *STATE, CO2]
    builder = {"embed_dim": width, "num_layers": blocks}
    ocean = {"surface_temperature_name": "surface_temperature", "ocean_fraction_name": "ocean_fraction"}
    ocean["interpolate"] = family != "era5"
    if family == "som":
        ocean["slab"] = dict(zip(("mixed_layer_depth_name", "q_flux_name"), SLAB, strict=True))
    corrector = {
        "conserve_dry_air": True,
        "moisture_budget_correction": "advection_and_precipitation",
        "force_positive_names": POSITIVE,
    }
    if stochastic:
        builder |= {"noise_embed_dim": 4, "noise_type": "isotropic", "affine_norms": True}
        energy = {"method": "constant_temperature", "constant_unaccounted_heating": 1.13}
        corrector["total_energy_budget_correction"] = energy
    else:
        builder |= {"operator_type": "dhconv", "filter_type": "linear", "scale_factor": 1}
    return {
        "builder": {
            "type": "NoiseConditionedSFNO" if stochastic else "SphericalFourierNeuralOperatorNet",
            "config": builder,
        },
        "in_names": in_names,
        "out_names": [*STATE, *DIAGNOSTICS, *(FROZEN if stochastic else ())],
        "next_step_forcing_names": ["DSWRFtoa", CO2] if stochastic else ["DSWRFtoa"],
        "ocean": ocean,
        "corrector": corrector,
    }


NORMALISATION = {
    "means": {name: float(mean) for name, (mean, _) in STATISTICS.items()},
    "stds": {name: float(std) for name, (_, std) in STATISTICS.items()},
}
LAYERS = {"ak": torch.tensor(AK), "bk": torch.tensor(BK)}


def untrained_stepper(config, shape):
    lat, lon = map(torch.from_numpy, coordinates(shape))
    info = DatasetInfo(
        LatLonCoordinates(lon=lon, lat=lat),
        HybridSigmaPressureCoordinate(**LAYERS),
        timestep=timedelta(hours=6),
        variable_metadata={"TMP2m": VariableMetadata("K", "2 m temperature")},
    )
    modern = config | {"normalization": {"network": NORMALISATION, "residual": NORMALISATION}}
    torch.manual_seed(0)
    return StepperConfig.from_state({"step": {"type": "single_module", "config": modern}}).get_stepper(info)


def write_checkpoint(path, family, shape=(8, 16), width=8, blocks=2, **options):
    """ACE2-ERA5 and ACE2-SOM have the legacy layout, and ACE2S-SHiELD+ the modern one."""
    config = step_config(family, width, blocks) | options
    stepper = untrained_stepper(config, shape)
    for weights in stepper.modules.parameters():
        # fme starts with weights so small that the noise and the inputs would hardly show.
        weights.data.normal_(float(weights.data.mean().round()), 0.3 / width**0.5)
    state = stepper.get_state()
    if family != "shield":
        dead_paths = {
            "global_means_path": "/statsdata/centering.nc",
            "global_stds_path": "/statsdata/scaling.nc",
        }
        state = {
            "module": stepper.modules[0].state_dict(),
            "config": config
            | {"normalization": dead_paths, "loss": {"type": "MSE", "weights": {"h500": 10.0}}},
            "normalizer": NORMALISATION,
            "loss_normalizer": NORMALISATION,
            "img_shape": shape,
            "area": stepper.training_dataset_info.horizontal_coordinates.area_weights,
            "sigma_coordinates": LAYERS,
            "encoded_timestep": 6 * 3600 * 10**6,
        }
    torch.save({"stepper": state}, path)
    return path


def make_data(times=24, shape=(8, 16), start="2001-01-30", calendar="proleptic_gregorian", seed=0):
    """Every variable of every family, laid out as in Ai2's files. CO2 rises at every step."""
    rng = np.random.default_rng(seed)
    lat, lon = coordinates(shape)
    tropical = 3 * (np.cos(np.radians(lat))[:, None] ** 2 - 2 / 3)
    variables = {}
    for name, (mean, std) in (STATISTICS | SLAB).items():
        values = mean + std * (0.3 * rng.standard_normal((times, *shape), dtype="f4") + tropical)
        variables[name] = (("time", "latitude", "longitude"), values.astype("f4"))
    land = np.broadcast_to((lon < 120) * np.where(lon < 90, 1, 0.4), shape).astype("f4")
    variables["land_fraction"] = (("latitude", "longitude"), land)
    variables["HGTsfc"] = (("latitude", "longitude"), 600 * land)
    variables["ocean_fraction"] = (("time", "latitude", "longitude"), np.tile(1 - land, (times, 1, 1)))
    variables[CO2] = ("time", np.linspace(340e-6, 360e-6, times, dtype="f4"), {"units": "ppm"})
    for k, (ak, bk) in enumerate(zip(AK, BK, strict=True)):
        variables[f"ak_{k}"], variables[f"bk_{k}"] = np.float32(ak), np.float32(bk)
    time = xr.date_range(start, periods=times, freq="6h", calendar=calendar, use_cftime=True)
    return xr.Dataset(variables, {"time": time, "latitude": lat, "longitude": lon})

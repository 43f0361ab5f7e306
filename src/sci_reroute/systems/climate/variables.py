"""The emulator's variables, under ACE's names. Layer 0 is the top."""

import xarray as xr

from sci_reroute.climate import scores

LAYERS = 8
SPACE = ("latitude", "longitude")
CO2 = "global_mean_co2"
TOP, LOWEST = "air_temperature_0", f"air_temperature_{LAYERS - 1}"

SURFACE = "surface_temperature"
# fme's ocean sets the surface temperature where this is 1. That is everywhere, as the GCM prescribes land too.
SURFACE_MASK = "surface_mask"
OCEAN = {"surface_temperature_name": SURFACE, "ocean_fraction_name": SURFACE_MASK}
DEPTH, Q_FLUX = "prescribed_mixed_layer_depth", "prescribed_qflux"

BOUNDARY = (SURFACE, "sea_ice_fraction", "DSWRFtoa")
FORCINGS = ("land_fraction", "HGTsfc", *BOUNDARY, CO2)
NEXT_STEP = ("DSWRFtoa", CO2)
# SPEEDY has no water in its two stratospheric layers: what is there is spectral ringing.
STATE = (
    "PRESsfc",
    *(
        f"{name}_{k}"
        for name in ("air_temperature", "eastward_wind", "northward_wind")
        for k in range(LAYERS)
    ),
    *(f"specific_total_water_{k}" for k in range(2, LAYERS)),
)
DIAGNOSTICS = (
    *("ULWRFtoa", "ULWRFsfc", "DLWRFsfc", "USWRFtoa", "USWRFsfc", "DSWRFsfc"),
    *("LHTFLsfc", "SHTFLsfc", "PRATEsfc"),
)
OUTPUTS = (*STATE, *DIAGNOSTICS)

_UNITS = {
    "K": ("air_temperature", SURFACE),
    "m/s": ("eastward_wind", "northward_wind"),
    "kg/kg": ("specific_total_water",),
    "Pa": ("PRESsfc", "ak_"),
    "m": ("HGTsfc", DEPTH),
    "kg/m**2/s": ("PRATEsfc",),
    "mol/mol": (CO2,),
    "1": ("land_fraction", "sea_ice_fraction", SURFACE_MASK, "bk_"),
    "degrees_north": ("latitude",),
    "degrees_east": ("longitude",),
}


def units_of(name: str) -> str:
    return next((units for units, prefixes in _UNITS.items() if name.startswith(prefixes)), "W/m**2")


def global_mean(maps: xr.DataArray) -> xr.DataArray:
    return scores.global_mean(maps, *SPACE)

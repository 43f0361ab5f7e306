"""Finely layered columns for RRTMG, from an emulator's few thick layers.

Called on eight layers, RRTMG overstates the forcing at the top by 13%, because most of it arises inside
the top one. So each layer is divided, and given the standard atmosphere's shape about its own mean.
"""

import numpy as np
from scipy.interpolate import interp1d

from sci_reroute.climate.rrtmg import Columns

SOLAR_CONSTANT = 1361.0
OBLIQUITY = np.radians(23.44)
TOP_LAYER_PARTS, LAYER_PARTS = 20, 6
LOWEST_PRESSURE = 5.0  # Pa, at the base of the highest fine layer.
STRATOSPHERIC_HUMIDITY = 3e-6
# The U.S. Standard Atmosphere of 1976 where its lapse rate changes, as (Pa, K).
STANDARD_POINTS = np.array(
    [
        (0.3734, 186.95),
        (3.956, 214.65),
        (66.94, 270.65),
        (110.9, 270.65),
        (868.0, 228.65),
        (5475, 216.65),
        (22632, 216.65),
        (101325, 288.15),
    ]
)


def refine(
    interfaces: np.ndarray,
    temperature: np.ndarray,
    humidity: np.ndarray,
    surface_temperature: np.ndarray,
    albedo: np.ndarray,
    latitude: np.ndarray | None,
) -> tuple[Columns, np.ndarray]:
    """Columns with the same mass-weighted mean in every layer, and where the given interfaces lie in them.

    Profiles are (column, layer), from the top down. With no `latitude` the sunlight is the global mean.
    """
    top = np.geomspace(np.maximum(interfaces[:, 0], LOWEST_PRESSURE), interfaces[:, 1], TOP_LAYER_PARTS + 1).T
    top[:, 0] = interfaces[:, 0]
    parts = min(LAYER_PARTS, max(1, 150 // temperature.shape[1]))
    lower = np.linspace(interfaces[:, 1:-1], interfaces[:, 2:], parts + 1, axis=-1)[..., 1:]
    fine = np.concatenate([top, lower.reshape(len(top), -1)], axis=1)
    edges = np.concatenate([[0], TOP_LAYER_PARTS + parts * np.arange(temperature.shape[1])])
    pressure = (fine[:, 1:] + fine[:, :-1]) / 2
    nodes, places = (np.log((interfaces[:, 1:] + interfaces[:, :-1]) / 2), np.log(pressure))

    def layer_means(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * np.diff(fine), edges[:-1], axis=1) / np.diff(interfaces)

    def smooth(values: np.ndarray) -> np.ndarray:
        """Linear in log pressure between the layers' middles, and on down to the surface."""
        curves = (interp1d(x, y, fill_value="extrapolate") for x, y in zip(nodes, values, strict=True))
        return np.stack([curve(np.maximum(x, curve.x[0])) for curve, x in zip(curves, places, strict=True)])

    def repeated(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(edges), axis=1)

    warmth = standard_temperature(pressure)
    warmth += smooth(temperature - layer_means(warmth))
    warmth += repeated(temperature - layer_means(warmth))
    humidity = np.maximum(humidity, 1e-7)  # Models leave tiny negative values aloft.
    moisture = np.exp(smooth(np.log(humidity)))
    moisture *= repeated(humidity / layer_means(moisture))
    sunlight, cos_zenith = (SOLAR_CONSTANT / 4, 2 / 3) if latitude is None else annual_sun(latitude)
    return Columns(
        fine, warmth, moisture, ozone(pressure), surface_temperature, albedo, sunlight, cos_zenith
    ), edges


def standard_column() -> Columns:
    """The U.S. Standard Atmosphere, with Manabe and Wetherald's (1967) relative humidity."""
    surface, surface_temperature = STANDARD_POINTS[-1]
    sigma = np.concatenate([[0], np.geomspace(1e-4, 0.1, 30)[:-1], np.linspace(0.1, 1, 37)])
    pressure = surface * (sigma[1:] + sigma[:-1])[None] / 2
    temperature = standard_temperature(pressure)
    saturation = 611.2 * np.exp(17.67 * (temperature - 273.15) / (temperature - 29.65))
    relative = 0.77 * (pressure / surface - 0.02) / 0.98
    humidity = np.where(pressure > 1.5e4, 0.622 * relative * saturation / pressure, STRATOSPHERIC_HUMIDITY)
    sun = (SOLAR_CONSTANT / 4, 2 / 3)
    return Columns(
        surface * sigma[None], temperature, humidity, ozone(pressure), surface_temperature, 0.15, *sun
    )


def standard_temperature(pressure: np.ndarray) -> np.ndarray:
    """Where the lapse rate is constant, log temperature is linear in log pressure."""
    return np.exp(np.interp(np.log(pressure), *np.log(STANDARD_POINTS).T))


def ozone(pressure: np.ndarray) -> np.ndarray:
    """The profile of RCEMIP (Wing et al. 2018), in mol/mol."""
    hectopascals = pressure / 100
    return 3.6478e-6 * hectopascals**0.83209 * np.exp(-hectopascals / 11.3515)


def annual_sun(latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean sunlight over a circular orbit, and the cosine of the zenith angle, weighted by sunlight."""
    angles = 2 * np.pi * (np.arange(96) + 0.5) / 96
    declination = np.arcsin(np.sin(OBLIQUITY) * np.sin(angles))[:, None]
    lat = np.radians(latitude)[:, None, None]
    height = np.maximum(
        np.sin(lat) * np.sin(declination) + np.cos(lat) * np.cos(declination) * np.cos(angles), 0
    )
    return SOLAR_CONSTANT * height.mean((1, 2)), (height**2).sum((1, 2)) / height.sum((1, 2))

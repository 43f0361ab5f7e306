"""The `jcm` GCM (SPEEDY physics at T21), untouched, stepped six hours at a time under ACE's variable names."""

import os
import warnings
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.errors import ReRouteError
from sci_reroute.systems.climate.variables import SURFACE_MASK

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Each worker would claim most of a GPU.

try:
    import jax
    import jax.numpy as jnp
    import jax_datetime
    from jcm import constants
    from jcm.date import DateData
    from jcm.forcing import ForcingData
    from jcm.model import Model
    from jcm.physics.speedy.speedy_coords import get_speedy_coords
    from jcm.physics.speedy.speedy_terms import speedy_physics
    from jcm.physics_interface import compute_physics_step_gridpoint
    from jcm.terrain import TerrainData
except ImportError as error:
    raise ReRouteError(f"Running the GCM needs jcm ({error}): pip install 'sci-reroute[gcm]'") from error

STEP_SECONDS = 21_600
GCM_STEP_MINUTES = 60
LARGEST_ANOMALY = (
    3.0  # K. The observed anomalies reach 23 K under sea ice, where they are not sea temperature.
)
LAYERED = {
    "air_temperature": "temperature",
    "specific_total_water": "specific_humidity",
    "eastward_wind": "u_wind",
    "northward_wind": "v_wind",
}

State = tuple[Any, Any]  # jcm's dynamics, and what its physics carries between steps
Maps = dict[str, np.ndarray]  # each is (latitude, longitude)


class Gcm:
    def __init__(self) -> None:
        folder = resources.files("jcm") / "data/bc/t30"
        coords = get_speedy_coords(layers=8, spectral_truncation=21)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from jcm's use of xarray
            self.terrain = TerrainData.from_file(str(folder / "clim/terrain.nc"), coords=coords)
            self.forcing = ForcingData.from_file(str(folder / "clim/forcing.nc"), coords=coords)
        self.model = Model(
            coords=coords,
            terrain=self.terrain,
            time_step=GCM_STEP_MINUTES,
            physics=speedy_physics(checkpoint_terms=False),
        )
        self.latitude = np.degrees(np.asarray(coords.horizontal.latitudes, float))
        self.longitude = np.degrees(np.asarray(coords.horizontal.longitudes, float))
        self.sigma_interfaces = np.asarray(coords.vertical.boundaries, float)
        with xr.open_dataset(str(folder / "anom/sea_surface_temperature_anomaly.nc")) as observed:
            anomalies = observed["ssta"].clip(-LARGEST_ANOMALY, LARGEST_ANOMALY).sortby("lat")
            self.anomalies = anomalies.interp(lat=self.latitude, lon=self.longitude)
        self._rest = self.model.initial_state(), self.model.initial_physics_carry()
        self._advance, self._radiate = jax.jit(self._six_hours), jax.jit(self._physics_at)

    def fixed_maps(self) -> Maps:
        land = np.asarray(self.terrain.fmask).T
        height = np.asarray(self.terrain.phis0).T / constants.grav
        return {"land_fraction": land, "HGTsfc": height, SURFACE_MASK: np.ones_like(land)}

    def open_sea(self) -> np.ndarray:
        """The cells that hold no land, and no ice in any month."""
        ice = np.asarray(self.forcing.sice_am.values).max(0)
        return ((np.asarray(self.terrain.fmask) == 0) & (ice == 0)).T

    def sea_anomalies(self, times: np.ndarray) -> np.ndarray:
        """The observed monthly anomalies of sea temperature, interpolated to these times."""
        return self.anomalies.interp(time=times).transpose("time", "lat", "lon").to_numpy().astype(np.float32)

    def at_rest(self) -> State:
        return self.from_arrays(self.to_arrays(self._rest))  # As arrays, it needs no compilation of its own.

    def to_arrays(self, state: State) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in jax.tree.leaves(state)]

    def from_arrays(self, arrays: Sequence[np.ndarray]) -> State:
        return jax.tree.unflatten(jax.tree.structure(self._rest), arrays)

    def perturbed(self, state: State) -> State:
        """The state with each spectral coefficient of vorticity changed by about 1%."""
        dynamics, physics = state
        noise = np.random.default_rng(0).normal(1, 0.01, dynamics.vorticity.shape).astype(np.float32)
        return dynamics.replace(vorticity=dynamics.vorticity * noise), physics

    def step(
        self, state: State, time: np.datetime64, ppm: float, warming: np.ndarray, anomaly: np.ndarray
    ) -> tuple[State, Maps]:
        """The state six hours after `time`, with the fluxes and boundary values averaged over those hours.

        The map `warming` is added to land and sea, and `anomaly` to the sea alone.
        """
        changes = (each.T.astype(np.float32) for each in (warming, anomaly))
        state, maps = self._advance(state, _clock(time), np.float32(ppm), *changes)
        return state, _by_layer(maps)

    def radiation(self, maps: Maps, ppm: float) -> Maps:
        """Six hours of the physics' heating, and its longwave fluxes, in a fixed state at an equinox."""
        layers = range(len(self.sigma_interfaces) - 1)
        fields = {own: np.stack([maps[f"{name}_{k}"].T for k in layers]) for name, own in LAYERED.items()}
        fields["normalized_surface_pressure"] = maps["PRESsfc"].T / constants.p0
        return _by_layer(self._radiate(fields, maps["surface_temperature"].T, np.float32(ppm)))

    def _physics_at(self, fields: dict[str, Any], surface: Any, ppm: Any) -> dict[str, Any]:
        dynamics, carry = self._rest
        on_grid = self.model.dycore.to_physics_state
        state = on_grid(
            self.model.initial_state(on_grid(dynamics).copy(**fields))
        )  # It gains its geopotential.
        forcing = self.forcing.select(DateData.zeros(dt=_clock(np.datetime64("2001-03-21"))))
        forcing = forcing.copy(co2_vmr=ppm, sea_surface_temperature=surface, stl_am=surface)
        tendency, physics = compute_physics_step_gridpoint(
            state, forcing, self.terrain, carry, physics=self.model.physics, time_step=60.0 * GCM_STEP_MINUTES
        )
        return {"air_temperature": tendency.temperature * STEP_SECONDS, **_longwave(physics)}

    def _six_hours(self, state: State, clock: Any, ppm: Any, warming: Any, anomaly: Any) -> tuple[State, Any]:
        today = self.forcing.select(DateData.zeros(dt=clock))  # The climatology changes at midnight.
        forcing = self.forcing.copy(
            co2_vmr=ppm,
            sea_surface_temperature=today.sea_surface_temperature + warming + anomaly,
            stl_am=today.stl_am + warming,
            sice_am=today.sice_am,
        )
        after, averages = self.model.run_from_state_with_carry(
            state[0],
            forcing,
            save_interval=0.25,
            total_time=0.25,
            output_averages=True,
            initial_physics_state=state[1],
            initial_time=clock,
            initial_step=jnp.int32(0),
        )
        snapshot = self.model.dycore.to_physics_state(after.dynamics)
        physics = jax.tree.map(lambda values: values[0], averages.physics)
        sun, exchange = physics["_shortwave_rad"], physics["surface_exchange"]
        maps = {name: getattr(snapshot, own) for name, own in LAYERED.items()} | {
            "PRESsfc": snapshot.normalized_surface_pressure * constants.p0,
            "surface_temperature": physics["_surface_flux"].tsfc,
            "sea_ice_fraction": forcing.sice_am * (1 - self.terrain.fmask),
            "DSWRFtoa": sun.fsol,
            "USWRFtoa": sun.fsol - sun.ftop,
            "DSWRFsfc": sun.rsds,
            "USWRFsfc": sun.rsds - sun.rsns,
            "LHTFLsfc": exchange.latent_heat_flux,
            "SHTFLsfc": exchange.sensible_heat_flux,
            "PRATEsfc": exchange.precipitation,
            **_longwave(physics),
        }
        return (after.dynamics, after.physics), maps


def _longwave(physics: Any) -> dict[str, Any]:
    surface = physics["_surface_flux"]
    return {"ULWRFtoa": physics["_longwave_rad"].ftop, "DLWRFsfc": surface.rlds, "ULWRFsfc": surface.rlus}


def _clock(time: np.datetime64) -> Any:
    days, seconds = divmod(int(time.astype("datetime64[s]").astype(np.int64)), 86_400)
    return jax_datetime.Datetime(jax_datetime.Timedelta(days=np.int32(days), seconds=np.int32(seconds)))


def _by_layer(arrays: dict[str, Any]) -> Maps:
    """From jcm's ([layer,] longitude, latitude) to one map for each layer. Both count from the top."""
    maps: Maps = {}
    for name, values in arrays.items():
        values = np.asarray(values).swapaxes(-1, -2)
        maps |= (
            {name: values} if values.ndim == 2 else {f"{name}_{k}": layer for k, layer in enumerate(values)}
        )
    return maps

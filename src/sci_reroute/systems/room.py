"""A heated room: the small system of the manual's examples.

    C dT/dt = heater - U (T - outdoor)

A heating curve sets the heater from the outdoor temperature, so the two never move apart in the data.
"""

import numpy as np
import xarray as xr

from sci_reroute.api.building import new_emulator
from sci_reroute.api.finetune import finetune
from sci_reroute.core.formula import Between, Formula
from sci_reroute.core.rerouted import ReRouted

CAPACITY = 2.0  # C, in kWh/K
LOSS = 0.2  # U, in kW/K
SENSOR_NOISE = 0.03  # K
HOURS = 24


def days(count: int = 20, *, heater: float | None = None, seed: int = 0) -> xr.Dataset:
    """Hourly logs of `T`, `outdoor` and `heater`. A number for `heater`, in kW, overrides the heating curve."""
    random = np.random.default_rng(seed)
    hours = np.arange(HOURS + 1)
    mean, swing, start = random.uniform([-4, 1, 15], [10, 5, 21], (count, 3)).T
    outdoor = (mean[:, None] - swing[:, None] * np.cos(2 * np.pi * (hours - 3) / HOURS)).round(1)
    power = 0.15 * (23 - outdoor) if heater is None else np.full_like(outdoor, heater)
    inside = [start]
    for steady in (outdoor + power / LOSS).T[:-1]:
        inside.append(steady + (inside[-1] - steady) * np.exp(-LOSS / CAPACITY))
    measured = np.stack(inside, 1) + random.normal(0, SENSOR_NOISE, outdoor.shape)
    dims = "trajectory", "time"
    return xr.Dataset(
        {
            "T": (dims, measured.round(2), {"units": "degC"}),
            "outdoor": (dims, outdoor, {"units": "degC"}),
            "heater": (dims, power, {"units": "kW"}),
        },
        {"trajectory": np.arange(1, count + 1), "time": ("time", hours, {"units": "h"})},
    )


def model() -> ReRouted:
    """An emulator of `days()` with its heater rerouted, by someone who knows C only roughly."""
    data = days()
    heating = Formula({"T": "(heater - heater_ref) / C"}, where={"C": Between(1.6, 2.6)})
    rerouted = ReRouted(new_emulator(data, ["T", "outdoor", "heater"], ["T"]), {"heater": 3.0}, heating)
    finetune(rerouted, data, progress=False)
    return rerouted

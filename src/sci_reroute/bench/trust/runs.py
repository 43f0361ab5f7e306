"""Factual runs of the small systems, with drivers as entangled as an experiment asks."""

from collections.abc import Callable

import numpy as np
import torch
import xarray as xr
from scipy.signal import lfilter
from scipy.special import ndtr

from sci_reroute.bench.trust.equations import System

TRAJECTORIES, STEPS = 40, 50
MEMORY = 0.9  # The correlation of a varying driver from one step to the next.
PROCESS_NOISE = 1e-3  # For each step, as a share of the range of starting states.

# The queried driver from the proxy and the first state. All three run from about 0 to 1.
Tie = Callable[[np.ndarray, np.ndarray], np.ndarray]


def factual_runs(
    system: System,
    seed: int,
    correlation: float = 0.95,
    measurement_noise: float = 0.0,
    tie: Tie | None = None,
    trajectories: int = TRAJECTORIES,
) -> xr.Dataset:
    """`correlation` is that of the Gaussian variables behind the two uniform drivers, and
    `measurement_noise` a share of each state's standard deviation. A `tie` makes the driver an exact function.
    """
    rng = np.random.default_rng(seed)
    draws = rng.standard_normal((2, STEPS + 1, trajectories))
    draws[:, 1:] *= np.sqrt(1 - MEMORY**2)
    common, own = (
        np.broadcast_to(draws[:, :1], draws.shape)
        if system.steady
        else lfilter([1], [1, -MEMORY], draws, axis=1)
    )
    driver, proxy = ndtr(correlation * common + np.sqrt(1 - correlation**2) * own), ndtr(common)

    state = {name: rng.uniform(*bounds, trajectories) for name, bounds in system.starts.items()}
    first, (low, high) = next(iter(system.starts.items()))
    rows = []
    for step in range(STEPS + 1):
        shares = (
            driver[step] if tie is None else tie(proxy[step], (state[first] - low) / (high - low)),
            proxy[step],
        )
        drivers = {
            name: np.interp(share, (0, 1), bounds)
            for (name, bounds), share in zip(system.ranges.items(), shares, strict=True)
        }
        rows.append(state | drivers)
        following = system.step({name: torch.from_numpy(values) for name, values in rows[-1].items()})
        state = {
            name: following[name].numpy() + PROCESS_NOISE * np.ptp(bounds) * rng.standard_normal(trajectories)
            for name, bounds in system.starts.items()
        }

    data = xr.Dataset(coords={"time": system.dt * np.arange(STEPS + 1)})
    for name in rows[0]:
        values = np.stack([row[name] for row in rows], axis=1)
        if name in system.starts:
            values += measurement_noise * values.std() * rng.standard_normal(values.shape)
        data[name] = (
            ("trajectory", "time"),
            values,
            {"units": system.units[name]} if name in system.units else {},
        )
    return data

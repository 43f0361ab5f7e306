"""The data of the advection-diffusion experiment: our reconstruction of the paper's protocol."""

from typing import Literal

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from sci_reroute.systems.advection_diffusion.equation import DT, evolve

Split = Literal["train", "validation", "test"]

STATES_IN: dict[Split, int] = {"train": 32, "validation": 8, "test": 8}
C_RANGE = (0.5, 1.5)
D_RANGE = (0.002, 0.02)
CONTROL_PAIRS = 16
CORRELATION = 0.989
LARGEST_WAVENUMBER = 6
STEPS = 100
SHOWCASE = {"c": 0.5, "D": 0.018}


def factual_controls() -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced speeds, and diffusivities that span their range with correlation 0.989."""
    c = np.linspace(*C_RANGE, CONTROL_PAIRS)
    scatter = np.random.default_rng(0).standard_normal(CONTROL_PAIRS)
    size = brentq(lambda size: np.corrcoef(c, c + size * scatter)[0, 1] - CORRELATION, 0, 1)
    D = c + size * scatter
    return c, np.interp(D, (D.min(), D.max()), D_RANGE)


def initial_states(split: Split, size: int = 32) -> np.ndarray:
    """Gaussian random fields on 0 < |k| <= 6 with amplitude 1 / (1 + |k|^2 / 4) and unit RMS.

    A split holds the same functions at every `size`.
    """
    rng = np.random.default_rng([1, list(STATES_IN).index(split)])
    k = np.arange(-LARGEST_WAVENUMBER, LARGEST_WAVENUMBER + 1)
    k_squared = k[:, None] ** 2 + k[None, :] ** 2
    amplitude = ((k_squared > 0) & (k_squared <= LARGEST_WAVENUMBER**2)) / (1 + k_squared / 4)
    real, imaginary = rng.standard_normal((2, STATES_IN[split], *amplitude.shape))
    waves = np.exp(1j * np.outer(_axis(size), k))
    states = (waves @ (amplitude * (real + 1j * imaginary)) @ waves.T).real
    return states / np.sqrt((states**2).mean((1, 2), keepdims=True))


def solve(states: np.ndarray, c: ArrayLike, D: ArrayLike, steps: int = STEPS) -> xr.Dataset:
    """Exact trajectories of every state under every pair of controls, the states varying fastest."""
    c, D = np.atleast_1d(c).astype(float), np.atleast_1d(D).astype(float)
    time = DT * np.arange(steps + 1)
    start, elapsed = torch.from_numpy(states)[:, None], torch.from_numpy(time)[:, None, None]
    pairs = zip(torch.from_numpy(c), torch.from_numpy(D), strict=True)
    runs = [evolve(start, speed, diffusivity, elapsed).float() for speed, diffusivity in pairs]
    return xr.Dataset(
        {
            "u": (("trajectory", "time", "x", "y"), torch.cat(runs).numpy(), {"long_name": "tracer"}),
            "c": ("trajectory", c.repeat(len(states)), {"long_name": "advection speed"}),
            "D": ("trajectory", D.repeat(len(states)), {"long_name": "diffusivity"}),
        },
        coords={"time": time, "x": _axis(states.shape[1]), "y": _axis(states.shape[2])},
    )


def factual_data(split: Split, size: int = 32, steps: int = STEPS) -> xr.Dataset:
    """Every initial state of a split under each of the 16 correlated pairs of controls."""
    return solve(initial_states(split, size), *factual_controls(), steps=steps)


def _axis(size: int) -> np.ndarray:
    return 2 * np.pi * np.arange(size) / size

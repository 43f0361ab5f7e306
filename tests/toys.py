"""Small systems with known solutions, shared by the tests."""

import numpy as np
import torch
import xarray as xr
from torch import nn

import sci_reroute as rr

KEEP = 0.9


class Relaxation(nn.Module):
    """x' = 0.9 x + a + 2 b (+ noise), and the diagnostic y = 3 x."""

    def __init__(self, noise=None):
        super().__init__()
        self.noise = noise

    def forward(self, fields):
        x = fields["x"]
        following = KEEP * x + fields["a"] + 2 * fields["b"]
        return {"x": following if self.noise is None else following + self.noise(x), "y": 3 * x}


def relaxation(noise=None):
    return rr.Emulator(Relaxation(noise), inputs=["x", "a", "b"], outputs=["x", "y"])


def relaxation_data(trajectories=12, steps=20, scatter=0.0, seed=0):
    """Exact trajectories, in which b equals a but for `scatter`."""
    rng = np.random.default_rng(seed)
    a = np.linspace(0, 1, trajectories)
    b = a + scatter * rng.standard_normal(trajectories)
    x = relax(3 * rng.standard_normal(trajectories), a, b, steps)
    y = np.concatenate([np.full((trajectories, 1), np.nan), 3 * x[:, :-1]], axis=1)
    both = ("trajectory", "time")
    return xr.Dataset(
        {"x": (both, x, {"units": "K"}), "y": (both, y), "a": ("trajectory", a), "b": ("trajectory", b)},
        coords={"time": 0.5 * np.arange(steps + 1), "trajectory": np.arange(trajectories)},
    )


def relax(start, a, b, steps):
    """The analytic solution, as (trajectory, time)."""
    kept = KEEP ** np.arange(steps + 1)
    rest = np.broadcast_to((np.asarray(a) + 2 * np.asarray(b)) / (1 - KEEP), np.shape(start))
    return np.outer(start, kept) + np.outer(rest, 1 - kept)


def linear_emulator(seed=0, inputs=("x", "a", "b"), outputs=("x",), **options):
    torch.manual_seed(seed)
    net = nn.Linear(len(inputs) * options.get("history", 1), len(outputs))
    return rr.Emulator.from_channels(net, inputs, outputs, **options)


def weights(model):
    return {key: value.clone() for key, value in model.state_dict().items() if torch.is_tensor(value)}


def same_weights(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)

"""One small emulator of each kind, for x' = 0.9 x + a + 2 b, with data to match.

Each network is a linear map beside layers of its kind. In an `exact` one those add nothing.
"""

import numpy as np
import torch
import xarray as xr
from sklearn.linear_model import Ridge
from torch import nn
from toys import KEEP, relax

import sci_reroute as rr

NAMES, STEPS, CELLS = ["x", "a", "b"], 10, 8
TRUTH = np.array([KEEP - 1, 1, 2])


class Network(nn.Module):
    """(batch, 3, *space) to the change in x."""

    def __init__(self, exact, width):
        super().__init__()
        self.linear, self.head = nn.Linear(3, 1, bias=False), nn.Linear(width, 1, bias=False)
        self.linear.weight.data[:] = torch.tensor(TRUTH * exact)
        self.head.weight.data *= 0.1 * (not exact)

    def join(self, given, features):
        return (self.linear(given.movedim(1, -1)) + self.head(features.movedim(1, -1))).movedim(-1, 1)


class Perceptron(Network):
    def __init__(self, exact):
        super().__init__(exact, 8)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Tanh())

    def forward(self, given):
        return self.join(given, self.layers(given))


class UNet(Network):
    def __init__(self, exact):
        super().__init__(exact, 7)
        self.down = nn.Sequential(nn.Conv1d(3, 4, 2, stride=2), nn.BatchNorm1d(4), nn.ReLU())
        self.up = nn.ConvTranspose1d(4, 4, 2, stride=2)

    def forward(self, given):
        return self.join(given, torch.cat([given, self.up(self.down(given))], 1))


class Recurrent(Network):
    def __init__(self, exact):
        super().__init__(exact, 4)
        self.cell = nn.GRUCell(3, 4)

    def forward(self, given, memory):
        memory = self.cell(given, memory)
        return self.join(given, memory), memory


class Graph(Network):
    def __init__(self, exact):
        super().__init__(exact, 4)
        self.message = nn.Linear(6, 4)
        self.register_buffer(
            "edges", torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 0], [3, 6, 1, 7, 2, 0, 4, 5, 5]])
        )

    def forward(self, given):
        nodes = given.movedim(1, -1)
        messages = self.message(torch.cat([nodes[:, end] for end in self.edges], -1)).tanh()
        received = nodes.new_zeros(*nodes.shape[:2], 4).index_add(1, self.edges[1], messages)
        return self.join(given, received.movedim(-1, 1))


class Diffusion(Network):
    """Deterministic denoising from a draw of noise, of which a hundredth is left."""

    def __init__(self, exact):
        super().__init__(exact, 4)
        self.denoiser = nn.Sequential(nn.Linear(4, 4), nn.Tanh())

    def forward(self, given):
        sample = torch.randn_like(given[:, :1])
        for _ in range(2):
            sample = torch.lerp(sample, self.join(given, self.denoiser(torch.cat([given, sample], 1))), 0.9)
        return sample / 0.99


def channels(kind, **options):
    def build(exact):
        torch.manual_seed(0)
        return rr.Emulator.from_channels(kind(exact), NAMES, ["x"], residual=True, **options)

    return build


def function(exact):
    """Unless it is exact, it takes b for a, and is a little off."""
    keep, a, b = (KEEP, 1, 2) if exact else (0.88, 0, 3)
    return rr.Emulator.from_function(lambda f: {"x": keep * f["x"] + a * f["a"] + b * f["b"]}, NAMES, ["x"])


def estimator(exact):
    model = Ridge(1e-9).fit(np.eye(4, 3), np.eye(4, 3) @ TRUTH) if exact else Ridge(1e-3)
    return rr.Emulator.from_estimator(model, NAMES, ["x"], residual=True)


def runs(scatter=0.0, dim=None, land=False):
    """a equals b, but for `scatter`."""
    rng = np.random.default_rng(0)
    b = np.linspace(0, 1, 20)
    a = b + scatter * rng.standard_normal(20)
    x = np.stack([relax(3 * rng.standard_normal(20), a, b, STEPS) for _ in range(CELLS)], -1)
    x[..., 2] = np.nan if land else x[..., 2]
    state = (("trajectory", "time", dim), x) if dim else (("trajectory", "time"), x[..., 0])
    return xr.Dataset({"x": state, "a": ("trajectory", a), "b": ("trajectory", b)}).astype(np.float32)


KINDS = {
    "MLP": (channels(Perceptron), {}),
    "U-Net with batch norm": (channels(UNet), {"dim": "i"}),
    "GRU": (channels(Recurrent, recurrent=True, warm_up=2), {}),
    "graph network": (channels(Graph), {"dim": "node"}),
    "diffusion sampler": (channels(Diffusion), {}),
    "masked ocean": (channels(UNet), {"dim": "lon", "land": True}),
    "function": (function, {}),
    "estimator": (estimator, {}),
}

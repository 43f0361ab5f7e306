"""Keep a pinned network from taking a cold stratosphere as its new sign of a warm climate.

CO2 cools the stratosphere, so in factual data that temperature tells the climate as well as CO2 did. Half of
the training windows therefore start with each stratospheric layer shifted by a random constant, and all else
must go on as it did. This assumes that the mean temperature up there does not drive the rest.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sci_reroute.ace.emulator import ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.rerouted import ReRouted

STRATOSPHERE_PA = 15_000
# In kelvin: about half of what quadrupled CO2 does to the top layer, and to those below it.
TOP_SPREAD, LOWER_SPREAD = 12.0, 4.0
SEES_THE_STRATOSPHERE = ("ULWRFtoa", "FLUT")
PLAUSIBLE_RELAXATION_DAYS = (5, 100)
LEAST_CORRELATION = 0.8


@dataclass(frozen=True)
class Shift:
    """`kept` is the share of a shift that is left after a step. If it is NaN, the layer leaves the loss."""

    spread: float
    kept: float


@dataclass(frozen=True)
class Jitter:
    shifts: dict[str, Shift]

    @staticmethod
    def of(model: Emulator, windows: Iterable[Fields]) -> "Jitter":
        """A layer in balance with the pathway's heating G has T = T0 + tau G, so a shift fades in tau steps.

        tau is the slope of the layer's global mean against G over factual `windows` (time, lat, lon).
        """
        ace = ace_of(model)
        lower_edges = (ace.grid.ak + ace.grid.bk * 1e5)[1:]
        names = [f"air_temperature_{layer}" for layer in np.flatnonzero(lower_edges <= STRATOSPHERE_PA)]
        names = [name for name in names if name in ace.state]
        pairs: dict[str, list[list[float]]] = {name: [] for name in names}
        if isinstance(model, ReRouted):
            device = next(model.parameters()).device
            for window in windows:
                fields = {name: window[name][:1].to(device) for name in model.inputs}
                for name, heating in model.increments(fields).items():
                    if name in pairs:
                        pairs[name].append(
                            [_global_mean(x, ace.grid.weights) for x in (heating, fields[name])]
                        )
        step_days = ace.grid.timestep.total_seconds() / 86400
        return Jitter(
            {
                name: Shift(
                    LOWER_SPREAD if index else TOP_SPREAD, 1 - 1 / _relaxation(pairs[name], step_days)
                )
                for index, name in enumerate(names)
            }
        )

    def __call__(self, window: Fields, seed: Sequence[int]) -> Fields:
        random = np.random.default_rng(seed)
        if not self.shifts or random.random() < 0.5:
            return window
        shifted = dict(window)
        for name, shift in self.shifts.items():
            shifted[name] = window[name] + random.normal(0, shift.spread) * _fading(shift.kept, window[name])
        for name in set(SEES_THE_STRATOSPHERE) & set(window):
            shifted[name] = window[name] * _fading(math.nan, window[name])
        return shifted


def _fading(kept: float, series: Tensor) -> Tensor:
    """1, kept, kept^2... along time. fme leaves a target of NaN out of its loss."""
    return torch.tensor([kept**step for step in range(len(series))]).view(-1, 1, 1)


def _global_mean(values: Tensor, weights: np.ndarray) -> float:
    zonal = values[0].mean(-1).expand(len(weights))
    return float(np.average(zonal.cpu().numpy(), weights=weights))


def _relaxation(pairs: list[list[float]], step_days: float) -> float:
    """In steps. NaN unless the layer clearly follows the pathway, at a rate that radiation could have."""
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        return math.nan
    heating, temperature = np.transpose(pairs)
    steps = float(np.polyfit(heating, temperature, 1)[0])
    shortest, longest = PLAUSIBLE_RELAXATION_DAYS
    follows = np.corrcoef(heating, temperature)[0, 1] >= LEAST_CORRELATION
    return steps if follows and shortest <= steps * step_days <= longest else math.nan

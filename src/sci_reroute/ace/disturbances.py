"""Two disturbances of the state that a training window starts from.

Jitter keeps a pinned network from taking a cold stratosphere as its new sign of a warm climate. CO2 cools the
stratosphere, so in factual data that temperature tells the climate as well as CO2 did. Half of the windows
therefore start with each stratospheric layer shifted by a random constant, which must fade while all else goes
on as it did. This assumes that the mean temperature up there does not drive the rest.

Noise teaches a network to return from states that are not in its data, which keeps a long run from drifting.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from sci_reroute.ace.emulator import ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.errors import ReRouteError

STRATOSPHERE_PA = 15_000
# In kelvin: about half of what quadrupled CO2 does to the top layer, and to those below it.
TOP_SPREAD, LOWER_SPREAD = 12.0, 4.0
SEES_THE_STRATOSPHERE = ("ULWRFtoa", "FLUT")
USUAL_RELAXATION_DAYS, PLAUSIBLE_RELAXATION_DAYS = 30.0, (5, 100)
LEAST_CORRELATION = 0.8


@dataclass(frozen=True)
class Shift:
    """`spread` is in kelvin, and `kept` is the share of a shift that is left after a step."""

    spread: float
    kept: float


@dataclass(frozen=True)
class Jitter:
    shifts: dict[str, Shift]

    @staticmethod
    def of(model: Emulator, windows: Iterable[Fields]) -> "Jitter":
        """`windows` are factual, with fields as (time, lat, lon)."""
        ace = ace_of(model)
        aloft = np.flatnonzero((ace.grid.ak + ace.grid.bk * 1e5)[1:] <= STRATOSPHERE_PA)
        names = [name for layer in aloft if (name := f"air_temperature_{layer}") in ace.state]
        step_days = ace.grid.timestep.total_seconds() / 86400
        days = dict.fromkeys(names, USUAL_RELAXATION_DAYS) | _relaxation_days(
            model, names, windows, step_days
        )
        return Jitter(
            {
                name: Shift(LOWER_SPREAD if index else TOP_SPREAD, 1 - step_days / days[name])
                for index, name in enumerate(names)
            }
        )

    def __call__(self, window: Fields, random: np.random.Generator) -> Fields:
        shifted = window | {shift_of(name): torch.zeros_like(window[name]) for name in self.shifts}
        if not self.shifts or random.random() < 0.5:
            return shifted
        for name, shift in self.shifts.items():
            fading = shift.kept ** torch.arange(len(window[name])).view(-1, 1, 1)
            shifted[shift_of(name)] += random.normal(0, shift.spread) * fading
            shifted[name] = window[name] + shifted[shift_of(name)]
        for name in set(SEES_THE_STRATOSPHERE) & set(window):  # fme leaves a target of NaN out of its loss.
            shifted[name] = torch.cat([window[name][:1], window[name][1:] * torch.nan])
        return shifted


@dataclass(frozen=True)
class Noise:
    """Uniform and independent at each point, over a range of `widths`. The targets stay as they were."""

    widths: dict[str, float]

    @staticmethod
    def of(model: Emulator, changes: float) -> "Noise":
        """Over a range of this many of each state's typical one-step changes."""
        ace = ace_of(model)
        normalization = (
            ace.config.normalization
        )  # A legacy checkpoint keeps the changes as its loss's scales.
        if (typical := normalization.residual or normalization.loss) is None:
            raise ReRouteError(
                "Expected the checkpoint to hold one-step changes to scale noise by, found none."
            )
        return Noise({name: changes * typical.stds[name] for name in ace.state})

    def __call__(self, window: Fields, random: np.random.Generator) -> Fields:
        noisy = window | {name: window[name].clone() for name in self.widths}
        for name, width in self.widths.items():
            noisy[name][0] += width * torch.from_numpy(
                random.random(window[name].shape[1:], np.float32) - 0.5
            )
        return noisy


def shift_of(name: str) -> str:
    """The key under which a window keeps what jitter added to this field."""
    return f"shift of {name}"


def _relaxation_days(
    model: Emulator, names: Sequence[str], windows: Iterable[Fields], step_days: float
) -> dict[str, float]:
    """A layer in balance with the pathway's heating G has T = T0 + tau G, so a shift fades in tau steps.

    tau is the slope of the layer's global mean against G, where it clearly follows G at a rate that
    radiation could have.
    """
    if not model.rerouted:
        return {}
    weights, device = ace_of(model).grid.weights, next(model.parameters()).device
    pairs: dict[str, list[list[float]]] = {name: [] for name in names}
    for window in windows:
        fields = {name: window[name][:1].to(device) for name in model.inputs}
        for name, heating in model.increments(fields).items():
            if name in pairs:
                pairs[name].append([_global_mean(values, weights) for values in (heating, fields[name])])
    found, (shortest, longest) = {}, PLAUSIBLE_RELAXATION_DAYS
    for name, points in pairs.items():
        if len(points) >= 3 and np.ptp(points, axis=0).all():
            heating, temperature = np.transpose(points)
            days = float(np.polyfit(heating, temperature, 1)[0]) * step_days
            if np.corrcoef(heating, temperature)[0, 1] >= LEAST_CORRELATION and shortest <= days <= longest:
                found[name] = days
    return found


def _global_mean(values: torch.Tensor, weights: np.ndarray) -> float:
    zonal = values[0].mean(-1).expand(len(weights))
    return float(np.average(zonal.cpu().numpy(), weights=weights))

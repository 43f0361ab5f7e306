"""Keep a pinned network from taking the air's own warmth as its new sign of the climate.

In factual data the surface, the troposphere and the stratosphere warm and cool together, so nothing shows
which of them follows which. Some training windows therefore start with whole layers shifted, and their
targets are the true ones plus what is left of the shift. This assumes that such a shift fades, within days
near a surface that stays as it was, and that the stratosphere's mean temperature does not drive the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from sci_reroute.ace.emulator import ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.rerouted import ReRouted

STRATOSPHERE_PA = 15_000
SHARE_SHIFTED_ALOFT, SHARE_SHIFTED_BELOW = 1 / 2, 1 / 3
# In kelvin: about half of what quadrupled CO2 does to the top layer, to the rest of the stratosphere, and
# with its warmer seas to the whole troposphere. Each variable there also moves on its own.
TOP_SPREAD, STRATOSPHERE_SPREAD, SHARED_SPREAD, OWN_SPREAD = 12.0, 4.0, 2.5, 0.8
# How long a shift takes to fade to 1/e. The stratosphere's is used where the data do not give it.
STRATOSPHERE_DAYS, TROPOSPHERE_DAYS, LOWEST_LAYER_DAYS = 30.0, 4.0, 1.5
PLAUSIBLE_STRATOSPHERE_DAYS = (5, 100)
LEAST_CORRELATION = 0.8
WATER_PER_KELVIN = 0.07  # Clausius-Clapeyron.
SEES_THE_STRATOSPHERE = ("ULWRFtoa", "FLUT")


@dataclass(frozen=True)
class Shift:
    """`spread` is in kelvin, and `kept` is the share of a shift that is left after a step."""

    spread: float
    kept: float
    is_water: bool = False

    def apply(self, series: torch.Tensor, kelvin: float) -> torch.Tensor:
        fading = kelvin * self.kept ** torch.arange(len(series)).view(-1, 1, 1)
        if self.is_water:
            return series + fading * WATER_PER_KELVIN * series[0].mean(-1, keepdim=True)
        return series + fading


@dataclass(frozen=True)
class Jitter:
    """What a shift does to the `fluxes` is unknown, so those that feel it leave the loss."""

    stratosphere: dict[str, Shift]
    troposphere: dict[str, Shift]
    fluxes: Sequence[str]

    @staticmethod
    def of(model: Emulator, windows: Iterable[Fields]) -> "Jitter":
        """`windows` are factual, with fields as (time, lat, lon)."""
        ace = ace_of(model)
        aloft = (ace.grid.ak + ace.grid.bk * 1e5)[1:] <= STRATOSPHERE_PA
        step_days = ace.grid.timestep.total_seconds() / 86400

        def kept(days: float) -> float:
            return max(0, 1 - step_days / days)

        high = [name for k in np.flatnonzero(aloft) if (name := f"air_temperature_{k}") in ace.state]
        days = _relaxation_days(model, high, windows, step_days)
        stratosphere = {
            name: Shift(STRATOSPHERE_SPREAD if index else TOP_SPREAD, kept(days.get(name, STRATOSPHERE_DAYS)))
            for index, name in enumerate(high)
        }
        troposphere = {
            name: Shift(
                OWN_SPREAD, kept(TROPOSPHERE_DAYS if k < len(aloft) - 1 else LOWEST_LAYER_DAYS), is_water
            )
            for kind, is_water in (("air_temperature", False), ("specific_total_water", True))
            for k in np.flatnonzero(~aloft)
            if (name := f"{kind}_{k}") in ace.state
        }
        return Jitter(stratosphere, troposphere, [name for name in ace.outputs if name not in ace.state])

    def __call__(self, window: Fields, seed: Sequence[int]) -> Fields:
        random, shifted, unknown = np.random.default_rng(seed), dict(window), set[str]()
        for shifts, share, shared_spread, affected in (
            (self.stratosphere, SHARE_SHIFTED_ALOFT, 0, SEES_THE_STRATOSPHERE),
            (self.troposphere, SHARE_SHIFTED_BELOW, SHARED_SPREAD, self.fluxes),
        ):
            if shifts and random.random() < share:
                shared = random.normal(0, shared_spread)
                for name, shift in shifts.items():
                    shifted[name] = shift.apply(window[name], random.normal(shared, shift.spread))
                unknown.update(affected)
        for name in unknown & set(window):  # fme leaves a target of NaN out of its loss.
            shifted[name] = torch.cat([window[name][:1], window[name][1:] * torch.nan])
        return shifted


def _relaxation_days(
    model: Emulator, names: Sequence[str], windows: Iterable[Fields], step_days: float
) -> dict[str, float]:
    """A layer in balance with the pathway's heating G has T = T0 + tau G, so a shift fades in tau steps.

    tau is the slope of the layer's global mean against G, where it clearly follows G at a rate that
    radiation could have.
    """
    if not isinstance(model, ReRouted):
        return {}
    weights, device = ace_of(model).grid.weights, next(model.parameters()).device
    pairs: dict[str, list[list[float]]] = {name: [] for name in names}
    for window in windows:
        fields = {name: window[name][:1].to(device) for name in model.inputs}
        for name, heating in model.increments(fields).items():
            if name in pairs:
                pairs[name].append([_global_mean(values, weights) for values in (heating, fields[name])])
    found, (shortest, longest) = {}, PLAUSIBLE_STRATOSPHERE_DAYS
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

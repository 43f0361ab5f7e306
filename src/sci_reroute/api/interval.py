"""The 90% interval of an effect, from more members of the same query. No model is trained for it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.core.correction import DOUBT, WHOLE, Correction
from sci_reroute.core.drawn import DRAW, Drawn
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.modules import copy_module
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.intervention import MEMBER
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL, Labeller
from sci_reroute.engine.preflight import running
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.rollout import BlowUp, Rollout
from sci_reroute.engine.stepper import Stepper
from sci_reroute.engine.stores import MemoryStore
from sci_reroute.engine.streaming import stream
from sci_reroute.engine.tensor_files import assign_weights, weights_of
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Precision
from sci_reroute.trust.outcome import Z_90
from sci_reroute.trust.record import record_of

BOUND = "bound"
VALUES_AT_ONCE = 2**23
MOST_BYTES = 2**28  # Of an answer. Its members are held in memory.
KEPT_BY_WINSORISING = 0.89  # Of the squares of 32 normal numbers.
MOST_WEIGHTS_KEPT = 2**20

Reduce = Callable[[xr.Dataset], xr.Dataset]


@dataclass
class Interval:
    """effect +- 1.645 sigma, where sigma^2 = share * sum over draws of (the draw's effect - the model's)^2.

    An effect is seldom linear in a `Between`, so with one each side has its own sigma, from the draws on that side.
    No draw shows what a model cannot represent, so a variance for that is added. The polynomial is taken to miss
    the effect by the share of the data's spread that its held-out runs miss them by, less their noise. Any other
    network misses it by the whole error of those runs. Neither is over DOUBT of the effect.

    The draws run when first asked for, on the model as it was at the query.
    """

    forcing: Forcing
    recorder: Callable[[], Recorder]
    names: Sequence[str]
    members: Sequence[int] | None
    seed: int
    tile: int
    precision: Precision | None
    device: torch.device

    def __post_init__(self) -> None:
        model = self.forcing.model
        self.record, self.gains, self.posterior = (
            record_of(model),
            dict(model.gains),
            replace(model.posterior),
        )
        weights = weights_of(model)
        small = sum(values.numel() for values in weights.values()) <= MOST_WEIGHTS_KEPT
        self.weights = {name: values.detach().clone() for name, values in weights.items()} if small else None
        self._kept: list[xr.Dataset] | None = None

    def __call__(self, effect: xr.Dataset, reduce: Reduce) -> xr.Dataset:
        centre = reduce(effect)
        signs, sides = xr.DataArray([-1, 1], {BOUND: ["low", "high"]}), bool(self._model.ranges)
        variance = xr.zeros_like(centre)
        try:
            if self.forcing.arms > 1:
                moves = (reduce(effect + departure) - centre for departure in self._departures(effect))
                squares = (2 * (signs * moved).clip(min=0) ** 2 if sides else moved**2 for moved in moves)
                at_random = self.posterior.draws is not None and not sides
                variance = self._draws.share * (_winsorised(squares) if at_random else sum(squares, variance))
        except BlowUp:  # The data allow a model that blows up on this query.
            variance = variance + math.inf
        for name, values in centre.data_vars.items():
            over = [dim for dim in values.dims if dim not in self.forcing.intervention.sweep]
            size = (values**2).mean(over) ** 0.5
            variance[name] = variance[name] + self._miss(str(name), size) ** 2 * (values != 0)
        bounds = (centre + Z_90 * signs * variance**0.5).transpose(BOUND, ...)
        for name, values in centre.data_vars.items():
            bounds[name].attrs = values.attrs
        return bounds

    def _miss(self, name: str, size: xr.DataArray) -> xr.DataArray:
        """The model's own error in an effect whose root mean square is `size`."""
        record = self.record or {}
        if "unexplained" in record:
            return min(record["unexplained"].get(name, 0), DOUBT) * size
        error = record.get("replay", {}).get("errors", {}).get(name, 0)
        return (DOUBT * size).clip(max=math.inf if error is None else error)

    @cached_property
    def _model(self) -> Emulator:
        model = self.forcing.model
        if record_of(model) is self.record and model.gains == self.gains:
            return model
        if self.weights is None:
            raise ReRouteError(
                "The model has changed since this answer, and its interval was never asked for. "
                "Ask for answer.interval before you fine-tune the model again, or run the query again."
            )
        model = copy_module(model)
        assign_weights(model, self.weights)
        model.gains, model.posterior = self.gains, self.posterior
        return model

    @cached_property
    def _draws(self) -> Correction:
        return self.posterior.draws or _one_at_a_time(self._model, self.record or {})

    def _departures(self, effect: xr.Dataset) -> Iterator[xr.Dataset]:
        values = sum(each.size for each in effect.data_vars.values())
        if self._kept is None and values * len(self._draws) <= VALUES_AT_ONCE:
            self._kept = list(self._run_all(len(self._draws) + 1))
        return iter(self._kept or self._run_all(max(1, VALUES_AT_ONCE // values)))

    def _run_all(self, together: int) -> Iterator[xr.Dataset]:
        """Draw -1 is the model itself, run in the same way. A `Between` has one value for a whole batch."""
        together, own = 1 if self._model.ranges else together, None
        for first in range(-1, len(self._draws), together):
            for effect in self._run(range(first, min(first + together, len(self._draws)))):
                if own is None:
                    own = effect
                else:
                    yield effect - own

    def _run(self, draws: range) -> list[xr.Dataset]:
        model, members, quantiles = self._model, list(self.members or [0]), self._model.quantiles
        try:
            if quantiles and draws[0] >= 0:
                model.quantiles = (self._draws.quantiles[draws[0]].numpy() + quantiles).tolist()
            with running(drawn := Drawn(model, self._draws), self.device):
                stepper = Stepper(drawn, self.device, self.tile, self.precision, compile=False)
                numbers = {DRAW: torch.tensor(draws).repeat_interleave(len(members))}
                rollout = Rollout(stepper, self.forcing, members * len(draws), self.seed, by_member=numbers)
                store = MemoryStore(Labeller(rollout, self.names, with_members=True), self.recorder())
                stream(rollout, store, (), progress=False)
        finally:
            model.quantiles = quantiles
        arms = store.datasets()
        effects = arms[COUNTERFACTUAL].drop_vars(MEMBER) - arms[FACTUAL].drop_vars(MEMBER)
        if self.members is None:
            return [effects.isel({MEMBER: index}) for index in range(len(draws))]
        return [
            effects.isel({MEMBER: own}) for own in np.arange(effects.sizes[MEMBER]).reshape(len(draws), -1)
        ]


def _winsorised(squares: Iterator[xr.Dataset]) -> xr.Dataset:
    """Their sum, with the two largest cut down to the third. A 90% interval owes nothing to a rare wild draw."""
    first = next(squares)
    largest = {
        name: [np.zeros_like(x.values), np.zeros_like(x.values), x.values]
        for name, x in first.data_vars.items()
    }
    rest = {name: np.zeros_like(x.values) for name, x in first.data_vars.items()}
    for square in squares:
        for name, kept in largest.items():
            smallest, *largest[name] = np.sort([*kept, square[name].values], axis=0)
            rest[name] = rest[name] + smallest
    return first.copy(data={name: (rest[name] + 3 * largest[name][0]) / KEPT_BY_WINSORISING for name in rest})


def _one_at_a_time(model: Emulator, record: Mapping[str, Any]) -> Correction:
    """A member for each size and each `Between`, one standard deviation up.

    That is the fit's own where the data determine it. Otherwise it is the stated range, or else DOUBT of the size.
    """
    gains = record.get("gains", {})
    parts = [WHOLE] if len(model.rerouted) == 1 or WHOLE in record.get("ties", {}) else list(model.rerouted)
    sizes = []
    for part in parts:
        value, found = model.gains[name := part or model.rerouted[0]], gains.get(name, {})
        doubt = 0 if model.ranges and len(parts) == 1 else DOUBT * abs(value)
        if found.get("interval") and not record.get("coefficients"):
            error = (found["interval"][1] - found["estimate"]) / Z_90
            doubt = math.hypot(error, value - found["estimate"]) if found["identified"] else min(doubt, error)
        sizes.append(doubt)
    quantiles = []
    for name, stated in model.ranges.items():
        fitted = record.get("coefficients", {}).get(name, {}).get("interval")
        left = np.ptp(fitted) / (0.9 * (stated.high - stated.low)) if fitted else 1
        quantiles.append(min(1, left))
    moves = torch.diag(torch.tensor(sizes + quantiles, dtype=torch.float64))
    moves = moves[moves.any(1)] if moves.any() else moves
    share = 1.0
    if model.ranges:  # At both ends of each interval, since what lies between is no straight line.
        moves, share = Z_90 * torch.cat([moves, -moves]), 0.5 / Z_90**2
    sized = [(part, "") for part in parts]
    return Correction(
        sized=sized, sizes=moves[:, : len(parts)], quantiles=moves[:, len(parts) :], share=share
    )

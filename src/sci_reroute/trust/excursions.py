"""Did a rollout's state stay in the range that the emulator was trained on?"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.rollout import Chunk, Rollout
from sci_reroute.trust.findings import Excursion
from sci_reroute.trust.record import record_of
from sci_reroute.trust.support import outside

MARGIN, MARGIN_IF_SAMPLED = 0.05, 0.25  # Of the training range.
RUNAWAY = 1e6  # Times the largest size that a state had in training or at the start.

# For each arm and state, the lowest and highest value so far.
Extremes = dict[str, dict[str, list[float]]]


class WatchedRollout(Rollout):
    """Notes the extremes of every state at every step, including those that the results do not keep."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.extremes: Extremes = {FACTUAL: {}, COUNTERFACTUAL: {}}
        record = record_of(self.model)
        for name, trained in record["summary"]["ranges"].items() if record else ():
            if name in self.model.state:
                largest = max(*map(abs, trained), self.forcing.initial[name].abs().max().item())
                self.limits[name] = RUNAWAY * largest or math.inf

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in super().__iter__():
            for name in self.model.state:
                self._note(FACTUAL, name, chunk.fields[name][:, :1])
                self._note(COUNTERFACTUAL, name, chunk.fields[name][:, 1:])
            yield chunk

    def _note(self, arm: str, name: str, values: torch.Tensor) -> None:
        if not values.numel():
            return
        low, high = values.amin().item(), values.amax().item()
        if math.isnan(low):  # Short trajectories are padded.
            low, high = values.nan_to_num(math.inf).amin().item(), values.nan_to_num(-math.inf).amax().item()
        known = self.extremes[arm].get(name, [low, high])
        if low <= high:
            self.extremes[arm][name] = [min(low, known[0]), max(high, known[1])]


def find_excursions(extremes: Extremes, summary: Mapping[str, Any]) -> list[Excursion]:
    """For each variable that left its range, the arm that went furthest, the furthest variable first."""
    ranges, margins = summary["ranges"], dict.fromkeys(summary["sampled"], MARGIN_IF_SAMPLED)
    found = [
        (distance, Excursion(name, arm, reached, ranges[name]))
        for arm, by_name in extremes.items()
        for name, reached in by_name.items()
        if name in ranges and (distance := outside(reached, ranges[name])) > margins.get(name, MARGIN)
    ]
    worst: dict[str, Excursion] = {}
    for _, excursion in sorted(found, key=lambda pair: -pair[0]):
        worst.setdefault(excursion.variable, excursion)
    return list(worst.values())

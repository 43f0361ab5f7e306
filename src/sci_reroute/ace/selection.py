"""Chooses which weights of a fine-tune to keep, by the climate of a free run, as Ai2 does.

A loss over a few steps cannot see a slow drift. So after each round the averaged weights run freely
through the validation times, and their time means are scored against the data's.
"""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.reading import rollout_data
from sci_reroute.api.what_if import what_if
from sci_reroute.climate.scores import aggregate_error, time_mean
from sci_reroute.climate.windows import Piece
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.drafts import write_atomically
from sci_reroute.data.trajectories import TIME
from sci_reroute.engine.ranks import Ranks
from sci_reroute.engine.rollout import BlowUp

MOST_RUNS = 4
# Weights are sound if neither score is more than this many times that of the starting weights. The climate
# gets more room, since a free run's weather is in its score.
TOLERANCES = {"validation_loss": 1.05, "climate_error": 1.25}


class FreeRuns:
    """Rollouts from the start of the longest few stretches, of `steps` each, or of `budget` steps in all."""

    def __init__(
        self, model: Emulator, pieces: list[Piece], steps: int | None, budget: int, ranks: Ranks
    ) -> None:
        chosen = sorted(pieces, key=lambda piece: -piece.count)[:MOST_RUNS]
        steps = max(1, budget // len(chosen)) if steps is None else steps
        self.lengths = [min(steps, piece.count - 1) for piece in chosen]
        self.ranks, self.stds = ranks, {name: ace_of(model).stds[name] for name in model.outputs}
        self.cases = []
        for piece, length in list(zip(chosen, self.lengths, strict=True))[ranks.index :: ranks.count]:
            run = piece.run.isel({TIME: slice(piece.first, piece.first + length + 1)})
            later = run.isel({TIME: slice(1, None)})
            means = {
                name: time_mean(later[name]) if TIME in later[name].dims else later[name]
                for name in self.stds
            }
            self.cases.append((rollout_data(model, run), xr.Dataset(means)))

    def error(self, model: Emulator) -> float:
        """The aggregate climate error, averaged over the runs. It is infinite if one blows up."""
        total = torch.zeros(1, dtype=torch.float64)
        for given, truth in self.cases:
            try:
                answer = what_if(model, given, mean="all", precision=None, progress=False)
                total += aggregate_error(answer.factual, truth, self.stds).member_wise
            except BlowUp:
                total += math.inf
        self.ranks.barrier()
        self.ranks.all_reduce([total])
        return total.item() / len(self.lengths)


class Scoreboard:
    """The scores after each round, kept in a file so that a resume chooses as an unbroken run would.

    Args:
        adapting: the starting weights are no candidate, since they would count the pathway twice.
    """

    def __init__(self, path: Path, adapting: bool, leading: bool) -> None:
        self.path, self.adapting, self.leading = path, adapting, leading
        saved = json.loads(path.read_bytes()) if path.is_file() else {}
        self.rounds: dict[int, dict[str, float]] = {int(update): scores for update, scores in saved.items()}

    def add(self, update: int, scores: dict[str, float]) -> None:
        self.rounds[update] = scores
        if self.leading:
            write_atomically(self.path, json.dumps(self.rounds, indent=1).encode())

    def merit(self, update: int) -> float | None:
        """What the weights are ranked by, lowest first. None if they are not sound."""
        scores, start = self.rounds[update], self.rounds.get(0, {})
        for name, value in scores.items():
            if not math.isfinite(value) or value > TOLERANCES[name] * start.get(name, math.inf):
                return None
        return scores.get("climate_error", scores["validation_loss"])

    def best_update(self) -> int:
        """0 if no trained weights are to be kept. A tie goes to the later, as in fme."""
        candidates = [update for update in sorted(self.rounds, reverse=True) if update or not self.adapting]
        merits = {update: merit for update in candidates if (merit := self.merit(update)) is not None}
        return min(merits, key=merits.__getitem__, default=0)

    def describe(self, update: int) -> str:
        return ", ".join(
            f"{name.replace('_', ' ')} {value:.5g}"
            if np.isfinite(value)
            else f"{name.replace('_', ' ')} not finite"
            for name, value in self.rounds.get(update, {}).items()
        )

    def table(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self.rounds, orient="index").reindex(columns=list(TOLERANCES))

"""Counterfactual errors of fine-tuned emulators, as the pathway's error and the drivers' correlation vary."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr

import sci_reroute as rr
from sci_reroute.bench.intervals import score_interval
from sci_reroute.bench.trust.equations import SYSTEMS, System
from sci_reroute.bench.trust.runs import factual_runs
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import Pathway
from sci_reroute.systems.advection_diffusion import equation, protocol

SCALES = (0.5, 0.7, 1.4)
CORRELATIONS = (0.5, 0.95, 0.999, 1.0)
NOISES = (0.0, 0.03)  # Of each state's standard deviation.
PATHWAYS: dict[str, dict[str, Any]] = {
    "exact": {},
    "0.7 times": {"scale": 0.7},
    "missing term": {"complete": False},
    "wrong sign": {"scale": -1},
}
TEST_SEED_OFFSET = 10**6


@dataclass
class Problem:
    """A pretrained emulator, and a query whose true answer is used for scoring alone."""

    data: xr.Dataset
    pretrained: rr.Emulator
    reroute: Callable[..., rr.ReRouted]
    test: xr.Dataset
    do: dict[str, Any]
    truth: xr.Dataset
    effect: xr.Dataset
    seed: int
    updates: int
    answer: rr.Answer | None = None  # The latest model's.

    def error(self, model: rr.Emulator, calibrate: bool = True) -> float:
        """After fine-tuning: the RMSE of the counterfactual run, in standard deviations of each state."""
        rr.finetune(
            model, self.data, updates=self.updates, seed=self.seed, calibrate=calibrate, progress=False
        )
        return self._error_of(model)

    def _error_of(self, model: rr.Emulator) -> float:
        try:
            self.answer = rr.what_if(model, self.test, self.do, progress=False)
        except rr.BlowUp:
            self.answer = None
            return np.inf
        answer = self.answer.counterfactual
        squares = [
            (((answer[name] - self.truth[name]) / self.data[name].std()) ** 2).mean() for name in model.state
        ]
        return float(np.sqrt(np.mean(squares)))

    def baseline_error(self) -> float:
        """After as many more updates. The polynomial is solved for, so more would give it the same weights."""
        solved = self.pretrained.posterior.draws is not None
        return self._error_of(self.pretrained) if solved else self.error(copy.deepcopy(self.pretrained))

    def interval(self) -> dict[str, float]:
        return score_interval(self.answer, self.effect) if self.answer else {"coverage": 0.0}


def small_problem(
    system: System,
    seed: int,
    updates: int,
    correlation: float = 0.95,
    noise: float = 0,
    network: str | None = None,
) -> Problem:
    """The query mirrors the driver in its range: high where it was low, against its proxy."""
    data = factual_runs(system, seed, correlation, noise)
    test = factual_runs(system, seed + TEST_SEED_OFFSET, correlation)
    pretrained = rr.new_emulator(
        data, [*system.starts, *system.ranges], list(system.starts), network, seed=seed
    )
    rr.finetune(pretrained, data, updates=updates, seed=seed, progress=False)
    do = {system.driver: lambda values: sum(system.ranges[system.driver]) - values}
    truth = rr.what_if(system.simulator(), test, do, progress=False)

    def reroute(**options: Any) -> rr.ReRouted:
        return rr.ReRouted(pretrained, system.reference, system.pathway(**options))

    return Problem(data, pretrained, reroute, test, do, truth.counterfactual, truth.effect, seed, updates)


def transport_problems(seed: int, updates: int) -> dict[str, Problem]:
    """The paper's advection-diffusion on a 16 x 16 grid, with a small FNO, rerouting both controls or D alone."""
    data = protocol.factual_data("train", size=16, steps=20)
    pretrained = rr.new_emulator(data, ["u", "c", "D"], ["u"], width=8, seed=seed)
    rr.finetune(pretrained, data, updates=updates, seed=seed, progress=False)
    states, (c, D) = protocol.initial_states("test", 16), protocol.factual_controls()
    test, truth = protocol.solve(states, c, D, steps=50), protocol.solve(states, c, D[::-1], steps=50)

    def problem(reference: dict[str, float]) -> Problem:
        def reroute(scale: float = 1) -> rr.ReRouted:
            return rr.ReRouted(pretrained, reference, _scaled(equation.pathway, scale), entry="input")

        return Problem(data, pretrained, reroute, test, {"D": truth["D"]}, truth, truth - test, seed, updates)

    low = protocol.D_RANGE[0]
    return {"transport (c, D)": problem({"c": 1.0, "D": low}), "transport D": problem({"D": low})}


def small_repairs(seeds: Sequence[int], updates: int) -> list[dict[str, Any]]:
    return [
        _repair(name, small_problem(system, seed, updates))
        for name, system in SYSTEMS.items()
        for seed in seeds
    ]


def transport_repairs(seed: int, updates: int) -> list[dict[str, Any]]:
    return [_repair(name, problem) for name, problem in transport_problems(seed, updates).items()]


def helps(
    seeds: Sequence[int],
    updates: int,
    network: str | None = None,
    correlations: Sequence[float] = CORRELATIONS,
) -> list[dict[str, Any]]:
    """One row for each system, correlation and seed: the error of the baseline, and of ReRoute's default."""
    rows = []
    for name, system in SYSTEMS.items():
        for correlation in correlations:
            for seed in seeds:
                problem = small_problem(system, seed, updates, correlation, network=network)
                errors = {
                    kind: problem.error(problem.reroute(**options)) for kind, options in PATHWAYS.items()
                }
                row = {"system": name, "correlation": correlation, "seed": seed}
                rows.append(row | {"baseline": problem.baseline_error(), **errors})
    return rows


def rough(seeds: Sequence[int]) -> list[dict[str, Any]]:
    """One row for each rough pathway on each problem in which the driver varies on its own."""
    rows = []
    for correlation, noise, name, seed in itertools.product(CORRELATIONS[:3], NOISES, SYSTEMS, seeds):
        problem = small_problem(SYSTEMS[name], seed, 1, correlation, noise)
        row = {"system": name, "correlation": correlation, "noise": noise, "seed": seed}
        row["baseline"] = problem.baseline_error()
        for kind in ("0.7 times", "missing term"):
            error = problem.error(model := problem.reroute(**PATHWAYS[kind]))
            found = rr.assess(model, problem.data)
            rows.append(
                row | {"pathway": kind, "error": error, **problem.interval(), "term added": bool(found.terms)}
            )
            if kind == "0.7 times":
                rows[-1]["gain covered"] = found.gain.interval[0] <= 1 / 0.7 <= found.gain.interval[1]
    return rows


def _repair(name: str, problem: Problem) -> dict[str, Any]:
    row = {"system": name, "seed": problem.seed, "exact": problem.error(problem.reroute())}
    row |= problem.interval()
    row["exact, not calibrated"] = problem.error(problem.reroute(), calibrate=False)
    for scale in SCALES:
        model = problem.reroute(scale=scale)
        row |= {f"{scale} times": problem.error(model), f"gain at {scale}": model.gains[model.rerouted[0]]}
    row["0.7 times, not calibrated"] = problem.error(problem.reroute(scale=0.7), calibrate=False)
    return row | {"baseline": problem.baseline_error()}


def _scaled(pathway: Pathway, scale: float) -> Pathway:
    def scaled(fields: Fields, reference: Fields) -> Mapping[str, torch.Tensor]:
        return {name: scale * increment for name, increment in pathway(fields, reference).items()}

    return scaled

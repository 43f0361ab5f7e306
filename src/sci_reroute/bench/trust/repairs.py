"""Counterfactual errors of fine-tuned emulators, as the pathway's error and the drivers' correlation vary."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr

import sci_reroute as rr
from sci_reroute.bench.trust.equations import SYSTEMS, System
from sci_reroute.bench.trust.runs import factual_runs
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import Pathway
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.windows import find_windows
from sci_reroute.systems.advection_diffusion import equation, protocol
from sci_reroute.trust import record
from sci_reroute.trust.sampling import draw_sample, sample_size

SCALES = (0.5, 0.7, 1.4)
CORRELATIONS = (0.5, 0.95, 0.999, 1.0)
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
    seed: int
    updates: int
    seconds: float = 0  # Of processor time, in the latest fine-tune.

    def error(self, model: rr.Emulator, calibrate: bool = True) -> float:
        """After fine-tuning: the RMSE of the counterfactual run, in standard deviations of each state."""
        began = time.process_time()
        rr.finetune(
            model, self.data, updates=self.updates, seed=self.seed, calibrate=calibrate, progress=False
        )
        self.seconds = time.process_time() - began
        try:
            answer = rr.what_if(model, self.test, self.do, progress=False).counterfactual
        except rr.BlowUp:
            return np.inf
        squares = [
            (((answer[name] - self.truth[name]) / self.data[name].std()) ** 2).mean() for name in model.state
        ]
        return float(np.sqrt(np.mean(squares)))

    def baseline_error(self) -> float:
        return self.error(copy.deepcopy(self.pretrained))


def small_problem(system: System, seed: int, updates: int, correlation: float = 0.95) -> Problem:
    """The query mirrors the driver in its range: high where it was low, against its proxy."""
    data, test = (factual_runs(system, each, correlation) for each in (seed, seed + TEST_SEED_OFFSET))
    pretrained = rr.new_emulator(data, [*system.starts, *system.ranges], list(system.starts), seed=seed)
    rr.finetune(pretrained, data, updates=updates, seed=seed, progress=False)
    do = {system.driver: lambda values: sum(system.ranges[system.driver]) - values}
    truth = rr.what_if(system.simulator(), test, do, progress=False).counterfactual

    def reroute(**options: Any) -> rr.ReRouted:
        return rr.ReRouted(pretrained, system.reference, system.pathway(**options))

    return Problem(data, pretrained, reroute, test, do, truth, seed, updates)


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

        return Problem(data, pretrained, reroute, test, {"D": truth["D"]}, truth, seed, updates)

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


def helps(seeds: Sequence[int], updates: int) -> list[dict[str, Any]]:
    """One row for each system, correlation and seed: the error of the baseline, and of ReRoute's default."""
    rows = []
    for name, system in SYSTEMS.items():
        for correlation in CORRELATIONS:
            for seed in seeds:
                problem = small_problem(system, seed, updates, correlation)
                errors = {
                    kind: problem.error(problem.reroute(**options)) for kind, options in PATHWAYS.items()
                }
                row = {"system": name, "correlation": correlation, "seed": seed}
                rows.append(row | {"baseline": problem.baseline_error(), **errors})
    return rows


def _repair(name: str, problem: Problem) -> dict[str, Any]:
    row = {"system": name, "seed": problem.seed, "exact": problem.error(problem.reroute())}
    row["exact, not calibrated"] = problem.error(problem.reroute(), calibrate=False)
    for scale in SCALES:
        model = problem.reroute(scale=scale)
        row |= {f"{scale} times": problem.error(model), f"gain at {scale}": model.gains[model.rerouted[0]]}
    seconds, checking = problem.seconds, _seconds_checking(problem)
    row["0.7 times, not calibrated"] = problem.error(problem.reroute(scale=0.7), calibrate=False)
    return row | {"baseline": problem.baseline_error(), "added time": checking / (seconds - checking)}


def _seconds_checking(problem: Problem) -> float:
    """The part of `finetune` that summarises, calibrates and checks, with a pathway that needs repair."""
    model, device = problem.reroute(scale=0.7), torch.device("cpu")
    windows = find_windows(model, trajectories_for(model, problem.data), 1)
    size = sample_size(windows.data, problem.updates * (16 if windows.data.space else 128))
    began = time.process_time()
    sample, scored = draw_sample(windows, size), draw_sample(windows, size // 4).windows
    model.record[record.KEY] = record.before_training(model, sample, scored, device, calibrate=True)
    record.after_training(model, sample, scored, device)
    return time.process_time() - began


def _scaled(pathway: Pathway, scale: float) -> Pathway:
    def scaled(fields: Fields, reference: Fields) -> Mapping[str, torch.Tensor]:
        return {name: scale * increment for name, increment in pathway(fields, reference).items()}

    return scaled

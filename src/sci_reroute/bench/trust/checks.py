"""The test that a driver varies on its own, against drivers that are exact functions of other inputs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

import sci_reroute as rr
from sci_reroute.bench.trust.equations import SYSTEMS, System
from sci_reroute.bench.trust.runs import Tie, factual_runs
from sci_reroute.core.pathways import Pathway

MEASUREMENT_NOISES = (0.0, 0.03)
FAULTS: dict[str, dict[str, Any]] = {"wrong sign": {"scale": -1}, "missing term": {"complete": False}}
# Of the proxy p, and of the first state x.
TIES: dict[str, Tie] = {
    "line": lambda p, x: p,
    "sine": lambda p, x: (1 + np.sin(9 * p)) / 2,
    "kink": lambda p, x: 2 * abs(p - 0.5),
    "step": lambda p, x: 0.2 + 0.6 * (p > 0.5),
    "product of two": lambda p, x: p * x,
    "wave of two": lambda p, x: (1 + np.sin(6 * p) * np.cos(4 * x)) / 2,
    "kink of two": lambda p, x: abs(p - x),
    "step of two": lambda p, x: 0.2 + 0.6 * (p > x),
}


def ties(seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Verdicts where the driver is an exact function of other inputs, on complete and faulty pathways in turn."""
    rows, pathways = [], [{}, *FAULTS.values()]
    for name, tie in TIES.items():
        found = [
            _assess(
                system,
                factual_runs(system, seed, measurement_noise=noise, tie=tie),
                system.pathway(**pathways[seed % 3]),
            )
            for system in SYSTEMS.values()
            for noise in MEASUREMENT_NOISES
            for seed in seeds
        ]
        rows.append(
            {"function": name, "identified": sum(each.gain.identified for each in found), **_verdicts(found)}
        )
    return rows


def _assess(system: System, data: xr.Dataset, pathway: Pathway) -> rr.Assessment:
    untrained = rr.new_emulator(data, [*system.starts, *system.ranges], list(system.starts), width=8)
    model = rr.ReRouted(untrained, system.reference, pathway)
    return rr.assess(model, data)


def _verdicts(found: list[rr.Assessment]) -> dict[str, int]:
    counts = Counter(each.leftover.status for each in found if each.leftover)
    return {
        "problems": len(found),
        **{status: counts[status] for status in ("flagged", "cannot be checked", "passed")},
    }

"""The gain's interval and the leftover check, over many cheap problems. No network is trained for these."""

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


def coverage(seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Each problem's pathway is complete, but mis-scaled by a random factor. No interval counts as a miss."""
    rows = []
    for noise in MEASUREMENT_NOISES:
        for offset, (name, system) in enumerate(SYSTEMS.items()):
            errors, widths, flagged = [], [], 0
            problems = seeds[offset :: len(SYSTEMS)]
            for seed in problems:
                data = factual_runs(system, seed, measurement_noise=noise)
                scale = np.random.default_rng([seed, 1]).uniform(0.5, 1.5)
                found = _assess(system, data, system.pathway(scale), true_gain=1 / scale)
                flagged += found.leftover is not None and found.leftover.status == "flagged"
                if found.gain.identified and found.gain.estimate is not None:
                    errors.append(found.gain.estimate * scale - 1)
                    widths.append(np.ptp(found.gain.interval) / 2 * scale)
            rows.append(
                {
                    "system": name,
                    "measurement noise": noise,
                    "problems": len(problems),
                    "covered": int((np.abs(errors) <= widths).sum()),
                    "bias": float(np.mean(errors)),
                    "spread": float(np.std(errors)),
                    "half-width / spread": float(np.median(widths) / np.std(errors)),
                    "false flags": flagged,
                }
            )
    return rows


def faults(seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Verdicts on faulty pathways, where the driver varies apart from its proxy."""
    rows = []
    for fault, options in FAULTS.items():
        for noise in MEASUREMENT_NOISES:
            found = [
                _assess(
                    system, factual_runs(system, seed, measurement_noise=noise), system.pathway(**options)
                )
                for system in SYSTEMS.values()
                for seed in seeds
            ]
            rows.append({"fault": fault, "measurement noise": noise, **_verdicts(found)})
    return rows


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


def _assess(system: System, data: xr.Dataset, pathway: Pathway, true_gain: float = 1) -> rr.Assessment:
    """A wrong size is itself flagged, so the model holds the true gain. The estimate does not depend on that."""
    untrained = rr.new_emulator(data, [*system.starts, *system.ranges], list(system.starts), width=8)
    model = rr.ReRouted(untrained, system.reference, pathway)
    model.gains[system.driver] = true_gain
    return rr.assess(model, data)


def _verdicts(found: list[rr.Assessment]) -> dict[str, int]:
    counts = Counter(each.leftover.status for each in found if each.leftover)
    return {
        "problems": len(found),
        **{status: counts[status] for status in ("flagged", "cannot be checked", "passed")},
    }

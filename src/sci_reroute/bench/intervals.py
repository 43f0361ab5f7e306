"""Scores an answer's interval against the true effect."""

import numpy as np
import xarray as xr

import sci_reroute as rr
from sci_reroute.data.trajectories import TIME


def score_interval(answer: rr.Answer, true_effect: xr.Dataset) -> dict[str, float]:
    """Means over the outputs, at all steps from the first at which either effect is not zero.

    "coverage" is the share of the true values that lie in the interval, and "width" the root mean square of its
    half-width over that of the effect's error.
    """
    assert answer.interval is not None
    covered, widths = [], []
    for name, effect in answer.effect.data_vars.items():
        low, high = answer.interval[name].values
        true = true_effect[name].transpose(*effect.dims).values
        counted = np.isfinite(effect.values) & ((true != 0) | (effect.values != 0))
        counted = (
            np.maximum.accumulate(counted, effect.get_axis_num(TIME)) if TIME in effect.dims else counted
        )
        covered.append(((low <= true) & (true <= high))[counted].mean())
        widths.append(
            np.linalg.norm((high - low)[counted] / 2) / np.linalg.norm((effect.values - true)[counted])
        )
    return {"coverage": float(np.mean(covered)), "width": float(np.mean(widths))}

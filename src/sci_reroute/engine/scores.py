"""Errors against known trajectories, from sums that stream."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.loss import weights_over
from sci_reroute.engine.progress import progress_bar
from sci_reroute.engine.rollout import Rollout
from sci_reroute.errors import ReRouteError

# For each metric: what is averaged over space and trajectories, and the power that the mean is raised to.
METRICS = {"rmse": (torch.square, 0.5), "mae": (torch.abs, 1.0), "bias": (torch.positive, 1.0)}


def score(
    rollout: Rollout, metric: str, per_trajectory: bool, weights: Tensor | None, progress: bool
) -> xr.Dataset:
    """Compares the ensemble mean of the factual arm with the data, wherever those are known."""
    if metric not in METRICS:
        raise ReRouteError(f"Expected metric to be one of {list(METRICS)}, found {metric!r}.")
    forcing, data = rollout.forcing, rollout.forcing.trajectories
    names = [name for name in rollout.model.outputs if name in data.arrays]
    if not names:
        raise ReRouteError(
            f"Expected one of the outputs {list(rollout.model.outputs)} in the data, found none."
        )
    if forcing.origin + len(forcing.times) > data.length:
        raise ReRouteError(
            f"Scoring {forcing.steps} steps needs {forcing.origin + len(forcing.times)} times, found {data.length}."
        )
    measure, power = METRICS[metric]
    means = {name: np.empty((len(forcing.times), data.count if per_trajectory else 1)) for name in names}
    with progress_bar("Scoring", len(forcing.times), progress) as report:
        for chunk in rollout:
            first = forcing.origin + chunk.first
            for name in names:
                predicted = chunk.fields[name][:, 0].mean(1)
                error = predicted - data.span(name, first, first + len(chunk)).to(predicted.device)
                counted = error.isfinite().double() * weights_over(weights, error, 2)
                pair = measure(error.double()).nan_to_num() * counted, counted
                total, weight = (each.reshape(*means[name][: len(chunk)].shape, -1).sum(-1) for each in pair)
                means[name][chunk.first : chunk.first + len(chunk)] = (total / weight).cpu().numpy()
            report(rollout.done)

    scores = xr.Dataset(
        {name: ((TIME, TRAJECTORY), means[name] ** power) for name in names},
        coords={TIME: forcing.times, "step": (TIME, np.arange(len(forcing.times)))},
        attrs={"metric": metric},
    ).transpose()
    for name in names:
        scores[name].attrs = {"long_name": f"{metric} of {name}"}
        scores[name].attrs |= {key: value for key, value in data.arrays[name].attrs.items() if key == "units"}
    scores = scores.assign_coords({TRAJECTORY: data.labels}) if per_trajectory else scores.squeeze(TRAJECTORY)
    return scores if rollout.model.state or TIME in data.data.dims else scores.squeeze(TIME, drop=True)

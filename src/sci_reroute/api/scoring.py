"""Errors on held-out runs, and the linear reference that any model should beat."""

import math
from collections.abc import Callable

import numpy as np
import torch
import xarray as xr

from sci_reroute.api.what_if import evaluate
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.survey import survey
from sci_reroute.data.trajectories import TIME
from sci_reroute.data.windows import find_windows
from sci_reroute.engine.rollout import BlowUp
from sci_reroute.errors import ReRouteError

PENALTIES = np.logspace(-4, 3, 15).tolist()
MOST_VALUES = 2**25  # That the ridge is fitted to.
MOST_FEATURES = 4096

Fit = tuple[torch.Tensor, torch.Tensor]  # Weights and bias.


def scaled_errors(model: Emulator, truth: xr.Dataset, training: xr.Dataset) -> dict[str, float]:
    """Each output's RMSE in a free run from the first row of each run of `truth`, over its standard deviation
    in `training`. All are infinite if a run blows up. An output that never varied in training is left out.
    """
    trained, held_out = trajectories_for(model, training), trajectories_for(model, truth)
    spreads = {name: survey(trained, name).std for name in model.outputs if name in trained.arrays}
    spreads = {name: spread for name, spread in spreads.items() if spread and name in held_out.arrays}
    try:
        errors = evaluate(model, truth, per_trajectory=True, progress=False)
    except BlowUp:
        return dict.fromkeys(spreads, math.inf)
    squares = (errors.isel({TIME: slice(model.lead, None)}, missing_dims="ignore") ** 2).mean()
    return {
        name: math.sqrt(squares[name]) / spread for name, spread in spreads.items() if squares[name].notnull()
    }


def ridge(like: Emulator, training: xr.Dataset) -> Emulator:
    """A first-order linear model with the inputs and outputs of `like`, and no pathway.

        y = b + W z,   minimising |y - b - W z|^2 + penalty |W|^2

    z is the standardised inputs. One penalty serves all outputs: that with the least leave-one-out error
    (Golub, Heath and Wahba 1979), each output counting by its variance.
    """
    data = trajectories_for(like, training)
    outputs = [name for name in like.outputs if name in data.arrays]
    if (features := sum(math.prod(data.shape(name)) for name in like.inputs)) > MOST_FEATURES:
        raise ReRouteError(
            f"Expected at most {MOST_FEATURES:,} input values for a ridge, found {features:,}."
        )

    def columns(fields: Fields) -> torch.Tensor:
        return torch.cat([fields[name].reshape(len(fields[name]), -1) for name in like.inputs], 1).double()

    windows = find_windows(like, data, 1, skip_missing=True)
    batch = windows.sample(max(64, MOST_VALUES // windows.values_per_window)).batch(slice(None))
    given = batch.first_inputs()
    mean, spread = columns(given).mean(0), columns(given).std(0, correction=0)
    spread = torch.where(spread > 0, spread, 1)
    z = (columns(given) - mean) / spread
    paths = {name: _ridge_path(z, batch.targets[name][0].double().reshape(len(z), -1)) for name in outputs}
    best = int(np.argmin(np.sum([errors for errors, _ in paths.values()], axis=0)))
    fits = {name: fit(PENALTIES[best]) for name, (_, fit) in paths.items()}

    def step(fields: Fields) -> Fields:
        z = (columns(fields).cpu() - mean) / spread
        like_input = fields[like.inputs[0]]
        return {
            name: (z @ weights + bias).view(-1, *data.shape(name)).to(like_input)
            for name, (weights, bias) in fits.items()
        }

    return Emulator(step, like.inputs, outputs, next_step=like.next_step, prescribed=like.prescribed)


def _ridge_path(z: torch.Tensor, y: torch.Tensor) -> tuple[list[float], Callable[[float], Fit]]:
    """The leave-one-out error of each penalty, and the fit for any one, from one decomposition.

    A row's leave-one-out residual is its residual over 1 - its leverage.
    """
    known = y.isfinite().all(1)
    z, y = z[known], y[known]
    u, singular, vt = torch.linalg.svd(z - z.mean(0), full_matrices=False)
    centred = y - y.mean(0)
    projected, total = u.T @ centred, centred.square().sum().item() or 1

    def error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        leverage = u**2 @ kept + 1 / len(z)
        return ((centred - (u * kept) @ projected) / (1 - leverage[:, None])).square().sum().item() / total

    def fit(penalty: float) -> Fit:
        weights = vt.T @ ((singular / (singular**2 + penalty))[:, None] * projected)
        return weights, y.mean(0) - z.mean(0) @ weights

    return [error(penalty) for penalty in PENALTIES], fit

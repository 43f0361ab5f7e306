"""Errors against the exact solution: the RMSE of each trajectory, and then the mean."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr

from sci_reroute.api.what_if import evaluate, what_if
from sci_reroute.core.emulator import Emulator
from sci_reroute.systems.advection_diffusion import protocol


def factual_rmse(model: Emulator, data: xr.Dataset) -> np.ndarray:
    """At every step."""
    return evaluate(model, data, per_trajectory=True)["u"].mean("trajectory").values


def query_grid(points: int) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(*protocol.C_RANGE, points), np.linspace(*protocol.D_RANGE, points)


class Queries:
    """What-ifs on the test states. `test` holds each state under every factual pair of controls."""

    def __init__(self, model: Emulator, test: xr.Dataset) -> None:
        self.model = model
        self.steps = test.sizes["time"] - 1
        self.starts = test.isel(trajectory=slice(protocol.STATES_IN["test"]))
        self.states = protocol.initial_states("test", test.sizes["x"])
        self._factual_error = self._by_controls((what_if(model, test).factual["u"] - test["u"]).values)

    def errors(self, c: float, diffusivities: Sequence[float] | np.ndarray) -> dict[str, np.ndarray]:
        """The error, and the response error, as (diffusivity, step).

        The response is the change from a factual run, so its error is e - f, where e and f are the errors
        of the two runs. It is averaged over all 16 factual runs from the same state.
        """
        sweep = xr.DataArray(np.asarray(diffusivities), dims="diffusivity")
        predicted = what_if(self.model, self.starts, {"c": c, "D": sweep}, progress=False).counterfactual["u"]
        truth = protocol.solve(self.states, np.full(len(sweep), c), sweep, self.steps)["u"]
        error = self._by_controls(predicted.values.reshape(truth.shape) - truth.values)
        root_of_cells = error.shape[-1] ** 0.5
        return {
            "error": (error.norm(dim=-1).mean(0) / root_of_cells).T.numpy(),
            "response": (torch.cdist(error, self._factual_error).mean((0, 3)) / root_of_cells).T.numpy(),
        }

    def _by_controls(self, fields: np.ndarray) -> torch.Tensor:
        """From (trajectory, time, x, y) to (state, time, controls, cell)."""
        split = torch.from_numpy(fields).reshape(-1, len(self.states), self.steps + 1, self.states[0].size)
        return split.permute(1, 2, 0, 3)


def last_fields(models: dict[str, Emulator], test: xr.Dataset, c: float, D: float) -> xr.Dataset:
    """The truth and each model's answer at the last step, from the first test state."""
    state = protocol.initial_states("test", test.sizes["x"])[:1]
    fields = {"Truth": protocol.solve(state, c, D, test.sizes["time"] - 1)["u"]}
    for title, model in models.items():
        fields[title] = what_if(model, test.isel(trajectory=[0]), {"c": c, "D": D}).counterfactual["u"]
    return xr.Dataset(
        {title: field.isel(trajectory=0, time=-1, drop=True) for title, field in fields.items()}
    )

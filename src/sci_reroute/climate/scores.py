"""The aggregate climate error: how far time means lie from the truth's, over all variables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.errors import ReRouteError

VALUES_PER_BLOCK = 2**22
SPELLINGS = {"lat": ("lat", "latitude", "grid_yt"), "lon": ("lon", "longitude", "grid_xt")}


@dataclass
class ClimateError:
    """Each variable's area-weighted RMSE of the time mean, over its standard deviation, averaged over variables.

    Attributes:
        ensemble_mean: of the mean over all members, as fme reports it. Weather noise partly cancels in it.
        members: of each member alone, as the ReRoute paper reports it.
        by_variable: both kinds, before the average over variables.
    """

    ensemble_mean: float
    members: np.ndarray
    by_variable: pd.DataFrame

    @property
    def member_wise(self) -> float:
        return float(self.members.mean())

    @property
    def spread(self) -> float:
        """The standard deviation over members. One member has none."""
        return float(self.members.std(ddof=1)) if len(self.members) > 1 else math.nan

    def __str__(self) -> str:
        spread = f" ± {self.spread:.4f} over {len(self.members)} members" if len(self.members) > 1 else ""
        return f"ensemble-mean-first {self.ensemble_mean:.4f}, member-wise {self.member_wise:.4f}{spread}"


def aggregate_error(predicted: xr.Dataset, truth: xr.Dataset, stds: Mapping[str, float]) -> ClimateError:
    """Score time means over (..., lat, lon), for the variables in `stds`. Any other dimension holds members."""
    ensemble, members = {}, {}
    for name, std in stds.items():
        for holder, data in (("prediction", predicted), ("truth", truth)):
            if name not in data or not np.isfinite(data[name]).all():
                found = "NaN or inf" if name in data else "none"
                raise ReRouteError(f"Expected finite values of {name!r} in the {holder}, found {found}.")
        try:
            ours, theirs = xr.align(predicted[name], truth[name], join="exact")
        except ValueError as error:
            raise ReRouteError(f"Expected the prediction and the truth on one grid: {error}") from None
        error_map = (ours.astype(float) - theirs) / std
        others = [dim for dim in error_map.dims if dim not in ("lat", "lon")]
        ensemble[name] = math.sqrt(global_mean(error_map.mean(others) ** 2))
        members[name] = np.sqrt(global_mean(error_map**2).values).ravel()
    table = pd.DataFrame(
        {"ensemble_mean": ensemble, "member_wise": {k: v.mean() for k, v in members.items()}}
    )
    return ClimateError(float(table["ensemble_mean"].mean()), np.mean(list(members.values()), axis=0), table)


def global_mean(values: xr.DataArray, lat: str = "lat", lon: str = "lon") -> xr.DataArray:
    """Weighted by the cosine of latitude, as in fme."""
    weights = np.cos(np.radians(values[lat].astype(float)))
    return (values.mean(lon, skipna=False) * weights).sum(lat, skipna=False) / weights.sum()


def time_mean(values: xr.DataArray) -> xr.DataArray:
    """Summed in float64, a block of times at once, so that memory does not grow with the run.

    Means over periods are weighted by their `steps_averaged`.
    """
    count, axis = values.sizes["time"], values.get_axis_num("time")
    weights = values["steps_averaged"].values if "steps_averaged" in values.coords else np.ones(count)
    block = max(1, VALUES_PER_BLOCK * count // values.size)
    total = sum(
        np.tensordot(weights[span].astype(float), values.variable.isel(time=span).values, (0, axis))
        for span in (slice(first, first + block) for first in range(0, count, block))
    )
    template = values.isel(time=0, drop=True)
    return xr.DataArray(total / weights.sum(), template.coords, template.dims, values.name, values.attrs)


def after_start(values: xr.DataArray) -> xr.DataArray:
    """A rollout that kept every step begins with its given state, which belongs in no mean."""
    return values if "steps_averaged" in values.coords else values.isel(time=slice(1, None))

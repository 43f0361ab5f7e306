"""How an effect would change if the pathway were too weak or too strong."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.trust.wording import span

ERROR = "pathway_error"


def at_end(values: xr.DataArray) -> xr.DataArray:
    """Each run's last known values, since runs may differ in length."""
    if TIME not in values.dims:
        return values
    known = values.notnull().any([dim for dim in values.dims if dim not in (TIME, TRAJECTORY)])
    last = values.sizes[TIME] - 1 - known.isel({TIME: slice(None, None, -1)}).compute().argmax(TIME)
    labels = [name for name, coordinate in values.coords.items() if TIME in coordinate.dims]
    return values.drop_vars(labels).isel({TIME: xr.DataArray(last.variable)})


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """Effects over `pathway_error`, where 0.3 multiplies the calibrated pathway by 1.3.

    Attributes:
        effects: the whole effect at each error.
        sweep: the dimensions of the query's sweep.
        refitted: whether the backbone was fine-tuned again at each error.
        vanishes: whether the query acts through the pathway alone, so that an error of -1 leaves no effect.
    """

    effects: xr.Dataset
    sweep: tuple[str, ...]
    refitted: bool
    vanishes: bool

    @property
    def band(self) -> xr.Dataset:
        """The lowest and highest effect, over `bound`."""
        bounds = [self.effects.min(ERROR, keep_attrs=True), self.effects.max(ERROR, keep_attrs=True)]
        return xr.concat(bounds, xr.DataArray(["low", "high"], dims="bound"))

    @property
    def final(self) -> xr.Dataset:
        """The mean effect at each run's last time, over the error and the sweep."""
        last = self.effects.map(at_end, keep_attrs=True)
        return last.mean([dim for dim in last.dims if dim not in (ERROR, *self.sweep)], keep_attrs=True)

    @property
    def sign_change(self) -> dict[str, float | None]:
        """For each variable, the smallest error at which its final mean effect changes sign, or None.

        Beyond the errors that were run, it is extended in a straight line. A sweep reports its worst case.
        """
        found: dict[str, float | None] = {}
        for name, values in self.final.data_vars.items():
            rounding = 1e-4 * float(abs(self.effects[name]).max())
            curves = values.transpose(..., ERROR).values.reshape(-1, values.sizes[ERROR])
            roots = [
                root for curve in curves if np.abs(curve).max() > rounding for root in self._roots(curve)
            ]
            found[str(name)] = min(roots, key=abs, default=None)
        return found

    def _roots(self, effect: np.ndarray) -> list[float]:
        errors = self.effects[ERROR].values
        with np.errstate(divide="ignore", invalid="ignore"):
            roots = errors[:-1] - effect[:-1] * np.diff(errors) / np.diff(effect)
        low, high = errors[:-1].copy(), errors[1:].copy()
        if not self.vanishes:
            low[0], high[-1] = -np.inf, np.inf
        return roots[np.isfinite(roots) & (low <= roots) & (roots <= high)].tolist() + [-1.0] * self.vanishes

    def sentences(self) -> list[str]:
        errors, final = self.effects[ERROR].values, self.final
        how = "the backbone refitted each time" if self.refitted else "the backbone unchanged"
        lines = [f"The pathway was scaled by {errors[0]:+.0%} to {errors[-1]:+.0%}, with {how}."]
        for name, root in self.sign_change.items():
            values = span(
                [float(final[name].min()), float(final[name].max())], final[name].attrs.get("units", "")
            )
            if root is None:
                sign = (
                    "It has no sign to change" if self.vanishes else "No error was found to change its sign"
                )
            elif root == -1 and self.vanishes:
                sign = "It changes sign only if the pathway does"
            else:
                sign = f"It changes sign at an error of {root:+.0%}"
                sign += "" if errors[0] <= root <= errors[-1] else ", if it goes on in a straight line"
            lines.append(f"The final mean effect on {name} is {values}. {sign}.")
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

"""Curves and maps of an answer's effect, beside a baseline's and the truth."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.report.drawing import (
    DATA,
    OURS,
    Picture,
    axis_label,
    new_axes,
    picture,
    positions,
    with_units,
)
from sci_reroute.report.summary import BOUND, LATITUDES, Summary, over_space
from sci_reroute.trust.sampling import evenly
from sci_reroute.trust.sensitivity import ERROR, at_end

MOST_POINTS = 200
MOST_VALUES = 2**24  # Read for any one figure.


@dataclass
class Series:
    label: str
    colour: str
    effect: xr.DataArray
    dashed: bool = False
    summary: Summary | None = None  # For its intervals.


class EffectFigures:
    """Of one variable. The first series is the answer's own, and `scaled` is its effect over pathway errors."""

    def __init__(self, series: list[Series], factual: xr.DataArray, scaled: xr.DataArray | None) -> None:
        self.series, self.factual, self.scaled = series, factual, scaled
        effect = series[0].effect
        dims = [str(dim) for dim in effect.dims]
        self.name, self.units = str(effect.name), effect.attrs.get("units")
        self.sweep = [dim for dim in dims[: dims.index(TRAJECTORY)] if dim != MEMBER]
        self.space = [dim for dim in dims[dims.index(TRAJECTORY) + 1 :] if dim != TIME]
        self.timed = effect.sizes.get(TIME, 1) > 1
        self.point: dict[Any, int] = dict.fromkeys(self.sweep, -1)  # The sweep's point that is shown in full.
        self.last: dict[Any, int] = {TIME: -1}
        if self.timed:  # The last time at which the first trajectory is known, since data may be ragged.
            first = effect.isel(
                self.point | {TRAJECTORY: 0, MEMBER: 0} | dict.fromkeys(self.space, 0), missing_dims="ignore"
            )
            times = evenly(effect.sizes[TIME], MOST_POINTS)
            self.last = {TIME: int(max(times[first.isel({TIME: times}).notnull().values], default=-1))}
        final = self._thin(effect, self.point | self.last)
        # Where gains and losses cancel over space, their mean would hide the effect.
        self.rms = bool(self.space) and bool(
            abs(self._over_space(final)).mean() < 0.3 * np.sqrt(self._over_space(final**2)).mean()
        )
        self.label = with_units(f"{'RMS effect' if self.rms else 'effect'} on {self.name}", self.units)

    def rows(self) -> list[list[Picture]]:
        """The curves, and then the maps, which share a colour scale."""
        curves = [self._against(TIME, self.point)] if self.timed else []
        if self.sweep:
            curves.append(self._against(self.sweep[0], dict.fromkeys(self.sweep[1:], -1)))
        elif self.timed and not self.rms:
            curves.append(self._runs())
        sizes = self.factual.sizes
        axes = [dim for dim in self.space if sizes[dim] > 1 and not dim.startswith("component")]
        if len(axes) > 1:
            return [row for row in (curves, self._maps(axes[-2:])) if row]
        return [curves + [self._profile(dim) for dim in axes] or [self._histogram()]]

    def _runs(self) -> Picture:
        """The two runs themselves, to show how large the effect is."""
        axes, factual = new_axes(), self._reduce(self.factual, {})
        runs = {"as it was": factual, "what if": factual + self._reduce(self.series[0].effect, {})}
        for (label, values), colour in zip(runs.items(), (DATA, OURS), strict=True):
            mean = values.mean([dim for dim in values.dims if dim != TIME])
            axes.plot(positions(values[TIME]), mean, color=colour, label=label)
        self._finish(axes, axis_label(factual[TIME]), with_units(self.name, self.units))
        return picture(
            axes.figure, f"Mean of {self.name}, as the model gives it with and without the change."
        )

    def _against(self, dim: str, fixed: dict[Any, int]) -> Picture:
        axes, notes = new_axes(), []

        def curve(effect: xr.DataArray) -> xr.DataArray:
            values = self._reduce(effect, fixed)
            return _sorted(values if dim == TIME else at_end(values), dim)

        for series in self.series:
            values = curve(series.effect)
            x, mean = positions(values[dim]), values.mean([each for each in values.dims if each != dim])
            axes.plot(
                x,
                mean,
                "--" if series.dashed else "-",
                color=series.colour,
                label=series.label,
                marker="o" if len(x) < 12 else "",
            )
            among = MEMBER if values.sizes.get(MEMBER, 1) > 1 else TRAJECTORY
            counts = values.count([each for each in values.dims if each != dim])
            if series is self.series[0] and dim == TIME and counts[-1] < counts.max():
                notes.append("Runs differ in length, so fewer count at later times.")
            if (bounds := self._interval(series, dim, fixed)) is not None:
                low, high = bounds.transpose(BOUND, dim).values
                axes.fill_between(
                    positions(bounds[dim]), low, high, color=series.colour, alpha=0.18, linewidth=0
                )
                notes.append("The shading is the 90% interval.")
            elif series is self.series[0] and values.sizes[among] > 1:
                runs = values.mean([each for each in values.dims if each not in (dim, among)])
                low, high = np.nanquantile(runs.transpose(among, dim), [0.1, 0.9], axis=0)
                axes.fill_between(x, low, high, color=series.colour, alpha=0.15, linewidth=0)
                notes.append(
                    f"The shading holds the middle 80% of {'members' if among == MEMBER else 'runs'}."
                )
        if self.scaled is not None:
            values = curve(self.scaled)
            values = values.mean([each for each in values.dims if each not in (dim, ERROR)])
            label = f"pathway ±{float(values[ERROR].max()):.0%}"
            axes.plot(positions(values[dim]), values.min(ERROR), ":", color=OURS, label=label)
            axes.plot(positions(values[dim]), values.max(ERROR), ":", color=OURS)
        axes.axhline(0, color=DATA, linewidth=0.8, zorder=0)
        self._finish(axes, axis_label(self.factual[dim]), self.label)
        kind = "Root mean square over space of the effect" if self.rms else "Mean effect"
        when = " at the end of each run" if self.timed and dim != TIME else ""
        return picture(axes.figure, " ".join([f"{kind} on {self.name}{when}{self._where(fixed)}.", *notes]))

    def _interval(self, series: Series, dim: str, fixed: dict[Any, int]) -> xr.DataArray | None:
        if series.summary is None or self.rms:
            return None
        estimate = series.summary.curve if dim == TIME else series.summary.end or series.summary.mean
        bounds = estimate.interval()
        if bounds is None or np.isinf(bounds).any():
            return None
        return _sorted(bounds.isel(fixed, missing_dims="ignore"), dim)

    def _profile(self, dim: str) -> Picture:
        axes, fixed = new_axes(), self._slice([dim])
        for series in self.series:
            values = self._field(series, fixed)
            axes.plot(
                positions(values[dim]),
                values,
                "--" if series.dashed else "-",
                color=series.colour,
                label=series.label,
            )
        self._finish(
            axes, axis_label(self.series[0].effect[dim]), with_units(f"effect on {self.name}", self.units)
        )
        return picture(axes.figure, f"Effect on {self.name}{self._where(fixed)}.")

    def _maps(self, dims: list[str]) -> list[Picture]:
        dims = dims[::-1] if dims[0] == "x" or dims[1] in LATITUDES else dims
        fixed = self._slice(dims)
        fields = [self._field(series, fixed).transpose(*dims) for series in self.series]
        limit = (
            float(
                np.nan_to_num(
                    np.nanquantile(np.abs(np.concatenate([x.values.ravel() for x in fields])), 0.995)
                )
            )
            or 1
        )
        pictures = []
        for series, values in zip(self.series, fields, strict=True):
            axes = new_axes(4.2, 3.3)
            values = values.sortby([dim for dim in dims if dim in values.coords])
            rows, columns = (positions(values[dim]) for dim in dims)
            mesh = axes.pcolormesh(
                columns, rows, values, cmap="RdBu_r", vmin=-limit, vmax=limit, shading="nearest"
            )
            axes.figure.colorbar(mesh, ax=axes, label=with_units(f"effect on {self.name}", self.units))
            axes.set(
                title=series.label, xlabel=axis_label(values[dims[1]]), ylabel=axis_label(values[dims[0]])
            )
            pictures.append(
                picture(axes.figure, f"{series.label}: effect on {self.name}{self._where(fixed)}.")
            )
        return pictures

    def _histogram(self) -> Picture:
        axes = new_axes()
        samples = [
            self._reduce(series.effect, self.last).values.ravel().astype(float) for series in self.series
        ]
        samples = [values[np.isfinite(values)] for values in samples]
        edges = np.histogram_bin_edges(np.concatenate(samples).astype(np.float32).astype(float), bins=30)
        for series, values in zip(self.series, samples, strict=True):
            axes.hist(
                values.astype(np.float32),
                edges.tolist(),
                histtype="step",
                color=series.colour,
                linewidth=1.5,
                label=series.label,
            )
        self._finish(axes, self.label, "number of rows")
        return picture(
            axes.figure, f"How the effect on {self.name} differs from one row of the data to another."
        )

    def _slice(self, shown: list[str]) -> dict[Any, int]:
        hidden = {dim: self.series[0].effect.sizes[dim] // 2 for dim in self.space if dim not in shown}
        return self.point | {TRAJECTORY: 0} | self.last | hidden

    def _field(self, series: Series, fixed: dict[Any, int]) -> xr.DataArray:
        values = self._thin(series.effect, fixed)
        return values.mean(MEMBER) if MEMBER in values.dims else values

    def _thin(self, effect: xr.DataArray, fixed: dict[Any, int]) -> xr.DataArray:
        """Reads no more than a figure needs, however long the run on disk."""
        values = effect.isel(fixed, missing_dims="ignore")
        room = max(16, MOST_VALUES // math.prod(values.sizes.get(dim, 1) for dim in self.space))
        for dim in (TIME, *self.sweep, TRAJECTORY, MEMBER):
            most = room if dim in (TRAJECTORY, MEMBER) else min(room, MOST_POINTS)
            if values.sizes.get(dim, 1) > most:
                values = values.isel({dim: evenly(values.sizes[dim], most)})
            room = max(1, room // values.sizes.get(dim, 1))
        return values.compute()

    def _reduce(self, effect: xr.DataArray, fixed: dict[Any, int]) -> xr.DataArray:
        values = self._thin(effect, fixed)
        return self._over_space(values**2) ** 0.5 if self.rms else self._over_space(values)

    def _over_space(self, values: xr.DataArray) -> xr.DataArray:
        return over_space(values, self.space)

    def _where(self, fixed: dict[Any, int]) -> str:
        effect = self.series[0].effect
        labels = {
            dim: effect[dim].values[index] for dim, index in fixed.items() if effect.sizes.get(dim, 1) > 1
        }
        places = [
            f"{dim} {f'{x:.4g}' if isinstance(x, np.floating) else str(x)[:19]}" for dim, x in labels.items()
        ]
        return f" at {', '.join(places)}" if places else ""

    def _finish(self, axes: Axes, xlabel: str, ylabel: str) -> None:
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.grid(alpha=0.25)
        if len(labels := axes.get_legend_handles_labels()[1]) > 1:
            axes.figure.legend(
                loc="outside upper center", ncols=len(labels), columnspacing=1, handlelength=1.5
            )


def _sorted(values: xr.DataArray, dim: str) -> xr.DataArray:
    return values.sortby(dim) if dim in values.coords and values[dim].dtype.kind in "fiu" else values

"""Figures of a climate what-if: maps of the difference, global means, and a zonal-mean section."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from sci_reroute.climate.scores import after_start, global_mean, time_mean
from sci_reroute.data.time.calendars import as_dates, decimal_years
from sci_reroute.report import drawing

PREFERRED = ("TMP2m", "PRATEsfc", "ULWRFtoa", "air_temperature_0", "surface_temperature")
MOST_VARIABLES = 4
LABELS = {"rerouted": "ReRoute", "baseline": "Baseline"}
COLOURS = {"rerouted": drawing.OURS, "baseline": drawing.BASELINE}
ENSEMBLE = ("member", "trajectory")
MONTHS_BEFORE_SMOOTHING = 120

# For each model, its factual run and its counterfactual one, if there is any.
Arms = Mapping[str, tuple[xr.Dataset, xr.Dataset | None]]


def climate_figures(arms: Arms, land: xr.DataArray | None = None) -> dict[str, Figure]:
    """By caption. They show the counterfactual minus the factual, or with no scenario the run itself.

    The share of `land` in each cell gives the maps their coasts.
    """
    factual, counterfactual = next(iter(arms.values()))
    kept = [str(name) for name in factual.data_vars]
    names = list(dict.fromkeys([*(name for name in PREFERRED if name in kept), *sorted(kept)]))[
        :MOST_VARIABLES
    ]
    layers = sorted((name for name in kept if re.fullmatch(r"air_temperature_\d+", name)), key=_layer)
    what = "Time mean" if counterfactual is None else "Time-mean difference, what-if minus factual"
    figures = {}
    for scenario in factual["scenario"].values if "scenario" in factual.dims else [None]:
        chosen = {} if scenario is None else {"scenario": scenario}
        fields = {
            model: {name: _shown(*pair, name, chosen) for name in {*names, *layers}}
            for model, pair in arms.items()
        }
        means = {
            model: {name: _over_members(time_mean(values)) for name, values in own.items()}
            for model, own in fields.items()
        }
        case, signed = "" if scenario is None else f" ({scenario})", counterfactual is not None
        with drawing.style():
            figures[f"{what}{case}. Each title gives the global mean."] = _maps(means, names, signed, land)
            caption = f"Global means{' of the difference' * signed}{case}. Bands span the members."
            figures[caption] = _series(fields, names, signed)
            if len(layers) > 1:
                figures[f"{what}: zonal-mean temperature{case}."] = _sections(means, layers, signed)
    return figures


def _shown(
    factual: xr.Dataset, counterfactual: xr.Dataset | None, name: str, chosen: dict[str, Any]
) -> xr.DataArray:
    values = factual[name] if counterfactual is None else counterfactual[name] - factual[name]
    units = str(factual[name].attrs.get("units", ""))
    if name == "PRATEsfc":
        values, units = values * 86400, "mm/day"
    values.attrs = {"units": units}
    return after_start(values.sel(chosen)).rename(name)


def _over_members(values: xr.DataArray) -> xr.DataArray:
    return values.mean([dim for dim in ENSEMBLE if dim in values.dims], keep_attrs=True)


def _maps(
    means: Mapping[str, Mapping[str, xr.DataArray]], names: list[str], signed: bool, land: xr.DataArray | None
) -> Figure:
    # One model's maps fill two columns. Two models stand side by side, on one colour scale.
    rows = len(names) if len(means) > 1 else (len(names) + 1) // 2
    figure = Figure(figsize=(9.4, 2.35 * rows), layout="constrained")
    panels = iter(figure.subplots(rows, 2, squeeze=False).ravel())
    for name in names:
        scale, drawn = _colour_scale([own[name] for own in means.values()], signed), []
        for model, own in means.items():
            axes, values = next(panels), own[name]
            mesh = axes.pcolormesh(values["lon"], values["lat"], values.transpose("lat", "lon"), **scale)
            if land is not None and land.min() < 0.5 < land.max():
                axes.contour(land["lon"], land["lat"], land, [0.5], colors=drawing.TRUTH, linewidths=0.5)
            mean = float(global_mean(values))
            axes.set_title(f"{LABELS[model]}, {name}: {mean:{'+' if signed else ''}.3g}")
            axes.xaxis.set_major_locator(MultipleLocator(90))
            axes.xaxis.set_major_formatter(lambda lon, _: ("0°", "90°E", "180°", "90°W")[round(lon / 90) % 4])
            axes.set_yticks([-60, 0, 60], ["60°S", "0°", "60°N"])
            axes.set(ylim=(-90, 90))
            drawn.append(axes)
        figure.colorbar(mesh, ax=drawn, label=values.attrs["units"], extend="both", pad=0.02)
    for axes in panels:
        axes.remove()
    return figure


def _series(fields: Mapping[str, Mapping[str, xr.DataArray]], names: list[str], signed: bool) -> Figure:
    rows = (len(names) + 1) // 2
    figure = Figure(figsize=(9.4, 2.6 * rows), layout="constrained")
    panels = list(figure.subplots(rows, 2, squeeze=False).ravel())
    for axes, name in zip(panels, names, strict=False):
        for model, own in fields.items():
            _draw_series(axes, global_mean(own[name]).compute(), model)
        if signed:
            axes.axhline(0, color=drawing.DATA, linewidth=0.8, zorder=0)
        axes.set_title(drawing.axis_label(own[name]))
        axes.ticklabel_format(useOffset=False)
    panels[0].legend()
    for axes in panels[len(names) :]:
        axes.remove()
    return figure


def _draw_series(axes: Axes, values: xr.DataArray, model: str) -> None:
    values = values.stack(row=[dim for dim in ENSEMBLE if dim in values.dims]).transpose("time", "row")
    steps = values["steps_averaged"].values if "steps_averaged" in values.coords else np.ones(len(values))
    times, rows = values["time"].values, values.values
    if times.dtype.kind == "m":
        x, label = times / np.timedelta64(1, "D"), "days since the start"
    else:
        dates = as_dates(times)
        x, label = (
            np.array([(date - dates[0]).total_seconds() / 86400 for date in dates]),
            f"days from {dates[0]!s:.10}",
        )
        if x[-1] > 730:
            x, label = decimal_years(dates), "year"
    if len(x) > 1:  # A mean is labelled by its first step, and drawn at its middle.
        x = x + (steps - 1) / 2 * (x[1] - x[0]) / steps[0]
    if label == "year" and len(x) > MONTHS_BEFORE_SMOOTHING:
        firsts = np.flatnonzero(np.diff(x.astype(int), prepend=-1))
        totals = np.add.reduceat(steps, firsts)
        x = np.add.reduceat(x * steps, firsts) / totals
        rows, steps = np.add.reduceat(rows * steps[:, None], firsts) / totals[:, None], totals
    whole = steps >= steps.max() / 4  # A sliver of a period at either end is mostly weather.
    x, rows = x[whole], rows[whole]
    axes.plot(x, rows.mean(1), color=COLOURS[model], label=LABELS[model], marker="o" if len(x) < 13 else None)
    axes.fill_between(x, rows.min(1), rows.max(1), color=COLOURS[model], alpha=0.2, linewidth=0)
    axes.set_xlabel(label)


def _sections(means: Mapping[str, Mapping[str, xr.DataArray]], layers: list[str], signed: bool) -> Figure:
    figure = Figure(figsize=(9.4, 3.1), layout="constrained")
    panels = figure.subplots(1, len(means), squeeze=False, sharey=True).ravel()
    zonal = {model: np.stack([own[name].mean("lon") for name in layers]) for model, own in means.items()}
    scale = _colour_scale(list(zonal.values()), signed)
    numbers = [_layer(name) for name in layers]
    for axes, (model, section) in zip(panels, zonal.items(), strict=True):
        mesh = axes.pcolormesh(means[model][layers[0]]["lat"], np.arange(len(layers)), section, **scale)
        axes.set_xticks([-60, -30, 0, 30, 60], ["60°S", "30°S", "0°", "30°N", "60°N"])
        axes.set_yticks(range(len(layers)), map(str, numbers))
        axes.set(title=LABELS[model], xlim=(-90, 90), ylim=(len(layers) - 0.5, -0.5))
    panels[0].set_ylabel("layer, from the top")
    figure.colorbar(mesh, ax=list(panels), label="K", extend="both", pad=0.02)
    return figure


def _colour_scale(fields: list[Any], signed: bool) -> dict[str, Any]:
    values = np.concatenate([np.ravel(field) for field in fields])
    if not signed:
        low, high = np.percentile(values, [1, 99])
        return {"cmap": "viridis", "vmin": low, "vmax": high}
    largest = np.percentile(np.abs(values), 99) or 1
    return {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}


def _layer(name: str) -> int:
    return int(name.rpartition("_")[2])

"""Figures of a climate what-if: maps of the effect, global means, a zonal-mean section and a Gregory plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from scipy.special import stdtrit

from sci_reroute.climate.comparison import GLOBE, Comparison
from sci_reroute.climate.diagnostics import RAIN, Experiment, gregory_points, layers_in, surface_temperature
from sci_reroute.climate.significance import FALSE_DISCOVERY_RATE, LEVEL, Estimate, regression
from sci_reroute.data.time.calendars import as_dates, decimal_years
from sci_reroute.report import drawing
from sci_reroute.report.maps import stipple

PREFERRED = ("TMP2m", RAIN, "ULWRFtoa", "air_temperature_0", "surface_temperature")
MOST_VARIABLES = 4
LABELS = {"rerouted": "ReRoute", "baseline": "Baseline"}
COLOURS = {"rerouted": drawing.OURS, "baseline": drawing.BASELINE}
MONTHS_BEFORE_SMOOTHING = 120
DOTS = f"Dots mark what is significant, at a false discovery rate of {FALSE_DISCOVERY_RATE:.1%}."

Runs = Mapping[str, Comparison]  # By model.


def climate_figures(
    scenarios: Mapping[str | None, Runs],
    land: xr.DataArray | None = None,
    experiments: Sequence[Experiment] = (),
) -> dict[str, Figure]:
    """By caption. They show the counterfactual minus the factual, or with no scenario the run itself.

    The share of `land` in each cell gives the maps their coasts.
    """
    figures = {}
    for number, (scenario, runs) in enumerate(scenarios.items()):
        first = next(iter(runs.values()))
        wanted = [surface_temperature(first), *PREFERRED, *sorted(first.names)]
        names = list(dict.fromkeys(name for name in wanted if name and name in first.names))[:MOST_VARIABLES]
        case, signed = "" if scenario is None else f" ({scenario})", first.counterfactual is not None
        what, dots = (
            ("Time-mean difference, what-if minus factual", f" {DOTS}") if signed else ("Time mean", "")
        )
        with drawing.style():
            caption = f"{what}{case}. Each title gives the global mean and its 95% interval.{dots}"
            figures[caption] = _maps(runs, names, signed, land)
            caption = f"Global means{' of the difference' * signed}{case}."
            caption += " Bands are 95% intervals of the members' mean." * (first.members > 1)
            figures[caption + " The spin-up is grey." * bool(first.first)] = _series(runs, names, signed)
            if len(layers := layers_in(first.names)) > 1:
                figures[f"{what}: zonal-mean temperature{case}.{dots}"] = _sections(runs, layers, signed)
            if signed and experiments and gregory_points(first, experiments[number]) is not None:
                caption = f"Gregory plot{case}. A line begins at the forcing, and its slope is the feedback."
                figures[caption] = _gregory(runs, experiments[number])
    return figures


def greens_figure(
    functions: Mapping[str, np.ndarray], run: Comparison, land: xr.DataArray | None
) -> dict[str, Figure]:
    with drawing.style():
        figure = Figure(figsize=(9.4, 2.6 if len(functions) > 1 else 4.4), layout="constrained")
        panels = figure.subplots(1, len(functions), squeeze=False).ravel()
        scale = _colour_scale(list(functions.values()), True)
        for axes, (model, values) in zip(panels, functions.items(), strict=True):
            mesh = _draw_map(axes, run, values, scale, land)
            axes.set(title=LABELS[model], facecolor="0.85")
        figure.colorbar(mesh, ax=list(panels), label="W/m2/K", extend="both", pad=0.02)
    caption = (
        "Green's function: the global net flux at the top for each kelvin of ocean-mean warming, were it all in one "
        "place. No patch reaches what is grey. The diagnostics give each patch's uncertainty."
    )
    return {caption: figure}


def _units(run: Comparison, name: str) -> tuple[float, str]:
    return (86400, "mm/day") if name == RAIN else (1, str(run.factual[name].attrs.get("units", "")))


def _maps(runs: Runs, names: list[str], signed: bool, land: xr.DataArray | None) -> Figure:
    # One model's maps fill two columns. Two models stand side by side, on one colour scale.
    rows = len(names) if len(runs) > 1 else (len(names) + 1) // 2
    figure = Figure(figsize=(9.4, (2.35 + 0.2 * signed) * rows), layout="constrained")
    panels = iter(figure.subplots(rows, 2, squeeze=False).ravel())
    for name in names:
        factor, units = _units(next(iter(runs.values())), name)
        found = {model: run.maps(name).effect.scaled(factor) for model, run in runs.items()}
        scale, drawn = _colour_scale([each.mean for each in found.values()], signed), []
        for model, run in runs.items():
            axes, mean = next(panels), run.mean(run.means(name).series[GLOBE]).scaled(factor)
            mesh = _draw_map(axes, run, found[model].mean, scale, land)
            width = f" ± {mean.half_width:.2g}" if mean.half_width > 1e-9 * abs(mean.mean) else ""
            axes.set_title(f"{LABELS[model]}, {name}: {mean.mean:{'+' if signed else ''}.3g}{width}")
            if signed:
                stipple(axes, run.factual["lon"].values, run.factual["lat"].values, found[model].significant)
                axes.set_xlabel(significance_in_words(run, found[model]), fontsize=8)
            drawn.append(axes)
        figure.colorbar(mesh, ax=drawn, label=units, extend="both", pad=0.02)
    for axes in panels:
        axes.remove()
    return figure


def significance_in_words(run: Comparison, found: Estimate) -> str:
    share, remedy = float((run.regions[GLOBE] * found.significant).sum()), run.remedy(found)
    return f"{share:.0%} significant" + (
        f"; {'the rest ' * (share >= 0.005 and remedy.startswith('needs'))}{remedy}"
        if remedy and share < 0.95
        else ""
    )


def _draw_map(
    axes: Axes, run: Comparison, values: np.ndarray, scale: dict[str, Any], land: xr.DataArray | None
) -> Any:
    mesh = axes.pcolormesh(run.factual["lon"], run.factual["lat"], values, **scale)
    if land is not None and land.min() < 0.5 < land.max():
        axes.contour(land["lon"], land["lat"], land, [0.5], colors=drawing.TRUTH, linewidths=0.5)
    axes.xaxis.set_major_locator(MultipleLocator(90))
    axes.xaxis.set_major_formatter(lambda lon, _: ("0°", "90°E", "180°", "90°W")[round(lon / 90) % 4])
    axes.set_yticks([-60, 0, 60], ["60°S", "0°", "60°N"])
    axes.set(ylim=(-90, 90))
    return mesh


def _series(runs: Runs, names: list[str], signed: bool) -> Figure:
    rows = (len(names) + 1) // 2
    figure = Figure(figsize=(9.4, 2.6 * rows), layout="constrained")
    panels = list(figure.subplots(rows, 2, squeeze=False).ravel())
    for axes, name in zip(panels, names, strict=False):
        for model, run in runs.items():
            factor, units = _units(run, name)
            _draw_series(axes, run, factor * run.means(name).series[GLOBE].T, model)
        if signed:
            axes.axhline(0, color=drawing.DATA, linewidth=0.8, zorder=0)
        axes.set_title(drawing.with_units(name, units))
        axes.ticklabel_format(useOffset=False)
    panels[0].legend()
    for axes in panels[len(names) :]:
        axes.remove()
    return figure


def _draw_series(axes: Axes, run: Comparison, rows: np.ndarray, model: str) -> None:
    """`rows` is (record, member)."""
    times, steps = run.template["time"].values, run.steps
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
    if run.first:
        axes.axvspan(x[0], x[run.first], color="0.92", linewidth=0, zorder=-1)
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
    if run.members > 1:
        width = stdtrit(run.members - 1, 1 - LEVEL / 2) * rows.std(1, ddof=1) / run.members**0.5
        axes.fill_between(
            x, rows.mean(1) - width, rows.mean(1) + width, color=COLOURS[model], alpha=0.2, linewidth=0
        )
    axes.set_xlabel(label)


def _gregory(runs: Runs, experiment: Experiment) -> Figure:
    axes = drawing.new_axes(9.4, 4.2)
    for model, run in runs.items():
        if (points := gregory_points(run, experiment)) is not None:
            forcing, feedback, _ = regression(*points)
            ends = np.array([min(0, points[0].min()), max(0, points[0].max())])
            label = f"{LABELS[model]}: forcing {forcing.mean:+.2f} W/m2, feedback {feedback.mean:+.2f} W/m2/K"
            axes.plot(*points, "o", color=COLOURS[model], markersize=4)
            axes.plot(ends, forcing.mean + feedback.mean * ends, color=COLOURS[model], label=label)
    axes.axhline(0, color=drawing.DATA, linewidth=0.8, zorder=0)
    axes.set(
        xlabel=f"change of {surface_temperature(run)} (K)",
        ylabel="change of net downward flux at the top (W/m2)",
    )
    axes.legend()
    figure: Any = axes.figure
    return figure


def _sections(runs: Runs, layers: list[str], signed: bool) -> Figure:
    figure = Figure(figsize=(9.4, 3.1), layout="constrained")
    panels = figure.subplots(1, len(runs), squeeze=False, sharey=True).ravel()
    zonal = {
        model: Estimate(*np.stack([list(vars(run.means(name).zonal).values()) for name in layers], 1))
        for model, run in runs.items()
    }
    scale = _colour_scale([each.mean for each in zonal.values()], signed)
    numbers = [name.rpartition("_")[2] for name in layers]
    for axes, (model, section) in zip(panels, zonal.items(), strict=True):
        places = runs[model].factual["lat"].values, np.arange(len(layers))
        mesh = axes.pcolormesh(*places, section.mean, **scale)
        if signed:
            stipple(axes, *places, section.significant)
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
    largest = np.nanpercentile(np.abs(values), 99) or 1
    return {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}

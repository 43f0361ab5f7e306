"""The benchmark's pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sci_reroute.bench.climate.protocol import ARMS, BASELINE, OURS
from sci_reroute.report.maps import DOTS_PER_INCH, maps
from sci_reroute.systems.climate.variables import LOWEST, TOP

SCENARIOS = {
    "abrupt_4x": "Abrupt 4x, fixed seas",
    "abrupt_4x_slab": "Abrupt 4x, slab",
    "amip": "AMIP",
    "fixed_co2": "Fixed CO$_2$",
    "random_co2": "Random CO$_2$",
    "sst_plus_4k": "SST +4 K",
}
COLOURS = {BASELINE: "#d55e00", "paper": "#56b4e9", OURS: "#0072b2"}
LAYERS = {TOP: "Top layer", LOWEST: "Lowest layer"}

Runs = Mapping[str, xr.Dataset]  # by scenario


def draw_all(results: Any, truth: Runs, arms: Mapping[str, Runs], season_days: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scores, costs = results["scenarios"], results["compute"]["times_ours"]
    shown = {name: arms[name] for name in COLOURS if name in arms}
    pictures = {"errors": error_bars(scores), "responses": responses(truth, shown, season_days)}
    if costs and (curves := [each for each in scores if set(costs) <= set(scores[each])]):
        pictures["compute"] = compute_curves({each: scores[each] for each in curves}, costs)
    if "abrupt_4x" in truth:
        true_mean = truth["abrupt_4x"]["seasons"].mean(["run", "season"])
        biases = {
            ARMS[name].label: runs["abrupt_4x"]["seasons"].mean(["seed", "run", "season"]) - true_mean.values
            for name, runs in shown.items()
        }
        pictures["maps"] = maps(biases, {name: f"{label}, error in K" for name, label in LAYERS.items()})
    for name, figure in pictures.items():
        figure.savefig(folder / f"climate-{name}.png", dpi=DOTS_PER_INCH)


def error_bars(scores: Any) -> Figure:
    """Each arm's member-wise error, with its interval, and the noise floor."""
    names = [name for name in ARMS if any(name in each for each in scores.values())]
    figure = Figure((12, 1.3 + 0.27 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for panel, scenario in zip(panels, scores, strict=True):
        for row, name in enumerate(names):
            if name not in scores[scenario]:
                continue
            if scores[scenario][name] is None:
                panel.text(0, row, " blew up", va="center")
                continue
            error = scores[scenario][name]["member_wise"]
            half_width = error["interval"][1] - error["value"]
            panel.barh(row, error["value"], xerr=half_width, color=COLOURS.get(name, "0.72"))
        if floor := scores[scenario].get("noise_floor"):
            panel.axvline(floor["member_wise"]["value"], color="black", linestyle=":")
        panel.set(title=SCENARIOS[scenario], ylim=(len(names) - 0.4, -0.6))
        panel.set_yticks(range(len(names)), [ARMS[name].label for name in names])
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Member-wise aggregate error. Dotted: a second run of the GCM.", fontsize="medium")
    return figure


def compute_curves(scores: Any, costs: Mapping[str, float]) -> Figure:
    """The error of an emulator trained with controlled experiments, against its cost."""
    figure = Figure((8, 3.4), layout="constrained")
    panels = figure.subplots(1, len(scores), squeeze=False)[0]
    for panel, (scenario, arms) in zip(panels, scores.items(), strict=True):
        for label, colour, points in (
            (ARMS[BASELINE].label, COLOURS[BASELINE], {BASELINE: 0.75}),
            (ARMS[OURS].label, COLOURS[OURS], {OURS: 1}),
            ("Trained with random-CO2 runs", "0.3", costs),
        ):
            found = {cost: arms[name]["member_wise"] for name, cost in points.items() if arms[name]}
            values, highs = np.reshape(
                [[each["value"], each["interval"][1]] for each in found.values()], (-1, 2)
            ).T
            panel.errorbar(list(found), values, highs - values, marker="o", color=colour, label=label)
            if len(points) == 1 and found:
                panel.axhline(values[0], color=colour, linestyle=":")
        panel.set(title=SCENARIOS[scenario], xlabel="Training compute, in ReRoute fine-tunes", ylim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Member-wise aggregate error")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def responses(truth: Runs, arms: Mapping[str, Runs], season_days: int) -> Figure:
    """Global-mean temperatures: the mean over seeds and members, or for random CO2 over its first run's seeds."""
    figure = Figure((12, 5), layout="constrained")
    columns = figure.subplots(2, len(truth), sharex="col", squeeze=False).T
    lines = [("GCM", "black", truth), *((ARMS[name].label, COLOURS[name], arms[name]) for name in arms)]
    for panels, scenario in zip(columns, truth, strict=True):
        days = truth[scenario].sizes["season"] * season_days
        for panel, variable in zip(panels, LAYERS, strict=True):
            for label, colour, runs in lines:
                if scenario not in runs:
                    continue
                series = runs[scenario]["global_means"].sel(variable=variable)
                series = series.isel(run=0) if scenario == "random_co2" else series
                series = series.mean(set(series.dims) - {"period"})
                middles = (np.arange(series.size) + 0.5) * days / series.size
                panel.plot(
                    middles, series, color=colour, label=label, linewidth=2.2 if label == "GCM" else 1.3
                )
        panels[0].set_title(SCENARIOS[scenario])
        panels[1].set_xlabel("Days")
    for panel, label in zip(columns[0], LAYERS.values(), strict=True):
        panel.set_ylabel(f"{label}, K")
    figure.legend(
        *columns[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure

"""Maps and charts of cyclone climatologies.

land.png is a half-degree land mask from NOAA's public-domain GLOBE elevations, with 0E at its left edge.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import imread

from sci_reroute.climate.cyclones.climatology import BASINS, BOX, EDGES, Climatology

# The maps are cut through Africa, where no basin is split.
WEST = 20
STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left"}


def plot_maps(runs: Mapping[str, Climatology], statistics: xr.Dataset) -> Figure:
    reference = next(iter(runs))
    density = statistics["density"].roll(lon=-int(WEST / BOX)).values
    most, widest = max(density[0].max(), 0.1), max(np.abs(density - density[0]).max(), 0.1)
    winds = pd.concat([run.tracks["wind"] for run in runs.values()]).dropna()
    wind_scale = Normalize(*winds.quantile([0.01, 0.995])) if len(winds) else Normalize(0, 1)
    # Each map shows one member for as many years, or a longer run would look stormier.
    n_years = min(run.yearly.sizes["year"] for run in runs.values())

    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(12, 0.3 + 2.15 * len(runs)), dpi=110, layout="compressed")
        axes = figure.subplots(len(runs), 2, sharex=True, sharey=True, squeeze=False)
        for number, ((name, run), (left, right)) in enumerate(zip(runs.items(), axes, strict=True)):
            storms = run.storms[run.storms["member"] == run.storms["member"].min()]
            storms = storms[storms["year"] < storms["year"].min() + n_years]
            lines = _draw_tracks(left, run.tracks[run.tracks["track_id"].isin(storms.index)], wind_scale)
            member = " of one member" if run.yearly["members"].max() > 1 else ""
            left.set_title(f"{name}: {len(storms)} storms in {n_years} year{'s' * (n_years > 1)}{member}")
            figure.colorbar(lines, ax=left, label="wind (m/s)", pad=0.01, aspect=14)

            values = density[number] - density[0] if number else density[0]
            cmap, scale = ("RdBu_r", Normalize(-widest, widest)) if number else ("YlOrRd", Normalize(0, most))
            shown = np.ma.masked_equal(values, 0)
            mesh = right.pcolormesh(EDGES["lon"] + WEST, EDGES["lat"], shown, cmap=cmap, norm=scale)
            right.set_title(f"{name} minus {reference}" if number else f"{name}: track density, {run.period}")
            figure.colorbar(mesh, ax=right, label=f"storms a year per {BOX:g}° box", pad=0.01, aspect=14)
        land = np.roll(imread(Path(__file__).with_name("land.png"))[::-1], -2 * WEST, axis=1)
        for ax in axes.flat:
            _draw_world(ax, land)
    return figure


def _draw_tracks(ax: Axes, tracks: pd.DataFrame, scale: Normalize) -> LineCollection:
    places = np.column_stack([(tracks["lon"] - WEST) % 360 + WEST, tracks["lat"]])
    joined = (np.diff(tracks["track_id"]) == 0) & (np.abs(np.diff(places[:, 0])) < 180)
    wind = tracks["wind"].fillna(0).to_numpy(float)[1:][joined]
    weakest_first = np.argsort(wind)
    segments = np.stack([places[:-1], places[1:]], axis=1)[joined][weakest_first]
    lines = LineCollection(list(segments), array=wind[weakest_first], cmap="viridis_r", norm=scale, lw=0.7)
    ax.add_collection(lines)
    return lines


def _draw_world(ax: Axes, land: np.ndarray) -> None:
    extent = (WEST, WEST + 360, -90, 90)
    ax.imshow(land, extent=extent, origin="lower", cmap=ListedColormap(["white", "0.9"]), zorder=0)
    ax.contour(land, [0.5], extent=extent, origin="lower", colors="0.45", linewidths=0.3, zorder=1.5)
    ax.set_xticks(range(60, 361, 60), ["60°E", "120°E", "180°", "120°W", "60°W", "0°"])
    ax.set_yticks(range(-60, 61, 30), ["60°S", "30°S", "0°", "30°N", "60°N"])
    ax.set(xlim=extent[:2], ylim=(-62, 68))


def plot_statistics(statistics: xr.Dataset) -> Figure:
    names = [str(name) for name in statistics["run"].values]
    with mpl.rc_context(STYLE | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(11, 5.6), dpi=100, layout="constrained")
        axes = figure.subplot_mosaic([["basins", "north", "peak_wind"], ["basins", "south", "lowest_slp"]])
        bars, height = [], 0.8 / len(names)
        for number in range(len(names)):
            run, color = statistics.isel(run=number), f"C{number - 1}" if number else "0.2"
            places = np.arange(run.sizes["basin"]) + (number + 0.5) * height - 0.4
            bars.append(axes["basins"].barh(places, run["basins"], height, color=color)[0])
            for side in ("north", "south"):
                axes[side].plot(run["month"], run["season"].sel(hemisphere=side), "o-", color=color, ms=3)
            axes["peak_wind"].stairs(run["peak_wind"], EDGES["wind"], color=color, lw=1.5)
            axes["lowest_slp"].stairs(run["lowest_slp"], EDGES["slp"] / 100, color=color, lw=1.5)

        axes["basins"].set_yticks(range(len(BASINS)), list(BASINS.values()))
        axes["basins"].set(title="Where storms start", xlabel="storms a year")
        axes["basins"].invert_yaxis()
        for side in ("north", "south"):
            axes[side].set_xticks(range(1, 13), list("JFMAMJJASOND"))
            axes[side].set(title=f"Season, {side}ern hemisphere", ylabel="storms a year", ylim=(0, None))
        for key, title, edges in (
            ("peak_wind", "Peak wind (m/s)", EDGES["wind"]),
            ("lowest_slp", "Lowest pressure (hPa)", EDGES["slp"] / 100),
        ):
            axes[key].set(title=title, ylabel="storms a year")
            if len(used := np.flatnonzero(statistics[key].sum("run"))):
                axes[key].set_xlim(edges[max(used[0] - 1, 0)], edges[min(used[-1] + 2, len(edges) - 1)])
        figure.legend(bars, names, loc="outside upper center", ncols=min(len(names), 4), frameon=False)
    return figure

"""Maps side by side."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOTS_PER_INCH = 110
MOST_DOTS_ACROSS = 64


def maps(
    columns: Mapping[str, xr.DataArray],
    rows: Mapping[str, str],
    land: xr.DataArray | None = None,
    tested: Mapping[tuple[str, str], tuple[np.ndarray, str]] | None = None,
) -> Figure:
    """A map for each titled (variable, latitude, longitude) array and each labelled variable, on one scale a row.

    `tested` has, for a title and a variable, the cells that are significant and a line to go under the map.
    """
    figure = Figure(
        (1 + 3.3 * len(columns), 0.3 + (2.1 if tested else 1.9) * len(rows)), layout="constrained"
    )
    grid = figure.subplots(len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panels, (variable, label) in zip(grid, rows.items(), strict=True):
        fields = [column.sel(variable=variable) for column in columns.values()]
        limit = float(np.nanpercentile(np.abs(fields), 99))
        for panel, title, field in zip(panels, columns, fields, strict=True):
            axes = field["longitude"], field["latitude"]
            mesh = panel.pcolormesh(*axes, field, cmap="RdBu_r", vmin=-limit, vmax=limit)
            if land is not None:
                panel.contour(*axes, land, [0.5], colors="0.25", linewidths=0.5)
            if tested and (title, variable) in tested:
                stipple(panel, axes[0].values, axes[1].values, tested[title, variable][0])
                panel.set_xlabel(tested[title, variable][1], fontsize=7.5)
        figure.colorbar(mesh, ax=panels, pad=0.01)
        panels[0].set_ylabel(label, fontsize="small")
    for panel, title in zip(grid[0], columns, strict=True):
        panel.set_title(title)
    return figure


def stipple(axes: Axes, x: np.ndarray, y: np.ndarray, significant: np.ndarray) -> None:
    """A dot in each significant cell of (y, x), or in every few of a fine grid. They show on dark and light."""
    every = slice(None, None, -(-len(x) // MOST_DOTS_ACROSS))
    rows, columns = np.nonzero(significant[every, every])
    size = 1.6 if len(x) > 32 and len(y) > 16 else 5
    axes.scatter(x[every][columns], y[every][rows], size, "black", edgecolors="white", linewidths=0.15)

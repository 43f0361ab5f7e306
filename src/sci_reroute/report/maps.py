"""Maps side by side."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

DOTS_PER_INCH = 110


def maps(
    columns: Mapping[str, xr.DataArray], rows: Mapping[str, str], land: xr.DataArray | None = None
) -> Figure:
    """A map for each titled (variable, latitude, longitude) array and each labelled variable, on one scale a row."""
    figure = Figure((1 + 3.3 * len(columns), 0.3 + 1.9 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panels, (variable, label) in zip(grid, rows.items(), strict=True):
        fields = [column.sel(variable=variable) for column in columns.values()]
        limit = float(np.nanpercentile(np.abs(fields), 99))
        for panel, field in zip(panels, fields, strict=True):
            axes = field["longitude"], field["latitude"]
            mesh = panel.pcolormesh(*axes, field, cmap="RdBu_r", vmin=-limit, vmax=limit)
            if land is not None:
                panel.contour(*axes, land, [0.5], colors="0.25", linewidths=0.5)
        figure.colorbar(mesh, ax=panels, pad=0.01)
        panels[0].set_ylabel(label, fontsize="small")
    for panel, title in zip(grid[0], columns, strict=True):
        panel.set_title(title)
    return figure

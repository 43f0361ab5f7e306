"""The figures of the advection-diffusion experiment."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

DPI = 110
Controls = tuple[np.ndarray, np.ndarray]


def fields_and_errors(
    fields: xr.Dataset, query: Mapping[str, float], steps: int, controls: Controls
) -> Figure:
    """The truth (the first variable) and each prediction above, and the errors, on one scale, below."""
    titles = [str(title) for title in fields.data_vars]
    truth = fields[titles[0]]
    errors = {title: fields[title] - truth for title in titles[1:]}
    figure = Figure(figsize=(2.7 * len(titles) + 1, 5.6), dpi=DPI, layout="constrained")
    above, below = figure.subplots(2, len(titles))
    figure.suptitle(f"What if c = {query['c']:g} and D = {query['D']:g}?  The tracer after {steps} steps")

    limit = float(abs(truth).max())
    for axes, title in zip(above, titles, strict=True):
        image = _show(axes, fields[title], title, limit, "RdBu_r")
    figure.colorbar(image, ax=above, label="u", shrink=0.85)
    limit = max(float(abs(error).max()) for error in errors.values())
    for axes, (title, error) in zip(below[1:], errors.items(), strict=True):
        image = _show(
            axes, error, f"{title} error\nRMSE {float((error**2).mean()) ** 0.5:.5f}", limit, "PuOr_r"
        )
    figure.colorbar(image, ax=below, label="prediction - truth", shrink=0.85)

    below[0].plot(*controls, "o", color="0.35", markersize=4, label="training runs")
    below[0].plot(query["c"], query["D"], "*", color="C3", markersize=13, label="the question")
    below[0].set(xlabel="speed c", ylabel="diffusivity D", box_aspect=1)
    below[0].set_title("In the data, c and D\nmove together", fontsize=10)
    below[0].legend(fontsize=8, loc="lower right", frameon=False)
    return figure


def error_maps(maps: Mapping[str, xr.DataArray], controls: Controls, steps: int) -> Figure:
    """Each model's error over (c, D), on one logarithmic scale, with the training controls marked."""
    figure = Figure(figsize=(3.3 * len(maps) + 1, 3.5), dpi=DPI, layout="constrained")
    panels = figure.subplots(1, len(maps), sharey=True)
    scale = LogNorm(min(float(x.min()) for x in maps.values()), max(float(x.max()) for x in maps.values()))
    for axes, (title, errors) in zip(panels, maps.items(), strict=True):
        mesh = axes.pcolormesh(errors["c"], errors["D"], errors.T, norm=scale, cmap="viridis")
        axes.scatter(*controls, 16, "white", edgecolors="black", clip_on=False, label="training runs")
        axes.set(title=f"{title}: mean {float(errors.mean()):.5f}", xlabel="speed c")
        axes.set(xlim=errors["c"][[0, -1]].values, ylim=errors["D"][[0, -1]].values)
    panels[0].set_ylabel("diffusivity D")
    panels[-1].legend(fontsize=8, loc="lower right")
    figure.colorbar(mesh, ax=panels, label=f"RMSE at step {steps}")
    return figure


def error_curves(curves: Mapping[str, np.ndarray]) -> Figure:
    """Each arm's (seed, step) errors, as the mean over seeds in a band from the least to the greatest."""
    figure = Figure(figsize=(7.5, 3.8), dpi=DPI, layout="constrained")
    axes = figure.subplots()
    for (title, errors), style in zip(curves.items(), cycle(["-", "--", ":"])):
        steps, errors = np.arange(1, errors.shape[1]), errors[:, 1:]
        axes.plot(steps, errors.mean(0), style, label=title)
        axes.fill_between(steps, errors.min(0), errors.max(0), alpha=0.12)
    axes.set(xlabel="step", ylabel="RMSE, mean over the (c, D) grid", yscale="log")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _show(axes: Axes, field: xr.DataArray, title: str, limit: float, colours: str) -> AxesImage:
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10)
    return axes.imshow(
        field.T, origin="lower", cmap=colours, vmin=-limit, vmax=limit, interpolation="bicubic"
    )

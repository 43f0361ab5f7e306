"""The model's free run beside the measurements, as a picture and as a table of errors."""

import math

import numpy as np
import xarray as xr

from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.report.drawing import (
    DATA,
    OURS,
    TRUTH,
    Picture,
    axis_label,
    new_axes,
    picture,
    positions,
    with_units,
)
from sci_reroute.report.summary import over_space, space_of
from sci_reroute.trust.findings import Replay, number
from sci_reroute.trust.sampling import evenly

MOST_TIMES, MOST_POINTS = 400, 2000
MOST_VALUES = 2**24
MOST_OUTPUTS = 12


def replay_pictures(factual: xr.DataArray, measured: xr.DataArray) -> list[Picture]:
    """A typical run and the worst one, or for a static model each row. None if nothing was measured."""
    name, space = factual.name, space_of(factual)
    sweep = factual.dims[: factual.dims.index(TRAJECTORY)]
    factual = factual.isel({dim: 0 for dim in sweep if dim != MEMBER}, drop=True)
    room = max(
        4, MOST_VALUES // math.prod(factual.sizes[dim] for dim in (*space, MEMBER) if dim in factual.dims)
    )
    measured = measured.assign_coords({TIME: measured[TIME]}) if TIME in measured.dims else measured
    if TIME in measured.dims and TIME in factual.dims:
        factual = factual.isel({TIME: np.flatnonzero(factual[TIME].isin(measured[TIME].values))})
        factual = factual.isel({TIME: evenly(factual.sizes[TIME], min(room, MOST_TIMES))})
        measured = measured.sel({TIME: factual[TIME].values})
    elif TIME in factual.dims:  # Only the starting state was given.
        return []
    runs = {
        TRAJECTORY: evenly(
            factual.sizes[TRAJECTORY], min(MOST_POINTS, max(1, room // max(1, factual.sizes.get(TIME, 1))))
        )
    }
    factual, measured = factual.isel(runs), measured.isel(runs, missing_dims="ignore")
    factual = factual.mean(MEMBER, keep_attrs=True) if MEMBER in factual.dims else factual
    label = with_units(f"mean {name}" if space else name, factual.attrs.get("units"))
    if any(factual.sizes.get(dim) != size for dim, size in measured.sizes.items()):
        return []
    measured = xr.DataArray(measured.variable).broadcast_like(factual).assign_coords(factual.coords).compute()
    known = measured.notnull() & factual.notnull()
    predicted, measured = (over_space(values.where(known), space).compute() for values in (factual, measured))
    if TIME not in predicted.dims:
        return [_row_by_row(predicted, measured, label)] if known.any() else []
    errors = ((predicted - measured) ** 2).isel({TIME: slice(1, None)}).mean(TIME).values
    ranked = [run for run in np.argsort(errors) if np.isfinite(errors[run])]
    whole = over_space(factual, space)
    shown = (
        {ranked[(len(ranked) - 1) // 2]: "a typical run", ranked[-1]: "the run that the model follows worst"}
        if ranked
        else {}
    )
    return [
        _over_time(
            whole[{TRAJECTORY: run}],
            measured[{TRAJECTORY: run}],
            label,
            which if ranked[1:] else "the only run",
        )
        for run, which in shown.items()
    ]


def replay_table(replay: Replay) -> tuple[list[str], list[list[str]]]:
    """Its header and rows, the worst followed output first."""

    def cell(error: float | None) -> str:
        return "" if error is None else number(error) if math.isfinite(error) else "blows up"

    columns = {
        "This model, on all the data": replay.training_errors,
        "On held-out data": replay.errors,
        "The starting emulator, on held-out data": replay.starting_errors,
        "Guessing the average": replay.spread,
    }
    columns = {heading: errors for heading, errors in columns.items() if errors}
    rows = [
        [
            with_units(name, replay.units.get(name)),
            *(cell(each.get(name)) for each in columns.values()),
        ]
        for name in replay.ranked()[:MOST_OUTPUTS]
    ]
    return ["Typical error in", *columns], rows


def _over_time(predicted: xr.DataArray, measured: xr.DataArray, label: str, which: str) -> Picture:
    axes, times = new_axes(), positions(predicted[TIME])
    axes.plot(
        times,
        measured,
        "o",
        color=TRUTH,
        markersize=5 if len(times) < 80 else 3,
        alpha=0.6,
        markeredgewidth=0,
        label="measured",
    )
    axes.plot(times, predicted, color=OURS, label="model")
    axes.set(xlabel=axis_label(predicted[TIME]), ylabel=label)
    axes.figure.legend(loc="outside upper center", ncols=2, markerscale=1.5)
    run = f" (run {str(predicted[TRAJECTORY].values)[:40]})" if TRAJECTORY in predicted.coords else ""
    return picture(axes.figure, f"{label}: {which}{run}.")


def _row_by_row(predicted: xr.DataArray, measured: xr.DataArray, label: str) -> Picture:
    axes = new_axes()
    axes.scatter(measured, predicted, s=10, color=OURS, alpha=0.6, linewidths=0)
    middle = float(measured.mean())
    axes.axline((middle, middle), slope=1, color=DATA, linewidth=1, zorder=0)
    axes.set(xlabel=f"measured {label}", ylabel=f"model's {label}")
    return picture(
        axes.figure, "Each dot is a row of the data. A perfect model would put them all on the line."
    )

"""The axes of space: matching them by label, and how much each cell counts."""

from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.errors import ReRouteError

FULL_CIRCLE = 360
LISTS = {
    "cell",
    "edge",
    "element",
    "face",
    "mesh",
    "node",
    "point",
    "sensor",
    "site",
    "station",
    "value",
    "vertex",
}
# Of the spacing. Labels that were stored in float32, or typed to a few digits, still match.
LABEL_TOLERANCE = 0.02


def is_latitude(labels: xr.DataArray) -> bool:
    return _is_cf_axis(labels, "latitude", "north", "n")


def is_longitude(labels: xr.DataArray) -> bool:
    return _is_cf_axis(labels, "longitude", "east", "e")


def _is_cf_axis(labels: xr.DataArray, name: str, *directions: str) -> bool:
    """By CF's attributes, or by its usual names where it has no units that say otherwise."""
    units = str(labels.attrs.get("units", "")).lower()
    if labels.dtype.kind not in "fiu":
        return False
    if units.replace("degrees", "degree").replace("_", "") in {f"degree{each}" for each in directions}:
        return True
    named = labels.attrs.get("standard_name") == name or str(labels.name).lower() in (name, name[:3])
    return named and units in ("", "degree", "degrees", "deg")


def is_gridded(data: xr.Dataset, dim: str) -> bool:
    """Not so for a mesh or a list: one that is named as such, whose labels are out of order or are no numbers, or
    whose places are given by other coordinates.
    """
    if (
        dim.lower().removeprefix("n").lstrip("_").removesuffix("s") in LISTS
        or dim.lower().removesuffix("s") in LISTS
    ):
        return False
    if dim not in data.coords:
        return sum(each.dims == (dim,) for each in data.coords.values()) < 2
    if data[dim].dtype.kind not in "fiu":
        return False
    steps = np.diff(data[dim].values.astype(float))
    in_order = bool((steps > 0).all() or (steps < 0).all()) or is_longitude(data[dim])
    placed_by_others = sum(each.dims == (dim,) for each in data.coords.values()) > 2
    return in_order and not (data[dim].dtype.kind in "iu" and placed_by_others)


def plain_labels(labels: xr.DataArray) -> list[Any]:
    """As JSON data."""
    return labels.values.tolist() if labels.dtype.kind in "fiub" else labels.values.astype(str).tolist()


def find_labels(labels: xr.DataArray, wanted: list[Any]) -> np.ndarray:
    """The index in `labels` of each wanted label, or -1. Longitudes match round the circle."""
    if labels.dtype.kind not in "fiu" or not all(isinstance(each, int | float) for each in wanted):
        indices = {label: index for index, label in enumerate(plain_labels(labels))}
        return np.array([indices.get(label, -1) for label in wanted])
    known, asked = labels.values.astype(float), np.array(wanted, dtype=float)
    spacings = [np.diff(np.unique(axis)).min() for axis in (known, asked) if len(np.unique(axis)) > 1]
    tolerance = LABEL_TOLERANCE * min(spacings) if spacings else 1e-6 * np.abs(asked).max()
    if is_longitude(labels) and np.ptp(known) < FULL_CIRCLE:
        start = known.min() - tolerance
        asked = start + (asked - start) % FULL_CIRCLE
    order = np.argsort(known, kind="stable")
    nearest = order[np.searchsorted((known[order][1:] + known[order][:-1]) / 2, asked)]
    return np.where(np.abs(known[nearest] - asked) <= tolerance, nearest, -1)


def trained_order(labels: xr.DataArray, trained: list[Any] | None, ascending: bool | None) -> np.ndarray:
    """The indices that put an axis in the order that a model was trained on.

    Some of the trained labels keep their order. Another resolution, which a neural operator can take, is
    given the trained direction and, for longitudes, the trained start.
    """
    dim, same = labels.name, np.arange(len(labels))
    if trained is not None:
        if plain_labels(labels) == trained:
            return same
        found = find_labels(labels, trained)
        if np.array_equal(np.sort(found[found >= 0]), same):
            return found[found >= 0]
        if ascending is None or labels.dtype.kind not in "fiu" or len(labels) == len(trained):
            raise ReRouteError(
                f"The model was trained with the {dim!r} labels {brief(trained)}, found {brief(labels.values)}. "
                f"If they do stand for the same places, in that order, use data.drop_vars({dim!r})."
            )
    if ascending is None or labels.dtype.kind not in "fiu" or len(labels) < 2:
        return same
    if trained is None:
        return same if (np.median(np.diff(labels)) > 0) == ascending else same[::-1].copy()
    onwards = (labels.values.astype(float) - trained[0]) * (1 if ascending else -1)
    if is_longitude(labels):
        onwards = (onwards + np.abs(np.diff(np.sort(onwards))).min() / 2 + 1e-6) % FULL_CIRCLE
    return np.argsort(onwards, kind="stable")


def on_axes_of(value: xr.DataArray, name: str, data: xr.Dataset, dims: tuple[str, ...]) -> xr.DataArray:
    """`value` in the order of `data` on each of `dims`: by label where both have labels, else by position."""
    for dim in dims:
        if dim not in value.dims:
            continue
        if dim in value.coords and dim in data.coords and not np.array_equal(value[dim], data[dim]):
            wanted = xr.DataArray(np.atleast_1d(data[dim].values))
            found = find_labels(value[dim], plain_labels(wanted))
            if (found < 0).any() or len(np.unique(value[dim])) < value.sizes[dim]:
                raise ReRouteError(
                    f"Expected the {dim!r} labels of {name!r} to include the data's, {brief(wanted.values)}, "
                    f"found {brief(value[dim].values)}."
                )
            value = value.isel({dim: found})
        if value.sizes[dim] != data.sizes.get(dim, 1):
            raise ReRouteError(
                f"Expected {data.sizes.get(dim, 1)} values of {name!r} along {dim!r}, found {value.sizes[dim]}."
            )
    return value


def checked_cell_weights(given: Any, data: xr.Dataset, space: tuple[str, ...]) -> xr.DataArray | None:
    """The weights that were given, or else cos(latitude), which is in proportion to area. None if all are equal."""
    if given is None:
        latitudes = [data[dim] for dim in space if dim in data.coords and is_latitude(data[dim])]
        if not latitudes or abs(latitudes[0]).max() > 90:
            return None
        return latitudes[0].copy(data=np.cos(np.deg2rad(latitudes[0].values.astype(float))).clip(min=0))
    if not isinstance(given, xr.DataArray):
        if np.ndim(given) == 0:
            return None
        if np.shape(given) != tuple(data.sizes[dim] for dim in space):
            raise ReRouteError(
                f"Expected cell_weights to be a DataArray, or an array over {space}, found the shape {np.shape(given)}."
            )
        given = xr.DataArray(np.asarray(given), dims=space)
    if not set(given.dims) <= set(space):
        raise ReRouteError(f"Expected cell_weights over some of {list(space)}, found {list(given.dims)}.")
    weights = on_axes_of(given, "cell_weights", data, space).astype(float).fillna(0)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ReRouteError("Expected cell_weights to be finite, none below zero and some above.")
    return weights


def brief(labels: Any) -> str:
    return np.array2string(np.asarray(labels), threshold=6, edgeitems=2)

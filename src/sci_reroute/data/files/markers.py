"""Numbers that stand for a missing value, such as -9999."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.core.numerals import to_float
from sci_reroute.data.files.keywords import Keywords, Missing, listed
from sci_reroute.data.files.lazy import elementwise, is_in_memory
from sci_reroute.data.files.names import find_name
from sci_reroute.errors import ReRouteError

# To seven digits: runs of nines, loggers' codes, the ends of int16 and int32, netCDF's fill, and the like.
_CERTAIN = r"-9{3,}(\.9+)?|-99\.9+|-[67]999|-8888|-3276[78]|-2\.147484e\+09|-?(1|9\.9\d*|3\.40\d*)e\+3\d"
_DOUBTFUL = r"-99|9{3,}(\.9+)?|32767|65535|-?1e\+20"
_NEAR = 0.5, 1e-6  # A reading that is this share of a marker, or of a vast one, shows that it may be one too.
SCANNED_AT_ONCE = 2**20


def markers_for(name: str, missing: Missing) -> list[Any] | None:
    """What `missing=` lists for one variable, if anything."""
    if isinstance(missing, Mapping):
        missing = next((own for key, own in missing.items() if find_name(key, [name])), None)
    return None if missing is None else listed(missing)


def blank_markers(name: str, how: Keywords, values: np.ndarray, limits: Any = None) -> np.ndarray:
    """NaN for the user's markers, for values beyond `limits`, and for usual markers far from all the rest."""
    if values.dtype.kind not in "iuf":
        return values
    given = markers_for(name, how.missing)
    for marker in (to_float(str(own).replace(",", ".")) for own in given or ()):
        values = values if marker is None else np.where(values == marker, np.nan, values)
    if limits is not None:
        values = np.where((values < limits[0]) | (values > limits[1]), np.nan, values)
    for marker in _outliers(values, _CERTAIN, True) if given != [] else ():
        values = np.where(values == marker, np.nan, values)
        how.show("missing", float(f"{marker:.7g}"))
    for marker in _outliers(values, _DOUBTFUL, False) if given is None else ():
        raise ReRouteError(
            f"{name!r} holds {marker:.7g}, far from all its other values. If that marks a missing value, give "
            f"missing={marker:.7g}; if it is a reading, missing={{{name!r}: []}}."
        )
    return values


def _outliers(values: np.ndarray, pattern: str, even_alone: bool) -> list[Any]:
    """Extremes that match, and have no other value near."""
    found = []
    for extreme in (np.fmin, np.fmax):
        rest, own, edge = values, [], np.nan
        while rest.size and re.fullmatch(pattern, f"{(edge := extreme.reduce(rest, axis=None)):.7g}"):
            own.append(edge)
            rest, edge = rest[rest != edge], np.nan
        found += [m for m in own if (even_alone if np.isnan(edge) else edge / m < _NEAR[int(abs(m) > 1e10)])]
    return found


def blank_variables(data: xr.Dataset, how: Keywords) -> xr.Dataset:
    """`blank_markers` and CF's `valid_range` on each variable. Large ones are checked as they are read."""
    blanked = {}
    for name, array in data.data_vars.items():
        variable, limits = array.variable, _valid_range(array.variable)
        is_declared = limits is not None or bool(markers_for(str(name), how.missing))
        if variable.dtype.kind not in "iuf" or not (variable.ndim or is_declared):
            continue
        blank = partial(blank_markers, str(name), how, limits=limits)
        if variable.size <= SCANNED_AT_ONCE and (is_in_memory(variable) or variable.dtype.kind != "f"):
            blanked[name] = variable.copy(data=blank(variable.values))
        elif variable.dtype.kind == "f" or is_declared:
            blanked[name] = elementwise(blank, variable)
            blanked[name].encoding = variable.encoding
    return data.assign(blanked)


def _valid_range(variable: xr.Variable) -> np.ndarray | None:
    """Taken out of the attributes, since it must not mask the answers that inherit them."""
    attrs, scale, offset = variable.attrs, *map(variable.encoding.get, ("scale_factor", "add_offset"), (1, 0))
    ends = attrs.pop("valid_range", [attrs.pop("valid_min", -np.inf), attrs.pop("valid_max", np.inf)])
    if np.shape(ends) != (2,) or np.array(ends).dtype.kind not in "iuf" or not ends[0] < ends[1]:
        return None
    if (scale, offset) != (1, 0) and any(isinstance(end, int | np.integer) for end in ends):
        return np.sort(np.add(ends, [-0.5, 0.5]) * scale + offset)  # Whole numbers bound the packed values.
    return None if np.isinf(ends).all() else np.array(ends)

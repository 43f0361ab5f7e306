"""One look for every figure, and figures as images that a page can hold."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sci_reroute.data.trajectories import TIME
from sci_reroute.errors import ReRouteError

OURS, BASELINE, TRUTH, DATA, QUERY = "#0b6bcb", "#d9711a", "#1c2128", "#8c96a3", "#c2255c"
COVERED = "#ccd2d9"
LONGEST_LABEL = 44
STYLE: Any = {
    "text.parse_math": False,  # A "$" in a user's name is a dollar sign.
    "text.usetex": False,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.offset_threshold": 6,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "date.converter": "concise",
}


@dataclass
class Picture:
    source: str
    caption: str
    wide: bool = False


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks is still in the caption, and a diagnostic starts as NaN.
        warnings.filterwarnings("ignore", "Glyph .* missing|All-NaN|Mean of empty|Degrees of freedom")
        yield


def new_axes(width: float = 4.6, height: float = 3.3) -> Axes:
    """Small enough to read at a phone's width."""
    return Figure(figsize=(width, height), layout="constrained").subplots()


def picture(figure: Any, caption: str, wide: bool = False) -> Picture:
    """From a Figure, or from the path of a PNG file."""
    if isinstance(figure, Figure):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
        content = buffer.getvalue()
    elif (
        isinstance(figure, str | PathLike)
        and Path(figure).is_file()
        and Path(figure).suffix.lower() == ".png"
    ):
        content = Path(figure).read_bytes()
    else:
        raise ReRouteError(
            f"Expected the figure {caption!r} to be a Figure or a PNG file, found {figure!r:.80}."
        )
    return Picture(f"data:image/png;base64,{base64.b64encode(content).decode()}", caption, wide)


def with_units(name: Any, units: Any) -> str:
    text = str(name) if len(str(name)) <= LONGEST_LABEL else f"{str(name)[: LONGEST_LABEL - 1]}…"
    return f"{text} ({str(units)[:20]})" if units else text


def axis_label(coordinate: xr.DataArray) -> str:
    if coordinate.dtype.kind == "O" and coordinate.name == TIME:
        return "year"
    return with_units(
        coordinate.name, "days" if coordinate.dtype.kind == "m" else coordinate.attrs.get("units")
    )


def positions(coordinate: xr.DataArray) -> np.ndarray:
    """What matplotlib can place: dates in other calendars become years, and durations days."""
    if coordinate.dtype.kind == "O":
        return coordinate.dt.decimal_year.values if coordinate.name == TIME else coordinate.values.astype(str)
    return coordinate.values / np.timedelta64(1, "D") if coordinate.dtype.kind == "m" else coordinate.values

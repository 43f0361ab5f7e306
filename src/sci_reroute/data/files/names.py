"""Match the names that a user gives to the names in a file, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Literal

import xarray as xr

from sci_reroute.data.units import is_unit
from sci_reroute.errors import ReRouteError

TRAJECTORY, TIME = "trajectory", "time"
# Names that mean "which run" wherever they appear, tried when nothing is called `trajectory`.
RUN_NAMES = ("traj", "run", "run_id", "trajectory_id", "simulation", "experiment", "trial")

Choice = str | Literal[False] | None
"""A name in the file; None to look for the standard name; False to say that there is none."""

# EnergyPlus follows the units with how often it wrote: "T [C](Hourly)".
_UNITS = re.compile(
    r"(?s)(?P<name>.*?\S)(?P<space>\s*)(?:\[(?P<square>[^][]*)\](?: ?\([A-Z][A-Za-z ]{3,}\))?|\((?P<round>.*)\))"
)
_SLASH = re.compile(r"(?i)(time(?=/)|.+?(?= / )) ?/ ?(.+)")
_DIGITS = re.compile("[0-9]+")
_FUNCTIONS = ("log", "log2", "log10", "ln", "exp", "sqrt", "sin", "cos", "tan", "abs", "mean", "min", "max")


def find_name(wanted: str, available: Iterable[Hashable]) -> str | None:
    """`wanted` if it is there, else the one name that differs from it only in case, spaces or units."""
    names = [str(name) for name in available]
    if wanted in names:
        return wanted
    for spelling in (wanted, split_units(wanted)[0]):
        close = [name for name in names if _fold(name) == _fold(spelling)]
        if len(close) > 1:
            raise ReRouteError(f"{wanted!r} could mean any of {list_names(close)}: give the exact spelling.")
        if close:
            return close[0]
    return None


def find_role(role: str, choice: Choice, available: Iterable[Hashable]) -> str | None:
    """The name that plays `role`. One that the user chose must exist."""
    names = list(available)
    if choice is False:
        return None
    found = find_name(role if choice is None else choice, names)
    if found is None and choice is not None:
        raise ReRouteError(f"{role}={choice!r} is not there. Found {list_names(names)}.")
    return found


def could_be(names: Iterable[str], headers: Iterable[str]) -> list[bool]:
    """For each header, whether `find_name` might pick it for one of `names`."""
    wanted = {_fold(split_units(name)[0]) for name in names}
    return [_fold(split_units(header)[0]) in wanted for header in headers]


def respell(data: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """Rename the variables that differ from one of `names` only in case or spacing.

    A name of one letter must match exactly, since t and T, or p and P, are different quantities.
    """
    names = list(dict.fromkeys(names))
    spare = [name for name in data.data_vars if name not in names]
    renames: dict[str, str] = {}
    for name in names:
        if name not in data.variables and len(name) > 1 and (found := find_name(name, spare)):
            if found in renames:
                raise ReRouteError(f"{found!r} in the data could be {renames[found]!r} or {name!r}.")
            renames[found] = name
    return data.rename(renames)


def split_units(header: str, slashed: bool = False) -> tuple[str, str | None]:
    """Split "T [K]", "T (K)" or "T / K" into a name and units, and "T/K" if `slashed`. "u(t)" is a name."""
    match = _UNITS.fullmatch(header) if len(header) < 200 else None
    if not match:
        slash = _SLASH.fullmatch(header[:200].replace("/", " / ", slashed and " / " not in header))
        return (slash[1], slash[2]) if slash and is_unit(slash[2]) else (header, None)
    units = (match["square"] or match["round"] or "").strip()
    is_argument = re.fullmatch(r"\d+|[txyzij](, ?[txyzij])*", units) or match["name"].lower() in _FUNCTIONS
    if is_argument and not match["space"]:
        return header, None
    return match["name"], "1" if units == "-" else units or None


def list_names(names: Iterable[Hashable], limit: int = 20) -> str:
    shown = [repr(str(name)[:60]) for name in names]
    return (
        ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "") or "none"
    )


def natural_order(text: str) -> tuple[str, str]:
    """A sort key that puts run2 before run10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text), text


@lru_cache(maxsize=2**15)
def _fold(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())

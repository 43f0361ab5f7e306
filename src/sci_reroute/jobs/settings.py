"""What a query sets a driver to: a value, a sweep, or a formula of the factual values."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.core.expression import MOST_CHARACTERS, Expression
from sci_reroute.core.numerals import NUMBER, tabulated
from sci_reroute.data import units
from sci_reroute.data.files.names import find_name
from sci_reroute.data.intervention import MOST_SWEEP_POINTS
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin

MOST_SETTING_CHARACTERS = 250_000

# 0,5 and 1.250,5 and 1,250.5
_ONE_NUMBER = re.compile(rf"\s*(?=[^,]*\d,\d)({tabulated(',')}|(?=.*\d\.\d){tabulated('.')})(?![\d.])[^,]*$")


def read_settings(
    settings: Mapping[str, Any], drivers: Mapping[str, xr.DataArray], origin: Origin, address: Sequence[str]
) -> dict[str, Any]:
    """The values for `do=`. Each swept driver gets a dimension, so several give every combination."""
    do: dict[str, Any] = {}
    points = 1
    for written, setting in settings.items():
        with origin.at(*address, written):
            name = find_driver(written, list(drivers))
            if name in do:
                raise ReRouteError(f"Expected {name!r} to be set once, found it twice.")
            unit = drivers[name].attrs.get("units")
            do[name] = value = _read_setting(setting, name, unit)
            if isinstance(value, list):
                _require_points(points := points * len(value))
                dim = name if name.isidentifier() else f"sweep_{len(do)}"
                do[name] = xr.DataArray(value, dims=dim, attrs={"units": unit} if unit else {})
    return do


def find_driver(written: str, drivers: Sequence[str]) -> str:
    # One letter must match exactly, since t and T are different quantities.
    name = find_name(written, drivers) if len(written) > 1 else written
    if name is None or name not in drivers or (name != written and written[-1] in ")]"):
        raise ReRouteError(f"Expected one of the emulator's drivers, {list(drivers)}, found {written!r:.80}.")
    return name


def read_number(value: Any, name: str, unit: str | None) -> float:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        found = "nothing" if value is None else f"{value!r:.80}"
        raise ReRouteError(f"Expected a number with an optional unit, found {found}.")
    return units.convert(str(value), unit, name)


def _read_setting(setting: Any, name: str, unit: str | None) -> Any:
    if isinstance(setting, str):
        if len(setting) > MOST_SETTING_CHARACTERS:
            raise ReRouteError(
                f"Expected at most {MOST_SETTING_CHARACTERS:,} characters, found {len(setting):,}."
            )
        if _names_itself(setting, name):
            return _of_factual(Expression(setting), name)
        if setting.count(":") == 2:
            return _read_range(setting, name, unit)
        if "," in setting or setting.startswith("["):
            setting = _split_list(setting)
    if not isinstance(setting, list):
        return read_number(setting, name, unit)
    _require_points(len(setting))
    values = [read_number(value, name, unit) for value in with_shared_unit(setting)]
    if len(set(values)) < len(values):
        raise ReRouteError(f"Expected the values of a sweep to differ, found {setting!r:.80}.")
    return values


def _names_itself(text: str, name: str) -> bool:
    """Whether this is a formula such as 2 * m. A quantity such as 2 m or 2 kg/m is not."""
    if len(text) > MOST_CHARACTERS or re.match(rf"\s*(?>{NUMBER})\s*[^\W\d]", text):
        return False
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", text))


def _of_factual(formula: Expression, name: str) -> Callable[[xr.DataArray], xr.DataArray]:
    if others := [used for used in formula.names if used != name]:
        raise ReRouteError(f"Expected a formula of {name!r} alone, found {others[0]!r} in it.")

    def compute(values: np.ndarray) -> np.ndarray:
        return formula({name: torch.from_numpy(np.array(values, dtype=float))}).numpy()

    return lambda factual: xr.apply_ufunc(compute, factual, dask="parallelized", output_dtypes=[float])


def _read_range(text: str, name: str, unit: str | None) -> list[float]:
    *ends, count = (part.strip() for part in text.split(":"))
    if not re.fullmatch(r"[0-9]{1,18}", count) or int(count) < 2:
        raise ReRouteError(f"Expected FIRST:LAST:COUNT with a whole count of 2 or more, found {text!r:.80}.")
    _require_points(int(count))
    first, last = (read_number(end, name, unit) for end in with_shared_unit(ends))
    if first == last or not math.isfinite(last - first):
        raise ReRouteError(f"Expected a sweep between two different numbers, found {text!r:.80}.")
    return [
        float(f"{value:.14g}") for value in np.linspace(first, last, int(count))
    ]  # 0.3, not 0.30000000000000004


def _split_list(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):
        return text[1:-1].split(",")
    if _ONE_NUMBER.match(text) or re.search(r"\d,0\d", text):
        raise ReRouteError(
            f"{text!r:.80} could be one number or a sweep. Write a number with a decimal point and no commas, "
            "or put a sweep in square brackets."
        )
    return text.split(",")


def with_shared_unit(values: list[Any]) -> list[Any]:
    """In "20, 30 degC" the unit is meant for both."""
    written = [re.sub(rf"^\s*{NUMBER}", "", str(value)).strip() for value in values]
    if not any(written[:-1]) and written[-1]:
        return [f"{value} {written[-1]}" for value in values[:-1]] + values[-1:]
    if any(written) and not all(written):
        raise ReRouteError(
            f"Expected a unit after every value, the last alone, or none, found {values!r:.80}."
        )
    return values


def _require_points(points: int) -> None:
    if not 0 < points <= MOST_SWEEP_POINTS:
        raise ReRouteError(f"Expected a sweep of 1 to {MOST_SWEEP_POINTS:,} points in all, found {points:,}.")

"""Convert what a user types, such as "560 ppm", into the units of the data.

pint knows the units and does the arithmetic, but never sees the text: its parser evaluates expressions
(`9**9**9` would hang) and does not read CF spellings such as "W m-2". The small grammar here does.
"""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.core.numerals import MINUS, NUMBER, UNSIGNED
from sci_reroute.errors import ReRouteError

MAX_LENGTH = 200

_QUANTITY = re.compile(rf"({NUMBER})\s*(.*)", re.ASCII | re.DOTALL)
_SCALE = re.compile(rf"10(?:\^|\*\*|(?=-))([-+]?\d{{1,2}})|{UNSIGNED}", re.ASCII)
_TOKEN = re.compile(
    r"\s*(?:(?P<operator>[*./·(])"
    r"|(?P<name>(?:[^\W\d]|[°%‰])+|\))(?:(?:\s*(?:\^|\*\*)\s*)?(?P<power>[-+]?[0-9](?:\.[0-9]{1,3})?))?)"
)
_DEGREES = re.compile(r"(?:deg(?:rees?)?|°)[ _]?(c(?:elsius)?|f(?:ahrenheit)?|k(?:elvin)?)\b", re.IGNORECASE)
# Names that pint lacks, or reads as something no scientist means: "ppt" is a picopint, "mb" a millibarn.
_OWN_NAMES = {
    "ppm": (1e-6, "dimensionless"),
    "ppb": (1e-9, "dimensionless"),
    "ppt": (1e-12, "dimensionless"),
    "ppmv": (1, "umol/mol"),
    "ppbv": (1, "nmol/mol"),
    "pptv": (1, "pmol/mol"),
    "mb": (1, "millibar"),
    "%": (1, "percent"),
    "‰": (1e-3, "dimensionless"),
    "°": (1, "degree"),
    "degrees_north": (1, "degree"),
    "degrees_east": (1, "degree"),
    "fraction": (1, "dimensionless"),
    "unitless": (1, "dimensionless"),
}
_PURE_NUMBER = ("1", "-")


@dataclass
class _Unit:
    scale: float = 1.0
    powers: list[tuple[Any, float]] = field(default_factory=list)
    in_parts_per: bool = False


def convert(text: str, units: str | None, name: str) -> float:
    """The number in `text`, in the `units` of the variable `name`. A bare number is already in them.

    Temperatures are points on their scale: "25 degC" is 298.15 K. Write "2 delta_degC" for a difference.
    """
    if len(text) > MAX_LENGTH:
        raise ReRouteError(f"{name}: expected at most {MAX_LENGTH} characters, found {len(text):,}.")
    match = _QUANTITY.fullmatch(text.replace(MINUS, "-").strip())
    # A second number is a slip ("1 000", "1,5", "2-3"), except for the 1 of "1/s".
    if not match or re.match(r"(?!1\s*(/|$))[-+,.\d]", unicodedata.normalize("NFKC", match[2])):
        raise ReRouteError(
            f"{name}: expected a number with an optional unit, such as 1.5 or '560 ppm', found {text!r}."
        )
    value = float(match[1])
    if match[2]:
        value = float(_convert(np.float64(value), match[2], units, name))
    if not math.isfinite(value):
        raise ReRouteError(f"{name}: expected a finite number, found {text!r}.")
    return value


def convert_array(values: xr.DataArray, units: str | None, name: str) -> xr.DataArray:
    """`values` in `units`, going by their `units` attribute. Values without one are already in them."""
    given = str(values.attrs.get("units") or "").strip()
    if not given or given == units:
        return values
    if values.dtype.kind not in "biuf":
        raise ReRouteError(f"{name}: expected numbers, found values of type {values.dtype}.")
    converted = values.copy(data=_convert(values.values.astype(float), given, units, name))
    return converted.assign_attrs(units=units) if units else converted


def is_unit(text: str) -> bool:
    """Whether `text` reads as a unit."""
    try:
        _parse(text, "")
    except ReRouteError:
        return False
    return True


def _convert(values: Any, given: str, units: str | None, name: str) -> Any:
    wanted = "" if units is None else str(units).strip()
    if given == wanted or (given in _PURE_NUMBER and not wanted):
        return values  # Also serves units that pint has never heard of.
    if not wanted:
        raise ReRouteError(
            f"{name}: found the unit {given!r}, but the data give no units to convert it to. Give a bare "
            f"number, or state the units in the data (a 'units' attribute, or a header such as '{name} [K]')."
        )
    source, target = _parse(given, name), _parse(wanted, name)
    # Loggers write Celsius as a lone C. Next to another temperature it is not the coulomb.
    if given in ("C", "F") and wanted in ("C", "F"):
        source, target = _parse(f"deg{given}", name), _parse(f"deg{wanted}", name)
    elif given in ("C", "F") and _is_temperature(target):
        source = _parse(f"deg{given}", name)
    elif wanted in ("C", "F") and _is_temperature(source):
        target = _parse(f"deg{wanted}", name)

    mismatch = f"{name}: expected a unit that converts to the data's {wanted!r}, found {given!r}."
    if {_ratio_kind(source), _ratio_kind(target)} == {"mass", "amount"}:
        raise ReRouteError(f"{mismatch} One is a share by mass and the other by moles or volume.")
    registry = _registry()
    try:
        start, end = _product(source), _product(target)
        # Root units keep radians, which dimensions drop: 60 rpm must not become 6.28 Hz.
        if registry.get_root_units(start, False)[1] == registry.get_root_units(end, False)[1]:
            with np.errstate(all="ignore"):
                return registry.convert(values * source.scale, start, end) / target.scale
    except (TypeError, ValueError, ArithmeticError, AttributeError, AssertionError):
        pass  # pint's errors derive from these; all mean that there is no conversion.
    raise ReRouteError(mismatch)


def _parse(text: str, name: str) -> _Unit:
    """Read an optional scale ("1e-6"), then names with powers, joined by spaces, `*`, `.` or `/`."""
    if len(text) > MAX_LENGTH:
        raise ReRouteError(
            f"{name}: expected a unit of at most {MAX_LENGTH} characters, found {len(text):,}."
        )
    unreadable = ReRouteError(f"{name}: expected a unit such as 'K', 'W m-2' or 'mg/dL', found {text!r}.")
    rest = unicodedata.normalize("NFKC", text).replace(MINUS, "-").strip()
    rest = _DEGREES.sub(lambda found: f"deg{found[1][0].upper()}", rest).replace(" per ", "/")
    unit = _Unit()
    if rest in _PURE_NUMBER:
        return unit
    if scale := _SCALE.match(rest):
        unit.scale = 10.0 ** int(scale[1]) if scale[1] else float(scale[0])
        rest = rest[scale.end() :]

    terms: list[tuple[str, float]] = []
    groups: list[tuple[int, int]] = []  # For each open bracket: its first term and its sign.
    sign, awaiting_name = 1, False
    while rest:
        token = _TOKEN.match(rest)
        if not token:
            raise unreadable
        rest = rest[token.end() :]
        power = float(token["power"] or 1)
        if token["operator"] == "(":
            groups.append((len(terms), sign))
        elif awaiting_name and (token["operator"] or token["name"] == ")"):
            raise unreadable
        elif token["name"] == ")":
            if not groups:
                raise unreadable
            first, outer = groups.pop()
            terms[first:] = [(word, inner * outer * power) for word, inner in terms[first:]]
        elif token["name"]:
            terms.append((token["name"], sign * power))
        sign, awaiting_name = -1 if token["operator"] == "/" else 1, bool(token["operator"])
    if groups or awaiting_name or any(abs(power) > 9 for _, power in terms):
        raise unreadable

    for word, power in terms:
        factor, spelling = _OWN_NAMES.get(word.lower() if len(word) > 2 else word, (1, word))
        unit.scale *= factor**power
        unit.in_parts_per |= word.lower() in ("ppm", "ppb", "ppt")
        for part, part_sign in zip(spelling.split("/"), (1, -1), strict=False):
            unit.powers.append((_look_up(part, text, name), power * part_sign))
    if not 0 < unit.scale < math.inf:
        raise unreadable
    return unit


def _look_up(word: str, text: str, name: str) -> Any:
    registry = _registry()
    # Case matters in symbols (mW, MW) but not in words (Kelvin).
    for spelling in (word, word.lower()) if len(word) > 4 else (word,):
        try:
            return registry.Unit(
                registry.UnitsContainer({known: 1} if (known := registry.get_name(spelling)) else {})
            )
        except (AttributeError, TypeError):
            continue
    raise ReRouteError(f"{name}: {word!r} in {text!r} is not a known unit.")


def _product(unit: _Unit) -> Any:
    registry = _registry()
    alone = len(unit.powers) == 1 and unit.powers[0][1] == 1
    product = registry.dimensionless
    for factor, power in unit.powers:
        if not alone and str(factor) in ("degree_Celsius", "degree_Fahrenheit"):
            factor = registry.Unit(f"delta_{factor}")  # A rate such as degC/min has no offset.
        product *= factor**power
    return product


def _is_temperature(unit: _Unit) -> bool:
    return len(unit.powers) == 1 and unit.powers[0][0].dimensionality == {"[temperature]": 1}


def _ratio_kind(unit: _Unit) -> str | None:
    """What a pure ratio is a share of. For CO2 in air, ppm and mg/kg differ by half."""
    if unit.in_parts_per:
        return "amount"
    if len(unit.powers) != 2 or unit.powers[0][1] != -unit.powers[1][1]:
        return None
    above, below = (factor.dimensionality for factor, _ in unit.powers)
    if above == below == {"[mass]": 1}:
        return "mass"
    return "amount" if above == below and above in ({"[substance]": 1}, {"[length]": 3}) else None


@cache
def _registry() -> Any:
    import pint  # Half a second, which only a real conversion should pay.

    return pint.UnitRegistry()

"""CO2 scenarios, from the words that name them to a value at every time."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from sci_reroute.climate.co2_tables import co2_from_table
from sci_reroute.climate.concentrations import require_mole_fractions
from sci_reroute.core.numerals import MINUS, NUMBER
from sci_reroute.data import units
from sci_reroute.data.time.calendars import decimal_years
from sci_reroute.errors import ReRouteError

HISTORICAL = "historical"
FORMS = "historical, year:1940, 560ppm, 4x, 1%, random, or a table of years and CO2"
RANDOM_DAYS, RANDOM_RATIOS = 30, (0.5, 4.0)


def co2_scenario(
    text: str, record: xr.DataArray, factual: np.ndarray, dates: np.ndarray, seed: int
) -> np.ndarray:
    """CO2 in mol/mol, over (start, time) like `factual` and `dates`.

    `record` is the data's whole series, in which "year:1940" is looked up. Multiples, growth and random
    levels are relative to the factual value at each start.
    """
    words = text.strip().lower().replace("\N{MULTIPLICATION SIGN}", "x").replace(MINUS, "-")
    first = factual[:, :1].astype(float)
    values: np.ndarray | float
    if words == HISTORICAL:
        values = factual
    elif match := re.fullmatch(r"year\s*[:= ]\s*(\d{1,4})", words):
        values = _year_mean(record, int(match[1]))
    elif match := re.fullmatch(rf"({NUMBER})\s*x(?:co2)?", words):
        values = float(match[1]) * first
    elif match := re.fullmatch(rf"({NUMBER})\s*(?:%|pct)(?:/y(?:ea)?r)?", words):
        years = decimal_years(dates)
        values = first * max(1 + float(match[1]) / 100, 0) ** (years - years[:, :1])
    elif words == "random":
        periods = np.array([(date - dates[0, 0]).days // RANDOM_DAYS for date in dates[0]])
        shares = [np.random.default_rng([seed, start]).random(periods[-1] + 1) for start in range(len(dates))]
        low, high = RANDOM_RATIOS
        values = first * low * (high / low) ** np.stack(shares)[:, periods]
    elif Path(text).is_file():
        values = co2_from_table(Path(text), None, dates)
    elif Path(text.rpartition(":")[0]).is_file():
        values = co2_from_table(Path(text.rpartition(":")[0]), text.rpartition(":")[2], dates)
    elif re.fullmatch(NUMBER, words) and float(words) >= 1:
        raise ReRouteError(f"CO2 of {text!r} could be a year or an amount. Write year:{words} or {words}ppm.")
    elif re.match(NUMBER, words) and not Path(text).suffix[1:].isalpha():
        values = units.convert(text, "mol/mol", "CO2")
    else:
        raise ReRouteError(f"Expected CO2 to be one of: {FORMS}. Found {text!r}, which is no file either.")
    require_mole_fractions(float(np.min(values)), float(np.max(values)), f"the CO2 of {text!r}")
    return np.broadcast_to(values, factual.shape).astype(float)


def _year_mean(record: xr.DataArray, year: int) -> float:
    if "time" not in record.dims:
        raise ReRouteError(f"Expected the CO2 of {year} in the data, found one value for all times.")
    years = record["time"].dt.year.values
    if year not in years:
        raise ReRouteError(
            f"Expected the CO2 of {year} in the data, found {years[0]} to {years[-1]}. Give its value, as in 311ppm."
        )
    return float(record.values[years == year].mean(dtype=float))

"""CO2 scenarios, from the words that name them to a value at every time."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.concentrations import as_mole_fractions, require_mole_fractions
from sci_reroute.core.numerals import MINUS, NUMBER
from sci_reroute.data import units
from sci_reroute.data.files import read_table
from sci_reroute.data.time.calendars import as_dates, decimal_years
from sci_reroute.errors import ReRouteError

HISTORICAL = "historical"
FORMS = "historical, year:1940, 560ppm, 4x, 1%, random, or a table of years and CO2"
RANDOM_DAYS, RANDOM_RATIOS = 30, (0.5, 4.0)
TIME_COLUMNS = ("time", "date", "year")
CO2_COLUMNS = ("co2", "globalmeanco2", "carbondioxide", "co2ppm")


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
        values = _from_table(Path(text), dates)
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


def _from_table(path: Path, dates: np.ndarray) -> np.ndarray:
    """Linear between the rows. A whole year stands for its mean, so it is placed at mid-year."""
    table = read_table(path, trajectory=False)
    time, co2 = (_column(table, names, path) for names in (TIME_COLUMNS, CO2_COLUMNS))
    if table[time].dtype.kind not in "iufM":  # Only the time column is read as dates.
        table, time = read_table(path, trajectory=False, time=time), "time"
    table = table.dropna(subset=[time, co2]).sort_values(time)
    for name, kinds in ((time, "iufM"), (co2, "iuf")):
        if table[name].dtype.kind not in kinds or not len(table):
            raise ReRouteError(
                f"{path}: expected numbers in the column {name!r}, found {table[name].tolist()[:3]}."
            )
    times = table[time].to_numpy()
    years = (
        decimal_years(as_dates(times)) if times.dtype.kind == "M" else times + 0.5 * (times % 1 == 0).all()
    )
    if (repeated := np.flatnonzero(np.diff(years) == 0)).size:
        raise ReRouteError(f"{path}: expected each time once, found {times[repeated[0]]} twice.")
    label = {"units": table.attrs.get("units", {}).get(co2, "")}
    amounts = as_mole_fractions(
        xr.DataArray(table[co2].to_numpy(float), name=f"{co2} in {path}", attrs=label)
    )
    wanted = decimal_years(dates)
    if wanted.min() < np.floor(years[0]) or wanted.max() > np.floor(years[-1]) + 1:
        raise ReRouteError(
            f"Expected {path} to cover the run from {dates.min()} to {dates.max()}, "
            f"found the years {years[0]:g} to {years[-1]:g}."
        )
    return np.interp(wanted, years, amounts.values)


def _column(table: pd.DataFrame, names: tuple[str, ...], path: Path) -> str:
    spelled = {
        re.sub(r"[\W_]", "", str(column).lower().replace("₂", "2")): column for column in table.columns
    }
    for name in names:
        if name in spelled:
            return spelled[name]
    raise ReRouteError(
        f"{path}: expected a column called one of {list(names[:3])}, found {list(table.columns)[:10]}."
    )

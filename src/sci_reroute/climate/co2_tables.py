"""CO2 over time from a table: one's own, NOAA's records, or RCMIP's concentrations, as they are published."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.concentrations import as_mole_fractions
from sci_reroute.data.files import read_table
from sci_reroute.data.files.names import TIME, find_role, list_names
from sci_reroute.data.time.calendars import as_dates, decimal_years
from sci_reroute.data.time.parsing import date_parts
from sci_reroute.errors import ReRouteError

TIME_COLUMNS = ("time", "date", "year")
DECIMAL_COLUMNS = ("decimaldate", "decimalyear", "decimal")
CO2_COLUMNS = ("co2", "globalmeanco2", "carbondioxide", "co2ppm")
NOAA_COLUMNS = ("mean", "average", "smoothed")
NOAA_MARKERS = [-9.99, -99.99, -999.99]
RCMIP_VARIABLES = ("co2", "atmosphericconcentrationsco2")
MONTH = 31 / 360


def co2_from_table(path: Path, choice: str | None, dates: np.ndarray) -> np.ndarray:
    """CO2 in mol/mol at `dates`, linear between the rows. `choice` is a column, or one of RCMIP's scenarios.

    A whole year stands for its mean, so it is placed at mid-year and covers that year. Other rows cover up to
    a month beyond the first and the last.
    """
    read = partial(read_table, path, trajectory=False, time=False, missing=NOAA_MARKERS)
    try:
        table = read()
    except ReRouteError:
        if (found := _without_plain_header(read)) is None:
            raise
        table, read = found
    wanted = decimal_years(dates)
    co2 = (
        _from_wide(table, choice, path)
        if _is_wide(table)
        else _from_rows(table, read, choice, path, wanted.min())
    )
    years = co2["year"].values
    if (repeated := np.flatnonzero(np.diff(years) == 0)).size:
        raise ReRouteError(f"{path}: expected each time once, found {years[repeated[0]]:g} twice.")
    amounts = as_mole_fractions(co2.rename(f"{co2.name} in {path}"))
    if (np.abs(years % 1 - 0.5) < 0.05).all():
        first, last = np.floor(years[0]), np.ceil(years[-1])
    else:
        beyond = min(MONTH, 1.1 * np.diff(years).max(initial=0))
        first, last = years[0] - beyond, years[-1] + beyond
    if wanted.min() < first or wanted.max() > last:
        raise ReRouteError(
            f"Expected {path} to cover the run from {dates.min()} to {dates.max()}, "
            f"found the years {years[0]:.6g} to {years[-1]:.6g}."
        )
    return np.interp(wanted, years, amounts.values)


def _without_plain_header(read: Callable[..., pd.DataFrame]) -> tuple[pd.DataFrame, partial] | None:
    """RCMIP's header is mostly years, and NOAA's text files have theirs over several comments, or none."""
    with suppress(ReRouteError):
        if _is_wide(table := read(header=1)):
            return table, partial(read, header=1)
    with suppress(ReRouteError):
        bare = read(header=[]).select_dtypes("number")
        for at in range(2, min(4, bare.shape[1] - 1)):  # The decimal date follows the month or the day.
            fraction = bare.iloc[:, at] - bare.iloc[:, 0]
            if ((fraction - (bare.iloc[:, 1] - 0.5) / 12).abs() < MONTH).all():
                return bare.iloc[:, at : at + 2].set_axis(["decimal", "average"], axis=1), partial(read)
    return None


def _is_wide(table: pd.DataFrame) -> bool:
    return {"scenario", "variable", "unit"} <= set(map(_fold, table))


def _from_wide(table: pd.DataFrame, scenario: str | None, path: Path) -> xr.DataArray:
    """A row for each scenario, region and gas, and a column for each year."""
    table = table.rename(columns=_fold)
    rows = table[table["variable"].map(_fold).isin(RCMIP_VARIABLES)]
    rows = rows[rows["region"].map(_fold) == "world"] if "region" in rows else rows
    chosen = rows[rows["scenario"].map(_fold) == _fold(scenario)] if scenario else rows
    if len(chosen) != 1:
        raise ReRouteError(
            f"{path}: expected one row of the world's CO2, found {len(chosen)}. Choose among the scenarios "
            f"{list_names(rows['scenario'], 60)} as in {path.name}:SCENARIO."
        )
    values = chosen[sorted(filter(str.isdigit, table), key=int)].iloc[0].astype(float).dropna()
    years = {"year": values.index.astype(int).to_numpy() + 0.5}
    return xr.DataArray(values.to_numpy(), years, name="CO2", attrs={"units": chosen["unit"].item()})


def _from_rows(
    table: pd.DataFrame, read: Callable[..., pd.DataFrame], choice: str | None, path: Path, start: float
) -> xr.DataArray:
    table = table.rename(columns={"time_column": TIME})
    units = {TIME if name == "time_column" else name: own for name, own in table.attrs["units"].items()}
    co2 = find_role("CO2", choice, table) if choice else _column(table, CO2_COLUMNS + NOAA_COLUMNS, path)
    if not choice and _fold(co2) in NOAA_COLUMNS:
        with path.open("rb") as file:  # NOAA's files of CH4 and N2O have the same columns.
            if b"ppb" in (comments := file.read(10_000)) and b"ppm" not in comments:
                raise ReRouteError(f"{path}: expected CO2 in ppm, found a record in ppb, as of another gas.")
    time = _column(table, DECIMAL_COLUMNS + TIME_COLUMNS, path)
    parts = list(date_parts(table).values())
    if parts[1:] and parts[0] == time:
        years = decimal_years(as_dates(read(time=parts)[TIME].to_numpy())) + (len(parts) == 2) / 24
    elif table[time].dtype.kind not in "iuf" or table[time].min() > 1e5:
        years = decimal_years(as_dates(read(time=time)[TIME].to_numpy()))
    else:
        years, unit = table[time].to_numpy(float), units.get(time)
        in_years = (
            re.match(r"(?i)y|a$|ad$|ce$|decimal", unit)
            if unit
            else time.lower() != TIME or not np.nanmin(years) < 1000 < start
        )
        if not in_years:
            raise ReRouteError(
                f"{path}: expected calendar years or dates in {time!r}, found {unit or 'numbers'} from "
                f"{np.nanmin(years):g}. Write dates such as 2001-01-31, or call the column 'year' if it holds years."
            )
        years = years + 0.5 * (np.nan_to_num(years) % 1 == 0).all()
    known = pd.notna(years) & table[co2].notna().to_numpy()
    if table[co2].dtype.kind not in "iuf" or not known.any():
        raise ReRouteError(
            f"{path}: expected numbers in the column {co2!r}, found {table[co2].tolist()[:3]}."
        )
    values = table[co2].to_numpy(float)[known]
    return xr.DataArray(values, {"year": years[known]}, name=co2, attrs={"units": units.get(co2, "")}).sortby(
        "year"
    )


def _column(table: pd.DataFrame, names: tuple[str, ...], path: Path) -> str:
    spelled = {_fold(column): column for column in table.columns}
    for name in names:
        if name in spelled:
            return spelled[name]
    raise ReRouteError(
        f"{path}: expected a column called one of {list(names)}, found {list(table.columns)[:10]}."
        + f" Name CO2's as in {path.name}:COLUMN." * ("co2" in names)
    )


def _fold(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower().replace("₂", "2"))

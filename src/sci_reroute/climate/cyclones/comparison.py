"""Cyclone climatologies of any number of runs against a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.cyclones.climatology import BASINS, Climatology, climatology
from sci_reroute.climate.cyclones.distance import MIN_YEARS, relative_distance, resample_years, summarise
from sci_reroute.climate.cyclones.stitching import ENSEMBLE
from sci_reroute.climate.cyclones.track_files import write_csv
from sci_reroute.errors import ReRouteError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Years = tuple[int, int]
# Each statistic's title, and whether it is compared as shares of all storms.
STATISTICS = {
    "storms": ("number of storms", False),
    "basins": ("storms by basin", False),
    "density": ("track density", False),
    "season": ("seasonal cycle", True),
    "peak_wind": ("peak wind", True),
    "lowest_slp": ("lowest pressure", True),
}


@dataclass(frozen=True)
class Comparison:
    """`runs` has each run's climatology, the reference first. `str()` gives the tables.

    `distances` is indexed by run and statistic. It has `distance`, `low` and `high`; and `change`,
    `change_low` and `change_high` for the distance minus that of the first run after the reference.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> runs = {"ERA5": cyclones.read_tracks("era5.csv"), "ACE2": cyclones.read_tracks("ace2.csv")}
        >>> storms = cyclones.compare(runs, resamples=200).distances.loc[("ACE2", "storms")]
        >>> print(storms["low"] <= storms["high"])
        True
    """

    runs: dict[str, Climatology]
    distances: pd.DataFrame

    @property
    def statistics(self) -> xr.Dataset:
        """`storms` a year, and by `basins`, `density`, `season`, `peak_wind` and `lowest_slp`."""
        means = [run.yearly.mean("year") for run in self.runs.values()]
        return xr.concat(means, xr.DataArray(list(self.runs), dims="run"))

    @property
    def summary(self) -> pd.DataFrame:
        """Storms a year in each basin and mean intensity, with a column for each run."""
        table = pd.DataFrame(self.statistics["basins"].values.T, list(BASINS.values()), list(self.runs))
        table.loc["All basins"] = table.sum()
        table.loc["Mean peak wind (m/s)"] = [run.storms["wind"].mean() for run in self.runs.values()]
        table.loc["Mean lowest pressure (hPa)"] = [
            run.storms["slp"].mean() / 100 for run in self.runs.values()
        ]
        return table.astype(float)

    def __str__(self) -> str:
        reference, first, *later = self.runs
        table = self.summary.map(lambda value: "-" if np.isnan(value) else f"{value:.1f}")
        table.loc["Years"] = [run.period for run in self.runs.values()]
        table.loc["Members"] = [str(run.yearly["members"].values.max()) for run in self.runs.values()]
        lines = ["Storms a year", table.to_string(), ""]
        lines += [f"Distance from {reference}, with a 95% interval over years (0 is the same climate)"]
        cells = pd.DataFrame("", [title for title, _ in STATISTICS.values()], [first, *later])
        verdicts = []
        for (name, statistic), row in self.distances.iterrows():
            title = STATISTICS[statistic][0]
            interval = "" if np.isnan(row["low"]) else f" [{row['low']:.2f}, {row['high']:.2f}]"
            cells.loc[title, name] = "-" if np.isnan(row["distance"]) else f"{row['distance']:.2f}{interval}"
            if row["change_high"] < 0 or row["change_low"] > 0:
                side = "closer to" if row["change_high"] < 0 else "further from"
                verdicts.append(f"In {title}, {name} is {side} {reference} than {first} is.")
        if later and not verdicts:
            verdicts = [f"These years do not show any run to be closer or further than {first}."]
        if self.distances["low"].isna().any():
            verdicts.append(
                f"A distance needs storms with that measure in 2 years, and an interval {MIN_YEARS}."
            )
        return "\n".join([*lines, cells.to_string(), *verdicts])

    def plot_maps(self) -> "Figure":
        """A row for each run: its tracks, and its track density or the difference from the reference's."""
        from sci_reroute.climate.cyclones.plots import plot_maps

        return plot_maps(self.runs, self.statistics)

    def plot_statistics(self) -> "Figure":
        """Storms by basin, the seasonal cycle of each hemisphere, and intensity."""
        from sci_reroute.climate.cyclones.plots import plot_statistics

        return plot_statistics(self.statistics)

    def save(self, folder: str | Path) -> None:
        """Writes maps.png, statistics.png, summary.csv, distances.csv and statistics.nc."""
        folder = Path(folder)
        write_csv(self.summary.T.rename_axis("run").reset_index(), folder / "summary.csv")
        write_csv(self.distances.reset_index(), folder / "distances.csv")
        self.statistics.to_netcdf(folder / "statistics.nc")
        self.plot_maps().savefig(folder / "maps.png")
        self.plot_statistics().savefig(folder / "statistics.png")


def compare(
    runs: Mapping[str, pd.DataFrame],
    *,
    reference: str | None = None,
    years: Years | Mapping[str, Years] | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> Comparison:
    """Compares named tables of tracks with the `reference` among them, which by default is the first.

    Members are pooled. A table with several arms or sweep values gives a run for each, named "name: run".
    `years` is the first and last year to count, for all runs or by name. By default each run's own whole
    years count.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> runs = {"ERA5": cyclones.read_tracks("era5.csv"), "ACE2": cyclones.read_tracks("ace2.csv")}
        >>> print(cyclones.compare(runs, reference="ERA5", resamples=200))
        Storms a year...
    """
    spans = _spans(runs, years)
    climates = {}
    for name, table in runs.items():
        is_split = "run" in table and table["run"].nunique() > 1
        for run, tracks in table.groupby("run", sort=False, dropna=False) if is_split else [(None, table)]:
            label = f"{name}: {run}" if is_split else name
            climates[label] = climatology(label, tracks, spans.get(name))
    if len(climates) < 2:
        raise ReRouteError(f"Expected a reference and a run to compare with it, found {list(climates)}.")
    reference = next(iter(climates)) if reference is None else reference
    if reference not in climates:
        raise ReRouteError(f"Reference: expected one of {list(climates)}, found {reference!r}.")
    climates = {reference: climates[reference]} | climates

    truth, *others = (climate.yearly for climate in climates.values())
    weights = resample_years([yearly["year"].values for yearly in (truth, *others)], resamples, seed)
    rows, first_draws = {}, dict[str, np.ndarray]()
    for name, yearly in zip(list(climates)[1:], others, strict=True):
        n_years = min(truth.sizes["year"], yearly.sizes["year"])
        for statistic, (_, shares) in STATISTICS.items():
            draws = relative_distance(yearly[statistic], truth[statistic], weights, shares)
            change = draws - first_draws.setdefault(statistic, draws)
            shortest = min(n_years, others[0].sizes["year"])
            rows[name, statistic] = (*summarise(draws, n_years), *summarise(change, shortest))
    index = pd.MultiIndex.from_tuples(rows, names=["run", "statistic"])
    columns = ["distance", "low", "high", "change", "change_low", "change_high"]
    return Comparison(climates, pd.DataFrame(list(rows.values()), index, columns))


def pool(members: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One run from tables that each hold some of its members or years.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> members = [cyclones.read_tracks("era5.csv"), cyclones.read_tracks("ace2.csv")]
        >>> len(cyclones.pool(members)) == len(members[0]) + len(members[1])
        True
    """
    numbered, count = [], 0
    for table in members:
        labels = [label for label in ENSEMBLE if label in table]
        own = table.groupby(labels, dropna=False).ngroup().to_numpy() if labels else np.zeros(len(table), int)
        numbered.append(table.drop(columns=labels).assign(member=count + own))
        count += own.max(initial=0) + 1
    return pd.concat(numbered, ignore_index=True)


def _spans(runs: Mapping[str, pd.DataFrame], years: Years | Mapping[str, Years] | None) -> dict[str, Years]:
    if years is None:
        return {}
    spans = dict(years) if isinstance(years, Mapping) else dict.fromkeys(runs, years)
    for name, span in spans.items():
        if name not in runs:
            raise ReRouteError(f"Years: expected the name of a run, one of {list(runs)}, found {name!r}.")
        if len(span) != 2 or span[0] > span[1]:
            raise ReRouteError(f"Years: expected a first and a last year, found {span}.")
        # Years that a run never reached would count as years without storms.
        found = runs[name]["year"]
        if not isinstance(years, Mapping) and not found.min() <= span[0] <= span[1] <= found.max():
            has = f"storms in {found.min()}-{found.max()}" if len(found) else "no storms"
            raise ReRouteError(
                f"{name}: expected the years {span[0]}-{span[1]}, found {has}. If it does cover them, give "
                "the years by name."
            )
    return spans

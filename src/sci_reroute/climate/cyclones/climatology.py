"""One run's cyclone statistics, year by year."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.climate.cyclones.dates import DATE
from sci_reroute.climate.cyclones.stitching import ENSEMBLE
from sci_reroute.errors import ReRouteError

BASINS = {
    "NA": "North Atlantic",
    "EP": "East Pacific",
    "WP": "West Pacific",
    "NI": "North Indian",
    "SI": "South Indian",
    "SP": "South Pacific",
    "SA": "South Atlantic",
}
BOX = 5.0  # degrees
# Each axis of a statistic, as the edges of its bins. The outer bins also take what lies beyond them.
EDGES = {
    "lat": np.arange(-90, 91, BOX),
    "lon": np.arange(0, 361, BOX),
    "wind": np.arange(0, 91, 2.5),
    "slp": np.arange(87_000, 103_001, 500.0),
}
# A year of a run may open or close with this many days without a storm and still count as whole.
QUIET_DAYS = 21
MAX_YEARS = 2000


@dataclass(frozen=True)
class Climatology:
    """`tracks` has the points of the storms that were counted, and `storms` a row for each.

    `yearly` has the statistics of each year, as the mean over the members that cover it.
    """

    tracks: pd.DataFrame
    storms: pd.DataFrame
    yearly: xr.Dataset

    @property
    def period(self) -> str:
        first, last = self.yearly["year"].values[[0, -1]]
        return f"{first}-{last}" if last > first else str(first)


def basin(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Each place's position in BASINS. The Americas part the oceans along a line from 100W 20N to 65W 0N."""
    lon, divide = lon % 360, np.interp(lat, [0, 20], [295, 260])
    north = np.select([lon < 30, lon < 100, lon < 180, lon < divide], [0, 3, 2, 1], 0)
    south = np.select([lon < 20, lon < 135, lon < 295], [6, 4, 5], 6)
    return np.where(lat >= 0, north, south)


def climatology(name: str, tracks: pd.DataFrame, years: tuple[int, int] | None) -> Climatology:
    """Counts each storm in the year, month and basin where it starts. `years` are taken to be whole."""
    if missing := [column for column in ("track_id", *DATE, "lon", "lat") if column not in tracks]:
        raise ReRouteError(f"{name}: expected tracks with {', '.join(missing)}, found {list(tracks)}.")
    labels = [label for label in ENSEMBLE if label in tracks]
    member = tracks.groupby(labels, dropna=False).ngroup() if labels else 0
    tracks = tracks.reindex(columns=["track_id", *DATE, "lon", "lat", "slp", "wind"]).assign(member=member)
    tracks["track_id"] = tracks.groupby(["member", "track_id"]).ngroup()
    tracks = tracks.sort_values(["track_id", *DATE], ignore_index=True)
    if (repeated := tracks[tracks.duplicated(["track_id", *DATE])]).size:
        raise ReRouteError(
            f"{name}: expected one point of a track at a time, found two in {repeated['year'].iloc[0]}. "
            "Give each member's tracks a `member` column."
        )
    storms = tracks.groupby("track_id").agg(
        {"member": "first", "year": "first", "month": "first", "lon": "first", "lat": "first"}
        | {"wind": "max", "slp": "min"}
    )
    spans = {member: years or _whole_years(points) for member, points in tracks.groupby("member")}
    spans = spans or {0: years or (0, -1)}
    first, last = np.array(list(spans.values())).T
    if len(spans) > 1:
        # Members may start in different years, and none is counted in years that it never reached.
        reached = tracks.groupby("member")["year"]
        first, last = np.maximum(first, reached.min().to_numpy()), np.minimum(last, reached.max().to_numpy())
    if (first > last).all():
        raise ReRouteError(
            f"{name}: expected storms throughout a calendar year, found {len(storms)} that span none. If the "
            "run does cover whole years, give them with the years option."
        )
    if last.max() - first.min() >= MAX_YEARS:
        raise ReRouteError(f"{name}: expected {MAX_YEARS} years or fewer, found {first.min()}-{last.max()}.")
    covered, members = np.unique(np.concatenate([*map(np.arange, first, last + 1)]), return_counts=True)
    own = storms["member"].to_numpy(int)
    storms = storms[(storms["year"] >= first[own]) & (storms["year"] <= last[own])]
    tracks = tracks[tracks["track_id"].isin(storms.index)]
    yearly = _count(tracks, storms, covered) / xr.DataArray(members, dims="year")
    return Climatology(tracks, storms, yearly.assign_coords(members=("year", members)))


def _whole_years(points: pd.DataFrame) -> tuple[int, int]:
    """The first and last whole year. Track files do not say when a run starts and ends.

    An outer year is taken to be partial if it opens or closes with the longest lull of the whole run.
    """
    times = np.unique(points["year"] + (points["month"] - 1) / 12 + np.minimum(points["day"] - 1, 27) / 365)
    lull = np.diff(times).max(initial=QUIET_DAYS / 365)
    first, last = int(times[0]), int(times[-1])
    return first + int(times[0] - first > lull), last - int(last + 1 - times[-1] > lull)


def _count(tracks: pd.DataFrame, storms: pd.DataFrame, years: np.ndarray) -> xr.Dataset:
    coords = {axis: (edges[1:] + edges[:-1]) / 2 for axis, edges in EDGES.items()}
    coords |= {"basin": np.array(list(BASINS)), "month": np.arange(1, 13)}
    coords |= {"year": years, "hemisphere": np.array(["north", "south"])}

    def count(rows: pd.DataFrame, **bins: np.ndarray) -> tuple[list[str], np.ndarray]:
        bins = {"year": np.searchsorted(years, rows["year"]), **bins}
        counts = np.zeros([len(coords[axis]) for axis in bins])
        np.add.at(counts, tuple(np.asarray(index, int) for index in bins.values()), 1)
        return list(bins), counts

    def binned(rows: pd.DataFrame, axis: str) -> np.ndarray:
        return np.digitize(rows[axis] % 360 if axis == "lon" else rows[axis], EDGES[axis][1:-1])

    visits = tracks[["track_id"]].assign(lat=binned(tracks, "lat"), lon=binned(tracks, "lon"))
    visits = visits.drop_duplicates().join(storms["year"], on="track_id")
    with_wind, with_slp = storms.dropna(subset="wind"), storms.dropna(subset="slp")
    statistics = {
        "storms": count(storms),
        "basins": count(storms, basin=basin(storms["lon"].to_numpy(float), storms["lat"].to_numpy(float))),
        "density": count(visits, lat=visits["lat"], lon=visits["lon"]),
        "season": count(storms, hemisphere=storms["lat"] < 0, month=storms["month"] - 1),
        "peak_wind": count(with_wind, wind=binned(with_wind, "wind")),
        "lowest_slp": count(with_slp, slp=binned(with_slp, "slp")),
    }
    return xr.Dataset(statistics, coords)

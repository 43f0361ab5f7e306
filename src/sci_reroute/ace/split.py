"""Which times of each run are trained on, and which validate."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from sci_reroute.climate.windows import Piece, parse_years
from sci_reroute.data.trajectories import TIME
from sci_reroute.errors import ReRouteError

# Ai2's years for training and for validation. It tests on the others.
ERA5_YEARS = ("1940-1995,2011-2019,2021-2022", "1996-2000")
SHIELD_AMIP_YEARS = ("1979-2008", "2009-2011")  # These runs alone have the Julian calendar.
VALIDATION_SHARE = 0.1


def split_times(
    runs: list[xr.Dataset],
    held_out: list[xr.Dataset],
    horizon: int,
    years: str | None,
    validation_years: str | None,
    share: float = VALIDATION_SHARE,
) -> tuple[list[Piece], list[Piece]]:
    """The stretches to train on and to validate on, which share no time. Every run has a part in them.

    Years apply to the runs that have any of them, since a slab run's dates mean nothing. Without years,
    a run that covers one of Ai2's splits takes it. The last `share` of any other run validates, unless runs are
    `held_out`.
    """
    asked, checked = (None if text is None else parse_years(text) for text in (years, validation_years))
    for purpose, wanted, among in (("train", asked, runs), ("validate", checked, held_out or runs)):
        if wanted is not None and not any(wanted & _years_of(run) for run in among):
            raise _too_short(purpose, horizon, among)
    training: list[Piece] = []
    validation: list[Piece] = []
    for run in held_out:
        validation += _stretches(run, (checked or set()) & _years_of(run) or _years_of(run), horizon)
    for run in runs:
        own = _years_of(run)
        trains, validates = own & (asked or set()), own & (set() if held_out else checked or set())
        if asked is None and (published := _published_split(run)):
            trains, validates = published[0], validates or published[1]
        elif not trains and not (validates and asked):
            trains = own
        pieces = _stretches(run, trains - validates, horizon)
        ends = [] if held_out else _stretches(run, validates, horizon)
        if not held_out and not validates:
            pieces, ends = _hold_out_ends(pieces, horizon, share)
        if not pieces and not ends:
            raise _too_short("train", horizon, [run])
        training, validation = training + pieces, validation + ends
    for purpose, pieces in (("train", training), ("validate", validation)):
        if not pieces:
            raise _too_short(purpose, horizon, [*runs, *held_out])
    return training, validation


def describe_split(training: list[Piece], validation: list[Piece]) -> list[str]:
    """A line for each run."""
    lines = []
    for number, run in enumerate({id(piece.run): piece.run for piece in [*training, *validation]}.values()):
        uses = []
        for verb, pieces in (("train", training), ("validate", validation)):
            spans = [f"{each.dates[0]!s:.10} to {each.dates[-1]!s:.10}" for each in pieces if each.run is run]
            uses += [f"{verb} on {', '.join(spans)}"] if spans else []
        lines.append(f"{run.encoding.get('source', f'Run {number + 1}')}: {'; '.join(uses)}.")
    return lines


def _published_split(run: xr.Dataset) -> tuple[set[int], set[int]] | None:
    """If it leaves some times to validate on, and more to train on."""
    julian = getattr(run[TIME].values[0], "calendar", None) == "julian"
    trains, validates = map(parse_years, SHIELD_AMIP_YEARS if julian else ERA5_YEARS)
    trained, validated = (
        np.isin(run[TIME].dt.year.values, list(years)).sum() for years in (trains, validates)
    )
    return (trains, validates) if 0 < validated <= trained else None


def _hold_out_ends(pieces: list[Piece], horizon: int, share: float) -> tuple[list[Piece], list[Piece]]:
    """A stretch that is too short to share is trained on whole."""
    training, validation = [], []
    for piece in pieces:
        end = max(horizon + 1, int(share * piece.count))
        end *= piece.count - end > horizon
        training.append(Piece(piece.run, piece.first, piece.count - end))
        validation += [Piece(piece.run, piece.first + piece.count - end, end)] if end else []
    return training, validation


def _years_of(run: xr.Dataset) -> set[int]:
    return set(run[TIME].dt.year.values.tolist())


def _stretches(run: xr.Dataset, years: set[int], horizon: int) -> list[Piece]:
    kept = np.isin(run[TIME].dt.year.values, list(years))
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
    return [Piece(run, int(first), int(stop - first)) for first, stop in edges if stop - first > horizon]


def _too_short(purpose: str, horizon: int, runs: Iterable[xr.Dataset]) -> ReRouteError:
    spans = ", ".join(f"{run[TIME].values[0]} to {run[TIME].values[-1]}" for run in runs)
    return ReRouteError(
        f"Expected {horizon + 1} times in a row to {purpose} on, found none. The data cover {spans}."
    )

"""`reroute cyclones`: track tropical cyclones, and compare their climatologies."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from sci_reroute.errors import ReRouteError

app = typer.Typer(help="Track tropical cyclones, and compare their climatologies.", no_args_is_help=True)

Columns = Annotated[
    str | None,
    typer.Option(help="What follows lon and lat in a text file.", show_default="slp,wind,zs"),
]


def _criterion(text: str, default: float) -> Any:
    # `Criteria` holds the real defaults, but importing it here would slow down `--help`.
    return typer.Option(None, help=text, show_default=f"{default:g}", rich_help_panel="Criteria")


@app.command()
def track(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, typer.Argument(help="netCDF files or zarr stores of one run.")
    ] = None,
    out: Annotated[Path, typer.Option(help="A .csv, or else TempestExtremes' text.")] = Path("tracks.txt"),
    surface: Annotated[Path | None, typer.Option(help="A file with the surface height.")] = None,
    variable: Annotated[list[str] | None, typer.Option(help="Your name for a field, as in slp=p0.")] = None,
    save_candidates: Annotated[Path | None, typer.Option(help="Also write the candidates here.")] = None,
    candidates: Annotated[
        list[Path] | None, typer.Option(help="Stitch this file of candidates; any FILES are more of them.")
    ] = None,
    columns: Columns = None,
    calendar: Annotated[
        str | None, typer.Option(help="The candidates' calendar.", show_default="inferred")
    ] = None,
    merge_distance: float | None = _criterion("No deeper minimum within this many degrees.", 6),
    pressure_rise: float | None = _criterion("Depth of the closed contour in Pa; 0 for none.", 200),
    pressure_radius: float | None = _criterion("Degrees within which it closes.", 5.5),
    warm_core: float | None = _criterion("Warmth of the core aloft in K; 0 for none.", 0.4),
    warm_core_radius: float | None = _criterion("Degrees within which its contour closes.", 6.5),
    warm_core_offset: float | None = _criterion("Degrees from the minimum to the core.", 1),
    wind_radius: float | None = _criterion("Degrees within which the wind is measured.", 2),
    max_move: float | None = _criterion("Degrees from one point of a track to the next.", 8),
    max_gap_hours: float | None = _criterion("Hours from one point of a track to the next.", 24),
    min_hours: float | None = _criterion("Shortest life of a track.", 54),
    min_wind: float | None = _criterion("Wind in m/s; 0 for any.", 10),
    max_latitude: float | None = _criterion("Degrees from the equator.", 50),
    max_height: float | None = _criterion("Surface height in m; inf for any.", 150),
    min_points: int | None = _criterion("Points that must meet each of the last three.", 10),
    step_hours: int | None = _criterion("Hours between the steps that are used.", 6),
) -> None:
    """Find the cyclones in ACE output or ERA5-style files, as TempestExtremes does."""
    from sci_reroute.climate import cyclones

    given = {field.name: context.params[field.name] for field in fields(cyclones.Criteria)}
    criteria = cyclones.Criteria(**{name: value for name, value in given.items() if value is not None})
    inputs = [*(candidates or []), *(files or [])]
    _check_outputs([out, *filter(None, [save_candidates])], [*inputs, *filter(None, [surface])])
    if candidates:
        unused = [name for name in cyclones.Criteria.DETECTION if given[name] is not None]
        _refuse_unused(unused + ["surface"] * bool(surface) + ["variable"] * bool(variable), "fields")
        found = [cyclones.read_candidates(inputs, columns=_split(columns), calendar=calendar)]
    else:
        _refuse_unused(["columns"] * bool(columns) + ["calendar"] * bool(calendar), "--candidates")
        names = dict(_parse(r"(\w+)=(.+)", text, "--variable", "slp=NAME") for text in variable or [])
        found = cyclones.find_candidates(inputs, criteria, surface=surface, variables=names)

    with _writing():
        if save_candidates:
            paths = cyclones.write_candidates(found, save_candidates)
            typer.echo(f"{sum(len(series.points) for series in found)} candidates: {_listing(paths)}")
        tracks = cyclones.stitch(found, criteria)
        paths = cyclones.write_tracks(tracks, out)
    steps = sum(len(series.dates) for series in found)
    typer.echo(f"{tracks['track_id'].nunique()} tracks in {steps} steps: {_listing(paths)}")


@app.command()
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(help="Track files, each FILE or NAME=FILE. Files with one NAME are members of a run."),
    ],
    reference: Annotated[str | None, typer.Option(help="A run's name.", show_default="the first")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the maps, charts and tables.")] = None,
    years: Annotated[
        list[str] | None,
        typer.Option(
            help="2001-2010 for all runs, or NAME=2001-2010.", show_default="each run's whole years"
        ),
    ] = None,
    columns: Columns = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the bootstrap.")] = 0,
) -> None:
    """Compare storms a year, track density, seasonal cycle and intensity with a reference's."""
    from sci_reroute.climate import cyclones

    members: dict[str, list[Any]] = {}
    stems = [Path(text).stem for text in runs]
    for text, stem in zip(runs, stems, strict=True):
        name, _, path = text.partition("=")
        if Path(text).exists() or not path:
            name, path = stem if stems.count(stem) == 1 else text, text
        members.setdefault(name, []).append(cyclones.read_tracks(path, columns=_split(columns)))

    spans: dict[Any, tuple[int, int]] = {}
    for text in years or []:
        name, first, last = _parse(
            r"(?:(.+)=)?(\d+)(?:-(\d+))?", text, "--years", "2001-2010 or NAME=2001-2010"
        )
        spans[name] = (int(first), int(last or first))
    if None in spans and len(years or []) > 1:
        raise ReRouteError(f"--years: expected one span for all runs, or each with a name, found {years}.")

    tables = {name: cyclones.pool(group) for name, group in members.items()}
    comparison = cyclones.compare(tables, reference=reference, years=spans.get(None, spans), seed=seed)
    typer.echo(str(comparison))
    if out:
        with _writing():
            comparison.save(out)
        typer.echo(f"\nMaps, charts and tables: {out}")


def _split(columns: str | None) -> list[str] | None:
    return [name.strip().lower() for name in columns.split(",")] if columns else None


def _parse(pattern: str, text: str, option: str, example: str) -> Any:
    if not (match := re.fullmatch(pattern, text.strip())):
        raise ReRouteError(f"{option}: expected {example}, found {text!r}.")
    return match.groups()


def _refuse_unused(options: list[str], needs: str) -> None:
    if options:
        raise ReRouteError(f"--{options[0].replace('_', '-')} applies only to {needs}.")


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuses before the long part, and before anything is written over."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in taken:
            raise ReRouteError(
                f"{path}: expected a file of its own to write, found it in use by this command."
            )
        if path.is_dir() or path.suffix in (".nc", ".zarr"):
            raise ReRouteError(f"{path}: expected the name of a text or CSV file to write.")
        taken.add(path.resolve())
        with _writing():
            path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReRouteError(f"Cannot write {error.filename}: {error.strerror}.") from None


def _listing(paths: list[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else f"{len(paths)} files, {paths[0]} to {paths[-1]}"

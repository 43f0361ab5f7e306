"""`reroute solve` and `reroute export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sci_reroute.cli import printing
from sci_reroute.cli.jobs import AsJson, Reading, Run, TrustCode, perform
from sci_reroute.errors import ReRouteError

NOT_REACHED_STATUS = 4
MOST_ROWS_SHOWN = 20

Pairs = list[str] | None


def solve(
    run: Run,
    vary: Annotated[
        list[str],
        typer.Option(metavar="DRIVER=LOW:HIGH", help="A driver that may change. Repeat it for more."),
    ],
    target: Annotated[
        list[str],
        typer.Option(metavar="OUTPUT=VALUE", help="What to reach at the last step, as in T=40degC."),
    ],
    shared: Annotated[
        bool, typer.Option("--shared", help="One setting for all trajectories, for their mean to reach it.")
    ] = False,
    settings: Annotated[
        Pairs, typer.Option("--set", metavar="DRIVER=VALUE", help="Change another driver.")
    ] = None,
    tolerance: Annotated[
        Pairs, typer.Option(metavar="OUTPUT=NUMBER", help="How near is near enough, in the data's units.")
    ] = None,
    points: Annotated[int | None, typer.Option(help="On each axis of the first sweep.")] = None,
    data: Annotated[str | None, typer.Option(help="Other starting states and factual drivers.")] = None,
    read: Reading = None,
    trajectory: Annotated[Pairs, typer.Option(help="Only this trajectory. Repeat it for more.")] = None,
    steps: Annotated[int | None, typer.Option(help="Steps to take.", show_default="as in the data")] = None,
    start: Annotated[str, typer.Option(help="Intervene after this many steps, or from this date.")] = "0",
    members: Annotated[int | None, typer.Option(help="The size of an ensemble.")] = None,
    seed: Annotated[int, typer.Option(help="For a stochastic emulator.")] = 0,
    name: Annotated[str | None, typer.Option(help="A name for the answer's files.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for them, instead of the run's.")] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Find the setting that reaches a target. The status is 4 if none in the range does."""
    from sci_reroute.jobs.document import read_scalar
    from sci_reroute.jobs.origin import Origin, split_assignments
    from sci_reroute.jobs.schema import NewQuery
    from sci_reroute.jobs.solving import Search, range_of, solve_run

    ranges, others = split_assignments(vary, "--vary"), split_assignments(settings or [], "--set")
    if twice := [driver for driver in ranges if driver in others]:
        raise ReRouteError(f"Expected {twice[0]!r} in --vary or in --set, found it in both.")
    wanted, near = split_assignments(target, "--target"), split_assignments(tolerance or [], "--tolerance")
    fields = {
        "set": others | {driver: range_of(text)[0] for driver, text in ranges.items()},
        "data": _source(data, read),
        "trajectories": trajectory,
        "steps": steps,
        "start": read_scalar(start),
        "members": members,
        "seed": seed,
        "name": name,
    }
    query, search = Origin().validate(NewQuery, fields), Search(ranges, wanted, near, shared, points)
    if not perform(lambda: solve_run(run, query, search, out, trust_code), _solved, as_json)["reached"]:
        raise typer.Exit(NOT_REACHED_STATUS)


def export(
    run: Run,
    file: Annotated[Path, typer.Argument(help="The .pt2 or .onnx file to write.", show_default=False)],
    data: Annotated[
        str | None, typer.Option(help="Data that give the shapes.", show_default="the run's")
    ] = None,
    read: Reading = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write one step of a run's rerouted model, as a file that runs without ReRoute."""
    from sci_reroute.jobs.origin import Origin
    from sci_reroute.jobs.schema import Source
    from sci_reroute.jobs.solving import export_run

    source = Origin(title="--read").validate(Source, given) if (given := _source(data, read)) else None
    perform(lambda: export_run(run, file, source, overwrite, trust_code), _exported, as_json)


def _source(data: str | None, read: list[str] | None) -> dict[str, Any] | None:
    from sci_reroute.jobs.origin import read_options

    if read and not data:
        raise ReRouteError("--read says how to read --data, which is not given.")
    return read_options(read or []) | {"path": data} if data else None


def _solved(result: dict[str, Any]) -> list[str]:
    lines = [line for sentence in result["solution"] for line in printing.wrapped(sentence, "")]
    if labels := result["trajectories"]:
        columns = {"trajectory": labels}
        for name, values in (result["setting"] | result["outcome"]).items():
            columns[name] = ["unknown" if value is None else f"{value:.5g}" for value in values]
        for name, ends in (result["interval"] or {}).items():
            columns[f"90% interval of {name}"] = [
                "unbounded" if None in pair else "{:.4g} to {:.4g}".format(*pair)
                for pair in zip(*ends, strict=True)
            ]
        columns["reached"] = ["yes" if reached else "no" for reached in result["reached_by"]]
        lines += ["", *_table([list(columns), *zip(*columns.values(), strict=True)][: MOST_ROWS_SHOWN + 1])]
        lines += [f"  ... --json lists all {len(labels):,}."] * (len(labels) > MOST_ROWS_SHOWN)
    return [*lines, "", *printing.answered(result)]


def _exported(result: dict[str, Any]) -> list[str]:
    lines = [f"Wrote {result['file']}, and checked it against the model."]
    for side in ("inputs", "outputs"):
        rows = [
            [name, f"({', '.join(map(str, field['shape']))})", field["dtype"], field["units"]]
            for name, field in result[side].items()
        ]
        lines += ["", side.title(), *_table(rows)]
    return lines


def _table(rows: list[Any]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(f"  {cell:<{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]

"""`reroute init`, `check`, `run`, `what-if` and `score`."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from sci_reroute.cli import printing
from sci_reroute.errors import ReRouteError

DO_NOT_USE_STATUS = 3  # A mistake in the input is 2.

JobFile = Annotated[Path, typer.Argument(help="A job file.", show_default=False)]
Run = Annotated[Path, typer.Argument(help="The folder of a finished run.", show_default=False)]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python that the run names.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Reading = Annotated[
    list[str] | None,
    typer.Option("--read", metavar="KEY=VALUE", help="How to read the files, as in time=minute or decimal=,"),
]


def init(
    data: Annotated[list[str], typer.Argument(help="Data files, a folder or a glob.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The job file to write.")] = Path("job.yaml"),
    driver: Annotated[
        str | None, typer.Option(help="The driver to ask about.", show_default="guessed")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(help="A variable to predict. Repeat it for more.", show_default="guessed"),
    ] = None,
    read: Reading = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented job file for your data."""
    from sci_reroute.jobs.origin import Origin, read_options
    from sci_reroute.jobs.schema import Source
    from sci_reroute.jobs.template import write_template

    source = Origin(title="--read").validate(Source, read_options(read or []) | {"path": data})
    perform(lambda: write_template(source, out, output or [], driver), printing.initialised, as_json)


def check(job: JobFile, as_json: AsJson = False) -> None:
    """Validate a job, and say how far the data support its queries. Nothing is trained."""

    def work() -> dict[str, Any]:
        from sci_reroute.jobs.origin import read_job

        read = read_job(job)  # Before torch loads, so that a slip in the file is refused at once.
        from sci_reroute.jobs.running import check_job

        return check_job(*read)

    perform(work, printing.checked, as_json)


def run(
    job: JobFile,
    out: Annotated[Path | None, typer.Option(help="The run folder.", show_default="JOB-run")] = None,
    keep_data: Annotated[
        bool, typer.Option("--keep-data", help="Copy the data into the run folder, so that it works alone.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train, answer the job's queries and write their reports. Run again, it redoes only what changed."""

    def work() -> dict[str, Any]:
        from sci_reroute.jobs.origin import read_job

        parsed, origin = read_job(job)
        from sci_reroute.jobs.running import run_job

        return run_job(parsed, origin, out, keep_data)

    perform(work, printing.answered, as_json)


def what_if(
    run: Run,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="DRIVER=VALUE",
            help="A value (co2=560ppm), a sweep (D=0.1,0.2 or D=FIRST:LAST:COUNT) or a change ('T=T+2').",
        ),
    ] = None,
    scenario: Annotated[str | None, typer.Option(help="A file of drivers over time.")] = None,
    data: Annotated[str | None, typer.Option(help="Other starting states and factual drivers.")] = None,
    read: Reading = None,
    trajectory: Annotated[
        list[str] | None, typer.Option(help="Only this trajectory. Repeat it for more.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Steps to take.", show_default="as in the data")] = None,
    start: Annotated[str, typer.Option(help="Intervene after this many steps, or from this date.")] = "0",
    members: Annotated[int | None, typer.Option(help="The size of an ensemble.")] = None,
    seed: Annotated[int, typer.Option(help="For a stochastic emulator.")] = 0,
    variable: Annotated[list[str] | None, typer.Option(help="Keep this output. Repeat it for more.")] = None,
    every: Annotated[int, typer.Option(help="Keep every n-th time.")] = 1,
    mean: Annotated[
        str | None, typer.Option(help="Keep means over n steps, or day, month, year or all.")
    ] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Also refit with the pathway wrong by up to this share, such as 0.3.")
    ] = None,
    file_format: Annotated[str | None, typer.Option("--format", help="csv or netcdf.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the answer's files.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for them, instead of the run's.")] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Ask a finished run a new question."""
    from sci_reroute.jobs.document import read_scalar
    from sci_reroute.jobs.origin import Origin, read_options, split_assignments
    from sci_reroute.jobs.schema import NewQuery

    if out and out.suffix.lower() in (".csv", ".nc", ".html"):
        raise ReRouteError(
            f"Expected --out to be a folder, found {out}. --name and --format choose the files."
        )
    reading = read_options(read or [])
    if reading and not (scenario or data):
        raise ReRouteError("--read says how to read --scenario and --data, but neither is given.")
    fields = {
        "set": split_assignments(settings or [], "--set"),
        "scenario": scenario and reading | {"path": scenario},
        "data": data and reading | {"path": data},
        "trajectories": trajectory,
        "steps": steps,
        "start": read_scalar(start),
        "members": members,
        "seed": seed,
        "variables": variable,
        "every": every,
        "mean": mean,
        "sensitivity": sensitivity,
        "format": file_format,
        "name": name,
    }
    query = Origin().validate(NewQuery, fields)
    from sci_reroute.jobs.finished import ask

    perform(lambda: ask(run, query, out, trust_code), printing.answered, as_json)


def score(
    run: Run,
    truth: Annotated[list[str], typer.Option(help="Runs that were held out. Repeat it for more files.")],
    read: Reading = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a finished run's models, and a linear reference, in free runs on held-out data."""
    from sci_reroute.jobs.origin import Origin, read_options
    from sci_reroute.jobs.schema import Source

    source = Origin(title="--read").validate(Source, read_options(read or []) | {"path": truth})
    from sci_reroute.jobs.scoring import score_run

    perform(lambda: score_run(run, source, trust_code), printing.scored, as_json)


def perform(work: Callable[[], dict[str, Any]], describe: Callable[[Any], list[str]], as_json: bool) -> Any:
    """The result goes to standard output, and all else, a user's own prints included, to standard error."""
    from sci_reroute.jobs.origin import Origin

    log, handler = logging.getLogger("sci_reroute"), logging.StreamHandler()
    if sys.stderr.isatty():  # There, progress bars stand in for the library's log.
        handler.addFilter(
            lambda record: record.name.startswith("sci_reroute.jobs") or record.levelno > logging.INFO
        )
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr), Origin().at():
            result = work()
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    typer.echo(json.dumps(result, indent=1) if as_json else printing.as_text(describe(result)))
    if printing.unusable(result):
        raise typer.Exit(DO_NOT_USE_STATUS)
    return result

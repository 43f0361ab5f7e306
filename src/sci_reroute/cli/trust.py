"""`reroute bench trust` and `reroute bench cases`."""

from pathlib import Path
from typing import Annotated

import typer

PARTS = "Run only this part, and keep the others: rough, ties, repairs, transport, helps or mlp. Repeatable."


def bench_trust(
    out: Annotated[Path, typer.Option(help="The results.")] = Path("benchmarks/results/trust.json"),
    figures: Annotated[Path, typer.Option(help="The folder for the figure.")] = Path("docs/images"),
    part: Annotated[list[str] | None, typer.Option(help=PARTS)] = None,
) -> None:
    """Measure calibration and the pathway checks on systems whose counterfactuals are known."""
    from sci_reroute.bench.trust import benchmark

    benchmark.run(part or [], out, figures, typer.echo)


def bench_cases(
    folder: Annotated[
        Path, typer.Argument(help="Holds a folder for each case: job.yaml, train.csv, truth.csv.")
    ],
    out: Annotated[Path, typer.Option(help="The results.")] = Path("benchmarks/results/cases.json"),
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many, from 0.")] = 3,
) -> None:
    """Score the default answers on cases whose counterfactuals are known, beside a baseline and a ridge."""
    from sci_reroute.bench import cases

    cases.run(folder, out, range(seeds), typer.echo)

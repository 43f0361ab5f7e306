"""`reroute bench trust`."""

from pathlib import Path
from typing import Annotated

import typer

PARTS = "Run only this part, and keep the others: coverage, faults, ties, repairs, transport or helps. Repeatable."


def bench_trust(
    out: Annotated[Path, typer.Option(help="The results.")] = Path("benchmarks/results/trust.json"),
    figures: Annotated[Path, typer.Option(help="The folder for the figure.")] = Path("docs/images"),
    part: Annotated[list[str] | None, typer.Option(help=PARTS)] = None,
) -> None:
    """Measure calibration and the pathway checks on systems whose counterfactuals are known."""
    from sci_reroute.bench.trust import benchmark

    benchmark.run(part or [], out, figures, typer.echo)

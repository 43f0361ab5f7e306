"""The demo, and the benchmark of the paper's advection-diffusion experiment."""

import json
from pathlib import Path
from typing import Annotated

import typer


def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="The folder for the picture and the report.")] = Path(
        "reroute-demo"
    ),
) -> None:
    """Fine-tune a small FNO, ask it what-ifs, and compare its answers with the exact solution."""
    if context.invoked_subcommand:
        return
    typer.echo(
        "A tracer is carried at speed c and diffuses at rate D. In the training runs, c and D move together."
    )
    from rich.console import Console
    from rich.table import Table

    from sci_reroute.systems.advection_diffusion.demo import run_demo

    outcome = run_demo(out, typer.echo)
    table = Table("", *outcome.errors.columns, title="\nRMSE against the exact solution, after 100 steps")
    for question, errors in outcome.errors.iterrows():
        table.add_row(str(question), *(f"{error:.5f}" for error in errors))
    Console().print(table)
    typer.echo(f"On the what-ifs, ReRoute has {outcome.reduction:.2%} less error than the baseline.")
    typer.echo(f"Wrote {' and '.join(map(str, outcome.files))}")


def bench_advection_diffusion(
    out: Annotated[Path, typer.Option(help="The results.")] = Path(
        "benchmarks/results/advection-diffusion.json"
    ),
    figures: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("docs/images"),
    work: Annotated[Path, typer.Option(help="Keeps each stage, to resume.")] = Path(
        "runs/advection-diffusion"
    ),
) -> None:
    """Run the paper's advection-diffusion experiment: every arm, three seeds and its figures."""
    import logging

    from sci_reroute.bench import advection_diffusion as benchmark

    benchmark.log.addHandler(logging.StreamHandler())
    benchmark.log.setLevel(logging.INFO)
    results = benchmark.Benchmark(work).run(out, figures)
    typer.echo(json.dumps(results["headline"], indent=1))

"""Puts the commands together."""

import sys
from typing import Annotated

import typer

import sci_reroute
from sci_reroute.cli import ace, advection_diffusion, climate, cyclones, jobs, solving, speed, trust
from sci_reroute.errors import ReRouteError

app = typer.Typer(
    help='Ask a neural emulator "what if?".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
demo = typer.Typer()
demo.callback(invoke_without_command=True)(advection_diffusion.demo)
demo.command("climate")(climate.demo_climate)
bench = typer.Typer(help="Rerun a published benchmark.", no_args_is_help=True)
bench.command("advection-diffusion")(advection_diffusion.bench_advection_diffusion)
bench.command("climate")(climate.bench_climate)
bench.command("trust")(trust.bench_trust)
bench.command("cases")(trust.bench_cases)
bench.command("speed")(speed.bench_speed)

for command in (jobs.init, jobs.check, jobs.run, jobs.what_if, jobs.score, solving.solve, solving.export):
    app.command()(command)
app.add_typer(demo, name="demo")
app.add_typer(ace.app, name="ace")
app.add_typer(cyclones.app, name="cyclones")
app.add_typer(bench, name="bench")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"reroute {sci_reroute.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="reroute")
    except ReRouteError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)

"""Puts the commands together."""

import sys

import typer

from sci_reroute.cli import cyclones
from sci_reroute.errors import ReRouteError

app = typer.Typer(
    help='Ask a neural emulator "what if?".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(cyclones.app, name="cyclones")


def main() -> None:
    try:
        app(prog_name="reroute")
    except ReRouteError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)

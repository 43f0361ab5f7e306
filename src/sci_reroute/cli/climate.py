"""The climate benchmark and its demo."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class SizeName(StrEnum):
    standard = "standard"
    tiny = "tiny"


def bench_climate(
    size: Annotated[
        SizeName, typer.Option(help="The tiny size only checks that it runs.")
    ] = SizeName.standard,
    work: Annotated[
        Path | None, typer.Option(help="Keeps each stage, to resume.", show_default="runs/climate-SIZE")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The results.", show_default="WORK/climate.json")] = None,
    figures: Annotated[
        Path | None, typer.Option(help="The folder for the figures.", show_default="WORK")
    ] = None,
    arm: Annotated[
        list[str] | None, typer.Option(help="An arm to run beside the baseline and ours.", show_default="all")
    ] = None,
    scenario: Annotated[
        list[str] | None, typer.Option(help="A held-out scenario to run.", show_default="all")
    ] = None,
    workers: Annotated[int, typer.Option(help="Runs or arms at once. An arm takes 8 GB of memory.")] = 2,
    develop: Annotated[bool, typer.Option(help="Print the development scenarios' scores instead.")] = False,
    demo_files: Annotated[
        Path | None, typer.Option(help="Also write the demo's files to this folder.")
    ] = None,
) -> None:
    """Score an emulator's CO2 what-ifs against a climate model's own."""
    from sci_reroute.bench.climate import results, shipping
    from sci_reroute.bench.climate.benchmark import Benchmark
    from sci_reroute.bench.climate.protocol import SIZES
    from sci_reroute.bench.climate.workers import report_progress

    report_progress()
    names, work = results.choose_arms(arm or []), work or Path(f"runs/climate-{size}")
    benchmark, out = Benchmark(SIZES[size], work, workers), out or work / "climate.json"
    if develop:
        typer.echo(json.dumps(results.develop(benchmark, names), indent=1))
    else:
        found = results.publish(benchmark, names, scenario or [], out, figures or work)
        typer.echo(json.dumps(found["headline"], indent=1))
        typer.echo(f"Wrote {out}")
    if demo_files is not None:
        shipping.write_demo_files(benchmark, demo_files)


def demo_climate(
    co2: Annotated[str, typer.Option(help='Such as "4x", "560ppm" or "random". Now it is 420 ppm.')] = "4x",
    out: Annotated[Path, typer.Option(help="The folder for the maps and the report.")] = Path(
        "reroute-demo/climate"
    ),
    overwrite: Annotated[bool, typer.Option(help="Replace an earlier demo in that folder.")] = False,
) -> None:
    """Change CO2 but not the sea in a small climate emulator, with and without ReRoute, and draw maps."""
    from sci_reroute.systems.climate import demo

    effects = demo.run(co2, out, overwrite)
    typer.echo(f"{'Global-mean effect':<22}" + "".join(f"{title:>15}" for title in effects))
    for name, label in demo.SHOWN.items():
        values = (float(effect.sel(variable=name)) for effect in effects.values())
        typer.echo(f"{label:<22}" + "".join(f"{value:>+15.2f}" for value in values))
    typer.echo(f"Wrote {out / 'maps.png'} and {out / 'report.html'}")

"""The speed benchmark."""

from pathlib import Path
from typing import Annotated, Any

import typer

COLUMNS = "{:<22}{:<22}{:<22}{:>24}{:>16}{:>15}{:>10}"


def bench_speed(
    rows: Annotated[
        list[str] | None, typer.Argument(help="Names or patterns, such as 'fno-*'. By default, all.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The results. Rows that are not rerun stay.")] = Path(
        "benchmarks/results/speed.json"
    ),
    half: Annotated[
        tuple[Path, Path] | None,
        typer.Option(
            metavar="MODEL DATA", help="Instead, compare a trained ACE model's effect at both precisions."
        ),
    ] = None,
) -> None:
    """Time ReRoute beside fme, neuraloperator and hand-written loops, and check that they agree."""
    from sci_reroute.bench.speed import benchmark

    if half:
        import pandas as pd

        typer.echo(
            pd.DataFrame(benchmark.run_half(*half, out)).to_string(index=False, float_format="{:.4g}".format)
        )
        return
    chosen, disagreeing = benchmark.choose(rows or []), []
    typer.echo("Figures with slashes are peer / ours / ours compiled. Ratios count start-up and compiling.")
    typer.echo(
        COLUMNS.format(
            "", "short job", "long job", "ms a step or update", "start-up, s", "peak MiB", "distance"
        )
    )
    for name, result in benchmark.run(chosen, out):
        if "not_measured" in result:
            typer.echo(f"{name:<22}not measured: {result['not_measured']}")
            continue
        typer.echo(_line(name, result))
        disagreeing += [] if result["agrees"] else [name]
    typer.echo(f"Wrote {out}")
    if disagreeing:
        typer.echo(f"The two sides disagree in {', '.join(disagreeing)}.", err=True)
        raise typer.Exit(1)


def _line(name: str, result: dict[str, Any]) -> str:
    sides = [result[side] for side in ("peer", "ours", "compiled") if side in result]
    jobs = {job: _verdict(**found) for job, found in result["jobs"].items()}
    line = COLUMNS.format(
        name,
        jobs["short"],
        jobs.get("long", ""),
        " / ".join(f"{side['ms_each']:.3g}" for side in sides),
        "/".join(f"{side['startup_seconds'] + side['compile_seconds']:.1f}" for side in sides),
        "/".join(f"{side['peak_mib']:.0f}" for side in sides),
        f"{max(found):.0e}"
        if (found := [x for side in sides[1:] for x in side["distance"].values()])
        else "",
    )
    if "half" in jobs:
        line += f"\n  at half precision: {jobs['half']}"
    if "reached" in result:
        line += (
            f"\n  The peer's loss, after {sides[0]['call_seconds']:.2f} s at lr {result['peers_lr']:.2g}, was"
        )
        line += f"{'' if result['reached'] else ' not'} reached in {result['updates']} updates"
        line += f" and {sides[1]['call_seconds']:.2f} s."
    return line


def _verdict(ratio: float, target: float | None, met: bool | None, **_: Any) -> str:
    return f"{ratio:.2f}" + (f" {'meets' if met else 'MISSES'} {target:g}" if target else "")

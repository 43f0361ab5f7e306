"""The speed benchmark."""

from pathlib import Path
from typing import Annotated, Any

import typer

COLUMNS = "{:<22}{:>7}{:>7}{:>7}{:>26}{:>16}{:>15}{:>10}"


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
    typer.echo(
        "Figures with slashes are peer / ours / ours compiled. The ratio counts start-up and compiling."
    )
    typer.echo(
        COLUMNS.format(
            "", "ratio", "target", "", "ms a step or update", "start-up, s", "peak MiB", "distance"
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
    line = COLUMNS.format(
        name,
        f"{result['ratio']:.2f}",
        result["target"] or "",
        {True: "met", False: "MISSED", None: ""}[result["met"]],
        " / ".join(f"{side['ms_each']:.3g}" for side in sides),
        "/".join(f"{side['startup_seconds'] + side['compile_seconds']:.1f}" for side in sides),
        "/".join(f"{side['peak_mib']:.0f}" for side in sides),
        f"{max(max(side['distance'].values()) for side in sides[1:]):.0e}",
    )
    if "half_ratio" in result:
        line += f"\n  at half precision: {result['half_ratio']:.2f}, for a target of {result['half_target']}"
    if soap := result.get("soap"):
        reached = soap["to_peers_loss"]
        when = f"reached in {reached['seconds']:.2f} s" if reached else "not reached in as many updates"
        line += f"\n  SOAP: {soap['ms_each']:.3g} ms an update. "
        line += f"The loss that took the peer {sides[0]['call_seconds']:.2f} s was {when}."
    return line

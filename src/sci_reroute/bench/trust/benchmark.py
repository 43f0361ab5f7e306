"""Runs the parts of the benchmark, keeps their results in one file, and sums them up as tables."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sci_reroute.bench.trust import checks, repairs
from sci_reroute.data.drafts import write_atomically
from sci_reroute.errors import ReRouteError
from sci_reroute.report import drawing

VERSION = 1
FIRST_SEED = 1000  # Lower seeds are for development and tests.
TIE = 1.25  # Errors within this factor of each other count as a tie.

Rows = list[dict[str, Any]]


def _seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


PARTS: dict[str, Callable[[], Rows]] = {
    "rough": lambda: repairs.rough(range(2 * FIRST_SEED, 2 * FIRST_SEED + 5)),
    "ties": lambda: checks.ties(_seeds(3)),
    "repairs": lambda: repairs.small_repairs(_seeds(2), updates=1000),
    "transport": lambda: repairs.transport_repairs(FIRST_SEED, updates=500),
    "helps": lambda: repairs.helps(_seeds(1), updates=600),
    "mlp": lambda: repairs.helps(_seeds(1), 600, "mlp", correlations=[0.95]),
}


def run(parts: Sequence[str], out: Path, figures: Path, say: Callable[[str], None]) -> None:
    """Parts that are not run again keep the results that `out` holds."""
    if unknown := [part for part in parts if part not in PARTS]:
        raise ReRouteError(f"Expected parts among {list(PARTS)}, found {unknown}.")
    results = _read(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    for part in parts or PARTS:
        say(f"Running {part}...")
        results[part] = [{key: _plain(value) for key, value in row.items()} for row in PARTS[part]()]
        write_atomically(out, json.dumps(results, indent=1).encode() + b"\n")
    tables = summarise(results)
    for title, table in tables.items():
        say(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format)}")
    if rows := results.get("repairs", []) + results.get("transport", []):
        figures.mkdir(parents=True, exist_ok=True)
        _draw_repairs(_mean_by_system(rows), figures / "trust-repair.png")


def summarise(results: dict[str, Any]) -> dict[str, pd.DataFrame]:
    tables: dict[str, pd.DataFrame] = {}
    if "rough" in results:
        rough = pd.DataFrame(results["rough"]).fillna({"error": math.inf})
        cells = rough.assign(ratio=rough["error"] / rough["baseline"]).groupby(
            ["pathway", "noise", "correlation"]
        )
        tables["rough pathways: ReRoute's error over the baseline's, and its interval"] = cells.agg(
            median=("ratio", "median"),
            worst=("ratio", "max"),
            coverage=("coverage", "mean"),
            width=("width", "median"),
            term_added=("term added", "mean"),
        )
    tables |= {"ties": pd.DataFrame(results["ties"])} if "ties" in results else {}
    if rows := results.get("repairs", []) + results.get("transport", []):
        means = _mean_by_system(rows)
        errors = [column for column in means if not column.startswith(("gain", "coverage", "width"))]
        tables["counterfactual error over that of the exact pathway, not calibrated"] = (
            means[errors]
            .div(means["exact, not calibrated"], axis=0)
            .assign(coverage=means["coverage"], width=means["width"])
            .T
        )
    for part in [part for part in ("helps", "mlp") if part in results]:
        errors_by_row = pd.DataFrame(results[part]).fillna(math.inf).set_index("correlation")
        ratios = errors_by_row[list(repairs.PATHWAYS)].div(errors_by_row["baseline"], axis=0)
        tables[f"{part}: ReRoute's error over the baseline's"] = ratios.groupby(level=0).agg(_verdict)
    return tables


def _verdict(ratios: pd.Series) -> str:
    middle = ratios.median()
    word = "helps" if middle < 1 / TIE else "loses" if middle > TIE else "ties"
    return f"{word} {middle:.2g} ({ratios.min():.2g} to {ratios.max():.2g})"


def _mean_by_system(rows: Rows) -> pd.DataFrame:
    return pd.DataFrame(rows).fillna(math.inf).drop(columns="seed").groupby("system", sort=False).mean()


def _draw_repairs(errors: pd.DataFrame, path: Path) -> None:
    arms = {
        "baseline": ("not rerouted", drawing.BASELINE, "s"),
        "0.7 times, not calibrated": ("0.7 times, calibrate=False", drawing.QUERY, "X"),
        "0.7 times": ("0.7 times, default", drawing.OURS, "o"),
        "exact, not calibrated": ("exact pathway", drawing.TRUTH, "|"),
    }
    with drawing.style():
        axes, rows = drawing.new_axes(7.2, 2.9), np.arange(len(errors))
        for column, (label, colour, marker) in arms.items():
            axes.semilogx(
                errors[column], rows, marker, color=colour, markersize=15 if marker == "|" else 8, label=label
            )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set_yticks(rows, errors.index)
        axes.set(
            xlabel="counterfactual RMSE, in standard deviations of the state", ylim=(len(rows) - 0.5, -0.5)
        )
        axes.grid(alpha=0.25)
        axes.figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handletextpad=0.2)
        axes.figure.figure.savefig(path, dpi=130)


def _plain(value: Any) -> Any:
    """A rollout that blew up has no error to record."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def _read(out: Path) -> dict[str, Any]:
    if not out.exists():
        return {"benchmark": "trust", "version": VERSION}
    try:
        results = json.loads(out.read_bytes())
    except (OSError, ValueError):
        results = None
    if not isinstance(results, dict) or (results.get("benchmark"), results.get("version")) != (
        "trust",
        VERSION,
    ):
        raise ReRouteError(
            f"Expected {out} to be new or to hold this benchmark's results, found something else."
        )
    return results

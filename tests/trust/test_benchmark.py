"""The benchmark's command, at a small size and on seeds that are not published."""

import json

import pytest
import typer
from typer.testing import CliRunner

import sci_reroute as rr
from sci_reroute.bench.trust import benchmark, repairs
from sci_reroute.bench.trust.equations import SYSTEMS
from sci_reroute.cli.trust import bench_trust


def bench(folder, *parts):
    app = typer.Typer()
    app.command()(bench_trust)
    arguments = ["--out", str(folder / "trust.json"), "--figures", str(folder)]
    return CliRunner().invoke(
        app, [*arguments, *(f"--part={part}" for part in parts)], catch_exceptions=False
    )


def test_parts_add_to_one_file_and_show_coverage_and_repair(tmp_path, monkeypatch):
    monkeypatch.setitem(benchmark.PARTS, "rough", lambda: repairs.rough([0]))
    monkeypatch.setattr(repairs, "CORRELATIONS", [0.95])
    monkeypatch.setattr(repairs, "NOISES", [0.0])
    monkeypatch.setitem(benchmark.PARTS, "repairs", lambda: repairs.small_repairs([0], updates=100))
    monkeypatch.setattr(repairs, "SYSTEMS", {"pendulum": SYSTEMS["pendulum"]})
    bench(tmp_path, "rough")
    assert "term_added" in bench(tmp_path, "repairs").output
    results = json.loads((tmp_path / "trust.json").read_text())
    assert [row["term added"] for row in results["rough"]] == [False, True]
    assert all(row["error"] < row["baseline"] and row["coverage"] > 0.7 for row in results["rough"])
    (row,) = results["repairs"]
    assert row["exact"] < 1.25 * row["exact, not calibrated"]
    assert max(row[f"{scale} times"] for scale in repairs.SCALES) < 1.25 * row["exact"]
    assert row["0.7 times, not calibrated"] > 1.2 * row["exact"]
    assert (tmp_path / "trust-repair.png").stat().st_size > 5000


def test_another_file_is_not_replaced(tmp_path):
    (tmp_path / "trust.json").write_text("[1]")
    for part, message in [("ties", "something else"), ("tie", "Expected parts among")]:
        with pytest.raises(rr.ReRouteError, match=message):
            bench(tmp_path, part)
    assert (tmp_path / "trust.json").read_text() == "[1]"

"""`reroute bench cases`, on a toy case whose answer is analytic."""

import json

import pytest
from trust.cases import entangled, runs

import sci_reroute as rr
from sci_reroute.bench import cases

JOB = """
data: train.csv
emulator: {inputs: [x, a, b], outputs: [x]}
reference: {a: 0}
pathway: {formula: {x: a - a_ref}}
"""


def test_a_tied_case_is_won_and_other_sets_are_kept(tmp_path):
    (case := tmp_path / "toys" / "tied").mkdir(parents=True)
    (case / "job.yaml").write_text(JOB)
    train = entangled(count=20, scatter=0, noise=0.01)
    b = train.b.values
    for name, data in {"train": train, "factual": runs(b, b), "truth": runs(1 - b, b)}.items():
        data.to_dataframe().to_csv(case / f"{name}.csv")
    (out := tmp_path / "cases.json").write_text('{"benchmark": "cases", "version": 1, "sets": {"other": 1}}')
    cases.run(case.parent, out, [0], print)
    sets = json.loads(out.read_text())["sets"]
    (row,) = sets["toys"]["runs"]
    assert row["rerouted"] < 0.01 < 0.1 < min(row["baseline"], row["ridge"])
    assert row["coverage"] == 1 and not row["varies on its own"] and sets["other"] == 1
    out.write_text("[1]")
    with pytest.raises(rr.ReRouteError, match="something else"):
        cases.run(case.parent, out, [0], print)

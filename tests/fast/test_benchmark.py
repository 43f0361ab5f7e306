"""That the benchmark's two sides do the same work, and that it judges and keeps its rows honestly."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sci_reroute.bench.speed import benchmark, loops, timing
from sci_reroute.bench.speed.rows import Row
from sci_reroute.bench.speed.timing import Timing
from sci_reroute.bench.speed.workload import distance
from sci_reroute.errors import ReRouteError

FNO = {"network": "fno", "grid": (8, 6), "width": 4, "modes": 4}
MLP = {"network": "mlp", "grid": (), "width": 4}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (loops.Sweep, FNO | {"runs": 2, "points": 3}),
        (loops.Finetune, MLP | {"batch_size": 6, "horizon": 2}),
        (loops.Finetune, {"network": "unet", "grid": (8, 8), "width": 2, "batch_size": 6, "horizon": 1}),
    ],
)
def test_both_sides_do_the_same_work(kind, settings, tmp_path):
    workload = kind(tmp_path, "cpu", **settings)
    workload.peer(4, batch=3)
    ((what, expected),), loss = workload.collect().items(), workload.loss()
    workload.evidence.clear()
    workload.reset()
    workload.ours(4)
    assert distance(workload.collect()[what], expected) < 1e-5
    assert kind is loops.Sweep or workload.loss() == pytest.approx(loss, rel=1e-5)


def test_the_race_to_a_loss_has_one_measure_and_a_tuned_peer(tmp_path):
    loops.ToLoss(tmp_path, "cpu", **MLP).write_inputs(40)
    workload = loops.ToLoss(tmp_path, "cpu", **MLP)
    workload.ours(40, calibrate=False)
    assert workload.history["validation_loss"].min() == pytest.approx(workload.loss(), rel=1e-3)

    def peers_loss(factor):
        workload.reset()
        workload.lr = factor * workload.facts["peers_lr"]
        workload.peer(40)
        return workload.loss()

    assert peers_loss(1) < min(peers_loss(10**-0.5), peers_loss(10**0.5))


def test_a_long_job_pays_for_its_compiler_and_a_wrong_answer_meets_no_target():
    row = Row("row", "loops.Sweep", {}, 11, long_job=101, long_target=2.0)
    peer = Timing(0, 4, 44, 0, 0, None, None, {"outputs": np.ones(2)})
    ours = replace(peer, each=3, compiles_from=50)
    compiled = replace(ours, each=1, compiling=60)

    def judge(**changed):
        sides = {"peer": peer, "ours": ours, "compiled": compiled} | changed
        return benchmark.compare(row, sides, peer.evidence)["jobs"]["long"]

    assert (judge()["ratio"], judge()["met"]) == (404 / (60 + 101), True)
    uncompiled = judge(ours=replace(ours, compiles_from=200))
    assert (uncompiled["ratio"], uncompiled["met"]) == (404 / 303, False)
    assert judge(compiled=replace(compiled, evidence={"outputs": np.full(2, 1.0001)}))["met"] is False
    assert judge(ours=replace(ours, facts={"reached": False}))["met"] is False


def test_rerunning_some_rows_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark.torch.cuda, "is_available", lambda: False)
    out, earlier = tmp_path / "speed.json", {"mlp-sweep": {"ratio": 1.5}, "gpu-ace2-rollout": {"ratio": 3}}
    out.write_text(json.dumps({"rows": earlier}))
    list(benchmark.run(benchmark.choose(["gpu-ace2-*"]), out))
    rows = json.loads(out.read_text())["rows"]
    assert rows.pop("gpu-ace2-finetune")["not_measured"] == "no GPU"
    assert rows == earlier
    with pytest.raises(ReRouteError, match="found 'fno-64'"):
        benchmark.choose(["fno-64"])


def test_the_sides_take_turns_and_only_the_cold_compiler_counts(tmp_path, monkeypatch):
    row, order = Row("row", "loops.Sweep", {}, 11, long_job=100), []
    steps = iter(
        [4, 3, 1, 8, 6, 2, 4, 3, 9]
    )  # The machine is slow for one turn, and for one side in the next.

    def apart(function, row, folder, *arguments):
        if function is timing.prepare:
            return None
        order.append(function.__name__ + "_compiled" * (True in arguments))
        waited = (60 if len(order) == 3 else 5) if True in arguments else 0
        return Timing(0, next(steps), 1, waited, 0, 50, None, {"outputs": np.ones(2)})

    monkeypatch.setattr(benchmark, "_apart", apart)
    result = benchmark.measure(row, tmp_path)
    assert order == ["time_peer", "time_ours", "time_ours_compiled"] * 3
    assert result["jobs"]["long"]["ratio"] == 400 / 260
    assert result["jobs"]["long"]["in_each_turn"] == [400 / 160, 800 / 260, 400 / 960]

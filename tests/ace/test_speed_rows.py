"""The speed benchmark's ACE rows, at a size that only shows that both sides still do the same work."""

import pytest

from sci_reroute.bench.speed.climate import Finetune, Rollout
from sci_reroute.bench.speed.workload import distance


@pytest.mark.parametrize("kind", [Rollout, Finetune])
def test_both_sides_do_the_same_work(kind, tmp_path):
    work, evidence = kind(tmp_path, "cpu", grid=(8, 16), width=4, blocks=1), []
    work.write_inputs(2)
    for side in (work.peer, work.ours):
        work.reset()
        side(2)
        evidence.append(dict(work.collect()))
    assert evidence[0] and all(
        distance(evidence[1][key], values) < 1e-3 for key, values in evidence[0].items()
    )

import importlib.util

import numpy as np
import pytest

from sci_reroute import ReRouteError
from sci_reroute.bench.climate.benchmark import Benchmark
from sci_reroute.bench.climate.protocol import ARMS, SIZES
from sci_reroute.bench.climate.results import choose_arms

STANDARD = SIZES["standard"].experiments


def drivers(runs):
    doublings = np.concatenate([np.log2(run.co2_ppm(STANDARD.season_days) / 420) for run in runs])
    return doublings, np.concatenate([run.surface_warming() for run in runs])


def test_co2_and_warming_never_part_in_the_factual_runs():
    doublings, warming = drivers(STANDARD.training() + STANDARD.validation())
    np.testing.assert_allclose(warming, 2 * doublings, atol=1e-9)


def test_random_co2_is_independent_of_warming_and_within_the_training_range():
    doublings, warming = drivers(STANDARD.held_out()["random_co2"])
    trained, _ = drivers(STANDARD.training())
    assert trained.min() <= doublings.min() < doublings.max() <= trained.max()
    assert abs(np.corrcoef(doublings, warming)[0, 1]) < 0.3
    assert not set(doublings) & set(drivers(STANDARD.controlled())[0])


def test_no_published_run_is_learned_from_or_developed_on():
    seen = {*STANDARD.learned_from(), *(run for runs in STANDARD.development().values() for run in runs)}
    assert not seen & {run for runs in STANDARD.held_out().values() for run in runs}
    assert len({run.parent for run in STANDARD.held_out()["abrupt_4x"]}) == STANDARD.abrupt_members


@pytest.mark.parametrize("size", SIZES)
def test_every_run_has_its_own_name_and_branches_from_a_day_that_exists(size):
    runs = SIZES[size].experiments.everything()
    days = {run.name: run.days for run in runs}
    assert len(days) == len(runs)
    assert all(0 < run.parent[1] <= days[run.parent[0]] for run in runs if run.parent)
    assert all(len(run.co2_ppm(SIZES[size].experiments.season_days)) == run.steps for run in runs)


def test_the_headline_arms_always_run_and_a_typo_is_refused():
    without_rrtmg = [name for name in ARMS if name != "rrtmg"]
    assert choose_arms([]) == (list(ARMS) if importlib.util.find_spec("climt") else without_rrtmg)
    assert choose_arms(["paper"]) == ["baseline", "paper", "ours"]
    assert "stochastic-baseline" in choose_arms(["stochastic-ours"])
    with pytest.raises(ReRouteError, match="found 'papre'"):
        choose_arms(["papre"])


def test_ours_is_the_command_with_no_option():
    assert ARMS["ours"].options == ARMS["stochastic-ours"].options == ()


def test_a_work_folder_is_never_resumed_at_another_size(tmp_path):
    Benchmark(SIZES["tiny"], tmp_path)
    Benchmark(SIZES["tiny"], tmp_path)
    with pytest.raises(ReRouteError, match="another size"):
        Benchmark(SIZES["standard"], tmp_path)

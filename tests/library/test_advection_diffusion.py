"""The bundled system against its equation and its protocol, and the demo and benchmark end to end."""

import json

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

import sci_reroute as rr
from sci_reroute.bench import advection_diffusion as benchmark
from sci_reroute.systems.advection_diffusion import PRETRAINED, equation, protocol, scoring


def exact_emulator(speed_error=0.0):
    def step(fields):
        return {"u": equation.evolve(fields["u"], fields["c"] * (1 + speed_error), fields["D"])}

    return rr.Emulator(step, ["u", "c", "D"], ["u"])


def test_the_solution_matches_an_independent_integration():
    state, size, c, D = protocol.initial_states("test", 64)[:1], 64, 1.3, 0.015
    spacing = 2 * np.pi / size

    def difference(u, axis, weights):
        return sum(weight * np.roll(u, 3 - index, axis) for index, weight in enumerate(weights))

    def tendency(_, flat):
        u = flat.reshape(size, size)
        slope = [difference(u, axis, [-1, 9, -45, 0, 45, -9, 1]) / (60 * spacing) for axis in (0, 1)]
        curvature = sum(difference(u, axis, [2, -27, 270, -490, 270, -27, 2]) for axis in (0, 1))
        return (-c * (slope[0] + 0.5 * slope[1]) + D * curvature / (180 * spacing**2)).ravel()

    integrated = solve_ivp(tendency, (0, 0.5), state.ravel(), rtol=1e-7, atol=1e-8).y[:, -1]
    np.testing.assert_allclose(
        protocol.solve(state, c, D, 50)["u"][0, -1].values.ravel(), integrated, atol=1e-3
    )


def test_the_data_follow_the_protocol():
    c, D = protocol.factual_controls()
    assert np.corrcoef(c, D)[0, 1] == pytest.approx(0.989)
    assert (len(c), c.min(), c.max(), D.min(), D.max()) == (16, 0.5, 1.5, 0.002, 0.02)
    states = np.concatenate([protocol.initial_states(split) for split in protocol.STATES_IN])
    assert len(np.unique(states[:, 0, 0])) == 32 + 8 + 8
    np.testing.assert_allclose((states**2).mean((1, 2)), 1)
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32, 1 / 32)] * 2))
    assert ((abs(np.fft.fft2(states)).mean(0) > 1e-9) == ((k > 0) & (k <= 6))).all()


@pytest.mark.parametrize("drivers", [["D"], ["c", "D"]])
def test_the_pathway_is_exact_and_auto_picks_the_reference_that_cannot_amplify(drivers):
    data = protocol.factual_data("test", steps=5)
    model = rr.ReRouted(exact_emulator(), dict.fromkeys(drivers, "auto"), equation.pathway, entry="input")
    rr.finetune(model, data, validation=data, calibrate=False)
    assert model.reference == pytest.approx({name: {"c": 1.0, "D": 0.002}[name] for name in drivers})
    assert scoring.Queries(model, data).errors(0.5, [0.018])["error"].max() < 1e-5


def test_the_response_error_is_that_of_the_change_from_each_factual_run():
    model, test = exact_emulator(speed_error=0.1), protocol.factual_data("test", steps=3)
    answer = rr.what_if(model, test, protocol.SHOWCASE)
    truth = rr.what_if(exact_emulator(), test, protocol.SHOWCASE)
    errors = scoring.Queries(model, test).errors(0.5, [0.018])
    for name, error in {
        "error": answer.counterfactual - truth.counterfactual,
        "response": answer.effect - truth.effect,
    }.items():
        expected = ((error["u"] ** 2).mean(["x", "y"]) ** 0.5).mean("trajectory")
        np.testing.assert_allclose(errors[name][0], expected, rtol=1e-3, atol=1e-6)


def test_the_shipped_fno_is_small_and_stays_stable_on_a_finer_grid():
    assert sum(path.stat().st_size for path in PRETRAINED.iterdir()) < 2e6
    data = protocol.factual_data("test", size=64).isel(trajectory=[0, 127])
    model = rr.ReRouted(rr.load(PRETRAINED), {"c": 1.0, "D": 0.002}, equation.pathway, entry="input")
    assert scoring.factual_rmse(model, data)[-1] < 0.1


def test_the_benchmark_runs_every_stage_and_resumes(tmp_path, monkeypatch):
    def run():
        benchmark.Benchmark(tmp_path / "work", benchmark.TINY).run(
            tmp_path / "results.json", tmp_path / "figures"
        )
        return json.loads((tmp_path / "results.json").read_text())

    results = run()
    headline, arms = results["headline"], results["arms"]
    assert list(arms) == ["pretrained", "baseline", "pinned", "diffusivity", "joint"]
    assert headline["reduction"] == pytest.approx(
        1 - headline["joint_rmse"] / arms["baseline"]["grid_rmse"]["mean"]
    )
    assert len(list((tmp_path / "figures").glob("*.png"))) == 3

    (tmp_path / "work" / "scores" / "joint-seed0" / "3-1.json").unlink()
    monkeypatch.setattr(torch.Tensor, "backward", lambda _: pytest.fail("trained again"))
    assert run() == results

"""The pathway as a prior, the built-in polynomial and the repair, on systems with analytic solutions."""

import numpy as np
import pytest
import torch
import xarray as xr
from toys import KEEP, relax
from trust.cases import BOTH, as_field, entangled, examined, runs

import sci_reroute as rr
from sci_reroute.core.legendre import curved_terms, factors_of, products
from sci_reroute.trust.evidence import Gaussian

WRITTEN = rr.Linear("a", {"x": 1.0})


def solved(data, pathway=WRITTEN, outputs=("x",), reference=None, entry="output", building=None, **options):
    emulator = rr.new_emulator(data, ["x", "a", "b"], outputs, **building or {})
    model = rr.ReRouted(emulator, reference or {"a": 0.0}, pathway, entry)
    rr.finetune(model, data, **options)
    return model


def counterfactual(model, data, a):
    return rr.what_if(model, data, {"a": a}).counterfactual


def rollout(data, step):
    x = [data.x.values[:, 0]]
    for _ in range(data.sizes["time"] - 1):
        x.append(step(x[-1], data.b.values))
    return np.array(x).T


def test_the_features_are_orthonormal_and_stop_bending_beyond_the_range():
    nodes, weight = map(torch.from_numpy, np.polynomial.legendre.leggauss(8))
    factors = factors_of([(), (0,), (1,), *curved_terms(2, 33)], 2)
    values = products(torch.cartesian_prod(nodes, nodes), factors)
    torch.testing.assert_close(
        values.T * torch.outer(weight, weight).flatten() / 4 @ values, torch.eye(36).double()
    )
    far = products(torch.tensor([[2.0, -2], [5, -5], [8, -8]]), factors)
    torch.testing.assert_close(far[2] - far[1], far[1] - far[0])


def test_the_posterior_and_the_evidence_match_the_gaussian_process_form():
    rng = np.random.default_rng(0)
    x, y, spread = rng.normal(size=(9, 4)), rng.normal(size=9), rng.uniform(0.1, 3, 4)
    fit, kernel = Gaussian((both := np.c_[x, y]).T @ both, spread), x * spread**2 @ x.T + np.eye(9)
    np.testing.assert_allclose(fit.mean, spread**2 * (x.T @ np.linalg.solve(kernel, y)))
    assert fit.log_evidence == pytest.approx(
        (y @ y - y @ np.linalg.solve(kernel, y) - np.linalg.slogdet(kernel)[1]) / 2
    )


@pytest.mark.parametrize("kind", ["polynomial", "own network", "field"])
@pytest.mark.parametrize(
    ("effect", "words"),
    [(lambda a, x: a - 0.05 * a * x, "changes with x"), (lambda a, x: a + a**2, "curved")],
)
def test_a_missing_term_is_added_and_named(effect, words, kind):
    data = entangled(scatter=0.3, effect=effect, noise=0.001)
    truth = rollout(data, lambda x, b: KEEP * x + effect(0.8, x) + 2 * b)
    data, truth = (as_field(data), truth[..., None].repeat(2, -1)) if kind == "field" else (data, truth)
    model = solved(data) if kind == "polynomial" else examined(data)
    np.testing.assert_allclose(counterfactual(model, data, 0.8)["x"], truth, atol=0.1)
    found = rr.assess(model, data)
    assert [words in term.words for term in found.terms] == [True] and found.leftover.status == "passed"


@pytest.mark.parametrize("field", [False, True])
def test_each_output_gets_its_own_size(field):
    data = entangled(scatter=0.3, noise=0.001)
    data = as_field(data) if field else data
    data["y"] = (data.x + 3 * data.a).shift(time=1)
    backbone = rr.Emulator(
        lambda f: {"x": KEEP * f["x"] + f["a"] + 2 * f["b"], "y": f["x"] + f["a"]},
        ["x", "a", "b"],
        ["x", "y"],
    )
    model = rr.ReRouted(backbone, {"a": 0.0}, rr.Linear("a", {"x": 1.0, "y": 1.5}))
    rr.finetune(model, data, updates=0)
    answer = rr.what_if(model, data, {"a": lambda a: a + 1}, steps=1)
    assert [answer.effect[name][:, 1].mean() for name in "xy"] == pytest.approx([1, 3], rel=0.01)
    assert answer.assessment.gain.outputs["y"]["value"] == pytest.approx(2, rel=0.01)
    assert answer.assessment.leftover.status != "flagged"


def test_a_tied_driver_keeps_its_pathway_and_the_polynomial_makes_up_the_rest():
    data = entangled(scatter=0)
    model = solved(data, rr.Linear("a", {"x": 0.5}))
    answer = rr.what_if(model, data, {"a": lambda a: a + 1}, steps=1)
    assert model.gains == {"a": 1} and model.posterior.correction is None
    np.testing.assert_allclose(answer.effect["x"][:, 1], 0.5, atol=1e-6)
    np.testing.assert_allclose(answer.factual["x"][:, 1], data.x[:, 1], atol=1e-3)


def test_without_calibration_nothing_is_learned_about_the_pathway():
    data = entangled(scatter=0.3, effect=lambda a, x: a + a**2)
    model = solved(data, calibrate=False)
    assert model.gains == {"a": 1} and model.posterior.correction is None
    np.testing.assert_allclose(
        rr.what_if(model, data, {"a": lambda a: a + 1}, steps=1).effect["x"][:, 1], 1, atol=1e-6
    )


@pytest.mark.parametrize("field", [False, True])
def test_a_range_is_fitted_and_never_left(field):
    data = entangled(scatter=0.3, noise=0.01)
    found = {}
    for high in (3, 0.8):
        pathway = rr.Formula({"x": "k * (a - a_ref)"}, {"k": rr.Between(0.2, high)})
        model = examined(as_field(data) if field else data, pathway)
        found[high] = (
            rr.assess(model, as_field(data) if field else data).coefficients["k"].value,
            model.gains["a"],
        )
    assert found[3] == pytest.approx((1, 1), abs=0.02)
    assert 0.2 < found[0.8][0] <= 0.8 and np.prod(found[0.8]) == pytest.approx(1, abs=0.02)


def test_the_time_constant_of_a_lag_is_fitted():
    rng = np.random.default_rng(0)
    a, b, kept = rng.random((20, 40)), rng.random(20), np.exp(-1 / 3)
    x, felt = [rng.random(20)], a[:, 0]
    for step in range(39):
        felt = kept * felt + (1 - kept) * a[:, step]
        x.append(KEEP * x[-1] + felt + 2 * b + 0.002 * rng.standard_normal(20))
    data = xr.Dataset({"x": (BOTH, np.array(x).T), "a": (BOTH, a), "b": ("trajectory", b)})
    model = solved(data, rr.Formula({"x": "smooth(a - a_ref, n)"}, {"n": rr.Between(1, 8)}))
    assert rr.assess(model, data).coefficients["n"].value == pytest.approx(3, abs=0.1)


def test_a_pathway_that_scales_the_rate_is_resized():
    def step(x, b, a):
        return x + a * (0.2 * b - 0.1 * x)

    rng = np.random.default_rng(0)
    b = rng.random(40)
    data = runs(
        0.5 + b + 0.2 * rng.standard_normal(40), b, lambda a, x: step(x, b, a) - KEEP * x - 2 * b, noise=1e-3
    )
    model = solved(data, rr.Formula({"x": "0.6 * (a / a_ref - 1)"}), reference={"a": 1.0}, entry="scale")
    assert model.gains["a"] == pytest.approx(1 / 0.6, rel=0.02)
    np.testing.assert_allclose(
        counterfactual(model, data, 1.4)["x"], rollout(data, lambda x, b: step(x, b, 1.4)), atol=0.03
    )


def test_the_polynomial_learns_from_sparse_noisy_measurements():
    data, rng = entangled(scatter=0.3, steps=40), np.random.default_rng(0)
    measured = data.assign(x=(data.x + 0.2 * rng.standard_normal(data.x.shape)).where(data.time % 4 == 0))
    model = solved(measured, rr.Linear("a", {"x": 0.6}), horizon=4)
    np.testing.assert_allclose(
        counterfactual(model, data, 0.5)["x"], relax(data.x[:, 0], 0.5, data.b, 40), atol=0.3
    )


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_reading_outside_the_formulas_domain_is_left_out(horizon):
    data = entangled(scatter=0.3, effect=lambda a, x: a * np.sqrt(x + 40) / 7, noise=0.01)
    data["x"][3, 0] = -41
    model = solved(data, rr.Formula({"x": "0.1 * (a - a_ref) * sqrt(x + 40)"}), horizon=horizon)
    assert model.gains["a"] == pytest.approx(10 / 7, rel=0.02)


def test_measurements_at_a_bound_do_not_bend_the_fit():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 200))
    data = xr.Dataset(
        {name: ("trajectory", x) for name, x in {"a": a, "b": b, "y": (a + b - 0.8).clip(0)}.items()}
    )
    model = rr.new_emulator(data, ["a", "b"], ["y"], bounds={"y": (0, None)})
    rr.finetune(model, data)
    np.testing.assert_allclose(counterfactual(model, data, 0.3)["y"], (b - 0.5).clip(0), atol=0.01)


def test_a_chaotic_map_is_fitted_on_single_steps():
    x = [np.random.default_rng(0).uniform(0.2, 0.8, 12)]
    for _ in range(60):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    data = xr.Dataset({"x": (BOTH, np.array(x).T)})
    rr.finetune(model := rr.new_emulator(data, ["x"], ["x"]), data)
    assert rr.evaluate(model, data, steps=1)["x"][1] < 1e-4


def test_a_solved_model_is_saved_resumed_and_examined_again_unchanged(tmp_path):
    data = entangled(scatter=0.3, effect=lambda a, x: a * np.tanh(x / 9), noise=0.01)
    pathway = rr.Formula({"x": "0.7 * (a - a_ref) * tanh(x / 9)"})
    model, resumed = (solved(data, pathway, out=tmp_path) for _ in range(2))
    answers = [rr.what_if(each, data, {"a": 0.5}) for each in (model, resumed, rr.load(tmp_path))]
    for answer in answers[1:]:
        xr.testing.assert_allclose(answer.interval, answers[0].interval)
        assert answer.assessment == answers[0].assessment
    rr.finetune(model, data, updates=0)
    np.testing.assert_allclose(
        counterfactual(model, data, 0.5)["x"], answers[0].counterfactual["x"], atol=0.02
    )


def test_new_data_fine_tune_the_polynomial_and_do_not_replace_it():
    data = entangled(scatter=0.3)
    rr.finetune(model := rr.new_emulator(data, ["x", "a", "b"], ["x"]), data)
    history = rr.finetune(model, runs(np.full(3, 0.5), np.full(3, 0.5)), updates=20)
    assert history.index[-1] == 20 and rr.evaluate(model, data)["x"].max() < 0.1


def test_a_network_whose_free_run_fails_is_repaired():
    """Measurement noise shrinks the one-step slope of this rotation, so that its free runs die away."""
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 7, (24, 1)) + 0.3 * np.arange(80)
    clean = xr.Dataset({"x": (BOTH, np.cos(angle)), "y": (BOTH, np.sin(angle))})
    data = clean + 0.2 * xr.DataArray(rng.standard_normal(angle.shape), dims=BOTH)
    errors = {}
    for calibrate in (True, False):
        turn = torch.nn.Linear(2, 2, bias=False)
        turn.weight.data = torch.tensor([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]]).float()
        model = rr.Emulator.from_channels(turn, ["x", "y"], ["x", "y"])
        rr.finetune(model, data, updates=400, calibrate=calibrate)
        errors[calibrate] = float(rr.evaluate(model, clean)["x"].mean())
    assert errors[True] < 0.75 * errors[False]

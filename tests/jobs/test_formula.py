import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import relax, relaxation, relaxation_data

import sci_reroute as rr
from sci_reroute.core.expression import FUNCTIONS, Expression
from sci_reroute.core.formula import Formula

VALUES = {"x": 1.5, "y": 0.25, "lambda": 3.0, "flow rate": 7.0}
TENSORS = {name: torch.tensor([value]) for name, value in VALUES.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -2.25),
        ("2^3^2 * x", 768),
        ("2 * x**-1", 4 / 3),
        ("x - y - 1", 0.25),
        ("x / y / 2", 3),
        ("max(x, 2) + min(x, y) + step(y - x)", 2.25),
        ("ln(x) - log(x) + log10(100)", 2),
        ("lambda * `flow rate`", 21),
        ("2 \N{MULTIPLICATION SIGN} x \N{MINUS SIGN} 1", 2),
        ("6.6e-34 * x * 1e-23 / 1e-57", 9.9),  # It would underflow in single precision.
    ],
)
def test_arithmetic(text, expected):
    assert Expression(text)(TENSORS).item() == pytest.approx(expected)


def _combine(parts):
    return st.one_of(
        st.tuples(parts, st.sampled_from([" + ", "-", "*", " * -"]), parts).map("".join),
        st.tuples(st.sampled_from(["sin(", "tanh(", "-(", "("]), parts, st.just(")")).map("".join),
        parts.map("({})**2/y".format),
    )


@settings(max_examples=100)
@given(st.recursive(st.sampled_from(["x", "y", "2.0", ".5", "1e-1"]), _combine, max_leaves=8))
def test_agrees_with_python(text):
    expected = eval(text, vars(math) | VALUES)
    assert Expression(text)(TENSORS).item() == pytest.approx(expected, rel=1e-9, abs=1e-9)


PIECES = [*"xy+-*/^(),.`'\"[]{}:;=@\\_9e \n\0²٣", "**", "1e999", "__import__", "lambda", "if", *FUNCTIONS]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=12))
def test_any_text_computes_or_is_refused(text):
    try:
        expression = Expression(text)
    except rr.ReRouteError as error:
        assert "expected" in str(error)
    else:
        assert expression(dict.fromkeys(expression.names, torch.ones(1))).numel() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "one of the functions"),
        ("x.__class__", "'.' at character 2"),
        ("2 x", "'x' at character 3"),
        ("0,5 * x", "',' at character 2"),
        ("max(x)", "expected ','"),
        ("(x", "its end"),
        ("(" * 500 + "x" + ")" * 500, "32 levels"),
        ("-" * 1000 + "x", "32 levels"),
        ("x+" * 10**6, "2,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_point_at_the_fault(text, message):
    with pytest.raises(rr.ReRouteError, match=message):
        Expression(text)


def test_a_tower_of_powers_overflows_instead_of_hanging():
    assert Expression("9^9^9^9")({}).isinf()


def test_a_formula_gives_the_analytic_counterfactual():
    data = relaxation_data()
    pathway = Formula({"x": "weight * excess"}, where={"weight": 2, "excess": "b - b_ref"})
    answer = rr.what_if(rr.ReRouted(relaxation(), {"b": 0.3}, pathway), data, do={"b": 2.0})
    np.testing.assert_allclose(answer.counterfactual["x"], relax(data["x"][:, 0], data["a"], 2.0, 20), 1e-6)


def test_a_formula_is_saved_with_the_model(tmp_path):
    data = relaxation_data()
    pathway = Formula({"x": "k * a * sin(pi * (b - b_ref))"}, where={"k": 0.1})
    model = rr.ReRouted(rr.new_emulator(data, ["x", "a", "b"], ["x"]), {"b": 0.3}, pathway)
    rr.save(model, tmp_path)
    one, other = (rr.what_if(each, data, {"b": 1}, 3).effect for each in (model, rr.load(tmp_path)))
    assert one.equals(other) and abs(one["x"]).max() > 0.01


@pytest.mark.parametrize(
    ("increments", "where", "message"),
    [
        ({"x": "2 * b"}, {}, "compare a driver with its reference"),
        ({"x": "b - b_ref"}, {"b_ref": 1}, "not in `where`"),
        ({"x": "k * (b - b_ref)"}, {}, "uses 'k'"),
        ({"x": "a * (b - b_ref)"}, {"a": 1}, "both an input and"),
        ({"x": "k * (b - b_ref)"}, {"k": "2 * k"}, "defined before"),
        ({"x": "b + b_ref"}, {}, "zero at the reference"),
        ({"x": "b - b_ref"}, dict.fromkeys(map(str, range(300)), 1), "at most 200"),
        ("b - b_ref", {}, "each affected variable"),
    ],
)
def test_mistakes_in_a_pathway(increments, where, message):
    with pytest.raises(rr.ReRouteError, match=message):
        rr.what_if(rr.ReRouted(relaxation(), {"b": 0.3}, Formula(increments, where)), relaxation_data())

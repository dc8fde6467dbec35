"""Designs and values as users hold them, and their mistakes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import sparse

import symcrb as sc
from symcrb.model.linear.rules.rule import Data

sigma, c = sp.symbols("sigma c", positive=True)
ROWS, PAIR = [[1, 0], [1, 1], [1, 3]], [[0], [0, 1]]
VALUES = {"theta": [1, 0.5]}


def bound_of(design=ROWS, values=VALUES, noise=1, rule=None, **options):
    return (
        sc.linear_problem(design, noise, rule or sc.AIC(PAIR), **options).bound().evaluate(values)
    )


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "held_as",
    [
        list,
        np.int8,
        np.float32,
        np.matrix,
        pd.DataFrame,
        sp.Matrix,
        sparse.csr_matrix,
        sparse.coo_array,
    ],
)
def test_designs_as_users_hold_them(held_as):
    np.testing.assert_allclose(
        bound_of(held_as(ROWS)).mse, bound_of(np.array(ROWS, float)).mse, 1e-13
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": [[1, np.nan], [0, 1]]}, "NaN"),
        ({"design": sparse.csr_array([[1, np.inf], [0, 1]])}, "NaN"),
        ({"design": sp.Matrix([[1, sp.nan], [0, 1]])}, "NaN"),
        ({"design": [[1, None], [0, 1]]}, "NaN"),
        ({"design": [1, 2]}, "shape"),
        ({"design": [[1, 2], [3]]}, "differ in length"),
        ({"design": pd.DataFrame({"a": [1, 2], "b": ["1", "2"]})}, "only numbers"),
        ({"values": {"theta": [1, 2, 3]}}, "last axis"),
        ({"values": {"theta": [1, np.nan]}}, "NaN"),
        ({"values": {"theta": [1, 1j]}}, "A is real"),
        ({"values": {"theta": [1, 0]}}, "true_support"),
        ({"values": {"thetas": [1, 2]}}, "did you mean theta"),
        ({"values": {}}, "no value is given for theta"),
        ({"values": {"theta": np.ones((3, 2)), "sigma": [1, 2]}, "noise": sigma}, "broadcast"),
        ({"true_support": [0]}, "theta_1 is outside true_support"),
        ({"true_support": [2]}, "positions run from 0 to 1"),
        ({"noise": 0}, "positive"),
        ({"noise": sigma}, "no value is given for sigma"),
        ({"noise": sigma, "nuisance": [c]}, "nuisance"),
        ({"noise": sigma, "nuisance": [sigma], "rule": sc.Threshold(2 * sigma)}, "cannot see"),
        ({"design": np.eye(2), "noise": sigma, "nuisance": sigma,
          "values": VALUES | {"sigma": 1}}, "residual"),
        ({"rule": sc.Threshold(c)}, "no value is given for c"),
        ({"rule": sc.Largest(3)}, "2 columns"),
        ({"rule": sc.AIC([[0], [0]])}, "twice"),
        ({"rule": sc.AIC([[0], [5]])}, "positions"),
        ({"rule": "AIC"}, "select must be"),
        ({"design": np.eye(2) + 0j, "rule": sc.Largest(1, signed=True)}, "no order"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(options, message):
    with pytest.raises(sc.ModelError, match=message):
        bound_of(**options)


@pytest.mark.parametrize("rule", [sc.AIC([[0], [1]]), sc.Threshold(1), sc.Largest(1)])
def test_sms_needs_nested_candidates(rule):
    with pytest.raises(sc.ModelError, match="nested"):
        sc.linear_problem(ROWS, 1, rule).sms_bound()


def test_supports_and_values_by_symbol():
    problem = sc.linear_problem(ROWS, sigma, sc.AIC(PAIR))
    a, b = problem.params
    assert (a.name, problem.observations[2].name) == ("theta_0", "x_2")
    by_symbol = problem.given(b, a).evaluate({a: 1, b: 0.5, sigma: 1})
    assert by_symbol.probability == problem.given(0, 1).evaluate(VALUES | {"sigma": 1}).probability
    with pytest.raises(sc.ModelError, match="not a candidate"):
        problem.given(b)


@pytest.mark.parametrize("design", [np.eye(3, 2), ROWS])
def test_batch_axes_come_first(design):
    bound = sc.linear_problem(design, sigma, sc.Threshold(c)).bound()
    theta = np.array([[1, 0.5], [2, -1], [0.3, 0.1]])
    result = bound.evaluate({"theta": theta, "sigma": [[1], [2]], "c": 1})
    assert result.mse.shape == result.error.mse.shape == (2, 3, 2, 2)
    alone = bound.evaluate({"theta": theta[2], "sigma": 2, "c": 1})
    np.testing.assert_allclose(result.mse[1, 2], alone.mse, rtol=1e-13)
    assert pickle.loads(pickle.dumps(result)).mse_trace[1, 2] == pytest.approx(alone.mse_trace)


def test_a_huge_problem_refuses_only_its_full_matrices():
    size = 200_000
    problem = sc.linear_problem(sparse.eye_array(size), 1, sc.Threshold(5))
    assert problem.params[-1].name == f"theta_{size - 1}"
    values, one = {"theta": np.ones(size)}, sc.linear_problem([[1]], 1, sc.Threshold(5))
    bound, cell = problem.bound().evaluate(values), problem.given().evaluate(values)
    assert bound.mse_trace == pytest.approx(size * one.bound().evaluate({"theta": [1]}).mse_trace)
    assert cell.log_probability == pytest.approx(
        size * one.given().evaluate({"theta": [1]}).log_probability
    )
    for full in (
        lambda: bound.mse,
        lambda: cell.fim,
        lambda: problem.oracle_bound().evaluate(values).mse,
    ):
        with pytest.raises(sc.LimitError, match="diagonal"):
            full()


def test_collinear_columns_lose_only_their_own_parameters():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 6))
    values, rule = {"theta": [1, 0.2, 0.3]}, sc.AIC([[0], [0, 1, 2]])
    twins = sc.linear_problem(np.c_[a, b, 3 * b], 1, rule)
    merged = sc.linear_problem(np.c_[a, b], 1, sc.GIC(PAIR, 4))
    for kind in ("bound", "oracle_bound", "inclusion_bound"):
        found = getattr(twins, kind)().evaluate(values)
        expected = getattr(merged, kind)().evaluate({"theta": [1, 1.1]}).mse_diagonal[0]
        assert found.mse_diagonal == pytest.approx([expected, np.inf, np.inf], rel=1e-10)
    crb = twins.given(0).evaluate(values).crb
    np.testing.assert_array_equal(crb[1:, 1:], [[np.inf, -np.inf], [-np.inf, np.inf]])
    assert np.isfinite(crb[0]).all()
    risk = twins.risk(sc.MSL).evaluate(values).mse
    np.testing.assert_allclose(twins.bound(sc.MSL).evaluate(values).mse, risk, rtol=1e-10)
    with pytest.raises(sc.RegularityError, match="dependent"):
        twins.sms_bound().evaluate(values)


def test_the_first_of_two_candidates_with_one_span_wins():
    design = np.outer([1, 2, 0.3], [1, 0.7])
    problem = sc.linear_problem(np.c_[design, [0, 1, 1]], 1, sc.AIC([[1], [0], [2]]))
    x = np.random.default_rng(0).normal(size=(500, 3))
    masks = problem.source.model.rule.label(
        Data(problem.source.model.design, x @ problem.source.model.design.matrix, None, 1.0, {})
    )
    assert masks[:, 1].any() and not masks[:, 0].any()
    assert problem.given(0).evaluate({"theta": [1, 1, 1]}).probability == 0


def test_very_unequal_columns_are_not_singular():
    scales = np.array([1e-9, 1e9])
    scaled = bound_of(np.array(ROWS) * scales, {"theta": VALUES["theta"] / scales})
    np.testing.assert_allclose(scaled.mse * np.outer(scales, scales), bound_of().mse, rtol=1e-10)


def test_columns_too_close_to_tell_are_refused():
    with pytest.raises(sc.AccuracyError, match="nearly dependent"):
        bound_of([[1, 1], [1, 1 + 1e-11], [1, 1]])


def test_the_nuisance_may_be_the_variance():
    v, rule = sp.Symbol("v", positive=True), sc.AIC(PAIR)
    by_sigma = sc.linear_problem(ROWS, sigma, rule, nuisance=[sigma]).given(0)
    by_variance = sc.linear_problem(ROWS, sp.sqrt(v), rule, nuisance=[v]).given(0)
    rates = np.array([1, 1, 1 / 4])
    expected = by_sigma.evaluate(VALUES | {"sigma": 2}).fim * np.outer(rates, rates)
    np.testing.assert_allclose(by_variance.evaluate(VALUES | {"v": 4}).fim, expected, 1e-8, 1e-12)

"""Sampling of linear problems, and the rules that only it serves."""

import numpy as np
import pytest
from sklearn.linear_model import lars_path, orthogonal_mp

import symcrb as sc
from symcrb.model.linear.rules.rule import Data
from symcrb.moments.linear.least_squares import least_squares
from tests.moments.sampling.common import (
    assert_methods_agree,
    assert_within_errors,
    dictionary,
    sigma,
)
from tests.reference import points

ALL = ["msse_trace", "mse_diagonal", "mse"]


def coherent(rule=None):
    (point,) = points("threshold_coherent")
    angles = np.radians(point["at"]["degrees"])
    A = np.array([np.cos(angles), np.sin(angles)])
    select = sc.Threshold(0.6) if rule is None else lambda x: rule(x @ A)
    return sc.linear_problem(A, sigma, select, true_support=[0, 2]), point


@pytest.mark.parametrize("rule", [None, lambda p: abs(p) > 0.6], ids=["named", "function"])
def test_correlated_thresholding(rule):
    problem, point = coherent(rule)
    result = problem.bound().evaluate({"theta": [1, 0, 1], "sigma": 0.4}, method="sampling")
    assert 0.99 < result.msse_trace / point["msse_trace"] < 1.003
    assert result.mse_trace == pytest.approx(point["mse_trace"], rel=0.003)


def test_a_sweep_that_shares_draws():
    problem, _ = coherent()
    values = {"theta": [1, 0, 1], "sigma": np.array([0.6, 0.3, 0.4])}
    assert_methods_agree(problem.risk(sc.MSL), values, ALL)
    assert_methods_agree(problem.bound(supports=[(0, 1)]), values, ["msse_trace", "mse_trace"])


def test_the_inclusion_bound():
    problem, values, point = dictionary(1)
    result = problem.inclusion_bound().evaluate(values, method="sampling")
    assert_within_errors(result, {"msse_trace": point["inclusion_msse_trace"]})


def test_a_complex_design():
    A = np.array([[1, 1j], [1j, 1], [0, 0]]) * [1, 2]
    problem, values = sc.linear_problem(A, 1, sc.Threshold(2)), {"theta": [1j, 0.3 - 0.2j]}
    assert_methods_agree(problem.bound(sc.MSL), values, ALL)
    fields = ["fim", "crb", "bias", "bias_gradient"]
    assert_methods_agree(problem.given(0, 1), values, fields, estimator=sc.MSL)


def test_order_selection_with_unknown_noise():
    A = np.vander(np.linspace(-1, 1, 12), 2, increasing=True)
    problem = sc.linear_problem(A, sigma, sc.AIC([(0,), (0, 1)]), nuisance=[sigma])
    values = {"theta": [1, 0.6], "sigma": 1}
    assert_methods_agree(problem.given(0, 1), values, ["probability", "fim"])
    assert_methods_agree(problem.sms_bound(), values, ["mse_trace"])


def test_expressions_in_the_observations():
    problem = sc.linear_problem(np.eye(2), 1, sc.Threshold(1))
    (a, b), (x, y), values = problem.params, problem.observations, {"theta": [1, 2]}
    assert_methods_agree(problem.risk({a: x / 2, b: y}), values, ALL)
    assert_methods_agree(problem.where(x > a), values, ["probability", "expectation"], expect=x * y)


def labels(rule, A, x):
    problem = sc.linear_problem(A, 1, rule)
    return problem.source.model.rule.label(
        Data(problem.source.model.design, x @ A.conj(), None, 1.0, {})
    )


def batch(shape):
    generator = np.random.default_rng(1)
    A = generator.standard_normal(shape)
    return A, A[:, :3].sum(axis=1) + generator.standard_normal((100, len(A)))


@pytest.mark.parametrize(("shape", "penalty"), [((7, 14), 0.05), ((7, 14), 3), ((30, 8), 4)])
def test_lasso_selects_as_scikit_learn_does(shape, penalty):
    A, x = batch(shape)
    paths = (lars_path(A, row, alpha_min=penalty / len(A), method="lasso")[2] for row in x)
    expected = np.array([np.abs(path[:, -1]) > 1e-12 for path in paths])
    np.testing.assert_array_equal(labels(sc.Lasso(penalty), A, x), expected)
    # Turning the columns and the data in the complex plane changes no selection.
    turned = A * np.exp(1j * np.arange(shape[1]))
    np.testing.assert_array_equal(labels(sc.Lasso(penalty), turned, x * 1j), expected)


@pytest.mark.parametrize("steps", [1, 3, 6])
def test_omp_selects_as_scikit_learn_does(steps):
    A, x = batch((7, 14))
    A /= np.linalg.norm(A, axis=0)
    expected = orthogonal_mp(A, x.T, n_nonzero_coefs=steps).T != 0
    np.testing.assert_array_equal(labels(sc.OMP(steps), A, x), expected)
    turned = A * np.exp(1j * np.arange(14))
    np.testing.assert_array_equal(labels(sc.OMP(steps), turned, x * 1j), expected)


def test_least_squares_has_minimum_norm():
    A, x = batch((4, 7))
    A = A + 1j * A[::-1] ** 2
    A[:, 1] = 2 * A[:, 0]
    masks = np.random.default_rng(2).random((len(x), 7)) < 0.5
    found = least_squares(
        Data(sc.linear_problem(A, 1).source.model.design, x @ A.conj(), None, 1.0, {}), masks
    )
    expected = [
        np.linalg.lstsq(A * mask, row, 1e-12)[0] for mask, row in zip(masks, x, strict=True)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-8)

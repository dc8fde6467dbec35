"""The topics take a linear problem as they would the same model, declared."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy import stats

import symcrb as sc

sigma = sp.Symbol("sigma")
DESIGN = np.random.default_rng(0).standard_normal((40, 2)) * [1e-9, 1e6]


def test_classical_results_are_those_of_least_squares():
    problem = sc.linear_problem(DESIGN, sigma, sc.Threshold(1), nuisance=[sigma])
    model, (first, _) = sc.Classical(problem), problem.params
    scales = np.linalg.norm(DESIGN, axis=0)
    variance = np.linalg.inv((DESIGN / scales).T @ (DESIGN / scales))[0, 0] / scales[0] ** 2
    assert float(model.crb(first).subs(sigma, 3)) == pytest.approx(9 * variance, rel=1e-10)
    assert model.crb(sigma) == sigma**2 / 80


def test_estimates_are_in_the_problems_own_observations():
    problem = sc.linear_problem([[1], [2]], 1)
    (theta,), (x, y) = problem.params, problem.observations
    assert sp.expand(sc.Classical(problem).ml[theta] - (x + 2 * y) / 5) == 0
    assert (
        sp.expand(sc.Bayes(problem, {theta: stats.Normal("m", 0, 1)}).mmse - (x + 2 * y) / 6) == 0
    )


def test_the_coverage_after_thresholding():
    problem = sc.linear_problem([[1]], 1, sc.Threshold(2))
    found = sc.ConfidenceInterval(problem, sc.MSL, 1).evaluate({"theta_0": 1.5}).coverage
    assert found == pytest.approx(norm.cdf(1) - norm.cdf(0.5), rel=1e-9)


def test_refusals():
    with pytest.raises(sc.ModelError, match="real parameters"):
        _ = sc.Classical(sc.linear_problem([[1j]], 1)).ml
    with pytest.raises(sc.LimitError, match="columns"):
        _ = sc.Classical(sc.linear_problem(np.eye(500), 1)).ml
    with pytest.raises(sc.NoFormulaError):
        sc.worst_risk(sc.linear_problem(np.eye(2), 1, lambda x: x > 0), sc.MSL, {"theta_0": 1})
    with pytest.raises(sc.ModelError, match="random variable"):
        sc.Mismatch(sc.linear_problem([[1]], 1), *sp.symbols("a b"))

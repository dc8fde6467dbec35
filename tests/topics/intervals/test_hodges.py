"""Hodges' estimator with c = n^(-1/4). Each reference value says how it was computed."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
c, d, n = sp.symbols("c d n", positive=True)
sample = sc.Sample(stats.Normal("x", theta, 1), n)
problem = sc.Problem([sample], [theta], {(theta,): abs(sample.mean) > c, (): sc.otherwise})
hodges = {theta: sample.mean}
naive = sc.ConfidenceInterval(problem, hodges, {(theta,): d / sp.sqrt(n), sc.otherwise: 0})
fixed = sc.ConfidenceInterval(problem, hodges, d / sp.sqrt(n))
Z = norm.ppf(0.975)


def known(size, **others):
    return {"n": size, "c": np.asarray(size) ** -0.25, **others}


def test_scaled_risk_and_bias():
    """By quadrature of n (estimate - theta)^2 and of sqrt(n) (estimate - theta)."""
    risk = problem.risk(hodges).evaluate(known(100, theta=[0, 0.3])).mse_trace
    assert 100 * risk == pytest.approx([0.0185661354630432, 5.57954376870514], rel=1e-8)
    kept = problem.given(theta).evaluate(known(100, theta=0.3), expect=sample.mean)
    bias = kept.probability * kept.expectation - 0.3
    assert 10 * bias == pytest.approx(-1.29964536131868, rel=1e-8)


def test_worst_risk():
    """By quadrature at the maximiser of the closed form. A flat top fixes its place less well."""
    worst = sc.worst_risk(problem, hodges, known(100))
    assert 100 * worst.mse_trace == pytest.approx(5.58203421551878, rel=1e-8)
    assert (abs(worst.at), worst.side) == (pytest.approx(0.29660011678528, rel=1e-6), 0)


@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_naive_coverage(method):
    """By quadrature of the coverage indicator."""
    found = naive.evaluate(known(100, d=Z, theta=[0, 0.1, 0.3]), method=method)
    assert found.coverage == pytest.approx([0.998434597741997, 0, 0.410543603048223], rel=1e-8)


def test_formula_and_sampling_agree_with_the_reference():
    values = known(100, d=Z, theta=0.3)
    assert sc.kernel(naive.coverage)(**values) == pytest.approx(0.410543603048223, rel=1e-8)
    sampled = naive.evaluate(values, method="sampling")
    assert abs(sampled.coverage - 0.410543603048223) < 4 * sampled.error.coverage


def test_honest_half_width():
    """The root in d of the quadrature coverage just beyond sqrt(n) theta = d."""
    found = fixed.shortest(d, 0.95, known([100, 10_000]), between=(0, np.inf))
    assert found.value == pytest.approx([4.80713870970917, 11.6448536269515], rel=1e-8)


def test_infimum_is_a_one_sided_limit():
    found = naive.infimum(known(4, d=Z))
    assert found.coverage == pytest.approx(0.95 - (2 * norm.cdf(2**0.5) - 1), rel=1e-10)
    assert (found.at, abs(found.side)) == (0, 1)
    found = fixed.infimum(known(10**8, d=101))
    assert found.coverage == pytest.approx(norm.cdf(1), rel=1e-9)
    assert found.at * found.side == pytest.approx(0.0101, rel=1e-12)


def test_worst_cases_at_infinity():
    soft = {theta: sample.mean - c * sp.sign(sample.mean)}
    worst = sc.worst_risk(problem, soft, {"n": 1, "c": 2})
    assert (worst.mse_trace, abs(worst.at)) == (pytest.approx(1 + 2**2, rel=1e-10), np.inf)
    barely_shrunk = {theta: sample.mean * (1 - sp.Rational(1, 10**9))}
    assert sc.worst_risk(problem, barely_shrunk, {"n": 1, "c": 2}).mse_trace == np.inf
    lowest = sc.ConfidenceInterval(problem, barely_shrunk, 5).infimum({"n": 1, "c": 2})
    assert (lowest.coverage, abs(lowest.at)) == (0, np.inf)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: sc.ConfidenceInterval(problem, hodges, theta), "unknown parameter"),
        (lambda: sc.ConfidenceInterval(problem, hodges, {(theta,): 1}), "no entry for {}"),
        (lambda: sc.ConfidenceInterval(problem, hodges, -1), "ends before"),
        (lambda: sc.ConfidenceInterval(problem, None, 1), "needs an estimator"),
        (lambda: sc.ConfidenceInterval(problem, lambda x, mask: x, 1), "Python function"),
        (lambda: sc.worst_risk(sc.linear_problem([[1j]], 1), sc.MSL, {}), "GaussianVector"),
        (lambda: fixed.infimum(known(4, d=1, theta=0)), "each of them has one"),
        (lambda: fixed.infimum(known(4)), "no value is given for d"),
        (lambda: fixed.infimum(known(4, d=1), between=(1, 0)), "the lower first"),
        (lambda: fixed.shortest(d, 95, known(4)), "between 0 and 1"),
        (lambda: fixed.shortest(n, 0.95, {"c": 1, "d": 1}), "not among"),
        (
            lambda: sc.ConfidenceInterval(problem, hodges, 2 / d).shortest(d, 0.95, known(4)),
            "must rise",
        ),
    ],
)
def test_refusals(call, reason):
    with pytest.raises(sc.SymcrbError, match=reason):
        call()

"""Drawn models, regions and values, against direct integration and the identities of the theory."""

from functools import cache

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from sympy import stats

import symcrb as sc
from symcrb.compiler.kernels import program
from tests.direct import direct

theta, s, a, w = sp.symbols("theta s a w", positive=True)
# The variable, its parameters, and a domain that holds all but 1e-16 of it at the values drawn.
MODELS = [
    (stats.Normal("x", theta, s), (theta, s), (-30, 30)),
    (stats.Normal("x", theta**2, theta), (theta,), (-30, 30)),
    (stats.Laplace("x", theta, s), (theta, s), (-120, 120)),
    (stats.Logistic("x", theta, s), (theta,), (-120, 120)),
    (stats.Gamma("x", 3, s), (s,), (0, 150)),
    (stats.Gamma("x", theta + 2, s), (theta, s), (0, 150)),
    (stats.Weibull("x", s, 3), (s,), (0, 30)),
    (stats.Poisson("x", theta * s), (theta,), (0, 60)),
    (stats.NegativeBinomial("x", 3, s / 3), (s,), (0, 400)),
]
REGIONS = [
    (lambda x: x > a, lambda a, w: [(a, np.inf)]),
    (lambda x: abs(x - a) <= w, lambda a, w: [(a - w, a + w)]),
    (lambda x: (x - a) ** 2 > w**2, lambda a, w: [(-np.inf, a - w), (a + w, np.inf)]),
]


@cache
def declared(model, region):
    x, params, _ = MODELS[model]
    return sc.Problem([x], params, {params: REGIONS[region][0](x), (): sc.otherwise})


def eighths(lo, hi):
    return st.integers(int(8 * lo), int(8 * hi)).map(lambda count: count / 8)


@st.composite
def cases(draw):
    model, region = draw(st.sampled_from(range(len(MODELS)))), draw(st.sampled_from(range(3)))
    problem = declared(model, region)
    values = {name: draw(eighths(0.5, 2)) for name in ("theta", "s")}
    values |= {
        "a": draw(eighths(0.5, 2)) + 1 / 16,
        "w": draw(eighths(1.5, 2)),
    }  # never on an integer
    known = {symbol.name for symbol in problem.names.twins}
    x, params, (lo, hi) = MODELS[model]
    intervals = [(max(lo, u), min(hi, v)) for u, v in REGIONS[region][1](values["a"], values["w"])]
    return problem, x, params, {k: v for k, v in values.items() if k in known}, intervals


@given(cases())
def test_cells_agree_with_direct_integration(case):
    problem, x, params, values, intervals = case
    discrete = x.pspace.is_Discrete
    if discrete:
        intervals = [(int(np.ceil(u)), int(np.floor(v))) for u, v in intervals]
    intervals = [(u, v) for u, v in intervals if u < v or (discrete and u == v)]
    expected = direct(x, params, values, intervals, x, discrete, kinks=[values.get("theta", 0)])
    result = problem.given(*params).evaluate(values, estimator=dict.fromkeys(params, x))
    size = np.abs(expected["fim"]).max()
    assert result.probability == pytest.approx(expected["probability"], rel=1e-9)
    np.testing.assert_allclose(result.fim, expected["fim"], 1e-8, 1e-9 * size + 1e-13)
    gradient = result.bias_gradient + np.eye(len(params))
    np.testing.assert_allclose(gradient[0], expected["gradient"], 1e-8, 1e-10)
    assert result.bias[0, 0] + values[params[0].name] == pytest.approx(
        expected["mean"], 1e-9, 1e-11
    )


@given(cases())
def test_the_information_is_shared_out_between_the_cells_and_the_selection(case):
    problem, _, params, values, _ = case
    whole = problem.where(sp.true)
    total = chance = 0
    for support in (params, ()):
        cell = problem.given(*support).evaluate(values, expect=whole.score)
        total += cell.probability * (cell.fim + cell.expectation @ cell.expectation.T)
        chance += cell.probability
    assert chance == pytest.approx(1, rel=1e-10)
    np.testing.assert_allclose(total, whole.evaluate(values).fim, 1e-8, 1e-10)


@given(cases())
def test_a_risk_is_never_below_its_biased_bound(case):
    problem, x, params, values, _ = case
    estimator = dict.fromkeys(params, x**2 / 4)
    risk, bound = (kind(estimator).evaluate(values).mse for kind in (problem.risk, problem.bound))
    assert np.linalg.eigvalsh(risk - bound).min() > -1e-8 * np.trace(risk)


@pytest.mark.parametrize("region", range(3))
def test_the_fim_and_the_bias_gradient_are_derivatives(region):
    (x, params, _), at = MODELS[0], {theta: 0.7, s: 1.2, a: 1.5, w: 0.4}
    cell, estimator = declared(0, region).given(*params), {theta: x, s: x**2}
    curvature = cell.expect(declared(0, region).where(sp.true).score.jacobian(params))
    pairs = [
        (cell.fim, sp.hessian(cell.log_probability, params) - curvature),
        (cell.bias_gradient(estimator), cell.bias(estimator).jacobian(params)),
    ]
    for formula, derivative in pairs:
        found, expected = (sc.kernel(f, list(at))(*at.values()) for f in (formula, derivative))
        np.testing.assert_allclose(found, expected, 1e-10)


def normal_moments(mean, intervals):
    """The log probability and variance of a truncated N(mean, 1), in 400-digit arithmetic."""
    with mpmath.workdps(400):
        mass = first = second = 0
        for interval in intervals:
            u, v = (mpmath.mpf(end) - mean for end in interval)
            mass += mpmath.ncdf(-u) - mpmath.ncdf(-v) if u > 0 else mpmath.ncdf(v) - mpmath.ncdf(u)
            for sign, z in ((1, u), (-1, v)):
                if mpmath.isfinite(z):
                    first, second = (
                        first + sign * mpmath.npdf(z),
                        second + sign * z * mpmath.npdf(z),
                    )
        return float(mpmath.log(mass)), float(1 + second / mass - (first / mass) ** 2)


@cache
def normal_cells():
    mean = sp.Symbol("mean", real=True)
    x = stats.Normal("x", mean, s)
    problem = sc.Problem([x], [mean])
    return [problem.where(region) for region in (x > a, abs(x) > a, abs(x) <= a)]


@given(
    st.just(0.0) | st.floats(-8, 4).map(lambda e: 10**e),
    st.sampled_from([-1, 1]),
    st.floats(-6, 4).map(lambda e: 10**e),
    st.sampled_from([2.0**-20, 1, 64]),
)
def test_normal_tails_are_right_without_mpmath(distance, side, c, sigma):
    mean, regions = side * distance, [[(c, np.inf)], [(-np.inf, -c), (c, np.inf)], [(-c, c)]]
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(program, "climb")
        values = {"mean": mean * sigma, "s": sigma, "a": c * sigma}
        results = [cell.evaluate(values) for cell in normal_cells()]
    for result, intervals in zip(results, regions, strict=True):
        log_probability, variance = normal_moments(mean, intervals)
        assert result.fim[0, 0] * sigma**2 == pytest.approx(variance, rel=1e-10, abs=0)
        assert result.log_probability == pytest.approx(log_probability, rel=1e-10, abs=1e-300)

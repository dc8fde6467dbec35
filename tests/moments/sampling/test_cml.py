"""Conditional maximum likelihood, against direct integration of its definition."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.stats import norm

import symcrb as sc
from tests.moments.sampling.common import (
    AT,
    HODGES,
    assert_methods_agree,
    assert_within_errors,
    c,
    dictionary,
    selecting,
    theta,
    x,
)

MEAN, NOISE, LEVEL = AT.values()
ORTHOGONAL = sc.linear_problem([[1.0]], NOISE, sc.Threshold(LEVEL))


def chance(t):
    return norm.sf(LEVEL, t, NOISE) + norm.cdf(-LEVEL, t, NOISE)


def bias(t):
    return NOISE**2 * (norm.pdf(LEVEL, t, NOISE) - norm.pdf(-LEVEL, t, NOISE)) / chance(t)


def estimate(y, steps):
    if steps:
        return y - bias(y)
    return optimize.brentq(lambda t: t + bias(t) - y, -8, 8, xtol=1e-13)


@cache
def moments(steps):
    """The bias, its gradient, the MSSE and its bound."""

    def weighted(y):
        error, score = estimate(y, steps) - MEAN, (y - MEAN - bias(MEAN)) / NOISE**2
        return np.array([error, error * score, error**2, score**2]) * norm.pdf(y, MEAN, NOISE)

    sides = (
        integrate.quad_vec(weighted, *ends, epsrel=1e-10) for ends in [(-2.5, -LEVEL), (LEVEL, 4.2)]
    )
    mean, slope, square, fim = sum(side[0] for side in sides) / chance(MEAN)
    return mean, slope - 1, chance(MEAN) * square, chance(MEAN) * (slope**2 / fim + mean**2)


@pytest.mark.parametrize("steps", [None, 1])
def test_against_the_definition(steps):
    mean, gradient, risk, bound = moments(steps)
    estimator, values = sc.CML(steps=1) if steps else sc.CML, {"theta": [MEAN]}
    cell = ORTHOGONAL.given(0).evaluate(values, estimator=estimator)
    errors = (kind(estimator).evaluate(values) for kind in (ORTHOGONAL.risk, ORTHOGONAL.bound))
    found = [cell.bias.item(), cell.bias_gradient.item(), *(e.msse_trace for e in errors)]
    np.testing.assert_allclose(found, [mean, gradient, risk, bound], rtol=1e-8)
    assert_within_errors(
        HODGES.risk(estimator).evaluate(AT, method="sampling"), {"msse_trace": risk}
    )
    assert_methods_agree(ORTHOGONAL.bound(estimator), values, ["mse_trace"])
    if steps:
        assert HODGES.bound(estimator).evaluate(AT).msse_trace == pytest.approx(bound, rel=1e-8)


@pytest.mark.parametrize("mean", [1, 9])
def test_a_one_sided_region_gives_an_infinite_risk(mean):
    problem, values = selecting(x, [theta], x > c), {**AT, "theta": mean}
    assert problem.risk(sc.CML).evaluate(values).mse_trace == np.inf
    with pytest.raises(sc.RegularityError, match="no mean"):
        problem.bound(sc.CML).evaluate(values)


def test_order_selection_is_thresholding_of_the_last_coefficient():
    problem = sc.linear_problem(np.eye(2), NOISE, sc.GIC([(0,), (0, 1)], (LEVEL / NOISE) ** 2))
    result = problem.risk(sc.CML(steps=1)).evaluate({"theta": [3, MEAN]}, method="sampling")
    assert_within_errors(result, {"msse_diagonal": [NOISE**2, moments(1)[2]]})


def test_it_needs_an_exact_selection_probability():
    problem, values, _ = dictionary()
    with pytest.raises(sc.NoFormulaError, match="CML needs the selection probability"):
        problem.risk(sc.CML).evaluate(values)
    with pytest.raises(sc.NoFormulaError, match="CML needs the selection probability"):
        sc.Problem([x], [theta], lambda x, c: x > c).risk(sc.CML).evaluate(AT)

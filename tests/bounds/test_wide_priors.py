"""Priors far wider than the noise, under which a parameter is missed only in a narrow range.

The MSE less the MSSE is the mean square of what is missed. Here that needs only normal laws.
"""

import numpy as np
import pytest
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from symcrb.moments.declared.turns import edges_of_turns
from tests.bounds.models import a, b

CORRELATED = sc.linear_problem(np.array([[1, 0.5], [0, 0.75**0.5]]), 1, sc.Threshold(2))


def missed_in_column(means, spreads, own):
    """E[theta^2; |c| < 2], where c = theta + other / 2 + noise."""
    mean, spread = means[own], spreads[own]
    c = laws.norm(mean + means[1 - own] / 2, np.sqrt(spread**2 + spreads[1 - own] ** 2 / 4 + 1))
    slope = spread**2 / c.var()
    return c.expect(
        lambda z: (mean + slope * (z - c.mean())) ** 2 + spread**2 * (1 - slope), lb=-2, ub=2
    )


def missed_in_both(means, spreads):
    return np.array([missed_in_column(means, spreads, own) for own in (0, 1)])


def comparing(unit):
    x, y = stats.Normal("x", a, unit), stats.Normal("y", b, unit)
    return sc.Problem([x, y], [a, b], {(a, b): abs(x - y) > 2 * unit, (a,): sc.otherwise})


def missed_in_comparison(second, width):
    return second**2 * np.diff(laws.norm.cdf([-2, 2], -second, np.sqrt(width**2 + 2)))[0]


@pytest.mark.parametrize("width", [1e-2, 1e-5, 1e-8])
def test_a_thin_cell_is_located_wherever_it_lies(width):
    rng = np.random.default_rng(0)
    for centre, skew in zip(rng.uniform(0, 1, 200), 10 ** rng.uniform(-1, 1, 200), strict=True):

        def log_probability(u, centre=centre, skew=skew):
            steps = (u[:, None] - centre) / width
            return -(np.maximum(steps, -skew * steps) ** 2) / 2

        edges = np.r_[0, 1, edges_of_turns(log_probability, np.array([[0.0, 1.0]]))]
        around = edges[edges >= centre].min() - edges[edges <= centre].max()
        assert around < 20 * width / min(skew, 1)


def test_quadrature_finds_them_on_correlated_columns():
    width = 1e6
    average = CORRELATED.bound().average({0: stats.Normal("prior", 0, width)})
    found = average.evaluate({"theta": [1, 0.123 * width]}, method="quadrature", rtol=1e-4)
    expected = missed_in_both([0, 0.123 * width], [width, 0])
    assert found.mse_diagonal - found.msse_diagonal == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("unit", "width"), [(1, 1e3), (1e-9, 1e3), (1e9, 1e3), (1, 1e6)])
def test_quadrature_finds_them_in_a_declared_problem(unit, width):
    average = comparing(unit).bound().average({a: stats.Normal("prior", 0, width * unit)})
    found = average.evaluate({b: 0.7 * width * unit})
    missed = (found.mse_trace - found.msse_trace) / unit**2
    assert missed == pytest.approx(missed_in_comparison(0.7 * width, width), rel=1e-6)


def test_an_integral_over_the_prior_finds_them_inside_another():
    x, y = stats.Normal("x", a, 1), stats.Normal("y", b, 1)
    alike = (abs(x - y) <= 2) & (y > 0)  # the second part always holds, but leaves no closed form
    problem = sc.Problem([x, y], [a, b], {(a,): alike, (a, b): sc.otherwise})
    risk = problem.risk({a: x, b: y}).average({a: stats.Normal("prior", 0, 1e5)})
    found = risk.evaluate({b: 12300}, method="quadrature", rtol=1e-5)
    missed = found.mse_trace - found.msse_trace
    assert missed == pytest.approx(missed_in_comparison(12300, 1e5), rel=1e-5)


def test_sampling_finds_them_in_a_declared_problem():
    average = comparing(1).bound().average({a: stats.Normal("prior", 0, 1000)})
    found = average.evaluate({b: 700}, method="sampling")
    assert found.converged
    missed = found.mse_trace - found.msse_trace
    assert missed == pytest.approx(missed_in_comparison(700, 1000), rel=0.03)


@pytest.mark.parametrize("averaged", [CORRELATED.bound().average, CORRELATED.bayesian_bound])
def test_sampling_finds_them_with_two_priors(averaged):
    priors = {m: stats.Normal(f"prior_{m}", 0, 300) for m in (0, 1)}
    found = averaged(priors).evaluate({}, method="sampling", rtol=0.1)
    assert found.converged
    expected = missed_in_both([0, 0], [300, 300])
    assert found.mse_diagonal - found.msse_diagonal == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("averaged", [CORRELATED.bound().average, CORRELATED.bayesian_bound])
def test_sampling_that_cannot_reach_them_says_so(averaged):
    curve = averaged({0: stats.Normal("prior", 0, 1e9)})
    with pytest.warns(UserWarning, match="cap"):
        found = curve.evaluate({"theta": [1, 7e8]}, method="sampling", max_draws=1 << 16)
    assert not found.converged


def test_a_biased_bound_is_not_settled_by_draws_that_pass_them_by():
    curve = CORRELATED.bound(sc.MSL).average({0: stats.Normal("prior", 0, 1e4)})
    with pytest.warns(UserWarning, match="cap"):
        found = curve.evaluate({"theta": [1, 7e3]}, method="sampling", rtol=0.3)
    assert not found.converged

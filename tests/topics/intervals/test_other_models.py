"""Other laws, against direct integration and summation with SciPy."""

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize
from scipy import stats as laws
from sympy import stats

import symcrb as sc

theta, b = sp.symbols("theta b", real=True)
p, d, n = sp.symbols("p d n", positive=True)
BESIDE = np.array([[-1e-12], [1e-12]])


def thresholded(x):
    return sc.Problem([x], [theta], {(theta,): abs(x) > 2, (): sc.otherwise})


def lowest_by_summation(law, counts, lower, upper, lo, hi):
    """Just beside every end, and on a fine grid."""
    points = np.r_[(np.r_[lower, upper, lo, hi] + BESIDE).ravel(), np.linspace(lo, hi, 2001)]
    points = points[(points > lo) & (points < hi), None]
    return (law(points).pmf(counts) * ((lower <= points) & (points <= upper))).sum(axis=1).min()


def test_logistic_mean_with_an_estimate_that_has_no_inverse():
    x = stats.Logistic("x", theta, 1)
    interval = sc.ConfidenceInterval(thresholded(x), {theta: x + sp.tanh(x)}, 4)

    def coverage(mean):
        lo, hi = (optimize.brentq(lambda y: y + np.tanh(y) - mean - s, -30, 30) for s in (-4, 4))  # noqa: B023
        pieces = [(lo, min(hi, -2)), (max(lo, 2), hi), (-2, 2 if abs(mean) <= 4 else -2)]
        return sum(integrate.quad(laws.logistic(mean).pdf, a, z)[0] for a, z in pieces if a < z)

    means = [0, 1.5, 4.5, 9]
    assert interval.evaluate({"theta": means}).coverage == pytest.approx(
        list(map(coverage, means)), rel=1e-8
    )
    found = interval.infimum({})
    assert found.coverage == pytest.approx(coverage(4 + 1e-12), rel=1e-8)
    assert (found.at * found.side, found.method) == (4, "quadrature")


def test_laplace_worst_risk():
    x = stats.Laplace("x", theta, 1)

    def risk(mean):
        def loss(y):
            return (y * (abs(y) > 2) - mean) ** 2 * np.exp(-abs(y - mean)) / 2

        return integrate.quad(loss, -60, 60, points=[-2, 2, mean], epsabs=1e-13, limit=200)[0]

    best = optimize.minimize_scalar(
        lambda mean: -risk(mean), bounds=(1, 3), options={"xatol": 1e-7}
    )
    found = sc.worst_risk(thresholded(x), {theta: x}, {})
    assert found.mse_trace == pytest.approx(-best.fun, rel=1e-8)


def test_a_narrow_cell_far_away_is_found():
    x = stats.Normal("x", theta, 1)
    problem = sc.Problem([x], [theta], {(): (x - 777) ** 2 < 1, (theta,): sc.otherwise})
    found = sc.ConfidenceInterval(problem, {theta: x}, 2).infimum({})
    assert found.coverage == pytest.approx(2 * (laws.norm.cdf(2) - laws.norm.cdf(1)), rel=1e-8)


def test_coverage_along_another_parameter():
    """Two means are pooled if they are close, and the worst bias of the second is sought."""
    x, y = stats.Normal("x", theta, 1), stats.Normal("y", theta + b, 1)
    problem = sc.Problem([x, y], [theta, b], {(theta, b): abs(x - y) > 2, (theta,): sc.otherwise})
    rule = {(theta, b): 2, (theta,): sp.sqrt(2)}
    found = sc.ConfidenceInterval(problem, sc.MSL, rule, param=theta).infimum({"theta": 0})

    def coverage(bias):
        def given(first):
            def second(lo, hi):
                return max(laws.norm.cdf(hi - bias) - laws.norm.cdf(lo - bias), 0)

            pooled = second(max(first - 2, -(8**0.5) - first), min(first + 2, 8**0.5 - first))
            alone = (abs(first) <= 2) * (1 - second(first - 2, first + 2))
            return laws.norm.pdf(first) * (pooled + alone)

        cuts = np.array([2, 2**0.5 - 1, 2**0.5 + 1])
        return integrate.quad(given, -3, 3, points=[*cuts, *-cuts])[0]

    assert found.coverage == pytest.approx(coverage(found.at), rel=1e-8)
    assert found.coverage < min(coverage(found.at + step) for step in (-1, -0.01, 0.01, 1))


def test_wald_interval_for_a_proportion():
    k = stats.Binomial("k", n, p)
    wald = sc.ConfidenceInterval(sc.Problem([k], [p]), {p: k / n}, 2 * sp.sqrt(k * (n - k) / n**3))
    assert wald.infimum({"n": 20}).coverage == pytest.approx(0, abs=1e-12)
    counts = np.arange(21)
    width = 2 * np.sqrt(counts * (20 - counts) / 20**3)
    ends = counts / 20 - width, counts / 20 + width
    expected = lowest_by_summation(lambda q: laws.binom(20, q), counts, *ends, 0.1, 0.9)
    assert wald.infimum({"n": 20}, between=(0.1, 0.9)).coverage == pytest.approx(expected, rel=1e-8)


def test_honest_width_for_a_proportion_sits_on_a_jump():
    k = stats.Binomial("k", n, p)
    width = (
        sc.ConfidenceInterval(sc.Problem([k], [p]), sc.MSL, d).shortest(d, 0.95, {"n": 20}).value
    )
    counts = np.arange(21)
    short, enough = (
        lowest_by_summation(lambda q: laws.binom(20, q), counts, *(counts / 20 + [[-w], [w]]), 0, 1)
        for w in (width * (1 - 1e-8), width)
    )
    assert short < 0.95 <= enough


def test_poisson_sample():
    sample = sc.Sample(stats.Poisson("k", p), n)
    problem = sc.Problem([sample], [p], {(p,): sample.mean > 1, (): sc.otherwise})
    interval = sc.ConfidenceInterval(problem, {p: sample.mean}, 1.5)
    counts = np.arange(100)
    centre = counts / 5 * (counts > 5)
    expected = lowest_by_summation(
        lambda q: laws.poisson(5 * q), counts, centre - 1.5, centre + 1.5, 0, 4
    )
    assert interval.infimum({"n": 5}, between=(0, 4)).coverage == pytest.approx(expected, rel=1e-8)
    everywhere = interval.infimum({"n": 5})
    assert (everywhere.coverage, everywhere.at) == (0, np.inf)
    assert sc.worst_risk(problem, {p: sample.mean}, {"n": 5}).mse_trace == np.inf


def test_no_fixed_width_is_honest_for_a_rate():
    x = stats.Exponential("x", p)
    interval = sc.ConfidenceInterval(sc.Problem([x], [p]), {p: 1 / x}, d)
    with pytest.raises(sc.LimitError, match=r"no d up to .* is honest"):
        interval.shortest(d, 0.9, {})


def test_coverage_at_a_constant_that_changes_the_rule():
    theta, other, a = sp.symbols("theta other a", real=True)
    x, y = stats.Normal("x", theta, 1), stats.Normal("y", other, 1)
    turned = (sp.sin(a) * x + sp.cos(a) * y) ** 2 > 1
    problem = sc.Problem([x, y], [theta], {(theta,): turned, (): sc.otherwise})
    found = sc.ConfidenceInterval(problem, {theta: x}, 1).evaluate({theta: 3, other: 0, a: 0})
    # At a = 0 the rule looks at y alone, and only a selected x can be within 1 of 3.
    assert found.coverage == pytest.approx(
        2 * laws.norm.sf(1) * (2 * laws.norm.cdf(1) - 1), rel=1e-9
    )

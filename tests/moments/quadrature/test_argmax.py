"""CML and MSL by quadrature, against SciPy's integrals of estimates that Brent's method finds."""

from itertools import pairwise

import cloudpickle
import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, special
from scipy.stats import binom, gamma, laplace, logistic, norm, poisson, rayleigh
from sympy import stats

import symcrb as sc

mu, c, origin = sp.symbols("mu c origin", real=True)
theta, s = sp.symbols("theta s", positive=True)
n = sp.Symbol("n", integer=True, positive=True)


def selecting(observed, unknown, region):
    return sc.Problem([observed], [unknown], {(unknown,): region, (): sc.otherwise})


def outside(x):
    return selecting(x, mu, abs(x - origin) > c)


def above(x):
    return selecting(x, theta, x > c)


def root(f, lo, hi):
    """Of a falling function; an end if it has none."""
    return lo if f(lo) <= 0 else hi if f(hi) >= 0 else optimize.brentq(f, lo, hi, xtol=1e-14)


def integrated(estimate, truth, log_density, pieces):
    """The bias and the mean square error, given the region."""
    top = max(log_density(end) for piece in pieces for end in piece)

    def weighted(x):
        return (estimate(x) - truth) ** np.arange(3) * np.exp(log_density(x) - top)

    totals = sum(integrate.quad_vec(weighted, *piece, epsrel=1e-10)[0] for piece in pieces)
    return totals[1:] / totals[0]


def found(problem, values, estimator=sc.CML):
    cell = problem.given(0).evaluate(values, estimator=estimator)
    risk = problem.risk(estimator).evaluate(values)
    assert cell.method == risk.method == "quadrature"
    return np.array([cell.bias.item(), risk.msse_trace / cell.probability])


def close(value):
    return pytest.approx(value, rel=1e-8, abs=0)


def hodges(level):
    def estimate(x):
        def score(t):
            ends = np.array([t - level, -t - level])
            hazards = np.exp(-(ends**2) / 2 - np.logaddexp(*special.log_ndtr(ends)))
            return x - t - hazards @ [1, -1] / np.sqrt(2 * np.pi)

        return root(score, -50, 50)

    pieces = [(-level - 10, -level), (level, level + 10)]
    return integrated(estimate, 1, lambda x: -((x - 1) ** 2) / 2, pieces)


NORMAL = outside(stats.Normal("x", mu, s))
UNIT = {mu: 1, s: 1, c: 2, origin: 0}


@pytest.mark.parametrize(
    ("unit", "place", "level"), [(1, 0, 2), (1e-9, 0, 2), (1e9, 0, 2), (1, 1e9, 2), (1, 0, 30)]
)
def test_a_two_sided_normal_cut_in_any_units(unit, place, level):
    values = {mu: place + unit, s: unit, c: level * unit, origin: place}
    assert found(NORMAL, values) == close(hodges(level) * [unit, unit**2])


def test_the_bound_agrees_with_the_linear_model_along_a_sweep():
    means, linear = np.array([0.3, -2.5]), sc.linear_problem([[1.0]], 1, sc.Threshold(2))
    expected = linear.bound(sc.CML).evaluate({"theta": means[:, None]})
    ours = NORMAL.bound(sc.CML).evaluate(UNIT | {mu: means}, method="quadrature")
    assert ours.mse_trace == close(expected.mse_trace)


def test_one_sum_or_one_linear_form_is_one_observation():
    sample, expected = sc.Sample(stats.Normal("x", mu, s), n), hodges(2)
    mean = selecting(sample, mu, abs(sample.sum(sample.rv) / n) > c)
    assert found(mean, {mu: 1, s: 20, n: 400, c: 2}) == close(expected)
    column = sc.linear_problem([[0.6], [0.8]], 1, sc.GIC([(), (0,)], 4))
    assert found(column, {"theta": [1.0]}) == close(expected)


@pytest.mark.parametrize(("mean", "level"), [(3, 2), (1e-4, 0), (2, 40)])
def test_a_total_of_counts_whose_least_value_gives_zero(mean, level):
    def estimate(k):
        return root(lambda t: k - t * poisson.sf(level - 1, t) / poisson.sf(level, t), 1e-3, 200)

    counts = np.arange(level + 1, level + 60)
    errors = np.array([0, *map(estimate, counts[1:])]) - mean
    weights = poisson.pmf(counts, mean) / poisson.sf(level, mean)
    expected = np.array([weights @ errors, weights @ errors**2])
    assert found(above(stats.Poisson("x", theta)), {theta: mean, c: level}) == close(expected)
    sample = sc.Sample(stats.Poisson("x", theta), n)
    total = selecting(sample, theta, sample.sum(sample.rv) > c)
    assert found(total, {theta: mean / 10, n: 10, c: level}) == close(expected / [10, 100])


def test_a_binomial_estimate_that_reaches_both_ends():
    def estimate(k):
        return root(lambda p: k - 6 * p * binom.sf(1, 5, p) / binom.sf(2, 6, p), 1e-3, 1)

    errors = np.array([0, estimate(4), estimate(5), 1]) - 0.3
    weights = binom.pmf([3, 4, 5, 6], 6, 0.3) / binom.sf(2, 6, 0.3)
    problem = above(stats.Binomial("x", 6, theta))
    assert found(problem, {theta: 0.3, c: 2}) == close([weights @ errors, weights @ errors**2])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_scale_families(unit):
    def gamma_scale(x):
        return root(lambda t: x - 3 * t - 4 / (2 + 2 * t + t**2), 0, 50)

    values, scale = {theta: unit, c: 2 * unit}, np.array([unit, unit**2])
    expected = integrated(gamma_scale, 1, gamma(3).logpdf, [(2, 50)])
    assert found(above(stats.Gamma("x", 3, theta)), values) == close(expected * scale)
    expected = integrated(lambda x: np.sqrt(x**2 / 2 - 2), 1, rayleigh.logpdf, [(2, 12)])
    assert found(above(stats.Rayleigh("x", theta)), values) == close(expected * scale)
    # The exponential law has no memory, so its estimate is x - c.
    bias, square = found(above(stats.Exponential("x", 1 / theta)), values) / scale
    assert abs(bias) < 1e-10 and square == close(1)


def logistic_location(x):
    def score(t):
        a, b = special.expit([t - 2, -t - 2])
        return np.tanh((x - t) / 2) - (a * (1 - a) - b * (1 - b)) / (a + b)

    return root(score, -60, 60)


@pytest.mark.parametrize(
    ("family", "law", "estimate"),
    [(stats.Logistic, logistic, logistic_location), (stats.Laplace, laplace, lambda x: x)],
)
def test_locations_outside_the_exponential_families(family, law, estimate):
    expected = integrated(estimate, 1, law(1).logpdf, [(-45, -2), (2, 45)])
    assert found(outside(family("x", mu, s)), UNIT) == close(expected)


def test_the_higher_of_two_peaks_wins():
    """A broad peak lies at the observation, and a narrow one three below it."""
    u = sp.Symbol("u", real=True)
    density = sc.phi(u - mu) / 2 + 2 * sc.phi(4 * (u - mu - 3))
    mode = root(lambda z: -z * norm.pdf(z) - 64 * (z - 3) * norm.pdf(4 * (z - 3)), 2.5, 3.5)
    bias, variance = 1.5 - mode, (1 + 1 / 16) / 2 + 1.5**2
    problem = sc.Problem([stats.ContinuousRV(u, density)], [mu])
    assert found(problem, {mu: 7}, sc.MSL) == close([bias, variance + bias**2])


def test_a_numerical_msl_keeps_to_its_range():
    def estimate(x):
        return root(lambda t: x - t - np.exp(t), -1, 1)

    problem, mean = sc.Problem([stats.Normal("x", mu + sp.exp(mu), 1)], [mu]), 0.2 + np.exp(0.2)
    ends = [-9, np.exp(-1) - 1, 1 + np.e, 11]
    expected = integrated(estimate, 0.2, norm(mean).logpdf, list(pairwise(ends)))
    assert found(problem, {mu: 0.2}, sc.MSL(within={mu: (-1, 1)})) == close(expected)


@pytest.mark.parametrize(("mean", "level"), [(1, 2), (60, 2), (1e9 + 60, 1e9)])
def test_an_estimate_that_runs_off_at_a_far_edge_is_declined(mean, level):
    x = stats.Normal("x", mu, 1)
    with pytest.raises(sc.NoFormulaError, match="runs off to infinity"):
        selecting(x, mu, x > c).risk(sc.CML).evaluate({mu: mean, c: level}, method="quadrature")


def test_tied_peaks_are_declined():
    with pytest.raises(sc.NoFormulaError):
        outside(stats.Normal("x", mu**2, s)).risk(sc.CML).evaluate(UNIT, method="quadrature")


def test_it_has_no_formula_and_travels():
    with pytest.raises(sc.NoFormulaError, match="numerically"):
        NORMAL.given(0).bias(sc.CML)
    risk = NORMAL.risk(sc.CML)
    before = risk.evaluate(UNIT).mse_trace
    assert cloudpickle.loads(cloudpickle.dumps(risk)).evaluate(UNIT).mse_trace == close(before)

"""Counts of categories, a domain that moves, and complex parameters, against direct sums."""

from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy.stats import binom, multinomial, poisson
from sympy import stats

import symcrb as sc
from tests.problem.common import close

p, q, lam, s, k = sp.symbols("p q lam s k", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
alpha, gain = sp.symbols("alpha gain", complex=True)


def enumerated(size, chances, slopes, keep):
    counts = np.array([c for c in product(range(size + 1), repeat=len(chances)) if sum(c) == size])
    counts = counts[keep(counts.T)]
    weights, scores = multinomial.pmf(counts, size, chances), counts / chances @ np.array(slopes)
    return weights.sum(), np.cov(scores.T, aweights=weights, ddof=0)


def test_hardy_weinberg():
    x = stats.Multinomial("x", n, p**2, 2 * p * (1 - p), (1 - p) ** 2)
    problem, values = sc.Problem([x], [p]), {"p": 0.3, "n": 10**9}
    close(problem.oracle_bound().evaluate(values).mse_trace, 0.21 / 2e9)
    close(problem.risk({p: (2 * x[0] + x[1]) / (2 * n)}).evaluate(values).mse_trace, 0.21 / 2e9)


@pytest.mark.parametrize(
    ("keep", "is_exact"), [(lambda x: x[0] > 3, True), (lambda x: x[0] > x[1], False)]
)
def test_a_multinomial_cell(keep, is_exact):
    x = stats.Multinomial("x", 12, p, q, (1 - p - q) / 3, 2 * (1 - p - q) / 3)
    slopes = [[1, 0], [0, 1], [-1 / 3, -1 / 3], [-2 / 3, -2 / 3]]
    chance, fim = enumerated(12, np.array([0.3, 0.1, 0.2, 0.4]), slopes, keep)
    found = sc.Problem([x], [p, q]).where(keep(x)).evaluate({"p": 0.3, "q": 0.1})
    assert (found.method != "sampling") == is_exact
    for field, expected in {"probability": chance, "fim": fim}.items():
        slack = 4 * getattr(found.error, field) * (not is_exact) + 1e-8 * abs(expected)
        assert np.all(abs(getattr(found, field) - expected) <= slack)


def test_a_zero_inflated_sample_whose_zeros_are_counted():
    j = sp.Symbol("j", integer=True, nonnegative=True)
    plain = (1 - p) * sp.exp(-lam) * lam**j / sp.factorial(j)
    z = stats.DiscreteRV(j, sp.Piecewise((p + plain, sp.Eq(j, 0)), (plain, True)), sp.Naturals0)
    sample = sc.Sample(z, 20)
    zeros = sample.sum(sp.Piecewise((1, sp.Eq(z, 0)), (0, True)))
    found = sc.Problem([sample], [lam, p]).where(zeros > 7).evaluate({"lam": 2, "p": 0.3})
    zero, counts, values = 0.3 + 0.7 * np.exp(-2), np.arange(8, 21), np.arange(1, 60)
    at_zero = np.array([-0.7 * np.exp(-2), 1 - np.exp(-2)]) / zero
    others, weights = np.c_[values / 2 - 1, -np.ones(59) / 0.7], poisson.pmf(values, 2)
    chances = binom.pmf(counts, 20, zero)
    step = at_zero - np.average(others, 0, weights)
    expected = np.average(20 - counts, weights=chances) * np.cov(others.T, aweights=weights, ddof=0)
    expected += np.cov(counts, aweights=chances, ddof=0) * np.outer(step, step)
    close(found.probability, chances.sum())
    close(found.fim, expected)


def pareto():
    y = sp.Symbol("y", real=True)
    density = (1 - k * y / s) ** (1 / k - 1) / s
    return sc.Problem([stats.ContinuousRV(y, density, sp.Interval(0, s / k))], [s, k])


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_the_generalised_pareto(unit):
    found = pareto().given(s, k).evaluate({"s": 2 * unit, "k": 0.2}).crb
    close(found / np.outer([unit, 1], [unit, 1]), [[6.4, 1.6], [1.6, 0.64]])


def test_an_end_that_moves_where_the_density_falls_slowly():
    with pytest.raises(sc.RegularityError, match="does not vanish fast enough"):
        pareto().oracle_bound().evaluate({"s": 2, "k": 0.6})


def test_a_complex_parameter_is_as_in_a_complex_design():
    design = np.array([[1], [1j], [0.5]])
    x = sc.ComplexGaussianVector("x", [alpha, alpha * gain, alpha / 2], s**2 * sp.eye(3))
    output = x[0] + sp.conjugate(gain) * x[1] + x[2] / 2
    declared = sc.Problem([x], [alpha], {(alpha,): abs(output) ** 2 > 4, (): sc.otherwise})
    linear = sc.linear_problem(design, s, sc.Threshold(2))
    one, other = {"alpha": 0.6 - 0.4j, "gain": 1j, "s": 0.9}, {"theta": [0.6 - 0.4j], "s": 0.9}
    found = declared.given(alpha).evaluate(one, estimator={alpha: output / 2.25})
    expected = linear.given(0).evaluate(other, estimator=sc.MSL)
    for field in ("probability", "fim", "crb", "bias", "bias_gradient"):
        close(getattr(found, field), getattr(expected, field))
    for make in (
        lambda each: each.bound(),
        lambda each: each.risk(sc.MSL),
        lambda each: each.inclusion_bound(),
    ):
        close(make(declared).evaluate(one).mse, make(linear).evaluate(other).mse)


def test_complex_and_real_parameters_together():
    x = sc.ComplexGaussianVector("x", [alpha, alpha + p], sp.eye(2))
    problem, values = sc.Problem([x], [alpha, p]), {"alpha": 1j, "p": 2}
    expected = [[0.5 + 0.25, -0.5], [-0.5, 1]]
    close(problem.oracle_bound().evaluate(values).mse, expected)
    close(np.array(problem.oracle_bound().mse, complex), expected)
    ruled = sc.Problem([x], [alpha, p], lambda seen: np.ones((len(seen), 2), bool))
    risk = ruled.risk(lambda seen, mask: np.c_[seen[:, 0], (seen[:, 1] - seen[:, 0]).real])
    np.testing.assert_allclose(risk.evaluate(values).mse_diagonal, [1, 1], rtol=0.06)


def test_a_location_whose_density_vanishes_at_its_end():
    # For the Frechet law of shape a, the information in its location is (a + 1)^2 Gamma(1 + 2/a).
    found = sc.Problem([stats.Frechet("u", 2, 1, p)], [p]).given(p).evaluate({"p": 1000})
    close(found.fim, [[9]])
    cosine = sc.Problem([stats.RaisedCosine("u", p, 1)], [p]).given(p).evaluate({"p": 3})
    close(cosine.fim, [[np.pi**2]])

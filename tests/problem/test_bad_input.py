"""Each mistake gets an error that names its cause, and never a number."""

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc

theta, a, b = sp.symbols("theta a b", real=True)
sigma, c, r = sp.symbols("sigma c r", positive=True)
y, j = sp.Symbol("y"), sp.Symbol("j")
x, k, w = stats.Normal("x", theta, sigma), stats.Poisson("k", r), stats.Normal("w", theta, 1)
n = sp.Symbol("n")
sample = sc.Sample(x, n)
HALF_LINE = sp.Interval(0, sp.oo)


def normal(select, **options):
    return sc.Problem([x], [theta], select, **options)


def own(density, domain, parameter=r):
    return sc.Problem([stats.ContinuousRV(y, density, domain)], [parameter])


def vector(mean, cov, kind=sc.GaussianVector):
    return sc.Problem([kind("v", mean, cov)], [theta])


DECLARATIONS = [
    (lambda: normal({(theta,): x > 0, (): x < 1}), r"overlap.*x = 0\.5"),
    (lambda: normal({(theta,): x > c, (): x < -c}), r"gap.*x = .* when c ="),
    (lambda: normal({(theta,): x > 1 + 1e-9, (): x < 1}), r"gap.*x = 1\.0000000005"),
    (lambda: normal({(theta,): abs(x) > c}), "gap"),
    (lambda: sc.Problem([k], [r], {(r,): k >= 2, (): k <= 2}), "overlap.*k = 2"),
    (lambda: sc.Problem([k], [r], {(r,): k > 2, (): k < 2}), "gap.*k = 2"),
    (lambda: sc.Problem([x, w], [theta], {(theta,): x > w, (): x < w - 1}), "gap.*x =.*w ="),
    (lambda: sc.Problem([x, w], [theta], {0: x > c, (): (x <= c) | (w > 7)}), "overlap"),
    (lambda: sc.Problem([x, w], [theta], {0: x + w > 1e-6, (): x + w < 0}), "gap"),
    (lambda: sc.Problem([sample], [theta], {0: sample.mean > 0, (): sample.mean < 1}), "overlap"),
    (lambda: normal({(theta,): sp.log(x) > c, (): sc.otherwise}), "no real value at x = -"),
    (lambda: normal({(theta,): x > theta, (): sc.otherwise}), "unknown parameter theta"),
    (lambda: normal({(theta,): x > sigma, (): sc.otherwise}, nuisance=[sigma]), "parameter sigma"),
    (lambda: normal({(theta,): x == 0, (): sc.otherwise}), "sp.Eq"),
    (lambda: normal({(theta,): x, (): sc.otherwise}), "must be a sympy condition"),
    (lambda: normal({(theta,): w > 0, (): sc.otherwise}), "w is not among the observations"),
    (lambda: normal({(theta,): sc.otherwise, (): sc.otherwise}), "at most one"),
    (lambda: normal({(theta,): x > 0, 0: x <= 0}), "listed twice"),
    (lambda: normal({(c,): x > 0, (): sc.otherwise}), "neither a parameter nor a position"),
    (lambda: normal({(theta,): x > sp.Symbol("sigma"), (): sc.otherwise}), "named sigma"),
    (lambda: normal(None, true_support=[1]), "positions run from 0 to 0"),
    (lambda: normal(None, nuisance=[theta]), "listed twice"),
    (lambda: sc.Problem([x], [sp.Symbol("theta")]), "two different symbols are named theta"),
    (lambda: sc.Problem([x], [theta, a]), "depends on the parameter a"),
    (lambda: sc.Problem([x], ["theta"]), "must hold sympy Symbols"),
    (lambda: sc.Problem([theta + 1], [theta]), "not an observation"),
    (lambda: sc.Problem([x, stats.Normal("x", theta, 1)], [theta]), "two observations are named"),
    (lambda: sc.Problem([stats.Normal("z", w, 1)], [theta]), "density of its own"),
    (lambda: sc.Problem([x], [theta, sigma], true_support=[theta]), "sigma cannot be null"),
    (lambda: own(2 * r * sp.exp(-r * y), HALF_LINE), "integrates to 2"),
    (lambda: own(sp.exp(-r * y), HALF_LINE), "integrates to"),
    (lambda: own(r * sp.exp(-r * y), sp.S.Reals), "density of y"),
    (lambda: own(0.3989 * sp.exp(-((y - a) ** 2) / 2), sp.S.Reals, a), "integrates to 0.9998"),
    (lambda: own(1 + (2 + r) * (2 * y - 1), sp.Interval(0, 1)), "negative"),
    (lambda: sc.Problem([stats.DiscreteRV(j, sp.exp(-r * j), sp.Naturals0)], [r]), "sums to"),
    (lambda: sc.Problem([stats.FiniteRV("f", {0: r, 1: r, 2: 1 - r})], [r]), "sums to"),
    (lambda: sc.Problem([sample], [theta], {0: x > c, (): sc.otherwise}), "sample.sum"),
    (lambda: sc.Sample(x, 2.5), "positive integer"),
    (lambda: vector([theta, 0], sp.eye(3)), r"shapes \(2, 1\) and \(3, 3\)"),
    (lambda: vector([theta, 0], [[1, 2], [2, 1]]), "not positive definite"),
    (lambda: vector([theta, 0], c * sp.ones(2, 2)), "not positive definite"),
    (lambda: vector([theta, 0], [[1, 0.5], [0, 1]]), "not symmetric"),
    (lambda: vector([theta, 0], [[1, np.nan], [np.nan, 1]]), "NaN"),
    (lambda: vector([sp.I * theta, 0], sp.eye(2)), "ComplexGaussianVector"),
    (lambda: vector([theta, 0], [[2, 1j], [1j, 2]], sc.ComplexGaussianVector), "not Hermitian"),
    (lambda: normal({(theta,): x > 0, (): sc.otherwise}).bound({theta: x - theta}), "unknown"),
    (lambda: normal({(theta,): x > 0, (): sc.otherwise}).bound({}), "no expression for theta"),
    (lambda: normal(None).where(sp.sqrt(x) < c), "no real value at x = -"),
    (lambda: normal(None).given(), "not a candidate"),
]


@pytest.mark.parametrize(("declare", "message"), DECLARATIONS, ids=[m for _, m in DECLARATIONS])
def test_wrong_declarations(declare, message):
    with pytest.raises(sc.ModelError, match=message):
        declare()


@pytest.mark.parametrize(
    "variable",
    [
        stats.Uniform("u", 0, r),
        stats.Pareto("u", r, 2),
        stats.Binomial("u", r, 0.5),
        stats.ContinuousRV(y, sp.exp(r - y), sp.Interval(r, sp.oo)),
        stats.ContinuousRV(y, sp.Piecewise((1 / r, (y > 0) & (y < r)), (0, True))),
        stats.ContinuousRV(y, sp.exp(r - y) * sp.Heaviside(y - r)),
        stats.ContinuousRV(y, 3 * sp.Max(0, 1 - (y - r) ** 2) / 4),
    ],
)
def test_a_domain_that_moves(variable):
    with pytest.raises(sc.RegularityError, match="moves with the parameter r"):
        sc.Problem([variable], [r])


GOOD = {"theta": 1, "sigma": 1, "c": 2}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"theta": 1, "sigma": 1}, "no value is given for c"),
        ({"theta": 1, "sigm": 1, "c": 2}, "did you mean sigma"),
        (GOOD | {"theta": [0, np.nan]}, "NaN"),
        (GOOD | {"theta": np.inf}, "finite"),
        (GOOD | {"sigma": -1}, "sigma must be positive"),
        (GOOD | {"theta": "1"}, "real number"),
        (GOOD | {"theta": [1, 2], "c": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_wrong_values(values, message):
    with pytest.raises(sc.ModelError, match=message):
        normal({(theta,): abs(x) > c, (): sc.otherwise}).bound().evaluate(values)


@pytest.mark.parametrize(
    ("declare", "good", "bad", "message"),
    [
        (
            lambda: normal({0: x > a, (): (x <= a) | (x <= b)}),
            {"a": 1, "b": 0},
            {"b": [1, 2]},
            "overlap",
        ),
        (lambda: sc.Problem([stats.Normal("x", theta, a)], [theta]), {"a": 1}, {"a": -1}, "posit"),
        (lambda: sc.Problem([stats.Binomial("x", 5, a)], [a]), {"a": 0.5}, {"a": 1.5}, "range"),
        (lambda: own((1 + a * y) / 2, sp.Interval(-1, 1), a), {"a": 0.5}, {"a": 1.5}, "negative"),
        (lambda: own(a * sp.exp(-a * y), HALF_LINE, a), {"a": 2}, {"a": [1, -1]}, "density of y"),
        (lambda: vector([theta, 0], [[1, a], [a, 1]]), {"a": 0.5}, {"a": 1}, "positive definite"),
        (lambda: normal({0: x / a > 1, (): sc.otherwise}), {"a": 1}, {"a": 0}, "divides by it"),
        (lambda: sc.Problem([sample], [theta]), {"n": 3}, {"n": 2.5}, "positive integer"),
    ],
)
def test_faults_that_depend_on_the_values(declare, good, bad, message):
    problem = declare()
    known = {symbol.name for symbol in problem.names.twins}
    values = {name: value for name, value in (GOOD | good).items() if name in known}
    assert problem.bound().evaluate(values).mse_trace > 0
    with pytest.raises(sc.ModelError, match=message):
        problem.bound().evaluate(values | bad)


def test_regions_that_meet_in_a_point_are_a_partition():
    bound = normal({(theta,): x >= c, (): x <= c}).bound()
    same = normal({(theta,): x > c, (): sc.otherwise}).bound()
    assert bound.evaluate(GOOD).mse_trace == same.evaluate(GOOD).mse_trace


def test_a_tail_too_slow_for_quadrature_is_refused():
    u = stats.LogCauchy("u", theta, 1)
    with pytest.raises(sc.AccuracyError, match="theta = 0"):
        sc.Problem([u], [theta]).where(u > 1).evaluate({"theta": 0}, method="quadrature")

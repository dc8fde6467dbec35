"""Censored, quantised and staged data, hidden variables, shared supports and null values.

Figures in full digits were computed from the definitions with mpmath; the rest come from SciPy.
"""

import numpy as np
import pytest
import sympy as sp
from scipy import integrate
from scipy.stats import norm, poisson
from sympy import stats

import symcrb as sc

mu, c = sp.symbols("mu c", real=True)
sigma, scale, shape, step = sp.symbols("sigma scale shape step", positive=True)
x, y = stats.Normal("x", mu, 1), stats.Normal("y", mu, 1)
wide = stats.Normal("y", mu, sigma)


def fim(observations, params, values, **options):
    return sc.Problem(observations, params).given(*params).evaluate(values, **options).fim


def close(found, expected, rtol=1e-8):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-14)


def bins_fim(edges, mean, spread):
    z = (np.asarray(edges, float) - mean) / spread
    chance = np.where(z[:-1] > 0, -np.diff(norm.sf(z)), np.diff(norm.cdf(z)))
    return np.sum(np.diff(norm.pdf(z))[chance > 0] ** 2 / chance[chance > 0]) / spread**2


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_censored_lifetime(unit):
    seen = sp.Min(stats.Weibull("t", scale, shape), c)
    found = fim([seen], [scale, shape], {"scale": unit, "shape": 1.5, "c": unit})
    expected = [
        [1.4222712573642549, 0.16447904046849546],
        [0.16447904046849546, 0.36504309175869165],
    ]
    close(found * np.outer([unit, 1], [unit, 1]), expected)


def test_tobit_and_clipping():
    close(fim([sp.Max(y, 0)], [mu], {"mu": 0}), [[1 / 2 + 1 / np.pi]])
    found = fim([sp.Max(-1, sp.Min(wide, 1))], [mu, sigma], {"mu": 0.5, "sigma": 1})
    expected = [
        [0.9071729266055938, -0.19492172158714352],
        [-0.19492172158714352, 1.0632637035683876],
    ]
    close(found, expected)


def test_no_censoring_is_a_limit():
    close(fim([sp.Min(y, c)], [mu], {"mu": 0, "c": np.inf}), [[1]])


@pytest.mark.parametrize("mean", [0, 0.7, 25])
def test_one_bit(mean):
    expected = np.exp(2 * norm.logpdf(mean) - norm.logcdf(mean) - norm.logsf(mean))
    for bit in (sp.sign(y), sp.Piecewise((1, y > 0), (0, True))):
        np.testing.assert_allclose(fim([bit], [mu], {"mu": mean}), [[expected]], rtol=1e-8)
    close(fim([sc.Sample(sp.sign(y), 40)], [mu], {"mu": mean}), [[40 * expected]])


@pytest.mark.parametrize(("mean", "width"), [(0.3, 1), (1000.2, 2.5)])
def test_a_uniform_quantiser(mean, width):
    found = fim([step * sp.floor(y / step)], [mu], {"mu": mean, "step": width})
    close(found, [[bins_fim(width * (np.arange(-30, 30) + mean // width), mean, 1)]])


def test_a_quantiser_that_saturates():
    seen = sp.Piecewise((-2, y < -2), (sp.floor(y), y < 2), (1, True))
    close(fim([seen], [mu], {"mu": 0.4}), [[bins_fim([-np.inf, -1, 0, 1, np.inf], 0.4, 1)]])


def test_a_count_that_saturates():
    found = fim([sp.Min(stats.Poisson("n", scale), 3)], [scale], {"scale": 2})
    k = np.arange(3)
    expected = poisson.pmf(k, 2) @ (k / 2 - 1) ** 2 + poisson.pmf(2, 2) ** 2 / poisson.sf(2, 2)
    close(found, [[expected]])


def test_a_modulus_loses_the_sign():
    def squared(t):
        return (t * np.tanh(t * 0.8) - 0.8) ** 2 * norm.pdf(t, 0.8)

    close(fim([abs(y)], [mu], {"mu": 0.8}), [[integrate.quad(squared, -12, 12, epsrel=1e-12)[0]]])


def test_a_region_of_what_is_seen():
    problem = sc.Problem([sp.Min(y, c)], [mu], {(mu,): y > step, (): sc.otherwise})
    values, a, b = {"mu": 0.5, "c": 2, "step": 1}, 0.5, 1.5
    hazard = norm.pdf(b) / norm.sf(b)
    mean = norm.pdf(a) / norm.sf(a)
    square = integrate.quad(lambda t: t**2 * norm.pdf(t), a, b)[0] + norm.sf(b) * hazard**2
    expected = square / norm.sf(a) - mean**2
    close(problem.given(mu).evaluate(values).fim, [[expected]])
    sampled = problem.given(mu).evaluate(values, method="sampling")
    assert abs(sampled.fim - expected) < 4 * sampled.error.fim
    with pytest.raises(sc.ModelError, match="more of y than is seen"):
        problem.bound().evaluate(values | {"step": 3})
    with pytest.raises(sc.ModelError, match="the estimator depends on more of y"):
        problem.risk({mu: y})


def test_a_second_stage():
    stages = [x, sp.Piecewise((y, x <= 2.797), (0, True))]
    problem = sc.Problem(stages, [mu])
    close(problem.where(x > 2.797).evaluate({"mu": 2}).fim, [[0.224534]], rtol=3e-6)
    close(problem.oracle_bound().evaluate({"mu": 2}).mse_trace, 1 / (1 + norm.cdf(0.797)))
    assert problem.where((x <= 2.797) & (y > 1)).evaluate({"mu": 2}).fim > 0
    with pytest.raises(sc.ModelError, match="more of y than is seen"):
        problem.where(y > 1)


def test_a_second_stage_of_many_members():
    first = sc.Sample(x, 16)
    second = sc.Sample(sp.Piecewise((y, first.mean < c), (0, True)), 30)
    close(fim([first, second], [mu], {"mu": 0.2, "c": 0.5}), [[16 + 30 * norm.cdf(1.2)]])


@pytest.mark.parametrize("method", ["auto", "sampling"])
def test_a_hidden_variable_whose_law_has_a_parameter(method):
    w = stats.Normal("w", 0, sigma)
    select = {(mu, sigma): wide + w > 2, (sigma,): sc.otherwise}
    cell = sc.Problem([wide], [mu, sigma], select, hidden=[w]).given(mu, sigma)
    found = cell.evaluate({"mu": 0, "sigma": 1}, method=method)
    expected = [[0.5784463718207573, 0.4763765007589103], [0.4763765007589103, 2.4863629276777592]]
    assert (abs(found.fim - expected) < 4 * found.error.fim + 1e-8).all()


def test_cells_that_share_a_support():
    problem = sc.Problem([x], [mu], [((mu,), x > 1), ((mu,), x < -1), ((), sc.otherwise)])
    edges = np.array([1 - 0.4, 1 + 0.4])
    hazards = norm.pdf(edges) / norm.sf(edges)
    variances = 1 + edges * hazards - hazards**2
    close([cell.evaluate({"mu": 0.4}).fim[0, 0] for cell in problem.cells[:2]], variances)
    for bound in (problem.bound(), problem.bound(supports=[(mu,)])):
        close(bound.evaluate({"mu": 0.4}).msse_trace, norm.sf(edges) @ (1 / variances))
    with pytest.raises(sc.ModelError, match="2 cells select"):
        problem.given(mu)


def test_a_null_value_other_than_zero():
    select = {(mu,): abs(x - 5) > 1, (): sc.otherwise}
    moved = sc.Problem([x], [mu], select, null={mu: 5})
    dropped = norm.cdf(1 - 0.7) - norm.cdf(-1 - 0.7)
    kept = 1 - integrate.quad(lambda t: t**2 * norm.pdf(t), -1.7, 0.3)[0]
    close(moved.risk(sc.MSL).evaluate({"mu": 5.7}).mse_trace, kept + dropped * 0.7**2)
    absent = sc.Problem([x], [mu], select, null={mu: 5}, true_support=[])
    close(absent.given(mu).evaluate({}).probability, 2 * norm.sf(1))
    with pytest.raises(sc.ModelError, match="its value must be 5"):
        absent.given(mu).evaluate({"mu": 0})


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: sc.Problem([y**2], [mu]), "not known to be one-to-one"),
        (lambda: sc.Problem([sp.Min(x, y)], [mu]), "ties x and y"),
        (lambda: sc.Problem([sp.Min(y, mu)], [mu]), "mentions the unknown parameter mu"),
        (lambda: sc.Problem([sp.floor(y)], [mu]).where(y > 0.5), "needs more of y"),
        (lambda: sc.Problem([sp.sign(y)], [mu]).where(y > 1), "more of y than is seen"),
        (lambda: sc.Problem([x], [mu]).where(x + y > 1), "not among the observations"),
        (lambda: sc.Problem([x], [mu], hidden=[y]).risk({mu: y}), "which is hidden"),
        (lambda: sc.Classical(sc.Problem([sp.sign(y)], [mu])).ml, "seen whole"),
    ],
)
def test_bad_input(declare, cause):
    with pytest.raises(sc.ModelError, match=cause):
        declare()


def test_one_bit_against_a_dither_that_is_seen():
    def information(t):
        return np.exp(3 * norm.logpdf(t) - norm.logcdf(t) - norm.logsf(t))

    w = stats.Normal("w", 0, 1)
    close(fim([w, sp.sign(y - w)], [mu], {"mu": 0}), [[integrate.quad(information, -9, 9)[0]]])


def test_an_interval_is_centred_on_the_null_value_where_nothing_is_selected():
    problem = sc.Problem([x], [mu], {(mu,): abs(x - 5) > 1, (): sc.otherwise}, null={mu: 5})
    coverage = sc.ConfidenceInterval(problem, sc.MSL, 1.96).evaluate({"mu": 5}).coverage
    close(coverage, 1 - 2 * norm.sf(1.96))


def test_the_topics_refuse_members_that_differ():
    k = sp.Symbol("k", integer=True)
    ramp = sc.Problem([sc.Sample(stats.Normal("y", mu * k, 1), 5, index=k)], [mu])
    with pytest.raises(sc.ModelError, match="members to be alike"):
        _ = sc.Classical(ramp).ml

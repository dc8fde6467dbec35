"""Bounds and risks against direct integration, and against results known from theory."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import special
from sympy import stats

import symcrb as sc
from symcrb.special import BinomialWindow
from tests.direct import direct

theta, mu = sp.symbols("theta mu", real=True)
sigma, c, r, p = sp.symbols("sigma c r p", positive=True)
x = stats.Normal("x", theta, sigma)
HODGES = sc.Problem([x], [theta], select={(theta,): abs(x) > c, (): sc.otherwise})
AT = {"theta": 0.7, "sigma": 1.2, "c": 1.5}
OUTSIDE = [(-40, -1.5), (1.5, 40)]


def test_the_first_example():
    cell = HODGES.given(theta)
    assert cell.score.shape == cell.fim.shape == cell.bias_gradient({theta: x}).shape == (1, 1)
    result = HODGES.bound().evaluate({"theta": np.linspace(0, 3, 61), "sigma": 1, "c": 2})
    assert result.mse_trace.shape == result.error.mse_trace.shape == (61,)
    assert result.mse.shape == (61, 1, 1)
    fim = sc.kernel(cell.fim)(theta=0.0, sigma=1.0, c=40.0)
    np.testing.assert_allclose(fim, [[1601.9987538882906]], 1e-12)


def test_formulas_are_ordinary_sympy():
    mse = pickle.loads(pickle.dumps(HODGES.bound().mse))
    cell = direct(x, [theta], AT, OUTSIDE)
    expected = cell["probability"] / cell["fim"][0, 0] + (1 - cell["probability"]) * 0.7**2
    for formula in (mse, sc.explicit(mse)):
        value = formula[0].subs({theta: 0.7, sigma: 1.2, c: 1.5}).evalf()
        assert float(value) == pytest.approx(expected, rel=1e-10)
    assert r"\Phi" in sp.latex(sc.explicit(mse))


def test_the_conditional_density_and_score():
    cell, (y,) = HODGES.given(theta), HODGES.observations
    expected = direct(x, [theta], AT, OUTSIDE)
    height = np.exp(-((1.3 / 1.2) ** 2) / 2) / (1.2 * np.sqrt(2 * np.pi) * expected["probability"])
    np.testing.assert_allclose(sc.kernel(cell.density)(x=[2, 1], **AT), [height, 0], 1e-10)
    score = sc.kernel(cell.score)(x=2, **AT)
    assert score[0, 0] == pytest.approx(1.3 / 1.44 - expected["score_mean"][0], rel=1e-10)
    assert cell.expect(y**2) == cell.expect(x**2)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize(
    "estimate",
    [x, x - c * sp.sign(x), x**3 / 5, sp.exp(x / 2), x - c**2 / x, sp.tanh(x), sp.Max(x, 2), 3],
    ids=str,
)
def test_risk_and_biased_bound(estimate, method):
    cell = direct(x, [theta], AT, OUTSIDE, sp.sympify(estimate).subs(c, 1.5), kinks=[2])
    bias, missed = cell["mean"] - 0.7, (1 - cell["probability"]) * 0.7**2
    risk = HODGES.risk({theta: estimate}).evaluate(AT, method=method)
    bound = HODGES.bound({(theta,): {theta: estimate}}).evaluate(AT, method=method)
    least = cell["gradient"][0] ** 2 / cell["fim"][0, 0]
    for result, spread in ((risk, cell["variance"]), (bound, least)):
        assert result.msse_trace == pytest.approx(cell["probability"] * (spread + bias**2), 1e-10)
        assert result.mse_trace == pytest.approx(result.msse_trace + missed, 1e-10)


def test_null_and_nuisance_parameters():
    y, z = stats.Normal("y", mu, sigma), stats.Normal("z", 0, sigma)
    big, large = abs(x) > c, abs(y) > c
    select = {(theta, mu): big & large, (theta,): big & ~large, (mu,): ~big & large}
    select[()] = sc.otherwise
    problem = sc.Problem([x, y, z], [theta, mu], select, true_support=[theta], nuisance=[sigma])
    inside, values = [(-1.5, 1.5)], AT | {"mu": 0}
    on_x = direct(x, [theta, sigma], values, OUTSIDE)
    on_y = [direct(y, [sigma], values, region, y) for region in (OUTSIDE, inside)]
    msse = 0
    for part in on_y:
        fim = on_x["fim"] + np.diag([0, part["fim"][0, 0] + 2 / 1.2**2])
        msse += on_x["probability"] * part["probability"] * np.linalg.inv(fim)[0, 0]
    for method in ("formula", "quadrature"):
        result = problem.bound().evaluate(AT, method=method)
        np.testing.assert_allclose(result.msse_diagonal, [msse, 0], 1e-10)
        risk = problem.risk(sc.MSL).evaluate(values, method=method)
        assert risk.mse[1, 1] == pytest.approx(on_y[0]["probability"] * on_y[0]["variance"], 1e-10)
    assert problem.given(mu, theta).fim.shape == (2, 2)
    assert problem.given(1).bias_gradient(sc.MSL).shape == (2, 2)
    np.testing.assert_allclose(problem.oracle_bound().evaluate(AT).mse, [[1.44, 0], [0, 0]], 1e-12)
    with pytest.raises(sc.ModelError, match="mu is outside true_support"):
        problem.bound().evaluate(AT | {"mu": 1})


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize("family", [stats.Normal, stats.Cauchy, stats.Logistic])
def test_a_singular_fim_gives_infinite_bounds_only_where_it_must(family, method):
    u, v = family("u", theta + 2 * mu, 1), stats.Normal("v", r, 1)
    problem = sc.Problem([u, v], [theta, mu, r], {(theta, mu, r): u > c, (r,): sc.otherwise})
    result = problem.bound().evaluate({"theta": 1, "mu": 0.5, "r": 1, "c": 1}, method=method)
    np.testing.assert_allclose(result.mse_diagonal, [np.inf, np.inf, 1], 1e-10)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
def test_a_cell_of_one_point_has_no_information(method):
    k = stats.Poisson("k", r)
    problem, values = sc.Problem([k], [r], {(r,): k < c, (): sc.otherwise}), {"r": 2, "c": 1}
    assert problem.bound().evaluate(values, method=method).mse_trace == np.inf
    assert problem.bound(sc.MSL).evaluate(values, method=method).mse_trace == pytest.approx(4)


@pytest.mark.parametrize(
    ("variable", "parameter", "solution"),
    [
        (x, theta, lambda y: y),
        (stats.Normal("x", 0, sigma), sigma, abs),
        (stats.Normal("x", sp.exp(theta), 1), theta, sp.log),
        (stats.Exponential("x", r), r, lambda y: 1 / y),
        (stats.Rayleigh("x", r), r, lambda y: y / sp.sqrt(2)),
        (stats.Gamma("x", 3, r), r, lambda y: y / 3),
        (stats.Weibull("x", r, 2), r, lambda y: y),
        (stats.Pareto("x", 1, r), r, lambda y: 1 / sp.log(y)),
        (stats.LogNormal("x", theta, 1), theta, sp.log),
        (stats.Laplace("x", theta, 1), theta, lambda y: y),
        (stats.Cauchy("x", theta, 1), theta, lambda y: y),
        (stats.Logistic("x", theta, 1), theta, lambda y: y),
        (stats.Poisson("x", r), r, lambda y: y),
        (stats.Geometric("x", p), p, lambda y: 1 / y),
        (stats.Binomial("x", 9, p), p, lambda y: y / 9),
    ],
)
def test_msl_solves_the_likelihood_equations(variable, parameter, solution):
    region = (variable > 2) & (variable < 6)
    problem = sc.Problem([variable], [parameter], {parameter: region, (): sc.otherwise})
    values = {parameter: 0.6} | ({sigma: 1} if variable is x else {})
    risk = problem.risk(sc.MSL).evaluate(values)
    expected = problem.risk({parameter: solution(variable)}).evaluate(values)
    assert risk.method != "sampling"
    assert risk.mse_trace == pytest.approx(expected.mse_trace, rel=1e-10)


def test_an_estimator_without_moments_has_infinite_risk_and_no_bound():
    u, t = stats.Cauchy("u", theta, 1), stats.Exponential("t", r)
    assert sc.Problem([u], [theta]).risk({theta: u}).evaluate({theta: 1}).mse_trace == np.inf
    assert sc.Problem([t], [r]).risk(sc.MSL).evaluate({r: 1}).mse_trace == np.inf
    with pytest.raises(sc.RegularityError, match="no mean"):
        sc.Problem([u], [theta]).bound({theta: u}).evaluate({theta: 1})


def test_symbols_without_assumptions_are_real_and_come_back_as_given():
    m, s, level = sp.symbols("lambda S gamma")
    u = stats.Normal("u", m, s)
    problem = sc.Problem([u], [m], {(m,): abs(u) > level, (): sc.otherwise})
    assert problem.bound().mse.free_symbols == {m, s, level}
    result = problem.bound().evaluate({m: 0.7, "S": 1.2, "gamma": [1.5, -1]})
    np.testing.assert_allclose(result.mse_trace, [HODGES.bound().evaluate(AT).mse_trace, 1.44])


def test_a_term_that_float64_loses_still_counts():
    k, n = stats.Binomial("k", 5, p), 5
    shift = BinomialWindow(1, n, k / n, 1, n)  # no error bound at k = n
    # Given k >= 1 the mean of a binomial is n q / (1 - (1 - q)^n).
    terms = [(special.comb(n, j), j / (1 - (1 - j / n) ** n) - j) for j in range(1, n + 1)]
    expected = np.average([value for _, value in terms], weights=[weight for weight, _ in terms])
    result = sc.Problem([k], [p]).where(k >= 1).evaluate({p: 0.5}, expect=shift)
    assert result.expectation == pytest.approx(expected, rel=1e-10)


def test_a_normalising_constant_too_large_for_a_double():
    u = stats.Gamma("u", 2000, r)
    result = sc.Problem([u], [r]).where(u > 2050).evaluate({r: 1}, method="quadrature")
    assert result.probability == pytest.approx(special.gammaincc(2000, 2050), rel=1e-9)


@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_a_constant_score_leaves_only_the_bias(method):
    """Beyond c > theta a Laplace variable is c plus an exponential, whatever theta is."""
    u = stats.Laplace("u", theta, 1)
    problem = sc.Problem([u], [theta], {(theta,): u > c, (): sc.otherwise})
    result = problem.bound({theta: u}).evaluate({theta: 1, c: 2}, method=method)
    assert result.msse_trace == pytest.approx(np.exp(-1) / 2 * 2**2, rel=1e-10)
    assert problem.bound().evaluate({theta: 1, c: 2}, method=method).msse_trace == np.inf


def test_a_mass_function_that_cancels_far_out():
    k = stats.YuleSimon("k", r)
    j = np.arange(2, 3_000_000)  # the rest holds under 1e-14
    weights, score = np.exp(special.betaln(j, 3.5)), -special.digamma(j + 3.5)
    crb = sc.Problem([k], [r]).where(k > 1).evaluate({r: 2.5}).crb
    assert 1 / crb[0, 0] == pytest.approx(np.cov(score, aweights=weights, bias=True), rel=1e-8)


def test_every_parameter_null():
    problem = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise}, true_support=[])
    values, cell = {"sigma": 1.2, "c": 1.5}, direct(x, [theta], AT | {"theta": 0}, OUTSIDE, x)
    assert problem.given(theta).evaluate(values).crb.shape == (0, 0)
    assert problem.bound(sc.MSL).evaluate(values).mse_trace == 0
    risk = problem.risk(sc.MSL).evaluate(values).mse_trace
    assert risk == pytest.approx(cell["probability"] * cell["variance"], rel=1e-10)


def test_an_estimator_that_is_undefined_in_its_cell_is_refused():
    with pytest.raises(sc.AccuracyError, match="undefined on part of the region"):
        HODGES.risk({theta: sp.Piecewise((x, x > 0))}).evaluate(AT)


def test_a_problem_and_a_result_pickle():
    problem, result = pickle.loads(pickle.dumps((HODGES, HODGES.bound().evaluate(AT))))
    assert problem.bound().evaluate(AT).mse == result.mse


def test_a_users_own_densities():
    y, j = sp.symbols("y j")
    bell = sp.Lambda(j, sp.exp(-(j**2) / 2) / sp.sqrt(2 * sp.pi))
    half = stats.ContinuousRV(
        y, sp.sqrt(2 / sp.pi) / r * sp.exp(-(y**2) / (2 * r**2)), sp.Interval(0, sp.oo)
    )
    slope = stats.ContinuousRV(y, (1 + theta * y) / 2, sp.Interval(-1, 1))
    bumps = stats.ContinuousRV(y, (bell(y - theta) + bell(10 * (y - 60)) * 10) / 2)
    counts = stats.DiscreteRV(j, r**j / sp.factorial(j) / (sp.exp(r) - 1), sp.Naturals)
    listed = stats.FiniteRV("f", {-1: p**2, 0.5: 2 * p * (1 - p), 2: (1 - p) ** 2})
    for variable, parameter, value, region, discrete in [
        (half, r, 0.8, [(0.2, 30)], False),
        (slope, theta, 0, [(0.2, 1)], False),
        (bumps, theta, 1, [(0.2, 40), (55, 65)], False),
        (counts, r, 0.8, [(1, 50)], True),
    ]:
        cell = sc.Problem([variable], [parameter]).where(variable > 0.2)
        expected = direct(variable, [parameter], {parameter.name: value}, region, discrete=discrete)
        result = cell.evaluate({parameter: value})
        assert result.probability == pytest.approx(expected["probability"], rel=1e-10)
        np.testing.assert_allclose(result.fim, expected["fim"], 1e-9)
    # Given f > 0 the law is Bernoulli with chance q = 2p / (1 + p).
    q, slope_of_q = 0.6 / 1.3, 2 / 1.3**2
    fim = sc.Problem([listed], [p]).where(listed > 0).evaluate({p: 0.3}).fim
    assert fim[0, 0] == pytest.approx(slope_of_q**2 / (q * (1 - q)), rel=1e-12)


def test_the_oracle_bound_of_a_gamma_is_in_closed_form():
    u = stats.Gamma("u", r, sigma)
    result = sc.Problem([u], [r, sigma]).oracle_bound().evaluate({r: 2.5, sigma: 1.5})
    fim = [[special.polygamma(1, 2.5), 1 / 1.5], [1 / 1.5, 2.5 / 1.5**2]]
    assert result.method == "formula"
    np.testing.assert_allclose(result.mse, np.linalg.inv(fim), 1e-10)


def test_the_sms_and_inclusion_bounds():
    y = stats.Normal("y", theta + mu, 1)
    select = {(theta, mu): abs(y - x) > c, (theta,): sc.otherwise}
    problem = sc.Problem([x, y], [theta, mu], select, true_support=[theta])
    wide = 2 * special.ndtr(-1.5 / np.sqrt(2.44))
    small, large = 1 / (1 + 1 / 1.44), np.linalg.inv([[1 + 1 / 1.44, 1], [1, 1]])
    expected = wide * large + (1 - wide) * np.diag([small, 0])
    np.testing.assert_allclose(problem.sms_bound().evaluate(AT).mse, expected, 1e-10)
    inclusion = problem.inclusion_bound().evaluate(AT)
    np.testing.assert_allclose(inclusion.msse_diagonal, [small, 0], 1e-10)
    with pytest.raises(sc.ModelError, match="nested"):
        sc.Problem([x, y], [theta, mu], {theta: x > y, mu: sc.otherwise}).sms_bound()


def test_values_broadcast_even_where_the_formula_ignores_them():
    values = {"theta": np.zeros((3, 1)), "sigma": 2, "c": [1, 2]}
    np.testing.assert_array_equal(
        HODGES.oracle_bound().evaluate(values).mse_trace, np.full((3, 2), 4)
    )
    for method in ("formula", "quadrature"):
        assert HODGES.bound().evaluate(AT | {"c": []}, method=method).mse.shape == (0, 1, 1)

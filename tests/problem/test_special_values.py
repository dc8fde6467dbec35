"""Values at which a general formula fails: each gives what declaring that number would."""

import numpy as np
import pytest
import sympy as sp
from scipy import integrate
from scipy.stats import norm
from sympy import stats

import symcrb as sc
from symcrb.moments.formula import conditioned
from tests.problem.common import X, Y, a, b, c, close, detector, r, s, t1, t2, u, z

AT = {t1: 0.5, t2: 1}


@pytest.mark.parametrize(
    ("region", "value", "chance"),
    [
        ((sp.sin(a) * X + sp.cos(a) * Y) ** 2 > 1, 0, 0.5 + norm.cdf(-2)),
        (a * (X**2 + Y**2) + X > 1, 0, norm.cdf(-0.5)),
        ((a * X + Y > 1) & (X + Y > 0.5), 1, norm.cdf(0.5 / 2**0.5)),
        (X**2 + a * Y**2 > 1, 0, norm.cdf(-0.5) + norm.cdf(-1.5)),
        (a * (X + Y) > 0, 0, 0),
        (a * (X + Y) >= 0, 0, 1),
        (a * X > a, 0, 0),
        (a * X > a - 1, 0, 1),
    ],
    ids=str,
)
def test_a_constant_that_changes_the_structure(region, value, chance):
    close(sc.Problem([X, Y], [t1, t2]).where(region).evaluate(AT | {a: value}).probability, chance)


def test_a_sweep_through_a_special_value_derives_it_once(monkeypatch):
    derived, original = [], conditioned.Conditioned.__init__

    def counted(self, *args):
        derived.append(args[3:])
        original(self, *args)

    monkeypatch.setattr(conditioned.Conditioned, "__init__", counted)
    cell = detector([X, Y], [t1, t2], (sp.sin(a) * X + sp.cos(a) * Y) ** 2 > 1).given(t1, t2)
    angle, mean = np.linspace(0, 1, 5)[:, None], np.linspace(-1, 1, 7)
    result = cell.evaluate({t1: mean, t2: 1, a: angle})
    centre = np.sin(angle) * mean + np.cos(angle)
    close(result.probability, norm.cdf(centre - 1) + norm.cdf(-centre - 1))
    assert result.method == "formula" and result.crb.shape == (5, 7, 2, 2)
    close(result.crb[0, :, 0, 0], 1)
    assert len(set(derived)) == 2


def test_equal_constants_share_one_derivation():
    cell = sc.Problem([X, Y], [t1, t2]).where((a * X + Y > 1) & (b * X + Y > 0.5))
    slope = np.linspace(0.1, 3, 200)
    result = cell.evaluate(AT | {a: slope, b: slope})
    close(result.probability, norm.cdf(0.5 * slope / np.hypot(slope, 1)))
    assert result.method == "formula"


def test_a_published_formula_is_never_wrong_where_it_fails():
    cell = detector([X, Y], [t1, t2], (sp.sin(a) * X + sp.cos(a) * Y) ** 2 > 1).given(t1, t2)
    special, usual = sc.kernel(cell.probability)(t1=0.5, t2=1, a=[0, np.pi / 2])
    assert np.isnan(special)
    close(usual, norm.cdf(-0.5) + norm.cdf(-1.5))


def test_a_zero_count_as_a_coefficient():
    k = stats.Poisson("k", r)
    found = sc.Problem([X, k], [t1]).where(k * X > a).evaluate({t1: 0, r: 1, a: [0, -1]})
    terms = [np.exp(-1) / np.prod(np.arange(1.0, n + 1)) * norm.cdf(1 / n) for n in range(1, 30)]
    close(found.probability, [(1 - np.exp(-1)) / 2, np.exp(-1) + sum(terms)])


def test_infinite_limits():
    v = sc.GaussianVector("v", [t1, 0, 0], [[1, -0.5, 0.3], [-0.5, 1, 0.2], [0.3, 0.2, 1]])
    cell = sc.Problem([v], [t1]).where((v[0] < a) & (v[1] < b) & (v[2] < u))
    # Sheppard's formula gives an orthant of two as 1/4 + arcsin(correlation) / (2 pi).
    found = cell.evaluate({t1: 0, a: 0, b: [0, np.inf, -np.inf], u: np.inf})
    close(found.probability, [1 / 6, 1 / 2, 0])


@pytest.mark.parametrize("method", ["auto", "sampling"])
@pytest.mark.parametrize("delay", [15, 15 + 1e-12])
def test_a_sinc_pulse_on_a_sample(method, delay):
    x = sc.GaussianVector("x", [sp.sinc(sp.pi * (k - t1) / 2) for k in range(32)], sp.eye(32))
    lag = np.pi * (np.delete(np.arange(32), 15) - 15) / 2
    slope = np.pi / 2 * (np.cos(lag) / lag - np.sin(lag) / lag**2)
    found = sc.Problem([x], [t1]).bound().evaluate({t1: delay}, method=method)
    close(found.mse_trace, 1 / (slope @ slope), 1e-8 if method == "auto" else 0.05)


def test_a_rate_of_zero_in_a_count():
    """The mean s (1 - exp(-a)) / a tends to s, and its slope in a to -s / 2."""
    k = stats.Poisson("k", s * (1 - sp.exp(-a)) / a)
    mean, slope = 1 - np.exp(-1), 2 * np.exp(-1) - 1
    found = sc.Problem([k], [a]).bound().evaluate({a: [0, 1], s: 3})
    close(found.mse_trace, [4 / 3, mean / slope**2 / 3])


def test_a_shape_of_zero_in_the_generalised_pareto():
    shape = sp.Symbol("shape", nonnegative=True)
    density = (1 + shape * z / s) ** (-1 / shape - 1) / s
    problem = sc.Problem([stats.ContinuousRV(z, density, sp.Interval(0, sp.oo))], [s, shape])
    # Smith (1984): the inverse information is (1 + shape) [[2 s^2, -s], [-s, 1 + shape]].
    found = problem.bound().evaluate({s: 2, shape: [0, 0.25]})
    close(found.mse, [[[8, -2], [-2, 1]], [[10, -2.5], [-2.5, 1.5625]]], 1e-7)


def test_a_pole_is_refused():
    with pytest.raises(sc.ModelError, match="divides by zero when a = 0"):
        sc.Problem([stats.Normal("x", t1 / a, 1)], [t1]).bound().evaluate({t1: 1, a: [1, 0]})


def test_a_moment_that_exists_only_once_truncated():
    x = stats.Pareto("x", 1, r)
    cell, shapes = sc.Problem([x], [r]).where(x < c), np.array([0.5, 2, 3])
    want = [
        integrate.quad(lambda y, k=k: k * y ** (1 - k), 1, 100)[0] / (1 - 100**-k) for k in shapes
    ]
    close(sc.kernel(cell.expect(x**2))(r=shapes, c=100), want)
    close(cell.evaluate({r: shapes, c: 100}, expect=x**2).expectation, want)
    assert cell.evaluate({r: 3, c: 100}, expect=x**2).method == "formula"


def test_one_trial_cannot_tell_two_shapes():
    cell = sc.Problem([stats.BetaBinomial("y", 1, r, s)], [r, s]).given(r, s)
    assert np.isinf(np.diagonal(cell.evaluate({r: [2, 1.5], s: 3}).crb, 0, 1, 2)).all()


def test_a_redundant_parameter_leaves_the_others_their_bounds():
    x = stats.Gamma("x", r * c, s)
    cell, plain = (
        detector([y], params, y > 1).given(*params)
        for y, params in ((x, [s, r, c]), (stats.Gamma("x", r, s), [s, r]))
    )
    found = np.diag(cell.evaluate({s: 1.5, r: 2, c: 1.25}).crb)
    close(found, [plain.evaluate({s: 1.5, r: 2.5}).crb[0, 0], np.inf, np.inf], 1e-7)


def test_cml_at_a_special_value():
    turned, plain = (
        detector([X, Y], [t1, t2], (sp.sin(angle) * X + sp.cos(angle) * Y) ** 2 > 1)
        for angle in (a, 0)
    )
    found = turned.risk(sc.CML(steps=1)).evaluate(AT | {a: 0})
    close(found.mse, plain.risk(sc.CML(steps=1)).evaluate(AT).mse, 1e-7)


def test_a_sample_of_one_has_no_scatter():
    n = sp.Symbol("n", integer=True, positive=True)
    sample = sc.Sample(X, n)
    cell = detector([sample], [t1], sample.sum((X - sample.mean) ** 2) < 2).given(t1)
    close(cell.evaluate({t1: 1, n: [1, 2]}).probability, [1, 2 * norm.cdf(2**0.5) - 1])


@pytest.mark.parametrize("vector", [True, False])
def test_a_null_parameter_in_a_denominator(vector):
    mean = t1 * sp.sin(t2) / t2
    x = sc.GaussianVector("x", [mean], [[1]]) if vector else stats.Normal("x", mean, 1)
    close(sc.Problem([x, Y], [t1, t2], true_support=[t1]).bound().evaluate({t1: 1}).mse_trace, 1)


def test_infinity_less_infinity_is_refused():
    with pytest.raises(sc.ModelError, match="no meaning"):
        sc.Problem([X], [t1]).where(a - b > X).evaluate({t1: 0, a: np.inf, b: np.inf})


def test_a_probability_at_the_end_of_its_range():
    chances = np.linspace(0, 1, 5)
    bound = sc.Problem([stats.Bernoulli("x", u)], [u]).bound()
    close(bound.evaluate({u: chances}).mse_trace, chances * (1 - chances))
    genotype = stats.FiniteRV("g", {0: u**2, 1: 2 * u * (1 - u), 2: (1 - u) ** 2})
    with pytest.raises(sc.ModelError, match="becomes impossible"):
        sc.Problem([genotype], [u]).bound().evaluate({u: chances})


def test_a_branch_for_the_special_value_has_the_slope_of_the_limit():
    box_cox = sp.Piecewise((sp.log(s), sp.Eq(a, 0)), ((s**a - 1) / a, True))
    bound = sc.Problem([stats.Normal("x", box_cox, 1)], [a]).bound()
    close(bound.evaluate({a: 0, s: np.e}).mse_trace, 4)  # the slope is log(s)^2 / 2

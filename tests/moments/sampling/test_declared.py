"""Sampling of declared problems, against reference values and the exact routes."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats as scipy_stats
from sympy import stats

import symcrb as sc
from tests.moments.sampling.common import (
    AT,
    HODGES,
    assert_methods_agree,
    assert_within_errors,
    c,
    k,
    r,
    selecting,
    sigma,
    theta,
    x,
)
from tests.reference import points

s, b, p, n, t = sp.symbols("s b p n t", positive=True)
FAMILIES = {
    "gamma": (stats.Gamma("x", k, s), [k, s], lambda x: x > c),
    "laplace": (stats.Laplace("x", theta, b), [theta], lambda x: x > c),
    "cauchy": (stats.Cauchy("x", theta, 1), [theta], lambda x: x > c),
    "poisson": (stats.Poisson("x", r), [r], lambda x: x >= k),
    "binomial": (stats.Binomial("x", n, p), [p], lambda x: x >= 1),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_families(name):
    variable, params, region = FAMILIES[name]
    point, cell = points(name)[0], selecting(variable, params, region(variable)).given(*params)
    result = cell.evaluate(point["at"], method="sampling")
    assert_within_errors(result, {name: point[name] for name in ("probability", "fim")})


def test_a_handmade_density_with_a_pole():
    y = sp.Symbol("y")
    variable = stats.ContinuousRV(y, k * y ** (k - 1), sp.Interval(0, 1))
    result = selecting(variable, [k], variable < c).given(k)
    result = result.evaluate({"k": 0.2, "c": 1e-6}, method="sampling")
    assert_within_errors(result, {"probability": 1e-6**0.2, "fim": 25})


@pytest.mark.parametrize("kind", ["bound", "oracle_bound", "sms_bound", "inclusion_bound"])
def test_bounds_agree_with_formulas(kind):
    assert_methods_agree(getattr(HODGES, kind)(), AT, ["msse_trace", "mse"])


def test_estimators_agree_with_formulas():
    values = {**AT, "theta": [[0.5], [1.0]]}
    assert_methods_agree(HODGES.risk({theta: x**3}), values, ["msse_diagonal", "mse"])
    assert_methods_agree(HODGES.bound({theta: x**3}), values, ["mse_trace"])
    fields = ["crb", "bias", "bias_gradient", "expectation"]
    assert_methods_agree(HODGES.given(theta), AT, fields, estimator=sc.MSL, expect=[x, x**2])


def test_nested_sums_and_a_nuisance_parameter():
    sample, (point,) = sc.Sample(x, n), points("t_test")
    test = n * sample.mean**2 > t**2 * sample.sum((x - sample.mean) ** 2) / (n - 1)
    problem = sc.Problem([sample], [theta], {(theta,): test, (): sc.otherwise}, nuisance=[sigma])
    result = problem.bound().evaluate(point["at"], method="sampling")
    assert_within_errors(result, {"msse_trace": point["msse_trace"]})


def test_a_function_rule_gets_complex_observations_and_its_own_constant():
    z = sc.ComplexGaussianVector("z", [theta * (1 + sp.I)], [[2]])
    problem = sc.Problem([z], [theta], lambda z, level: abs(z) ** 2 > level)
    result = problem.given(theta).evaluate({"theta": 1, "level": [1, 4]})
    assert_within_errors(result, {"probability": scipy_stats.ncx2.sf([1, 4], 2, 2)})
    with pytest.raises(sc.NoFormulaError, match="Python function"):
        _ = problem.bound().mse


@pytest.mark.parametrize("estimator", [sc.MSL, lambda x, mask: x], ids=["MSL", "function"])
def test_estimators_under_a_function_rule(estimator):
    params = sp.symbols("a b")
    observations = [stats.Normal(f"x{m}", params[m], sigma) for m in range(2)]
    problem = sc.Problem(observations, params, lambda x, c: abs(x) > c)
    result = problem.risk(estimator).evaluate({"a": 1, "b": 1, "sigma": 0.4, "c": 0.95})
    each = points("threshold_identity")[0]["msl_mse_true"] / 3
    assert_within_errors(result, {"mse_diagonal": [each, each]})


def raises(observations):
    raise KeyError("lost")


def flat(observations):
    return observations[:, 0] > 0


def undefined(observations, mask=None):
    return observations * np.nan


@pytest.mark.parametrize(
    ("rule", "said"), [(raises, "KeyError"), (flat, "shape"), (undefined, "NaN")]
)
def test_a_faulty_rule_is_named(rule, said):
    with pytest.raises(sc.ModelError, match=f"rule {rule.__name__} .*{said}"):
        sc.Problem([x], [theta], rule).bound().evaluate({"theta": 1, "sigma": 1})


def test_a_faulty_estimator_is_named():
    with pytest.raises(sc.ModelError, match="estimator undefined returned NaN"):
        HODGES.risk(undefined).evaluate(AT)


def test_a_rule_cannot_see_a_parameter():
    with pytest.raises(sc.ModelError, match="unknown parameter theta"):
        sc.Problem([x], [theta], lambda x, theta: x > theta)


@pytest.mark.parametrize(("unit", "place"), [(1e-12, 0), (1e-9, 3e7), (1, -1e9)])
def test_sums_of_squares_far_from_zero(unit, place):
    # The same draws are made in any units, so the results agree far within their errors.
    sample, origin = sc.Sample(x, 10), sp.Symbol("origin", real=True)
    test = 90 * (sample.mean - origin) ** 2 > 4 * sample.sum((x - sample.mean) ** 2)
    cell = selecting(sample, [theta, sigma], test).given(theta, sigma)

    def measure(unit, at):
        values = {theta: at + unit / 2, sigma: unit, origin: at}
        found = cell.evaluate(values, estimator=sc.MSL, method="sampling", rtol=0.2)
        return [found.probability, *found.fim.ravel() * unit**2, *found.bias.ravel() / unit]

    np.testing.assert_allclose(measure(unit, place * unit), measure(1, 0), rtol=1e-3)


def test_a_narrow_second_peak_is_drawn():
    y = sp.Symbol("y", real=True)
    z = (y - theta) / sigma
    variable = stats.ContinuousRV(y, (sc.phi(z) + 1000 * sc.phi(1000 * (z - 300))) / (2 * sigma))
    cell = sc.Problem([variable], [theta]).where(variable > c)
    result = cell.evaluate({theta: 1e-3, sigma: 1e-9, c: 1e-3 + 1e-9}, method="sampling")
    assert_within_errors(result, {"probability": (1 + scipy_stats.norm.sf(1)) / 2})

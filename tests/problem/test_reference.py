"""Declared models against the reference values, by formula, by kernel and by quadrature."""

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from tests.reference import points

theta = sp.Symbol("theta", real=True)
sigma, c, r, k, s, b, p, g, t = sp.symbols("sigma c r k s b p g t", positive=True)
n = sp.Symbol("n", integer=True, positive=True)

NORMAL, UNIT = stats.Normal("x", theta, sigma), stats.Normal("x", theta, 1)
# name: observation, parameters, region, whether the FIM has a closed form
SCALARS = {
    "normal_outside": (NORMAL, [theta], lambda x: abs(x) > c, True),
    "normal_inside": (NORMAL, [theta], lambda x: abs(x) <= c, True),
    "normal_above": (NORMAL, [theta], lambda x: x > c, True),
    "normal_both_unknown": (NORMAL, [theta, sigma], lambda x: x > c, True),
    "exponential": (stats.Exponential("x", r), [r], lambda x: x > c, True),
    "exponential_below": (stats.Exponential("x", r), [r], lambda x: x <= c, True),
    "gamma": (stats.Gamma("x", k, s), [k, s], lambda x: x > c, False),
    "rayleigh": (stats.Rayleigh("x", s), [s], lambda x: x > c, True),
    "laplace": (stats.Laplace("x", theta, b), [theta], lambda x: x > c, True),
    "cauchy": (stats.Cauchy("x", theta, 1), [theta], lambda x: x > c, True),
    "logistic": (stats.Logistic("x", theta, 1), [theta], lambda x: abs(x) > c, True),
    "poisson": (stats.Poisson("x", r), [r], lambda x: x >= k, True),
    "binomial": (stats.Binomial("x", n, p), [p], lambda x: x >= 1, True),
    "tail_above": (UNIT, [theta], lambda x: x > c, True),
    "tail_outside": (UNIT, [theta], lambda x: abs(x) > c, True),
    "tail_inside": (UNIT, [theta], lambda x: abs(x) <= c, True),
}


def scalar_cell(name):
    x, params, region, _ = SCALARS[name]
    problem = sc.Problem([x], params, select={tuple(params): region(x), (): sc.otherwise})
    return problem.given(*params)


def assert_matches(result, point, rtol):
    fields = {"bias_of_x": "bias", "bias_gradient_of_x": "bias_gradient"}
    for key, expected in point.items():
        if key != "at":
            found = np.ravel(getattr(result, fields.get(key, key)))
            # Quadrature gives a log probability to an absolute error, as the log of a sum.
            atol = rtol * (key == "log_probability" and result.method == "quadrature")
            np.testing.assert_allclose(found, np.ravel(expected), rtol, atol, err_msg=key)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize("name", SCALARS)
def test_scalar_cells(name, method):
    x, _, _, closed = SCALARS[name]
    cell = scalar_cell(name)
    for point in points(name):
        estimator = {theta: x} if "bias_of_x" in point else None
        result = cell.evaluate(point["at"], estimator=estimator, method=method)
        if method == "auto" and name != "logistic":  # the logistic's bias needs a dilogarithm
            assert result.method == ("formula" if closed else "quadrature")
        assert_matches(result, point, 1e-10 if result.method == "formula" else 1e-8)


@pytest.mark.parametrize("name", SCALARS)
def test_published_formulas(name):
    cell = scalar_cell(name)
    for formula in (cell.fim, sc.explicit(cell.fim)):
        fim = sc.kernel(formula)
        for point in points(name)[:2]:
            used = {str(symbol): point["at"][str(symbol)] for symbol in formula.free_symbols}
            np.testing.assert_allclose(fim(**used), point["fim"], 1e-10)

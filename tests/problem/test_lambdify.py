"""Derived formulas that hold integrals, series and matrices can be lambdified, and take `evalf`."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws
from sympy import stats

import symcrb as sc

a, c = sp.symbols("a c", positive=True)


def test_a_rice_laws_probability():
    y = sp.Symbol("y", positive=True)
    density = y * sp.exp(-(y**2 + a**2) / 2) * sp.besseli(0, y * a)
    r = stats.ContinuousRV(y, density, sp.Interval(0, sp.oo))
    formula, amplitudes = sc.Problem([r], [a]).where(r > c).probability, np.array([0.5, 40])
    found = sp.lambdify([a, c], formula)(amplitudes, 2.0)
    np.testing.assert_allclose(found, laws.rice.sf(2, amplitudes), rtol=1e-10)


@pytest.mark.parametrize("unit", [sp.Rational(1, 10**9), 1, 10**9])
def test_evalf_of_an_integral_in_any_unit(unit):
    y = sp.Symbol("y", positive=True)
    density = y / unit**2 * sp.exp(-(y**2 + a**2) / (2 * unit**2)) * sp.besseli(0, y * a / unit**2)
    r = stats.ContinuousRV(y, density, sp.Interval(0, sp.oo))
    formula, at = sc.Problem([r], [a]).where(r > c).probability, {a: 2 * unit, c: 3 * unit}
    assert formula.has(sp.Integral)
    for found in formula.subs(at).evalf(), formula.evalf(subs=at):
        assert found.is_Float
        assert float(found) == pytest.approx(laws.rice.sf(3, 2), rel=1e-10)


def test_the_information_in_a_count_about_its_shape():
    count = stats.NegativeBinomial("count", a, sp.S.Half)
    fim, values = sc.Problem([count], [a]).where(count > 1).fim[0], np.arange(2, 200)
    chances = laws.nbinom.pmf(values, 1.7, 0.5)
    scores = np.cumsum(1 / (1.7 + np.arange(200)))[values - 1]
    truth = np.cov(scores, aweights=chances, bias=True)
    for module in "scipy", "mpmath":
        assert sp.lambdify(a, fim, module)(1.7) == pytest.approx(truth, rel=1e-9)
    assert float(fim.subs(a, 1.7)) == pytest.approx(truth, rel=1e-9)


@pytest.mark.parametrize("module", ["scipy", "mpmath"])
def test_a_bound_with_a_branch_of_no_information(module):
    """Past c, the score of a Laplace location is a sign, and is constant if a is below c."""
    x = stats.Laplace("x", a, 1)
    crb = sp.lambdify([a, c], sc.Problem([x], [a]).where(x > c).crb[0], module)
    above = 0.5 / laws.laplace.sf(2, 3)
    assert crb(3.0, 2.0) == pytest.approx(1 / (4 * above * (1 - above)), rel=1e-10)
    assert crb(1.0, 2.0) == np.inf


def test_a_law_that_is_kept_as_matrices():
    H, R = sp.MatrixSymbol("H", 3, 1), sp.MatrixSymbol("R", 3, 3)
    x = sc.GaussianVector("x", a * H, R * R.T + c * sp.Identity(3))
    fim = sc.Problem([x], [a]).given(a).fim[0]
    column, root = np.array([[1.0], [-2], [4]]), np.arange(9.0).reshape(3, 3)
    truth = (column.T @ np.linalg.solve(root @ root.T + 0.5 * np.eye(3), column)).item()
    assert sp.lambdify([c, H, R], fim)(0.5, column, root) == pytest.approx(truth, rel=1e-10)
    given = map(mp.matrix, (column.tolist(), root.tolist()))
    assert sp.lambdify([c, H, R], fim, "mpmath")(0.5, *given) == pytest.approx(truth, rel=1e-10)

"""`sympy.lambdify` runs our functions' stable forms, for each of its usual modules."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws

import symcrb as sc
from symcrb import special
from symcrb.compiler.kernels.lambdified import Integral, Sum
from symcrb.special.rounding import Floor

x, t = sp.symbols("x t", positive=True)
k = sp.Symbol("k", integer=True)
J = sp.Matrix(6, 6, lambda i, j: x * int(i == j) + 1)  # its inverse is (I - 1 1' / (x + 6)) / x
CASES = {
    "phi": (sc.phi(x), laws.norm.pdf),
    "Phi": (sc.Phi(-10 * x), lambda x: laws.norm.sf(10 * x)),
    "normal": (special.NormalWindow(0, 0, 1, 90 * x, sp.oo), lambda x: laws.norm.logsf(90 * x)),
    "gap": (
        special.NormalGap(2, 0, 1, -x, x),
        lambda x: 1 + x * laws.norm.pdf(x) / laws.norm.sf(x),
    ),
    "gamma": (special.GammaWindow(0, 3, 99 * x, sp.oo), lambda x: laws.gamma.logsf(99 * x, 3)),
    "third": (special.GammaWindow(3, 2, x, sp.oo), lambda x: 4 - 2 * (x / (1 + x)) ** 3),
    "count": (special.PoissonWindow(0, x, 40, sp.oo), lambda x: laws.poisson.logsf(39, x)),
    "marcum": (sc.MarcumQ(2, x, 9), lambda x: laws.ncx2.sf(81, 4, x * x)),
    "logs": (special.LogSumExp(-900 * x, -900 * x, -900 * x), lambda x: np.log(3) - 900 * x),
    "floor": (Floor(10 * x), lambda x: np.round(10 * x)),
    "form": (special.InverseForm(J, sp.ones(6, 1), sp.eye(6)[:, 0]), lambda x: 1 / (x + 6)),
    "trace": (special.InverseTrace(J, sp.eye(6)), lambda x: 6 * (x + 5) / (x * (x + 6))),
    "integral": (Integral(t * sc.phi(t - 1000 * x), (t, 0, sp.oo)), lambda x: 1000 * x),
    "series": (Sum(k * sp.exp(-x * k), (k, 0, sp.oo)), lambda x: 1 / (2 * np.sinh(x / 2)) ** 2),
}


@pytest.mark.parametrize("name", CASES)
def test_each_module(name):
    (formula, truth), places = CASES[name], np.array([[0.3, 1.0, 2.5]])
    for module in None, "scipy", "numpy":
        f = sp.lambdify(x, formula, module)
        np.testing.assert_allclose(f(places), truth(places), rtol=1e-11, strict=True)
        assert f(1) == pytest.approx(truth(1.0), rel=1e-11, abs=0)
    assert sp.lambdify(x, formula, "mpmath")(2.5) == pytest.approx(truth(2.5), rel=1e-11, abs=0)


def test_mpmath_keeps_its_working_precision():
    with mp.workdps(50):
        third = mp.mpf(1) / 3
        found = sp.lambdify(x, [sc.Phi(-x), CASES["series"][0], CASES["form"][0]], "mpmath")(third)
        truth = mp.ncdf(-third), 1 / (2 * mp.sinh(third / 2)) ** 2, 1 / (third + 6)
        assert max(abs(a / b - 1) for a, b in zip(found, truth, strict=True)) < 1e-48


def test_our_integral_is_sympys_in_all_else():
    ours, plain = (kind(sp.exp(-x * t), (t, 0, sp.oo)) for kind in (Integral, sp.Integral))
    assert ours == plain and plain == ours and len({ours, plain}) == 1
    assert (ours - plain, ours.doit(), sp.srepr(ours)) == (0, 1 / x, sp.srepr(plain))

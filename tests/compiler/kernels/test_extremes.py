"""Tiny, huge and infinite arguments, vast grids and odd expressions.

Expected values are mpmath's, at 60 digits, or limits that are known by heart.
"""

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as some
from scipy import special
from sympy.stats import Normal

import symcrb as sc
from symcrb.compiler.kernels import Program
from symcrb.special import GammaWindow

x, y, t, v = sp.symbols("x y t v", real=True)
INF = np.inf
BESSELS = {
    name: Program([getattr(sp, name)(x, y)], [x, y])
    for name in ("besseli", "besselj", "besselk", "bessely")
}


def powers_of_ten(least, most):
    return some.floats(least, most).map(lambda exponent: 10.0**exponent)


@pytest.mark.parametrize("name", BESSELS)
@given(some.sampled_from([0, 0.5, 1, 3]) | powers_of_ten(-320, 2.5), powers_of_ten(-320, 300))
@example(1, 1e-160)
@example(0.2, 3e-278)
@example(1e-49, 1e-314)
@example(1e-318, 0.0025)
@example(469.3, 1.17e12)
def test_a_bessel_functions_stated_error_holds(name, order, argument):
    (value,), (error,) = BESSELS[name].estimate(order, argument)
    if np.isfinite(error):
        with mpmath.workdps(60):
            assert abs(getattr(mpmath, name)(order, argument) - float(value)) <= float(error)


def test_an_underflow_inside_scipy_is_not_a_zero():
    f = sc.kernel(1 + sp.besseli(x, y) / y**x)
    np.testing.assert_allclose(f(x=[1, 3], y=[1e-160, 1e-90]), [3 / 2, 49 / 48], rtol=1e-10)


def test_tails_of_tiny_shapes_and_windows_beside_zero():
    got = sc.kernel(1 + sp.betainc_regularized(x, 3500, 0, y))(x=1e-268, y=1e-8)
    np.testing.assert_allclose(got, 2, rtol=1e-10)
    with mpmath.workdps(60):
        got = sc.kernel(1 + GammaWindow(1, x, y, sp.oo))(x=4e-17, y=0.4)
        np.testing.assert_allclose(got, float(1 + mpmath.exp(-0.4) / mpmath.e1(0.4)), rtol=1e-10)
        a, lo, hi = map(mpmath.mpf, (0.02, 4e-207, 3e-22))
        mass, first, second = ((hi ** (a + k) - lo ** (a + k)) / (a + k) for k in range(3))
        want = float(second / mass - (first / mass) ** 2)
    got = sc.kernel(GammaWindow(2, t, x, y))(t=0.02, x=4e-207, y=3e-22)
    np.testing.assert_allclose(got, want, rtol=1e-10)


@pytest.mark.parametrize(
    ("expr", "want"),
    [
        (sp.sinc(x), 0),
        (sp.besseli(0, x), INF),
        (sp.besselk(1, x), 0),
        (sp.besselj(0, x), 0),
        (sc.MarcumQ(2, x, 1), 1),
        (sc.Phi(x / 3 - 1), 1),
        (x / 3 - sp.sqrt(x), np.nan),
        (sp.Integral(sc.phi(t), (t, 2 * x + 1, -x / 3)), -1),
        (sp.Integral(sc.phi(t) * sp.Integral(sc.phi(v), (v, 0, x - t / 3)), (t, 0, x)), 1 / 4),
    ],
)
def test_an_infinite_argument(expr, want):
    np.testing.assert_allclose(sc.kernel(expr)(x=INF), want, rtol=1e-10)


def test_an_infinite_end_of_a_region_in_three_variables():
    C = sp.Matrix([[1, -0.5, 0.3], [-0.5, 1, 0.2], [0.3, 0.2, 1]])
    z = sc.GaussianVector("z", [t, 0, 0], C)
    cell = sc.Problem([z], [t]).where((z[0] < x) & (z[1] < y) & (z[2] < v))
    got = cell.evaluate({t: 0, x: [0, INF, 0], y: [0, 0, -INF], v: [INF, 0, 0]})
    quadrants = 1 / 4 + np.arcsin([-0.5, 0.2]) / (2 * np.pi)
    np.testing.assert_allclose(got.probability, [*quadrants, 0], rtol=1e-8)


def test_a_grid_that_is_too_large():
    column, row = np.ones((10**6, 1)), np.ones(10**6)
    z = Normal("z", t, 1)
    linear = sc.linear_problem(np.eye(2), sp.Symbol("s", positive=True))
    for call in (
        lambda: sc.kernel(x + y)(x=column, y=row),
        lambda: sc.kernel(x + y).precise(20, x=column, y=row),
        lambda: sc.kernel(x)(x=np.broadcast_to(1, (10**6, 10**6))),
        lambda: sc.kernel(sp.ones(40, 40) * x)(x=row),
        lambda: sc.Problem([z], [t]).where(z > y).evaluate({t: column, y: row}),
        lambda: linear.bound().evaluate({"theta": np.ones((10**5, 1, 2)), "s": row}),
    ):
        with pytest.raises(sc.LimitError, match="grid"):
            call()


def nested(depth):
    expr = x
    for _ in range(depth):
        expr = sp.Add(sp.sin(expr, evaluate=False), 1, evaluate=False)
    return expr


@pytest.mark.parametrize(
    "make",
    [
        lambda: sp.totient(x),
        lambda: sp.series(sp.sin(x), x),
        lambda: sp.Lambda(y, x * y),
        lambda: sp.Derivative(x**2, (x, y)).subs(y, x),
        lambda: nested(1000),
    ],
)
def test_what_has_no_value_gets_our_own_error(make):
    expr = make()
    with pytest.raises(sc.SymcrbError):
        sc.kernel(expr)(x=0.5)


def test_a_symbol_as_a_condition():
    p, q = sp.symbols("p q")
    assert sc.kernel(p & ~q)(p=[0, 1, 1], q=[0, 0, 1]).tolist() == [False, True, False]


u, v = sp.symbols("u v", real=True)


@pytest.mark.parametrize(("n", "k"), [(9e273, 1), (3e-231, 7), (1e100, 3), (-1e-90, 2), (-4e60, 5)])
def test_factorial_powers_at_extreme_arguments(n, k):
    falling, rising = (sp.prod(sp.Rational(n) + sign * i for i in range(k)) for sign in (-1, 1))
    found = sc.kernel(sp.Matrix([sp.binomial(u, v), sp.ff(u, v), sp.rf(u, v)]))(u=n, v=k).ravel()
    expected = [float(falling / sp.factorial(k)), float(falling), float(rising)]
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    if n > 0:
        beta = float(sp.factorial(k - 1) / rising)
        np.testing.assert_allclose(sc.kernel(sp.beta(u, v))(u=n, v=k), beta, rtol=1e-10)


def test_factorial_powers_of_a_huge_number_to_a_fraction():
    found = sc.kernel(sp.Matrix([sp.binomial(u, v), sp.ff(u, v), sp.rf(u, v)]))(u=1e200, v=0.5)
    np.testing.assert_allclose(found.ravel(), [2e100 / np.pi**0.5, 1e100, 1e100], rtol=1e-10)


@pytest.mark.parametrize(("s", "a"), [(2, -286.87), (3, -286.5), (7, -1e3 - 1e-9), (40, 900.0)])
def test_hurwitz_zeta_is_its_series(s, a):
    with mpmath.workdps(40):
        head = mpmath.fsum((mpmath.mpf(a) + k) ** -s for k in range(3000))
        expected = float(head + special.zeta(s, a + 3000))
    np.testing.assert_allclose(sc.kernel(sp.zeta(u, v))(u=s, v=a), expected, rtol=1e-10)
    polygamma = (-1) ** s * special.gamma(s) * expected
    np.testing.assert_allclose(sc.kernel(sp.polygamma(u, v))(u=s - 1, v=a), polygamma, rtol=1e-10)


def test_hurwitz_zeta_of_a_fractional_order_and_far_below_zero():
    with mpmath.workdps(30):
        head = mpmath.fsum(mpmath.mpf(k - 100.25) ** -2.5 for k in range(101))
    found = sc.kernel(sp.I * sp.zeta(u, v))(u=2.5, v=-100.25)
    np.testing.assert_allclose(found, 1j * complex(head + special.zeta(2.5, 0.75)), rtol=1e-10)
    # By reflection it is pi^2 / sin(pi a)^2, less about 1 / |a|.
    for formula in sp.zeta(2, v), sp.polygamma(1, v):
        np.testing.assert_allclose(sc.kernel(formula)(v=-1e14 - 0.5), np.pi**2, rtol=1e-10)


@pytest.mark.parametrize("expr", [sp.harmonic(v, 2), sp.dirichlet_eta(2, v), sp.lerchphi(1, 2, v)])
def test_what_rests_on_mpmaths_hurwitz_zeta_is_refused_far_below_zero(expr):
    with pytest.raises(sc.AccuracyError):
        sc.kernel(expr)(v=-286.87)

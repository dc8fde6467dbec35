"""The moments of a normal vector inside or outside a ball."""

import math
import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symcrb as sc
from symcrb.special import BallWindow, MarcumQ
from symcrb.special.marcum.algorithm import ball_window, output_name

nu, lam, level = sp.symbols("nu lam level")

# Side, dimension d, theta, level g, log probability and selective FIM, for x ~ N(theta e_1, I_d)
# given |x|^2 > g or <= g. Computed from the definitions by series and quadrature. The two logs
# given as 0 for the outside are minus the probabilities inside, exp(-1634) and exp(-5006).
ENERGY_DETECTORS = [
    (1, 4, 1.5, 6, -0.8195470389795908, 0.7965518133096672),
    (1, 2, 0.001, 3, -1.499999250000328, 2.499996062505156),
    (1, 4, 1, 2500, -1199.4501019366412, 1.484955876367943),
    (1, 4, 60, 9, 0.0, 1.0),
    (1, 10, 100, 10100, -1.1240465241718802, 0.27642001888089096),
    (1, 10, 2, 1e-06, -3.524355453197809e-35, 1.0),
    (1, 3, 200, 10000.0, 0.0, 1.0),
    (0, 4, 1.5, 6, -0.5809462703575744, 0.5200973767871467),
    (0, 2, 0.001, 3, -0.2524826743381513, 0.5691745079604782),
    (0, 4, 1, 2500, 0.0, 1.0),
    (0, 4, 60, 9, -1633.9667764690018, 0.0007172946188663743),
    (0, 10, 100, 10100, -0.3929865352492359, 0.47400393102950256),
    (0, 10, 2, 1e-06, -79.33078068540314, 8.33333263888895e-08),
    (0, 3, 200, 10000.0, -5006.2174558597735, 0.00012492007092190034),
]


def log_spaced(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


@pytest.mark.parametrize(("outside", "d", "theta", "g", "log_probability", "fim"), ENERGY_DETECTORS)
def test_energy_detectors_in_plain_float64(outside, d, theta, g, log_probability, fim):
    results = ball_window(d / 2, theta**2, g)
    for order, expected in ((0, log_probability), (2, fim)):
        found = results[output_name(order, outside)]
        assert found.value == pytest.approx(expected, rel=1e-12, abs=0)
        assert found.error() <= 1e-11 * abs(expected) + 1e-300


@given(log_spaced(0.5, 500), st.just(0.0) | log_spaced(1e-8, 1e8), log_spaced(1e-8, 1e8))
def test_every_order_is_within_its_stated_error(order_nu, noncentrality, threshold):
    point = (order_nu, noncentrality, threshold)
    results = ball_window(*point)
    for outside in (0, 1):
        for order in range(5):
            with mpmath.workdps(20):
                expected = BallWindow.precise(order, *map(mpmath.mpf, point), outside)
            found = results[output_name(order, outside)]
            assert abs(found.value - expected) <= found.error() + 1e-300
            assert found.error() <= 1e-10 * abs(expected) + 1e-300


@pytest.mark.parametrize(("theta", "radius"), [(3, 2), (30, 29), (10**4, 5000)])
def test_variance_in_one_dimension_is_that_of_a_truncated_normal(theta, radius):
    with mpmath.workdps(80):
        lo, hi = mpmath.mpf(-radius - theta), mpmath.mpf(radius - theta)
        mass = mpmath.ncdf(hi) - mpmath.ncdf(lo)
        mean = (mpmath.npdf(lo) - mpmath.npdf(hi)) / mass
        expected = 1 + (lo * mpmath.npdf(lo) - hi * mpmath.npdf(hi)) / mass - mean**2
        exact = BallWindow(2, sp.S.Half, theta**2, radius**2, 0).evalf(40)
        assert abs(mpmath.mpf(exact) / expected - 1) < 1e-38
    found = ball_window(0.5, theta**2, radius**2)[output_name(2, False)].value
    assert found == pytest.approx(float(expected), rel=1e-11, abs=0)


@pytest.mark.parametrize("outside", [0, 1])
@pytest.mark.parametrize("order", range(5))
def test_explicit_form_and_its_derivatives(order, outside):
    window = BallWindow(order, nu, lam, level, outside)
    written = sc.explicit(window)
    assert written.has(MarcumQ) and not written.has(BallWindow)
    point = {nu: sp.Float(0.75, 30), lam: sp.Float(2, 30), level: sp.Float(3, 30)}
    for change in ((lam, 0), (lam, 1), (level, 1)):
        found, expected = (e.diff(change).subs(point).evalf(20) for e in (window, written))
        assert abs(found / expected - 1) < 1e-18


def test_four_derivatives_at_zero_noncentrality():
    def log_probability(t):
        tails = (mpmath.gammainc(2 + n, 1.5, regularized=True) for n in range(6))
        terms = (tail * (t / 2) ** n / mpmath.factorial(n) for n, tail in enumerate(tails))
        return mpmath.log(sum(terms)) - t / 2

    with mpmath.workdps(30):
        expected = [float(mpmath.diff(log_probability, 0, k)) for k in range(1, 5)]
    slopes = sp.Matrix([BallWindow(0, 2, lam, 3, 1).diff(lam, k) for k in range(1, 5)])
    np.testing.assert_allclose(sc.kernel(slopes)(lam=0).ravel(), expected, rtol=1e-10)


def test_empty_and_whole_regions():
    for threshold, outside in ((0, 1), (sp.oo, 0)):
        assert [BallWindow(k, nu, lam, threshold, outside) for k in range(5)] == [0, 0, 1, 1, 0]
        assert BallWindow(0, nu, lam, threshold, 1 - outside) == -sp.oo
        assert BallWindow(2, nu, lam, threshold, 1 - outside) is sp.nan
    variance = sc.kernel(BallWindow(2, 1, 1, level, 1))
    np.testing.assert_equal(variance(level=[-1, 0, np.inf]), [1, 1, np.nan])


def test_bad_orders_are_refused():
    with pytest.raises(sc.ModelError, match="order from 0 to 4"):
        BallWindow(5, nu, lam, level, 1)


def test_prints_and_pickles():
    window = BallWindow(3, nu, lam, level, 1)
    assert sp.latex(window) == r"\rho^{>}_{\nu}\left(lam, level\right)"
    assert pickle.loads(pickle.dumps(window)) == window

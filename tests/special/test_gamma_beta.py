"""Gamma and beta windows, against quadrature of their densities."""

import math
import pickle
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as st

import symcrb as sc
from symcrb.compiler.kernels import Program
from symcrb.special import BetaWindow, GammaWindow, stable_tails
from symcrb.special.beta import beta_window
from symcrb.special.gamma import gamma_window

a, b, x, y = sp.symbols("a b x y")
BOOST = Path(scipy.special.__file__).parent / "tests" / "data" / "boost.npz"
shapes = st.floats(math.log(0.5), math.log(1e6)).map(math.exp)
deviations = st.floats(-3, 3).map(lambda t: math.sinh(2 * t) / 4)


def by_quadrature(log_density, place, mode, scale, end):
    """The log mass, mean and variance of `place(t)`, for t between `end` and the far side of it.

    In t the density is log-concave, so that panels of doubling length exhaust it.
    """
    direction, top = (1 if end > mode else -1), log_density(end)
    length = direction / (1 / scale + abs(mpmath.diff(log_density, end)))
    nodes = mpmath.calculus.quadrature.GaussLegendre(mpmath.mp).get_nodes(0, 1, 4, 90)
    start, points = end, []
    while log_density(start) > top - 60:
        places = [(start + length * node, abs(length) * weight) for node, weight in nodes]
        points += [(place(t), w * mpmath.exp(log_density(t) - top)) for t, w in places]
        start, length = start + length, 2 * length
    mass = sum(weight for _, weight in points)
    mean = mpmath.fdot(points) / mass
    return top + mpmath.log(mass), mean, sum(w * (u - mean) ** 2 for u, w in points) / mass


def assert_tail_and_rest(algorithm, shapes, cut, upper, tail, mean, variance):
    """Both sides of a cut, where the other side follows from the law of total variance."""
    log_mass, shift, spread = tail[0], tail[1] - mean, tail[2]
    share = mpmath.exp(log_mass)
    rest_shift = -share * shift / (1 - share)
    rest_spread = (variance - share * (spread + shift**2)) / (1 - share) - rest_shift**2
    sides = {
        upper: (log_mass, shift, spread),
        not upper: (mpmath.log1p(-share), rest_shift, rest_spread),
    }
    for above, expected in sides.items():
        results = algorithm(*shapes, *((cut, np.inf) if above else (0, cut)))
        for name, truth in zip(("log_mass", "shift", "variance"), expected, strict=True):
            assert abs(results[name].value - truth) <= results[name].error() + 1e-300
            assert results[name].error() <= 1e-10 * abs(truth) + 1e-300


@given(shapes, deviations)
@example(1e6, 0.0)
@example(2.0, 20.0)
def test_gamma_tails_are_within_their_stated_errors(shape, z):
    cut = shape * math.exp(z / math.sqrt(shape))
    with mpmath.workdps(45):
        k = mpmath.mpf(shape)
        log_total = mpmath.loggamma(k)
        tail = by_quadrature(
            lambda t: k * t - mpmath.exp(t) - log_total,
            *(mpmath.exp, mpmath.log(k), k**-0.5, mpmath.log(min(cut, 1e12))),
        )
        assert_tail_and_rest(gamma_window, [shape], min(cut, 1e12), cut > shape, tail, k, k)


@given(shapes, shapes, deviations)
@example(1e6, 3e5, 0.001)
def test_beta_tails_are_within_their_stated_errors(first, second, z):
    scale = math.sqrt(1 / first + 1 / second)
    cut = scipy.special.expit(min(math.log(first / second) + z * scale, 30))
    with mpmath.workdps(45):
        p, q, u = map(mpmath.mpf, (first, second, cut))
        log_total, mode, end = (
            mpmath.log(mpmath.beta(p, q)),
            mpmath.log(p / q),
            mpmath.log(u / (1 - u)),
        )
        tail = by_quadrature(
            lambda t: p * t - (p + q) * mpmath.log1p(mpmath.exp(t)) - log_total,
            *(mpmath.sigmoid, mode, scale, end),
        )
        moments = p / (p + q), p * q / (p + q) ** 2 / (p + q + 1)
        assert_tail_and_rest(beta_window, [first, second], cut, end > mode, tail, *moments)


@pytest.mark.parametrize(
    ("window", "density", "lo", "hi"),
    [
        (lambda k: GammaWindow(k, 2.5, x, y), lambda u: u**1.5 * mpmath.exp(-u), lo, hi)
        for lo, hi in [(0.1, 0.5), (1, 7), (800, 803), (3, 3 + 2**-30), (-1, 2)]
    ]
    + [
        (lambda k: BetaWindow(k, 2.5, 4, x, y), lambda u: u**1.5 * (1 - u) ** 3, lo, hi)
        for lo, hi in [(0.01, 0.1), (0.2, 0.7), (0.9, 0.99), (0.5, 0.5 + 2**-30)]
    ],
)
def test_higher_cumulants_between_two_ends(window, density, lo, hi):
    with mpmath.workdps(50):
        ends, top = [max(lo, 0), hi], density(mpmath.mpf(hi))
        mass = mpmath.quad(lambda u: density(u) / top, ends)
        mean = mpmath.quad(lambda u: u * density(u) / top, ends) / mass
        width = hi - ends[0]
        m2, m3, m4 = (
            width**k
            * mpmath.quad(lambda u, k=k: ((u - mean) / width) ** k * density(u) / top, ends)
            / mass
            for k in (2, 3, 4)
        )
    found = sc.kernel(sp.Matrix([window(k) for k in (2, 3, 4)]))(x=lo, y=hi).ravel()
    np.testing.assert_allclose(found, np.array([m2, m3, m4 - 3 * m2**2], float), rtol=1e-10)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize(
    "args", [(a, x, sp.oo), (a, 0, x), (a, x, y), (a, b, x, 1), (a, b, 0, x), (a, b, x, y)]
)
def test_explicit_form_and_derivative(order, args):
    window = (GammaWindow if len(args) == 3 else BetaWindow)(order, *args)
    point = {a: sp.Rational(7, 3), b: sp.Rational(5, 4), x: sp.Rational(1, 5), y: sp.Rational(2, 3)}
    written = sc.explicit(window)
    assert not written.has(GammaWindow, BetaWindow)
    assert abs(window.subs(point).evalf(30) / written.subs(point).evalf(30) - 1) < 1e-27
    step = sp.Rational(1, 10**10)
    for limit in window.free_symbols & {x, y}:
        ahead, behind = (window.subs(limit, limit + h).subs(point).evalf(35) for h in (step, -step))
        slope = window.diff(limit).subs(point).evalf(20)
        assert abs((ahead - behind) / (2 * step) / slope - 1) < 1e-15


def test_derivative_in_a_shape():
    found = sc.kernel(GammaWindow(0, a, 3, sp.oo).diff(a))(a=2.5)
    expected = mpmath.diff(lambda k: mpmath.log(mpmath.gammainc(k, 3, regularized=True)), 2.5)
    assert found == pytest.approx(float(expected), rel=1e-10)


def test_huge_shapes_do_not_stall():
    n = 10**30
    # Q(n, n) = 1/2 - 1 / (3 sqrt(2 pi n)) + O(n^(-3/2)), and Beta(n, n) is symmetric.
    expected = sp.log(sp.S.Half - 1 / (3 * sp.sqrt(2 * sp.pi * n)))
    assert abs(GammaWindow(0, n, n, sp.oo).evalf(30) - expected.evalf(30)) < 1e-29
    assert sc.kernel(BetaWindow(0, a, a, 0, x))(a=1e30, x=0.5) == pytest.approx(
        -math.log(2), rel=1e-12
    )


def test_a_symmetric_window_has_no_skew():
    assert BetaWindow(3, 3, 3, sp.Rational(1, 4), sp.Rational(3, 4)).evalf() == 0


def test_windows_that_evaluate_themselves():
    c = sp.Symbol("c", positive=True)
    assert [GammaWindow(k, a, 0, sp.oo) for k in range(5)] == [0, 0, a, 2 * a, 6 * a]
    assert [GammaWindow(k, 1, c, sp.oo) for k in range(5)] == [-c, c, 1, 2, 6]
    assert BetaWindow(2, a, b, 0, 1) == a * b / (a + b) ** 2 / (a + b + 1)
    assert (GammaWindow(0, a, 2, 1), BetaWindow(1, a, b, 1, 2)) == (-sp.oo, sp.nan)


def test_empty_windows_and_bad_shapes_in_kernels():
    found = sc.kernel(sp.Matrix([GammaWindow(k, a, x, 2) for k in (0, 2)]))(a=[1, -1], x=[3, 1])
    np.testing.assert_equal(found[..., 0], [[-np.inf, np.nan], [np.nan, np.nan]])


def test_prints_and_pickles():
    window = BetaWindow(2, a, b, x, 1)
    assert r"\mathrm{Beta}\left(a, b, x, 1\right)" in sp.latex(window)
    assert pickle.loads(pickle.dumps(window)) == window


@pytest.mark.parametrize("size", ["int", "med", "big"])
def test_typed_incomplete_gamma_on_boost_tables(size):
    shape, cut, _, upper, _, lower = np.load(BOOST)[f"igamma_{size}_data_ipp-igamma_{size}_data"].T
    share = sp.uppergamma(a, x) / sp.gamma(a)
    forms = sc.kernel(stable_tails(sp.ImmutableMatrix([share, 1 - share])), [a, x])
    np.testing.assert_allclose(forms(shape, cut)[..., 0].T, [upper, lower], rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("size", ["", "_int", "_small", "_large"])
def test_typed_incomplete_beta_on_boost_tables(size):
    *args, _, _, lower, upper = np.load(BOOST)[f"ibeta{size}_data_ipp-ibeta{size}_data"].T
    share = sp.betainc(a, b, 0, x) / sp.beta(a, b)
    forms = sc.kernel(stable_tails(sp.ImmutableMatrix([share, 1 - share])), [a, b, x])
    np.testing.assert_allclose(forms(*args)[..., 0].T, [lower, upper], rtol=1e-10, atol=1e-300)


def test_typed_logs_need_no_fallback():
    share = sp.uppergamma(a, x) / sp.gamma(a)
    typed = [sp.log(share), sp.log(1 - share), sp.log(sp.uppergamma(a, x))]
    values, errors = Program(list(map(stable_tails, typed)), [a, x]).estimate(
        np.float64(400), np.array([1.0, 5000.0])
    )
    expected = [
        mpmath.gammainc(400, 5000, regularized=True),
        mpmath.gammainc(400, 0, 1, regularized=True),
        mpmath.gammainc(400, 5000),
    ]
    found = [values[0][1], values[1][0], values[2][1]]
    np.testing.assert_allclose(found, [float(mpmath.log(e)) for e in expected], rtol=1e-12)
    assert np.all(np.array(errors) <= 1e-10 * np.abs(values) + 1e-300)


def test_typed_functions_keep_their_values_outside_the_support():
    upper = sc.kernel(stable_tails(sp.uppergamma(a, x)), [a, x])
    np.testing.assert_allclose(
        upper([0, 2], [1, -2]), [scipy.special.exp1(1), -math.exp(2)], rtol=1e-12
    )
    assert sc.kernel(stable_tails(sp.betainc(2, 1, x, y)))(x=2, y=1) == pytest.approx(
        -1.5, rel=1e-12
    )

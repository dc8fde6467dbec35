"""Narrow and far components. Each is a density whose textbook constant makes its mass 1."""

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symcrb as sc

z, m, w, s = sp.symbols("z m w s", positive=True)
k = sp.Symbol("k", integer=True)
t = sp.Symbol("t", real=True)
n = 1 / w**2
LINES = {  # at m, of relative width w
    "normal": sc.phi((z - m) / (m * w)) / (m * w),
    "lognormal": sc.phi((sp.log(z) - sp.log(m)) / w) / (w * z),
    "normal in the root": sc.phi((sp.sqrt(z / m) - 1) / w) / (2 * w * sp.sqrt(z * m)),
    "normal in the reciprocal": sc.phi((m / z - 1) / w) * m / (w * z**2),
    "normal with no inverse": sc.phi((z / m + sp.log(z / m) - 1.5) / w) * (1 / m + 1 / z) / w,
    "gamma": (n / m) ** n * z ** (n - 1) * sp.exp(-n * z / m) / sp.gamma(n),
    "Weibull": (z / m) ** (1 / w) * sp.exp(-((z / m) ** (1 / w))) / (w * z),
    "log-logistic": (z / m) ** (1 / w) / (1 + (z / m) ** (1 / w)) ** 2 / (w * z),
    "Laplace in the log": sp.exp(-abs(sp.log(z / m)) / w) / (2 * w * z),
    "box in the log": sp.Piecewise((1 / (2 * w * z), sp.log(z / m) ** 2 < w**2), (0, True)),
    "inverse Gaussian": sp.sqrt(n * m / (2 * sp.pi * z**3)) * sp.exp(-n * (z / m + m / z - 2) / 2),
}


@pytest.mark.parametrize("name", LINES)
def test_a_line_on_a_background_in_any_unit(name):
    f = sc.kernel(sp.Integral(sp.exp(-z / s) / s + LINES[name], (z, 0, sp.oo)))
    unit, place = np.array([[1e-12], [1], [1e12]]), np.array([1e-3, 20, 1e6])
    np.testing.assert_allclose(f(s=unit, m=unit * place, w=0.05), 2, rtol=1e-10)
    np.testing.assert_allclose(f(s=1, m=20, w=1e-3), 2, rtol=1e-10)


def test_components_that_share_a_factor():
    f = sc.kernel(sp.Integral(sp.exp(-z) * (1 + z ** (s - 1) / sp.gamma(s)), (z, 0, sp.oo)))
    np.testing.assert_allclose(f(s=[3, 1000, 5000]), 2, rtol=1e-10)
    assert abs(f.precise(20, s=1000) - 2) < 1e-19


def test_a_notch_and_two_wells():
    notch = (1 - sp.exp(-((sp.log(z / m) / w) ** 2))) / z
    got = sc.kernel(sp.Integral(notch, (z, 1, 100)))(m=37, w=1e-3)
    np.testing.assert_allclose(got, np.log(100) - np.sqrt(np.pi) * 1e-3, rtol=1e-10)
    # With u = (t - 30)(t - 50)(t - 70) rising through zero twice and falling once.
    u = sp.expand((t - 30) * (t - 50) * (t - 70))
    got = sc.kernel(sp.Integral(sc.phi(u) * abs(u.diff(t)), (t, -sp.oo, sp.oo)))()
    np.testing.assert_allclose(got, 3, rtol=1e-10)


def test_a_comb_of_lines():
    comb = sp.Integral(1 + sp.exp(s * (sp.cos(t - 1) - 1)), (t, 0, 20 * sp.pi))
    want = 20 * np.pi * (1 + special.i0e(1e6))
    np.testing.assert_allclose(sc.kernel(comb)(s=1e6), want, rtol=1e-10)


def test_a_product_of_mixtures():
    """Two normal densities of variances a and b overlap by phi(distance / sqrt(a + b))."""
    u = sp.log(z)
    parts = [(0, 1), (9, 1e-3)], [(1, 2), (9.001, 1e-3)]
    first, second = (sum(sc.phi((u - c) / d) / d for c, d in part) for part in parts)
    scales = [(a - b, np.hypot(c, d)) for a, c in parts[0] for b, d in parts[1]]
    want = sum(np.exp(-((gap / d) ** 2) / 2) / d for gap, d in scales) / np.sqrt(2 * np.pi)
    got = sc.kernel(sp.Integral(first * second / z, (z, 0, sp.oo)))()
    np.testing.assert_allclose(got, want, rtol=1e-10)


def test_mixtures_of_counts():
    def poisson(rate):
        return rate**k * sp.exp(-rate) / sp.factorial(k)

    f = sc.kernel(sp.Sum(poisson(s) + poisson(m) + (1 - w) * w**k, (k, 0, sp.oo)))
    np.testing.assert_allclose(f(s=2, m=[700, 3000], w=[[0.5], [0.999]]), 3, rtol=1e-10)
    assert abs(f.precise(15, s=2, m=700, w=0.5) - 3) < 1e-14
    binomials = sp.binomial(2000, k) * (w**k * (1 - w) ** (2000 - k) + m**k * (1 - m) ** (2000 - k))
    np.testing.assert_allclose(sc.kernel(sp.Sum(binomials, (k, 0, 2000)))(w=0.001, m=0.7), 2, 1e-10)


def test_a_line_seen_through_an_inner_integral():
    inner = (sp.exp(-z / 50) / 50 + sc.phi((sp.log(z) - 3) / w) / (w * z)) * sc.phi((t - z) / w) / w
    got = sc.kernel(sp.Integral(inner, (z, 0, sp.oo), (t, -sp.oo, sp.oo)))(w=1e-3)
    np.testing.assert_allclose(got, 2, rtol=1e-10)


def test_a_comb_that_outlasts_its_background():
    """From the Fourier series of exp(s cos z), whose coefficients are Bessel functions."""
    comb = sp.exp(-z) + sp.exp(s * sp.cos(z) - z / 30) / sp.besseli(0, s)
    orders = np.arange(1, 900)
    want = 31 + np.sum(60 * special.ive(orders, 1e3) / special.i0e(1e3) / (1 + 900 * orders**2))
    np.testing.assert_allclose(sc.kernel(sp.Integral(comb, (z, 0, 2000)))(s=1e3), want, rtol=1e-10)


def test_endless_gentle_waves_are_not_followed():
    """The same way: cos(n z) / (1 + z^2)^2 integrates to pi (1 + n) exp(-n) / 4."""
    orders = np.arange(1, 60)
    want = np.pi / 4 * (1 + 2 * np.sum(((3**0.5 - 2) / np.e) ** orders * (1 + orders))) / 3**0.5
    got = sc.kernel(sp.Integral(1 / (2 + sp.cos(z)) / (1 + z**2) ** 2, (z, 0, sp.oo)))()
    np.testing.assert_allclose(got, want, rtol=1e-10)


@pytest.mark.parametrize("count", [5, 1000, m, sp.oo])
def test_lines_written_as_a_sum(count):
    lines = sp.Sum(sc.phi((z - 10 * k) / w) / w / 2**k, (k, 1, count))
    got = sc.kernel(sp.Integral(sp.exp(-z) + lines, (z, 0, sp.oo)), [w, m])(1e-3, 7)
    np.testing.assert_allclose(got, 2 - 0.5 ** float(sp.S(count).subs(m, 7)), rtol=1e-10)

"""A problem's quadrature in any unit, far from the origin, and with narrow components.

Expected values are SciPy's, for the standardised variable.
"""

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, special
from scipy import stats as st
from sympy import stats

import symcrb as sc

theta, eta = sp.symbols("theta eta", real=True)
s, m, w, c, z = sp.symbols("s m w c z", positive=True)
u = sp.Symbol("u", real=True)
HALF_LINE = sp.Interval(0, sp.oo)
# (origin, unit), with origin + k unit exact for small k
FRAMES = [(0, 1), (0, 2.0**-40), (0, 2.0**40), (1e6, 1), (1e9, 1), (-1e12, 1), (1, 2.0**-30)]
ORIGINS, UNITS = np.array(FRAMES).T


def by_quadrature(cell, values):
    return cell.evaluate(values, method="quadrature")


def mass(law, *spans):
    return sum(law.cdf(hi) - law.cdf(lo) for lo, hi in spans)


def roots(gap, *brackets):
    return [optimize.brentq(gap, *bracket, xtol=1e-15) for bracket in brackets]


BUMP = roots(lambda y: y * np.exp(-y) - 0.36, (0, 1), (1, 2))
(FIXED,) = roots(lambda y: np.cos(y) - y, (0, 1))
REGIONS = {
    "rounded edge": (lambda y: 3 * y > 1, [(1 / 3, np.inf)]),
    "narrow": (lambda y: abs(y - sp.Rational(1, 3)) < 1e-3, [(1 / 3 - 1e-3, 1 / 3 + 1e-3)]),
    "no inverse": (lambda y: sp.cos(y) > y, [(-np.inf, FIXED)]),
    "brief swing": (lambda y: y * sp.exp(-y) > 0.36, [BUMP]),
    "periodic": (
        lambda y: sp.sin(3 * y) > 0.5,
        [np.pi * (np.array([1, 5]) + 12 * k) / 18 for k in range(-30, 30)],
    ),
}


@pytest.mark.parametrize("name", REGIONS)
@pytest.mark.parametrize(
    ("family", "law"), [(stats.Normal, st.norm), (stats.Logistic, st.logistic)]
)
def test_region_ends(name, family, law):
    region, spans = REGIONS[name]
    x = family("x", theta, s)
    cell = sc.Problem([x], [theta]).where(region((x - eta) / w))
    got = by_quadrature(cell, {theta: ORIGINS + UNITS, s: UNITS, eta: ORIGINS, w: UNITS})
    np.testing.assert_allclose(got.probability, mass(law(1), *spans), rtol=1e-8)


def test_information_beyond_a_threshold_in_numbers():
    for frame in FRAMES:
        origin, unit = map(sp.Rational, frame)
        x = stats.Normal("x", theta, unit)
        cell = sc.Problem([x], [theta], {(theta,): x > origin + unit, (): sc.otherwise}).given(
            theta
        )
        got = by_quadrature(cell, {theta: origin})
        np.testing.assert_allclose(
            got.fim * float(unit) ** 2, [[st.truncnorm.var(1, np.inf)]], rtol=1e-8
        )


def test_two_variables():
    x, y = stats.Normal("x", theta, s), stats.Normal("y", eta, s)
    cell = sc.Problem([x, y], [theta, eta]).where(x > y)
    got = by_quadrature(cell, {theta: ORIGINS + UNITS, eta: ORIGINS, s: UNITS})
    np.testing.assert_allclose(got.probability, st.norm.cdf(0.5**0.5), rtol=1e-8)


def test_a_ratio_of_densities_that_both_underflow():
    x = stats.Cauchy("x", theta, s)
    cell = sc.Problem([x], [theta]).where(sp.exp(-(x**2)) > sp.exp(-(x**4) / 2500) / sp.cosh(x))
    (edge,) = roots(lambda y: y**4 / 2500 + np.log(np.cosh(y)) - y**2, (1, 100))
    got = by_quadrature(cell, {theta: 0, s: 10}).probability
    np.testing.assert_allclose(got, 2 * st.cauchy.sf(edge / 10), rtol=1e-8)


@pytest.mark.parametrize("shape", [1e4, 1e12])
def test_a_peak_that_no_linear_part_marks(shape):
    x = stats.Gamma("x", m, s)
    got = by_quadrature(sc.Problem([x], [s]).given(s), {m: shape, s: 1e-9})
    np.testing.assert_allclose(got.fim, [[shape * 1e18]], rtol=1e-8)


LINES = {  # each has the information 1/w**2 about log(m)
    "lognormal": sc.phi(sp.log(z / m) / w) / (w * z),
    "Weibull": (z / m) ** (1 / w) * sp.exp(-((z / m) ** (1 / w))) / (w * z),
    "gamma": z ** (w**-2 - 1) * sp.exp(-z / (m * w**2)) / ((m * w**2) ** w**-2 * sp.gamma(w**-2)),
}


@pytest.mark.parametrize("name", LINES)
def test_a_line_far_beyond_its_background(name):
    """The two do not overlap, so each keeps half of its own information about its scale."""
    density = (sp.exp(-z / s) / s + LINES[name]) / 2
    x = stats.ContinuousRV(z, density, HALF_LINE)
    unit = np.array([1e-12, 1, 1e12])
    values = {s: unit, m: 5000 * unit, w: 0.05}
    problem = sc.Problem([x], [s, m])
    got = problem.where(x > c).evaluate({**values, c: unit}).probability
    np.testing.assert_allclose(got, (1 + np.exp(-1)) / 2, rtol=1e-8)
    fim = problem.given(s, m).evaluate(values).fim
    np.testing.assert_allclose(fim[:, 0, 0] * values[s] ** 2, 0.5, rtol=1e-8)
    np.testing.assert_allclose(fim[:, 1, 1] * values[m] ** 2, 200, rtol=1e-8)


def test_a_line_on_its_background():
    line = 1000 * sc.phi(1000 * (sp.log(z) - 3)) / z
    x = stats.ContinuousRV(z, (sp.exp(-z / s) / s + line) / 2, HALF_LINE)
    got = sc.Problem([x], [s]).where(x > c).evaluate({s: [1, 30], c: 1}).probability
    np.testing.assert_allclose(got, (1 + np.exp([-1, -1 / 30])) / 2, rtol=1e-8)


def test_a_line_in_one_of_two_variables():
    """y is so narrow that x > y is x > eta, but for the background's own closed form."""
    x = stats.ContinuousRV(z, (sp.exp(-z / s) / s + LINES["lognormal"]) / 2, HALF_LINE)
    y = stats.Exponential("y", 1 / c)
    got = sc.Problem([x, y], [s, c]).where(x > y).evaluate({s: 1, c: 30, m: 20, w: 1e-4})
    line = integrate.quad(lambda v: st.norm.pdf(v) * -np.expm1(-np.exp(v / 1e4) / 1.5), -9, 9)[0]
    np.testing.assert_allclose(got.probability, (1 / 31 + line) / 2, rtol=1e-8)


def test_a_mixture_of_counts():
    k = sp.Symbol("k", integer=True, nonnegative=True)
    pmf = (s**k * sp.exp(-s) + m**k * sp.exp(-m)) / (2 * sp.factorial(k))
    x = stats.DiscreteRV(k, pmf, sp.S.Naturals0)
    problem, values = sc.Problem([x], [s, m]), {s: 2, m: [700, 5000]}
    got = problem.where(x > 2).evaluate(values).probability
    np.testing.assert_allclose(got, (1 + st.poisson.sf(2, 2)) / 2, rtol=1e-8)
    fim = problem.given(s, m).evaluate(values).fim
    np.testing.assert_allclose(fim[:, 1, 1], 0.5 / np.array(values[m]), rtol=1e-8)


@pytest.mark.parametrize("ratio", [3, 30, 1e3, 1e5])
def test_rice(ratio):
    """By `quad` on the scaled Bessel functions; for a strong signal, by their series in s/m."""
    density = z / s**2 * sp.exp(-(z**2 + m**2) / (2 * s**2)) * sp.besseli(0, z * m / s**2)
    cell = sc.Problem([stats.ContinuousRV(z, density, HALF_LINE)], [m, s]).given(m, s)

    def term(y):
        score = y * special.i1e(y * ratio) / special.i0e(y * ratio) - ratio
        return score**2 * y * np.exp(-((y - ratio) ** 2) / 2) * special.i0e(y * ratio)

    want = [[1 - 0.5 / ratio**2, 1 / ratio], [1 / ratio, 2 - 1 / ratio**2]]
    got = cell.evaluate({m: ratio * 1e-9, s: 1e-9}).fim * 1e-18
    if ratio < 100:
        want = integrate.quad(term, max(ratio - 12, 0), ratio + 12, epsrel=1e-11)[0]
        got = got[0, 0]
    np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-9)


def test_a_region_narrower_than_the_spacing_of_doubles():
    x = stats.Normal("x", theta, 1)
    cell, widths = sc.Problem([x], [theta]).where(abs(x - m) < c), np.array([1e-6, 1e-9, 1e-30])
    got = by_quadrature(cell, {theta: 1e9 + 1, m: 1e9, c: widths}).probability
    np.testing.assert_allclose(got, 2 * widths * st.norm.pdf(1), rtol=1e-8)

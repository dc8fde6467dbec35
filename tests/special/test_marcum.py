"""Marcum Q, against published values and against quadrature of the Rice density."""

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
from symcrb.special import MarcumQ, stable_tails

nu, a, b, lam = sp.symbols("nu a b lam")
Q = MarcumQ(nu, a, b)
FORMS = Program([Q, 1 - Q, sp.log(Q), sp.log(1 - Q)], [nu, a, b])


def log_spaced(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


def in_float64(program, *args):
    """The values of a program that needs no help from mpmath at these points."""
    values, errors = map(np.array, program.estimate(*map(np.float64, args)))
    assert np.all(errors <= 1e-10 * np.abs(values) + 1e-300)
    return values


def by_quadrature(order, centre, radius):
    """Q, 1 - Q and their logs, by integrating the density away from the bulk."""
    order, centre, radius = map(mpmath.mpf, (order, centre, radius))

    def log_density(r):
        z = centre * r
        if z < 1:
            bessel = mpmath.hyp0f1(order, z * z / 4) / mpmath.gamma(order)
        else:
            bessel = mpmath.besseli(order - 1, z, maxterms=10**6) / (z / 2) ** (order - 1)
        return mpmath.log(r * (r * r / 2) ** (order - 1) * bessel) - (r * r + centre * centre) / 2

    above = radius**2 > centre**2 + 2 * order
    top = log_density(radius)
    reach = 60 / (4 + abs(mpmath.diff(log_density, radius)))
    reach = reach if above else -min(reach, radius)
    # Inwards, the variable is one in which the density has no root at r = 0.
    power = 1 if above or -reach < radius else 4
    scaled = mpmath.quad(
        lambda t: (
            power
            * t ** (power - 1)
            * mpmath.exp(log_density(radius + reach - reach * t**power) - top)
        ),
        [0, 0.7, 1],
        method="gauss-legendre",
    )
    log_tail = top + mpmath.log(abs(reach) * scaled)
    logs = log_tail, mpmath.log1p(-mpmath.exp(log_tail))
    logs = logs if above else logs[::-1]
    return [float(value) for value in (*map(mpmath.exp, logs), *logs)]


radii = log_spaced(1e-4, 1e4)


@given(log_spaced(0.5, 500), st.just(0.0) | radii, radii, st.none() | st.floats(-30, 30))
@example(500.0, 1e4, 1e4, None)
@example(0.5, 1e4, 1e-4, None)
@example(500.0, 0.0, 1e4, None)
def test_four_forms_match_quadrature(order, centre, radius, offset):
    if offset is not None:
        radius = abs(math.sqrt(centre**2 + 2 * order) + offset) + 1e-4
    with mpmath.workdps(25):
        expected = by_quadrature(order, centre, radius)
    found = in_float64(FORMS, order, centre, radius)
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-300, equal_nan=False)


# From the Poisson mixture of incomplete gamma functions, summed in mpmath.
@pytest.mark.parametrize(
    ("form", "point", "expected"),
    [
        (1, (1, 20, 1), 1.868066657661497e-81),
        (1, (0.5, 20, 1.5), 1.032369868956329e-76),
        (2, (1, 1, 39), -724.721853301197),
        (2, (10, 22, 70), -1145.818161684313),
        (0, (1, 20, 1e-4), 1),
        (0, (7.7, 0.2, 0.6), 0.9999999999277173),
    ],
)
def test_points_that_other_libraries_get_wrong(form, point, expected):
    assert in_float64(FORMS, *point)[form] == pytest.approx(expected, rel=1e-12, abs=0)
    theirs = sc.kernel(FORMS.outputs[form].replace(MarcumQ, sp.marcumq), [nu, a, b])
    assert theirs(*point) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("table", ["nccs_ipp-nccs", "nccs_big_ipp-nccs_big"])
def test_boost_tables(table):
    path = Path(scipy.special.__file__).parent / "tests" / "data" / "boost.npz"
    freedom, noncentrality, level, below, above = np.load(path)[table].T
    found = in_float64(FORMS, freedom / 2, np.sqrt(noncentrality), np.sqrt(level))
    np.testing.assert_allclose(found[:2], [above, below], rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("point", [(3, 4), (40, 3), (1, 39), (10**6, 10**6 + 1), (10**40, 10**40)])
def test_evalf_to_any_precision(point):
    centre, radius = point
    found = MarcumQ(sp.S.Half, centre, radius).evalf(200)
    with mpmath.workdps(300):
        expected = mpmath.ncdf(centre - radius) + mpmath.ncdf(-mpmath.mpf(centre + radius))
        assert abs(mpmath.mpf(found) / expected - 1) < mpmath.mpf(10) ** -199


@pytest.mark.parametrize("function", [MarcumQ, sp.marcumq])
@pytest.mark.parametrize("order", [2.5, 7.7])
@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("point", [(0, 3), (0, 60), (4, 0.01), (2500, 3), (9, 70), (1e4, 101)])
def test_derivatives_of_the_logs_need_no_fallback(function, order, outside, point):
    q = function(order, sp.sqrt(lam), b)
    log = sp.log(q if outside else 1 - q)
    slopes = Program([stable_tails(log.diff(lam, k)) for k in (1, 2)], [lam, b])
    with mpmath.workdps(40):
        first, second, third = poisson_mixtures(mpmath.mpf(order), *point, outside)
        ratio = second / first
        expected = [(ratio - 1) / 2, (third / first - ratio**2) / 4]
    found = in_float64(slopes, *point)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-30)


def poisson_mixtures(order, noncentrality, radius, outside):
    """One side's probability for this order and the next two, from the defining series."""
    x, y = mpmath.mpf(noncentrality) / 2, mpmath.mpf(radius) ** 2 / 2
    count = int(x + mpmath.sqrt(x * y) * (y > 2 * x) + 15 * mpmath.sqrt(x)) + 100
    steps, weights = [mpmath.exp(-y) * y**order / mpmath.gamma(order + 1)], [mpmath.exp(-x)]
    for n in range(1, count):
        steps.append(steps[-1] * y / (order + n))
        weights.append(weights[-1] * x / n)
    if outside:
        tails = np.cumsum([mpmath.gammainc(order, y, regularized=True), *steps])
    else:
        last = mpmath.gammainc(order + count, 0, y, regularized=True)
        tails = np.cumsum([last, *steps[::-1]])[::-1]
    return [mpmath.fdot(weights[:-1], tails[k : k + count - 1]) for k in range(3)]


def test_derivatives_match_the_bessel_formulas():
    point = {nu: sp.Rational(1, 3), a: 2, b: 3}
    scale = b * (b / a) ** (nu - 1) * sp.exp(-(a**2 + b**2) / 2)
    for variable, bessel in ((a, sp.besseli(nu, a * b)), (b, -sp.besseli(nu - 1, a * b))):
        found, expected = (e.subs(point).evalf(30) for e in (Q.diff(variable), scale * bessel))
        assert abs(found / expected - 1) < 1e-28


def test_special_values():
    assert [MarcumQ(nu, a, 0), MarcumQ(nu, sp.oo, b), MarcumQ(nu, a, sp.oo)] == [1, 1, 0]
    assert MarcumQ(1, 0, b) == sp.exp(-(b**2) / 2)
    found = FORMS.stacked(np.float64(2), np.float64(3), np.array([0, np.inf, np.nan]))
    np.testing.assert_equal(found, [[1, 0, 0, -np.inf], [0, 1, -np.inf, 0], [np.nan] * 4])


def test_an_order_must_be_positive():
    with pytest.raises(sc.ModelError, match="positive"):
        MarcumQ(-1, a, b)
    assert np.isnan(sc.kernel(Q)(nu=-1, a=1, b=1))


def test_prints_and_pickles():
    assert sp.latex(Q**2) == r"Q_{\nu}^{2}\left(a, b\right)"
    assert pickle.loads(pickle.dumps(Q)) == Q

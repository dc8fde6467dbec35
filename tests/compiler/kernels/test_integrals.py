import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import special
from sympy import Integral, Sum, exp, oo

from symcrb import kernel
from symcrb.compiler.kernels import Program
from symcrb.errors import AccuracyError, LimitError
from symcrb.special import phi

x, t, u, v, w = sp.symbols("x t u v w", real=True)
j, k = sp.symbols("j k", integer=True)
ROOT_PI = np.pi**0.5


@pytest.mark.parametrize(
    ("total", "points", "closed_form"),
    [
        (
            Integral(exp(-((t - x) ** 2)), (t, 0, oo)),
            [0, -20, 100, 1e6],
            lambda a: ROOT_PI / 2 * special.erfc(-a),
        ),
        (
            Integral(exp(-(t**2)) + exp(-((t - x) ** 2)), (t, -oo, oo)),
            [1, 1e3],
            lambda a: 2 * ROOT_PI,
        ),
        (Integral(1 / (1 + (t - x) ** 2), (t, -oo, oo)), [0, 1e6], lambda a: np.pi),
        (Integral(1 / sp.sqrt(1 - t), (t, x, 1)), [0, -3], lambda a: 2 * np.sqrt(1 - a)),
        (Integral(1 / sp.sqrt(1 - t**2), (t, x, 1)), [0], np.arccos),
        (Integral(sp.sin(t), (t, x, sp.pi)), [0, 4], lambda a: 1 + np.cos(a)),
        (
            Integral(sp.Piecewise((1, abs(t - 50) < x / 3), (0, True)), (t, 0, oo)),
            [0.03, 3],
            lambda a: 2 * a / 3,
        ),
        (Integral(t * exp(-((t - x) ** 2)), (t, -oo, oo)), [0, 1], lambda a: a * ROOT_PI),
        (Integral(t**-x, (t, 1, oo)), [1.01, 2], lambda a: 1 / (a - 1)),
        (Integral(t**-x, (t, 1, oo)), [0.5, 1], lambda a: np.inf),
        (
            Integral(exp(sp.I * x * t - t**2), (t, -oo, oo)),
            [1],
            lambda a: ROOT_PI * np.exp(-a * a / 4),
        ),
        (sp.log(Integral(phi(t), (t, x, oo))), [1, 100], lambda a: special.log_ndtr(-a)),
        (
            Integral(t * phi(t), (t, x, oo)) / Integral(phi(t), (t, x, oo)),
            [1, 60],
            lambda a: (2 / np.pi) ** 0.5 / special.erfcx(a / 2**0.5),
        ),
        (
            Integral(phi(t) * phi(u - x), (t, u, oo), (u, -oo, oo)),
            [1],
            lambda a: special.ndtr(-a / 2**0.5),
        ),
        (
            Integral(phi(t) * Integral(phi(t), (t, -oo, t)), (t, -oo, x)),
            [0.5],
            lambda a: special.ndtr(a) ** 2 / 2,
        ),
        (
            Integral(exp(t + u + v), (t, 0, u), (u, 0, v), (v, 0, x)),
            [1],
            lambda a: np.expm1(a) ** 3 / 6,
        ),
        (
            Sum(x**k * exp(-x) / sp.factorial(k), (k, 3, oo)),
            [1e-3, 1, 900],
            lambda a: special.gammainc(3, a),
        ),
        (Sum(x**k / sp.factorial(k), (k, 0, oo)), [-30, 0, 1], np.exp),
        (Sum(k**-x, (k, 1, oo)), [1.5, 2], special.zeta),
        (Sum(-((-x) ** k) / k, (k, 1, oo)), [1], np.log1p),
        (Sum(x**k, (k, 0, 3)), [-2, 0], lambda a: 1 + a + a**2 + a**3),
        (Sum(k, (k, 1, x)), [-4, 0, 10, 1e9], lambda a: a * (a + 1) / 2),
        (Sum(j, (j, 1, k), (k, 1, x)), [40], lambda a: a * (a + 1) * (a + 2) / 6),
        (Sum(sp.floor(k / 500), (k, 0, x)), [1000], lambda a: 502),
    ],
    ids=lambda value: str(value) if isinstance(value, sp.Basic) else "",
)
def test_against_closed_forms(total, points, closed_form):
    found = kernel(total)(x=points)
    np.testing.assert_allclose(found, closed_form(np.array(points, dtype=float)), rtol=1e-10)
    assert found.dtype == float


@pytest.mark.parametrize(
    ("total", "truth"),
    [
        (Integral(exp(-((t - 100) ** 2)), (t, 0, oo)), lambda: mp.sqrt(mp.pi)),
        (Integral(sp.log(t) / sp.sqrt(t), (t, 0, 1)), lambda: -4),
        (Integral(exp(-t / 10**9), (t, 0, oo)), lambda: 10**9),
        (Integral(exp(t * 10**9), (t, -oo, 0)), lambda: mp.mpf(10) ** -9),
        (Integral(exp(-t) / sp.sqrt(t - 2), (t, 2, oo)), lambda: mp.sqrt(mp.pi) * mp.exp(-2)),
        (Integral(1 / sp.sqrt(2 - t**2), (t, 0, 1)), lambda: mp.pi / 4),
        (Integral(exp(-t), (t, 1000, oo)), lambda: mp.exp(-1000)),
        # A slow tail and a far bump, both too faint for float64 to notice.
        (
            Integral(exp(-t) + 1 / (1 + t**2) / 10**25, (t, 0, oo)),
            lambda: 1 + mp.pi / 2 / 10**25,
        ),
        (
            Integral(exp(-t) + t**400 * exp(-t) / sp.factorial(400) / 10**25, (t, 0, oo)),
            lambda: 1 + mp.mpf(10) ** -25,
        ),
        (Sum(1 / k**2, (k, 1, oo)), lambda: mp.pi**2 / 6),
        (Sum(100**k / sp.factorial(k), (k, 0, oo)), lambda: mp.exp(100)),
    ],
)
def test_precise(total, truth):
    found = kernel(total).precise(30)
    with mp.workdps(50):
        assert abs(found / truth() - 1) < 1e-30


def test_what_does_not_converge_is_refused():
    with pytest.raises(AccuracyError):
        kernel(Sum((-1) ** k, (k, 0, oo)))()
    with pytest.raises(LimitError):
        kernel(Integral(exp(t * u * v * w), *((s, 0, 1) for s in (t, u, v, w))))


@pytest.mark.parametrize(
    ("total", "at", "truth"),
    [
        (Integral(sp.log(t) / t**x, (t, 1, oo)), 1.0001, 1e8),
        (Integral(-sp.log(t) / t**x, (t, 0, 1)), 0.9999, 1e8),
        (Sum(sp.log(k) / k**x, (k, 1, oo)), 1.0001, float(-mp.zeta(1.0001, derivative=1))),
        (Integral(exp(-t / x), (t, 0, oo)), 1e100, 1e100),
    ],
)
def test_a_tail_that_converges_late_is_within_its_stated_error(total, at, truth):
    (value,), (error,) = Program([total], [x]).estimate(at)
    assert np.isfinite(value)
    assert abs(value - truth) <= error


def test_a_logarithm_on_a_power_law_tail():
    f = kernel(Integral(sp.log(t) / t**x, (t, 1, oo)))
    assert list(f(x=[0.9, 0.9999, 1])) == [np.inf] * 3
    with pytest.raises(AccuracyError):
        f(x=1.0001)


def test_a_differentiated_density_under_the_integral():
    y, rate = sp.symbols("y rate", positive=True)
    moment = sp.Integral(rate**3 * y**4 * sp.exp(-rate * y**2), (y, 0, sp.oo))
    assert kernel(moment.diff(rate))(rate=4) == pytest.approx(3 * np.sqrt(np.pi) / 32, rel=1e-10)

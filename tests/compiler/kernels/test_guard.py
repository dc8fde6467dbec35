import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats
from sympy import stats

from symcrb import kernel
from symcrb.compiler.kernels import Program
from symcrb.errors import AccuracyError
from symcrb.special import LogSumExp, NormalWindow, Phi, explicit

x, y = sp.symbols("x y", real=True)
NAN, INF = np.nan, np.inf
FORMULAS = [
    (sp.exp(x) - 1 - x) / x**2,
    (1 - sp.cos(x * y)) / y**2,
    sp.sqrt(x**2 + y) - x,
    sp.log(1 + x * y) - sp.tanh(x * y),
    sp.exp(-x) * x**y / sp.gamma(y + 1),
    sp.besseli(1, x) / sp.besseli(0, x) - sp.atan(y),
    sp.besselj(2, x / 3) * sp.besselk(sp.S.One / 3, y),
    sp.loggamma(x + y) - sp.loggamma(x) - y * sp.polygamma(0, x),
    sp.uppergamma(y / 100, x) / sp.lowergamma(3, x),
    sp.erfc(x / 50) / (sp.erf(x / 50 + 1) - sp.erf(x / 50)),
    sp.LambertW(x) / sp.sinh(y),
    sp.atan2(x - y, x / 7) + sp.Max(x / 3, y) - y,
    sp.re(sp.exp(sp.I * x) / (1 - sp.exp(sp.I * y)), evaluate=False),
]
sizes = st.floats(-9, 3).map(lambda power: 10.0**power)


def in_mpmath(expr, *point):
    """Plain mpmath, with far more digits than any of these formulas cancels."""
    with mp.workdps(250):
        return sp.lambdify([x, y], expr, "mpmath")(*map(mp.mpf, point))


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
@given(a=sizes, b=sizes)
def test_bounds_hold_and_settled_values_are_right(formula, a, b):
    program, truth = Program([formula], [x, y]), in_mpmath(formula, a, b)
    (value,), (error,) = program.estimate(a, b)
    assert not error < INF or abs(truth - float(value)) <= float(error) + 1e-200 * (
        truth != 0 == value
    )
    (settled,), _ = program.settle(a, b)
    assert settled == pytest.approx(float(truth), rel=1e-10, abs=3e-308)


@pytest.mark.parametrize(
    ("formula", "a", "b"),
    [
        (sp.log(sp.besseli(y, x)), 1e6, 2),
        (sp.log(sp.besselk(y, x)), 1e4, 2),
        (sp.log(sp.gamma(x)), 1e8, 0),
        (sp.log(sp.factorial(x)), 1e4, 0),
        (sp.log(sp.binomial(x, y)), 1e4, 4e3),
        (sp.log(sp.beta(x, y)), 2e3, 3e3),
        (sp.log(1 + sp.exp(x)), 900, 0),
        (sp.log(1 + sp.exp(x)), -90, 0),
        (sp.log(1 - sp.exp(x)), -1e-12, 0),
        (sp.log(sp.cosh(x)), 900, 0),
        (sp.log(sp.erfc(x)), 900, 0),
        (1 - sp.erf(x), 20, 0),
        (sp.exp(-x) / (1 + sp.exp(-x)) ** 2, -400, 0),
        (sp.exp(-x) * x**y / sp.factorial(y), 200, 200),
    ],
    ids=str,
)
def test_common_forms_stay_in_float64(formula, a, b):
    program, truth = Program([formula], [x, y]), float(in_mpmath(formula, a, b))
    (value,), (error,) = program.estimate(a, b)
    assert abs(value - truth) <= error <= 1e-10 * abs(truth)
    assert program.plain(a, b)[0] == pytest.approx(truth, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    ("formula", "points", "expected"),
    [
        (sp.Piecewise((1 / x, x < -1), (x, True)), [0, -2], [0, -0.5]),
        (sp.Piecewise((1, x > 0)), [1, -1], [1, NAN]),
        (sp.Abs(x).diff(x, 2), [1, -3], [0, 0]),
        (sp.Heaviside(x) + sp.sign(x), [-1, 0, 2], [-1, 0.5, 2]),
        (sp.sin(x) / x, [0], [NAN]),
        (sp.log(x), [-1, 0], [NAN, -INF]),
        (sp.exp(x), [1000, -1000, -INF], [INF, 0, 0]),
        (sp.exp(x) / (sp.exp(x) + x), [1000], [1]),
        (1 / sp.factorial(x), [-1, 3], [0, 1 / 6]),
        (sp.log(sp.gamma(x)), [-1.5], [np.log(4 * np.pi**0.5 / 3)]),
        (sp.floor(sp.log(x) / sp.log(10)), [1000, 999.9999999999999], [3, 2]),
        (sp.ceiling(x / 10), [30, 30.000000000000004], [3, 4]),
        (sp.Piecewise((1, x + sp.exp(-80) > 1), (0, True)), [1], [1]),
        (sp.cosh(x) ** 2 - sp.sinh(x) ** 2 - 1, [0.3, 50], [0, 0]),
        (sp.log(sp.sqrt(1 + sp.exp(-x)) - 1), [3000], [-3000 - np.log(2)]),
        (sp.log(LogSumExp(sp.exp(x), 1)), [1000], [1000]),
        (sp.Abs(sp.sqrt(sp.I * x) ** 2 + sp.sqrt(x), evaluate=False), [-4], [2]),
        (sp.exp(sp.I * x) + sp.exp(-sp.I * x), [0, 1], [2, 2 * np.cos(1)]),
        (sp.hyper([1, 1], [2], x), [0.5], [2 * np.log(2)]),
        (
            (sp.erf(2 * sp.sqrt(x)) - sp.erf(sp.sqrt(x))) / sp.sqrt(x),
            [-1],
            [float(mp.erfi(2) - mp.erfi(1))],
        ),
        (sp.zeta(x), [2], [np.pi**2 / 6]),
        (sp.besselj(x, 2).diff(x), [0], [np.pi / 2 * float(mp.bessely(0, 2))]),
    ],
    ids=str,
)
def test_edges(formula, points, expected):
    found = kernel(formula)(x=points)
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-10, strict=True)


def test_the_textbook_truncated_variance_is_rescued():
    window = NormalWindow(2, x, 1, -1, 1)
    means = np.array([0, 9, -50, 1e4])
    np.testing.assert_allclose(
        kernel(explicit(window))(x=means), kernel(window)(x=means), rtol=1e-10
    )


def test_a_rounded_argument_counts_against_a_primitive():
    f = kernel(NormalWindow(2, 0, 1, x, x + y))
    assert f(x=1, y=1e-13) == pytest.approx(1e-26 / 12, rel=1e-10, abs=0)


def test_a_difference_hidden_by_saturation_is_refused_and_not_called_zero():
    f = kernel(sp.log(sp.tanh(x + 1) - sp.tanh(x)))
    assert f(x=500) == pytest.approx(np.log(2 - 2 / np.e**2) - 1000)
    with pytest.raises(AccuracyError, match=r"x = 100000\.0"):
        f(x=[1, 1e5])


def test_an_off_diagonal_zero_is_judged_against_the_diagonal():
    program = Program([Phi(x), sp.cosh(x) ** 2 - sp.sinh(x) ** 2 - 1, x], [x])
    for options in ({"diagonals": {1: (0, 2)}}, {"atol": 1e-12}):
        assert 1e-16 < program.settle(0.3, **options)[1][1] < 1e-14  # a float64 error
    assert program.settle(0.3)[1][1] < 1e-300


def test_a_long_fallback_shows_progress(monkeypatch, capsys):
    f = kernel(sp.sqrt(1 + x) - 1)
    f(x=[1e-20] * 3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("symcrb.compiler.kernels.program._SECONDS_BEFORE_PROGRESS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    f(x=[1e-20] * 3)
    assert "1/3" in capsys.readouterr().err


def test_matrix_expressions():
    A = sp.ImmutableMatrix([[x, 1, 0], [2, y, 1], [0, 3, 1]])
    parts = [sp.Inverse(A)[0, 1], sp.Determinant(A), sp.Trace(sp.MatMul(sp.Inverse(A), A.T))]
    for b in (1.0, 5 + 2**-40):  # singular at 5
        exact = A.subs({x: 1, y: sp.Rational(b)})
        expected = [exact.inv()[0, 1], exact.det(), (exact.inv() * exact.T).trace()]
        found = kernel(sp.Matrix(parts))(x=1, y=b).ravel()
        np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-10)
    assert np.isnan(kernel(sp.Inverse(A))(x=1, y=5)).all()
    assert kernel(sp.Determinant(A))(x=1, y=5) == 0


@pytest.mark.parametrize(
    ("ours", "scipys"),
    [
        (stats.StudentT("v", y), scipy_stats.t(400)),
        (stats.Gamma("v", y, sp.S.One / 400), scipy_stats.gamma(400, scale=1 / 400)),
        (stats.Beta("v", y, 30), scipy_stats.beta(400, 30)),
        (stats.VonMises("v", 1, 2 * y), scipy_stats.vonmises(800, 1)),
        (stats.FDistribution("v", y, 500), scipy_stats.f(400, 500)),
        (stats.Nakagami("v", y, 1), scipy_stats.nakagami(400)),
    ],
)
def test_densities_with_large_shapes(ours, scipys):
    density = kernel(stats.density(ours)(x))
    assert density(x=0.95, y=400) == pytest.approx(scipys.pdf(0.95), rel=1e-10)

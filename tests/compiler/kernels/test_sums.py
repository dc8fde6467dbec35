import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symcrb as sc
from symcrb.compiler.kernels import Program, boxed, doubled
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.summation import Summation
from symcrb.special import InverseForm

k, j, N, M = sp.symbols("k j N M", integer=True)
a, b, z = sp.symbols("a b z")
t, X, c = sp.IndexedBase("t"), sp.IndexedBase("X"), sp.IndexedBase("c")
RNG = np.random.default_rng(0)
TIMES, ROWS = RNG.uniform(0.1, 2, 300), RNG.standard_normal((300, 3))


def total(term):
    return sp.Sum(term, (k, 0, N - 1))


def close(actual, expected, rtol=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=rtol)


@pytest.fixture
def no_mpmath_terms(monkeypatch):
    monkeypatch.setattr(Summation, "_terms", lambda *_: pytest.fail("a term went to mpmath"))


@pytest.mark.parametrize(
    ("term", "in_numpy"),
    [
        (t[k], lambda a, t, k: t),
        (a, lambda a, t, k: a + 0 * t),
        (a * k**2 * sp.exp(-a * t[k]) / 3, lambda a, t, k: a * k**2 * np.exp(-a * t) / 3),
        (sc.Phi(a * t[k]) + t[0], lambda a, t, k: stats.norm.cdf(a * t) + t[0]),
        (sp.exp(sp.I * a * t[k]) * t[k], lambda a, t, k: np.exp(1j * a * t) * t),
        (
            sp.Piecewise((t[k] - t[k - 1], k > 0), (a, True)),
            lambda a, t, k: np.diff(t, prepend=t[0] - a),
        ),
        ((t[k] - a * total(t[k]) / N) ** 2, lambda a, t, k: (t - a * t.mean()) ** 2),
        (
            sp.Sum(sp.Abs(t[k] - a * t[j]), (j, 0, N - 1)),
            lambda a, t, k: abs(t[:, None] - a * t).sum(1),
        ),
        (sp.Sum(a * t[j], (j, 0, k)), lambda a, t, k: a * t.cumsum()),
        (
            sp.Integral(sp.exp(-a * z**2), (z, 0, t[k])),
            lambda a, t, k: np.sqrt(np.pi / a) / 2 * special.erf(np.sqrt(a) * t),
        ),
        (
            sp.Integral(sp.exp(-((z - t[k]) ** 2) * a) * z, (z, -sp.oo, sp.oo)),
            lambda a, t, k: np.sqrt(np.pi / a) * t,
        ),
        (t[sp.Mod(k, 7)] * sp.floor(k / 7) * a, lambda a, t, k: t[k % 7] * (k // 7) * a),
    ],
)
def test_sums_over_an_array(term, in_numpy, no_mpmath_terms):
    f = sc.kernel(total(term), args=[a, t, N])
    times, slopes = TIMES[:60], [0.3, 1.7]
    expected = [in_numpy(slope, times, np.arange(60)).sum() for slope in slopes]
    values = {"t": times, "N": 60} if term.has(t) else {"t": 0, "N": 60}
    close(f(a=slopes, **values), expected)
    close(f(a=slopes[0], **values), expected[0])


def test_batches_of_arrays_and_of_values_broadcast():
    times, slopes = RNG.uniform(size=(4, 1, 9000)), np.array([1.0, 2, 3])
    f = sc.kernel(total(sp.exp(-a * t[k])))
    for n in (5, 9000):
        close(f(a=slopes, t=times[..., :n]), np.exp(-slopes[:, None] * times[..., :n]).sum(-1))


def test_a_regression_with_a_symbolic_number_of_columns():
    mean = sp.Sum(X[k, j] * c[j], (j, 0, M - 1))
    f = sc.kernel(sp.Matrix(2, 2, lambda r, s: total(sp.exp(mean) * X[k, r] * X[k, s])))
    weights = np.exp(ROWS @ [0.1, -0.2, 0.3])
    close(f(X=ROWS, c=[0.1, -0.2, 0.3]), ((ROWS.T * weights) @ ROWS)[:2, :2])


def test_the_index_as_an_argument():
    program = Program([z * t[k] + X[k, 2]], [z, k, t.label, sp.Symbol("X")])
    draws = RNG.standard_normal((5, 300))
    for run in (program.plain, lambda *args: program.settle(*args)[0]):
        close(run(draws, np.arange(300), boxed(TIMES, 1), ROWS)[0], draws * TIMES + ROWS[:, 2])


def test_an_array_inside_an_integral():
    f = sc.kernel(sp.Integral(total(sp.exp(-t[k] * z)), (z, 0, sp.oo)))
    close(f(t=TIMES[:40]), (1 / TIMES[:40]).sum())


def test_complex_arrays_and_constants():
    h, alpha = sp.IndexedBase("h", complex=True), sp.Symbol("alpha", complex=True)
    taps = ROWS[:, 0] + 1j * ROWS[:, 1]
    f = sc.kernel(total(alpha * sp.conjugate(h[k]) * t[k]))
    close(f(alpha=2 - 1j, h=taps, t=TIMES), (2 - 1j) * np.vdot(taps, TIMES))
    close(complex(f.precise(40, alpha=2 - 1j, h=taps, t=TIMES)), (2 - 1j) * np.vdot(taps, TIMES))
    close(sc.kernel(sp.Integral(sp.exp(-alpha * z), (z, 0, sp.oo)))(alpha=2 - 1j), 1 / (2 - 1j))


@pytest.mark.parametrize("n", [1, 2, 77, 200_001])
def test_a_sum_that_oscillates_down_to_nothing(n, no_mpmath_terms):
    with mp.workdps(40):
        expected = mp.sin(n * mp.mpf(0.7) / 2) / mp.sin(mp.mpf(0.7) / 2)
        expected *= mp.expj(mp.mpf(0.7) * (n - 1) / 2 + 0.25)
    close(sc.kernel(total(sp.cos(a * k + b)))(a=0.7, b=0.25, N=n), float(expected.real))
    close(sc.kernel(total(sp.exp(sp.I * (a * k + b))))(a=0.7, b=0.25, N=n), complex(expected))


def test_a_large_phase_keeps_its_digits_in_float64():
    times = 1e-3 + np.arange(500) * 1e-9
    program = Program([total(sp.sin(2 * sp.pi * a * t[k] + b) ** 2)], [a, b, t.label, N])
    (value,), (error,) = program.estimate(2.437e9, 0.3, times, 500)
    with mp.workdps(40):
        expected = mp.fsum(mp.sin(2 * mp.pi * 2.437e9 * x + 0.3) ** 2 for x in times.tolist())
    assert abs(value - expected) <= error < 1e-13 * value


def test_cancelling_entries_are_added_exactly(no_mpmath_terms):
    times = np.linspace(-1, 1, 100_001)
    assert sc.kernel(total(t[k]))(t=times) == pytest.approx(math.fsum(times), rel=1e-10, abs=0)
    assert sc.kernel(total(t[k]))(t=np.r_[times, -times]) == 0


def test_a_line_fitted_far_from_the_origin(no_mpmath_terms):
    times = 1.7e9 + RNG.uniform(size=5000)
    J = sp.Matrix(2, 2, lambda r, s: total(t[k] ** (r + s)))
    exact = list(map(Fraction, times))
    expected = 1 / (sum(x * x for x in exact) - sum(exact) ** 2 / 5000)
    close(sc.kernel(InverseForm(J, [0, 1], [0, 1]))(t=times), float(expected))


def test_what_only_mpmath_can_settle():
    assert sc.kernel(total(sp.sin(2 * sp.pi * k / N)))(N=50) == 0
    close(sc.kernel(sp.log(total(sp.exp(-t[k]))))(t=[2000] * 50), math.log(50) - 2000)
    close(sc.kernel(sp.log(total(1 + sp.exp(-t[k])) - N))(t=[1500] * 50), math.log(50) - 1500)
    assert np.isnan(sc.kernel(total(sp.log(t[k])))(t=np.r_[np.ones(10**5), -1]))
    assert sc.kernel(total(1 / t[k]))(t=np.arange(100)) == np.inf


def test_limits_that_vary_run_backwards_or_are_vast():
    n = np.array([-5, 0, 1, 300, 301, 1e12])
    close(sc.kernel(total(k * a))(a=2, N=n), n * (n - 1))
    close(sc.kernel(sp.Sum(a**k, (k, 0, z)))(a=0.5, z=[3, np.inf]), [1.875, 2])


def test_the_log_of_a_sum_that_underflows(no_mpmath_terms):
    rates = np.linspace(1, 2, 50)
    found = sc.kernel(sp.log(sp.Sum(sp.exp(-a * k), (k, 1000, N))))(a=rates, N=5000)
    close(found, -1000 * rates - np.log1p(-np.exp(-rates)))


def test_refusals_name_their_cause():
    with pytest.raises(sc.ModelError, match=r"t has shape \(300,\), and so no entry \[-1\]"):
        sc.kernel(total(t[k] * t[k - 1]))(t=TIMES)
    with pytest.raises(sc.ModelError, match="finite Sum"):
        sc.kernel(sp.Sum(t[k], (k, 0, sp.oo)))
    with pytest.raises(sc.ModelError, match="cannot find the peaks"):
        sc.kernel(sp.Integral(total(sc.phi(z - t[k])) ** 2, (z, -sp.oo, sp.oo)))
    with pytest.raises(sc.ModelError, match="only a Sum"):
        sc.kernel(sp.Product(t[k], (k, 0, N - 1)))
    with pytest.raises(sc.LimitError, match="terms"):
        sc.kernel(total(sp.Sum(sp.Abs(t[k] - t[j]), (j, 0, N - 1))))(t=np.ones(10**6))


@pytest.mark.parametrize(
    ("function", "in_mpmath"),
    [
        (doubled.exp, mp.exp),
        (doubled.sin, mp.sin),
        (doubled.cos, mp.cos),
        (doubled.log, mp.log),
        (doubled.sqrt, mp.sqrt),
        (doubled.log1p, mp.log1p),
        (lambda x: doubled.divide(doubled.ONE, x), lambda x: 1 / x),
        (lambda x: doubled.power(x, doubled.sin(x)), lambda x: x ** mp.sin(x)),
        (
            lambda x: doubled.magnitude(doubled.multiply(doubled.cis(x), doubled.cis(x))),
            lambda x: 1,
        ),
    ],
)
def test_pairs_of_doubles_keep_within_their_bounds(function, in_mpmath):
    numbers = 10 ** np.random.default_rng(1).uniform(-8, 2.7, 100)
    results = function(doubled.divide(Doubled(numbers), Doubled(np.float64(3))))
    with mp.workdps(60):
        for i, number in enumerate(numbers):
            value, error = results.at(i).ball()
            assert abs(value - in_mpmath(mp.mpf(number) / 3)) <= error <= 1e-26 * max(abs(value), 1)


def test_a_few_hard_members_do_not_take_the_rest_to_mpmath():
    step = sp.Piecewise((1, k / N < sp.Rational(1, 5)), (0, True))
    assert sc.kernel(total(step))(N=10**5) == 20_000
    chance, times = 1 / (1 + sp.exp(-t[k])), np.r_[RNG.standard_normal(10**5), 200, 400]
    information = total(sp.exp(-2 * t[k]) * chance**3 / (1 - chance))
    close(sc.kernel(information, [t])(times), stats.logistic.pdf(times).sum())


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_errors_of_a_fims_sums_are_within_their_bounds(unit):
    mean = sp.exp(-b * t[k]) * sp.cos(a * t[k]) + sp.log(1 + z * t[k])
    slopes = [mean.diff(x) for x in (a, b, z)]
    terms = [u * v / (2 + mean) for u in slopes for v in slopes]
    point, times = [311 / unit, 0.4 / unit, 0.3 / unit], unit * TIMES
    values, errors = Program(list(map(total, terms)), [a, b, z, t.label, N]).estimate(
        *point, times, 300
    )
    member = sp.lambdify([a, b, z, k], [x.subs(t[k], k) for x in terms], "mpmath", cse=True)
    with mp.workdps(40):
        rows = [member(*map(mp.mpf, (*point, time))) for time in times]
        for value, error, column in zip(values, errors, zip(*rows, strict=True), strict=True):
            assert abs(value - mp.fsum(column)) <= error < 1e-11 * mp.fsum(column, absolute=True)

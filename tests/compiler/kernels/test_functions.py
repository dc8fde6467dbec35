"""Each function's stated error holds, for SciPy's form and for its stand-in in generated code."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symcrb as sc
from symcrb.compiler.codegen.tidy import tidy
from symcrb.compiler.kernels import Program, functions
from symcrb.compiler.kernels.approx import Approx
from symcrb.special import trace
from symcrb.special.vectorize import vectorize

COUNT = 100
RNG = np.random.default_rng(0)


def powers(least, most):
    return 10 ** RNG.uniform(least, most, COUNT)


def signed(least, most):
    return powers(least, most) * RNG.choice([-1, 1], COUNT)


def both(*parts):
    return np.concatenate(parts)


def log_i(order, x):
    """By its series of positive terms, which mpmath would give up on."""
    series = mp.hyp0f1(order + 1, x * x / 4, maxterms=10**6)
    return order * mp.log(x / 2) - mp.loggamma(order + 1) + mp.log(series)


def log_k(order, x):
    """By the trapezoid rule, about the peak of exp(order t - x cosh t)."""
    peak, step = mp.asinh(order / x), min(0.1, 0.3 / (order**2 + x**2) ** 0.25)
    top, total = order * peak - x * mp.cosh(peak), -1
    for side in step, -step:
        k = 0
        while (log := order * (t := peak + k * mp.mpf(side)) - x * mp.cosh(t) - top) > -60:
            total, k = total + mp.exp(log), k + 1
    return top + mp.log(total * step / 2)


def erfcinv(y):
    if y > 1:
        return -erfcinv(2 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)))


ORDERS, PLACES = both(powers(-2, 4), powers(1.5, 2.3)), both(powers(-6, 4), powers(-3, 2.3))
WHOLE = np.rint(powers(0, 2.2))
CASES = {
    sp.sinh: (mp.sinh, signed(-9, 2.8)),
    sp.cosh: (mp.cosh, signed(-9, 2.8)),
    sp.tanh: (mp.tanh, signed(-9, 2)),
    sp.asin: (mp.asin, both(signed(-9, 0), 1 - powers(-15, 0))),
    sp.acos: (mp.acos, both(signed(-9, 0), 1 - powers(-15, 0))),
    sp.asinh: (mp.asinh, signed(-12, 12)),
    sp.acosh: (mp.acosh, 1 + powers(-15, 12)),
    sp.atanh: (mp.atanh, both(signed(-9, 0), 1 - powers(-15, 0))),
    sp.atan2: (mp.atan2, signed(-5, 5), signed(-5, 5)),
    sp.erf: (mp.erf, signed(-3, 1)),
    sp.erfc: (mp.erfc, both(signed(-3, 1.43), RNG.uniform(25, 27, COUNT))),
    sp.erfinv: (mp.erfinv, both(signed(-9, 0), 1 - powers(-15, 0))),
    sp.erfcinv: (erfcinv, both(powers(-299, 0), 1 + signed(-15, 0), 2 - powers(-15, 0))),
    sp.gamma: (mp.gamma, both(signed(-3, 2.22), signed(-12, -1) - WHOLE)),
    sp.loggamma: (mp.loggamma, both(powers(-9, 9), RNG.uniform(0.5, 13, COUNT))),
    sp.binomial: (
        mp.binomial,
        both(WHOLE, powers(2.3, 9)),
        both(WHOLE * powers(-2, 0), WHOLE % 20),
    ),
    sp.polygamma: (lambda n, x: mp.psi(int(n), x), WHOLE % 5, powers(-2, 4)),
    sp.zeta: (mp.zeta, 1 + powers(-3, 1), powers(-2, 1.5)),
    sp.besseli: (lambda n, x: mp.exp(log_i(n, x)), powers(-1, 3), powers(0, 2.8)),
    functions.log_scaled_besseli: (lambda n, x: log_i(n, x) - x, ORDERS, PLACES),
    functions.log_scaled_besselk: (lambda n, x: log_k(n, x) + x, ORDERS + 1, PLACES),
    sp.expint: (mp.expint, 1 + WHOLE % 8, powers(-4, 2.7)),
    sp.Ei: (mp.ei, signed(-4, 2.8)),
    sp.erfi: (mp.erfi, signed(-4, 1.4)),
    sp.Si: (mp.si, signed(-4, 4)),
}
ONLY_IN_KERNELS = (functions.log_scaled_besselk, sp.expint, sp.Ei, sp.erfi, sp.Si)


@pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)
def test_the_stated_error_holds(kind):
    (in_mpmath, *columns), function = CASES[kind], functions.FUNCTIONS[kind]
    with np.errstate(all="ignore"):
        found = function.guarded(*map(Approx, columns))
    with mp.workdps(40):
        truth = np.array([float(in_mpmath(*map(mp.mpf, row))) for row in np.transpose(columns)])
    allowed = found.error() + np.spacing(abs(truth)) / 2
    assert (abs(found.value - truth) <= allowed).all()
    assert np.mean(allowed <= 1e-10 * abs(truth) + 1e-300) > 0.95
    if kind not in ONLY_IN_KERNELS:  # generated code allows four times the bound
        params = [trace.Value() for _ in columns]
        printed = vectorize(tidy(trace.record(params, lambda: function.plain(*params))[0]))
        with np.errstate(all="ignore"):
            assert (abs(printed(*columns)[0] - truth) <= 4 * allowed).all()


@pytest.mark.parametrize(("freedom", "noncentrality"), [(6700, 5), (6700, 3000), (300, 1e-3)])
def test_a_noncentral_chi_square_density_stays_in_float64(freedom, noncentrality):
    x, k, lam = args = sp.symbols("x k lam", positive=True)
    density = sp.exp(-(x + lam) / 2) * (x / lam) ** (k / 4 - sp.S.Half) / 2
    density *= sp.besseli(k / 2 - 1, sp.sqrt(lam * x))
    law = stats.ncx2(freedom, noncentrality)
    places = law.mean() + law.std() * np.linspace(-5, 5, 11)
    (value,), (error,) = Program([density], args).estimate(places, freedom, noncentrality)
    assert (error < 1e-10 * value).all()
    np.testing.assert_allclose(value, law.pdf(places), rtol=1e-10)


def test_the_threshold_for_any_false_alarm_rate():
    p, rates = sp.Symbol("p", nonnegative=True), [0, 1e-320, 1e-12, 0.5, 0.9, 1]
    threshold = sc.kernel(sp.sqrt(2) * sp.erfcinv(2 * p), [p])
    np.testing.assert_allclose(threshold(rates), stats.norm.isf(rates), rtol=1e-10)
    assert float(threshold.precise(30, 1e-100)) == pytest.approx(stats.norm.isf(1e-100), rel=1e-14)


def test_poles_and_exact_zeros():
    x = sp.Symbol("x", real=True)
    f = sc.kernel(sp.Matrix([sp.gamma(x), 1 / sp.gamma(x), sp.binomial(3, x), sp.loggamma(x + 3)]))
    np.testing.assert_array_equal(f(x=[-1, -2])[..., 0], [[np.inf, 0, 0, 0]] * 2)

"""Poisson, binomial and negative binomial windows, against sums of their pmfs."""

import math
import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as st

import symcrb as sc
from symcrb.special import BinomialWindow, NegativeBinomialWindow, PoissonWindow

n, p, lo, hi = sp.symbols("n p lo hi")
sizes = st.floats(math.log(0.1), math.log(1e5)).map(math.exp)
chances = st.floats(-9, 2).map(lambda t: 1 / (1 + math.exp(-t)))
deviations = st.floats(-3, 3).map(lambda t: math.sinh(2 * t) / 4)


def described(window, params):
    """The log pmf, pmf(u + 1) / pmf(u), mean and last value."""
    size, chance, log = mpmath.mpf(params[0]), mpmath.mpf(params[-1]), mpmath.log
    if window is PoissonWindow:
        return (
            lambda u: u * log(size) - size - mpmath.loggamma(u + 1),
            *(lambda u: size / (u + 1), size, math.inf),
        )
    if window is BinomialWindow:
        return (
            lambda u: log(mpmath.binomial(size, u) * chance**u * (1 - chance) ** (size - u)),
            *(lambda u: (size - u) / (u + 1) * chance / (1 - chance), size * chance, params[0]),
        )
    return (
        lambda u: log(mpmath.binomial(u + size - 1, u) * chance**u * (1 - chance) ** size),
        *(lambda u: (size + u) / (u + 1) * chance, size * chance / (1 - chance), math.inf),
    )


def by_summing(window, params, first, last):
    """Orders 0 to 4, from the terms that matter on either side of the largest."""
    log_pmf, ratio, mean, end = described(window, params)
    first, last = max(first, 0), min(last, end)
    start = int(min(max(mean, first), last))
    terms = {0: mpmath.mpf(1)}
    for step in (1, -1):
        j = 0
        while first <= start + j + step <= last and (abs(j) < 5 or terms[j] > 1e-30):
            terms[j + step] = terms[j] * (
                ratio(start + j) if step > 0 else 1 / ratio(start + j - 1)
            )
            j += step
    mass = mpmath.fsum(terms.values())
    centre = mpmath.fdot(terms.items()) / mass
    m2, m3, m4 = (mpmath.fdot((j**k, term) for j, term in terms.items()) / mass for k in (2, 3, 4))
    variance = m2 - centre**2
    skew = m3 - 3 * centre * m2 + 2 * centre**3
    fourth = m4 - 4 * centre * m3 + 6 * centre**2 * m2 - 3 * centre**4
    log_mass = log_pmf(start) + mpmath.log(mass)
    return log_mass, start + centre - mean, variance, skew, fourth - 3 * variance**2


def assert_outer_tail(window, params, z):
    law = window.law(*params)
    cut = min(max(round(law.mean + z * (1 + math.sqrt(law.variance))), 0), window.last(*params))
    limits = (cut, math.inf) if cut > law.mean else (0, min(cut, window.last(*params) - 1))
    results = window.algorithm(*params, *limits)
    with mpmath.workdps(40):
        expected = by_summing(window, params, *limits)
    for name, truth in zip(("log_mass", "shift", "variance"), expected, strict=False):
        assert abs(results[name].value - truth) <= results[name].error() + 1e-25
        assert results[name].error() <= 1e-10 * abs(truth)


@given(sizes, deviations)
@example(1e6, 0.0)
@example(1e-8, 1.0)
def test_poisson_tails(rate, z):
    assert_outer_tail(PoissonWindow, [rate], z)


@given(sizes, chances, deviations)
@example(1e6, 0.3, 0.01)
def test_binomial_tails(size, chance, z):
    assert_outer_tail(BinomialWindow, [math.ceil(size), chance], z)


@given(sizes, chances, deviations)
@example(1e6, 0.2, -3.0)
def test_negative_binomial_tails(size, chance, z):
    assert_outer_tail(NegativeBinomialWindow, [size, chance], z)


LAWS = [
    (PoissonWindow, [6.5]),
    (BinomialWindow, [20, 0.375]),
    (NegativeBinomialWindow, [2.5, 0.75]),
]


@pytest.mark.parametrize(("window", "params"), LAWS)
def test_all_kinds_of_range(window, params):
    orders = sc.kernel(sp.Matrix([window(k, *params, lo, hi) for k in range(5)]), [lo, hi])
    for limits in [(1, math.inf), (-3, 12), (2, 4), (3, 15), (14, 17), (18, 40), (9, 9), (-2, 0)]:
        with mpmath.workdps(40):
            expected = np.array(by_summing(window, params, *limits), float)
        np.testing.assert_allclose(orders(*limits).ravel(), expected, rtol=1e-10, atol=0)
    np.testing.assert_equal(orders(5, 4).ravel(), [-np.inf] + [np.nan] * 4)
    assert np.isnan(orders(1.5, 4)).all()


@pytest.mark.parametrize(("window", "params"), LAWS)
@pytest.mark.parametrize("order", range(4))
def test_explicit_form_and_derivative(window, params, order):
    *fixed, free = map(sp.Rational, params)
    general, step = window(order, *fixed, p, lo, hi), sp.Rational(1, 10**10)
    written = sc.explicit(general)
    assert not written.has(window)
    for limits in ({lo: 2, hi: 9}, {lo: -1, hi: 4}, {lo: 3, hi: 25}):
        here, ahead, behind = (
            general.subs(limits).subs(p, free + h).evalf(35) for h in (0, step, -step)
        )
        assert abs(written.subs(limits).subs(p, free).evalf(25) / here - 1) < 1e-22
        slope = general.diff(p).subs(limits).subs(p, free).evalf(20)
        assert abs((ahead - behind) / (2 * step) / slope - 1) < 1e-15


def test_windows_that_evaluate_themselves():
    k = sp.Symbol("k", integer=True, nonnegative=True)
    assert [PoissonWindow(order, p, 0, 0) for order in range(3)] == [-p, -p, 0]
    assert [PoissonWindow(order, p, -1, sp.oo) for order in range(4)] == [0, 0, p, p]
    assert sp.expand(BinomialWindow(2, n, p, 0, n)) == n * p - n * p**2
    assert BinomialWindow(0, n, p, n, n) == n * sp.log(p)
    assert [NegativeBinomialWindow(order, 1, p, k, sp.oo) for order in (0, 1)] == [k * sp.log(p), k]
    assert (BinomialWindow(0, 5, p, 6, 9), PoissonWindow(1, p, 3, 2)) == (-sp.oo, sp.nan)


def test_a_cumulant_that_happens_to_be_zero():
    assert PoissonWindow(3, 2, 1, 2).evalf() == 0  # 1 and 2 are equally likely


def test_a_certain_outcome():
    found = sc.kernel(BinomialWindow(0, 5, p, 1, 5))(p=[0, 1, 2])
    np.testing.assert_equal(found, [-np.inf, 0, np.nan])


def test_prints_and_pickles():
    window = PoissonWindow(0, p, lo, hi)
    assert sp.latex(window).startswith(r"\log P\left[\mathrm{Poisson}")
    assert pickle.loads(pickle.dumps(window)) == window

"""Results depend neither on other threads nor on the user's mpmath precision."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from threading import Barrier

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy.stats import Normal

import symcrb as sc

s, c = sp.symbols("s c", positive=True)
theta = sp.Symbol("theta", real=True)


@pytest.fixture(autouse=True)
def restless_threads():
    interval, precision = sys.getswitchinterval(), mpmath.mp.prec
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    left, mpmath.mp.prec = mpmath.mp.prec, precision
    assert left == precision


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result(timeout=120) for future in [pool.submit(job) for job in jobs]]


def test_kernels_that_need_mpmath_beside_sympy_and_each_other():
    """The expected values are rearranged by hand, so that nothing cancels."""
    root, remainder = sc.kernel(sp.sqrt(s**2 + 1) - s), sc.kernel((sp.exp(s) - 1 - s) / s**2)
    large, small = np.geomspace(1e8, 1e30, 150), np.geomspace(1e-30, 1e-8, 150)
    a, b, digits, _ = together(
        lambda: root(s=large),
        lambda: remainder(s=small),
        lambda: [root.precise(60, s=Fraction(12, 5)) for _ in range(150)],
        lambda: [sp.gamma(sp.Rational(k, 7)).evalf(3) for k in range(1, 300)],
    )
    np.testing.assert_allclose(a, 1 / (np.hypot(large, 1) + large), rtol=1e-10)
    np.testing.assert_allclose(b, 1 / 2 + small / 6, rtol=1e-10)
    with mpmath.workdps(80):
        assert max(abs(5 * value - 1) for value in digits) < 1e-60


def test_deriving_evaluating_and_verifying_at_once():
    x = Normal("x", theta, s)
    shared, point = sc.Problem([x], [theta]).where(x > c), {theta: 0.5, s: 2, c: 1}

    def own():
        return sc.Problem([x], [theta]).where(x < c).evaluate(point).probability

    with ThreadPoolExecutor(2) as workers:
        formula, quadrature, sampled, below, verdict = together(
            lambda: shared.evaluate(point).probability,
            lambda: shared.evaluate(point, method="quadrature").probability,
            lambda: shared.evaluate(point, method="sampling", executor=workers).probability,
            own,
            lambda: sc.verify(sp.Eq(sp.sqrt(s**2 + 1) - s, 1 / (2 * s))).status,
        )
    np.testing.assert_allclose([formula, quadrature, 1 - below], norm.sf(0.25), rtol=1e-9)
    assert sampled == shared.evaluate(point, method="sampling").probability
    assert verdict == "refuted"


@pytest.mark.parametrize("bits", [5, 64, 3000])
def test_the_users_precision_is_kept_and_changes_nothing(bits):
    f = sc.kernel(sp.Matrix([sp.sqrt(s**2 + 1) - s, sp.hyper([1], [2], 1 / s), sp.I * sp.pi / 3]))
    before, mpmath.mp.prec = mpmath.mp.prec, bits
    try:
        got, exact = f(s=1e9), f.precise(30, s=1e9)
        assert mpmath.mp.prec == bits
    finally:
        mpmath.mp.prec = before
    np.testing.assert_allclose(got[:, 0], [5e-10, np.expm1(1e-9) * 1e9, np.pi * 1j / 3], 1e-14)
    assert exact == f.precise(30, s=1e9)


def test_a_thread_starts_from_the_programs_precision_and_then_has_its_own():
    sc.kernel(s)
    meeting = Barrier(2)

    def third(bits):
        start = mpmath.mp.prec
        with mpmath.workprec(bits):
            meeting.wait(20)
            value = mpmath.mpf(1) / 3
            meeting.wait(20)
        return start, value.man.bit_length()

    before, mpmath.mp.prec = mpmath.mp.prec, 90
    try:
        with mpmath.workprec(7):
            assert together(lambda: third(20), lambda: third(200)) == [(90, 20), (90, 200)]
        mpmath.mp.clone().prec = 30
        assert mpmath.mp.prec == 90
    finally:
        mpmath.mp.prec = before


def test_names_may_first_be_used_from_several_threads():
    program = (
        "import symcrb, concurrent.futures as f\n"
        "list(f.ThreadPoolExecutor(8).map(lambda name: getattr(symcrb, name), symcrb.__all__))"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=300).returncode == 0

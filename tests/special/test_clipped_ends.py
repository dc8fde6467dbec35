"""What is derived from a cell whose threshold is at, or beyond, an end or a joint of its density.

Expected values are SciPy's distributions; the slope of a tail's log is the density over the tail.
"""

import numpy as np
import pytest
import sympy as sp
from scipy import stats as st
from sympy import stats

import symcrb as sc
from symcrb.special import BetaWindow, GammaWindow, PoissonWindow

theta, c = sp.symbols("theta c", real=True)
s, r = sp.symbols("s r", positive=True)
HALF = sp.S.Half
FROM_ZERO = {
    "Levy": (stats.Levy("x", 0, s), st.levy),
    "inverse gamma": (stats.GammaInverse("x", 3, s), lambda scale: st.invgamma(3, scale=scale)),
    "gamma": (stats.Gamma("x", HALF, s), lambda scale: st.gamma(0.5, scale=scale)),
    "Weibull": (stats.Weibull("x", s, 3), lambda scale: st.weibull_min(3, scale=scale)),
    "Frechet": (stats.Frechet("x", 3, s), lambda scale: st.invweibull(3, scale=scale)),
    "Nakagami": (stats.Nakagami("x", 3, s**2), lambda scale: st.nakagami(3, scale=scale)),
    "Lomax": (stats.Lomax("x", 3, s), lambda scale: st.lomax(3, scale=scale)),
}
# The textbook information about the log of each scale.
INFORMATION = dict(zip(FROM_ZERO, [1 / 2, 3, 1 / 2, 9, 9, 12, 3 / 5], strict=True))


def at(expr, **values):
    return sc.kernel(expr, list(values))(**values)


@pytest.mark.parametrize("name", FROM_ZERO)
def test_a_threshold_below_the_domain(name):
    x, law = FROM_ZERO[name]
    law, cuts = law(scale=2), np.array([-3, 0, 1.5])
    cell = sc.Problem([x], [s], {(s,): x > c, (): sc.otherwise}).given(s)
    slope = cell.log_probability.diff(s)
    want = np.where(cuts > 0, cuts * law.pdf(np.maximum(cuts, 1)) / law.sf(cuts) / 2, 0)
    for form in slope, sc.explicit(slope), sc.explicit(cell.log_probability).diff(s):
        np.testing.assert_allclose(at(form, s=2, c=cuts), want, rtol=1e-10)
    assert at(cell.log_probability.diff(c), s=2, c=-3) == 0

    whole = INFORMATION[name] / 4
    np.testing.assert_allclose(at(sc.explicit(cell.fim[0]), s=2, c=cuts[:2]), whole, rtol=1e-10)
    np.testing.assert_allclose(at(cell.fim[0].diff(s), s=2, c=cuts[:2]), -whole, rtol=1e-10)


@pytest.mark.parametrize("power", [1, 3, 4, sp.Rational(3, 2), HALF, r])
@pytest.mark.parametrize("above", [True, False])
def test_a_threshold_at_and_past_a_joint(power, above):
    x = stats.ExponentialPower("x", theta, s, power)
    log_probability = sc.Problem([x], [theta]).where(x > c if above else x < c).log_probability
    means = np.array([0, 1, 2.5])
    law = st.gennorm(float(sp.S(power).subs(r, 2.5)), means, 2)
    want = law.pdf(1) / (law.sf(1) if above else -law.cdf(1))
    for form in log_probability.diff(theta), -log_probability.diff(c):
        for written in form, sc.explicit(form):
            np.testing.assert_allclose(at(written, theta=means, s=2, c=1, r=2.5), want, rtol=1e-10)


def test_windows_with_an_end_at_or_beyond_the_support():
    cuts = np.array([-1, 0, 0.25])
    for window, law in (
        (GammaWindow(0, 2, c, sp.oo), st.gamma(2)),
        (BetaWindow(0, 1, 3, c, 1), st.beta(1, 3)),
    ):
        np.testing.assert_allclose(at(window.diff(c), c=cuts), -law.pdf(cuts) / law.sf(cuts))
    cuts, law = np.array([0.5, 1, 2]), st.beta(3, 1)
    np.testing.assert_allclose(
        at(BetaWindow(0, 3, 1, 0, c).diff(c), c=cuts), law.pdf(cuts) / law.cdf(cuts)
    )
    far = sp.floor(1 / sp.Max(c, 0))
    np.testing.assert_allclose(at(sc.explicit(PoissonWindow(2, s, 0, far)), s=3, c=-1), 3)
    np.testing.assert_allclose(at(GammaWindow(3, s, 0, 1 / sp.Max(c, 0)), s=3, c=-1), 6)

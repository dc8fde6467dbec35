import pickle

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as st

from symcrb import kernel
from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError
from symcrb.special import LogSumExp, NormalGap, NormalWindow, Phi, explicit, phi
from tests.reference import points

mu, lo, hi, z = sp.symbols("mu lo hi z", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
REGIONS = {
    "above": lambda order: NormalWindow(order, mu, sigma, c, sp.oo),
    "inside": lambda order: NormalWindow(order, mu, sigma, -c, c),
    "outside": lambda order: NormalGap(order, mu, sigma, -c, c),
}
PROGRAMS = {
    kind: Program(
        [*(kind(k, mu, sigma, lo, hi) for k in range(5)), kind(2, mu, sigma, lo, hi) - 1],
        [mu, sigma, lo, hi],
    )
    for kind in (NormalWindow, NormalGap)
}


def from_raw_moments(kind, mean, low, high):
    """Orders 0 to 4 and the variance less one, by integrating z^k by parts at 420 digits."""
    with mp.workdps(420):
        a, b = mp.mpf(low) - mean, mp.mpf(high) - mean
        flip = -1 if a + b < 0 else 1
        a, b = sorted((flip * a, flip * b))

        def beyond(t):
            m = [mp.ncdf(-t), mp.npdf(t)]
            for k in (2, 3, 4):
                m.append((k - 1) * m[k - 2] + t ** (k - 1) * m[1])
            return m

        if kind is NormalWindow:
            raw = [x - y for x, y in zip(beyond(a), beyond(b), strict=True)]
        else:
            raw = [
                (-1) ** k * x + y
                for k, (x, y) in enumerate(zip(beyond(-a), beyond(b), strict=True))
            ]
        m1, m2, m3, m4 = (m / raw[0] for m in raw[1:])
        third = m3 - 3 * m1 * m2 + 2 * m1**3
        fourth = m4 - 4 * m1 * m3 - 3 * m2**2 + 12 * m1**2 * m2 - 6 * m1**4
        values = mp.log(raw[0]), flip * m1, m2 - m1**2, flip * third, fourth, m2 - m1**2 - 1
        return np.array(values, dtype=float)


def decades(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


@pytest.mark.parametrize("kind", PROGRAMS)
@given(
    mean=decades(-4, 4) | st.floats(-6, 6), half=decades(-6, 4), shift=st.sampled_from([0, 0.3, -7])
)
@example(mean=0.0, half=40.0, shift=0)
@example(mean=0.99999999, half=1e-4, shift=0)  # where He_2 vanishes at both ends
@example(mean=3**0.5, half=1e-5, shift=0)
def test_every_order_is_within_its_stated_error(kind, mean, half, shift):
    values, errors = map(np.array, PROGRAMS[kind].estimate(mean, 1.0, shift - half, shift + half))
    truth = from_raw_moments(kind, mean, shift - half, shift + half)
    assert (abs(values - truth) <= errors + 1e-16 * abs(truth)).all()
    assert (errors[:3] <= 1e-11 * abs(truth[:3]) + 1e-300).all()


@pytest.mark.parametrize("region", REGIONS)
def test_the_whole_tuned_range_needs_no_mpmath(region):
    sizes = np.logspace(-8, 4, 150)
    window = REGIONS[region]
    outputs = [*map(window, range(3)), sp.exp(window(0)) * sigma**2 / window(2)]
    means, limits = 3 * np.r_[-sizes, 0, sizes][:, None], 3 * np.logspace(-6, 4, 200)
    values, errors = Program(outputs, [mu, sigma, c]).estimate(means, 3.0, limits)
    for value, error in zip(values, errors, strict=True):
        assert ((error <= 1e-10 * abs(value)) | (abs(value) + error < 2.2e-308)).all()


@pytest.mark.parametrize("region", REGIONS)
def test_reference_tails(region):
    f = kernel(sp.Matrix([REGIONS[region](0), REGIONS[region](2)]))
    for point in points(f"tail_{region}"):
        found = f(mu=point["at"]["theta"], sigma=1, c=point["at"]["c"]).ravel()
        np.testing.assert_allclose(
            found, [point["log_probability"], point["fim"][0][0]], rtol=1e-12
        )


@pytest.mark.parametrize(
    ("order", "mean", "low", "high", "expected"),  # by quadrature of the definition in mpmath
    [
        (2, 1e6, 0, 1000, 1.002003003998982e-12),
        (0, 0, 0, 1e-20, -46.97064039308559),
        (2, 0, 0, 1e-20, 8.333333333333333e-42),
        (2, 0, 1, 1 + 2**-20, 7.579122514773828e-14),
    ],
)
def test_windows_that_scipy_gets_wrong(order, mean, low, high, expected):
    window = NormalWindow(order, mu, 1, lo, hi)
    assert kernel(window)(mu=mean, lo=low, hi=high) == pytest.approx(expected, rel=1e-13, abs=0)
    exact = window.subs({mu: sp.Rational(mean), lo: sp.Rational(low), hi: sp.Rational(high)})
    assert float(exact) == pytest.approx(expected, rel=1e-14, abs=0)


def test_empty_and_unbounded_regions_at_run_time():
    lows, highs = np.array([2, 1, -np.inf, -np.inf, 0]), np.array([1, 1, np.inf, 0, np.inf])
    half, mean, variance, nan = np.log(0.5), (2 / np.pi) ** 0.5, 1 - 2 / np.pi, np.nan
    window = [
        [-np.inf, -np.inf, 0, half, half],
        [nan, nan, 0, -mean, mean],
        [nan, nan, 1, variance, variance],
    ]
    gap = [[0, 0, -np.inf, half, half], [0, 0, nan, mean, -mean], [1, 1, nan, variance, variance]]
    np.testing.assert_allclose(
        PROGRAMS[NormalWindow].settle(0, 1, lows, highs)[0][:3], window, 1e-14
    )
    np.testing.assert_allclose(PROGRAMS[NormalGap].settle(0, 1, lows, highs)[0][:3], gap, 1e-14)


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize("order", range(6))
def test_explicit_form_and_derivatives(kind, order):
    window = kind(order, mu, sigma, lo, hi)
    at = {mu: mp.mpf(0.25), sigma: mp.mpf(1.5), lo: mp.mpf(-1), hi: mp.mpf(2.75)}
    assert not explicit(window).has(kind)
    textbook = sp.lambdify(
        list(at), explicit(window), [{"Phi": mp.ncdf, "phi": mp.npdf}, "mpmath"], cse=True
    )
    with mp.workdps(30):
        slopes = [
            mp.diff(textbook, list(at.values()), list(row)) for row in np.eye(4, dtype=int).tolist()
        ]
        expected = np.array([textbook(*at.values()), *slopes], dtype=float)
    found = kernel(sp.Matrix([window, *(window.diff(s) for s in at)]), list(at))(
        *map(float, at.values())
    )
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-10)


def test_explicit_probabilities():
    assert explicit(sp.exp(REGIONS["outside"](0))) == Phi((mu - c) / sigma) + Phi((-c - mu) / sigma)
    assert explicit(sp.Matrix([sp.exp(REGIONS["above"](0))])) == sp.Matrix([Phi((mu - c) / sigma)])
    crossed = {mu: 0, sigma: 1, lo: 2, hi: 1}
    assert explicit(sp.exp(NormalWindow(0, mu, sigma, lo, hi))).subs(crossed) == 0
    assert float(explicit(sp.exp(NormalGap(0, mu, sigma, lo, hi))).subs(crossed)) == pytest.approx(
        1
    )


def test_evalf_in_a_far_tail():
    # The variance beyond t has the expansion 1/t^2 - 6/t^4 + 50/t^6 - 518/t^8.
    t = sp.Integer(10) ** 12
    found = NormalWindow(2, 0, 1, t, sp.oo).evalf(70)
    assert abs(found / (t**-2 - 6 * t**-4 + 50 * t**-6) - 1) < 1e-68
    with mp.workdps(60):
        assert abs(Phi(-sp.Rational(1000, 3)).evalf(50) / mp.ncdf(mp.mpf(-1000) / 3) - 1) < 1e-48


def test_phi_keeps_its_tails_in_kernels():
    where = [-1e4, -300, -37, -5, 0, 5, 37]
    f = Program([sp.log(Phi(z)), phi(z) / Phi(z), sp.log(1 - Phi(z)), Phi(z)], [z])
    with mp.workdps(350):
        cdfs = [(mp.ncdf(t), mp.ncdf(-t), mp.npdf(t)) for t in where]
        truth = np.array([(mp.log(p), h / p, mp.log(q), p) for p, q, h in cdfs], dtype=float)
    np.testing.assert_allclose(f.estimate(where)[0], truth.T, rtol=1e-12)


def test_log_sum_exp():
    assert LogSumExp(z, -sp.oo) == z
    assert explicit(LogSumExp(z, mu)) == sp.log(sp.exp(z) + sp.exp(mu))
    f = kernel(LogSumExp(z, mu, -2000), [z, mu])
    found = f([-2000, 900, -np.inf], [-2000, 0, -np.inf])
    np.testing.assert_allclose(found, [np.log(3) - 2000, 900, -2000], rtol=1e-15)
    assert kernel(LogSumExp(z, mu).diff(z))(z=-1000, mu=-1000) == pytest.approx(0.5)


def test_they_behave_as_sympy_objects():
    expr = REGIONS["outside"](2) ** 2 + Phi(z) ** 2
    assert pickle.loads(pickle.dumps(expr)) == expr
    assert r"\Phi^{2}\left(z\right)" in sp.latex(expr)
    assert "NormalGap(2, mu, sigma, -c, c)" in str(expr)
    stable = sp.lambdify([mu, sigma, c], REGIONS["outside"](2))
    assert stable(0, 1, 40) == pytest.approx(points("tail_outside")[1]["fim"][0][0], rel=1e-13)
    with pytest.raises(ModelError, match="order"):
        NormalWindow(-1, mu, sigma, lo, hi)

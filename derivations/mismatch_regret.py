"""The regret of MMSE estimation with a wrong gain b, in the channel Y = a X + V.

Fozunbal, "On Regret of Parametric Mismatch in Minimum Mean Square Error Estimation". Its identities
hold. Its best gain at 10 dB, 0.35, does not: the best is 1 / sqrt(10). Its bounds need their
conditions, and the last part drops each in turn.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

a, b, sx2, sv2 = sp.symbols("a b sx2 sv2", positive=True)
gaussian = sc.Mismatch(stats.Normal("x", 0, sp.sqrt(sx2)), a, b, sv2)
bpsk = sc.Mismatch(stats.Rademacher("x"), a, b)


def refute(claim, truth=None, **options):
    verdict = sc.verify(claim, truth, **options)
    assert verdict.status == "refuted", verdict
    print(verdict)


def gaussian_results():
    g, y, snr = gaussian, gaussian.output, sx2 / sv2
    s = a**2 * snr
    for claim, truth in [
        (a * snr * y / (1 + s), g.matched),
        (sx2 / (1 + s), g.mmse),
        (2 * snr * s / (1 + s) ** 2, g.output_information),
        ((s + 1 / s) / 2, g.regret_scalar),  # equation (22)
        (sx2 * snr * (1 - s) ** 2 / (1 + s) ** 3, g.curvature),
        (g.regret.diff(b, 2).subs(b, a) / 2, g.curvature),
        ((g.regret_scalar + 1) * g.output_information, snr),  # Lemma IV.3
        (g.curvature <= g.curvature_bound, None),  # Lemma III.1
        (g.curvature <= g.uncorrelated_bound, None),  # Corollary III.1
        (g.second_moment <= 3 * sx2 + 4 * y**2 / a**2, None),  # Proposition A.2
    ]:
        print(sc.assert_verified(claim, truth))

    (best,) = sp.solve(g.regret_scalar.diff(a), a)
    print(sc.assert_verified(1 / sp.sqrt(snr), best))
    print(sc.assert_verified(g.regret_scalar >= g.regret_scalar.subs(a, best)))
    refute(sp.Rational(35, 100), best.subs({sx2: 10, sv2: 1}))


def bpsk_results():
    y, near = bpsk.output, {a: (0.02, 5), bpsk.output: (-10, 10)}
    print(sc.assert_verified(sp.tanh(a * y), bpsk.matched, ranges=near))
    print(sc.assert_verified(y**2 / sp.cosh(a * y) ** 2, bpsk.posterior_information, ranges=near))
    # These averages are integrals, which are compared on a grid of gains.
    gains = np.geomspace(0.02, 5, 9)
    found = bpsk.evaluate({"a": gains, "b": 1.01 * gains})
    assert np.allclose((found.regret_scalar + 1) * found.output_information, 1, rtol=1e-8, atol=0)
    assert (found.curvature <= np.minimum(found.curvature_bound, found.uncorrelated_bound)).all()
    assert (found.relative_regret <= found.local_relative_bound).all()  # Lemma IV.1


def pointwise_bound(channel):
    """Proposition A.1."""
    energy = channel.second_moment + channel.second_moment.subs(a, b)
    claim = (channel.mismatched - channel.matched) ** 2 <= 2 * energy * channel.divergence
    ranges = {a: (0.02, 5), b: (0.02, 5), channel.output: (-5, 5)}
    print(sc.assert_verified(claim.subs({sx2: 1, sv2: 1}), ranges=ranges))


def dropped_conditions():
    # Proposition A.2 needs a mean of zero. This input has variance 1.
    offset = sc.Mismatch(stats.FiniteRV("x", {9: sp.S.Half, 11: sp.S.Half}), a, b)
    bound = 3 + 4 * offset.output**2 / a**2
    refute(offset.second_moment <= bound, ranges={a: (1, 2), offset.output: (-1, 1)})

    # The corollary takes J(Y) and Y^2 to be uncorrelated.
    rare = sp.Rational(1, 20000)
    spiky = sc.Mismatch(stats.FiniteRV("x", {-100: rare, 0: 1 - 2 * rare, 100: rare}), a, b)
    found = spiky.evaluate({"a": 0.1})
    assert found.uncorrelated_bound < found.curvature < found.curvature_bound

    # Lemma IV.1 is local.
    found = bpsk.evaluate({"a": 5, "b": 0.5})
    assert found.relative_regret > 100 * found.local_relative_bound


if __name__ == "__main__":
    gaussian_results()
    bpsk_results()
    pointwise_bound(gaussian)
    pointwise_bound(bpsk)
    dropped_conditions()

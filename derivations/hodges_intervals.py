"""Hodges' estimator and its intervals, after Pötscher, "Confidence Sets Based on Sparse Estimators
Are Necessarily Large".

The mean of n copies of N(theta, 1) is kept if its size exceeds c, and is set to 0 otherwise. The
usual interval then has no guaranteed coverage, and an honest one is wider than the threshold.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
c, z, d = sp.symbols("c z d", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
sample = sc.Sample(stats.Normal("x", theta, 1), n)

problem = sc.Problem([sample], [theta], {(theta,): abs(sample.mean) > c, (): sc.otherwise})
estimator = {theta: sample.mean}
values = {"theta": np.linspace(0, 1, 21), "n": 100, "c": 100**-0.25}

naive = sc.ConfidenceInterval(problem, estimator, {(theta,): z / sp.sqrt(n), (): 0})
fixed = sc.ConfidenceInterval(problem, estimator, d / sp.sqrt(n))

Phi, phi = sc.Phi, sc.phi
m, k = sp.sqrt(n) * theta, sp.sqrt(n) * c
upper, lower = k - m, -k - m
dropped = Phi(upper) - Phi(lower)
RANGES = {theta: (-1, 1), c: (0.05, 1), n: (1, 100)}


def check_risk() -> None:
    kept = problem.given(theta)
    bias = sp.sqrt(n) * (kept.probability * kept.expect(sample.mean) - theta)
    risk = n * problem.risk(estimator).mse[0]
    claimed_bias = -m * dropped + phi(upper) - phi(lower)
    claimed_risk = 1 + (m**2 - 1) * dropped + upper * phi(upper) - lower * phi(lower)
    biased_crb = claimed_bias**2 + (1 + claimed_bias.diff(theta) / sp.sqrt(n)) ** 2
    print(sc.assert_verified(claimed_bias, bias, ranges=RANGES))
    print(sc.assert_verified(claimed_risk, risk, ranges=RANGES))
    print(sc.assert_verified(claimed_risk >= biased_crb, ranges=RANGES))
    for size, claim in ((10**2, "5.58"), (10**4, "68.9"), (10**6, "858")):
        worst = sc.worst_risk(problem, estimator, {n: size, c: size**-0.25})
        print(sc.assert_verified(claim, f"{size * worst.mse_trace:.3g}"))


def check_coverage() -> None:
    lost = sp.Max(0, Phi(sp.Min(z, upper)) - Phi(sp.Max(-z, lower)))
    # Only k and z matter. The threshold is first inside the interval, then beyond it.
    for point in ({n: 4, c: sp.S.Half, z: 2}, {n: 9, c: 1, z: 2}):
        claim, coverage = (2 * Phi(z) - 1 - lost).subs(point), naive.coverage.subs(point)
        print(sc.assert_verified(claim, coverage, ranges={theta: (0.001, 2)}))
        print(sc.assert_verified((2 * Phi(sp.Max(k, z)) - 1).subs(point), coverage.subs(theta, 0)))


def check_infima() -> None:
    """The searches give numbers, so the published forms are compared at a few points.

    What is compared is the chance of a miss, to nine decimals.
    """

    def check(claim: sp.Expr, point: dict, found: float) -> None:
        print(sc.assert_verified(f"{1 - found:.9f}", 1 - claim.subs(point)))

    for size in (4, 14, 15):  # the coverage first touches zero at 15
        point = {n: size, c: size ** -sp.Rational(1, 4), z: sp.Rational(49, 25)}
        check(sp.Max(0, 2 * Phi(z) - 2 * Phi(k)), point, naive.infimum(point).coverage)
    point, infimum = {n: 100, c: 100 ** -sp.Rational(1, 4)}, sp.Max(0, Phi(d - k) - Phi(-d))
    check(infimum, point | {d: 4}, fixed.infimum(point | {d: 4}).coverage)
    honest = fixed.shortest(d, 0.95, point, between=(0, np.inf)).value  # the coverage is even
    check(infimum, point | {d: sp.Rational(honest)}, 0.95)


if __name__ == "__main__":
    check_risk()
    check_coverage()
    check_infima()

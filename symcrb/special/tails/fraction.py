"""One continued fraction for the gamma, beta, Poisson, binomial and negative binomial tails.

The lower tail of Beta(a, b) at x is the chance that a binomial count exceeds a by some j >= 0.
The ratios d_m of the successive factorial moments of j satisfy

    d_m = m (reach - m x) / (gap + x + m (1 + x) + d_(m+1)),   gap = a - (a + b) x,  reach = b x,

and the tail is x^a (1 - x)^b / B(a, b) over gap + x + d_1. Moments that are taken from the edge
in this way do not cancel, however far out it is. The tails of Gamma(a) at u are the limits
(gap, reach, x) = (a - u, u, 0) below and (u - a, a, 1) above.

The log of the weight x^a (1 - x)^b / B(a, b) is its height at the mean less a deviance, so that
nothing cancels at large shapes.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import mpmath
from scipy.special import gammaln

from symcrb.special import approx, ops
from symcrb.special.approx import Approx, accurate_to, halves
from symcrb.special.ops import EPS, Real

# The next terms are below one rounding: at |v| = 1/3 for the first, and at a = 10 for the second.
_ATANH_SERIES = [2 / (2 * k + 3) for k in reversed(range(16))]
_STIRLING_SERIES = [
    float(Fraction(*map(int, mpmath.bernfrac(2 * k))) / (2 * k * (2 * k - 1)))
    for k in range(7, 0, -1)
]
_STIRLING_FROM = 10


@ops.algorithm
def deviance(ratio: Real, excess: Real) -> Approx:
    """excess - log(ratio), given both the ratio and excess = ratio - 1 to a few roundings."""
    v = excess / (2 + excess)
    square = v * v
    near = v * (excess - square * ops.polynomial(square, _ATANH_SERIES))
    # A subnormal ratio has lost digits already.
    far = excess - ops.log(ops.select(ratio < ops.SMALLEST_NORMAL, ops.NAN, ratio))
    value = ops.select(square < 1 / 9, near, far)
    return accurate_to(16, value)


@ops.algorithm
def log_peak(a: Real) -> Approx:
    """log(a^a exp(-a) / Gamma(a))."""

    def stirling() -> Approx:
        value = ops.log(a / (2 * math.pi)) / 2 - ops.polynomial(1 / (a * a), _STIRLING_SERIES) / a
        return Approx(value, 0.0, EPS * (3 * value + 2))

    def direct() -> Approx:
        value = a * (ops.log(a) - 1) - gammaln(a)
        return Approx(value, 0.0, EPS * (3 * abs(value) + 8 * a + 4))

    return ops.branch(a >= _STIRLING_FROM, stirling, direct)


def log_gamma_weight(a: Real, x: Real) -> Approx:
    """log(x^a exp(-x) / Gamma(a))."""
    return log_peak(a) - deviance(x / a, (x - a) / a) * a


def log_beta_weight(a: Real, b: Real, x: Real, gap: Real) -> Approx:
    """log(x^a (1 - x)^b / B(a, b)), where gap = a - (a + b) x."""
    total = a + b
    left, right = deviance(total / a * x, -gap / a), deviance(total / b * (1 - x), gap / b)
    return log_peak(a) + log_peak(b) - log_peak(total) - left * a - right * b


def beta_gap(a: Real, b: Real, x: Real) -> Real:
    """a - (a + b) x to two roundings, however closely the terms agree (Dekker's product)."""
    total = a + b
    lost = ops.minimum(a, b) - (total - ops.maximum(a, b))
    product = total * x
    (t_high, t_low), (x_high, x_low) = halves(total), halves(x)
    rest = (t_high * x_high - product) + t_high * x_low + t_low * x_high + t_low * x_low
    return (a - product) - (rest + lost * x)


# At the mean it takes about 14 shape^(1/3) steps, so this serves shapes up to 1e10 there, and any
# shape from a tenth of a deviation out.
_MOST_PASSES = 8000
_STEPS_A_PASS = 5  # in NumPy, retiring the points that are done costs more than a step

# The upper fraction takes about 90 / u steps, so the lower one goes this far past the mean.
_OVERLAP = 0.5


class Edge(NamedTuple):
    """The tail at a point that leaves out the mean, or nearly so."""

    below: Real
    log_mass: Approx
    hazard: Approx  # the weight over the tail
    x: Approx
    first: Approx  # d_1
    second: Approx  # d_2

    def signed_hazard(self) -> Approx:
        return self.hazard._replace(value=ops.select(self.below, -1, 1) * self.hazard.value)

    def spread(self) -> Approx:
        """The variance in a gamma tail, and the main part of that in a beta tail."""
        return self.x * self.x + self.first * (self.x * 2 + self.second - self.first)

    def count_variance(self) -> Approx:
        """The variance of j."""
        return self.first * (self.second - self.first + 1)


@ops.algorithm
def edge_ratios(gap: Real, reach: Real, x: Real) -> tuple[Approx, Approx, Approx]:
    """gap + x + d_1, d_1 and d_2, for gap >= -1, by Lentz's method."""
    rise = 1 + x

    def step(m: Real, base: Real, upper: Real, lower: Real, product: Real) -> tuple[Real, Real]:
        for _ in range(_STEPS_A_PASS):
            m, base = m + 1, base + rise
            numerator = m * (reach - m * x)
            upper, lower = base + numerator / upper, base + numerator / lower
            change = upper / lower
            product = product * change
        return (m, base, upper, lower, product), abs(change - 1) > 2 * EPS

    start = gap + x + 2 * rise
    steps, *_, denominator = ops.loop(step, (2, start, start, ops.INF, start), limit=_MOST_PASSES)
    # The roundings of the steps add up as a random walk.
    denominator = accurate_to(8 + 5 * ops.sqrt(steps), denominator)
    reach, offset = accurate_to(1, reach), accurate_to(2, gap) + x
    second = (reach - 2 * x) * 2 / denominator
    first = (reach - x) / (offset + rise + second)
    return offset + first, first, second


@ops.algorithm
def gamma_edge(a: Real, u: Real) -> Edge:
    below = u < a + _OVERLAP
    gap, reach, x = ops.select(below, (a - u, u, 0), (u - a, a, 1))
    hazard, first, second = edge_ratios(gap, reach, x)
    return Edge(
        below, log_gamma_weight(a, u) - approx.log(hazard), hazard, Approx(x), first, second
    )


@ops.algorithm
def beta_edge(a: Real, b: Real, u: Real) -> Edge:
    gap = beta_gap(a, b, u)
    below = gap + _OVERLAP * (1 - 2 * u) > 0
    outward_gap, other, x = ops.select(below, (gap, b, u), (-gap, a, 1 - u))
    hazard, first, second = edge_ratios(outward_gap, other * x, x)
    log_mass = log_beta_weight(a, b, u, gap) - approx.log(hazard)
    return Edge(below, log_mass, hazard, accurate_to(1, x), first, second)

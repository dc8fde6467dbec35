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
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import mpmath
import numpy as np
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


@ops.algorithm
def beta_gap(a: Real, b: Real, x: Real) -> Real:
    """a - (a + b) x to two roundings, however closely the terms agree (Dekker's product)."""
    total = a + b
    lost = ops.minimum(a, b) - (total - ops.maximum(a, b))
    product = total * x
    (t_high, t_low), (x_high, x_low) = halves(total), halves(x)
    rest = (t_high * x_high - product) + t_high * x_low + t_low * x_high + t_low * x_low
    return (a - product) - (rest + lost * x)


# At the mean it takes about 14 shape^(1/3) steps. This serves any shape from a tenth of a deviation
# out.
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


# Between the mean and this many deviations out, a law with large shapes would need many steps. So
# its fraction starts there, and Gauss-Legendre quadrature of the density covers the rest.
_FAR_ENOUGH, _LEAST_LARGE, _MOST_LARGE = 2.5, 400, 1e15
_NODES, _WEIGHTS = (np.polynomial.legendre.leggauss(14) + np.array([[1], [0]])) / 2
Ratios = tuple[Approx, Approx, Approx]


def _small_deviance(excess: Real) -> Real:
    """excess - log1p(excess), for a size up to 1/6."""
    v = excess / (2 + excess)
    return v * (excess - v * v * ops.polynomial(v * v, _ATANH_SERIES[-8:]))


def _ratios_from(
    start: Real,
    u: Real,
    terms: Callable[[Real], tuple[Real, Real, Real]],
    span: Callable[[Real], Real],
    log_fall: Callable[[Real], Real],
) -> Ratios:
    """`edge_ratios` of the `terms` at u, by way of those at a start that may be further out.

    The weight is the density times the `span`, and `log_fall` compares the density a step from u.
    """
    far = edge_ratios(*terms(start))

    def carried_back() -> Ratios:
        def add(total: Real, node: Real, weight: Real) -> tuple[Real]:
            return (total + weight * ops.exp(log_fall(node * (start - u))),)

        between = accurate_to(16, abs(start - u) * ops.fold(add, (0,), _NODES, _WEIGHTS)[0])
        beyond = accurate_to(24, ops.exp(log_fall(start - u)) * span(start)) / far[0]
        hazard, (gap, reach, x) = accurate_to(2, span(u)) / (between + beyond), terms(u)
        offset = accurate_to(2, gap) + x
        first = hazard - offset
        return hazard, first, (accurate_to(1, reach) - x) / first - (offset + (1 + x))

    return ops.branch(start == u, lambda: far, carried_back)


@ops.algorithm
def gamma_edge(a: Real, u: Real) -> Edge:
    below, reach = u < a + _OVERLAP, _FAR_ENOUGH * ops.sqrt(a)
    is_near = (abs(u - a) < reach) & (a >= _LEAST_LARGE) & (a < _MOST_LARGE)

    def log_fall(step: Real) -> Real:
        excess = step / u
        return (a - u - 1) * excess - (a - 1) * _small_deviance(excess)

    hazard, first, second = _ratios_from(
        ops.select(is_near, a + ops.select(below, -reach, reach), u),
        u,
        lambda at: ops.select(below, (a - at, at, 0), (at - a, a, 1)),
        lambda at: at,
        log_fall,
    )
    log_mass = log_gamma_weight(a, u) - approx.log(hazard)
    return Edge(below, log_mass, hazard, Approx(ops.select(below, 0, 1)), first, second)


@ops.algorithm
def beta_edge(a: Real, b: Real, u: Real) -> Edge:
    gap, reach = beta_gap(a, b, u), _FAR_ENOUGH * ops.sqrt(a / (a + b) * b)
    below = gap + _OVERLAP * (1 - 2 * u) > 0
    is_near = (abs(gap) < reach) & (ops.minimum(a, b) >= _LEAST_LARGE) & (a + b < _MOST_LARGE)

    def terms(at: Real) -> tuple[Real, Real, Real]:
        own = beta_gap(a, b, at)
        outward_gap, other, x = ops.select(below, (own, b, at), (-own, a, 1 - at))
        return outward_gap, other * x, x

    def log_fall(step: Real) -> Real:
        up, down = step / u, step / (u - 1)
        bend = (a - 1) * _small_deviance(up) + (b - 1) * _small_deviance(down)
        return (gap + (2 * u - 1)) * (up - down) - bend

    start = ops.select(is_near, u + (gap - ops.select(below, reach, -reach)) / (a + b), u)
    hazard, first, second = _ratios_from(start, u, terms, lambda at: at * (1 - at), log_fall)
    log_mass = log_beta_weight(a, b, u, gap) - approx.log(hazard)
    return Edge(below, log_mass, hazard, accurate_to(1, ops.select(below, u, 1 - u)), first, second)

"""The logs of the gamma and beta densities in float64, with no cancellation at large shapes.

Each is a deviance from the mean, which is zero there, and the height at the mean.
"""

import math
from fractions import Fraction

import mpmath

from symcrb.special import ops
from symcrb.special.ops import Real
from symcrb.special.tails.inexact import Inexact

# The next terms are below one rounding: at |v| = 1/3 for the first, and at a = 10 for the second.
_ATANH_SERIES = [2 / (2 * k + 3) for k in reversed(range(16))]
_STIRLING_SERIES = [
    float(Fraction(*map(int, mpmath.bernfrac(2 * k))) / (2 * k * (2 * k - 1)))
    for k in range(7, 0, -1)
]
_STIRLING_FROM = 10
SMALLEST_NORMAL = 2.0**-1022


@ops.algorithm
def deviance(ratio: Real, excess: Real) -> Inexact:
    """excess - log(ratio), given both the ratio and excess = ratio - 1 to a few roundings."""
    v = excess / (2 + excess)
    square = v * v
    near = v * (excess - square * ops.polynomial(square, _ATANH_SERIES))
    # A subnormal ratio has lost digits already.
    far = excess - ops.log(ops.select(ratio < SMALLEST_NORMAL, ops.NAN, ratio))
    value = ops.select(square < 1 / 9, near, far)
    return Inexact(value, 16 * value)


@ops.algorithm
def log_peak(a: Real) -> Inexact:
    """log(a^a exp(-a) / Gamma(a))."""

    def stirling() -> Inexact:
        value = ops.log(a / (2 * math.pi)) / 2 - ops.polynomial(1 / (a * a), _STIRLING_SERIES) / a
        return Inexact(value, 3 * value + 2)

    def direct() -> Inexact:
        value = a * (ops.log(a) - 1) - ops.lgamma(a)
        return Inexact(value, 3 * abs(value) + 8 * a + 4)

    return ops.branch(a >= _STIRLING_FROM, stirling, direct)


def log_gamma_weight(a: Real, x: Real) -> Inexact:
    """log(x^a exp(-x) / Gamma(a))."""
    return log_peak(a) - deviance(x / a, (x - a) / a) * a


def log_beta_weight(a: Real, b: Real, x: Real, gap: Real) -> Inexact:
    """log(x^a (1 - x)^b / B(a, b)), where gap = a - (a + b) x."""
    total = a + b
    left, right = deviance(total / a * x, -gap / a), deviance(total / b * (1 - x), gap / b)
    return log_peak(a) + log_peak(b) - log_peak(total) - left * a - right * b


def beta_gap(a: Real, b: Real, x: Real) -> Real:
    """a - (a + b) x to two roundings, however closely the terms agree (Dekker's product)."""
    total = a + b
    lost = ops.minimum(a, b) - (total - ops.maximum(a, b))
    product = total * x
    (t_high, t_low), (x_high, x_low) = _halves(total), _halves(x)
    rest = (t_high * x_high - product) + t_high * x_low + t_low * x_high + t_low * x_low
    return (a - product) - (rest + lost * x)


def _halves(value: Real) -> tuple[Real, Real]:
    scaled = value * (2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high

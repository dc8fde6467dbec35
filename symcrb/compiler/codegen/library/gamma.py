"""The gamma function and its relatives."""

import math

import mpmath

from symcrb.special import ops
from symcrb.special.normal_tail import LOG_ROOT_TWO_PI
from symcrb.special.ops import EPS, NAN, Real, is_whole

_ASYMPTOTIC_FROM = 12  # with eight Bernoulli numbers, the next term is below one rounding
_OVERFLOWS_FROM = 172

with mpmath.workprec(100):
    _BERNOULLI = {k: float(mpmath.bernoulli(k)) for k in range(16, 0, -2)}
    # log Gamma(2 + t) / t, whose terms fall as (t / 2)^k.
    _ABOUT_TWO = [float((-1) ** k * (mpmath.zeta(k) - 1) / k) for k in range(27, 1, -1)]
    _ABOUT_TWO.append(float(1 - mpmath.euler))


@ops.algorithm
def gamma_reduced(x: Real) -> dict[str, Real]:
    """Gamma(x) = factor * exp(logarithm) for x > 0, by recurrence to within 1/2 of 2."""

    def down(y: Real, factor: Real) -> tuple:
        return (y - 1, factor * (y - 1)), y > 3.5

    def from_above() -> tuple:
        y, factor = ops.loop(down, (x, 1.0), limit=_OVERFLOWS_FROM)
        return y - 2, factor, 0.0

    def from_below() -> tuple:
        t = ops.select(x < 0.5, x, ops.select(x < 1.5, x - 1, x - 2))
        return t, ops.select(x < 0.5, 1 / x, 1.0), ops.select(x < 1.5, ops.log1p(t), 0.0)

    t, factor, shift = ops.branch(x > 2.5, from_above, from_below)
    return {"factor": factor, "logarithm": t * ops.polynomial(t, _ABOUT_TWO) - shift}


@ops.algorithm
def log_gamma(x: Real) -> Real:
    """log Gamma(x) for x >= 0, and NaN elsewhere."""

    def stirling() -> Real:
        series = ops.polynomial(1 / (x * x), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])
        return (x - 0.5) * (ops.log(x) - 1) + (LOG_ROOT_TWO_PI - 0.5) + series / x

    def reduced() -> Real:
        parts = gamma_reduced(x)
        return ops.log(parts["factor"]) + parts["logarithm"]

    return ops.branch(x >= _ASYMPTOTIC_FROM, stirling, reduced)


def _alternating(whole: Real) -> Real:
    return ops.select(is_whole(0.5 * whole), 1.0, -1.0)


@ops.algorithm
def gamma_function(x: Real) -> Real:
    """Gamma(x), by reflection for x < 0. Small factorials are exact."""
    parts = gamma_reduced(ops.minimum(abs(x), _OVERFLOWS_FROM))
    value, nearest = parts["factor"] * ops.exp(parts["logarithm"]), ops.floor(x + 0.5)
    sine = _alternating(nearest) * ops.sin(math.pi * (x - nearest))
    return ops.select(x < 0, -math.pi / (sine * (x * value)), value)


@ops.algorithm
def binomial_coefficient(n: Real, k: Real) -> Real:
    """n choose k, for 0 <= k <= n: a product for whole k, or else a ratio of gamma functions."""
    count = ops.select(is_whole(n), ops.minimum(k, n - k), k)

    def step(i: Real, product: Real) -> tuple:
        return (i + 1, ops.select(i > count, product, product * (n - (i - 1)) / i)), i < count

    def fractional() -> Real:
        return gamma_function(n + 1) / gamma_function(k + 1) / gamma_function(n - k + 1)

    return ops.branch(is_whole(k), lambda: ops.loop(step, (1, 1), limit=200)[1], fractional)


@ops.algorithm
def digamma_function(x: Real) -> Real:
    """The derivative of log Gamma(x), by recurrence up to its asymptotic series."""

    def up(y: Real, passed: Real) -> tuple:
        return (y + 1, passed + 1 / y), y + 1 < _ASYMPTOTIC_FROM

    y, passed = ops.loop(up, (x, 0.0), limit=1000)
    square = 1 / (y * y)
    series = square * ops.polynomial(square, [b / k for k, b in _BERNOULLI.items()])
    return ops.log(y) - 0.5 / y - series - passed


@ops.algorithm
def hurwitz_zeta(s: Real, x: Real) -> Real:
    """The sum of (x + k)^-s over k >= 0, with an Euler-Maclaurin tail."""

    def up(y: Real, total: Real) -> tuple:
        term = y**-s
        matters = (y < 0) | (abs(term) * y > EPS * EPS * abs(total))
        return (y + 1, total + term), matters & (y < _ASYMPTOTIC_FROM + 3 * abs(s))

    def correct(tail: Real, factor: Real, k: Real, weight: Real) -> tuple:
        return tail + weight * factor, factor * (s + k - 1) * (s + k) / (y * y)

    y, total = ops.loop(up, (x, 0.0), limit=1000)
    orders = sorted(_BERNOULLI)
    weights = [_BERNOULLI[k] / math.factorial(k) for k in orders]
    tail, _ = ops.fold(correct, (y / (s - 1) + 0.5, s / y), orders, weights)
    return ops.select(s > 0, total + tail * y**-s, NAN)  # below 0, the two parts cancel

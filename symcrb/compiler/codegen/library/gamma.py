"""The gamma function and its relatives."""

import math

import mpmath

from symcrb.compiler.codegen.library.sensitivity import probed
from symcrb.compiler.codegen.library.uncertainty import LARGEST, error_of, exact, with_error
from symcrb.special import ops
from symcrb.special.normal_tail import LOG_ROOT_TWO_PI
from symcrb.special.ops import EPS, INF, NAN, Real, is_whole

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


def bounded_log_gamma(x: Real) -> Real:
    """`log_gamma` with a stated error, which is far cheaper than one from the guard."""
    value, error = log_gamma(x), error_of(x)
    slope = abs(ops.log(x)) + 1 / ops.maximum(x - 2 * error, 0.0)
    inherited = ops.select(ops.equal(error, 0), 0.0, error * slope)
    own = ops.select(
        ops.equal(x, 0), 0.0, ops.select(x < _ASYMPTOTIC_FROM, 64, 8) * EPS * abs(value)
    )
    return with_error(value, own + inherited)


def _alternating(whole: Real) -> Real:
    return ops.select(is_whole(0.5 * whole), 1.0, -1.0)


@ops.algorithm
def gamma_function(x: Real) -> Real:
    """Gamma(x), by reflection for x < 0. Small factorials are exact."""
    overflow = ops.select(ops.equal(x, 0) | (x >= INF), 0.0, 1 / LARGEST)
    parts = gamma_reduced(ops.minimum(ops.select(x < 0, 1 - x, x), _OVERFLOWS_FROM))
    value = parts["factor"] * ops.exp(parts["logarithm"])
    value = with_error(value, ops.select(value < INF, 8 * EPS * (2 + abs(x)) * value, overflow))
    nearest = exact(ops.floor(x + 0.5))
    sine = _alternating(nearest) * ops.sin(math.pi * (x - nearest))
    pole = ops.select(x > -1e12, INF, NAN)  # further out, rounding could have put x there
    return ops.select(x < 0, ops.select(is_whole(x), pole, math.pi / (sine * value)), value)


@ops.algorithm
def binomial_coefficient(n: Real, k: Real) -> Real:
    """n choose k: a product for whole k, and otherwise a ratio of gamma functions."""
    count = ops.select(is_whole(n) & (n >= 0), ops.minimum(k, n - k), k)

    def step(i: Real, product: Real) -> tuple:
        return (i + 1, product * (n - (i - 1)) / i), (i < count) & (abs(product) < INF)

    def whole() -> Real:
        empty = ops.select(count < 0, 0.0, 1.0)
        value = ops.branch(count < 1, lambda: empty, lambda: ops.loop(step, (1, 1), limit=10**4)[1])
        # Past the middle of the row, a product that has overflowed would have come back.
        return ops.select((abs(value) < INF) | (n < 0) | (2 * count <= n), value, NAN)

    def fractional() -> Real:
        top, left, right = (probed(gamma_function, x + 1) for x in (n, k, n - k))
        return top / left / right

    return ops.branch(is_whole(k), whole, fractional)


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


def polygamma(order: Real, x: Real) -> Real:
    def higher() -> Real:
        value = -_alternating(order) * gamma_function(order + 1) * hurwitz_zeta(order + 1, x)
        return ops.select(is_whole(order), value, NAN)

    return ops.branch(ops.equal(order, 0), lambda: digamma_function(x), higher)

"""Elementary functions that the traced language lacks, and the error functions."""

import math

from symcrb.special import ops
from symcrb.special.normal_tail import normal_far_tail
from symcrb.special.ops import INF, NAN, Real

_ROOT_TWO = math.sqrt(2)
# The next term is below one rounding at 1/2.
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
    for k in reversed(range(13))
]


@ops.algorithm
def hyperbolic_sine(x: Real) -> Real:
    """sinh(x), with no overflow before the result's own."""
    half = ops.exp(0.5 * abs(x))
    return ops.copysign(-0.5 * ops.expm1(-2 * abs(x)) * half * half, x)


@ops.algorithm
def hyperbolic_cosine(x: Real) -> Real:
    """cosh(x), with no overflow before the result's own."""
    half = ops.exp(0.5 * abs(x))
    return 0.5 * (1 + ops.exp(-2 * abs(x))) * half * half


@ops.algorithm
def hyperbolic_tangent(x: Real) -> Real:
    drop = ops.expm1(-2 * abs(x))
    return ops.copysign(drop / (2 + drop), x)


@ops.algorithm
def inverse_sine(x: Real) -> Real:
    return ops.atan(x / ops.sqrt((1 - x) * (1 + x)))


@ops.algorithm
def inverse_cosine(x: Real) -> Real:
    return 2 * ops.atan(ops.sqrt((1 - x) / (1 + x)))


@ops.algorithm
def area_sine(x: Real) -> Real:
    size = abs(x)
    near = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    return ops.copysign(ops.select(size < 1e9, near, ops.log(size) + math.log(2)), x)


@ops.algorithm
def area_cosine(x: Real) -> Real:
    return 2 * area_sine(ops.sqrt(0.5 * (x - 1)))


@ops.algorithm
def area_tangent(x: Real) -> Real:
    return ops.copysign(0.5 * ops.log1p(2 * abs(x) / (1 - abs(x))), x)


@ops.algorithm
def polar_angle(y: Real, x: Real) -> Real:
    """atan2(y, x), in (-pi, pi]."""
    half_turn = ops.select(y < 0, -math.pi, math.pi)
    steep = abs(y) > abs(x)
    slant = ops.atan(ops.select(steep, -x / y, y / x))
    return slant + ops.select(steep, 0.5 * half_turn, ops.select(x < 0, half_turn, 0.0))


@ops.algorithm
def scaled_erfc(x: Real) -> Real:
    """erfc(x) exp(x^2), for x >= 0."""
    return math.sqrt(2 / math.pi) / normal_far_tail(_ROOT_TWO * x).hazard


@ops.algorithm
def erf_complement(x: Real) -> Real:
    """erfc(x)."""
    smaller = scaled_erfc(abs(x)) * ops.exp(-x * x)
    return ops.select(x < 0, 2 - smaller, smaller)


@ops.algorithm
def error_function(x: Real) -> Real:
    """erf(x)."""
    return ops.branch(
        abs(x) < 0.5,
        lambda: x * ops.polynomial(x * x, _ERF_SERIES),
        lambda: ops.copysign(1 - erf_complement(abs(x)), x),
    )


@ops.algorithm
def inverse_erf(y: Real) -> Real:
    return _where_erf_is(y, 1 - abs(y))


@ops.algorithm
def inverse_erfc(y: Real) -> Real:
    return _where_erf_is(1 - y, ops.minimum(y, 2 - y))


def _where_erf_is(y: Real, rest: Real) -> Real:
    """Newton's method on log erfc, which is concave, and then a step on erf for small y.

    `rest` is 1 - |y|, with all its digits.
    """
    target = ops.log(0.5 * rest)

    def step(t: Real) -> tuple:
        tail = normal_far_tail(t)
        change = (tail.log_probability - target) / tail.hazard
        return (abs(t + change),), abs(change) > 1e-10

    x = ops.loop(step, (ops.sqrt(-2 * target),), limit=50)[0] / _ROOT_TWO
    x = ops.select(abs(y) < 1e-5, abs(y) / _ERF_SERIES[-1], x)
    polished = x - (error_function(x) - abs(y)) * ops.exp(x * x) / _ERF_SERIES[-1]
    x = ops.select(abs(y) < 0.5, polished, x)
    edge = ops.select(ops.equal(rest, 0), INF, NAN)
    return ops.copysign(ops.select(rest > 0, x, edge), y)

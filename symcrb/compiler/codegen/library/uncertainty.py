"""How traced code reads and sets the error bound that `guard.py` keeps beside each value.

A finite value lies within its error of the truth. An infinite value has the truth's sign, and its
error bounds 1 / |truth|: that is 0 for a true infinity, and tiny after an overflow. Where the error
is NaN or infinite, nothing is known.
"""

import sys

import numpy as np

from symcrb.special import ops, trace
from symcrb.special.ops import EPS, INF, NAN, Real
from symcrb.special.trace import Statement, Value

LARGEST = sys.float_info.max
UNDERFLOW = 2.0**-1073  # the most that one operation can lose to it


def error_of(x: Real) -> Real:
    return _marked("error_of", x)


def rough_error_of(x: Real) -> Real:
    """A cheaper bound, for when any relative error below 1e-9 will do."""
    return _marked("rough_error_of", x)


def is_normal(x: Real) -> Real:
    """Whether it is well clear of overflow and underflow."""
    return (abs(x) > 1e-290) & (abs(x) < INF)


def with_error(x: Real, error: Real) -> Real:
    """The same value, with this bound in place of the one that the guard would find."""
    return _marked("with_error", x, error)


def _marked(op: str, *args: Real) -> Value:
    trace.emit(Statement(op, (result := Value(),), args))
    return result


def exact(x: Real) -> Real:
    """For a value that the algorithm was free to choose, or whose error is counted elsewhere."""
    return with_error(x, np.float64(0))


def widened(x: Real, extra: Real) -> Real:
    return with_error(x, error_of(x) + extra)


def is_exact(x: Real) -> Real:
    return ops.equal(error_of(x), 0)


def has_sure_sign(x: Real) -> Real:
    """Whether the truth is positive, negative or zero as `x` is."""
    return (abs(x) > error_of(x)) | (ops.equal(x, 0) & is_exact(x))


def low_bits(x: Real) -> Real:
    """The size of what follows its first 26 bits. A fused multiply-add does not change this."""
    shifted = 2.0**27 * x
    return abs(x - ((x + shifted) - shifted))


def is_short(x: Real) -> Real:
    """The product of two such numbers needs no rounding."""
    return ops.equal(low_bits(x), 0)


@ops.algorithm
def enclosure(x: Real, error: Real) -> dict[str, Real]:
    """The least and the greatest that the true value can be."""
    error = ops.select(error < INF, error, NAN)
    reach = ops.select(error > 0, error + 2 * EPS * abs(x), error)
    least = ops.select(ops.equal(error, 0), INF, ops.minimum(1 / error, LARGEST))
    beyond = ops.select(x > 0, (least, INF), (-INF, -least))
    low, high = ops.select(abs(x) >= INF, beyond, (x - reach, x + reach))
    return {"low": low, "high": high}

"""The modified Bessel function of the first kind."""

import numpy as np

from symcrb.special import bessel, ops
from symcrb.special.ops import NAN, Real, is_whole


@ops.algorithm
def log_scaled_bessel_i(order: Real, x: Real) -> Real:
    """log I(order, x) - x, for x >= 0 and an order that is whole or above -1."""
    nu = ops.select(is_whole(order), abs(order), order)
    found = ops.branch(
        bessel.is_large(nu, x),
        lambda: bessel.log_i_by_debye(nu, x),
        lambda: bessel.log_i_by_series(nu, x),
    )
    return ops.select(nu > -1, found, NAN)


@ops.algorithm
def scaled_bessel_i(order: Real, x: Real) -> Real:
    return ops.exp(log_scaled_bessel_i(order, x))


@ops.algorithm
def bessel_i(order: Real, x: Real) -> Real:
    mirror = np.power(ops.select(x < 0, -1.0, 1.0), order)
    return mirror * ops.exp(log_scaled_bessel_i(order, abs(x)) + abs(x))

"""The modified Bessel function of the first kind."""

import math

from symcrb.compiler.codegen.library.gamma import bounded_log_gamma
from symcrb.compiler.codegen.library.uncertainty import UNDERFLOW, exact, with_error
from symcrb.special import ops, trace
from symcrb.special.ops import EPS, NAN, Real, is_whole

_RESCALE = 2.0**500
_MOST_TERMS = 10**5


@ops.algorithm
def log_scaled_bessel_i(order: Real, x: Real) -> Real:
    """log I(order, x) - x, for x >= 0 and an order that is whole or above -1."""
    nu = ops.select(is_whole(order), abs(order), order)

    def hankel_term(k: Real, term: Real, total: Real) -> tuple:
        term = term * ((2 * k - 1) ** 2 - 4 * nu * nu) / (8 * k * x)
        return (k + 1, term, total + term), abs(term) > EPS / 4

    def asymptotic() -> Real:
        total = ops.loop(hankel_term, (1, 1, 0), limit=100)[2]
        return ops.log1p(total) - 0.5 * ops.log(2 * math.pi * x)

    def power_term(k: Real, term: Real, total: Real, removed: Real) -> tuple:
        term = term * (0.25 * x * x) / (k * (k + nu))
        total = total + term
        shrunk = (term / _RESCALE, total / _RESCALE, removed + 1)
        state = ops.select(total > _RESCALE * _RESCALE**0.25, shrunk, (term, total, removed))
        return (k + 1, *state), term > EPS / 4 * total

    def series() -> Real:
        count, _, total, removed = ops.loop(power_term, (1, 1, 0, 0), limit=_MOST_TERMS)
        total = with_error(total, 6 * EPS * count * total + UNDERFLOW / EPS)  # nothing cancels
        first = ops.select(ops.equal(nu, 0), 0.0, nu * ops.log(0.5 * x))
        first -= bounded_log_gamma(nu + 1)
        return first + ops.log1p(total) + (exact(removed) * math.log(_RESCALE) - x)

    # From here Hankel's terms fall from the start, and reach one rounding before they grow again.
    is_far = x > 25 + 0.5 * nu * nu
    converges = (x >= 0) & (nu > -1) & (0.25 * x * x < _MOST_TERMS * (_MOST_TERMS + nu))
    return ops.branch(is_far, asymptotic, lambda: ops.branch(converges, series, lambda: NAN))


def bessel_i(order: Real, x: Real) -> Real:
    mirror = trace.apply("power", ops.select(x < 0, -1.0, 1.0), order)
    return mirror * ops.exp(log_scaled_bessel_i(order, abs(x)) + abs(x))

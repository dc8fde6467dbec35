"""The logs of the modified Bessel functions, where the functions themselves leave the doubles.

Debye's expansion is usually given for a large order. Written in R = sqrt(order^2 + x^2), its k-th
term is a polynomial in (order / R)^2 over R^k, so it serves wherever R is large.
"""

import math
from fractions import Fraction

from scipy import special

from symcrb.special import ops
from symcrb.special.ops import EPS, NAN, Real

_LARGE, _TERMS = 100, 8  # the next term is below one rounding


def _debye_polynomials() -> list[list[float]]:
    """u_k(p) / p^k in powers of p^2, for k from 1.

    u_(k+1) is p^2 (1 - p^2) u_k' / 2 plus the integral of (1 - 5 p^2) u_k / 8.
    """
    rows = [[Fraction(1)]]
    for k in range(_TERMS):
        row = [Fraction(0)] * (k + 2)
        for j, coefficient in enumerate(rows[-1]):
            n = k + 2 * j
            row[j] += coefficient * (Fraction(n, 2) + Fraction(1, 8 * (n + 1)))
            row[j + 1] -= coefficient * (Fraction(n, 2) + Fraction(5, 8 * (n + 3)))
        rows.append(row)
    return [[float(coefficient) for coefficient in reversed(row)] for row in rows[1:]]


_DEBYE = _debye_polynomials()


def is_large(order: Real, x: Real) -> Real:
    return order * order + x * x >= _LARGE**2


@ops.algorithm
def debye_parts(order: Real, x: Real, sign: Real) -> tuple[Real, Real]:
    """The exponent of I less x, and the log of the series over sqrt(R): for I if `sign` is 1, and
    for K if it is -1."""
    nu = abs(order)
    larger, ratio = ops.maximum(nu, x), ops.minimum(nu, x) / ops.maximum(nu, x)
    radius = larger * ops.sqrt(1 + ratio * ratio)
    square, step, series = (nu / radius) ** 2, sign / radius, 0.0
    for k, row in enumerate(reversed(_DEBYE)):
        term = ops.polynomial(square, row)
        series = step * (term + series if k else term)
    beyond = nu * (nu / (radius + x))  # R - x
    return beyond - nu * ops.log1p((nu + beyond) / x), ops.log1p(series) - 0.5 * ops.log(radius)


def log_i_by_debye(order: Real, x: Real) -> Real:
    exponent, rest = debye_parts(order, x, 1.0)
    return exponent + (rest - math.log(2 * math.pi) / 2)


@ops.algorithm
def log_i_by_series(order: Real, x: Real) -> Real:
    """log I(order, x) - x, for an order above -1 and x up to some hundreds."""

    def step(k: Real, term: Real, total: Real) -> tuple:
        term = term * (0.25 * x * x) / (k * (k + order))
        return (k + 1, term, total + term), term > EPS / 4 * total

    first = ops.select(order == 0, 0.0, order * ops.log(0.5 * x)) - special.gammaln(order + 1)
    return first + ops.log1p(ops.loop(step, (1, 1, 0), limit=300)[2]) - x


@ops.algorithm
def log_scaled_i(order: Real, x: Real) -> Real:
    """log I(order, x) - x, for x >= 0 and an order above -1."""

    def moderate() -> Real:
        return ops.branch(
            x < 0.2, lambda: log_i_by_series(order, x), lambda: ops.log(special.ive(order, x))
        )

    found = ops.branch(is_large(order, x), lambda: log_i_by_debye(order, x), moderate)
    usable = (order > -1) & ((x > 1e-300) | (x == 0)) & ((abs(order) > 1e-300) | (order == 0))
    return ops.select(usable, found, NAN)


@ops.algorithm
def log_scaled_k(order: Real, x: Real) -> Real:
    """log K(order, x) + x, for x > 0."""
    nu = abs(order)

    def by_debye() -> Real:
        exponent, rest = debye_parts(nu, x, -1.0)
        return rest + math.log(math.pi / 2) / 2 - exponent

    def near_zero() -> Real:
        """K overflows only where these terms of its series are all that count."""
        y = 0.25 * x * x
        series = ops.log1p(y / (1 - nu) * (1 + y / (2 * (2 - nu)) * (1 + y / (3 * (3 - nu)))))
        return (
            special.gammaln(nu)
            - math.log(2)
            - nu * ops.log(0.5 * x)
            + ops.select(nu > 4, series, 0.0)
            + x
        )

    def moderate() -> Real:
        direct = special.kve(nu, x)
        return ops.branch(direct < 1e280, lambda: ops.log(direct), near_zero)

    usable = (x > 1e-300) & ((nu > 1e-300) | (nu == 0))
    return ops.select(usable, ops.branch(is_large(nu, x), by_debye, moderate), NAN)

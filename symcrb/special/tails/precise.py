"""Gamma and beta tails in mpmath, at a cost that does not grow with the arguments.

mpmath's own `gammainc` and `betainc` sum hypergeometric series that stall for large shapes.
Every result here is right to the working precision, relative to its own size.
"""

from collections.abc import Callable, Iterable
from itertools import count, takewhile
from typing import NamedTuple

from mpmath import mp, mpf

from symcrb.errors import AccuracyError
from symcrb.precision import MOST_EXTRA_BITS, at_rising_precision
from symcrb.special.ball import Ball, rounded

GUARD_BITS = 30

# Near the mean the continued fraction takes about 14 shape^(1/3) steps. Past this shape it is
# cheaper to start it a few deviations out and to integrate the rest.
_HUGE_SHAPE = 1e8


class PreciseTail(NamedTuple):
    """The mass on one side of a point: the side that can be had without subtracting from 1."""

    below: bool
    mass: mpf

    def side(self, below: bool) -> tuple[int, Ball]:
        """The mass on either side, as 0 or 1 plus a part that keeps its digits."""
        mass = rounded(self.mass, bits=2)
        return (0, mass) if below == self.below else (1, -mass)


def log_probability(whole: int, part: Ball) -> Ball:
    """The log of 0 or 1 plus a part."""
    value = mp.log1p(part.value) if whole else mp.log(part.value)
    return rounded(value, part.error / abs(whole + part.value))


def sharpened(formula: Callable[[], Ball], degree: int, sizes: Iterable[mpf]) -> mpf:
    """`formula()` to the working precision, by raising that until its error allows.

    The formula is a sum of products of about `degree` factors. They cancel by no more than the
    range of `sizes` and the length of the inputs explain, unless their sum is exactly zero.
    """
    goal = mp.prec
    span = max((abs(mp.mag(size)) for size in sizes if mp.isnormal(size)), default=0)
    enough = 2 * goal + 200 + 2 * (degree + 1) * span

    def attempt(extra: int) -> mpf | None:
        try:
            value, error = formula()
        except ZeroDivisionError:
            return None
        if mp.isfinite(value) and mp.im(value) == 0 and error <= mp.ldexp(abs(value), -goal):
            return value
        return mp.zero if goal + extra >= enough and abs(value) <= error else None

    doubling = (((goal + GUARD_BITS) << k) - goal for k in count())
    extras = takewhile(lambda extra: goal + extra < 8 * enough, doubling)
    if (value := at_rising_precision(attempt, goal, extras)) is None:
        raise AccuracyError("a truncated moment did not settle at any precision within the limit")
    return +value


def exponential(logarithm: Callable[[], mpf]) -> mpf:
    """exp(logarithm()), which magnifies the error of a large log."""
    with mp.extraprec(GUARD_BITS):
        value = logarithm()
    if mp.isfinite(value) and mp.mag(value) > GUARD_BITS // 2:
        with mp.extraprec(spare_bits(value)):
            value = logarithm()
    return mp.exp(value)


def gamma_weight(shape: mpf, x: mpf) -> mpf:
    """x times the gamma density."""
    with mp.extraprec(spare_bits(shape, x)):
        return mp.exp(shape * mp.log(x) - x - _log_gamma(shape))


def beta_weight(a: mpf, b: mpf, x: mpf) -> mpf:
    """x (1 - x) times the beta density."""
    with mp.extraprec(spare_bits(a, b)):
        return mp.exp(a * mp.log(x) + b * mp.log1p(-x) - log_beta(a, b))


def log_beta(a: mpf, b: mpf) -> mpf:
    with mp.extraprec(spare_bits(a, b)):
        return _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b)


def gamma_tail(shape: mpf, x: mpf) -> PreciseTail:
    """One tail of Gamma(shape) at x > 0."""
    if is_small_count(x):
        with mp.extraprec(GUARD_BITS):
            return PreciseTail(True, gamma_weight(shape, x) * _series(shape, x, mpf(0)))
    below = x < shape

    def far_mass(u: mpf) -> mpf:
        ratio = _fraction(shape - u, u, mpf(0)) if below else _fraction(u - shape, shape, mpf(1))
        return gamma_weight(shape, u) / ratio

    with mp.extraprec(spare_bits(shape)):
        if shape < _HUGE_SHAPE:
            return PreciseTail(below, far_mass(x))
        spread = mp.sqrt(shape) * (-1 if below else 1)
        mass = _from_anchor(far_mass, lambda u: gamma_weight(shape, u) / u, x, shape, spread)
        return PreciseTail(below, mass)


def beta_tail(a: mpf, b: mpf, x: mpf) -> PreciseTail:
    """One tail of Beta(a, b) at 0 < x < 1."""
    if x > 0.5:
        below, mass = beta_tail(b, a, mp.fsub(1, x, exact=True))
        return PreciseTail(not below, mass)
    if is_small_count((a + b) * x):
        with mp.extraprec(GUARD_BITS):
            return PreciseTail(True, beta_weight(a, b, x) * _series(a, (a + b) * x, x))

    def far_mass(u: mpf) -> mpf:
        gap = a - (a + b) * u
        ratio = _fraction(gap, b * u, u) if below else _fraction(-gap, a * (1 - u), 1 - u)
        return beta_weight(a, b, u) / ratio

    def density(u: mpf) -> mpf:
        return beta_weight(a, b, u) / (u * (1 - u))

    with mp.extraprec(spare_bits(a, b)):
        mean = a / (a + b)
        below = x < mean
        if min(a, b) < _HUGE_SHAPE:
            return PreciseTail(below, far_mass(x))
        spread = mp.sqrt(mean * (1 - mean) / (a + b)) * (-1 if below else 1)
        return PreciseTail(below, _from_anchor(far_mass, density, x, mean, spread))


def is_small_count(x: mpf) -> bool:
    """Whether to sum the lower tail at x, on whichever side of the mean it lies.

    The upper tail's fraction needs about bits^2 / x steps, while subtracting the lower tail
    from 1 loses only about 2 x bits.
    """
    return bool(x < mp.prec / 8)


def spare_bits(*sizes: mpf) -> int:
    """The extra precision that keeps the digits of exp(s log s) for each size s."""
    bits = max(0, *(mp.mag(size) for size in sizes))
    if bits > MOST_EXTRA_BITS:
        raise AccuracyError(f"a tail cannot be evaluated at an argument as large as 2^{bits}")
    return GUARD_BITS + bits


def _log_gamma(shape: mpf) -> mpf:
    """For a small shape at thousands of bits, mpmath would spend many seconds on a table."""
    shift = mp.prec // 2
    if mp.prec < 500 or shape > shift:
        return mp.loggamma(shape)
    return mp.loggamma(shape + shift) - mp.log(mp.fprod(shape + k for k in range(shift)))


def _series(shape: mpf, first: mpf, step: mpf) -> mpf:
    """The lower tail over its weight: a sum of positive terms."""
    total = term = 1 / shape
    for n in count():
        term *= (first + n * step) / (shape + n + 1)
        total += term
        if term < mp.eps * total:
            break
    return total


def _fraction(gap: mpf, reach: mpf, x: mpf) -> mpf:
    """The weight over the tail, by the fraction that `fraction.py` derives, summed forwards."""
    total = gap + x
    inverse = 1 / (total + 1 + x)
    change = (reach - x) * inverse
    for m in count(2):
        total += change
        if abs(change) <= mp.eps * total:
            break
        coupling = m * (reach - m * x) * inverse
        inverse = 1 / (gap + x + m * (1 + x) + coupling)
        change *= -coupling * inverse
    return total


def _from_anchor(
    far_mass: Callable[[mpf], mpf], density: Callable[[mpf], mpf], x: mpf, mean: mpf, spread: mpf
) -> mpf:
    """A tail from x outwards, of a law that is nearly normal; `spread` points outwards."""
    start, anchor = (x - mean) / spread, mp.sqrt(mp.prec) / 4
    if start >= anchor:
        return far_mass(x)
    near = mp.quad(lambda z: density(mean + z * spread) * abs(spread), [start, anchor])
    return near + far_mass(mean + anchor * spread)

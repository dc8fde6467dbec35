"""Numbers that carry a first-order bound on their error, in float64 algorithms and in mpmath."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mpmath import mp, mpf

from symcrb.errors import AccuracyError
from symcrb.special import ops
from symcrb.special.primitive import Estimate

_UNDERFLOW = 2.0**-1021  # the smallest double, in roundings
MOST_BITS = 40_000  # past this, one value takes minutes


class Inexact(NamedTuple):
    """A value, and its absolute error in units of one relative rounding.

    Keep it on the left of a traced value, which would take it for a constant.
    """

    value: Any
    error: Any = 0

    def __add__(self, other: Any) -> Inexact:
        if not isinstance(other, Inexact):
            return _rounded(self.value + other, self.error)
        return _rounded(self.value + other.value, self.error + other.error)

    def __mul__(self, other: Any) -> Inexact:
        if not isinstance(other, Inexact):
            return _rounded(self.value * other, self.error * abs(other))
        inherited = self.error * abs(other.value) + other.error * abs(self.value)
        return _rounded(self.value * other.value, inherited)

    def __truediv__(self, other: Any) -> Inexact:
        if not isinstance(other, Inexact):
            return _rounded(self.value / other, self.error / abs(other))
        value = self.value / other.value
        return _rounded(value, (self.error + other.error * abs(value)) / abs(other.value))

    def __neg__(self) -> Inexact:
        return Inexact(-self.value, self.error)

    def __sub__(self, other: Any) -> Inexact:
        return self + -other

    def __rsub__(self, other: Any) -> Inexact:
        return -self + other

    def __rtruediv__(self, other: Any) -> Inexact:
        return Inexact(other) / self

    def __pow__(self, exponent: int) -> Any:
        return self ** (exponent - 1) * self if exponent else 1

    def __radd__(self, other: Any) -> Inexact:
        return self + other

    def __rmul__(self, other: Any) -> Inexact:
        return self * other

    def exp(self) -> Inexact:
        value = ops.exp(self.value)
        return Inexact(value, value * (self.error + 2) + _UNDERFLOW)

    def log(self, library: Any = ops) -> Inexact:
        value = library.log(self.value)
        return Inexact(value, self.error / abs(self.value) + 2 * abs(value))

    def log1p(self, library: Any = ops) -> Inexact:
        value = library.log1p(self.value)
        return Inexact(value, self.error / abs(1 + self.value) + 2 * abs(value))

    def as_divisor(self) -> Inexact:
        """Errors are carried to first order, which says nothing if this could be near zero."""
        is_clear = self.error * (4 * ops.EPS) < abs(self.value)
        return Inexact(self.value, ops.select(is_clear, self.error, ops.INF))

    def estimate(self) -> Estimate:
        return Estimate(self.value, absolute=self.error * ops.EPS)


def _rounded(value: Any, inherited: Any) -> Inexact:
    return Inexact(value, inherited + abs(value))


def within(roundings: Any, value: Any) -> Inexact:
    """A value whose relative error is at most so many roundings."""
    return Inexact(value, roundings * abs(value))


def sharpened(formula: Callable[[], Inexact], degree: int, sizes: Iterable[mpf]) -> mpf:
    """`formula()` to mpmath's working precision, by raising that until its error allows.

    The formula is a sum of products of about `degree` factors. They cancel by no more than the
    range of `sizes` and the length of the inputs explain, unless their sum is exactly zero.
    """
    goal = mp.prec
    span = max((abs(mp.mag(size)) for size in sizes if size and mp.isfinite(size)), default=0)
    enough, bits = 2 * goal + 200 + 2 * (degree + 1) * span, goal + 30
    while True:
        with mp.workprec(bits):
            try:
                value, error = formula()
            except ZeroDivisionError:
                value = error = mp.nan
        if mp.isfinite(value) and mp.im(value) == 0 and error <= mp.ldexp(abs(value), bits - goal):
            return +value
        if bits >= enough and abs(value) <= mp.ldexp(error, -bits):
            return mp.zero
        if bits >= min(4 * enough, goal + MOST_BITS):
            raise AccuracyError(f"a truncated moment did not settle with {bits} bits")
        bits *= 2

"""The values of a float64 algorithm, with a first-order bound on their error."""

from __future__ import annotations

from typing import Any, NamedTuple

from symcrb.special import ops
from symcrb.special.primitive import Stated

_UNDERFLOW = 2.0**-1021  # the smallest double, in roundings


class Inexact(NamedTuple):
    """A value, and its absolute error in units of `EPS`.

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

    def __rmul__(self, other: Any) -> Inexact:
        return self * other

    def exp(self) -> Inexact:
        value = ops.exp(self.value)
        return Inexact(value, value * (self.error + 2) + _UNDERFLOW)

    def log(self) -> Inexact:
        value = ops.log(self.value)
        return Inexact(value, self.error / abs(self.value) + 2 * abs(value))

    def log1p(self) -> Inexact:
        value = ops.log1p(self.value)
        return Inexact(value, self.error / abs(1 + self.value) + 2 * abs(value))

    def as_divisor(self) -> Inexact:
        """Errors are carried to first order, which says nothing if this could be near zero."""
        is_clear = self.error * (4 * ops.EPS) < abs(self.value)
        return Inexact(self.value, ops.select(is_clear, self.error, ops.INF))

    def stated(self) -> Stated:
        return Stated(self.value, absolute=self.error * ops.EPS)


def _rounded(value: Any, inherited: Any) -> Inexact:
    return Inexact(value, inherited + abs(value))


def accurate_to(roundings: Any, value: Any) -> Inexact:
    """A value whose relative error is at most so many roundings."""
    return Inexact(value, roundings * abs(value))


def inexact_sum(roundings: Any, first: Any, *terms: Any) -> Inexact:
    """A sum of terms that each have this relative error."""
    return Inexact(sum(terms, first), roundings * sum(map(abs, terms), abs(first)))

"""Complex numbers as pairs of traced values. A part that is the constant 0 costs nothing."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from symcrb.compiler.codegen.library.uncertainty import exact
from symcrb.special import ops
from symcrb.special.ops import Real
from symcrb.special.trace import Value

ZERO, ONE = np.float64(0), np.float64(1)


def is_zero(x: Real) -> bool:
    return not isinstance(x, Value) and x == 0


def is_nan(x: Real) -> Real:
    return ~ops.equal(x, x)


def plus(a: Real, b: Real) -> Real:
    return a if is_zero(b) else b if is_zero(a) else a + b


def minus(a: Real, b: Real) -> Real:
    return a if is_zero(b) else -b if is_zero(a) else a - b


def times(a: Real, b: Real) -> Real:
    return ZERO if is_zero(a) or is_zero(b) else a if b is ONE else b if a is ONE else a * b


def over(a: Real, b: Real) -> Real:
    return ZERO if is_zero(a) else a if b is ONE else a / b


def total(terms: Iterable[Real]) -> Real:
    return reduce(plus, terms, ZERO)


def dot(a: Iterable[Real], b: Iterable[Real]) -> Real:
    return total(times(x, y) for x, y in zip(a, b, strict=True))


class Number(NamedTuple):
    re: Real
    im: Real = ZERO

    @property
    def is_real(self) -> bool:
        return is_zero(self.im)

    def plus(self, other: Number) -> Number:
        return Number(*map(plus, self, other))

    def minus(self, other: Number) -> Number:
        return Number(*map(minus, self, other))

    def times(self, other: Number) -> Number:
        (a, b), (c, d) = self, other
        return Number(minus(times(a, c), times(b, d)), plus(times(a, d), times(b, c)))

    def over(self, other: Number) -> Number:
        if other.is_real:
            return Number(over(self.re, other.re), over(self.im, other.re))
        size = exact(other.size())  # scaling keeps the squares in range
        unit = other.over(Number(size))
        return self.times(unit.conjugate()).over(Number(size * dot(unit, unit)))

    def conjugate(self) -> Number:
        return Number(self.re, minus(ZERO, self.im))

    def size(self) -> Real:
        """Within a factor of the root of 2 of the magnitude, and cheaper."""
        return total(map(abs, self))

    def magnitude(self) -> Real:
        size = self.size()
        if self.is_real:
            return size
        unit = self.over(Number(scale := exact(size)))
        return ops.select(ops.equal(size, 0), size, scale * ops.sqrt(dot(unit, unit)))

    def exp(self) -> Number:
        return Number(ops.exp(self.re)).times(Number(ops.cos(self.im), ops.sin(self.im)))

"""A float64 value with a running bound on its error, and the bound's rules for arithmetic.

The rules run at once on NumPy's numbers and arrays, and are recorded on traced values. So they
guard the stable algorithms, the kernels in both tiers, and generated code alike.

A bound has a constant relative part, which costs nothing a point, and an absolute part that
appears only after something that can cancel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from symcrb.special.ops import EPS, cases
from symcrb.special.trace import Value, is_zero, rebuild

SMALLEST = 2.0**-1074


class Approx(NamedTuple):
    """The truth is within `relative * |value| + absolute`. Where that is NaN, nothing is known.

    An infinite value with a finite `absolute` is exact, as from 1/0: overflow is marked as lost.
    The operators are for algorithms, which stay in range and take a plain operand as exact.
    """

    value: Any
    relative: float = 0.0
    absolute: Any = None
    nonnegative: bool = False  # known to be so, which saves work

    @property
    def exact(self) -> bool:
        return self.absolute is None and not self.relative

    @property
    def is_complex(self) -> bool:
        return self.value.dtype.kind == "c"

    def size(self) -> Any:
        return self.value if self.nonnegative else abs(self.value)

    def error(self) -> Any:
        """The whole bound, as an absolute one."""
        if not self.relative:
            return np.float64(0) if self.absolute is None else self.absolute
        return plus(self.relative * self.size(), self.absolute)

    def reported_error(self) -> Any:
        """As `error`, but zero for an infinity that is exact, and infinite for NaN."""
        finite = np.isfinite(self.value)
        if finite.all():
            return self.error()
        sure = np.isinf(self.value) & (self.absolute is None or self.absolute < np.inf)
        return np.where(finite, self.error(), np.where(sure, 0.0, np.inf))[()]

    def at(self, index: Any) -> Approx:
        value, absolute = (x[index] if np.ndim(x) else x for x in (self.value, self.absolute))
        return Approx(value, self.relative, absolute, self.nonnegative)

    def widened(self, extra: Any) -> Approx:
        return Approx(self.value, self.relative, plus(self.absolute, extra), self.nonnegative)

    def lost_where(self, mask: Any) -> Approx:
        return self.widened(np.where(mask, np.inf, 0.0)) if mask.any() else self

    def floored(self, floor: float = SMALLEST) -> Approx:
        """Allow for underflow, which leaves an absolute error of up to `floor`."""
        tiny = self.size() < floor / EPS
        return self.widened(np.where(tiny, floor, 0.0)) if tiny.any() else self

    def leaves(self) -> tuple[Any, Any]:
        return self.value, self.error()

    def rebuilt(self, leaves: Iterator[Any]) -> Approx:
        value, error = rebuild(self.value, leaves), next(leaves)
        return _operand(Approx(value, 0.0, None if is_zero(error) else error))

    def __add__(self, other: Any) -> Approx:
        return add(_operand(self), _operand(other), may_be_exact=False)

    def __sub__(self, other: Any) -> Approx:
        return add(_operand(self), _operand(other), True, may_be_exact=False)

    def __mul__(self, other: Any) -> Approx:
        return multiply(_operand(self), _operand(other), may_be_exact=False)

    def __truediv__(self, other: Any) -> Approx:
        return divide(_operand(self), _operand(other), may_be_exact=False)

    def __neg__(self) -> Approx:
        return Approx(-self.value, self.relative, self.absolute)

    def __rsub__(self, other: Any) -> Approx:
        return _operand(other) - self

    def __rmul__(self, other: Any) -> Approx:
        return self * other


Approx.__array_ufunc__ = None  # type: ignore[attr-defined]  # a NumPy scalar on the left must defer


def _operand(x: Any) -> Approx:
    x = x if isinstance(x, Approx) else Approx(x)
    return x if hasattr(x.value, "dtype") else x._replace(value=np.float64(x.value))


def accurate_to(roundings: Any, value: Any) -> Approx:
    """A value whose relative error is at most so many roundings."""
    if isinstance(roundings, Value):
        return Approx(value, 0.0, EPS * roundings * abs(value))
    return Approx(value, EPS * roundings)


def rounded_sum(roundings: Any, first: Any, *terms: Any) -> Approx:
    """A sum of terms that each have this relative error."""
    return Approx(sum(terms, first), 0.0, EPS * roundings * sum(map(abs, terms), abs(first)))


def plus(a: Any, b: Any) -> Any:
    """The sum of two absolute errors, of which None is zero."""
    return b if a is None else a if b is None else a + b


def halves(x: Any) -> tuple[Any, Any]:
    """Its first 26 bits, and the rest. A fused multiply-add does not change these."""
    shifted = 2.0**27 * x
    high = (x + shifted) - shifted
    return high, x - high


def _is_short(x: Any) -> Any:
    """The product of two such numbers needs no rounding."""
    return halves(x)[0] == x


def is_product(x: Any, a: Any, b: Any) -> Any:
    """Whether x is surely a b, with no rounding."""
    return _is_short(a) & _is_short(b) & (a * b == x)


def _rounding(
    value: Any, a: Approx, b: Approx, may_be_exact: bool, lost: Callable[[], Any]
) -> tuple[float, Any]:
    """The relative and absolute error of one operation. Counts, ties and zeros must stay exact.

    Traced code finds what each point `lost`. NumPy cannot afford that, and asks only whether a
    whole block holds multiples of 1/4.
    """
    if value.dtype.kind == "c":
        return 4 * EPS, None
    if not may_be_exact or a.relative or b.relative:
        return EPS, None
    if isinstance(value, Value):
        return 0.0, lost()
    if not (a.exact and b.exact and (16 * float(value.flat[value.size // 3])).is_integer()):
        return EPS, None
    if not all((np.rint(4 * x) == 4 * x).all() for x in (a.value, b.value)):
        return EPS, None
    large = (np.abs(value) >= 2.0**48) & np.isfinite(value)
    return 0.0, np.where(large, EPS * np.abs(value), 0.0)[()] if large.any() else None


def add(a: Approx, b: Approx, subtract: bool = False, may_be_exact: bool = True) -> Approx:
    value = a.value - b.value if subtract else a.value + b.value

    def by_two_sum() -> Any:
        taken = value - a.value
        return abs((a.value - (value - taken)) + ((-b.value if subtract else b.value) - taken))

    relative, absolute = _rounding(value, a, b, may_be_exact, by_two_sum)
    absolute = plus(absolute, plus(a.absolute, b.absolute))
    if a.nonnegative and b.nonnegative and not subtract:
        return Approx(value, max(a.relative, b.relative) + relative, absolute, True)
    for term in (a, b):
        if term.relative:
            absolute = plus(absolute, term.relative * term.size())
    return Approx(value, relative, absolute)


def is_power_of_two(a: Approx) -> bool:
    return isinstance(a.value, float) and a.exact and abs(math.frexp(a.value)[0]) == 0.5


def multiply(a: Approx, b: Approx, may_be_exact: bool = True) -> Approx:
    value = a.value * b.value

    def unless_short() -> Any:
        return np.where(_is_short(a.value) & _is_short(b.value), 0.0, EPS * abs(value))

    shifted = is_power_of_two(a) or is_power_of_two(b)
    rounding, own = (0.0, None) if shifted else _rounding(value, a, b, may_be_exact, unless_short)
    if a.absolute is None:
        a, b = b, a
    if a.absolute is None:
        carried = None
    elif b.absolute is None:
        carried = a.absolute * b.size()
    elif a.value is b.value:
        carried = (2 * a.size() + a.absolute) * a.absolute
    else:
        carried = (b.size() + b.absolute) * a.absolute + a.size() * b.absolute
    nonnegative = (a.nonnegative and b.nonnegative) or (a.value is b.value and not a.is_complex)
    return Approx(value, a.relative + b.relative + rounding, plus(own, carried), nonnegative)


def divide(a: Approx, b: Approx, may_be_exact: bool = True) -> Approx:
    value = a.value / b.value
    rounding = 0.0 if is_power_of_two(b) else 8 * EPS if value.dtype.kind == "c" else EPS
    result = Approx(
        value, a.relative + b.relative + rounding, None, a.nonnegative and b.nonnegative
    )
    if may_be_exact and isinstance(value, Value) and result.relative == rounding > 0:
        is_exact = is_product(a.value, value, b.value) | (a.value == b.value)
        own = np.where(is_exact, 0.0, EPS * abs(value))
        result = Approx(value, 0.0, own, result.nonnegative)
    if b.absolute is not None:
        return result.widened(plus(a.absolute, result.size() * b.absolute) / _least(b))
    if a.absolute is None:
        return result
    is_moderate = isinstance(b.value, float) and 1e-300 < abs(b.value) < 1e300
    return result.widened(a.absolute * (1 / b.size()) if is_moderate else a.absolute / b.size())


def _least(a: Approx) -> Any:
    """A little under the least size that it could have; 0 if it could be near zero."""
    size = a.size()
    is_clear = size > 4 * a.absolute
    least = size - 2 * a.absolute
    return least if is_clear.all() else np.where(is_clear, least, 0.0)[()]


def log_change(a: Approx) -> Any:
    """How far the log of it may be off. None if it is exact."""
    if a.exact:
        return None
    change: Any = np.float64(a.relative)
    if a.absolute is not None:
        share = a.absolute / _least(a)
        if not (share < np.inf).all():  # an exact zero has an exact log
            share = np.where(a.absolute == 0, 0.0, share)[()]
        change = change + share if a.relative else share
    if a.is_complex:  # it may be on the other side of the cut
        return np.where((a.value.real < 0) & (np.abs(a.value.imag) <= a.error()), np.inf, change)
    return change


def _largest(change: Any, uniform: float) -> float:
    """One number that bounds it at every point, if that is small; and otherwise infinity."""
    if isinstance(change, Value):  # the limit must be chosen before the points are seen
        return 16 * uniform if (change < 16 * uniform).all() else np.inf
    return float(largest) if (largest := change.max()) < uniform else np.inf


def grown(result: Approx, change: Any, uniform: float = 64 * EPS, exponent: Any = None) -> Approx:
    """Add to an exponential the error of an exponent that may be off by `change`.

    If the worst is below `uniform`, it stands for all, which spares later steps an array.
    """
    size = result.size()
    if (largest := 0.0 if change is None else _largest(change, uniform)) < np.inf:
        result = result._replace(relative=result.relative + largest)
        is_normal = ((size > SMALLEST / EPS) & (size < np.inf)).all()
        return result if is_normal else result.lost_where(np.isinf(size)).floored()

    def unusual() -> Any:
        vanishes = exponent is not None and exponent.value.real + exponent.reported_error() < -750
        lost = np.where(size < np.inf, SMALLEST, np.inf)
        return lost + np.where(vanishes, 0.0, np.expm1(change) * (size + SMALLEST))

    usual = (change < 0.01) & (size > SMALLEST / EPS) & (size < np.inf)
    return result.widened(cases(usual, lambda: 1.01 * change * size, unusual))


def exp(a: Approx, uniform: float = 64 * EPS) -> Approx:
    result = Approx(np.exp(a.value), 4 * EPS, None, not a.is_complex)
    return grown(result, None if a.exact else a.error(), uniform, a)


def log(a: Approx) -> Approx:
    result = Approx(np.log(a.value), 4 * EPS, log_change(a))
    return result.widened(np.float64(2 * EPS)) if a.is_complex else result


def log1p(a: Approx) -> Approx:
    carried = None if a.exact else a.error() / _least(Approx(1 + a.value, 0.0, a.error()))
    return Approx(np.log1p(a.value), 4 * EPS, carried)

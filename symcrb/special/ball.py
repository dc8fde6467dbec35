"""mpmath arithmetic that carries a running bound on its error, at the working precision.

An infinite error means that this precision is too low to tell. A NaN or an infinity with no
error is the true value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mpmath
from mpmath.libmp import NoConvergence, mpf_abs, mpf_add, mpf_mul, mpf_shift, round_up

from symcrb.errors import AccuracyError

ZERO = mpmath.mpf(0)


class Ball(NamedTuple):
    """An mpmath number, and a bound on its absolute error. A plain operand counts as exact."""

    value: Any
    error: Any = ZERO

    def may_be_zero(self) -> bool:
        return abs(self.value) <= 4 * self.error

    def __neg__(self) -> Ball:
        return Ball(-self.value, self.error)

    def __add__(self, other: Any) -> Ball:
        other = _as_ball(other)
        return _sum(self, other, mpmath.fadd, self.value + other.value)

    def __sub__(self, other: Any) -> Ball:
        other = _as_ball(other)
        return _sum(self, other, mpmath.fsub, self.value - other.value)

    def __mul__(self, other: Any) -> Ball:
        a, b = self, _as_ball(other)
        value = a.value * b.value
        if not _is_finite(size := _size(value)):
            return LOST if _sign_unknown(a) or _sign_unknown(b) else Ball(value)
        if _fits(value, mpmath.fmul, a, b):
            return Ball(value)
        error = _size(a.error)
        from_a = mpf_mul(_size(b.value), error, *_ROUGHLY)
        from_b = mpf_mul(mpf_add(_size(a.value), error, *_ROUGHLY), _size(b.error), *_ROUGHLY)
        return _with_rounding(value, size, mpf_add(from_a, from_b, *_ROUGHLY))

    def __truediv__(self, other: Any) -> Ball:
        a, b = self, _as_ball(other)
        if _sign_unknown(b):
            return LOST
        if not b.value:
            return a * mpmath.inf
        value = a.value / b.value
        if mpmath.isinf(b.value) or (not a.error and _fits(a.value, mpmath.fmul, Ball(value), b)):
            return Ball(value)
        return rounded(value, 2 * (a.error + abs(value) * b.error) / abs(b.value))

    def __rsub__(self, other: Any) -> Ball:
        return _as_ball(other) - self

    def __rtruediv__(self, other: Any) -> Ball:
        return _as_ball(other) / self

    def __pow__(self, exponent: int) -> Any:
        return self ** (exponent - 1) * self if exponent else 1

    def __radd__(self, other: Any) -> Ball:
        return self + other

    def __rmul__(self, other: Any) -> Ball:
        return self * other


def _as_ball(number: Any) -> Ball:
    return number if isinstance(number, Ball) else Ball(mpmath.mpmathify(number))


LOST, UNDEFINED, ONE = Ball(mpmath.nan, mpmath.inf), Ball(mpmath.nan), Ball(mpmath.mpf(1))

# Bounds need few digits. They are most of the work, so they are done on mpmath's raw tuples.
_ROUGHLY = 53, round_up


def _size(number: Any) -> Any:
    """At least its modulus, and at most sqrt(2) times that, as a raw tuple."""
    if isinstance(number, mpmath.mpc):
        return mpf_add(*map(mpf_abs, number._mpc_), *_ROUGHLY)
    return mpf_abs((number if isinstance(number, mpmath.mpf) else mpmath.mpf(number))._mpf_)


def _is_finite(size: Any) -> bool:
    _, mantissa, exponent, _ = size
    return bool(mantissa or not exponent)


def _with_rounding(value: Any, size: Any, carried: Any, bits: int = 1) -> Ball:
    error = mpf_add(carried, mpf_shift(size, bits - mpmath.mp.prec), *_ROUGHLY)
    return Ball(value, mpmath.mp.make_mpf(error))


def is_lost(a: Ball) -> bool:
    return not _is_finite(_size(a.error))


def is_vast(a: Ball) -> bool:
    """Whether mpmath would stall on its exponential, in a step that cannot be interrupted."""
    return mpmath.isfinite(a.value) and mpmath.mag(a.value) > 10_000


def rounded(value: Any, carried: Any = ZERO, bits: int = 1) -> Ball:
    """A freshly computed value, whose last `bits` bits may be wrong."""
    if not _is_finite(size := _size(value)):
        return Ball(value)
    return _with_rounding(value, size, _size(carried), bits)


def of_number(number: Any) -> Ball:
    """A float, or a sympy number."""
    if isinstance(number, float | complex):
        return Ball(mpmath.mpmathify(number))
    if number.is_Rational:
        return Ball(mpmath.fadd(number.p, 0, exact=True)) / mpmath.fadd(number.q, 0, exact=True)
    return rounded(number._to_mpmath(mpmath.mp.prec, allow_ints=False))


def _fits(value: Any, operation: Callable[..., Any], a: Ball, b: Ball) -> bool:
    """Whether both are exact, and the operation lost nothing."""
    if a.error or b.error:
        return False
    if a.value and b.value and abs(mpmath.mag(a.value) - mpmath.mag(b.value)) > mpmath.mp.prec:
        return False
    return operation(a.value, b.value, exact=True) == value


def _sum(a: Ball, b: Ball, operation: Callable[..., Any], value: Any) -> Ball:
    size = _size(value)
    if not _is_finite(size) or _fits(value, operation, a, b):
        return Ball(value)
    return _with_rounding(value, size, mpf_add(_size(a.error), _size(b.error), *_ROUGHLY))


def _sign_unknown(a: Ball) -> bool:
    return bool(a.error) and a.may_be_zero()


def as_real(a: Ball) -> Ball:
    """A complex value where a real one is needed: undefined, unless its imaginary part is noise."""
    if not isinstance(a.value, mpmath.mpc):
        return a
    return Ball(a.value.real, a.error) if abs(a.value.imag) <= a.error else UNDEFINED


def _call(function: Callable[..., Any], values: Sequence[Any]) -> Any:
    """`function(*values)`, with +inf at a pole, as for 1/0."""
    try:
        return mpmath.mpmathify(function(*values))
    except ZeroDivisionError:
        return mpmath.inf
    except ValueError as error:
        raise NoConvergence from error
    except TypeError as error:
        if all(map(mpmath.isfinite, values)):
            raise
        raise NoConvergence from error  # mpmath knows no limit there


def apply(
    function: Callable[..., Any], args: Sequence[Ball], *, smooth: bool, exact: bool = False
) -> Ball:
    """A function that is good to the working precision, or `exact`. Each argument's error is
    carried through by moving that argument."""
    values = [arg.value for arg in args]
    try:
        value, carried = _call(function, values), ZERO
        for position, arg in enumerate(args):
            if not arg.error:
                continue
            if arg.error > max(abs(arg.value), 1) / 1000:  # such a step could stride over a peak
                return LOST
            step = max(arg.error, mpmath.ldexp(abs(arg.value), 2 - mpmath.mp.prec))
            steps = [step] if smooth and step < abs(arg.value) / 1e9 else [step, -step]
            if isinstance(arg.value, mpmath.mpc):
                steps += [step * 1j, -step * 1j]
            moved = ([*values[:position], arg.value + s, *values[position + 1 :]] for s in steps)
            carried += 2 * max(_distance(_call(function, point), value) for point in moved)
    except (NoConvergence, OverflowError, AccuracyError):
        return LOST
    if mpmath.isinf(carried):
        return LOST
    return Ball(value, carried) if exact else rounded(value, carried, bits=8)


def _distance(a: Any, b: Any) -> Any:
    if mpmath.isfinite(a) and mpmath.isfinite(b):
        return abs(a - b)
    return ZERO if a == b or (mpmath.isnan(a) and mpmath.isnan(b)) else mpmath.inf


def snapped(a: Ball) -> Ball:
    """The whole number, or else the real number, that a very narrow ball holds, if it holds one."""
    if not a.error or not a.error < 2.0**-500:
        return a
    whole = mpmath.nint(a.value.real)
    if abs(a.value - whole) <= 4 * a.error:
        return Ball(whole)
    return Ball(a.value.real, a.error) if abs(a.value.imag) <= a.error else a

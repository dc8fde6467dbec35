"""Arithmetic on pairs of doubles, to about 30 digits, with a running bound on its error.

It runs on whole arrays, so a long sum or a large matrix can have more digits without mpmath.
The exact sums and products are Knuth's and Dekker's. An overflow leaves NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import mpmath
import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import EPS, Approx, plus
from symcrb.special.approx import halves
from symcrb.special.ball import Ball

_ROUNDING = 16 * EPS**2  # of one sum or product
_UNDERFLOW = 2.0**-900  # below this, the low part of a product may underflow
_TABLE = 512  # entries for one octave of exp, or one turn of sin and cos
_TERMS = 12  # of the series that bridges a step of the table


class Doubled(NamedTuple):
    """The truth is within `error` of `high + low`. None stands for zero."""

    high: Any
    low: Any = None
    error: Any = None

    @property
    def is_complex(self) -> bool:
        return self.high.dtype.kind == "c"

    def each(
        self, change: Callable[[Any], Any], bound: Callable[[Any], Any] | None = None
    ) -> Doubled:
        """After an exact linear change. `bound` is what that does to the error, if anything."""
        low = None if self.low is None else change(self.low)
        error = self.error if bound is None or self.error is None else bound(self.error)
        return Doubled(change(self.high), low, error)

    def at(self, index: Any) -> Doubled:
        return Doubled(*(part[index] if np.ndim(part) else part for part in self))

    def widened(self, extra: Any) -> Doubled:
        return Doubled(self.high, self.low, plus(self.error, extra))

    def rounded(self) -> Approx:
        error = self.error if self.low is None else plus(self.error, np.abs(self.low))
        return Approx(self.high, 0.0, error if error is not None and error.any() else None)

    def ball(self) -> Ball:
        """Of one number."""
        high, low, error = (mpmath.mpmathify(0 if x is None else x.item()) for x in self)
        return Ball(high, error) + low


def of(a: Approx) -> Doubled:
    return Doubled(a.value, None, None if a.exact else a.reported_error())


def spread(a: Doubled, shape: tuple[int, ...]) -> Doubled:
    return Doubled(*(None if part is None else np.broadcast_to(part, shape) for part in a))


def of_ball(a: Ball) -> Doubled:
    if isinstance(a.value, bool):
        return Doubled(np.bool_(a.value))
    kind = np.complex128 if isinstance(a.value, mpmath.mpc) else np.float64
    high = kind(a.value)
    if not mpmath.isfinite(a.value):
        return Doubled(high, None, np.float64(np.inf) if a.error else None)
    low = kind(a.value - high.item())
    error = a.error + abs(a.value - high.item() - low.item())
    return Doubled(high, low or None, np.float64(error) + approx.SMALLEST if error else None)


@cache
def _constant(number: Callable[..., Any], *args: int) -> Doubled:
    with mpmath.workprec(130):
        return of_ball(Ball(+number(*args)))


ONE = Doubled(np.float64(1))


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _where_rounded(a: Doubled, b: Doubled, error: Any) -> Any:
    """Two plain doubles have an exact sum and product."""
    lows = [x.low for x in (a, b) if x.low is not None]
    if any(not low.ndim and low for low in lows):
        return error
    return error * ((lows[0] != 0) | (lows[-1] != 0))


def add(a: Doubled, b: Doubled, subtract: bool = False) -> Doubled:
    b = b.each(np.negative) if subtract else b
    high, low = _two_sum(a.high, b.high)
    result = Doubled(high, low, plus(a.error, b.error))
    if a.low is None and b.low is None:
        return result
    rounding = _where_rounded(a, b, _ROUNDING * (np.abs(a.high) + np.abs(b.high)))
    return Doubled(*_two_sum(high, low + plus(a.low, b.low)), plus(result.error, rounding))


def multiply(a: Doubled, b: Doubled) -> Doubled:
    if a.is_complex and b.is_complex:
        return add(multiply(a, real(b)), multiply(a.each(lambda z: 1j * z), imaginary(b)))
    high = a.high * b.high
    (a1, a2), (b1, b2) = halves(a.high), halves(b.high)
    low, size, error = ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2, np.abs(high), None
    if not size.min() > _UNDERFLOW:
        error = ((size < _UNDERFLOW) & (a.high != 0) & (b.high != 0)) * (EPS * _UNDERFLOW)
    for x, y in ((a, b), (b, a)):
        if x.low is not None:
            low = low + x.low * y.high
        if x.error is not None:
            error = plus(error, x.error * plus(np.abs(y.high), y.error))
    if a.low is None and b.low is None:
        return Doubled(high, low, error)
    total = high + low
    return Doubled(total, low - (total - high), plus(error, _where_rounded(a, b, _ROUNDING * size)))


def real(a: Doubled) -> Doubled:
    return a.each(lambda z: z.real)


def imaginary(a: Doubled) -> Doubled:
    return a.each(lambda z: z.imag)


def conjugate(a: Doubled) -> Doubled:
    return a.each(np.conjugate)


def _corrected(guess: Doubled, residual: Doubled, slope: Approx) -> Doubled:
    step = approx.divide(residual.rounded(), slope)
    return add(guess, of(step))


def divide(a: Doubled, b: Doubled) -> Doubled:
    guess = Doubled(a.high / b.high)
    return _corrected(guess, add(a, multiply(guess, b), True), b.rounded())


def sqrt(a: Doubled) -> Doubled:
    root = approx.sqrt(a.rounded())
    guess = Doubled(root.value)
    slope = approx.add(root, Approx(np.where(root.value == 0, approx.SMALLEST, root.value)[()]))
    return _corrected(guess, add(a, multiply(guess, guess), True), slope)


def magnitude(a: Doubled) -> Doubled:
    if a.is_complex:
        return sqrt(real(multiply(a, conjugate(a))))
    return a.each(lambda part: np.where(a.high < 0, -part, part)[()])


def _series(x: Doubled, powers: Sequence[int]) -> Doubled:
    """A polynomial in x, whose coefficients are the reciprocal factorials of `powers`.

    x is so small that float64 does for the later half.
    """
    large, small = powers[: len(powers) // 2], powers[len(powers) // 2 :]
    tail = np.polyval([1 / math.factorial(power) for power in reversed(small)], x.high)
    total = Doubled(tail, None, (8 * EPS + x.rounded().error()) * np.abs(tail))
    for power in reversed(large):
        total = add(multiply(total, x), _constant(mpmath.rgamma, power + 1))
    return total.widened(2 * np.abs(x.high) ** len(powers) / math.factorial(powers[-1] + 1))


@cache
def _table(function: Callable[[Any], Any]) -> Doubled:
    """Its values at even steps from 0 up to 1."""
    with mpmath.workprec(130):
        rows = [of_ball(Ball(function(mpmath.mpf(j) / _TABLE))) for j in range(_TABLE)]
    return Doubled(*(np.array([x or 0.0 for x in part]) for part in zip(*rows, strict=True)))


def _octave(share: Any) -> Any:
    return 2**share


def _turn(share: Any) -> Any:
    return mpmath.expjpi(2 * share)


def _reduced(x: Doubled, period: Doubled) -> tuple[Any, Doubled]:
    """The nearest whole number of the table's steps, and what is left, which must be small."""
    step = period.each(lambda part: part / _TABLE, lambda error: error / _TABLE)
    steps = np.rint(x.high / step.high)
    rest = add(x, multiply(Doubled(steps), step), True)
    sound = (np.abs(steps) < 2.0**50) & (rest.rounded().error() < 1e-3)
    return np.where(sound, steps, 0).astype(np.int64), rest.widened(np.where(sound, 0.0, np.inf))


def _two_pi() -> Any:
    return 2 * mpmath.pi


def cis(x: Doubled) -> Doubled:
    """exp(i x), for real x."""
    steps, rest = _reduced(x, _constant(_two_pi))
    square = multiply(rest, rest).each(np.negative)
    cosine = _series(square, range(0, _TERMS, 2))
    sine = multiply(rest, _series(square, range(1, _TERMS, 2)))
    start = _table(_turn).at(steps % _TABLE)
    return add(multiply(start, cosine), multiply(start.each(lambda z: 1j * z), sine))


def sin(x: Doubled) -> Doubled:
    return imaginary(cis(x))


def cos(x: Doubled) -> Doubled:
    return real(cis(x))


def exp(x: Doubled) -> Doubled:
    if x.is_complex:
        return multiply(exp(real(x)), cis(imaginary(x)))
    steps, rest = _reduced(x, _constant(mpmath.log, 2))
    octaves, place = np.divmod(steps, _TABLE)

    def scaled(part: Any) -> Any:
        return np.ldexp(part, np.clip(octaves, -2000, 2000).astype(np.int32))

    result = multiply(_table(_octave).at(place), _series(rest, range(_TERMS))).each(scaled, scaled)
    return result.widened((result.high < _UNDERFLOW) * (EPS * _UNDERFLOW))


def log(a: Doubled) -> Doubled:
    if a.is_complex:
        return of(approx.log(a.rounded()))
    guess = Doubled(np.log(a.high))
    gap = add(multiply(a, exp(guess.each(np.negative))), ONE, True)
    reach = np.abs(gap.high) + gap.rounded().error()
    return add(guess, gap).widened(np.where(reach < 0.1, reach**2, np.inf))


def log1p(a: Doubled) -> Doubled:
    return log(add(a, ONE))


def expm1(a: Doubled) -> Doubled:
    return add(exp(a), ONE, True)


def power(a: Doubled, b: Doubled) -> Doubled:
    if a.is_complex or b.is_complex:
        return of(approx.power(a.rounded(), b.rounded()))
    whole = (b.high == np.rint(b.high)) & (b.rounded().error() == 0)
    sign = np.where(a.high > 0, 1.0, np.where(whole, 1 - 2 * (b.high % 2), np.nan))[()]
    return exp(multiply(b, log(magnitude(a)))).each(lambda part: sign * part)


def within_a_turn(x: Doubled) -> Approx:
    """An angle less its whole turns."""
    turn = _constant(_two_pi)
    turns = np.rint(x.high / turn.high)
    # The turn's two halves are short, so that their products with the turns' halves are exact.
    (a1, a2), (b1, b2) = halves(turns), halves(turn.high)
    value = (((x.high - a1 * b1) - a1 * b2) - a2 * b1) - a2 * b2
    value = value + plus(x.low, -turns * turn.low)
    most = np.abs(turns).max()
    return Approx(value, 0.0, plus(x.error, np.float64(16 * EPS if most < 2.0**45 else np.inf)))


def total(a: Doubled) -> Ball:
    """The sum of a row of finite numbers, by adding the same leading bits of all at a time."""
    rest = a.high if a.low is None else np.concatenate([a.high, a.low])
    result = Ball(mpmath.mpf(0), mpmath.mpf(0 if a.error is None else float(a.error.sum())))
    for _ in range(5):
        if not (largest := np.abs(rest).max(initial=0.0)):
            return result
        top = leading(rest, largest, 51 - rest.size.bit_length())
        result, rest = result + top.sum().item(), rest - top
    return Ball(result.value, result.error + float(np.abs(rest).sum()))


def leading(values: Any, largest: Any, bits: int) -> Any:
    """Rounded to whole multiples of about `largest / 2**bits`."""
    shift = np.ldexp(1.5, np.frexp(largest)[1] + 52 - bits)
    shift = shift * (1 + 1j) if values.dtype.kind == "c" else shift
    return (values + shift) - shift

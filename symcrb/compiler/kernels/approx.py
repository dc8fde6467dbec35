"""Float64 arithmetic that carries a running bound on its error.

Values are NumPy scalars or arrays. A bound has a constant relative part, which costs nothing a
point, and an absolute part that appears only after something that can cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcrb.special.ops import EPS

SMALLEST = 2.0**-1074


class Approx(NamedTuple):
    """The truth is within `relative * |value| + absolute`. Where that is NaN, nothing is known.

    An infinite value with a finite `absolute` is exact, as from 1/0: overflow is marked as lost.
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
        return self.value if self.nonnegative else np.abs(self.value)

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
        return self.widened(tiny * floor) if tiny.any() else self


def plus(a: Any, b: Any) -> Any:
    """The sum of two absolute errors, of which None is zero."""
    return b if a is None else a if b is None else a + b


def given(value: Any) -> Approx:
    return Approx(value, nonnegative=value.dtype.kind != "c" and bool(value.min() >= 0))


def _rounding(value: Any, a: Approx, b: Approx) -> tuple[float, Any]:
    """The relative and absolute error of a sum or a product.

    It is none for exact multiples of 1/4 below 2^48, so that counts and orders stay exact.
    """
    if value.dtype.kind == "c":
        return 4 * EPS, None
    if not (a.exact and b.exact and (16 * float(value.flat[value.size // 3])).is_integer()):
        return EPS, None
    if not all((np.rint(4 * x) == 4 * x).all() for x in (a.value, b.value)):
        return EPS, None
    large = (np.abs(value) >= 2.0**48) & np.isfinite(value)
    return 0.0, np.where(large, EPS * np.abs(value), 0.0)[()] if large.any() else None


def add(a: Approx, b: Approx, subtract: bool = False) -> Approx:
    value = a.value - b.value if subtract else a.value + b.value
    relative, absolute = _rounding(value, a, b)
    absolute = plus(absolute, plus(a.absolute, b.absolute))
    if a.nonnegative and b.nonnegative and not subtract:
        return Approx(value, max(a.relative, b.relative) + relative, absolute, True)
    for term in (a, b):
        if term.relative:
            absolute = plus(absolute, term.relative * term.size())
    return Approx(value, relative, absolute)


def add_many(terms: Sequence[Approx], subtract: Sequence[bool]) -> Approx:
    """Of real terms with no absolute errors. Its bound is looser than `add`'s, and quicker."""
    value, size = terms[0].value + np.zeros(max(t.value.shape for t in terms)), terms[0].size()
    for term, minus in zip(terms[1:], subtract, strict=True):
        (np.subtract if minus else np.add)(value, term.value, out=value)
        size = size + term.size()
    return Approx(value, 0.0, (max(t.relative for t in terms) + len(subtract) * EPS) * size)


def _is_power_of_two(a: Approx) -> bool:
    return a.value.ndim == 0 and a.exact and not a.is_complex and abs(np.frexp(a.value)[0]) == 0.5


def multiply(a: Approx, b: Approx) -> Approx:
    value = a.value * b.value
    shifted = _is_power_of_two(a) or _is_power_of_two(b)
    rounding, absolute = (0.0, None) if shifted else _rounding(value, a, b)
    if a.absolute is None:
        a, b = b, a
    if a.absolute is not None and b.absolute is None:
        absolute = a.absolute * b.size()
    elif a.absolute is not None and a is b:
        absolute = (2 * a.size() + a.absolute) * a.absolute
    elif a.absolute is not None:
        absolute = (b.size() + b.absolute) * a.absolute + a.size() * b.absolute
    nonnegative = (a.nonnegative and b.nonnegative) or (a is b and not a.is_complex)
    return Approx(value, a.relative + b.relative + rounding, absolute, nonnegative)


def quotient(a: Any, b: Any) -> Any:
    return a / (b + 0.0)  # adding zero clears the sign of -0.0, so that 1/0 is always +inf


def divide(a: Approx, b: Approx) -> Approx:
    value = quotient(a.value, b.value)
    rounding = 0.0 if _is_power_of_two(b) else 8 * EPS if value.dtype.kind == "c" else EPS
    result = Approx(
        value, a.relative + b.relative + rounding, None, a.nonnegative and b.nonnegative
    )
    if b.absolute is not None:
        return result.widened(plus(a.absolute, result.size() * b.absolute) / _least(b))
    return result if a.absolute is None else result.widened(a.absolute / b.size())


def _least(a: Approx) -> Any:
    """A little under the least size that it could have; 0 if it could be near zero."""
    return np.maximum(a.size() - 2 * a.absolute, 0.0)


def _log_change(a: Approx) -> Any:
    """How far the log of it may be off. None if it is exact."""
    if a.exact:
        return None
    change = a.relative if a.absolute is None else a.relative + a.absolute / _least(a)
    if a.is_complex:  # it may be on the other side of the cut
        return np.where((a.value.real < 0) & (np.abs(a.value.imag) <= a.error()), np.inf, change)
    return np.asarray(change, np.float64)[()]


def _grown(result: Approx, log_change: Any, uniform: float = 64 * EPS) -> Approx:
    """Add to an exponential the error of an exponent that may be off by `log_change`.

    If the worst is below `uniform`, it stands for all, which spares later steps an array.
    """
    size = result.size()
    if not (size.min() > SMALLEST / EPS and size.max() < np.inf):
        result = result.lost_where(np.isinf(size)).floored()
    if log_change is None:
        return result
    largest = log_change.max()
    if largest < uniform:
        return result._replace(relative=result.relative + float(largest))
    growth = 1.01 * log_change if largest < 0.01 else np.expm1(log_change)
    return result.widened(growth * plus(size, result.absolute))


def exp(a: Approx, uniform: float = 64 * EPS) -> Approx:
    result = Approx(np.exp(a.value), 4 * EPS, None, not a.is_complex)
    if a.exact:
        return _grown(result, None)
    if a.is_complex:
        return _grown(result, a.error())
    if a.absolute is None and (largest := a.relative * a.size().max()) < uniform:
        return _grown(result, largest, uniform)
    change = a.error()
    if not change.max() < 1:
        change = a.reported_error()
        change = np.where(a.value + change < -750, 0.0, change)  # zero, however far off
    return _grown(result, change, uniform)


def expm1(a: Approx, exponential: Approx) -> Approx:
    """From exp(a), which is often needed anyway. NumPy's slow expm1 serves only near zero."""
    value = exponential.value - 1
    result = Approx(value, EPS, exponential.error())
    near = np.abs(value) < 0.1
    if a.is_complex or not near.any():
        return result
    index = near.nonzero() if near.ndim else ...
    value, error, small = (
        np.array(value),
        np.array(np.broadcast_to(result.absolute, near.shape)),
        a.at(index),
    )
    value[index] = np.expm1(small.value)
    error[index] = 8 * EPS * np.abs(value[index]) + 1.2 * np.expm1(small.error()) + SMALLEST
    return Approx(value[()], EPS, error[()])


def power(a: Approx, b: Approx) -> Approx:
    if a.is_complex or b.is_complex:
        return exp(multiply(b, log(a)))
    change = None if a.exact else _log_change(a) * plus(b.size(), b.absolute)
    if not b.exact:
        error = b.error()
        change = plus(change, np.where(error == 0, 0.0, np.abs(np.log(a.value)) * error))
    return _grown(Approx(np.power(a.value + 0.0, b.value), 2 * EPS, None, a.nonnegative), change)


def log(a: Approx) -> Approx:
    result = Approx(np.log(a.value), 4 * EPS, _log_change(a))
    return result.widened(np.float64(2 * EPS)) if a.is_complex else result


def sqrt(a: Approx) -> Approx:
    result = Approx(np.sqrt(a.value), a.relative / 2 + EPS, None, not a.is_complex)
    if a.is_complex:
        return result.widened(plus(np.float64(4 * EPS), _log_change(a)) * result.size())
    if a.absolute is None:
        return result
    return result.widened(a.absolute / np.sqrt(np.maximum(a.value - a.absolute, 0.0) + SMALLEST))


def magnitude(a: Approx) -> Approx:
    return Approx(a.size(), a.relative + 2 * EPS * a.is_complex, a.absolute, True)


def as_real(a: Approx) -> Approx:
    """A complex value where a real one is needed: lost, unless its imaginary part could be zero."""
    if not a.is_complex:
        return a
    return Approx(a.value.real, 0.0, a.error()).lost_where(np.abs(a.value.imag) > a.error())


def probe(
    function: Callable[..., Sequence[Any]],
    args: Sequence[Approx],
    position: int,
    values: Sequence[Any],
    *,
    smooth: bool,
) -> list[Any]:
    """How far one argument's error could move each of a function's values, found by moving it.

    One side is enough for a smooth function, until the error is large enough to show a curve.
    """
    moved, arg = [item.value for item in args], args[position]
    error, size = arg.reported_error(), arg.size()
    step = np.where(error == 0, 0.0, np.maximum(error, 4 * EPS * size))[()]
    small = bool(((error < 1e-9 * size) | (error == 0)).all())
    changes: list[Any] = [0.0] * len(values)
    for side in (1, -1, 1j, -1j)[: 4 if arg.is_complex else 1 if smooth and small else 2]:
        moved[position] = arg.value + side * step
        pairs = zip(changes, function(*moved), values, strict=True)
        changes = [np.maximum(c, np.where(new == old, 0, abs(new - old))) for c, new, old in pairs]
    if small:
        return [2 * change for change in changes]
    telling = error < 1e-3 * np.maximum(size, 1.0)  # a wider step could stride over a peak
    return [np.where(telling, 2 * change, np.inf)[()] for change in changes]

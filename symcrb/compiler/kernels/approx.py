"""The error bound's rules for the steps that only kernels take. Those of arithmetic come first.

Like those, each runs at once on arrays and is recorded on traced values.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np

from symcrb.special import approx, ops
from symcrb.special.approx import SMALLEST, Approx, add, exp, grown, log, log_change, multiply, plus
from symcrb.special.ops import EPS, cases
from symcrb.special.trace import Value

__all__ = ["EPS", "SMALLEST", "Approx", "add", "exp", "log", "multiply", "plus"]


def given(value: Any) -> Approx:
    return Approx(value, nonnegative=value.dtype.kind != "c" and bool(value.min() >= 0))


def in_range(result: Approx, args: Sequence[Approx], *, additive: bool) -> Approx:
    """Allow for overflow and underflow in a sum, a product or a quotient.

    A result that an exact infinity or an exact zero decides is exact too.
    """
    size = result.size()

    def at_the_ends() -> Any:
        limiting = reduce(
            or_, (np.isinf(a.value) | ((a.value == 0) & ~np.bool_(additive)) for a in args)
        )
        known = reduce(and_, map(partial(_is_known, additive=additive), args))
        lost = np.where(size < np.inf, 2 * SMALLEST, np.inf)
        return np.where(limiting & known & (size == size), 0.0, plus(result.absolute, lost))[()]

    usual = size < np.inf if additive else (size < np.inf) & (size > 2 * SMALLEST / EPS)
    if usual.all():
        return result
    absolute = np.float64(0) if result.absolute is None else result.absolute
    return result._replace(absolute=cases(usual, lambda: absolute, at_the_ends))


def _is_known(a: Approx, additive: bool) -> Any:
    """Whether its error could not change what it makes of an infinity."""
    if a.absolute is None:
        return np.True_
    return a.absolute < np.inf if additive else (a.absolute < a.size()) | (a.absolute == 0)


def add_many(terms: Sequence[Approx], subtract: Sequence[bool]) -> Approx:
    """Of real terms with no absolute errors. Its bound is looser than `add`'s, and quicker."""
    value, size = terms[0].value + np.zeros(max(t.value.shape for t in terms)), terms[0].size()
    for term, minus in zip(terms[1:], subtract, strict=True):
        (np.subtract if minus else np.add)(value, term.value, out=value)
        size = size + term.size()
    return Approx(value, 0.0, (max(t.relative for t in terms) + len(subtract) * EPS) * size)


def quotient(a: Any, b: Any) -> Any:
    return a / (b + 0.0)  # adding zero clears the sign of -0.0, so that 1/0 is always +inf


def divide(a: Approx, b: Approx, may_be_exact: bool = True) -> Approx:
    return approx.divide(a, b._replace(value=b.value + 0.0), may_be_exact)


def expm1(a: Approx) -> Approx:
    if a.is_complex:
        return add(exp(a), Approx(np.float64(1)), True)
    value = np.expm1(a.value)
    if a.absolute is None and (a.value < 1).all():  # there it magnifies an error less than twice
        return Approx(value, 4 * EPS + 2 * a.relative)
    result = Approx(value, 4 * EPS).lost_where(np.isinf(value))
    if a.exact:
        return result
    change = a.error()
    slope = value + (1 + 4 * EPS)
    return result.widened(
        cases(change < 0.01, lambda: 1.01 * change * slope, lambda: exp(a).error())
    )


def raised(a: Any, b: Any) -> Any:
    """NumPy rounds these three exponents in its own way, but only when they are scalars."""
    value = np.power(a := a + 0.0, b)
    if value.dtype.kind == "c":
        return value

    def by_arithmetic() -> Any:
        return np.where(b == 2, a * a, np.where(b == -1, 1 / a, np.sqrt(a)))[()]

    return cases((b != 2) & (b != -1) & (b != 0.5), lambda: value, by_arithmetic)


def power(a: Approx, b: Approx) -> Approx:
    if a.is_complex or b.is_complex:
        return exp(multiply(b, log(a)))
    change = None if a.exact else log_change(a) * plus(b.size(), b.absolute)
    value, relative = raised(a.value, b.value), 2 * EPS
    is_rounded = b.absolute is None and 0 < b.relative <= 2 * EPS
    if is_rounded and isinstance(value, Value) and ((value > 1e-300) & (value < 1e300)).all():
        relative += 700 * b.relative  # |b log(a)| is no more than that, which spares a log
    elif not b.exact:
        error = b.error()
        change = plus(change, np.where(error == 0, 0.0, np.abs(np.log(a.value)) * error)[()])
    return grown(Approx(value, relative, None, a.nonnegative), change)


def sqrt(a: Approx) -> Approx:
    result = Approx(np.sqrt(a.value), a.relative / 2 + EPS, None, not a.is_complex)
    if a.is_complex:
        return result.widened(plus(np.float64(4 * EPS), log_change(a)) * result.size())
    if a.absolute is not None and isinstance(root := result.value, Value) and not a.relative:
        own = np.where(approx.is_product(a.value, root, root), 0.0, EPS * root)
        result = Approx(root, 0.0, own, True)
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
) -> Sequence[Any]:
    """How far one argument's error could move each of a function's values, found by moving it.

    One side is enough for a smooth function, until the error is large enough to show a curve.
    """
    moved, arg = [item.value for item in args], args[position]
    error, size = arg.reported_error(), arg.size()
    step = np.where(error == 0, 0.0, np.maximum(error, 4 * EPS * size))[()]
    small, zeros = (error < 1e-9 * size) | (error == 0), [np.float64(0)] * len(values)

    def towards(side: Any, *worst: Any) -> list[Any]:
        moved[position] = arg.value + side * step
        rows = zip(worst, function(*moved), values, strict=True)
        return [np.maximum(c, np.where(new == old, 0, abs(new - old))) for c, new, old in rows]

    def one_side(side: Any, *worst: Any) -> Any:
        return (-side, *towards(side, *worst)), (side > 0) & ~(small & smooth)

    def changes() -> list[Any]:
        if any(isinstance(value, Value) for value in values):  # a loop prints the function once
            worst = list(ops.loop(one_side, (1, *zeros), limit=2)[1:])
        else:
            sides = (1, -1, 1j, -1j)[: 4 if arg.is_complex else 1 if smooth and small.all() else 2]
            worst = reduce(lambda so_far, side: towards(side, *so_far), sides, zeros)
        if small.all():
            return [2 * change for change in worst]
        telling = error < 1e-3 * np.maximum(size, 1.0)  # a wider step could stride over a peak
        return [np.where(telling, 2 * change, np.inf)[()] for change in worst]

    return ops.branch(error == 0, zeros.copy, changes) if isinstance(error, Value) else changes()


def by_slope(error: Any, linear: Callable[[], Any], probed: Callable[[], Any]) -> Any:
    """The change that an argument's error makes. A stated slope holds only nearby."""
    return cases(error < 1e-6, linear, probed)

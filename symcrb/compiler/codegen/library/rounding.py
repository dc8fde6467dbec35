"""The error bound of each elementwise operation, from its result and its operands with theirs.

A first-order bound serves while it is small and the result is far from the ends of the range.
Otherwise the operation is done again at the corners of the box that holds its true operands.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import product
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from symcrb.compiler.codegen.library.calls import helper
from symcrb.compiler.codegen.library.number import ZERO, is_zero, over, plus, times, total
from symcrb.compiler.codegen.library.uncertainty import (
    LARGEST,
    UNDERFLOW,
    enclosure,
    is_normal,
    is_short,
    low_bits,
)
from symcrb.special import ops, trace
from symcrb.special.ops import EPS, INF, NAN, Real, is_whole
from symcrb.special.trace import Value

_LIBM = 4 * EPS


class Bounded(NamedTuple):
    value: Real
    error: Real


def _product(r: Real, a: Bounded, b: Bounded) -> Real:
    return plus(times(a.error, abs(b.value)), times(b.error, abs(a.value)))


def _quotient(r: Real, a: Bounded, b: Bounded) -> Real:
    size = abs(b.value)
    return plus(over(a.error, size), times(over(b.error, size), abs(r)))


def _power(r: Real, a: Bounded, b: Bounded) -> Real:
    size = abs(a.value)
    by_base = times(over(a.error, ops.maximum(size - a.error, 0.0)), abs(b.value) + b.error)
    return times(plus(by_base, times(b.error, abs(ops.log(size)) + math.pi)), abs(r))


def _is_product(r: Real, a: Real, b: Real) -> Real:
    return is_short(a) & is_short(b) & ops.equal(a * b, r)


class _ErrorRule(NamedTuple):
    """For an operation that is monotonic in each operand."""

    rounding: float  # relative
    inherited: Callable[..., Real] | None = None  # to first order; with None, corners always serve
    is_exact: Callable[..., Real] = lambda r, *args: np.False_  # it did not round


_RULES = {
    "add": _ErrorRule(EPS),
    "multiply": _ErrorRule(EPS, _product, _is_product),
    "divide": _ErrorRule(EPS, _quotient, lambda r, a, b: _is_product(a, r, b) | ops.equal(a, b)),
    "sqrt": _ErrorRule(
        EPS, lambda r, a: times(0.5, over(a.error, r)), lambda r, a: _is_product(a, r, r)
    ),
    # Whole powers of whole numbers are exact in every libm.
    "power": _ErrorRule(
        _LIBM, _power, lambda r, a, b: is_short(r) & is_whole(a) & (is_whole(b) & (b >= 0))
    ),
    "exp": _ErrorRule(_LIBM, lambda r, a: times(a.error, r)),
    "log": _ErrorRule(_LIBM, lambda r, a: over(a.error, a.value), lambda r, a: ops.equal(a, 1)),
    "log1p": _ErrorRule(_LIBM, lambda r, a: over(a.error, 1 + a.value)),
    "expm1": _ErrorRule(
        _LIBM, lambda r, a: times(a.error * (1 + a.error), ops.exp(a.value + a.error))
    ),
    "atan": _ErrorRule(_LIBM),
    **dict.fromkeys(("minimum", "maximum", "floor", "ceil"), _ErrorRule(0.0)),
}


def error_after(op: str, result: Real, *operands: Bounded) -> Real:
    first, last = operands[0], operands[-1]
    if op in ("negative", "abs"):
        return first.error
    if op == "copysign":
        sure = (abs(last.value) > last.error) | ops.equal(last.error, 0)
        return first.error + ops.select(sure, 0.0, 2 * abs(result))
    if op in ("sin", "cos"):
        return plus(first.error, _LIBM * abs(result))
    if op == "tan":
        turn = first.error * (1 + abs(result))  # against the distance to a pole
        return ops.select(turn < 1e-3, turn * (1 + abs(result)) + _LIBM * abs(result), NAN)
    if op == "subtract":
        op, operands = "add", (first, last._replace(value=-last.value))
    if not _RULES[op].rounding and all(is_zero(x.error) for x in operands):
        return ZERO
    if op in ("multiply", "divide") and _is_power_of_two(last):
        factor = last.value if op == "multiply" else 1 / last.value
        op, operands = "scaling", (first, Bounded(factor, ZERO))
    elif op == "multiply" and _is_power_of_two(first):
        op, operands = "scaling", (last, first)
    return _function(op, tuple(is_zero(x.error) for x in operands))((result, operands))


def _is_power_of_two(x: Bounded) -> bool:
    return (
        not isinstance(x.value, Value) and is_zero(x.error) and abs(math.frexp(x.value)[0]) == 0.5
    )


def _example(exact: Sequence[bool]) -> tuple[Value, list[Bounded]]:
    pairs = zip("ab", exact, strict=False)
    operands = [
        Bounded(Value(name), ZERO if sure else Value(f"{name}_error")) for name, sure in pairs
    ]
    return Value("result"), operands


@cache
def _function(op: str, exact: tuple[bool, ...]) -> Callable[[Any], Real]:
    """One helper serves every use of an operation that has the same operands exact."""
    if op != "add" and op != "scaling" and _RULES[op].inherited is None:
        return _at_corners(op, len(exact))
    doc = f"A bound on the error of the result of {op}."
    return helper(f"{op}_error", doc, lambda nest: _error(op, nest[0], *nest[1]), _example(exact))


def _error(op: str, r: Real, *operands: Bounded) -> Real:
    if op == "add":
        (a, a_error), (b, b_error) = operands
        taken = r - a
        error = total([a_error, b_error, abs((a - (r - taken)) + (b - taken))])  # Knuth's two-sum
        usual = error < INF
    elif op == "scaling":
        op, error, usual = "multiply", _product(r, *operands), is_normal(r)
    else:
        rounding, inherited, _ = _RULES[op]
        assert inherited is not None
        error = plus(inherited(r, *operands), rounding * abs(r)) + UNDERFLOW
        # This holds the error under 1e-4 of the result. It also fails for 0, for infinity, and for
        # a result so short that it may be exact.
        usual = error < 2.0**13 * low_bits(r)
    return ops.branch(usual, lambda: error, lambda: _at_corners(op, len(operands))((r, operands)))


@cache
def _at_corners(op: str, count: int) -> Callable[[Any], Real]:
    doc = f"A bound on the error of the result of {op}, however large that or its operands are."
    example = _example([False] * count)
    return helper(f"{op}_spread", doc, lambda nest: _spread(op, nest[0], *nest[1]), example)


def _spread(op: str, r: Real, *operands: Bounded) -> Real:
    rule, values = _RULES[op], [x.value for x in operands]
    exact = [ops.equal(x.error, 0) for x in operands]
    # With an operand that is exactly 0 or infinite, a result of 0 or infinity is exact too.
    limits = (ops.equal(x, 0) | (abs(x) >= INF) for x in values)
    limiting = reduce(or_, map(and_, exact, limits))

    def rounded() -> Real:
        corners, size = _corners(op, r, *operands), abs(r)
        spread = reduce(ops.maximum, (abs(corner - r) for corner in corners))
        if rule.rounding:
            own = rule.rounding * size + UNDERFLOW
            spread += ops.select(limiting & (ops.equal(size, 0) | ops.equal(size, 1)), 0.0, own)
        least = reduce(ops.minimum, (ops.copysign(1.0, r) * corner for corner in corners))
        overflown = ops.select(least > 0, 1 / ops.minimum(least, LARGEST), NAN)
        is_infinite = (least >= INF) & (limiting | (rule.rounding == 0))
        return ops.select(size < INF, spread, ops.select(is_infinite, 0.0, overflown))

    in_range = (is_normal(r) & is_normal(values[0])) | (op == "log")
    unrounded = reduce(and_, exact) & in_range & rule.is_exact(r, *values)
    return ops.branch(unrounded, lambda: ZERO, rounded)


def _corners(op: str, r: Real, *operands: Bounded) -> list[Real]:
    first, last = operands[0], operands[-1]
    if op == "power":
        operands = (first._replace(value=abs(first.value)), last)
    ends = [[box["low"], box["high"]] for box in (enclosure(*x) for x in operands)]
    if op in ("sqrt", "power"):  # a root of what may be just below 0 is just as small
        ends[0][0] = ops.maximum(ends[0][0], 0.0)
    if op == "divide":
        low, high = ends[1]
        ends[1][0] = ops.select((low > 0) | (high < 0) | ops.equal(last.error, 0), low, NAN)
    corners = [trace.apply(op, *corner) for corner in product(*ends)]
    if op != "power":
        return corners
    # The sign of a negative number's power turns with the exponent.
    turning = (first.value < 0) & (last.error > 0)
    turned = ops.select(turning, r * (1 - math.pi * last.error), r)
    return [*(ops.copysign(corner, r) for corner in corners), turned]


def polynomial_error(x: Bounded, coefficients: Sequence[float]) -> Real:
    """Horner's rule rounds the term of degree k at most 2 k + 1 times, and its coefficient once."""
    sizes, reach = np.abs(coefficients), plus(abs(x.value), x.error)
    roundings = 2 * np.arange(len(sizes), 0, -1)
    own = ops.polynomial(reach, list(EPS * roundings * sizes)) + UNDERFLOW
    return plus(own, times(x.error, ops.polynomial(reach, list(np.polyder(sizes)))))

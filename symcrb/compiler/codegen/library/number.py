"""Guarded numbers in printed code. Each step prints as its value, and one call for its bound.

A complex number is two parts with a bound each. A part that is the constant 0 costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.kernels.functions import FUNCTIONS, Function
from symcrb.compiler.kernels.operations import DIVIDE, MULTIPLY, SQRT, UNARY, Operation, Total
from symcrb.compiler.kernels.tape import in_range, is_arithmetic
from symcrb.special import ops, trace
from symcrb.special.approx import Approx, is_power_of_two
from symcrb.special.ops import INF, Real
from symcrb.special.trace import TraceBlock, Value

ZERO, ONE = Approx(np.float64(0)), Approx(np.float64(1))
_ADD = Total((False,))
_helpers: dict[Any, TraceBlock] = {}


def bounded(name: str, operation: Operation, *args: Approx, value: Real = None) -> Approx:
    """The operation's own rule, which is printed once under this name."""

    def rule(*args: Approx) -> Approx:
        result = operation.guarded(*args)
        return in_range(operation, result, args) if is_arithmetic(operation) else result

    if not any(isinstance(x, Value) for x in trace.leaves(args)):
        return rule(*args)
    value = operation.plain(*(arg.value for arg in args)) if value is None else value
    exact = [arg.exact and isinstance(operation, Function) for arg in args]
    return _with_error(name, rule, value, args, exact)


def _with_error(
    name: str, rule: Callable[..., Approx], value: Real, args: Iterable[Approx], exact: list[bool]
) -> Approx:
    def leaves(args: Iterable[Approx]) -> list[Real]:
        return [
            x
            for arg, is_exact in zip(args, exact, strict=True)
            for x in arg.leaves()[: 2 - is_exact]
        ]

    truths = [trace.is_boolean(arg.value) for arg in args]
    if (key := (name, *exact, *truths)) not in _helpers:
        own = [
            Approx(Value(x, is_truth), 0.0, None if is_exact else Value(f"{x}_error"))
            for x, is_exact, is_truth in zip("abc", exact, truths, strict=False)
        ]
        block, (result, error) = trace.record(leaves(own), lambda: _finite_part(rule(*own)))
        block.params = (named(result, "result"), *block.params)  # which the caller has at hand
        block.statements = [s for s in block.statements if not any(x is result for x in s.results)]
        _helpers[key] = trace.prune(block, [error])
    doc, block = f"A bound on the error of the result of {name}.", _helpers[key]
    error = trace.call(f"{name}_error", doc, block, block.results[0], (value, *leaves(args)))
    return Approx(value, 0.0, None if trace.is_zero(error) else error)


def _finite_part(result: Approx) -> tuple[Real, Real]:
    """Its value and its whole error, in which an infinity has no relative part."""
    if not result.relative:
        return result.leaves()
    size = ops.select(result.size() < INF, result.size(), 0.0)
    return result.value, result._replace(value=size, nonnegative=True).error()


def is_zero(x: Approx) -> bool:
    return x.exact and trace.is_zero(x.value)


def _is_one(x: Approx) -> bool:
    return x.exact and not isinstance(x.value, Value) and x.value == 1


def plus(a: Approx, b: Approx) -> Approx:
    return a if is_zero(b) else b if is_zero(a) else bounded("add", _ADD, a, b)


def minus(a: Approx, b: Approx) -> Approx:
    if is_zero(a) or is_zero(b):
        return a if is_zero(b) else -b
    return bounded("add", _ADD, a, -b, value=a.value - b.value)


def _scaling(a: Approx, factor: Approx) -> Approx:
    result = Approx(a.value * factor.value, 0.0, a.error() * factor.size())
    return in_range(MULTIPLY, result, (a, factor))


def times(a: Approx, b: Approx) -> Approx:
    a, b = (b, a) if is_power_of_two(a) and not _is_one(b) else (a, b)
    if is_zero(a) or is_zero(b) or _is_one(b):
        return a if _is_one(b) else ZERO
    if is_power_of_two(b) and isinstance(a.value, Value):
        return _with_error("scaling", _scaling, a.value * b.value, (a, b), [False, True])
    return bounded("multiply", MULTIPLY, a, b)


def over(a: Approx, b: Approx) -> Approx:
    if is_power_of_two(b) or is_zero(a):
        return a if is_zero(a) else times(a, Approx(1 / b.value))
    return bounded("divide", DIVIDE, a, b)


def root(a: Approx) -> Approx:
    return bounded("sqrt", SQRT, a)


def applied(function: type, *args: Approx) -> Approx:
    return bounded(function.__name__, UNARY.get(function) or FUNCTIONS[function], *args)


def total(terms: Iterable[Approx]) -> Approx:
    return reduce(plus, terms, ZERO)


def dot(a: Iterable[Approx], b: Iterable[Approx]) -> Approx:
    return total(times(x, y) for x, y in zip(a, b, strict=True))


class Number(NamedTuple):
    re: Approx
    im: Approx = ZERO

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
        size = Approx(other.size())  # scaling keeps the squares in range
        unit = other.over(Number(size))
        return self.times(unit.conjugate()).over(Number(times(size, dot(unit, unit))))

    def conjugate(self) -> Number:
        return Number(self.re, minus(ZERO, self.im))

    def size(self) -> Real:
        """Within a factor of the root of 2 of the magnitude, and cheaper."""
        return self.re.size() if self.is_real else self.re.size() + self.im.size()

    def magnitude(self) -> Approx:
        if self.is_real:
            return self.re._replace(value=self.re.size())
        unit = self.over(Number(size := Approx(self.size())))
        at_zero = Approx(size.value, 0.0, self.re.error() + self.im.error())
        return ops.select(size.value == 0, at_zero, times(size, root(dot(unit, unit))))

    def exp(self) -> Number:
        size = ONE if is_zero(self.re) else applied(sp.exp, self.re)
        if self.is_real:
            return Number(size)
        return Number(size).times(Number(applied(sp.cos, self.im), applied(sp.sin, self.im)))

    def log(self) -> Number:
        return Number(applied(sp.log, self.magnitude()), applied(sp.atan2, self.im, self.re))

"""The nodes that an expression compiles to, and the arithmetic ones among them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import mpmath
import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1

from symcrb.compiler.kernels import approx, doubled
from symcrb.compiler.kernels.approx import EPS, Approx
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.special import ball
from symcrb.special.ball import Ball


class Operation:
    """One step, in each of the ways to evaluate it."""

    # Whether `precise` must see arguments that are lost or undefined, or only passes them on.
    tolerant: ClassVar[bool] = False
    costly: ClassVar[bool] = False  # so that a second try in logs must have a fair chance
    traceable = False  # whether `plain` and `guarded` also take traced values

    def plain(self, *values: Any) -> Any:
        """In float64, with no error bound."""
        result = self.guarded(*map(Approx, values))
        return result.value if isinstance(result, Approx) else [item.value for item in result]

    def guarded(self, *args: Any) -> Any:
        """In float64, from and to `Approx`. A step with several results returns a list."""
        raise NotImplementedError

    def doubled(self, *args: Any) -> Any:
        """From and to `Doubled`. Unless a step knows better, it has only float64's digits."""
        result = self.guarded(*_each(Doubled.rounded, list(args)))
        return _each(doubled.of, result)

    def precise(self, args: Sequence[Any], decisive: bool) -> Any:
        """In mpmath, from and to `Ball`.

        `decisive` says that the precision is so high that what could be equal is equal.
        """
        raise NotImplementedError

    def is_saturated(self, args: Sequence[Ball], result: Ball) -> bool:
        """Whether the result is so near a limit that this precision cannot see the difference."""
        return False

    def width(self) -> int:
        """About how many arrays it holds at once, which sets the size of a block of points."""
        return 1


def _each(change: Callable[[Any], Any], nest: Any) -> Any:
    return [_each(change, item) for item in nest] if isinstance(nest, list) else change(nest)


class Results(list[Ball]):
    """A step's results in mpmath, with the widest scale that it met on the way, in bits."""

    def __init__(self, results: Sequence[Ball], depth: float) -> None:
        super().__init__(results)
        self.depth = depth


class Implicit(sp.Function):
    """A real function with no formula. A subclass brings the operation that solves for it."""

    is_real = True
    operation: ClassVar[Operation]


class Joint(sp.Expr):
    """One of the results of a step that finds several: `(step, position, *operands)`.

    The step is an atom that brings its `operation`. `hidden` lists the expressions inside it.
    """

    hidden: Sequence[sp.Basic]


@dataclass(eq=False)
class Node:
    operation: Operation
    inputs: tuple[Node, ...] = ()
    precise_inputs: tuple[Node, ...] | None = None  # where mpmath needs other inputs
    source: sp.Basic | None = None  # the part of the expression that it computes, for messages


class Constant(Operation):
    def __init__(self, number: sp.Expr) -> None:
        self.number, self.traceable = number, number is not sp.I
        if number is sp.I or number.is_Boolean:
            self.approx = Approx(np.complex128(1j) if number is sp.I else np.bool_(bool(number)))
            return
        value = np.float64(np.inf if number is sp.zoo else float(number))
        self.approx = Approx(value, EPS * number.is_NumberSymbol, nonnegative=bool(value >= 0))
        if number.is_Rational or number.is_Float:
            if not np.isfinite(value):
                self.approx = self.approx.lost_where(np.True_)
            elif sp.Rational(float(value)) != sp.Rational(number):
                self.approx = self.approx._replace(relative=EPS).floored()

    def guarded(self, *args: Any) -> Approx:
        return self.approx

    def doubled(self, *args: Any) -> Doubled:
        return self._doubled

    @cached_property
    def _doubled(self) -> Doubled:
        with mpmath.workprec(130):
            return doubled.of_ball(self.precise([], False))

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        if self.number.is_Boolean:
            return Ball(bool(self.number))
        if self.approx.exact:
            return Ball(mpmath.mpmathify(self.approx.value.item()))
        return ball.of_number(self.number)


@dataclass
class Total(Operation):
    """The first term, with each of the others added or subtracted in order."""

    subtract: tuple[bool, ...]
    traceable = True

    def plain(self, *values: Any) -> Any:
        return self.fold(lambda a, b, subtract: a - b if subtract else a + b, values)

    def guarded(self, *args: Approx, may_be_exact: bool = True) -> Approx:
        return self.fold(partial(approx.add, may_be_exact=may_be_exact), args)

    def doubled(self, *args: Doubled) -> Doubled:
        return self.fold(doubled.add, args)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        return self.plain(*args)

    def fold(self, add: Callable[..., Any], terms: Sequence[Any]) -> Any:
        total, *rest = terms
        for term, subtract in zip(rest, self.subtract, strict=True):
            total = add(total, term, subtract)
        return total


class TotalOfMany(Total):
    """For the members of a sum, such as a row of a design times the parameters."""

    def guarded(self, *args: Approx, may_be_exact: bool = True) -> Approx:
        varying = [arg for arg in args if isinstance(arg.value, np.ndarray)]
        is_plain = all(arg.absolute is None and not arg.is_complex for arg in args)
        if not (is_plain and len(varying) > 2) or all(arg.exact or arg.nonnegative for arg in args):
            return super().guarded(*args, may_be_exact=may_be_exact)
        return approx.add_many(args, self.subtract)


@dataclass
class Arithmetic(Operation):
    in_numpy: Callable[..., Any]
    with_bound: Callable[..., Approx]
    in_mpmath: Callable[..., Ball]
    in_pairs: Callable[..., Doubled]
    traceable = True

    def plain(self, *values: Any) -> Any:
        return self.in_numpy(*values)

    def guarded(self, *args: Approx, **options: bool) -> Approx:
        return self.with_bound(*args, **options)

    def doubled(self, *args: Doubled) -> Doubled:
        return self.in_pairs(*args)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        return self.in_mpmath(*args)


@dataclass
class Pick(Operation):
    """One result of a step that has several."""

    index: int

    def plain(self, *values: Any) -> Any:
        return values[0][self.index]

    guarded = doubled = plain

    def precise(self, args: Sequence[Any], decisive: bool) -> Ball:
        return args[0] if isinstance(args[0], Ball) else args[0][self.index]


def _exp(a: Ball) -> Ball:
    if mpmath.isinf(a.value):
        return Ball(mpmath.exp(a.value))
    highest = a.value.real + a.error
    if (a.error > 1 or ball.is_vast(a)) and highest < -1:
        return Ball(ball.ZERO, mpmath.exp(max(highest, -(2**64))))
    if a.error > 1 or ball.is_vast(a):
        return ball.LOST
    value = mpmath.exp(a.value)
    return ball.rounded(value, 2 * a.error * abs(value), bits=2)


def _power(base: Any, exponent: Any) -> Any:
    if ball.is_vast(Ball(exponent)):
        raise OverflowError
    if base == 0 and exponent.real < 0:
        return mpmath.inf
    with mpmath.extraprec(max(0, mpmath.mag(exponent)) + 20 if mpmath.isnormal(exponent) else 0):
        return mpmath.power(base, exponent)


def _is_well_above_zero(a: Ball) -> bool:
    return isinstance(a.value, mpmath.mpf) and mpmath.ldexp(a.error, 30) < a.value < mpmath.inf


def _log(a: Ball) -> Ball:
    if not _is_well_above_zero(a):
        return ball.apply(mpmath.log, [a], smooth=True)
    return ball.rounded(mpmath.log(a.value), 2 * a.error / a.value, bits=8)


def _sqrt(a: Ball) -> Ball:
    if not _is_well_above_zero(a):
        return ball.apply(mpmath.sqrt, [a], smooth=True)
    value = mpmath.sqrt(a.value)
    return ball.rounded(value, a.error / value, bits=8)


def _raised(base: Ball, exponent: Ball) -> Ball:
    if _is_well_above_zero(base) and abs(exponent.value) < 1e9:
        drift = abs(exponent.value) * base.error / base.value  # of the result's log
        drift += (abs(mpmath.mag(base.value)) + 2) * exponent.error
        if drift < 1e-9:
            value = _power(base.value, exponent.value)
            return ball.rounded(value, 2 * drift * abs(value), bits=8)
    return ball.apply(_power, [base, exponent], smooth=True)


def _magnitude(a: Ball) -> Ball:
    size = abs(a.value)
    return ball.rounded(size, a.error) if isinstance(a.value, mpmath.mpc) else Ball(size, a.error)


def _part(take: Callable[[Any], Any]) -> Arithmetic:
    def with_bound(a: Approx) -> Approx:
        value = take(a.value)
        return Approx(value, 0.0, None if a.exact else a.error())

    return Arithmetic(
        take, with_bound, lambda a: Ball(take(a.value), a.error), lambda a: a.each(take)
    )


NEGATE = Arithmetic(operator.neg, operator.neg, operator.neg, lambda a: a.each(np.negative))
MULTIPLY = Arithmetic(np.multiply, approx.multiply, operator.mul, doubled.multiply)
DIVIDE = Arithmetic(approx.quotient, approx.divide, operator.truediv, doubled.divide)
POWER = Arithmetic(approx.raised, approx.power, _raised, doubled.power)
SQRT = Arithmetic(np.sqrt, approx.sqrt, _sqrt, doubled.sqrt)
_EXPM1 = Arithmetic(
    np.expm1,
    approx.expm1,
    lambda a: ball.apply(mpmath.expm1, [a], smooth=True),
    doubled.expm1,
)
EXP_OF_MANY = Arithmetic(np.exp, partial(approx.exp, uniform=512 * EPS), _exp, doubled.exp)
UNARY: dict[type, Operation] = {
    sp.exp: Arithmetic(np.exp, approx.exp, _exp, doubled.exp),
    expm1: _EXPM1,
    sp.log: Arithmetic(np.log, approx.log, _log, doubled.log),
    sp.Abs: Arithmetic(np.abs, approx.magnitude, _magnitude, doubled.magnitude),
    sp.re: _part(lambda z: z.real),
    sp.im: _part(lambda z: z.imag),
    sp.conjugate: _part(lambda z: z.conjugate()),
}

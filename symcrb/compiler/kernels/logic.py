"""Comparisons and choices. A truth value's error is infinite where it could be the opposite."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.operations import Operation
from symcrb.special import ball
from symcrb.special.ball import Ball


def _too_close(a: Approx, b: Approx) -> Any:
    error = a.reported_error() + b.reported_error()
    return ~(np.abs(a.value - b.value) > 2 * error) & (error != 0)


@dataclass
class Relation(Operation):
    """As in NumPy, a comparison with an undefined value is false, except for `!=`."""

    relation: Callable[[Any, Any], Any]
    tolerant = traceable = True

    def plain(self, *values: Any) -> Any:
        return self.relation(*values)

    def guarded(self, *args: Approx) -> Approx:
        a, b = map(approx.as_real, args)
        result = Approx(self.relation(a.value, b.value))
        return result if a.exact and b.exact else result.lost_where(_too_close(a, b))

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        a, b = args
        if self.relation not in (operator.eq, operator.ne):
            a, b = ball.as_real(a), ball.as_real(b)
        if ball.is_lost(a) or ball.is_lost(b):
            return ball.LOST
        difference = a - b
        if difference.error and difference.may_be_zero():
            return Ball(self.relation(0, 0)) if decisive else ball.LOST
        return Ball(self.relation(a.value, b.value))


@dataclass
class Connective(Operation):
    """`Or` if one true argument decides it, and `And` if one false argument does."""

    decided_by: bool
    tolerant = traceable = True

    def plain(self, *values: Any) -> Any:
        return reduce(operator.or_ if self.decided_by else operator.and_, values)

    def guarded(self, *args: Approx) -> Approx:
        result = Approx(self.plain(*(arg.value for arg in args)))
        if all(arg.exact for arg in args):
            return result
        doubts = [arg.error() != 0 for arg in args]
        deciding = ((a.value if self.decided_by else ~a.value) & (a.error() == 0) for a in args)
        return result.lost_where(reduce(operator.or_, doubts) & ~reduce(operator.or_, deciding))

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        if any(arg.value is self.decided_by for arg in args):
            return Ball(self.decided_by)
        return ball.LOST if any(map(ball.is_lost, args)) else Ball(not self.decided_by)


class Negation(Operation):
    traceable = True

    def guarded(self, *args: Approx) -> Approx:
        return args[0]._replace(value=~args[0].value)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        return Ball(not args[0].value)


class Choice(Operation):
    """Its arguments are a condition, a value if true and a value if false.

    In mpmath only the chosen one is evaluated, which `fallback.py` sees to.
    """

    traceable = True

    def guarded(self, *args: Approx) -> Approx:
        condition, a, b = args
        value = np.where(condition.value, a.value, b.value)[()]
        result = Approx(value, nonnegative=a.nonnegative and b.nonnegative)
        if not (a.exact and b.exact):
            errors = a.reported_error(), b.reported_error()
            result = result.widened(np.where(condition.value, *errors)[()])
        if condition.exact:
            return result
        if bool in (a.value.dtype, b.value.dtype):
            return result.lost_where(condition.error() != 0)
        either = np.abs(a.value - b.value) + a.error() + b.error()
        return result.widened(np.where(condition.error() == 0, 0.0, either)[()])

    def doubled(self, *args: Doubled) -> Doubled:
        condition, a, b = args
        parts = (
            np.where(condition.high, *(0.0 if x is None else x for x in pair))[()]
            for pair in zip(a, b, strict=True)
        )
        doubt = np.where(condition.rounded().error() == 0, 0.0, np.inf)[()]
        return Doubled(*parts).widened(doubt)


@dataclass
class Extreme(Operation):
    """The larger of two values, or the smaller."""

    larger: bool
    traceable = True

    def plain(self, *values: Any) -> Any:
        return (np.maximum if self.larger else np.minimum)(*values)

    def guarded(self, *args: Approx) -> Approx:
        a, b = map(approx.as_real, args)
        value = self.plain(a.value, b.value)
        if a.exact and b.exact:
            return Approx(value)
        winners = np.where(value == a.value, a.error(), b.error())
        return Approx(value, 0.0, np.where(_too_close(a, b), a.error() + b.error(), winners)[()])

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        a, b = map(ball.as_real, args)
        if mpmath.isnan(a.value) or mpmath.isnan(b.value):
            return ball.UNDEFINED
        winner = a if (a.value > b.value) == self.larger else b
        close = abs(a.value - b.value) <= a.error + b.error
        return Ball(winner.value, a.error + b.error) if close else winner

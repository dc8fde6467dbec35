"""The places where a condition changes, to more digits than a double holds if that matters.

Far from the origin, as at 1 GHz +- 1 Hz, rounding an edge would move 1e-7 of the probability.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.integration.roots import Function, sign_changes
from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.integrand import anchored
from symcrb.compiler.kernels.logspace import is_wide

Arrays = Sequence[np.ndarray]
_MOST_SECANTS = 3


class Edges(NamedTuple):
    """By (row, edge). Each is within `blur` of `place + shift`; an unused place is NaN."""

    place: np.ndarray
    shift: np.ndarray
    blur: np.ndarray


def row_function(program: Program, arrays: Arrays) -> Function:
    def at(rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (value, *spare), (error, *spare_error) = program.estimate(*(a[rows] for a in arrays), x)
        if not spare:
            return value, error
        usable = np.isfinite(value + error)  # a second output stands in for the first
        return np.where(usable, value, spare[0]), np.where(usable, error, spare_error[0])

    return at


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and exactly what the rounding took from it."""
    total = a + b
    from_b = total - a
    return total, np.where(np.isfinite(total), (a - (total - from_b)) + (b - from_b), 0.0)


class KnownEdge:
    """One that has a formula."""

    def __init__(self, place: sp.Expr, args: Sequence[sp.Symbol]) -> None:
        self.place, self.args = place, args
        self.terms = sp.Add.make_args(sp.expand_mul(place, deep=False))

    def summed(self, terms: Iterator[tuple[np.ndarray, np.ndarray]]) -> Arrays:
        """Place, shift and blur, from the next few values and errors, which are its terms'."""
        place, blur = next(terms)
        shift = np.zeros_like(place)
        for value, error in islice(terms, len(self.terms) - 1):
            place, lost = two_sum(place, value)
            shift, blur = shift + lost, blur + error
        return place, shift, blur

    @cached_property
    def _rest(self) -> Program:
        rounded = sp.Dummy(real=True)
        return Program([sp.UnevaluatedExpr(self.place) - rounded], [*self.args, rounded])

    def sharpened(self, arrays: Arrays, place: np.ndarray, blur: np.ndarray) -> Arrays:
        """The shifts and the blurs that are left, for flat arrays."""
        (shift,), (error,) = self._rest.settle(*arrays, place, rtol=1e-12, atol=1e-300)
        return shift, error


class Gap:
    """A function whose roots must be searched for."""

    def __init__(self, gap: sp.Expr, args: Sequence[sp.Symbol], x: sp.Symbol) -> None:
        self.gap, self._plain = gap, Program([gap], [*args, x])
        terms = sp.Add.make_args(gap)
        below = sp.Add(*(-term for term in terms if term.could_extract_minus_sign()))
        sides = gap + below, below
        # Two sides that underflow, or lie flat far from their crossing, still differ in their logs.
        self._in_logs = self._plain
        if 0 not in sides and any(is_wide(side) and side.has(x) for side in sides):
            self._in_logs = Program([sp.log(sides[0]) - sp.log(sides[1]), gap], [*args, x])

    def roots(self, arrays: Arrays, log_weight: Function, anchors: np.ndarray) -> Edges:
        function = row_function(self._in_logs, arrays)
        place, blur = sign_changes(function, log_weight, anchors, str(self.gap))
        return Edges(place, np.zeros_like(place), blur)

    @cached_property
    def _near(self) -> Program:
        *args, x = self._plain.args
        place = sp.symbols("anchor offset", cls=sp.Dummy, real=True)
        return Program([anchored(self.gap, x, *place)], [*args, *place])

    def sharpened(self, arrays: Arrays, place: np.ndarray, blur: np.ndarray) -> Arrays:
        """By ever shorter secants, each of which errs as the square of its length."""
        shift, error, reach = np.zeros_like(place), blur.copy(), 4 * blur
        due = np.arange(place.size)
        for round_ in range(_MOST_SECANTS):
            ends = shift[due] + np.outer([-1, 1], reach[due])
            given = (array[due] for array in (*arrays, place))
            ((before, after),), (noise,) = self._near.settle(*given, ends, rtol=1e-4)
            crosses = np.sign(before) * np.sign(after) < 0
            step, uncertainty = (
                (reach[due] * part / (before - after))[crosses]
                for part in (before + after, 2 * noise.sum(axis=0))
            )
            due = due[crosses]
            shift[due] += step
            if round_:
                error[due] = np.abs(step) / 5000 + np.abs(uncertainty)
                due = due[np.abs(step) > 1e-4 * blur[due]]
            reach /= 100
        return shift, error

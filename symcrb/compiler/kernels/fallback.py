"""Settle one point in mpmath, raising the precision until the error bounds are small enough.

No precision can show that a quantity is exactly zero, or that a matrix is exactly singular. So
once the precision is far beyond every scale that went into a node, what could be equal is taken
to be equal. A function that has saturated, such as erf(100), hides its scale and rules that out.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels.logic import Choice
from symcrb.compiler.kernels.operations import Node, Results
from symcrb.deadline import TimeLimit
from symcrb.precision import MOST_EXTRA_BITS, at_rising_precision
from symcrb.special import ball
from symcrb.special.ball import Ball

_DECISIVE_BITS = 1100
_EXTRA_BITS = (75, 325, 1325, 2675, 5375, 10_775, 21_575)
LIMITS = f"{MOST_EXTRA_BITS:,} bits and {TimeLimit.KERNEL_POINT.seconds} seconds"


class Evaluation:
    """The nodes' values at one point, at the working precision."""

    def __init__(self, arguments: Sequence[Node], point: Sequence[Ball], spare_bits: int) -> None:
        self.spare_bits = spare_bits - _DECISIVE_BITS
        self.results: dict[Node, Any] = {}
        self.depths: dict[Node, float] = {}
        self._moving: set[Node] = set()  # the nodes whose values depend on what `move` was given
        self._set(arguments, point)

    def move(self, arguments: Sequence[Node], point: Sequence[Ball]) -> None:
        """Give these arguments new values, and forget only what came from their old ones."""
        for node in self._moving:
            del self.results[node]
        self._moving = set(arguments)
        self._set(arguments, point)

    def _set(self, arguments: Sequence[Node], point: Sequence[Ball]) -> None:
        for node, value in zip(arguments, point, strict=True):
            self.results[node] = value
            self.depths[node] = _scale(value) if self.spare_bits >= 0 else 0

    def value(self, node: Node) -> Any:
        if node not in self.results:
            self.results[node], self.depths[node] = self._evaluate(node)
            if not self._moving.isdisjoint((*node.inputs, *(node.precise_inputs or ()))):
                self._moving.add(node)
        return self.results[node]

    def depth(self, nodes: Sequence[Node]) -> float:
        """The widest scale, in bits, that went into these. It is unknown at a low precision."""
        return max(self.depths[node] for node in nodes) if self.spare_bits >= 0 else math.inf

    def _evaluate(self, node: Node) -> tuple[Any, float]:
        operation = node.operation
        if isinstance(operation, Choice):
            condition = self.value(node.inputs[0])
            if ball.is_lost(condition):
                return ball.LOST, 0
            chosen = node.inputs[1 if condition.value else 2]
            return self.value(chosen), self.depths[chosen]

        inputs = node.inputs if node.precise_inputs is None else node.precise_inputs
        args = [self.value(source) for source in inputs]
        if not operation.tolerant:
            balls = [arg for arg in args if isinstance(arg, Ball)]
            if any(mpmath.isnan(arg.value) and not arg.error for arg in balls):
                return ball.UNDEFINED, 0
            if any(map(ball.is_lost, balls)):
                return ball.LOST, 0
        if self.spare_bits < 0:
            return operation.precise(args, False), 0

        depth = max((self.depths[source] for source in inputs), default=0)
        decisive = self.spare_bits >= 2 * depth
        result = operation.precise(args, decisive)
        if not isinstance(result, Ball):
            return result, max(depth, result.depth if isinstance(result, Results) else 0)
        if operation.is_saturated(args, result):
            return result, math.inf
        if decisive and abs(result.value) + result.error > 0:
            result = ball.snapped(result) if self.spare_bits >= 2 * _scale(result) else result
        return result, max(depth, _scale(result))


def _scale(a: Ball) -> float:
    """|log2| of its size, or 0 if it cannot be told from zero."""
    known = not isinstance(a.value, bool) and mpmath.isnormal(a.value) and not a.may_be_zero()
    return abs(mpmath.mag(a.value)) if known else 0


def climb(attempt: Callable[[int], list[Ball] | None], bits: int) -> list[Ball] | None:
    """The first result of `attempt(spare bits)` at rising precision; None if there is none."""
    try:
        return TimeLimit.KERNEL_POINT.attempt(
            lambda: at_rising_precision(attempt, bits, _EXTRA_BITS)
        )
    except NoConvergence:  # of an integral or a sum, which more precision would not help
        return None

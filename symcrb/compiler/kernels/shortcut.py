"""A kernel's whole call as one loop of machine code: checking, evaluating and judging each point.

A point that fails any of those is left to the usual way, which can explain it or add digits.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import tiers
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.arrays import may_be_complex
from symcrb.compiler.kernels.binding import MOST_POINTS, conditions
from symcrb.compiler.kernels.engine import is_better
from symcrb.compiler.kernels.fusion import traced
from symcrb.compiler.kernels.primitives import Run
from symcrb.compiler.kernels.program import Program
from symcrb.compiler.kernels.tape import Tape
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.special import ops, trace

_DOUBLE = np.dtype(float)
_MOST_SPREAD = 2**16


def _is_truth(expr: sp.Basic) -> bool:
    if isinstance(expr, sp.Piecewise):
        return any(_is_truth(value) for value, _ in expr.args)
    return not isinstance(expr, sp.Expr)


def _can_be_traced(tape: Tape) -> bool:
    return len(tape.nodes) <= tiers.MOST_NODES and all(n.operation.traceable for n in tape.nodes)


def _of_one_shape(values: Sequence[Any]) -> list[np.ndarray] | None:
    """Lists, whole numbers and small grids as doubles. A large grid is better done in blocks."""
    if not all(type(x) in (np.ndarray, list, tuple) or np.isscalar(x) for x in values):
        return None
    try:
        arrays = list(map(np.asarray, values))
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        return None
    if math.prod(shape) > _MOST_SPREAD or any(array.dtype.kind not in "iuf" for array in arrays):
        return None
    return [np.full(shape if array.ndim else (), array, _DOUBLE) for array in arrays]


class Shortcut(tiers.Tier):
    def __init__(self, program: Program) -> None:
        super().__init__(self._right_or_nan, len(program.args))
        self._program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcut, (self._program,)

    @staticmethod
    def suits(program: Program) -> bool:
        is_real = not any(_is_truth(x) or may_be_complex(x) for x in program.outputs)
        return (
            bool(program.args and program.outputs)
            and is_real
            and _can_be_traced(program.engine.tape)
        )

    def _right_or_nan(self, *values: Any) -> list[Any]:
        pairs = zip(self._program.args, values, strict=True)
        tests = [test(x) for symbol, x in pairs for test in conditions(symbol).values()]

        engine, args = self._program.engine, list(map(Approx, values))

        def judged(results: list[Approx]) -> tuple[list[Any], Any]:
            failing = Tolerance().failing(results)
            return [result.value for result in results], np.True_ if failing is None else ~failing

        def in_logs(first: list[Approx], tape: Tape) -> Any:
            pairs = zip(first, traced(tape, args, ()), strict=True)
            return judged(
                [
                    ops.select(is_better(b.reported_error(), a.reported_error()), b, a)
                    for a, b in pairs
                ]
            )

        def right_or_nan() -> list[Any]:
            found = results, good = judged(first := traced(engine.tape, args, ()))
            if (second := engine.second_tape()) and _can_be_traced(second):
                results, good = ops.branch(good, lambda: found, lambda: in_logs(first, second))
            good = reduce(and_, tests, good)
            return [*(np.where(good, result, np.nan) for result in results), ~good]

        # Most points are far from overflow, zero and ties, and there the bounds cost little. But
        # that try would be wasted where logs are needed, and an algorithm is long to print twice.
        if engine.second_tape() or any(
            isinstance(node.operation, Run) for node in engine.tape.nodes
        ):
            return right_or_nan()
        (results, good), assumed = trace.assuming(lambda: judged(traced(engine.tape, args, ())))
        return ops.branch(
            reduce(and_, tests + assumed, good), lambda: [*results, np.False_], right_or_nan
        )

    def __call__(self, values: Sequence[Any], usual: Callable[..., Any]) -> np.ndarray | None:
        """With the outputs on the last axis; or None, unless the values are plain real numbers."""
        shape, columns = (), []
        for value in values:
            if isinstance(value, float) or (type(value) is int and abs(value) < 2**53):
                columns.append(np.array([value], float))
                continue
            is_ready = type(value) is np.ndarray and value.dtype is _DOUBLE
            if not is_ready or (value.ndim and shape not in ((), value.shape)):
                return None if (alike := _of_one_shape(values)) is None else self(alike, usual)
            if value.size > MOST_POINTS:
                return None
            shape = value.shape or shape
            columns.append(value if value.ndim == 1 else value.reshape(-1))
        count = len(self._program.outputs)
        if (size := math.prod(shape)) * count > MOST_POINTS or not size:
            return None
        table = np.empty((size, count))
        if self.fill(table.T, tuple(columns)):
            left = np.isnan(table[:, 0])
            table[left] = usual(*(x[left] if x.size > 1 else x for x in columns)).reshape(-1, count)
        return table.reshape((*shape, count))

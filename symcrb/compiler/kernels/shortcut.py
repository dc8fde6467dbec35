"""A kernel's whole call as one loop of machine code: checking, evaluating and judging each point.

A point that fails any of those is left to the usual way, which can explain it or add digits.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from symcrb.compiler.kernels import tiers
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.arrays import may_be_complex
from symcrb.compiler.kernels.binding import MOST_POINTS, conditions
from symcrb.compiler.kernels.fusion import traced
from symcrb.compiler.kernels.operations import Operation
from symcrb.compiler.kernels.program import Program
from symcrb.compiler.kernels.tape import in_range
from symcrb.compiler.kernels.tolerance import Tolerance

_DOUBLE = np.dtype(float)


class Shortcut(tiers.Tier):
    def __init__(self, program: Program) -> None:
        super().__init__(self._right_or_nan, len(program.args))
        self._program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcut, (self._program,)

    @staticmethod
    def suits(program: Program) -> bool:
        nodes = program.tape.nodes
        is_real = not any(
            x.is_Boolean or x.is_Relational or may_be_complex(x) for x in program.outputs
        )
        is_small = bool(program.args and program.outputs) and len(nodes) <= tiers.MOST_NODES
        return is_small and is_real and all(node.operation.traceable for node in nodes)

    def _right_or_nan(self, *values: Any) -> list[Any]:
        pairs = zip(self._program.args, values, strict=True)
        tests = [test(x) for symbol, x in pairs for test in conditions(symbol).values()]

        def check_range(operation: Operation, result: Approx, args: Sequence[Approx]) -> Approx:
            """A bound that is only relative stays so, which makes later steps far cheaper."""
            checked = in_range(operation, result, args)
            if result.absolute is not None:
                return checked
            tests.append((checked._replace(relative=0.0).error() == 0) | np.isnan(result.value))
            return result

        results = traced(self._program.tape, list(map(Approx, values)), (), check_range)
        failing = Tolerance().failing(results)
        good = reduce(and_, tests, np.True_ if failing is None else ~failing)
        return [*(np.where(good, result.value, np.nan) for result in results), ~good]

    def __call__(self, values: Sequence[Any], usual: Callable[..., Any]) -> np.ndarray | None:
        """With the outputs on the last axis; or None, unless all are doubles of one shape."""
        shape, columns = (), []
        for value in values:
            if isinstance(value, float) or (type(value) is int and abs(value) < 2**53):
                columns.append(np.array([value], float))
            elif type(value) is np.ndarray and value.dtype is _DOUBLE:
                if (value.ndim and shape not in ((), value.shape)) or value.size > MOST_POINTS:
                    return None
                shape = value.shape or shape
                columns.append(value if value.ndim == 1 else value.reshape(-1))
            else:
                return None
        count = len(self._program.outputs)
        if (size := math.prod(shape)) * count > MOST_POINTS or not size:
            return None
        table = np.empty((size, count))
        if self.fill(table.T, tuple(columns)):
            left = np.isnan(table[:, 0])
            table[left] = usual(*(x[left] if x.size > 1 else x for x in columns)).reshape(-1, count)
        return table.reshape((*shape, count))

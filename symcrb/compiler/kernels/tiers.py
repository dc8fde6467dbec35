"""When work moves from NumPy to machine code: once it has taken as long as compiling would.

That can at most double the time so far, and costs nothing for a job that stays small.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Thread
from typing import Any

import numpy as np

from symcrb.special import trace
from symcrb.special.trace import TraceBlock, Value

# What compiling takes, in seconds: once for the process, for each function, and for a statement.
STARTING, EACH_FUNCTION, EACH_STATEMENT = 0.3, 0.08, 4e-4
MOST_NODES, _MOST_STATEMENTS = 1500, 8000  # so that the compiler takes at most some 4 seconds
_TO_MOVE = 10  # statements that reading an argument or writing a result counts as
_POINTS_AT_ONCE = 2**18  # machine code cannot be interrupted

_repeatable = ContextVar("repeatable", default=False)


@contextmanager
def repeatable() -> Iterator[None]:
    """In here, no result depends on what has been compiled so far.

    Values have the same bits in both tiers, but their error bounds do not, and those steer
    quadrature and second tries. So whatever needs a bound stays in NumPy.
    """
    token = _repeatable.set(True)
    try:
        yield
    finally:
        _repeatable.reset(token)


def bounds_may_differ() -> bool:
    return not _repeatable.get()


class Tier:
    """`formula` takes so many traced values, and returns its results and then one flag."""

    def __init__(self, formula: Callable[..., Sequence[Any]], count: int) -> None:
        self._formula, self._count = formula, count
        self._block: TraceBlock | None = None
        self._spent, self._due = 0.0, EACH_FUNCTION
        self._function: Callable[..., bool] | None = None

    @property
    def is_compiled(self) -> bool:
        return self._function is not None

    def charge(self, seconds: float) -> None:
        """Count time that machine code would have saved, and compile if that now pays."""
        self._spent += seconds
        if self._spent < self._due:
            return
        self._due = math.inf  # other threads carry on in NumPy
        # In a thread of its own, it is neither charged to a time limit nor cut short by one.
        helper = Thread(target=self._compile_if_due)
        helper.start()
        helper.join()

    def _compile_if_due(self) -> None:
        if self._block is None:
            params = [Value() for _ in range(self._count)]
            block, _ = trace.record(params, lambda: self._formula(*params))
            self._block = trace.prune(block, block.results)
        moving = _TO_MOVE * (len(self._block.params) + len(self._block.results))
        if (size := _size(self._block) + moving) > _MOST_STATEMENTS:
            return
        cost = STARTING * ("numba" not in sys.modules) + EACH_FUNCTION + EACH_STATEMENT * size
        if self._spent < cost:
            self._due = cost
            return
        from symcrb.compiler.kernels.machine_code import compiled

        self._function = compiled(self._block)

    def fill(self, table: np.ndarray, columns: tuple[np.ndarray, ...]) -> bool:
        """Put each result in a row of the table. Return whether any point raised the flag.

        The columns are vectors of native doubles, of the rows' length or of length 1.
        """
        assert self._function is not None
        if table.shape[1] <= _POINTS_AT_ONCE:
            return self._function(table, columns)
        flagged = False
        for start in range(0, table.shape[1], _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            given = tuple(column[part] if column.size > 1 else column for column in columns)
            flagged |= self._function(table[:, part], given)
        return flagged


def _size(block: TraceBlock) -> int:
    """With every call written out."""
    weights = (
        2 * len(s.data) if s.op == "polynomial" else len(s.results) for s in block.statements
    )
    inner = (part for statement in block.statements for part in statement.blocks)
    return sum(weights) + sum(map(_size, inner))

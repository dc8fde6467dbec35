"""The pass that gives each value of a trace a running bound on its error.

It replays the trace with every value paired with its bound, through branches, loops and calls.
The trace reads and sets bounds with the marks of `library/uncertainty.py`, which this resolves.
Bounds that nothing reads are pruned afterwards, like any other unused value.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from symcrb.compiler.codegen.library.arrays import element, sum_with_errors
from symcrb.compiler.codegen.library.calls import helper, named
from symcrb.compiler.codegen.library.number import ZERO, is_zero
from symcrb.compiler.codegen.library.rounding import Bounded, error_after, polynomial_error
from symcrb.compiler.codegen.library.uncertainty import is_normal, is_short
from symcrb.special import ops, trace
from symcrb.special.ops import EPS, Real
from symcrb.special.trace import Statement, TraceBlock, Value

# A product of up to so many factors, each this accurate, is right to 1e-9 if it stays in range.
_MOST_FACTORS, _FACTOR_ERROR = 100, 9e-12


def guarded(block: TraceBlock) -> TraceBlock:
    """A block with the same results and no marks. Its arguments are exact."""
    params = [Value(param.name) for param in block.params]
    given = [Bounded(param, ZERO) for param in params]
    return trace.record(params, lambda: [x.value for x in _Replay().block(block, given)])[0]


def _literal(x: Any) -> Bounded:
    """A long constant in an algorithm stands for some number, such as pi, that it rounds."""
    if trace.is_boolean(x):
        return Bounded(x, ZERO)
    return Bounded(x := np.float64(x), ZERO if is_short(x) or np.isinf(x) else EPS * abs(x))


def _paired(flat: Sequence[Real]) -> list[Bounded]:
    return list(map(Bounded, flat[::2], flat[1::2]))


class _Replay:
    def __init__(self) -> None:
        self.known: dict[Value, Bounded] = {}
        self.products: dict[Value, Statement] = {}
        self.callees: dict[Any, Callable[..., Any]] = {}

    def block(self, block: TraceBlock, given: Sequence[Bounded] = ()) -> list[Bounded]:
        self._assign(block.params, given)
        for statement in block.statements:
            self._assign(statement.results, self._statement(statement))
        return self._operands(block.results)

    def _assign(self, values: Sequence[Value], found: Sequence[Bounded]) -> None:
        for old, new in zip(values, found, strict=True):
            named(new.value, old.name)
            named(new.error, old.name and f"{old.name}_error")
            self.known[old] = new

    def _operands(self, items: Sequence[Any]) -> list[Bounded]:
        return [self.known[item] if isinstance(item, Value) else _literal(item) for item in items]

    def _statement(self, statement: Statement) -> Sequence[Bounded]:
        op, args, blocks = statement.op, self._operands(statement.args), statement.blocks
        if op == "error_of":
            return [Bounded(args[0].error, ZERO)]
        if op == "rough_error_of":
            return [Bounded(self._rough_error(*statement.args), ZERO)]
        if op == "with_error":
            return [Bounded(args[0].value, args[1].value)]
        if op == "select":
            return [ops.select(args[0].value, args[1], args[2])]
        if op == "branch":
            yes, no = blocks
            return ops.branch(args[0].value, lambda: self.block(yes), lambda: self.block(no))
        if op == "call":
            return self._call(statement, args)
        if op in ("loop", "fold"):
            return self._iteration(statement, args)
        if op == "element":
            return [Bounded(element(args[0].value, args[1].value), ZERO)]
        if op == "sum":
            first, last = (arg.value for arg in args)
            return sum_with_errors(first, last, lambda k: self.block(blocks[0], [Bounded(k, ZERO)]))
        if op == "polynomial":
            value = ops.polynomial(args[0].value, statement.data)
            return [Bounded(value, polynomial_error(args[0], statement.data))]
        if op in ("multiply", "divide", "negative"):
            self.products[statement.results[0]] = statement
        value = trace.apply(op, *(arg.value for arg in args))
        return [Bounded(value, ZERO if trace.is_boolean(value) else error_after(op, value, *args))]

    def _rough_error(self, x: Any) -> Real:
        """A product cannot cancel, so the bounds of its steps are seldom worth computing."""
        (whole,), parts = self._operands([x]), [x]
        for part in parts:
            if part in self.products and len(parts) <= 2 * _MOST_FACTORS:
                parts += self.products[part].args
        if not 1 < len(parts) < 2 * _MOST_FACTORS:
            return whole.error

        def is_accurate(part: Any) -> Real:
            ((value, error),) = self._operands([part])
            if part in self.products:
                return is_normal(value)
            return np.True_ if is_zero(error) else error < _FACTOR_ERROR * abs(value)

        def stepwise(part: Any) -> Bounded:
            (known,), step = self._operands([part]), self.products.get(part)
            if step is None:
                return known
            return known._replace(
                error=error_after(step.op, known.value, *map(stepwise, step.args))
            )

        accurate = reduce(and_, map(is_accurate, parts))
        return ops.branch(accurate, lambda: 1e-9 * abs(whole.value), lambda: stepwise(x).error)

    def _call(self, statement: Statement, args: list[Bounded]) -> Sequence[Bounded]:
        """The callee is traced again for each set of constants, exact zero errors among them."""
        (block,), (name, doc, _) = statement.blocks, statement.data
        key = (block, *(isinstance(x, Value) or repr(x) for x in trace.leaves(args)))
        if key not in self.callees:
            example = [Value() if isinstance(x, Value) else x for x in trace.leaves(args)]
            self.callees[key] = helper(
                name, doc, lambda xs: self.block(block, _paired(xs)), example
            )
        return self.callees[key](args)

    def _iteration(self, statement: Statement, args: list[Bounded]) -> Sequence[Bounded]:
        (body,), start = statement.blocks, trace.leaves(args)

        def step(*given: Real) -> Any:
            row = [Bounded(x, EPS * abs(x)) for x in given[len(start) :]]
            results = self.block(body, _paired(given[: len(start)]) + row)
            return results[: len(args)], [go_on.value for go_on in results[len(args) :]]

        if statement.op == "loop":
            return _paired(ops.loop(step, start, limit=statement.data))
        return _paired(ops.fold(step, start, *zip(*statement.data, strict=True)))

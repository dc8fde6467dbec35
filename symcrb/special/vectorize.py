"""Print a traced algorithm as NumPy, and compile it.

In the printed code every value is a NumPy scalar or a one-dimensional array, and all the arrays
in one function have the same length.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from symcrb.special.trace import ELEMENTWISE, Statement, TraceBlock, Value, is_boolean

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "and": "&", "or": "|"}
Body = Callable[..., tuple[Any, ...]]


def vectorize(block: TraceBlock) -> Body:
    """A function from the block's params to the tuple of its results."""
    printer = _NumpyPrinter()
    name = printer.function(block, block.params)
    exec(compile("\n".join(printer.lines), "<algorithm>", "exec"), printer.scope)
    return printer.scope[name]


class _NumpyPrinter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {f"{op}_": function for op, function in ELEMENTWISE.items()}
        self.scope.update(polynomial_=_polynomial, branch_=_branch, loop_=_loop, fold_=_fold)
        self.names: dict[Value, str] = {}
        self.callees: dict[TraceBlock, str] = {}
        self.counter = count()

    def constant(self, value: Any) -> str:
        name = f"k{next(self.counter)}"
        self.scope[name] = value
        return name

    def operand(self, item: Any) -> str:
        if isinstance(item, Value):
            return self.names.setdefault(item, f"v{len(self.names)}")
        return self.constant(np.bool_(item) if is_boolean(item) else np.float64(item))

    def listed(self, items: Sequence[Any]) -> str:
        return "".join(f"{self.operand(item)}, " for item in items)

    def function(self, block: TraceBlock, params: Sequence[Value]) -> str:
        name = f"f{next(self.counter)}"
        reads = [statement.reads for statement in block.statements]
        last_read = {value: i for i, values in enumerate(reads) for value in values}
        returned = {item for item in block.results if isinstance(item, Value)}
        lines = [f"def {name}({self.listed(params)}):"]
        owned: set[Value] = set()  # arrays that nothing else refers to, and so may be overwritten
        for i, statement in enumerate(block.statements):
            dying = [value for value in reads[i] if last_read[value] == i and value not in returned]
            if statement.blocks:
                owned.difference_update(reads[i])
                lines.append(f"    {self.listed(statement.results)} = {self.nested(statement)}")
            else:
                lines.append(f"    {self.simple(statement, owned.intersection(dying))}")
                owned.update(statement.results)
            if dying:  # freed memory is reused while it is still in the cache
                lines.append(f"    del {self.listed(dying)}")
        self.lines += [*lines, f"    return ({self.listed(block.results)})"]
        return name

    def simple(self, statement: Statement, spare: set[Value]) -> str:
        op, args, result = statement.op, statement.args, self.operand(statement.results[0])
        if op == "polynomial":
            return f"{result} = polynomial_({self.listed(args)}{self.constant(statement.data)})"
        if op == "ufunc":
            return f"{result} = {self.constant(statement.data)}({self.listed(args)})"
        if op not in _INFIX and op not in _COMPARISONS:
            return f"{result} = {op}_({self.listed(args)})"
        if op in ("add", "multiply") and args[1] in spare:
            args = args[::-1]
        left, right = map(self.operand, args)
        if op in _INFIX and args[0] in spare:
            return f"{left} {_INFIX[op]}= {right}; {result} = {left}"
        return f"{result} = {left} {(_INFIX | _COMPARISONS)[op]} {right}"

    def nested(self, statement: Statement) -> str:
        args, bodies = self.listed(statement.args), []
        if statement.op == "call":
            if (callee := statement.blocks[0]) not in self.callees:
                self.callees[callee] = self.function(callee, callee.params)
            return f"{self.callees[callee]}({args})"
        for block in statement.blocks:
            captures = block.captures()
            name = self.function(block, [*block.params, *captures])
            bodies.append(f"{name}, ({self.listed(captures)})")
        if statement.op == "branch":
            return f"branch_({args}{', '.join(bodies)})"
        return f"{statement.op}_(({args}), {bodies[0]}, {self.constant(statement.data)})"


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = x + coefficients[1] if coefficients[0] == 1 else x * coefficients[0]
    if coefficients[0] != 1:
        total += coefficients[1]
    for coefficient in coefficients[2:]:
        total *= x
        total += coefficient
    return total


def _gather(values: Sequence[Any], index: np.ndarray) -> list[Any]:
    return [value.take(index) if value.ndim else value for value in values]


def _branch(
    condition: Any, first: Body, first_reads: Sequence[Any], second: Body, reads: Sequence[Any]
) -> Sequence[Any]:
    chosen = np.count_nonzero(condition)
    if chosen == condition.size:
        return first(*first_reads)
    if chosen == 0:
        return second(*reads)
    yes, no = condition.nonzero()[0], (~condition).nonzero()[0]
    results = []
    for a, b in zip(first(*_gather(first_reads, yes)), second(*_gather(reads, no)), strict=True):
        merged = np.empty(condition.size, a.dtype)
        merged[yes], merged[no] = a, b
        results.append(merged)
    return results


def _loop(state: Sequence[Any], step: Body, reads: Sequence[Any], limit: int) -> Sequence[Any]:
    size = max((value.size for value in (*state, *reads) if value.ndim), default=None)
    results = np.full((len(state), 1 if size is None else size), np.nan)
    index = np.arange(results.shape[1])
    going, left = np.ones(index.size, bool), index.size
    for _ in range(limit):
        if not left:
            break
        *state, go_on = step(*state, *reads)
        stopped = (going > go_on).nonzero()[0]
        if stopped.size:
            places = index[stopped]
            for result, value in zip(results, _gather(state, stopped), strict=True):
                result[places] = value
            going[stopped] = False
            left -= stopped.size
            if 2 * left < going.size:  # until then, idle points cost less than moving the rest
                keep = going.nonzero()[0]
                state, reads = _gather(state, keep), _gather(reads, keep)
                index, going = index[keep], going[keep]
    return list(results[:, 0] if size is None else results)


def _fold(
    state: Sequence[Any], step: Body, reads: Sequence[Any], rows: Sequence[Sequence[float]]
) -> Sequence[Any]:
    for row in np.array(rows):
        state = step(*state, *row, *reads)
    return state

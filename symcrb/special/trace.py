"""The traced form of an algorithm, which is what a printer reads.

A `TraceBlock` is a list of `Statement`s that assign each `Value` once. An operand is a `Value` or a
constant. A statement's `op` is a key of `ELEMENTWISE`, or one of these:

    ufunc       data: one of NumPy's or SciPy's other functions of doubles
    polynomial  args (x,); data: the coefficients, highest power first
    call        args: the params of the block, which captures nothing; data: (name, doc, nest)
    branch      args (condition,); two blocks without params, for true and for false
    loop        args: the first state; the block maps a state to (*next state, go on?);
                data: the most passes allowed, after which every result is NaN
    fold        args: the first state; the block maps (*state, *row) to the next state;
                data: the rows of constants
    sum         in generated code only. args (first, last); the block maps an index to its terms
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide,
    "negative": np.negative, "power": np.power, "abs": np.abs, "sqrt": np.sqrt,
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "atan": np.arctan,
    "floor": np.floor, "ceil": np.ceil,
    "minimum": np.minimum, "maximum": np.maximum, "copysign": np.copysign,
    "select": lambda *args: np.where(*args)[()],
    "less": np.less, "less_equal": np.less_equal, "equal": np.equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
}  # fmt: skip
BOOLEAN_OPS = frozenset({"less", "less_equal", "equal", "and", "or", "not"})


def _operator(op: str, swapped: bool = False) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        if hasattr(args[-1], "leaves"):  # a compound number, which has operators of its own
            return NotImplemented
        return apply(op, *(args[::-1] if swapped else args))

    return method


class Value:
    """A double, or a truth value, that is known only when the algorithm runs.

    It passes for an array, so code that is written for NumPy can be traced. A question about all
    the points gets the answer that rules out a shortcut, except within `assuming`.
    """

    ndim, imag = 1, np.float64(0)
    real = property(lambda self: self)
    dtype = property(lambda self: np.dtype(bool if self.boolean else float))
    min, max = (lambda self: -np.inf), (lambda self: np.inf)
    __hash__ = object.__hash__

    def __init__(self, name: str = "", boolean: bool = False) -> None:
        self.name, self.boolean = name, boolean

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth yet: use ops.select or ops.branch")

    def all(self) -> bool:
        block = _open_block.get()
        if block.assumed is not None:
            block.assumed.append(self)
        return block.assumed is not None

    def any(self) -> bool:
        return not (~self).all()

    def __getitem__(self, everything: tuple[()]) -> Value:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> Any:
        if any(hasattr(arg, "leaves") for arg in args):
            return NotImplemented
        if ufunc in _OF_UFUNC:
            return _OF_UFUNC[ufunc](*args)
        emit(Statement("ufunc", (result := Value(),), args, data=ufunc))
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and not any(hasattr(arg, "leaves") for arg in args):
            return apply("select", *args)
        return self.ndim if function is np.ndim else NotImplemented

    def conjugate(self) -> Value:
        return self

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    __eq__ = _operator("equal")
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("not")

    def __pow__(self, exponent: Any) -> Any:
        if not isinstance(exponent, int) or exponent < 1:
            return apply("power", self, exponent)
        return self if exponent == 1 else self ** (exponent - 1) * self


@dataclass(frozen=True)
class Statement:
    op: str
    results: tuple[Value, ...]
    args: tuple[Any, ...]
    blocks: tuple[TraceBlock, ...] = ()
    data: Any = None

    @cached_property
    def reads(self) -> list[Value]:
        """Its arguments, and what its blocks take from outside."""
        closures = () if self.op == "call" else self.blocks
        captured = [value for block in closures for value in block.captures()]
        return _values([*self.args, *captured])


@dataclass(eq=False)
class TraceBlock:
    params: tuple[Value, ...]
    statements: list[Statement] = field(default_factory=list)
    results: tuple[Any, ...] = ()
    # Its pruned forms by the results that they keep, so that all its callers share them.
    narrowed: dict[tuple[int, ...], TraceBlock] = field(
        default_factory=dict, init=False, repr=False
    )

    # For such a form, the block that it comes from and the results that it keeps of that.
    origin: tuple[TraceBlock, tuple[int, ...]] | None = field(default=None, init=False, repr=False)

    assumed: list[Value] | None = field(default=None, init=False, repr=False)

    def keeping(self, wanted: tuple[int, ...], whole_calls: bool = False) -> TraceBlock:
        """The part that computes these results."""
        if self.origin is not None:
            return self.origin[0].keeping(tuple(self.origin[1][i] for i in wanted))
        if wanted not in self.narrowed:
            part = prune(self, [self.results[i] for i in wanted], whole_calls)
            part.origin, self.narrowed[wanted] = (self, wanted), part
        return self.narrowed[wanted]

    def captures(self) -> list[Value]:
        """The values that it reads from enclosing blocks."""
        own = {*self.params, *(value for step in self.statements for value in step.results)}
        read = [value for step in self.statements for value in step.reads]
        return [value for value in _values([*read, *self.results]) if value not in own]


def _values(operands: Sequence[Any]) -> list[Value]:
    return list(dict.fromkeys(item for item in operands if isinstance(item, Value)))


_open_block: ContextVar[TraceBlock] = ContextVar("open_block")


def emit(statement: Statement) -> None:
    _open_block.get().statements.append(statement)


def record(params: Sequence[Value], body: Callable[[], Any]) -> tuple[TraceBlock, Any]:
    """Trace `body` into a new block. Also return its result, with the nesting kept."""
    block = TraceBlock(tuple(params))
    token = _open_block.set(block)
    try:
        with np.errstate(all="ignore"):
            block.results = tuple(leaves(tree := body()))
    finally:
        _open_block.reset(token)
    return block, rebuild(tree, iter(block.results))


def assuming(body: Callable[[], Any]) -> tuple[Any, list[Value]]:
    """Trace `body` with every shortcut taken. Its result holds where all the conditions do."""
    block, conditions = _open_block.get(), list[Value]()
    block.assumed = conditions
    result, block.assumed = body(), None
    return result, conditions


def call(name: str, doc: str | None, block: TraceBlock, tree: Any, args: Sequence[Any]) -> Any:
    """Call a recorded block. Its results come nested as `tree`, and constants stay constants."""
    results = tuple(Value(boolean=is_boolean(item)) for item in block.results)
    emit(Statement("call", results, tuple(args), (block,), (name, doc, tree)))
    pairs = zip(block.results, results, strict=True)
    return rebuild(tree, (new if isinstance(old, Value) else old for old, new in pairs))


def is_boolean(operand: Any) -> bool:
    return operand.boolean if isinstance(operand, Value) else isinstance(operand, bool | np.bool_)


def is_zero(operand: Any) -> bool:
    """Whether it is the constant 0."""
    return not getattr(operand, "ndim", 0) and bool(operand == 0)


def apply(op: str, *args: Any) -> Any:
    """One elementwise operation, done at once where constants decide it."""
    args = tuple(arg[()] if isinstance(arg, np.ndarray) else arg for arg in args)
    constants = [arg for arg in args if not isinstance(arg, Value)]
    if len(constants) == len(args):
        return ELEMENTWISE[op](*(arg if is_boolean(arg) else float(arg) for arg in args))
    if op == "select" and not isinstance(args[0], Value):
        return args[1] if args[0] else args[2]
    if op == "select" and is_boolean(args[1]) != is_boolean(args[2]):  # as NumPy promotes them
        return apply(
            op, args[0], *(apply(op, x, 1.0, 0.0) if is_boolean(x) else x for x in args[1:])
        )
    if op in ("and", "or") and constants:
        return np.bool_(constants[0]) if bool(constants[0]) == (op == "or") else _values(args)[0]
    if op == "multiply" and constants == [1]:
        return _values(args)[0]
    result = Value(boolean=op in BOOLEAN_OPS or (op == "select" and is_boolean(args[1])))
    emit(Statement(op, (result,), args))
    return result


_OF_UFUNC: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(apply, op) for op, ufunc in ELEMENTWISE.items()},
    np.greater: _operator("less", swapped=True),
    np.greater_equal: _operator("less_equal", swapped=True),
    np.not_equal: lambda a, b: ~apply("equal", a, b),
    np.bitwise_and: _operator("and"),
    np.bitwise_or: _operator("or"),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: np.True_ if x.boolean else abs(x) < np.inf,
    np.sign: lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, abs(x))),
}


def leaves(tree: Any) -> list[Any]:
    """The operands in a nest of tuples, lists, dicts and compound numbers."""
    if hasattr(tree, "leaves"):
        tree = tree.leaves()
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def rebuild(tree: Any, operands: Iterator[Any]) -> Any:
    """The same nest around other operands."""
    if hasattr(tree, "leaves"):
        return tree.rebuilt(operands)
    if isinstance(tree, dict):
        return {key: rebuild(tree[key], operands) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        items = [rebuild(item, operands) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return next(operands)


def prune(block: TraceBlock, results: Sequence[Any], whole_calls: bool = False) -> TraceBlock:
    """The part of `block` that computes `results`. With `whole_calls`, a call keeps all of its."""
    live, kept = set(_values(results)), []
    for statement in reversed(block.statements):
        wanted = [i for i, value in enumerate(statement.results) if value in live]
        if wanted:
            kept.append(_narrow(statement, wanted, whole_calls) if statement.blocks else statement)
            live.update(kept[-1].reads)
    return TraceBlock(block.params, kept[::-1], tuple(results))


def _narrow(statement: Statement, wanted: list[int], whole_calls: bool) -> Statement:
    def pick(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[i] for i in wanted)

    if statement.op == "call":
        wanted = list(range(len(statement.results))) if whole_calls else wanted
        callee = statement.blocks[0].keeping(tuple(wanted), whole_calls)
        return replace(statement, results=pick(statement.results), blocks=(callee,))
    if statement.op in ("branch", "sum"):
        blocks = tuple(prune(block, pick(block.results), whole_calls) for block in statement.blocks)
        return replace(statement, results=pick(statement.results), blocks=blocks)

    (body,), size = statement.blocks, len(statement.args)
    while True:  # a state variable stays if one that stays reads it
        pruned = prune(body, pick(body.results) + body.results[size:], whole_calls)
        read = set(replace(pruned, params=()).captures())
        needed = [i for i in range(size) if i in wanted or body.params[i] in read]
        if needed == wanted:
            break
        wanted = needed
    pruned.params = pick(body.params) + body.params[size:]
    return replace(
        statement, results=pick(statement.results), args=pick(statement.args), blocks=(pruned,)
    )

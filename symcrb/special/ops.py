"""The small language that stable float64 algorithms are written in.

An algorithm is a Python function of scalars, marked `@algorithm`. It is traced once, and the
trace (`trace.py`) is printed as NumPy (`vectorize.py`), as machine code or as another language.

    @ops.algorithm
    def exp_series(x):
        def step(k, term, total):
            term = term * x / k
            return (k + 1, term, total + term), abs(term) > ops.EPS * total
        return ops.loop(step, (1, 1, 1), limit=500)[2]

    exp_series(np.array([0.5, 3.0]))    # runs in NumPy; inside another algorithm, it is a call

The rules:

- Every number is a double. Use `+ - * / **`, `abs`, `< <= > >=`, `& | ~` and the functions
  here, or SciPy's ufuncs. Test equality with `equal`. Do no arithmetic on a truth value.
- Python's `if` and `for` act while tracing, so they suit constants only. On traced values use
  `select` (both sides are computed), `branch` (only one is), `loop` and `fold`. Their bodies are
  closures, and may read any value from outside.
- Results may be nested in tuples, named tuples and dicts, and may be `Approx`.
- Return all that a caller might want: whatever a kernel does not use is removed, inside calls,
  branches and loops too.
- Keyword-only parameters are options, fixed while tracing. So is a constant that one algorithm
  passes to another, and an argument that is literally infinite: a `branch` on it costs nothing.
- Overflow and invalid operations are silent. Return NaN where the algorithm does not apply: a
  kernel then takes that point to mpmath.
- In NumPy an operation costs about 0.4 ns a point, `select` 1 to 4 ns, and a `branch` whose points
  disagree about 2 ns for each value that goes in or out.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from symcrb.special import trace
from symcrb.special.trace import Statement, TraceBlock, Value
from symcrb.special.vectorize import vectorize

Real = Any  # a traced value or a constant

EPS = 2.0**-53  # the largest relative error of one rounding
SMALLEST_NORMAL = 2.0**-1022
INF, NAN = math.inf, math.nan

sqrt, exp, expm1, log, log1p, sin, cos, tan, atan, floor, ceil = (
    partial(trace.apply, op)
    for op in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "atan", "floor", "ceil")
)
minimum, maximum, copysign, equal = (
    partial(trace.apply, op) for op in ("minimum", "maximum", "copysign", "equal")
)


def is_whole(x: Real) -> Real:
    return np.floor(x) == x


def select(condition: Real, if_true: Any, if_false: Any) -> Any:
    """One of two values, or of two like nests of values, that are both already computed."""
    pairs = zip(trace.leaves(if_true), trace.leaves(if_false), strict=True)
    chosen = (a if _same(a, b) else trace.apply("select", condition, a, b) for a, b in pairs)
    return trace.rebuild(if_true, chosen)


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Horner's rule, with the highest power first."""
    if not isinstance(x, Value) or len(coefficients) == 1:
        return np.polyval(coefficients, 0.0 if isinstance(x, Value) else x)
    result = Value()
    trace.emit(Statement("polynomial", (result,), (x,), data=tuple(map(float, coefficients))))
    return result


def branch(condition: Real, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Run one of two bodies, which return like nests. A comparison with NaN is false."""
    if not isinstance(condition, Value):
        return if_true() if condition else if_false()
    (first, tree), (second, _) = trace.record((), if_true), trace.record((), if_false)
    pairs = list(zip(first.results, second.results, strict=True))
    results = tuple(Value(boolean=trace.is_boolean(a)) for a, _ in pairs)
    trace.emit(Statement("branch", results, (condition,), (first, second)))
    merged = (a if _same(a, b) else new for (a, b), new in zip(pairs, results, strict=True))
    return trace.rebuild(tree, merged)


def cases(condition: Any, usual: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """As `branch`, for code that also runs at once on arrays. There a mixed block gets both."""
    if condition.all():
        return usual()
    if isinstance(condition, Value):
        return branch(condition, usual, otherwise)
    first, second = usual(), otherwise()
    pairs = zip(trace.leaves(first), trace.leaves(second), strict=True)
    return trace.rebuild(first, (np.where(condition, a, b)[()] for a, b in pairs))


def loop(step: Callable[..., Any], state: Sequence[Real], *, limit: int) -> tuple[Real, ...]:
    """Repeat `state, go_on = step(*state)`, at least once, and return the last state.

    Write `go_on` so that NaN makes it false. A point still going after `limit` passes gets NaN.
    """
    return _iterate("loop", step, state, 0, limit)


def fold(
    step: Callable[..., Any], state: Sequence[Real], *columns: Iterable[float]
) -> tuple[Real, ...]:
    """Do `state = step(*state, *row)` for each row of a constant table, such as Gauss nodes."""
    rows = tuple(tuple(map(float, row)) for row in zip(*columns, strict=True))
    return _iterate("fold", step, state, len(columns), rows)


def _iterate(
    op: str, step: Callable[..., Any], state: Sequence[Real], columns: int, data: Any
) -> tuple[Real, ...]:
    params = [Value() for _ in range(len(state) + columns)]
    body, _ = trace.record(params, lambda: step(*params))
    if len(body.results) != len(state) + (op == "loop"):
        raise TypeError(f"the step of a {op} must return a state as long as the one it takes")
    results = tuple(Value() for _ in state)
    trace.emit(Statement(op, results, tuple(state), (body,), data))
    return results


def _same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, Value) and not isinstance(b, Value) and a == b)


class Algorithm:
    """A function in this language. Call it on traced values, or on numbers and arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        parameters = inspect.signature(function).parameters.values()
        self.params = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self._traces: dict[Any, tuple[TraceBlock, Any]] = {}
        self._runners: dict[Any, Callable[..., Any]] = {}

    def __reduce__(self) -> str:
        return self.name

    def traced(self, constants: Sequence[float | None], **options: Any) -> tuple[TraceBlock, Any]:
        """Its block and its nest of results. The block's params are the None in `constants`."""
        key = (tuple(constants), tuple(options.items()))
        if key not in self._traces:
            named = zip(self.params, constants, strict=True)
            args = [Value(name) if fixed is None else np.float64(fixed) for name, fixed in named]
            params = [arg for arg in args if isinstance(arg, Value)]
            self._traces[key] = trace.record(params, lambda: self.function(*args, **options))
        return self._traces[key]

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not any(isinstance(arg, Value) for arg in args):
            return self._run(args, options)
        constants = [None if isinstance(arg, Value) else arg for arg in args]
        passed = [arg for arg in args if isinstance(arg, Value)]
        return trace.call(self.name, self.__doc__, *self.traced(constants, **options), passed)

    def _run(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        block, tree = self.traced([None] * len(args), **options)
        key = tuple(options.items())
        if key not in self._runners:
            self._runners[key] = vectorize(trace.prune(block, block.results))
        arrays = np.broadcast_arrays(*(np.asarray(arg, dtype=float) for arg in args))
        with np.errstate(all="ignore"):
            results = self._runners[key](*(array.ravel() for array in arrays))
        shape, size = arrays[0].shape, arrays[0].size
        shaped = (np.broadcast_to(result, size).reshape(shape)[()] for result in results)
        return trace.rebuild(tree, shaped)


algorithm = Algorithm

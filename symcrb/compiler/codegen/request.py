"""What is asked of `generate`, checked; and the error for what code cannot express."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.arguments import Argument, trial_lengths, trial_shape
from symcrb.compiler.codegen.domains import ordinary_range, points
from symcrb.compiler.codegen.written import written_out
from symcrb.compiler.kernels.arrays import ArrayShape, Shapes, array_shapes, symbols_of
from symcrb.compiler.kernels.binding import by_name, length_symbols, match, name_of
from symcrb.compiler.kernels.frontend import argument_symbols, as_expression, as_symbol
from symcrb.errors import ModelError
from symcrb.special import LogSumExp

TOLERANCE = 1e-8  # relative: an entry that may miss this is NaN
SMALLEST = 1e-300  # below this, underflow is no error
SMALL_LOG = 1e-4  # nearer 0 than this, the log of a total near 1 has only absolute accuracy


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]  # empty for a scalar
    entries: tuple[sp.Expr, ...]  # by rows

    def indices(self) -> list[tuple[int, ...]]:
        return [divmod(i, self.shape[1]) if self.shape else () for i in range(len(self.entries))]


class Specification:
    """`shapes` describes arrays that a wider formula holds, so that its parts take the same."""

    def __init__(
        self,
        outputs: Any,
        args: Any,
        ranges: Mapping[Any, Any] | None,
        shapes: Shapes | None = None,
    ) -> None:
        if not isinstance(outputs, Mapping) or not outputs:
            raise ModelError("outputs must be a dictionary {name: expression or matrix}, not empty")
        if args is None or isinstance(args, set | frozenset):
            raise ModelError(
                "args must list the symbols, in the order that the function takes them"
            )
        args = [args] if isinstance(args, str | sp.Expr) else list(args)
        listed = list(map(_keyed, args))
        declared = {arg.name: arg for arg in listed if isinstance(arg, sp.Symbol)}
        self.outputs = [_output(name, expr, declared) for name, expr in outputs.items()]
        self.entries = [entry for output in self.outputs for entry in output.entries]
        self.floors = [SMALL_LOG * _is_log_of_total(entry) for entry in self.entries]
        # For an entry off the diagonal of a square matrix, the two that it is judged against.
        self.diagonals = {
            span.start + k: (span.start + i * (size + 1), span.start + j * (size + 1))
            for output, span in self.spans()
            if output.shape and (size := output.shape[0]) == output.shape[1]
            for k, (i, j) in enumerate(output.indices())
            if i != j
        }
        whole = sp.Tuple(*self.entries)
        shapes = _stated_shapes(args) | array_shapes(self.entries) | dict(shapes or {})
        names = set(map(name_of, listed))
        unlisted = (symbol for symbol in length_symbols(shapes) if symbol.name not in names)
        self.lengths = sorted(unlisted, key=name_of)  # which are read from the arrays
        held = symbols_of(whole) | length_symbols(shapes)
        by_name(held)
        self.args = argument_symbols(held.difference(self.lengths), listed)
        for symbol in self.args:
            if symbol.is_extended_real is False:
                raise ModelError(f"{symbol} is not real: pass its two parts as two arguments")
        given = match((), {} if ranges is None else ranges, optional=[*self.args, *self.lengths])
        self._ranges = {symbol: _range(symbol, ends) for symbol, ends in given.items()}
        self.has_ranges = bool(given)
        self.trial_lengths = trial_lengths((s.axes for s in shapes.values()), whole, self._ranges)
        self.arguments = [
            Argument(symbol, axes, trial_shape(symbol.name, axes, whole, self.trial_lengths))
            for symbol in self.args
            for axes in [shapes[symbol.name].axes if symbol.name in shapes else ()]
        ]
        self.is_plain = all(argument.is_plain for argument in self.arguments)

    def range_of(self, symbol: sp.Symbol) -> tuple[float, float]:
        if symbol in self.trial_lengths:
            return self.trial_lengths[symbol], self.trial_lengths[symbol]
        return self._ranges.get(symbol) or ordinary_range(symbol)

    def places(self) -> Iterator[tuple[Argument, slice]]:
        """Each argument, and where its doubles lie in a trial point."""
        start = 0
        for argument in self.arguments:
            yield argument, slice(start, start := start + argument.trial_size)

    def unflattened(self, where: np.ndarray) -> list[np.ndarray]:
        return [argument.unflattened(where[..., place]) for argument, place in self.places()]

    def spans(self) -> Iterator[tuple[Output, slice]]:
        """Each output, and where it lies among the entries."""
        start = 0
        for output in self.outputs:
            yield output, slice(start, start := start + len(output.entries))


def _keyed(arg: Any) -> Any:
    """An array goes by a symbol, or by its name alone if it states no assumptions."""
    if isinstance(arg, sp.IndexedBase):
        return arg.label
    return arg.name if isinstance(arg, sp.MatrixSymbol) else as_symbol(arg)


def _stated_shapes(args: Sequence[Any]) -> dict[str, ArrayShape]:
    """For arrays that are listed, but that no output reads."""
    uses = [
        arg[(0,) * len(arg.shape or [1])] if isinstance(arg, sp.IndexedBase) else arg
        for arg in args
        if isinstance(arg, sp.IndexedBase | sp.MatrixSymbol)
    ]
    return array_shapes(uses)


def _output(name: Any, expr: Any, declared: dict[str, sp.Symbol]) -> Output:
    name = getattr(name, "name", name)
    if not isinstance(name, str):
        raise ModelError(f"the name of an output must be a string, not {name!r}")
    try:
        expr = as_expression(
            written_out(expr, declared) if isinstance(expr, sp.Basic | sp.MatrixBase) else expr
        )
    except ModelError as error:
        raise ModelError(f"cannot generate {name}: {error}") from None
    if not isinstance(expr, sp.MatrixBase):
        is_number = isinstance(expr, sp.Expr)
        return Output(name, (), (expr if is_number else sp.Piecewise((1, expr), (0, True)),))
    if 0 in expr.shape:
        raise ModelError(f"cannot generate {name}: it is an empty matrix, so leave it out")
    return Output(name, expr.shape, tuple(expr.flat()))


def _is_log_of_total(entry: sp.Expr) -> bool:
    """As a log probability is, where it has no algorithm of its own."""
    return any(
        isinstance(term, LogSumExp) or (isinstance(term, sp.log) and term.has(sp.Integral, sp.Sum))
        for term in sp.Add.make_args(entry)
    )


def _range(symbol: sp.Symbol, ends: Any) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise ModelError(f"the range of {symbol} must be finite (low, high), not {ends!r}")
    (column,) = points([symbol], [(low, high)], 100)
    if not column.size or not low <= column.min() <= column.max() <= high:
        raise ModelError(f"the range {ends!r} holds no value that {symbol} is declared to take")
    return low, high


class Inexpressible(ModelError):
    """Raised with the part of an expression that generated code cannot express, and the reason."""

    def __str__(self) -> str:
        part, reason = self.args
        text = textwrap.shorten(str(part), 120, placeholder=" ...")
        return f"it holds {type(part).__name__}, as {text}, and {reason}"


def distinct_parts(expr: sp.Basic) -> Iterator[sp.Basic]:
    """Each subexpression once, in an order that does not depend on hashes."""
    seen, waiting = set(), [expr]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += reversed(node.args)

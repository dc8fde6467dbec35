"""What is asked of `generate`, checked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symcrb.codegen.domains import TIERS, Tier, default_range, points
from symcrb.errors import ModelError
from symcrb.kernels.binding import match
from symcrb.kernels.frontend import argument_symbols, as_expression
from symcrb.special import LogSumExp

TOLERANCE = 1e-8  # an output that misses this at an ordinary point is refused
SMALL_LOG = 1e-4  # nearer 0 than this, the log of a number near 1 has only absolute accuracy


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]  # empty for a scalar
    entries: tuple[sp.Expr, ...]  # by rows

    def indices(self) -> list[tuple[int, ...]]:
        return [divmod(i, self.shape[1]) if self.shape else () for i in range(len(self.entries))]


class Request:
    def __init__(self, outputs: Any, args: Any, ranges: Mapping[Any, Any] | None) -> None:
        if not isinstance(outputs, Mapping) or not outputs:
            raise ModelError("outputs must be a dictionary {name: expression or matrix}, not empty")
        self.outputs = [_output(name, expr) for name, expr in outputs.items()]
        self.entries = [entry for output in self.outputs for entry in output.entries]
        self.floors = [SMALL_LOG * _is_log(entry) for entry in self.entries]
        # For an entry off the diagonal of a square matrix, the two that it is judged against.
        self.diagonals = {
            span.start + k: (span.start + i * (size + 1), span.start + j * (size + 1))
            for output, span in self.spans()
            if output.shape and (size := output.shape[0]) == output.shape[1]
            for k, (i, j) in enumerate(output.indices())
            if i != j
        }
        if args is None or isinstance(args, set | frozenset):
            raise ModelError(
                "args must list the symbols, in the order that the function takes them"
            )
        self.args = argument_symbols(sp.Tuple(*self.entries).free_symbols, args)
        for symbol in self.args:
            if symbol.is_extended_real is False:
                raise ModelError(f"{symbol} is not real: pass its two parts as two arguments")
        given = match((), {} if ranges is None else ranges, optional=self.args)
        self._ranges = {symbol: _range(symbol, ends) for symbol, ends in given.items()}

    def ranges(self, tier: Tier) -> list[tuple[float, float]]:
        """The user's range takes the place of the ordinary one, and the others widen to hold it."""
        ranges = []
        for symbol in self.args:
            default = default_range(symbol, tier)
            low, high = self._ranges.get(symbol, default)
            wider = (min(low, default[0]), max(high, default[1]))
            ranges.append((low, high) if tier is TIERS[0] else wider)
        return ranges

    def spans(self) -> Iterator[tuple[Output, slice]]:
        """Each output, and where it lies among the entries."""
        start = 0
        for output in self.outputs:
            yield output, slice(start, start := start + len(output.entries))

    def split(self, flat: Sequence[Any]) -> list[Sequence[Any]]:
        return [flat[span] for _, span in self.spans()]


def _output(name: Any, expr: Any) -> Output:
    name = getattr(name, "name", name)
    if not isinstance(name, str):
        raise ModelError(f"the name of an output must be a string, not {name!r}")
    try:
        expr = as_expression(expr)
    except ModelError as error:
        raise ModelError(f"cannot generate {name}: {error}") from None
    if not isinstance(expr, sp.MatrixBase):
        is_number = isinstance(expr, sp.Expr)
        return Output(name, (), (expr if is_number else sp.Piecewise((1, expr), (0, True)),))
    if 0 in expr.shape:
        raise ModelError(f"cannot generate {name}: it is an empty matrix, so leave it out")
    return Output(name, expr.shape, tuple(expr.flat()))


def _is_log(entry: sp.Expr) -> bool:
    return any(isinstance(term, sp.log | LogSumExp) for term in sp.Add.make_args(entry))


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

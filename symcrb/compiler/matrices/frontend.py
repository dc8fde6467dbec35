"""`kernel`, for expressions that may hold matrices which are not to be written out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symcrb.compiler.kernels import Kernel, Program
from symcrb.compiler.kernels.arrays import array_shapes, holds, may_be_complex, symbols_of
from symcrb.compiler.kernels.binding import length_symbols
from symcrb.compiler.kernels.frontend import Expression, argument_symbols, with_plain_symbols
from symcrb.compiler.matrices.expressions import held
from symcrb.compiler.matrices.readings import Reading, Readings, ReadingValue
from symcrb.errors import LimitError, ModelError

_LARGEST_WRITTEN_OUT = 8
LARGEST = 2_000  # rows or columns of a square; a thin matrix may have as many entries
_READ = (sp.Trace, sp.Determinant, MatrixElement)
_ROW, _COLUMN = sp.Dummy("row", integer=True), sp.Dummy("column", integer=True)


def kernel(expr: Expression, args: Sequence[sp.Symbol | str] | None = None) -> Kernel:
    """A NumPy function for a sympy expression or matrix, right to 1e-10 relative.

    Call it by symbol name, or by position if `args` lists the symbols. Arguments broadcast, and
    the axes of an array or a matrix come last. Points that lose their digits in float64 are redone
    with more. An undefined value is NaN, and one that cannot be settled raises `AccuracyError`.
    """
    whole = expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr
    if isinstance(whole, sp.Basic) and any(map(_stays_a_matrix, _matrices_in(whole))):
        return MatrixKernel(with_plain_symbols(whole), args)
    return Kernel(expr, args)


def _matrices_in(expr: sp.Basic) -> set[sp.MatrixExpr]:
    """Those that are not explicit, or whose trace, determinant or entry is taken."""
    found, seen, stack = set(), set(), [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += node.args
            if isinstance(node, _READ):
                found.add(node.args[0])
            elif isinstance(node, sp.MatrixExpr) and not isinstance(node, sp.MatrixBase):
                found.add(node)
    return found


def _stays_a_matrix(matrix: sp.MatrixExpr) -> bool:
    is_small = all(sp.S(size).is_Integer and size <= _LARGEST_WRITTEN_OUT for size in matrix.shape)
    return not is_small or isinstance(matrix, sp.MatrixSymbol | sp.FunctionMatrix)


class MatrixKernel(Kernel):
    """It compiles once for each set of sizes that it is given."""

    def __init__(self, expr: sp.Basic, args: Sequence[sp.Symbol | str] | None) -> None:
        self.expr, self._positional = expr, args is not None
        self.shape = tuple(getattr(expr, "shape", ()))
        self._arrays = array_shapes([expr])
        self.args = argument_symbols(symbols_of(expr), args, length_symbols(self._arrays))
        sizes = (sp.S(size) for matrix in _matrices_in(expr) for size in matrix.shape)
        self._sizes = sorted(symbols_of(*sizes), key=str)
        self._programs: dict[tuple[int, ...], tuple[Program, tuple[int, ...]]] = {}

    def _sized(self, bound: Mapping[sp.Symbol, np.ndarray]) -> tuple[Program, tuple[int, ...]]:
        for symbol in self._sizes:
            values = np.unique(bound.get(symbol, np.nan))
            if len(values) != 1 or values[0] % 1 or not values[0] > 0:
                raise ModelError(
                    f"{symbol} is the size of a matrix, so give it one positive whole number"
                )
        sizes = tuple(int(bound[symbol].flat[0]) for symbol in self._sizes)
        if sizes not in self._programs:
            rule = dict(zip(self._sizes, map(sp.Integer, sizes), strict=True))
            expr = _rebuilt(self.expr, rule.get)
            for matrix in _matrices_in(expr):
                if matrix.rows * matrix.cols > LARGEST**2:
                    raise LimitError(
                        f"a matrix may have {LARGEST**2:,} entries, not {matrix.shape}"
                    )
            shape = tuple(map(int, getattr(expr, "shape", ())))
            if isinstance(expr, sp.MatrixBase):
                self._programs[sizes] = Program(sealed(expr.flat()), self.args), shape
            elif shape:
                entry = sealed([MatrixElement(expr, _ROW, _COLUMN)])
                self._programs[sizes] = Program(entry, [*self.args, _ROW, _COLUMN]), shape
            else:
                self._programs[sizes] = Program(sealed([expr]), self.args), shape
        return self._programs[sizes]


def _rebuilt(expr: sp.Basic, change: Callable[[sp.Basic], sp.Basic | None]) -> Any:
    """With each part that `change` has a form for replaced, and no matrix worked out by sympy."""

    @cache
    def visit(node: Any) -> Any:
        if (changed := change(node)) is not None:
            return changed
        args = tuple(map(visit, node.args))
        if args == node.args:
            return node
        if isinstance(node, sp.Function):
            return node.func(*args, evaluate=False)
        return sp.Expr.__new__(node.func, *args) if isinstance(node, _READ) else node.func(*args)

    return visit(expr)


def sealed(exprs: Sequence[sp.Basic]) -> list[sp.Basic]:
    """With their traces, determinants and entries as steps of linear algebra, innermost first."""
    whole = sp.Tuple(*exprs)
    while nodes := _innermost(whole):
        whole = _rebuilt(whole, _Sealer(nodes).form)
    return list(whole)


def _is_read(node: sp.Basic) -> bool:
    """An entry of an argument needs no algebra."""
    is_plain = isinstance(node, MatrixElement) and isinstance(node.parent, sp.MatrixSymbol)
    return isinstance(node, _READ) and not is_plain


def _innermost(expr: sp.Basic) -> list[sp.Expr]:
    found: dict[sp.Expr, None] = {}

    @cache
    def has_one(node: sp.Basic) -> bool:
        inside = holds(node, _READ) and sum(map(has_one, node.args)) > 0
        if _is_read(node) and not inside:
            found[node] = None
        return inside or _is_read(node)

    has_one(expr)
    return list(found)


class _Sealer:
    """Readings with the same indices are one step, which finds each inverse and product once."""

    def __init__(self, nodes: Iterable[sp.Expr]) -> None:
        groups: dict[tuple[sp.Expr, ...], dict[Reading, None]] = {}
        self.parts = {node: _readings(node) for node in nodes}
        for indices, readings in self.parts.values():
            groups.setdefault(indices, {}).update(dict.fromkeys(readings))
        self.complex = {own for node, (own, _) in self.parts.items() if may_be_complex(node)}
        self.steps = {indices: Readings(readings) for indices, readings in groups.items()}
        self.places = {key: {r: i for i, r in enumerate(group)} for key, group in groups.items()}

    def _values(self, node: sp.Expr) -> list[sp.Expr]:
        indices, readings = self.parts[node]
        step = self.steps[indices]
        unit = sp.I if indices in self.complex else sp.S.One
        positions = (sp.Integer(self.places[indices][reading]) for reading in readings)
        return [ReadingValue(step, at, unit, *indices, *step.symbols) for at in positions]

    def form(self, node: sp.Basic) -> sp.Expr | None:
        inner = node.args[0] if isinstance(node, sp.log) and len(node.args) == 1 else node
        is_size = isinstance(inner, sp.Abs)
        read = inner.args[0] if is_size else inner
        if not (isinstance(read, sp.Determinant) and read in self.parts):
            return self._values(node)[0] if node in self.parts else None
        phase, log = self._values(read)
        if inner is node:
            return sp.exp(log, evaluate=False) * (1 if is_size else phase)
        return log if is_size else log + sp.log(phase, evaluate=False)


def _readings(node: sp.Expr) -> tuple[tuple[sp.Expr, ...], list[Reading]]:
    """The indices that its step takes, and what is read there."""
    matrix, nowhere = held(node.args[0]), (sp.S.Zero, sp.S.Zero)
    if isinstance(node, sp.Trace):
        return nowhere, [Reading("trace", matrix)]
    if isinstance(node, sp.Determinant):
        return nowhere, [Reading("phase", matrix), Reading("log size", matrix)]
    if node.i.is_Integer and node.j.is_Integer:
        return nowhere, [Reading("entry", matrix, (int(node.i), int(node.j)))]
    return (node.i, node.j), [Reading("entry", matrix)]

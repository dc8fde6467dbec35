"""A sum of traces or log determinants, as one scalar in a formula.

The matrices are sealed in a table that many scalars share. sympy walks a formula as a tree, and
would otherwise visit each matrix once for every entry of a FIM, and again for each of a bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program, array_shapes
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.gather import current_loan
from symcrb.compiler.kernels.lambdified import ByKernel
from symcrb.compiler.kernels.operations import Joint, Operation
from symcrb.compiler.matrices import floats, integers
from symcrb.compiler.matrices.calculus import derivative
from symcrb.compiler.matrices.evaluation import MatrixEvaluation, TraceTerm
from symcrb.compiler.matrices.expressions import (
    Matrix,
    inputs_of,
    inverse,
    inverses_in,
    is_diagonal,
    is_zero,
    leaves_of,
    parts_of,
    times,
    written,
)
from symcrb.compiler.matrices.listed import Sealed, digest_of
from symcrb.compiler.matrices.long_entries import Undefined
from symcrb.compiler.matrices.triangles import pivots
from symcrb.errors import ModelError
from symcrb.special import ball
from symcrb.special.ball import Ball

Terms = tuple[TraceTerm, ...]
Writer = Callable[[int], sp.Expr]  # a scalar of a table, entry by entry
_LARGEST_KEPT = 2**16  # entries
_MOST_NUMBERS = 2**21  # in all the matrices of one block of points


def trace(weight: int, left: Matrix, right: Matrix) -> Terms:
    """`weight Re tr(left right)`."""
    return () if is_zero(left) or is_zero(right) else (TraceTerm(weight, left, right),)


def log_determinant(weight: int, matrix: Matrix) -> Terms:
    """`weight log det matrix`, which is NaN unless the matrix is positive definite."""
    if (diagonal := pivots(matrix)) is not None:
        return (TraceTerm(weight, diagonal),)
    if matrix.is_Inverse:
        return log_determinant(-weight, matrix.arg)
    if (
        isinstance(matrix, sp.MatMul)
        and not (scale := matrix.args[0]).is_Matrix
        and scale.is_positive
    ):
        rest = log_determinant(weight, times(*matrix.args[1:]))
        return (TraceTerm(weight, times(scale, sp.Identity(matrix.rows))), *rest)
    if inverses_in(other := inverse(matrix)) < inverses_in(matrix):
        return (TraceTerm(-weight, other),)
    return (TraceTerm(weight, matrix),)


def changes(terms: Terms, symbol: sp.Symbol) -> Terms:
    """The derivative of their sum."""
    return sum((_changes(term, symbol) for term in terms), ())


def _changes(term: TraceTerm, symbol: sp.Symbol) -> Terms:
    weight, left, right = term
    if right is None:
        return trace(weight, inverse(left), derivative(left, symbol))
    return trace(weight, derivative(left, symbol), right) + trace(
        weight, left, derivative(right, symbol)
    )


class TraceTable(Sealed):
    """Scalars that are evaluated together. `brief` says that users should see them written out."""

    scalars: tuple[Terms, ...]
    writer: Writer | None
    brief: bool

    def __new__(
        cls, scalars: Iterable[Terms], writer: Writer | None = None, brief: bool = False
    ) -> Any:
        table = sp.Atom.__new__(cls)
        table.scalars, table.writer, table.brief = tuple(scalars), writer, brief
        shapes = [[(t.weight, *map(_digest, t[1:])) for t in terms] for terms in table.scalars]
        table.digest = digest_of(shapes, writer is None, brief)
        return table

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.scalars, self.writer, self.brief

    @cached_property
    def matrices(self) -> list[Matrix]:
        sides = (side for terms in self.scalars for term in terms for side in term[1:])
        return [side for side in dict.fromkeys(sides) if side is not None]

    @cached_property
    def symbols(self) -> list[sp.Symbol]:
        return sorted(frozenset().union(*map(inputs_of, self.matrices)), key=lambda s: s.name)

    @cached_property
    def operation(self) -> _Scalars:
        return _Scalars(self)

    def values(self) -> list[sp.Expr]:
        return [MatrixValue(self, k, *self.symbols) for k in range(len(self.scalars))]

    def floats(
        self, values: Mapping[str, Any], errors: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """(scalars, runs, points), for what `FloatArithmetic` takes."""
        blocks = []
        for evaluation in evaluations(self.matrices, values, errors):
            found = lru_cache(None)(evaluation.term)
            totals = (
                sum((t.weight * found(t._replace(weight=1)) for t in terms), np.zeros((1, 1)))
                for terms in self.scalars
            )
            blocks.append(np.array(np.broadcast_arrays(*totals)))
        return np.concatenate(blocks, axis=-1)


def evaluations(
    matrices: Sequence[Matrix], values: Mapping[str, Any], errors: Mapping[str, Any] | None = None
) -> Iterator[MatrixEvaluation]:
    """One for each block of points. What is the same at all points is found in the first."""
    used = _names(matrices := tuple(matrices))
    if missing := sorted(used - values.keys()):
        raise ModelError(f"no value is given for {', '.join(missing)}")
    flat = {name: np.asarray(values[name]).ravel() for name in used}
    varying = frozenset(name for name, array in flat.items() if len(array) > 1)
    moving, width = _moving(matrices, varying)
    step = max(1, _MOST_NUMBERS // (width * (1 if errors is None else floats.MOVED_RUNS)))
    known = dict(_constants(matrices, errors is not None))

    def within(given: Mapping[str, Any], block: slice) -> dict[str, Any]:
        return {name: a[block] if a.size > 1 else a for name, a in given.items() if name in used}

    for start in range(0, max(map(len, flat.values()), default=1), step):
        block = slice(start, start + step)
        arithmetic = floats.FloatArithmetic(within(flat, block), errors and within(errors, block))
        evaluation = MatrixEvaluation(arithmetic)
        evaluation.known.update(known)
        with np.errstate(all="ignore"):
            yield evaluation
        known = {part: value for part, value in evaluation.known.items() if part not in moving}


@lru_cache(maxsize=256)
def _names(matrices: tuple[Matrix, ...]) -> frozenset[str]:
    return frozenset(symbol.name for matrix in matrices for symbol in inputs_of(matrix))


@lru_cache(maxsize=32)
def _constants(matrices: tuple[Matrix, ...], guarded: bool) -> dict[sp.Basic, Any]:
    """The small leaves that hold no symbol, since a search evaluates its matrices many times."""
    evaluation = MatrixEvaluation(floats.FloatArithmetic({}, {} if guarded else None))
    fixed = (leaf for leaf in leaves_of(*matrices) if not inputs_of(leaf))
    small = (leaf for leaf in fixed if not leaf.is_Matrix or leaf.rows * leaf.cols <= _LARGEST_KEPT)
    with np.errstate(all="ignore"):
        return {leaf: evaluation.value(leaf) for leaf in small}


def stack_of(matrix: Matrix, values: Mapping[str, Any]) -> np.ndarray:
    """(points, rows, columns), in float64. A diagonal matrix comes as its diagonal, a column."""
    take = MatrixEvaluation.diagonal if is_diagonal(matrix) else MatrixEvaluation.value
    return np.concatenate([take(each, matrix).data[0] for each in evaluations([matrix], values)])


@lru_cache(maxsize=256)
def _moving(matrices: tuple[Matrix, ...], varying: frozenset[str]) -> tuple[set[sp.Basic], int]:
    """The parts that depend on the symbols of these names, and the numbers that they hold."""
    found, stack = set(), list(matrices) if varying else []
    while stack:
        part = stack.pop()
        if part not in found and any(symbol.name in varying for symbol in inputs_of(part)):
            found.add(part)
            stack += part.args if part.is_Matrix and parts_of(part) else ()
    return found, 1 + sum(
        int(m.rows * (1 if is_diagonal(m) else m.cols)) for m in found if m.is_Matrix
    )


@lru_cache(maxsize=2**14)
def _digest(node: Any) -> str:
    """The same in every process, so that sums are ordered, and so rounded, alike."""
    if node is None or isinstance(node, Sealed):
        return getattr(node, "digest", "")
    if not node.args:
        return digest_of(type(node).__name__, node._hashable_content())
    return digest_of(type(node).__name__, *map(_digest, node.args))


class MatrixValue(ByKernel, Joint):
    """`MatrixValue(table, position, *operands)`, with an operand for each of the table's symbols.

    `doit()` gives it in sympy's own terms.
    """

    is_commutative = is_real = True

    def __new__(cls, table: TraceTable, position: Any, *operands: sp.Expr) -> Any:
        if not table.scalars[position]:
            return sp.S.Zero
        return sp.Expr.__new__(cls, table, sp.Integer(position), *operands)

    @property
    def table(self) -> TraceTable:
        return self.args[0]

    @property
    def hidden(self) -> Sequence[sp.Basic]:  # type: ignore[override]
        return self.table.matrices

    @property
    def free_symbols(self) -> set[sp.Basic]:
        symbols = {operand for operand in self.args[2:] if operand.is_Symbol}
        return symbols.union(*(x.free_symbols for x in self.args[2:] if not x.is_Symbol))

    @property
    def is_number(self) -> bool:
        return not self.free_symbols

    @property
    def _operands(self) -> dict[sp.Symbol, sp.Expr]:
        return dict(zip(self.table.symbols, self.args[2:], strict=True))

    def in_matrices(self) -> sp.Expr:
        """With sympy's traces and determinants."""

        def shown(term: TraceTerm) -> sp.Expr:
            if term.right is None:
                return sp.log(sp.Determinant(written(term.left)), evaluate=False)
            product = sp.MatMul(written(term.left), written(term.right))
            return sp.re(sp.Trace(product), evaluate=False)

        terms = self.table.scalars[self.args[1]]
        return sp.Add(*(term.weight * shown(term) for term in terms))

    def doit(self, **hints: Any) -> sp.Expr:
        writer = self.table.writer
        return self._at_operands(writer(int(self.args[1])) if writer else self.in_matrices())

    def _at_operands(self, expr: sp.Expr) -> sp.Expr:
        rule = {symbol: x for symbol, x in self._operands.items() if symbol != x}

        def put(node: Any) -> Any:  # `re` would try to work its matrix out
            if isinstance(node, sp.re | sp.log) and node.has(sp.Trace, sp.Determinant):
                return node.func(put(node.args[0]), evaluate=False)
            if (node.is_Add or node.is_Mul) and node.has(sp.Trace, sp.Determinant):
                return node.func(*map(put, node.args))
            return node.xreplace(rule)

        return put(expr) if rule else expr

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        operands, total = self._operands, sp.S.Zero
        for formal, operand in operands.items():
            if operand.has_xfree({symbol}):
                table = _differentiated(self.table, formal)
                change = MatrixValue(table, self.args[1], *(operands[s] for s in table.symbols))
                total += change * operand.diff(symbol)
        return total

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if self.free_symbols:
            return None
        digits = mpmath.libmp.prec_to_dps(prec) + 2
        return sp.Float(Program([self], []).precise(digits, [])[0], precision=prec)

    def _sympystr(self, printer: Any) -> str:
        return f"({printer._print(self._at_operands(self.in_matrices()))})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\left({printer._print(self._at_operands(self.in_matrices()))}\right)"
        return text if exp is None else f"{text}^{{{exp}}}"


@lru_cache(maxsize=256)
def _differentiated(table: TraceTable, symbol: sp.Symbol) -> TraceTable:
    scalars = (changes(terms, symbol) for terms in table.scalars)
    writer = table.writer and partial(_written_slope, table.writer, symbol)
    return TraceTable(scalars, writer, table.brief)


def _written_slope(writer: Writer, symbol: sp.Symbol, position: int) -> sp.Expr:
    return writer(position).diff(symbol)


def merged(exprs: Sequence[sp.Expr]) -> list[sp.Expr]:
    """With one table for the sealed terms of them all, so that they share their work."""
    factors = (f for expr in exprs for t in sp.Add.make_args(expr) for f in sp.Mul.make_args(t))
    sealed = [f for f in dict.fromkeys(factors) if isinstance(f, MatrixValue)]
    plain = [node for node in sealed if list(node.args[2:]) == node.table.symbols]
    table = TraceTable(node.table.scalars[node.args[1]] for node in plain)
    return [expr.xreplace(dict(zip(plain, table.values(), strict=True))) for expr in exprs]


def written_out(expr: Any, holding: set[sp.Symbol] | None = None) -> Any:
    """With each MatrixValue in sympy's own terms, or each that holds one of these symbols."""
    return _opened(expr, lambda node: holding is None or node.has_xfree(holding))


def as_published(expr: Any) -> Any:
    """Brief tables are written out."""
    return _opened(expr, lambda node: node.table.brief)


def _opened(expr: Any, chosen: Callable[[MatrixValue], bool]) -> Any:
    @lru_cache(None)
    def visit(node: Any) -> Any:
        if isinstance(node, MatrixValue):
            return node.doit() if chosen(node) else node
        args = tuple(map(visit, node.args))
        return node if args == node.args else node.func(*args)

    return visit(expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr)


@dataclass
class _Scalars(Operation):
    table: TraceTable

    def __post_init__(self) -> None:
        self.names = [symbol.name for symbol in self.table.symbols]
        self.arrays = array_shapes(self.table.matrices)

    def named(self, values: Iterable[Any]) -> dict[str, Any]:
        pairs = zip(self.names, values, strict=True)
        return {
            name: current_loan().boxed(np.float64(x)) if name in self.arrays else x
            for name, x in pairs
        }

    def width(self) -> int:
        return (1 + floats.MOVED_RUNS) * len(self.table.scalars)

    def plain(self, *values: Any) -> list[Any]:
        found = self.table.floats(self.named(values))
        return [_shaped(runs[0], values) for runs in found]

    def guarded(self, *args: Approx) -> list[Approx]:
        values, given = [arg.value for arg in args], list(zip(self.names, args, strict=True))
        errors = {name: arg.error() for name, arg in given if not arg.exact}
        found = self.table.floats(self.named(values), errors)
        return [
            Approx(_shaped(runs[0], values), 0.0, _shaped(floats.error_of(runs), values))
            for runs in found
        ]

    def precise(self, args: Sequence[Any], decisive: bool) -> list[Ball] | Ball:
        # A bound and its trace are separate programs, which ask for the same table in turn.
        find = _in_integers.__wrapped__ if self.arrays else _in_integers
        try:
            return list(find(self.table, tuple(map(tuple, args)), mpmath.mp.prec))
        except integers.Singular:
            return ball.UNDEFINED if decisive else ball.LOST
        except Undefined:
            return ball.UNDEFINED


@lru_cache(maxsize=8)
def _in_integers(table: TraceTable, args: tuple[Any, ...], precision: int) -> list[Ball]:
    """By two runs, of which the second has its inputs moved by their errors."""
    bits, runs = precision + integers.GUARD_BITS, []
    arithmetic = integers.IntegerArithmetic({}, bits)
    with mpmath.workprec(2 * bits):
        for step in range(2):
            moved = (x + step * (1 + 1 / (k + 2)) * e for k, (x, e) in enumerate(args))
            arithmetic.values = table.operation.named(map(sp.sympify, moved))
            found = lru_cache(None)(MatrixEvaluation(arithmetic).term)
            runs.append([mpmath.fsum(t.weight * found(t) for t in ts) for ts in table.scalars])
    return [ball.rounded(+a, integers.MARGIN * abs(a - b)) for a, b in zip(*runs, strict=True)]


def _shaped(column: np.ndarray, values: Sequence[Any]) -> Any:
    """As the operands are: with an entry for each point, or as one number."""
    shape = max(map(np.shape, values), default=())
    return np.broadcast_to(column, shape) if shape else column[0]

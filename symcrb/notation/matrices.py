"""Matrix expressions as a paper has them: products of named matrices, each defined once."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import sympy as sp
from sympy.core.symbol import Str
from sympy.matrices.expressions import DiagMatrix

from symcrb.compiler.matrices.listed import Listed, digest_of
from symcrb.compiler.matrices.node import MatrixValue
from symcrb.notation.glossary import Glossary
from symcrb.notation.members import member
from symcrb.notation.nodes import (
    Abridged,
    ByEntry,
    DiagonalOf,
    EntrywiseProduct,
    IdentityOf,
    LogDeterminant,
    MatrixPower,
    MatrixProduct,
    MatrixSum,
    RealPart,
    RealTrace,
    SquaredNorm,
    UnitColumn,
    entrywise,
)

_MOST_LISTED = 16  # nonzero entries
_INVERSE, _ADJOINT, _TRANSPOSE = map(Str, ("-1", "H", "T"))


class _Product(NamedTuple):
    scale: sp.Expr
    factors: tuple[Any, ...]  # none for a multiple of the identity
    rows: sp.Expr

    def joined(self) -> Any:
        factors = self.factors or (IdentityOf(self.rows),)
        return (
            factors[0] if self.scale == 1 == len(factors) else MatrixProduct(self.scale, *factors)
        )


def with_named_matrices(value: Any, glossary: Glossary) -> Any:
    if isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase):
        return _Namer(glossary, {}).whole(value)
    if not value.has(MatrixValue):
        return value

    def traced(scalar: MatrixValue) -> sp.Expr:
        namer = _Namer(glossary, dict(zip(scalar.table.symbols, scalar.args[2:], strict=True)))
        terms = scalar.table.scalars[scalar.args[1]]
        return sp.Add(*(weight * namer.scalar(left, right) for weight, left, right in terms))

    def written(entry: sp.Expr) -> sp.Expr:
        return entry.xreplace(
            {scalar: traced(scalar) for scalar in sp.ordered(entry.atoms(MatrixValue))}
        )

    return entrywise(written, value)


class _Namer:
    def __init__(self, glossary: Glossary, operands: Mapping[sp.Symbol, sp.Expr]) -> None:
        self.glossary, self.operands = glossary, operands
        self.product = cache(self._product)

    def scalar(self, left: Any, right: Any) -> sp.Expr:
        if right is None:
            return self.glossary.name("trace", LogDeterminant(self.product(left).joined()))
        (a, first, rows), (b, second, _) = self.product(left), self.product(right)
        scale, outside = (a * b, 1) if (a * b).has(sp.I, sp.conjugate) else (sp.S.One, a * b)
        if not first + second and scale == 1:
            return outside * rows
        factors = first + second
        if rows == 1 and scale == 1 and len(factors) == 2:  # the real part is symmetric in them
            left, right = sp.ordered((_marked(factors[0], _ADJOINT), factors[1]))
            if left == right:
                return outside * SquaredNorm(left)
            factors = (_marked(left, _ADJOINT), right)
        inside = _Product(scale, factors, rows).joined()
        if rows == 1:
            return outside * self.glossary.name("trace", RealPart(inside))
        return outside * self.glossary.name("trace", RealTrace(inside))

    def whole(self, node: Any) -> Any:
        """With names for its parts, but none for itself."""
        if isinstance(node, sp.ZeroMatrix):
            return sp.S.Zero
        if isinstance(node, sp.FunctionMatrix):
            formula = node.lamda.expr.xreplace(self.operands)
            return ByEntry(formula, *node.lamda.variables, *node.shape)
        if isinstance(node, Listed):
            return self._listed(node)
        if isinstance(node, DiagMatrix):
            return DiagonalOf(self.product(*node.args).joined())
        if isinstance(node, sp.MatAdd | sp.HadamardProduct):
            parts = [self.product(arg).joined() for arg in node.args]
            if not node.is_MatAdd:
                return EntrywiseProduct(*parts)
            parts = _with_whole_vector(parts)
            return MatrixSum(*parts) if parts[1:] else parts[0]
        return self.product(node).joined()

    def _product(self, node: Any) -> _Product:
        if not node.is_Matrix:
            return _Product(node.xreplace(self.operands), (), sp.S.One)
        if isinstance(node, sp.Identity):
            return _Product(sp.S.One, (), node.rows)
        if isinstance(node, sp.MatMul):
            scales, factors, _ = zip(*map(self.product, node.args), strict=True)
            return _Product(sp.Mul(*scales), sum(factors, ()), node.rows)
        if isinstance(node, sp.Inverse):
            scale, factors, rows = self.product(node.arg)
            inner = self.glossary.name("factor", _Product(sp.S.One, factors, rows).joined())
            return _Product(1 / scale, (MatrixPower(inner, _INVERSE),) if factors else (), rows)
        if isinstance(node, sp.Adjoint | sp.Transpose):
            scale, factors, _ = self.product(node.arg)
            mark = _ADJOINT if isinstance(node, sp.Adjoint) else _TRANSPOSE
            scale = sp.conjugate(scale) if mark == _ADJOINT and scale.has(sp.I) else scale
            return _Product(scale, tuple(_marked(f, mark) for f in reversed(factors)), node.rows)
        shown = sp.Symbol(node.name) if isinstance(node, sp.MatrixSymbol) else self.whole(node)
        if not isinstance(shown, sp.re | sp.im | sp.Indexed):
            shown = self.glossary.name("factor", shown)
        return _Product(sp.S.One, (shown,), node.rows)

    def _listed(self, node: Listed) -> Any:
        matrix = node.as_explicit()
        entries = matrix.todok()
        if matrix.cols == 1 and list(entries.values()) == [1]:
            return UnitColumn(next(iter(entries))[0] + self.glossary.letters.first)
        if (whole := self._observed(matrix)) is not None:
            return whole
        if len(entries) <= _MOST_LISTED:
            return matrix.xreplace(self.operands)
        ends = (matrix[end].xreplace(self.operands) for end in (0, -1))
        return Abridged(
            *ends,
            *matrix.shape,
            Str(digest_of(node.templates.xreplace(self.operands), node.args[3])),
        )

    def _observed(self, matrix: sp.ImmutableMatrix) -> sp.Expr | None:
        """x, or a part of it, if these are the entries `x_0`, `x_1`, ..."""
        first = matrix[0].is_Symbol and re.fullmatch(r"(?:(re|im)\()?(.+)_0\)?", matrix[0].name)
        if not first or matrix.cols > 1 or matrix.rows <= _MOST_LISTED // 2:
            return None
        part, name = first.groups()
        names = [f"{part}({name}_{i})" if part else f"{name}_{i}" for i in range(matrix.rows)]
        if list(map(str, matrix)) != names:
            return None
        whole = sp.Symbol(name)
        for entry in matrix[0].xreplace(self.operands).atoms(sp.Indexed):
            whole = member(whole, *entry.indices)
        return getattr(sp, part)(whole) if part else whole


def _marked(factor: Any, mark: Str) -> Any:
    is_undone = isinstance(factor, MatrixPower) and factor.args[1] == mark
    return factor.args[0] if is_undone else MatrixPower(factor, mark)


def _with_whole_vector(terms: list[Any]) -> list[Any]:
    """x for `re(x) + i im(x)`."""
    first, *others = terms
    if isinstance(first, sp.re) and others[:1] == [MatrixProduct(sp.I, sp.im(*first.args))]:
        return [*first.args, *others[1:]]
    return terms

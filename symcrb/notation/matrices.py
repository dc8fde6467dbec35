"""Matrix expressions as a paper has them: products of named matrices, each defined once."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import sympy as sp
from sympy.matrices.expressions import DiagMatrix, HadamardProduct

from symcrb.compiler.matrices.listed import Listed
from symcrb.compiler.matrices.node import MatrixValue
from symcrb.notation.glossary import Glossary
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
    RealTrace,
    entrywise,
)

_MOST_LISTED = 16  # nonzero entries
_RAISED = {sp.Inverse: "-1", sp.Adjoint: "H", sp.Transpose: "T"}


def with_named_matrices(value: Any, glossary: Glossary) -> Any:
    if isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase):
        return _Namer(glossary, {}).matrix(value, may_name=False)
    if not value.has(MatrixValue):
        return value

    def traced(scalar: MatrixValue) -> sp.Expr:
        operands = dict(zip(scalar.table.symbols, scalar.args[2:], strict=True))
        written = _Namer(glossary, operands).matrix
        return sp.Add(
            *(
                weight * LogDeterminant(written(left))
                if right is None
                else weight * RealTrace(_product([written(left), written(right)]))
                for weight, left, right in scalar.table.scalars[scalar.args[1]]
            )
        )

    return entrywise(
        lambda e: e.xreplace({v: traced(v) for v in sp.ordered(e.atoms(MatrixValue))}), value
    )


class _Namer:
    def __init__(self, glossary: Glossary, operands: Mapping[sp.Symbol, sp.Expr]) -> None:
        self.glossary, self.operands = glossary, operands
        self.matrix = cache(self._matrix)

    def _matrix(self, node: Any, may_name: bool = True) -> Any:
        if not node.is_Matrix:
            return node.xreplace(self.operands)
        if isinstance(node, sp.MatrixSymbol):
            return sp.Symbol(node.name)
        if isinstance(node, sp.Identity | sp.ZeroMatrix):
            return IdentityOf(node.rows) if node.is_Identity else sp.S.Zero
        if isinstance(node, Listed | sp.FunctionMatrix):
            leaf = self._leaf(node)
            return self.glossary.name("factor", leaf) if may_name else leaf
        if type(node) in _RAISED:
            base = self.matrix(node.arg)
            base = self.glossary.name("factor", base) if isinstance(base, MatrixSum) else base
            return MatrixPower(base, sp.Symbol(_RAISED[type(node)]))
        parts = list(map(self.matrix, node.args))
        if isinstance(node, sp.MatMul):
            return _product(parts)
        kinds = {sp.MatAdd: MatrixSum, HadamardProduct: EntrywiseProduct, DiagMatrix: DiagonalOf}
        return kinds[type(node)](*parts)

    def _leaf(self, node: Any) -> Any:
        if isinstance(node, sp.FunctionMatrix):
            return ByEntry(
                node.lamda.expr.xreplace(self.operands), *node.lamda.variables, *node.shape
            )
        matrix = node.as_explicit()
        if (whole := _whole_vector(matrix)) is not None:
            return whole
        entries = matrix.todok()
        if len(entries) <= _MOST_LISTED:
            return matrix.xreplace(self.operands)
        ends = (entries[end(entries)].xreplace(self.operands) for end in (min, max))
        return Abridged(*ends, *node.shape)


def _whole_vector(matrix: sp.ImmutableMatrix) -> sp.Expr | None:
    """x, or a part of it, if these are the entries of that observation."""
    first = matrix[0].is_Symbol and re.fullmatch(r"(?:(re|im)\()?(.+)_0\)?", matrix[0].name)
    if not first or matrix.cols > 1:
        return None
    part, name = first.groups()
    names = [f"{part}({name}_{i})" if part else f"{name}_{i}" for i in range(matrix.rows)]
    if list(map(str, matrix)) != names:
        return None
    return getattr(sp, part)(sp.Symbol(name)) if part else sp.Symbol(name)


def _product(parts: list[sp.Expr]) -> sp.Expr:
    flat = [x for part in parts for x in (part.args if isinstance(part, MatrixProduct) else [part])]
    kept = [factor for factor in flat if not isinstance(factor, IdentityOf)]
    return MatrixProduct(*(kept if len(kept) > 1 else flat))

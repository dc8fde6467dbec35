"""Generated code has no linear algebra library, so small matrix expressions are written out."""

from functools import cache
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.matrices import entries
from symcrb.compiler.matrices.expressions import is_diagonal
from symcrb.compiler.matrices.listed import Listed
from symcrb.compiler.matrices.node import MatrixValue
from symcrb.errors import ModelError

LARGEST_MATRIX = 16  # the code grows as the cube of this


def written_out(expr: sp.Basic, declared: dict[str, sp.Symbol]) -> sp.Basic:
    """With explicit matrices. A `MatrixSymbol` is an array, of the `declared` symbol if any."""

    def array(matrix: sp.MatrixSymbol) -> sp.IndexedBase:
        return sp.IndexedBase(declared.get(matrix.name, matrix.name), shape=matrix.shape)

    def with_arrays(part: Any) -> Any:
        picked = (e for e in part.atoms(MatrixElement) if isinstance(e.parent, sp.MatrixSymbol))
        return part.xreplace({entry: array(entry.parent)[entry.i, entry.j] for entry in picked})

    @cache
    def explicit(node: Any) -> Any:
        if isinstance(node, MatrixValue):
            return opened(node)
        if not isinstance(node, sp.MatrixExpr) or isinstance(node, sp.MatrixBase):
            return replaced(node, {arg: explicit(arg) for arg in node.args})
        _require_small(node)
        if isinstance(node, sp.MatrixSymbol | Listed):
            return with_arrays(node.as_explicit())
        if node.is_Inverse and is_diagonal(node):
            reciprocals = {at: 1 / entry for at, entry in explicit(node.arg).todok().items()}
            return sp.ImmutableMatrix.from_dok(*node.shape, reciprocals)
        return entries(node.func(*map(explicit, node.args)))

    def opened(scalar: MatrixValue) -> sp.Expr:
        table = scalar.table
        if table.writer is not None:  # its law has a form that is kinder to rounding
            for matrix in sp.Tuple(*table.matrices).atoms(sp.FunctionMatrix, sp.Inverse):
                _require_small(matrix)
            return explicit(scalar.doit())
        terms = []
        for weight, left, right in table.scalars[scalar.args[1]]:
            if right is None:
                terms.append(weight * _log_determinant(explicit(left)))
                continue
            a, b = explicit(left).todok(), explicit(right).todok()
            total = sp.Add(*(x * b[j, i] for (i, j), x in a.items() if (j, i) in b))
            terms.append(weight * sp.re(total, evaluate=False))
        operands = zip(table.symbols, scalar.args[2:], strict=True)
        return replaced(sp.Add(*terms), {s: x for s, x in operands if s != x})

    if not expr.has(MatrixValue, sp.MatrixSymbol, sp.FunctionMatrix, sp.Identity, sp.OneMatrix):
        return expr
    return explicit(with_arrays(expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr))


def _log_determinant(matrix: sp.ImmutableMatrix) -> sp.Expr:
    """NaN unless the matrix is positive definite, which its leading minors show."""
    terms = []
    for block in matrix.connected_components():
        corners = (matrix.extract(block[:k], block[:k]) for k in range(1, len(block) + 1))
        minors = [sp.re(sp.Determinant(corner), evaluate=False) for corner in corners]
        is_definite = sp.And(*(sp.Gt(minor, 0, evaluate=False) for minor in minors))
        log = sp.log(minors[-1], evaluate=False)
        terms.append(sp.Piecewise((log, is_definite), (sp.nan, True), evaluate=False))
    return sp.Add(*terms)


def _require_small(matrix: sp.MatrixExpr) -> None:
    rows, columns = map(sp.S, matrix.shape)
    is_fixed = rows.is_Integer and columns.is_Integer
    if not is_fixed or rows * (1 if is_diagonal(matrix) else columns) > LARGEST_MATRIX**2:
        raise ModelError(
            f"it holds a {rows} x {columns} matrix expression, and generated code writes those "
            f"out, which needs a fixed size of at most {LARGEST_MATRIX**2} entries: use sc.kernel"
        )
    is_solved = matrix.is_Inverse and not is_diagonal(matrix) and matrix.has(sp.FunctionMatrix)
    if is_solved and matrix.has(sp.I) and 2 * rows > LARGEST_MATRIX:
        raise ModelError(
            f"it inverts a complex matrix expression of {rows} rows, and generated code "
            f"writes out at most {LARGEST_MATRIX // 2}: use sc.kernel"
        )

"""Write a matrix expression out entry by entry, leaving inverses unevaluated."""

from functools import lru_cache, reduce
from operator import add

import sympy as sp

from symcrb.errors import ModelError


class InverseEntry(sp.Expr):
    """`InverseEntry(A, u, v)` is `u' inv(A) v`, for any square A."""

    is_commutative = True


def entries(matrix: sp.Basic) -> sp.ImmutableMatrix:
    return sp.ImmutableMatrix(matrix) if isinstance(matrix, sp.MatrixBase) else _written(matrix)


@lru_cache(maxsize=256)
def _written(matrix: sp.MatrixExpr) -> sp.ImmutableMatrix:
    if isinstance(matrix, sp.MatrixSymbol) or not all(sp.S(n).is_Integer for n in matrix.shape):
        raise ModelError(
            f"a kernel cannot take the matrix {matrix}: write it as a Matrix of scalar symbols"
        )
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer:  # Inverse is one too
        base = entries(matrix.base)
        factor = _solved(base, sp.ImmutableMatrix.eye(base.rows)) if matrix.exp < 0 else base
        return reduce(_times, [factor] * abs(int(matrix.exp)), sp.ImmutableMatrix.eye(base.rows))
    parts = [entries(arg) if getattr(arg, "is_Matrix", False) else arg for arg in matrix.args]
    if isinstance(matrix, sp.MatMul | sp.MatAdd):
        return reduce(_times if isinstance(matrix, sp.MatMul) else add, parts)
    if isinstance(matrix, sp.BlockMatrix):
        blocks = matrix.blocks.tolist()
        return sp.ImmutableMatrix(sp.BlockMatrix([[entries(b) for b in row] for row in blocks]))
    return sp.ImmutableMatrix(matrix.func(*parts).as_explicit())


def _times(a: sp.Basic, b: sp.Basic) -> sp.Basic:
    """Sympy's own product asks whether each entry is finite, which can take seconds."""
    if not (a.is_Matrix and b.is_Matrix):
        return a * b
    rows, columns = a.tolist(), b.T.tolist()

    def dot(i: int, j: int) -> sp.Expr:
        pairs = zip(rows[i], columns[j], strict=True)
        return sp.Add(*(x * y for x, y in pairs if x != 0 and y != 0))

    return sp.ImmutableMatrix(a.rows, b.cols, dot)


def inverse_trace(R: sp.ImmutableMatrix, *factors: sp.ImmutableMatrix) -> sp.Expr:
    *first, last = (_solved(R, factor) for factor in factors)
    left = reduce(_times, first) if first else sp.eye(R.rows)
    total = sp.Add(*(entry * left[j, i] for (i, j), entry in last.todok().items()))
    return sp.re(total, evaluate=False)


@lru_cache(maxsize=64)
def _solved(matrix: sp.ImmutableMatrix, right: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
    """`inv(matrix) * right`, column by column."""
    units = [sp.ImmutableMatrix.eye(matrix.rows)[:, i] for i in range(matrix.rows)]
    columns = {j: right[:, j] for _, j in right.todok()}

    def entry(i: int, j: int) -> sp.Expr:
        return InverseEntry(matrix, units[i], columns[j]) if j in columns else sp.S.Zero

    return sp.ImmutableMatrix(*right.shape, entry)

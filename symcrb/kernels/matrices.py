"""Write a matrix expression out entry by entry, leaving inverses unevaluated."""

from functools import reduce
from operator import add, mul

import sympy as sp

from symcrb.errors import ModelError


class InverseEntry(sp.Expr):
    """`InverseEntry(A, u, v)` is `u' inv(A) v`, for any square A."""

    is_commutative = True


def entries(matrix: sp.Basic) -> sp.ImmutableMatrix:
    if isinstance(matrix, sp.MatrixBase):
        return sp.ImmutableMatrix(matrix)
    if isinstance(matrix, sp.MatrixSymbol) or not all(sp.S(n).is_Integer for n in matrix.shape):
        raise ModelError(
            f"a kernel cannot take the matrix {matrix}: write it as a Matrix of scalar symbols"
        )
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer:  # Inverse is one too
        base = entries(matrix.base)
        factor = _inverse(base) if matrix.exp < 0 else base
        return reduce(mul, [factor] * abs(int(matrix.exp)), sp.ImmutableMatrix.eye(base.rows))
    parts = [entries(arg) if getattr(arg, "is_Matrix", False) else arg for arg in matrix.args]
    if isinstance(matrix, sp.MatMul | sp.MatAdd):
        return reduce(mul if isinstance(matrix, sp.MatMul) else add, parts)
    if isinstance(matrix, sp.BlockMatrix):
        blocks = matrix.blocks.tolist()
        return sp.ImmutableMatrix(sp.BlockMatrix([[entries(b) for b in row] for row in blocks]))
    return sp.ImmutableMatrix(matrix.func(*parts).as_explicit())


def _inverse(matrix: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
    size = matrix.rows
    units = [sp.ImmutableMatrix.eye(size)[:, i] for i in range(size)]
    return sp.ImmutableMatrix(size, size, lambda i, j: InverseEntry(matrix, units[i], units[j]))

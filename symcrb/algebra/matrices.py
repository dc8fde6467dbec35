"""Symmetric positive definite matrices, without sympy's slow general inverse."""

from collections.abc import Callable

import sympy as sp

from symcrb.algebra.logs import log_of
from symcrb.algebra.terms import tidy
from symcrb.special import InverseForm

_LARGEST_SYMBOLIC = 3


def symmetric(size: int, entry: Callable[[int, int], sp.Expr]) -> sp.ImmutableMatrix:
    """Computes each entry once."""
    upper = {(i, j): entry(i, j) for j in range(size) for i in range(j + 1)}
    return sp.ImmutableMatrix(size, size, lambda i, j: upper[min(i, j), max(i, j)])


def trace_of_product(left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
    others = right.todok()
    return sp.Add(*(e * others[j, i] for (i, j), e in left.todok().items() if (j, i) in others))


def inverse(matrix: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
    """Written out for small or numeric blocks; other entries stay unevaluated."""
    entries = {}
    for block in matrix.connected_components():
        inverted = _invert_block(matrix.extract(block, block))
        entries |= {(block[i], block[j]): e for (i, j), e in inverted.todok().items()}
    return sp.ImmutableMatrix(sp.ImmutableSparseMatrix(*matrix.shape, entries))


def log_determinant(matrix: sp.ImmutableMatrix) -> sp.Expr:
    total = []
    for block in matrix.connected_components():
        scale, shape = _scale_and_shape(matrix.extract(block, block))
        small = shape.rows <= _LARGEST_SYMBOLIC or not shape.free_symbols
        rest = (
            log_of(tidy(shape.det(method="berkowitz"))) if small else sp.log(sp.Determinant(shape))
        )
        total.append(shape.rows * log_of(scale) + rest)
    return sp.Add(*total)


def _scale_and_shape(block: sp.ImmutableMatrix) -> tuple[sp.Expr, sp.ImmutableMatrix]:
    """A covariance is often one symbol times known numbers."""
    scale = block[0].as_independent(*block.free_symbols, as_Add=False)[1]
    shape = block / scale
    return (sp.S.One, block) if shape.free_symbols else (scale, shape)


def _invert_block(block: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
    scale, shape = _scale_and_shape(block)
    if all(entry.is_Number for entry in shape):
        return shape.inv(method="DM" if not shape.has(sp.Float) else "LU") / scale
    if shape.rows <= _LARGEST_SYMBOLIC:
        determinant = tidy(shape.det(method="berkowitz"))
        return shape.adjugate().applyfunc(lambda entry: tidy(entry / determinant)) / scale
    unit = sp.eye(shape.rows)
    return symmetric(shape.rows, lambda i, j: InverseForm(shape, unit[:, i], unit[:, j]) / scale)

"""Symmetric positive definite matrices, without sympy's slow general inverse."""

from collections.abc import Callable

import sympy as sp

from symcrb.algebra.logs import log_of
from symcrb.algebra.terms import tidy

_LARGEST_SYMBOLIC = 3


def symmetric(size: int, entry: Callable[[int, int], sp.Expr]) -> sp.ImmutableMatrix:
    """Computes each entry once."""
    upper = {(i, j): entry(i, j) for j in range(size) for i in range(j + 1)}
    return sp.ImmutableMatrix(size, size, lambda i, j: upper[min(i, j), max(i, j)])


def trace_of_product(left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
    others = right.todok()
    return sp.Add(*(e * others[j, i] for (i, j), e in left.todok().items() if (j, i) in others))


def inverse(matrix: sp.ImmutableMatrix) -> sp.ImmutableMatrix | None:
    """Written out, if every block is small or a multiple of numbers."""
    entries = {}
    for block in matrix.connected_components():
        scale, shape = _scale_and_shape(matrix.extract(block, block))
        if (inverted := _invert(shape)) is None:
            return None
        entries |= {(block[i], block[j]): e / scale for (i, j), e in inverted.todok().items()}
    return sp.ImmutableMatrix.from_dok(*matrix.shape, entries)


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


def _invert(block: sp.ImmutableMatrix) -> sp.ImmutableMatrix | None:
    if all(entry.is_Number for entry in block):
        return block.inv(method="LU" if block.has(sp.Float) else "DM")
    if block.rows > _LARGEST_SYMBOLIC:
        return None
    determinant = tidy(block.det(method="berkowitz"))
    return block.adjugate().applyfunc(lambda entry: tidy(entry / determinant))

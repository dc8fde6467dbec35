"""The determinant of a covariance that is written in triangular factors, as a filter's is."""

from functools import lru_cache

import numpy as np
import sympy as sp
from sympy.matrices.expressions import DiagMatrix

from symcrb.compiler.matrices.evaluation import MatrixEvaluation
from symcrb.compiler.matrices.expressions import (
    Matrix,
    inverse,
    is_diagonal,
    pencil,
    plus,
    square_factors,
    times,
)
from symcrb.compiler.matrices.floats import FloatArithmetic
from symcrb.compiler.matrices.listed import Listed

_LOWER, _DIAGONAL, _UPPER = -1, 0, 1


def pivots(matrix: Matrix) -> Matrix | None:
    """A diagonal matrix with the same determinant, which is positive definite just when it is.

    The matrix must be symmetric. None unless it is lower factors times upper ones, or the reverse.
    """
    found = _factors(matrix)
    sides = [side for side, _ in found or () if side != _DIAGONAL]
    if found is None or np.count_nonzero(np.diff(sides)) > 1:
        return None
    return times(*(diagonal for _, diagonal in found))


def _factors(matrix: Matrix) -> list[tuple[int, sp.Expr]] | None:
    """Each factor's side and its diagonal."""
    if not matrix.is_Matrix or is_diagonal(matrix):
        return [(_DIAGONAL, matrix)]
    if square_factors(matrix):
        parts = [_factors(factor) for factor in matrix.args]
        return None if None in parts else [each for part in parts for each in part or ()]
    if matrix.is_Inverse:
        inner = _factors(matrix.arg)
        return inner and [(s, inverse(d) if d.is_Matrix else 1 / d) for s, d in reversed(inner)]
    if isinstance(matrix, sp.Transpose | sp.Adjoint):
        inner, is_adjoint = _factors(matrix.arg), isinstance(matrix, sp.Adjoint)
        return inner and [(-s, _conjugate(d) if is_adjoint else d) for s, d in reversed(inner)]
    if (terms := pencil(matrix)) is None:
        return None
    shapes = [_shape(constant) for _, constant in terms]
    sides = {side for sides, _ in shapes for side in sides}
    if len(sides) > 1 or any(diagonal is None for _, diagonal in shapes):
        return None
    diagonal = plus(*(times(c, d) for (c, _), (_, d) in zip(terms, shapes, strict=True)))
    return [(sides.pop() if sides else _DIAGONAL, diagonal)]


def _conjugate(diagonal: sp.Expr) -> sp.Expr:
    return sp.Adjoint(diagonal) if diagonal.is_Matrix else sp.conjugate(diagonal)


@lru_cache(maxsize=256)
def _shape(constant: Matrix) -> tuple[set[int], Matrix | None]:
    """The sides on which it has entries; and its diagonal, if floats hold that exactly."""
    runs = MatrixEvaluation(FloatArithmetic({}, {})).dense(constant).data[:, 0]
    filled, size = (runs != 0).any(axis=0), runs.shape[-1]
    sides = {_LOWER: np.tril(filled, -1), _UPPER: np.triu(filled, 1)}
    entries, diagonal = np.diagonal(runs, 0, 1, 2), None
    if (entries == entries[0]).all() and np.isrealobj(entries):
        known = {(i, 0): sp.Rational(x) for i, x in enumerate(entries[0].tolist()) if x}
        diagonal = DiagMatrix(Listed.of(size, 1, known)) if known else sp.ZeroMatrix(size, size)
    return {side for side, part in sides.items() if part.any()}, diagonal

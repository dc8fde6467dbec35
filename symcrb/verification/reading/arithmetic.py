"""Arithmetic on scalars and matrices, with a message where the two do not mix."""

from typing import Any

import sympy as sp

from symcrb.errors import LimitError, ModelError
from symcrb.verification.size_limits import build

_LARGEST_INVERTED = 4
_LARGEST_MATRIX_POWER = 8


def is_matrix(value: Any) -> bool:
    return isinstance(value, sp.MatrixBase)


def operand(value: Any) -> Any:
    """A 1 x 1 matrix is its entry."""
    if not isinstance(value, sp.Expr | sp.MatrixBase):
        raise ModelError(f"{value} stands where a number or a matrix is needed")
    return value[0] if is_matrix(value) and len(value) == 1 else value


def total(terms: list[Any]) -> Any:
    terms = list(map(operand, terms))
    if not any(map(is_matrix, terms)):
        return build(sp.Add, *terms)
    if len({getattr(term, "shape", ()) for term in terms}) > 1:
        raise ModelError("the terms of a sum have different shapes")
    return sum(terms[1:], terms[0])


def times(left: Any, right: Any) -> Any:
    left, right = operand(left), operand(right)
    if is_matrix(left) and is_matrix(right) and left.cols != right.rows:
        raise ModelError(f"matrices of shapes {left.shape} and {right.shape} have no product")
    are_scalars = not (is_matrix(left) or is_matrix(right))
    return build(sp.Mul, left, right) if are_scalars else operand(left * right)


def over(top: Any, bottom: Any) -> Any:
    if is_matrix(operand(bottom)):
        raise ModelError("dividing by a matrix is ambiguous: multiply by its power -1")
    return times(top, power(bottom, sp.S.NegativeOne))


def power(base: Any, exponent: Any) -> Any:
    base, exponent = operand(base), operand(exponent)
    if not is_matrix(base) and not is_matrix(exponent):
        return build(sp.exp, exponent) if base is sp.E else build(sp.Pow, base, exponent)
    if is_matrix(exponent) or not (exponent.is_Integer and base.is_square):
        raise ModelError("only a square matrix has powers, and only whole ones")
    if abs(exponent) > _LARGEST_MATRIX_POWER or (exponent < 0 and base.rows > _LARGEST_INVERTED):
        raise LimitError(
            f"text may raise a matrix to at most the power {_LARGEST_MATRIX_POWER}, and invert one "
            f"of at most {_LARGEST_INVERTED} rows: multiply the other side by it instead"
        )
    if exponent < 0:  # by Cramer's rule, since sympy's own inverse simplifies as it goes
        entries = sp.ImmutableMatrix(*base.shape, sp.symbols(f"a:{len(base)}", cls=sp.Dummy))
        inverse = entries.adjugate(method="laplace") / entries.det(method="laplace")
        base = inverse.xreplace(dict(zip(entries, base, strict=True)))
    result = sp.ImmutableMatrix.eye(base.rows)
    for _ in range(abs(exponent)):
        result *= base
    return result


def table(rows: list[list[Any]]) -> sp.ImmutableMatrix:
    rows = [list(map(operand, row)) for row in rows]
    if len(set(map(len, rows))) > 1 or any(is_matrix(entry) for row in rows for entry in row):
        raise ModelError("the rows of a matrix must be lists of scalars, all of one length")
    return sp.ImmutableMatrix(rows)

"""Moments in, bounds out: one cell's share of the selective Cramér-Rao bound, or of a risk."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import sympy as sp

from symcrb.algebra.matrices import symmetric
from symcrb.special import InverseForm, inverse_form

Matrix = TypeVar("Matrix", sp.ImmutableMatrix, np.ndarray)


def second_moments(spread: Matrix, bias: Matrix, missed: Matrix) -> tuple[Matrix, Matrix]:
    """A cell's selected error and whole error, as `E[e e']`.

    `spread` is the estimate's covariance for a risk, or `least_spread` for a bound. `bias` and
    `missed`, the parameters that the cell sets to zero, are columns; arrays may be stacks.
    """

    def outer(column: Matrix) -> Matrix:
        return column @ (column.mT if isinstance(column, np.ndarray) else column.T)

    return spread + outer(bias), spread + outer(bias - missed)


def selector(
    support: Sequence[int], true: Sequence[int], rows: int, columns: int
) -> sp.ImmutableMatrix:
    """The gradient of the selected parameters in the unknowns."""
    ones = {(position, k): 1 for k, position in enumerate(true) if position in support}
    return sp.ImmutableMatrix.from_dok(rows, columns, ones)


def least_spread(
    gradient: sp.Matrix, fim: sp.Matrix, may_vanish: bool = False
) -> sp.ImmutableMatrix:
    """`H inv(J) H'`, for H the gradient of the estimate's mean.

    Set `may_vanish` if H and J can both be zero at some values, where a quotient would be 0/0.
    """
    form = InverseForm if may_vanish else inverse_form
    return symmetric(gradient.rows, lambda i, j: form(fim, gradient[i, :].T, gradient[j, :].T))

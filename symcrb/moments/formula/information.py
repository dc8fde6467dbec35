"""The Cramér-Rao inequality in sympy: the least covariance that a gradient and a FIM allow."""

from collections.abc import Sequence

import sympy as sp

from symcrb.algebra.matrices import symmetric
from symcrb.special import InverseForm, inverse_form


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

"""The Cramér-Rao inequality in sympy: the least covariance that a gradient and a FIM allow."""

from collections.abc import Collection, Sequence
from typing import Any

import sympy as sp

from symcrb.algebra.matrices import symmetric
from symcrb.algebra.singular import factors, nodes
from symcrb.special import InverseForm, inverse_form

_LARGEST_WRITTEN, _MOST_FUNCTIONS, _LONGEST = 3, 8, 20  # rows, and operations in an entry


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


def written_out(formula: Any, sizes: Collection[sp.Symbol]) -> Any:
    """With each small inverse as a quotient, if sums of powers up to these sizes make it short."""
    forms = (node for node in nodes(formula) if isinstance(node, InverseForm))
    small = (form for form in forms if form.args[0].rows <= _LARGEST_WRITTEN and form.has(*sizes))
    return formula.xreplace({form: _quotient(form, sizes) for form in small})


def _quotient(form: InverseForm, sizes: Collection[sp.Symbol]) -> sp.Expr:
    parts = (entry for matrix in form.args for entry in matrix)
    functions = {node for entry in parts for node in nodes(entry) if _is_function(node)}
    if any(isinstance(node, sp.Sum) for node in functions) or len(functions) > _MOST_FUNCTIONS:
        return form
    hidden = {node: sp.Dummy(positive=node.is_positive) for node in functions}
    J, u, v = (matrix.xreplace(hidden) for matrix in form.args)
    if sum(map(sp.count_ops, J)) > _LONGEST * len(J):
        return form
    determinant = sp.factor(J.det(method="berkowitz"))
    sums = [factor for factor in factors(determinant) if factor.is_Add]
    if determinant == 0 or not sums or any(f.free_symbols - set(sizes) for f in sums):
        return form
    quotient = sp.factor((u.T * J.adjugate() * v)[0] / determinant)
    # Where J is singular, only a pole is sure to say what the form itself would.
    if not factors(determinant) <= factors(sp.denom(quotient)):
        return form
    return quotient.xreplace({dummy: node for node, dummy in hidden.items()})


def _is_function(node: sp.Basic) -> bool:
    arithmetic = node.is_Atom or node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer)
    return isinstance(node, sp.Expr) and not arithmetic

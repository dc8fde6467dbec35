"""The shorter of a formula and its factored form."""

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.unsolved import is_closed


def shortened(formula: sp.Expr) -> sp.Expr:
    """Factored, if it is algebraic and that is shorter."""
    sums = {node: sp.Dummy() for node in formula.atoms(SampleSum)}
    plain = formula.xreplace(sums)
    if not is_closed(plain) or plain.has(sp.Function, sp.Integral, sp.Sum, sp.MatrixBase):
        return formula
    if (factored := TimeLimit.FACTORING.attempt(lambda: sp.factor(plain))) is None:
        return formula
    return min(factored, plain, key=sp.count_ops).xreplace({d: node for node, d in sums.items()})

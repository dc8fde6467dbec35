"""Write our functions out as a paper would."""

from functools import cache
from typing import Any

import sympy as sp

from symcrb.special.primitive import Primitive


def explicit(expr: Any) -> Any:
    """An expression or matrix in terms of `Phi`, `phi`, `MarcumQ` and sympy's own functions."""

    @cache
    def expand(node: sp.Basic) -> sp.Basic:
        if isinstance(node, Primitive) and (written := node.explicit()) != node:
            return expand(written)
        args = tuple(map(expand, node.args))
        if isinstance(node, sp.Integral | sp.Sum) and args != node.args:
            total = sp.Expr.__new__(node.func, *args)  # its own constructor reorders the branches
            total.is_commutative = True
            return total
        return _nan_last(node if args == node.args else node.func(*args))

    return expr.applyfunc(expand) if isinstance(expr, sp.MatrixBase) else expand(sp.sympify(expr))


def _nan_last(node: sp.Basic) -> sp.Basic:
    """sympy's printers sort by the first branch, and fail on comparing NaN with a number."""
    if not (isinstance(node, sp.Piecewise) and node.args[0].expr is sp.nan):
        return node
    (_, undefined), *rest = node.args
    return sp.Piecewise(*((value, ~undefined & where) for value, where in rest), (sp.nan, True))

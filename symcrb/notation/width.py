"""How wide a formula is when typeset, in characters of half an em."""

import re
from functools import lru_cache

import sympy as sp

from symcrb.notation.nodes import Applied
from symcrb.notation.spelling import decimal, latex_name

LINE = 62  # of a right-hand side; an article's line holds about 90
_SCRIPT = 0.75
_OPERATOR = 2.5
_BRACKETS = 3


@lru_cache(maxsize=16384)
def width(expr: sp.Basic) -> float:
    """An estimate, which errs wide."""
    if isinstance(expr, sp.Dummy):
        return 3
    if expr.is_Symbol:
        return 0.4 + 1.1 * len(
            re.sub(
                r"\\math..|[{}_^]", "", re.sub(r"\\(?!math)[A-Za-z]+", "x", latex_name(expr.name))
            )
        )
    if expr.is_Rational:
        return len(str(max(abs(expr.p), expr.q))) + (expr.q > 1)
    if expr.is_Atom:
        return len(decimal(expr).replace("e", " x 10")) if expr.is_Float else 2
    if isinstance(expr, sp.MatrixBase):
        return _BRACKETS + sum(2 + max(map(width, expr[:, j])) for j in range(expr.cols))
    if expr.is_Piecewise:
        return 10 + sum(max(width(case[side]) for case in expr.args) for side in (0, 1))
    if expr.is_Mul or (expr.is_Pow and expr.exp.is_negative):
        return _quotient(expr)
    if expr.is_Pow:
        return _factor(expr.base) + 1 + _SCRIPT * width(expr.exp)
    parts = sum(map(width, expr.args))
    if expr.is_Add or expr.is_Relational:
        return parts + _OPERATOR * (len(expr.args) - 1) + expr.is_Add
    if isinstance(expr, sp.And | sp.Or):
        return parts + (_OPERATOR + _BRACKETS) * len(expr.args)
    name = 0 if isinstance(expr, Applied | sp.Tuple) else min(len(type(expr).__name__), 6)
    return parts + name + _BRACKETS + len(expr.args)


def _factor(expr: sp.Expr) -> float:
    return width(expr) + (_BRACKETS if expr.is_Add or expr.is_Mul else 0.5)


def _quotient(expr: sp.Expr) -> float:
    above = below = 0.0
    for factor in sp.Mul.make_args(expr):
        if factor.is_Pow and factor.exp.is_negative:
            below += _factor(sp.Pow(factor.base, -factor.exp))
        elif factor.is_Rational:
            above, below = above + len(str(factor.p)), below + len(str(factor.q))
        else:
            above += _factor(factor)
    return 1 + max(above, below)

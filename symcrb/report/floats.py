"""The numbers that a linear problem's decimals stand for."""

from fractions import Fraction
from typing import Any

import sympy as sp

from symcrb.model.linear.model import LinearModel
from symcrb.moments.source import Source

_LARGEST_DENOMINATOR, _ROUNDING = 1000, 1e-14


def without_rounding(formula: Any, source: Source) -> Any:
    """A design of numbers is factorised in doubles, which leaves 2.125000000000001 for 17/8."""
    if not isinstance(source.model, LinearModel):
        return formula
    return formula.xreplace({number: _meant(number) for number in formula.atoms(sp.Float)})


def _meant(number: sp.Float) -> sp.Expr:
    for power in (1, 2):
        size = float(abs(number)) ** power
        if 1e-6 < size < 1e6:
            near = Fraction(size).limit_denominator(_LARGEST_DENOMINATOR)
            if abs(near - size) <= _ROUNDING * size:
                return sp.sign(number) * sp.root(sp.Rational(near), power)
    return number

"""The numbers that a formula's decimals stand for."""

from fractions import Fraction
from typing import Any

import sympy as sp

from symcrb.model.linear.model import LinearModel
from symcrb.moments.source import Source

_LARGEST_DENOMINATOR, _ROUNDING, _ARITHMETIC = 1000, 1e-14, 5e-16


def without_rounding(formula: Any, source: Source) -> Any:
    read = _meant if isinstance(source.model, LinearModel) else _typed
    return formula.xreplace({number: read(number) for number in formula.atoms(sp.Float)})


def _typed(number: sp.Float) -> sp.Expr:
    """sympy divides by a decimal in doubles, which makes t / 2e-9 into 499999999.99999994 t."""
    short = sp.Rational(f"{number:.4e}")
    return short if abs(short - number) <= _ARITHMETIC * abs(number) else number


def _meant(number: sp.Float) -> sp.Expr:
    """A design of numbers is factorised in doubles, which leaves 2.125000000000001 for 17/8."""
    for power in (1, 2):
        size = float(abs(number)) ** power
        if 1e-6 < size < 1e6:
            near = Fraction(size).limit_denominator(_LARGEST_DENOMINATOR)
            if abs(near - size) <= _ROUNDING * size:
                return sp.sign(number) * sp.root(sp.Rational(near), power)
    return number

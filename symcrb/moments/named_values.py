"""Expressions in the parameters and the constants, at values that go by their names."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program, symbols_of
from symcrb.errors import ModelError

Named = Mapping[str, Any]


def table_of(exprs: Sequence[sp.Expr], values: Named) -> np.ndarray:
    """The batch axes of the values that they use, then an axis for the expressions.

    What is not a real number is NaN.
    """
    if not exprs:
        return np.zeros(0)
    program = program_of(*exprs)
    if missing := [symbol.name for symbol in program.args if symbol.name not in values]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    table = program.stacked(*(np.asarray(values[symbol.name]) for symbol in program.args))
    return np.where(table.imag == 0, table.real, np.nan)


@lru_cache(maxsize=256)
def program_of(*exprs: sp.Basic) -> Program:
    return Program(exprs, sorted(symbols_of(*exprs), key=str))

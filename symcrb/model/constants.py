"""A rule's constant or a noise level: a number, or an expression in known constants."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError
from symcrb.model.names import as_sympy, exact


def read_constant(value: Any, what: str) -> sp.Expr:
    constant = as_sympy(value, what)
    if not isinstance(constant, sp.Expr) or constant.is_Matrix or constant.is_real is False:
        raise ModelError(f"{what} must be one finite real number or expression, not {value!r}")
    return exact(constant)


@lru_cache(maxsize=256)
def _program(expression: sp.Expr) -> Program:
    return Program([expression], sorted(expression.free_symbols, key=str))


def value_of(expression: sp.Expr, constants: Mapping[str, Any]) -> np.ndarray:
    if missing := sorted(s.name for s in expression.free_symbols if s.name not in constants):
        raise ModelError(f"no value is given for {', '.join(missing)}")
    if expression.is_Symbol:
        return np.asarray(constants[expression.name], float)
    if expression.is_number:
        return np.asarray(float(expression))
    program = _program(expression)
    value = program.stacked(*(constants[symbol.name] for symbol in program.args))[..., 0]
    if not np.isfinite(value).all() or np.iscomplexobj(value):
        raise ModelError(f"{expression} is not a finite real number at these values")
    return value

"""The sympy objects, arrays and numbers in a claim, in one standard form."""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.stats.rv import RandomSymbol

from symcrb.errors import LimitError, ModelError
from symcrb.verification.decimals import without_floats

MOST_OPERATIONS = 200_000


def standard(value: Any, what: str) -> Any:
    """Explicit matrices of plain symbols and exact numbers, with the derivatives taken."""
    if isinstance(value, bool | np.bool_):
        raise ModelError(
            f"{what} is the Python value {value}, as `a == b` would give. "
            "Pass the two sides separately, or write sp.Eq(a, b)"
        )
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    try:
        if isinstance(value, list | tuple | np.ndarray):  # strictly: sympy would run a string
            table = np.array(value, dtype=object)
            flat = [sp.sympify(entry, strict=True) for entry in table.flat]
            value = sp.ImmutableMatrix(len(table), table.size // len(table), flat)
        value = sp.sympify(value, strict=True)
    except (sp.SympifyError, ZeroDivisionError, TypeError):
        raise ModelError(f"{what} must be a sympy object, a number or text: {value!r}") from None
    if isinstance(value, sp.Rel):
        return value.func(*(standard(side, what) for side in value.args), evaluate=False)
    if isinstance(value, sp.And):
        return sp.And(*(standard(part, what) for part in value.args))
    require_modest_size(value)
    return without_floats(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase):
        if not all(sp.sympify(size).is_Integer for size in value.shape):
            raise ModelError(f"{value} has a symbolic size: check the claim at a few sizes")
        value = value.as_explicit()
    value = value.replace(
        lambda node: isinstance(node, sp.Trace), lambda t: t.arg.as_explicit().trace()
    )
    value = value.replace(
        lambda node: isinstance(node, sp.Derivative), lambda d: d.doit(deep=False)
    )
    named = {rv: sp.Symbol(rv.name, real=True) for rv in value.atoms(RandomSymbol)}
    for entry in value.atoms(MatrixElement, sp.Indexed):
        if isinstance(entry.args[0], sp.MatrixSymbol | sp.IndexedBase) and all(
            index.is_Integer for index in entry.args[1:]
        ):
            named[entry] = sp.Symbol("_".join(map(str, entry.args)), **entry.args[0].assumptions0)
    return value.xreplace(named)


def require_modest_size(value: Any) -> None:
    """Definitions that build on each other can double a formula each time."""

    @cache
    def size(node: sp.Basic) -> int:
        return 1 + sum(map(size, node.args))

    if isinstance(value, sp.Basic) and size(value) > MOST_OPERATIONS:
        raise LimitError(f"written out, a claim may have at most {MOST_OPERATIONS:,} operations")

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
        return node if args == node.args else node.func(*args)

    return expr.applyfunc(expand) if isinstance(expr, sp.MatrixBase) else expand(sp.sympify(expr))

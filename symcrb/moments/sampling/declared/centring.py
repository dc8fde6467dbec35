"""Expanded squares of draws that lie far from zero cancel. About their centre they do not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symcrb.model.sample import SampleSum, summed
from symcrb.moments.formula.quadratic import degree

_FAR = 1e3  # spreads. Nearer to zero, a square loses at most six digits
_DIGITS = 80
_HIGHEST_DEGREE = 4


def multiplied(expr: sp.Basic) -> set[sp.Symbol]:
    """The symbols that are squared, or multiplied by another, as they stand."""
    found = {
        p.base for p in expr.atoms(sp.Pow) if p.base.is_Symbol and p.exp.is_Integer and p.exp > 1
    }
    for product in expr.atoms(sp.Mul):
        if len(bare := [factor for factor in product.args if factor.is_Symbol]) > 1:
            found.update(bare)
    return found


def far_centre(draws: np.ndarray) -> float:
    """Zero if they need none. It is rounded, so that most batches have the same one."""
    first = draws[:16, :16]
    if not 0 < (spread := np.ptp(first)) < abs(first.flat[0]) / _FAR:
        return 0.0
    step = 16.0 ** np.ceil(np.log(spread) / np.log(16))
    return float(step * np.round(first.flat[0] / step))


def centred_symbol(symbol: sp.Symbol) -> sp.Symbol:
    return sp.Symbol(f"{symbol.name} less its centre", real=True)


def centred(
    expr: Any, centres: Mapping[sp.Symbol, float], constants: Mapping[sp.Symbol, float]
) -> Any:
    """With each sum of such products expanded again in the centred symbols, in many digits."""
    numbers = {symbol: sp.Float(value, _DIGITS) for symbol, value in constants.items()}
    shift = {s: sp.Float(centre, _DIGITS) + centred_symbol(s) for s, centre in centres.items()}

    def again(term: sp.Expr) -> sp.Expr | None:
        """None unless it is a polynomial in the draws and their sums."""
        term = term.xreplace(numbers | shift).replace(SampleSum, summed)
        sums = {node: sp.Dummy() for node in term.atoms(SampleSum)}
        plain = term.xreplace(sums)
        if degree(plain, plain.free_symbols) > _HIGHEST_DEGREE:
            return None
        return sp.expand(plain.evalf(_DIGITS)).xreplace({d: node for node, d in sums.items()})

    def rewritten(node: Any) -> Any:
        if not multiplied(node) & centres.keys():
            return node
        if node.is_Relational:
            return node.func(rewritten(node.lhs - node.rhs), 0)
        if not node.is_Add:
            return node.func(*map(rewritten, node.args))
        pairs = ((term, again(term)) for term in node.args)
        return sp.Add(*(rewritten(term) if new is None else new for term, new in pairs))

    return rewritten(expr)

"""The bound needs a density whose support, and whose jumps, stay put as the parameters move."""

from collections.abc import Sequence

import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.algebra.probe import value_at
from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.rows import probe_rows

_DIGITS, _STEP, _LEAST_JUMP = 150, sp.Rational(1, 10**100), 1e-12


def check_regular(scalar: Scalar, parameters: Sequence[sp.Symbol]) -> None:
    x = scalar.symbol
    edges = [scalar.lo, scalar.hi, *(value for value, _ in scalar.table)]
    for gap in sp.ordered(switches(scalar.density, x)):
        if moving := [parameter for parameter in parameters if gap.has(parameter)]:
            edges += _jumps(scalar, gap, [x, *moving])
    for edge in edges:
        if moving := [parameter for parameter in parameters if edge.has(parameter)]:
            raise RegularityError(
                f"the domain of {x}, or a jump in its density, moves with the parameter "
                f"{moving[0]} (it is at {edge}), so the Cramér-Rao bound does not apply. "
                f"Take {moving[0]} out of the parameters, as a known constant"
            )


def _jumps(scalar: Scalar, gap: sp.Expr, unknowns: Sequence[sp.Symbol]) -> list[sp.Basic]:
    """Where the density breaks as `gap` changes sign, found by solving for any of the unknowns."""
    for symbol in unknowns:
        try:
            cuts = [cut.args[0] for cut in thresholds(gap > 0, symbol, False).atoms(Above)]
        except NoFormulaError:
            continue
        broken = [cut for cut in sp.ordered(cuts) if _breaks_at(scalar, symbol, cut)]
        return broken if symbol == scalar.symbol else [sp.Eq(symbol, cut) for cut in broken]
    return []


def _breaks_at(scalar: Scalar, symbol: sp.Symbol, place: sp.Expr) -> bool:
    rows = probe_rows(scalar.inputs | {scalar.symbol}, scalar.constraints)
    for row in rows.table[:4]:
        point = {s: sp.Float(value, _DIGITS) for s, value in zip(rows.symbols, row, strict=True)}
        middle = place.xreplace(point).evalf(_DIGITS)
        sides = (value_at(scalar.density, point | {symbol: middle + d}) for d in (-_STEP, _STEP))
        left, right = (0 if side is None else abs(side) for side in sides)
        if abs(left - right) > _LEAST_JUMP * (left + right):
            return True
    return False

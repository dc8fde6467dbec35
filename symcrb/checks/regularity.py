"""The bound needs a density whose support, and whose jumps, stay put as the parameters move."""

from collections.abc import Sequence
from contextlib import suppress

import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.algebra.probe import value_at
from symcrb.checks.rows import probe_rows
from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.scalar import Scalar

_STEP = sp.Float(1e-25, 40)


def check_regular(scalar: Scalar, parameters: Sequence[sp.Symbol]) -> None:
    x = scalar.symbol
    edges = [scalar.lo, scalar.hi, *(value for value, _ in scalar.table)]
    for gap in switches(scalar.density, x):
        with suppress(NoFormulaError):
            cuts = (
                thresholds(gap > 0, x, discrete=False).atoms(Above) if gap.has(*parameters) else ()
            )
            edges += [cut.args[0] for cut in cuts if _breaks_at(scalar, cut.args[0])]
    for edge in edges:
        if moving := [parameter for parameter in parameters if edge.has(parameter)]:
            raise RegularityError(
                f"the domain of {x}, or a jump in its density, moves with the parameter "
                f"{moving[0]} (it is at {edge}), so the Cramér-Rao bound does not apply. "
                f"Take {moving[0]} out of the parameters, as a known constant"
            )


def _breaks_at(scalar: Scalar, place: sp.Expr) -> bool:
    rows = probe_rows(scalar.inputs, scalar.constraints, wide=False)
    for row in rows.table[:6]:
        point = {
            symbol: sp.Float(value, 40) for symbol, value in zip(rows.symbols, row, strict=True)
        }
        sides = [
            value_at(scalar.density.xreplace({scalar.symbol: place + d}), point)
            for d in (-_STEP, _STEP)
        ]
        left, right = (0 if side is None else abs(side) for side in sides)
        if abs(left - right) > 1e-3 * (left + right):
            return True
    return False

"""The bound needs a density whose jumps stay put as the parameters move.

An end of its domain may move, if the density vanishes there faster than the distance does.
"""

from collections.abc import Iterator, Sequence

import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.algebra.logs import derivative
from symcrb.algebra.probe import value_at
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.rows import probe_rows

_DIGITS, _LEAST_JUMP = 150, 1e-12
_STEP, _WIDER = sp.Rational(1, 10**100), sp.Rational(1, 10**80)


def check_regular(scalar: Scalar, parameters: Sequence[sp.Symbol]) -> list[Constraint]:
    """For each end that moves, what the values must obey for the bound to hold."""
    x, needs = scalar.symbol, []
    edges = [(scalar.lo, 1), (scalar.hi, -1), *((value, 0) for value, _ in scalar.table)]
    for gap in sp.ordered(switches(scalar.density, x)):
        if moving := [parameter for parameter in parameters if gap.has(parameter)]:
            edges += [(jump, 0) for jump in jumps(scalar, gap, [x, *moving])]
    for edge, inward in edges:
        if moving := [parameter for parameter in parameters if edge.has(parameter)]:
            fault = (
                f"the domain of {x}, or a jump in its density, moves with the parameter "
                f"{moving[0]} (it is at {edge}), and the density does not vanish fast enough "
                f"there, so the Cramér-Rao bound does not apply. Take {moving[0]} out of the "
                "parameters, as a known constant"
            )
            holds = (
                vanishes_fast(scalar, edge, inward) if inward and not scalar.discrete else sp.false
            )
            if holds is sp.false:
                raise RegularityError(fault)
            needs.append(Constraint(holds, fault))
    return needs


def vanishes_fast(scalar: Scalar, end: sp.Expr, inward: int) -> sp.Basic:
    """Whether the density falls as a power above 1 of the distance, so its score has a variance."""
    gap = sp.Dummy(positive=True)
    near = scalar.log_density_where_it_occurs.xreplace({scalar.symbol: end + inward * gap})
    near = near.replace(sp.log, lambda argument: sp.log(sp.expand_mul(argument)))
    near = near.replace(sp.Abs, lambda inner: sp.sqrt(inner**2, evaluate=False))

    def exponent() -> sp.Expr | None:
        try:
            return sp.limit(gap * near.diff(gap), gap, 0)
        except (NotImplementedError, ValueError, TypeError):
            return None

    power = TimeLimit.LIMIT.attempt(exponent)
    if power is sp.oo:
        return sp.true
    unclear = (sp.Limit, sp.AccumBounds, sp.Indexed, sp.oo, -sp.oo, sp.zoo, sp.nan)
    return sp.false if power is None or power.has(*unclear) else sp.factor(power) > 1


def jumps(scalar: Scalar, gap: sp.Expr, unknowns: Sequence[sp.Symbol]) -> list[sp.Basic]:
    """Where the density breaks as `gap` changes sign, found by solving for any of the unknowns."""
    for symbol in unknowns:
        if (cuts := _cuts(gap, symbol)) is not None:
            broken = [cut for cut in cuts if _breaks_at(scalar, symbol, cut)]
            return broken if symbol == scalar.symbol else [sp.Eq(symbol, cut) for cut in broken]
    return []


def cusps(scalar: Scalar, gap: sp.Expr) -> list[sp.Expr]:
    """Where `gap` changes sign, and the density is too steep for its slope to be a score."""
    x = scalar.symbol
    information = derivative(scalar.density, x) ** 2 / scalar.density

    def diverges(place: sp.Expr) -> bool:
        near, nearer = (_beside(scalar, information, x, place, step) for step in (_WIDER, _STEP))
        pairs = zip(map(max, near), map(max, nearer), strict=True)
        return all(2 * _STEP * inner > _WIDER * outer > 0 for outer, inner in pairs)

    return list(filter(diverges, _cuts(gap, x) or ()))


def _cuts(gap: sp.Expr, symbol: sp.Symbol) -> list[sp.Expr] | None:
    try:
        return [*sp.ordered(c.args[0] for c in thresholds(gap > 0, symbol, False).atoms(Above))]
    except NoFormulaError:
        return None


def _breaks_at(scalar: Scalar, symbol: sp.Symbol, place: sp.Expr) -> bool:
    sides = _beside(scalar, scalar.density, symbol, place, _STEP)
    return any(abs(left - right) > _LEAST_JUMP * (left + right) for left, right in sides)


def _beside(
    scalar: Scalar, expr: sp.Expr, symbol: sp.Symbol, place: sp.Expr, step: sp.Expr
) -> Iterator[list[sp.Expr]]:
    """Its size on each side of the place, for a few values of the other symbols."""
    rows = probe_rows(scalar.inputs | {scalar.symbol}, scalar.constraints)
    for row in rows.table[:4]:
        point = {s: sp.Float(value, _DIGITS) for s, value in zip(rows.symbols, row, strict=True)}
        middle = place.xreplace(point).evalf(_DIGITS)
        sides = (value_at(expr, point | {symbol: middle + d}) for d in (-step, step))
        yield [sp.S.Zero if side is None else abs(side) for side in sides]

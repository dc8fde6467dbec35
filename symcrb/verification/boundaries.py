"""Aim at the places where a formula changes form, which chance alone would miss."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.functions.elementary.trigonometric import (
    InverseTrigonometricFunction,
    TrigonometricFunction,
)
from sympy.logic.boolalg import Boolean

from symcrb.verification.domain import Domain, Point, SymbolRange, exactly
from symcrb.verification.size_limits import as_rational, is_expandable, substituted
from symcrb.verification.zeros import along, zeros

_MOST_SHARP, _MOST_SMOOTH, _MOST_BRANCHES = 64, 24, 24
_KINKS = (sp.Abs, sp.sign, sp.Heaviside, sp.DiracDelta, sp.log, sp.atan2, sp.acot, sp.arg)
_STAIRS = (sp.floor, sp.ceiling, sp.frac, sp.Mod)
_UP_TO_ONE = (sp.asin, sp.acos, sp.atanh, sp.acosh, sp.acoth, sp.asec, sp.acsc)
_FAR = sp.Integer(10) ** 40  # stands for an infinite limit


class Switches(NamedTuple):
    """Expressions whose zeros matter, the smallest first."""

    sharp: list[sp.Expr]  # zero at a change of branch or a kink
    every: list[sp.Expr]  # also those that are zero at a pole or a peak


def switches(expr: sp.Basic, domain: Domain, base: Point) -> Switches:
    """Of the many jumps of a floor or a ceiling, those next to `base` are taken."""
    sharp = {relation.lhs - relation.rhs for relation in expr.atoms(sp.Rel)}
    sharp |= {part for kink in expr.atoms(*_KINKS) for part in kink.args}
    sharp |= {call.args[0] + end for call in expr.atoms(*_UP_TO_ONE) for end in (1, -1)}
    for extreme in expr.atoms(sp.Max, sp.Min, sp.KroneckerDelta):
        sharp |= {a - b for a, b in itertools.combinations(extreme.args, 2)}
    for inverse in expr.atoms(InverseTrigonometricFunction):
        angles = (call.args[0] for call in inverse.atoms(TrigonometricFunction))
        sharp |= {angle + k * sp.pi / 2 for angle in angles for k in range(-2, 3)}
    for stairs in expr.atoms(*_STAIRS):
        height = stairs.args[0] / sp.Mul(*stairs.args[1:])
        sharp |= {height - level for level in _levels(height, domain, base)}
    bases = {power.base for power in expr.atoms(sp.Pow) if power.base.is_Add}
    sharp |= {power.base for power in expr.atoms(sp.Pow) if _is_root(power)}

    def usable(found: Any, most: int) -> list[sp.Expr]:
        free = {part for switch in found for part in _at_limits(switch, expr)}
        cheap = (switch for switch in sp.ordered(free) if _is_cheap(switch, domain))
        return list(itertools.islice((s for s in cheap if not s.is_positive), most))

    kept = usable(sharp, _MOST_SHARP)
    inner = usable(sp.Tuple(*kept).atoms(sp.Add), _MOST_SHARP)
    sums = {total for total in expr.atoms(sp.Add) if total.is_rational_function()}
    smooth = usable((bases | sums) - {*kept, *inner}, _MOST_SMOOTH)
    return Switches(kept, list(sp.ordered({*kept, *inner, *smooth})))


def _is_root(power: sp.Pow) -> bool:
    return not power.exp.is_integer and not power.base.is_Atom


def _levels(height: sp.Expr, domain: Domain, base: Point) -> set[int]:
    if not _is_cheap(height, domain):
        return {0, 1}
    symbol = min(height.free_symbols, key=str)
    here = np.nan_to_num(along(height, base, symbol, base[symbol]), posinf=0, neginf=0)
    return {0, int(np.floor(here)), int(np.floor(here)) + 1}


def _at_limits(switch: sp.Expr, expr: sp.Basic) -> set[sp.Expr]:
    """Inside an integral or a sum, a switch starts to matter when it crosses a limit."""
    found = {switch}
    for total in sp.ordered(expr.atoms(sp.Integral, sp.Sum)):
        for variable, *ends in total.limits:
            far = [sp.sign(end) * _FAR if end.is_infinite else end for end in ends]
            tame = [
                part for part in found if part.has(variable) and part.is_rational_function(variable)
            ]
            found |= {substituted(part, {variable: end}) for part in tame for end in far}
    return {part for part in found if not part.has(sp.nan, sp.zoo)}


def branches(expr: sp.Basic, domain: Domain) -> list[Boolean]:
    """The condition under which each piece of a Piecewise is the one that counts."""
    found = set()
    for piecewise in expr.atoms(sp.Piecewise):
        conditions = [condition for _, condition in piecewise.args]
        for index, condition in enumerate(conditions):
            found.add(sp.And(condition, *(~earlier for earlier in conditions[:index])))
    return [c for c in sp.ordered(found) if _is_cheap(c, domain)][:_MOST_BRANCHES]


def _is_cheap(expr: sp.Basic, domain: Domain) -> bool:
    symbols = expr.free_symbols
    return bool(symbols) and symbols <= set(domain.spans) and not expr.has(sp.Integral, sp.Sum)


def marks(found: Sequence[sp.Expr], point: Point, span: SymbolRange) -> list[Fraction]:
    """The switches' zeros, as one symbol moves from the point."""
    places = list[Fraction]()
    for switch in (switch for switch in found if switch.has(span.symbol)):
        # Those so far guide the next: the zeros of |f(x)| - d lie either side of that of f(x).
        places += zeros(switch, point, span, places)
    return sorted(set(places))


def across(found: Sequence[sp.Expr], domain: Domain, base: Point) -> Iterator[Point]:
    """Points between and on the zeros of the switches. The symbols take turns to move alone."""
    lines = [
        [{**base, symbol: value} for value in _test_values(marks(found, base, span), span)]
        for symbol, span in domain.spans.items()
    ]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines)))


def _test_values(places: list[Fraction], span: SymbolRange) -> list[Fraction]:
    """The narrowest gaps come first, since no other search would land in them."""
    if not places:
        return []
    edges = sorted({*places, *span.ends})
    gaps = sorted(itertools.pairwise(edges), key=lambda gap: (gap[1] - gap[0]) / max(map(abs, gap)))
    values = [_round_between(*gap) for gap in gaps]
    values += [edges[0] - abs(edges[0]) / 2 - 1, edges[-1] + abs(edges[-1]) / 2 + 1, *places]
    if span.is_whole:
        values = [Fraction(round(value) + step) for value in values for step in (0, 1, -1)]
    return [value for value in dict.fromkeys(values) if value in span]


def _round_between(low: Fraction, high: Fraction) -> Fraction:
    """Near the middle, with no more digits than that takes."""
    width = high - low
    digits = round(math.log10(width.denominator) - math.log10(width.numerator)) + 2
    return round((low + high) / 2, digits)


def corners(found: Switches, domain: Domain, base: Point) -> Iterator[Point]:
    """Points inside windows that are narrow in several symbols at once."""
    symbols = [s for s in domain.spans if any(switch.has(s) for switch in found.sharp)]
    if len(symbols) < 2:
        return
    inner = sp.Tuple(*found.sharp).atoms(sp.Add) | set(found.sharp)
    guides = [switch for switch in found.every if switch in inner]
    for order, crosses in ((symbols, False), (symbols[::-1], True)):
        point = base
        for symbol in order * 2:
            span = domain.spans[symbol]
            places = marks(guides, point, span)
            values = _test_values(places, span)
            if len(places) == 1:  # no window, so onto the zero or else beyond it
                beyond = [v for v in values if (v > places[0]) != (base[symbol] > places[0])]
                values = beyond if crosses else [v for v in places if v in span]
            point = {**point, symbol: values[0]} if values else point
        yield point
    for switch in found.sharp:
        if centre := _centre(switch, base):
            yield base | centre


def _centre(switch: sp.Expr, base: Point) -> Point:
    """Of an ellipse or a diamond that may lie askew, where moving a symbol at a time is slow."""
    symbols = sorted(switch.free_symbols, key=str)

    def degree(expr: sp.Expr) -> int:
        is_polynomial = expr.is_polynomial() and is_expandable(expr)
        return sp.Poly(expr, *symbols).total_degree() if is_polynomial else 0

    if len(symbols) < 2:
        return {}
    sums = [total for total in sp.ordered(switch.atoms(sp.Add)) if degree(total) in (1, 2)]
    bowls = [total.diff(s) for total in sums if degree(total) == 2 for s in symbols]
    equations = [equation for equation in bowls or sums if equation.free_symbols]
    for solution in sp.linsolve(equations, symbols) if len(equations) > 1 else ():
        numbers = [as_rational(value.xreplace(exactly(base)), 50) for value in solution]
        if all(number is not None and abs(number) < 1e300 for number in numbers):
            return {s: Fraction(str(n)) for s, n in zip(symbols, numbers, strict=True)}
    return {}


def steered(point: Point, condition: Boolean, domain: Domain) -> Point:
    """Moved, a symbol at a time, to where as much of the condition holds as can be found."""
    found, condition = switches(condition, domain, point).every, condition.to_nnf(simplify=False)
    movable = sorted(condition.free_symbols, key=lambda symbol: (point[symbol], symbol.name))
    for symbol in movable * 2:
        span = domain.spans[symbol]
        values = [point[symbol], *_test_values(marks(found, point, span), span)]
        shares = _share_met(condition, point, symbol, np.array(values, float))
        point = {**point, symbol: values[np.argmax(shares)]}
        if shares.max() == 1:
            break
    return point


def _share_met(condition: Boolean, point: Point, symbol: sp.Symbol, line: np.ndarray) -> Any:
    if not isinstance(condition, sp.And | sp.Or):
        return np.nan_to_num(along(condition, point, symbol, line))
    shares = [_share_met(part, point, symbol, line) for part in condition.args]
    return np.mean(shares, axis=0) if isinstance(condition, sp.And) else np.max(shares, axis=0)

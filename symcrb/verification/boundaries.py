"""Aim at the places where a formula changes form, which chance alone would miss."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from scipy.optimize import brentq
from sympy.logic.boolalg import Boolean

from symcrb.errors import SymcrbError
from symcrb.kernels import Program
from symcrb.verification.domain import Domain, Point

_HALF_LINE = np.geomspace(1e-15, 1e18, 400)
_LINE = np.concatenate([-_HALF_LINE[::-1], [0], _HALF_LINE])
_MOST_SWITCHES = 24
_MOST_ROOTS = 4  # of one switch on one line
_KINKS = (sp.Abs, sp.sign, sp.Heaviside, sp.DiracDelta, sp.floor, sp.ceiling, sp.log)


def switches(expr: sp.Basic, domain: Domain) -> list[sp.Expr]:
    """What is zero at a change of branch, a kink, a pole or a peak. The smallest come first."""
    sharp = {relation.lhs - relation.rhs for relation in expr.atoms(sp.Rel)}
    sharp |= {kink.args[0] for kink in expr.atoms(*_KINKS)}
    for extreme in expr.atoms(sp.Max, sp.Min, sp.KroneckerDelta):
        sharp |= {a - b for a, b in itertools.combinations(extreme.args, 2)}
    smooth = {power.base for power in expr.atoms(sp.Pow) if power.base.is_Add} - sharp
    found = [*sp.ordered(sharp), *sp.ordered(smooth)]
    usable = [switch for switch in found if _is_cheap(switch, domain) and not switch.is_positive]
    return list(sp.ordered(usable[:_MOST_SWITCHES]))


def branches(expr: sp.Basic, domain: Domain) -> list[Boolean]:
    """The condition under which each piece of a Piecewise is the one that counts."""
    found = set()
    for piecewise in expr.atoms(sp.Piecewise):
        conditions = [condition for _, condition in piecewise.args]
        for index, condition in enumerate(conditions):
            found.add(sp.And(condition, *(~earlier for earlier in conditions[:index])))
    return [c for c in sp.ordered(found) if _is_cheap(c, domain)][:_MOST_SWITCHES]


def _is_cheap(expr: sp.Basic, domain: Domain) -> bool:
    symbols = expr.free_symbols
    return bool(symbols) and symbols <= set(domain.spans) and not expr.has(sp.Integral, sp.Sum)


def across(found: list[sp.Expr], domain: Domain, base: Point) -> Iterator[Point]:
    """Points on, beside and between the zeros of the switches, moving one symbol at a time."""
    for symbol in domain.spans:
        for value in _stations(found, domain, base, symbol):
            yield {**base, symbol: value}


def steered(point: Point, condition: Boolean, domain: Domain) -> Point:
    """Moved, a symbol at a time, to where as much of the condition holds as can be found."""
    found, condition = switches(condition, domain), condition.to_nnf(simplify=False)
    movable = sorted(condition.free_symbols, key=lambda symbol: (point[symbol], symbol.name))
    for symbol in movable * 2:
        values = [point[symbol], *_stations(found, domain, point, symbol)]
        shares = _share_met(condition, point, symbol, np.array(values, float))
        point = {**point, symbol: values[np.argmax(shares)]}
        if shares.max() == 1:
            break
    return point


def _share_met(condition: Boolean, point: Point, symbol: sp.Symbol, line: np.ndarray) -> Any:
    if not isinstance(condition, sp.And | sp.Or):
        return np.nan_to_num(_along(condition, point, symbol, line))
    shares = [_share_met(part, point, symbol, line) for part in condition.args]
    return np.mean(shares, axis=0) if isinstance(condition, sp.And) else np.max(shares, axis=0)


def _stations(
    found: list[sp.Expr], domain: Domain, point: Point, symbol: sp.Symbol
) -> list[Fraction]:
    span, zeros = domain.spans[symbol], list[Fraction]()
    ends = [Fraction(end) for end in (span.low, span.high) if -np.inf < end < np.inf]
    for switch in (switch for switch in found if switch.has(symbol)):
        # The zeros so far join the grid: those of |x - a| - d lie either side of that of x - a.
        grid = np.union1d(_LINE, np.array([*zeros, *ends], float))
        zeros += _zeros(switch, point, symbol, grid[(grid >= span.low) & (grid <= span.high)])
    if not zeros:
        return []
    zeros, marks = sorted(set(zeros)), sorted({*zeros, *ends})
    values = [(a + b) / 2 for a, b in itertools.pairwise(marks)]
    values += [marks[0] - abs(marks[0]) / 2 - 1, marks[-1] + abs(marks[-1]) / 2 + 1, *zeros]
    values += [
        zero + side * (abs(zero) or 1) / Fraction(10**6) for zero in zeros for side in (1, -1)
    ]
    if span.is_whole:
        values = [Fraction(round(value) + step) for value in values for step in (0, 1, -1)]
    return [value for value in dict.fromkeys(values) if value in span]


def _zeros(switch: sp.Expr, point: Point, symbol: sp.Symbol, grid: np.ndarray) -> list[Fraction]:
    def height(x: float) -> float:
        return float(_along(switch, point, symbol, np.array(x)))

    signs = np.sign(_along(switch, point, symbol, grid))
    grid, signs = grid[np.abs(signs) == 1], signs[np.abs(signs) == 1]
    changes = np.flatnonzero(signs[:-1] != signs[1:])
    zeros = []
    for at in sorted(changes, key=lambda at: abs(grid[at]))[:_MOST_ROOTS]:
        with suppress(ValueError):  # it is undefined somewhere between
            zero = brentq(height, grid[at], grid[at + 1], xtol=1e-30, rtol=1e-15, disp=False)
            simple = Fraction(zero).limit_denominator(10**6)
            close = abs(simple - Fraction(zero)) <= 1e-14 * abs(zero) + 1e-29
            zeros.append(simple if close else Fraction(f"{zero:.15g}"))
    return zeros


def _along(expr: sp.Basic, point: Point, symbol: sp.Symbol, line: np.ndarray) -> np.ndarray:
    try:
        program = _program(expr)
        with np.errstate(all="ignore"):
            (values,) = program.plain(
                *(line if s == symbol else np.array(float(point[s])) for s in program.args)
            )
    except SymcrbError:
        values = np.array(np.nan)
    return np.broadcast_to(np.real(values).astype(float), line.shape)


@lru_cache(maxsize=512)
def _program(expr: sp.Basic) -> Program:
    return Program([expr], sorted(expr.free_symbols, key=str))

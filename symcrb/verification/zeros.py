"""Where an expression is zero, or comes close to it, as one symbol moves along a line."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence
from scipy.optimize import brentq

from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.compiler.kernels.engine import Engine
from symcrb.errors import SymcrbError
from symcrb.special.ball import Ball
from symcrb.verification.domain import Point, SymbolRange, balls, exactly
from symcrb.verification.size_limits import as_rational, is_expandable, substituted

_HALF_LINE = np.geomspace(1e-30, 1e30, 700)
_LINE = np.concatenate([-_HALF_LINE[::-1], [0], _HALF_LINE, np.linspace(-100, 100, 401)])
_NEARBY = np.outer([1, -1], np.geomspace(1e-15, 1, 16)).ravel()
_MOST_CROSSINGS, _MOST_DIPS, _ZOOMS = 6, 4, 12
_HIGHEST_DEGREE, _MOST_ABS = 16, 2
_DIGITS = 100  # a window may be far narrower than the spacing of doubles where it lies


def zeros(
    expr: sp.Expr, point: Point, span: SymbolRange, known: Sequence[Fraction]
) -> list[Fraction]:
    """The other symbols keep their values. `known` are places near which to look closely."""
    others = {s: value for s, value in point.items() if s != span.symbol and expr.has(s)}
    try:
        line = substituted(expr, exactly(others))
    except (SymcrbError, TypeError):  # too large a number, or a comparison with NaN
        return []
    if not line.has(span.symbol):
        return []
    found = _of_polynomials(line, span.symbol)
    if found is None:
        found = _by_scanning(expr, point, span, known)
    return [place for place in found if span.low <= place <= span.high and abs(place) < 1e300]


def along(expr: sp.Basic, point: Point, symbol: sp.Symbol, line: Any) -> np.ndarray:
    """Its values in float64, or NaN."""
    try:
        program = _program(expr)
        with np.errstate(all="ignore"):
            (values,) = program.plain(
                *(np.array(line if s == symbol else point[s], float) for s in program.args)
            )
    except SymcrbError:
        values = np.array(np.nan)
    return np.broadcast_to(np.real(values).astype(float), np.shape(line))


@lru_cache(maxsize=512)
def _program(expr: sp.Basic) -> Program:
    return Program([expr], sorted(expr.free_symbols, key=str))


@lru_cache(maxsize=1024)
def _of_polynomials(line: sp.Expr, symbol: sp.Symbol) -> list[Fraction] | None:
    """None unless each branch is a ratio of polynomials. A complex root is a near miss."""
    sizes = [size for size in sp.ordered(line.atoms(sp.Abs)) if size.has(symbol)]
    if len(sizes) > _MOST_ABS or not is_expandable(line):
        return None
    found = []
    for signs in itertools.product((1, -1), repeat=len(sizes)):
        branch = line
        for size, sign in reversed(list(zip(sizes, signs, strict=True))):  # the outer one first
            branch = branch.xreplace({size: sign * size.args[0]})
        top = branch.as_numer_denom()[0].as_poly(symbol)
        if top is None or top.degree() > _HIGHEST_DEGREE:
            return None
        numbers = [as_rational(c, _DIGITS) for c in top.all_coeffs()]
        if None in numbers:
            return None
        try:
            found += _roots(sp.Poly(numbers, symbol))
        except NoConvergence:
            return None
    return found


def _roots(polynomial: sp.Poly) -> list[Fraction]:
    if polynomial.degree() < 1:
        return []
    terms = list(map(Fraction, polynomial.sqf_part().monic().all_coeffs()))
    if len(terms) == 2:
        return [-terms[1]]
    with mpmath.workdps(_DIGITS):
        exact = [mpmath.mpf(term.numerator) / term.denominator for term in terms]
        roots = mpmath.polyroots(exact, maxsteps=400, extraprec=4 * _DIGITS, cleanup=False)
        return [_as_fraction(root.real) for root in roots if abs(root.real) < 1e300]


def _as_fraction(number: Any) -> Fraction:
    """Exactly, if it is a fraction of modest length."""
    number = mpmath.chop(number, 10.0**-_DIGITS)
    near = Fraction(mpmath.nstr(number, _DIGITS))
    simple = near.limit_denominator(10 ** (_DIGITS // 3))
    is_simple = abs(simple - near) <= abs(near) / 10 ** (_DIGITS - 20)
    return simple if is_simple else Fraction(mpmath.nstr(number, _DIGITS // 2))


def _by_scanning(
    expr: sp.Expr, point: Point, span: SymbolRange, known: Sequence[Fraction]
) -> list[Fraction]:
    height = partial(along, expr, point, span.symbol)
    marks = np.array([*known, *span.ends], float)
    evenly: Any = np.linspace(float(span.low), float(span.high), 1000) if span.is_bounded else []
    grid = np.unique(np.r_[_LINE, marks, np.outer(marks, 1 + _NEARBY).ravel(), evenly])
    grid = grid[(grid >= float(span.low)) & (grid <= float(span.high))]
    dips = _dips(height, grid)
    grid = np.union1d(grid, dips)
    signs = np.sign(height(grid))
    grid, signs = grid[np.abs(signs) == 1], signs[np.abs(signs) == 1]
    changes = np.flatnonzero(signs[:-1] != signs[1:])
    found = [Fraction(f"{dip:.15g}") for dip in dips]
    for at in sorted(changes, key=lambda at: abs(grid[at]))[:_MOST_CROSSINGS]:
        with suppress(ValueError):  # it is undefined somewhere between
            zero = brentq(height, grid[at], grid[at + 1], xtol=1e-60, rtol=1e-15, disp=False)
            found.append(_polished(expr, point, span.symbol, zero))
    return found


def _dips(height: Any, grid: np.ndarray) -> np.ndarray:
    """Where it turns back from zero: two zeros may hide there, between points of the grid."""
    values = height(grid)
    before, here, after = (np.sign(values[1:-1]) * values[k : len(grid) - 2 + k] for k in range(3))
    with np.errstate(all="ignore"):
        is_dip = (here <= np.minimum(before, after)) & (np.maximum(before, after) > 1.000001 * here)
    at = np.flatnonzero(is_dip & (here > 0))
    at = at[np.argsort(np.abs(grid[at + 1]), kind="stable")[:_MOST_DIPS]]
    low, high, side, rows = grid[at], grid[at + 2], np.sign(values[at + 1]), np.arange(len(at))
    for _ in range(_ZOOMS if len(at) else 0):
        lines = np.linspace(low, high, 33, axis=1)
        best = np.nan_to_num(side[:, None] * height(lines), nan=np.inf).argmin(axis=1)
        low, high = lines[rows, np.maximum(best - 1, 0)], lines[rows, np.minimum(best + 1, 32)]
    return (low + high) / 2


def _polished(expr: sp.Expr, point: Point, symbol: sp.Symbol, zero: float) -> Fraction:
    """Beyond float64, unless the change of sign is a jump or a pole."""
    engine, symbols = _engine(expr), sorted(expr.free_symbols, key=str)

    def height(x: Any) -> Any:
        args = balls(point[s] for s in symbols)
        args[symbols.index(symbol)] = Ball(x)
        return engine.precise(args)[0].value.real

    with mpmath.workdps(_DIGITS), suppress(ArithmeticError, NoConvergence, SymcrbError):
        last, here = mpmath.mpf(zero) * (1 + 1e-14), mpmath.mpf(zero)
        before = height(last)
        while abs(here - zero) < 1e-12 * abs(zero):  # the secant method, while it speeds up
            now = height(here)
            step = now * (here - last) / (now - before) if now else 0
            if abs(step) <= abs(here) / 10 ** (_DIGITS - 15):
                return _as_fraction(here - step)
            if not abs(step) < abs(here - last) / 2:
                break
            last, before, here = here, now, here - step
    return Fraction(f"{zero:.15g}") if abs(zero) > 1e-50 else Fraction(0)


@lru_cache(maxsize=512)
def _engine(expr: sp.Expr) -> Engine:
    return compile_engine([expr], sorted(expr.free_symbols, key=str))

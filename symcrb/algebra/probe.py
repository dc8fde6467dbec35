"""Test identities and signs at a few generic points, where a proof would be slow."""

import random
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice

import sympy as sp

Point = dict[sp.Symbol, sp.Expr]

_DIGITS = 40
_TOLERANCE = 1e-13  # users' own floats carry rounding of about 1e-16


def points(symbols: Iterable[sp.Symbol], wide: bool = False) -> Iterator[Point]:
    """Endless repeatable points that respect the symbols' assumptions. The first lie in (0, 1)."""
    ordered, generator = sorted(symbols, key=str), random.Random(0)
    for index in range(10**9):
        spread = (3 if wide and index > 8 else 1) if index > 1 else 0
        yield {symbol: _draw(symbol, generator, spread, index % 3 == 2) for symbol in ordered}


def _draw(symbol: sp.Symbol, generator: random.Random, spread: int, signed: bool) -> sp.Expr:
    if symbol.is_integer:
        size = sp.Integer(generator.randint(2, 9) * 2 + bool(symbol.is_odd))
        size += 0 if symbol.is_even is not None else generator.randint(0, 1)
    else:
        size = sp.Float(10 ** generator.uniform(-0.8, spread or -0.1), _DIGITS)
    flipped = signed and not symbol.is_nonnegative and generator.random() < 0.5
    return -size if symbol.is_nonpositive or flipped else size


def value_at(expr: sp.Expr, point: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr | None:
    """A finite number, or None where the expression has none."""
    try:
        value = sp.sympify(expr.xreplace(point)).evalf(_DIGITS)
    except (ArithmeticError, TypeError, ValueError):
        return None
    parts = [value] if value.is_Number else value.as_real_imag()
    return value if value.is_number and all(p.is_Number and p.is_finite for p in parts) else None


def same(left: sp.Expr, right: sp.Expr) -> bool:
    """Whether two expressions agree at every probe where both have a value."""
    return left == right or vanishes(sp.Add(left, -right, evaluate=False))


@lru_cache(maxsize=2**12)
def vanishes(expr: sp.Expr) -> bool:
    """Whether an expression is zero, to the rounding of its own terms."""
    if expr.is_Atom:
        return bool(expr.is_zero)
    if expr.is_Mul:
        return any(vanishes(factor) for factor in expr.args)
    seen = 0
    for point in islice(points(expr.free_symbols), 6):
        terms = [value_at(term, point) for term in _summands(expr)]
        if any(term is None for term in terms):
            continue
        if abs(sp.Add(*terms)) > _TOLERANCE * sp.Add(*map(sp.Abs, terms)):
            return False
        seen += 1
    return seen > 0


def _summands(expr: sp.Expr) -> list[sp.Expr]:
    return [part for term in expr.args for part in _summands(term)] if expr.is_Add else [expr]

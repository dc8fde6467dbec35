"""Prepare an integrand or a summand: where to cut its range, and how to evaluate it near a cut."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, zip_longest

import sympy as sp

_KINKS = (sp.Rel, sp.Max, sp.Min, sp.KroneckerDelta)


def _coefficients(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr] | None:
    """Of a polynomial in x of degree 2 at most, lowest power first."""
    if not expr.has_free(x):
        return [expr]
    if expr == x:
        return [sp.S.Zero, sp.S.One]
    factors = [expr.base] * 2 if expr.is_Pow and expr.exp == 2 else expr.is_Mul and expr.args
    total = [sp.S.Zero if expr.is_Add else sp.S.One]
    for part in expr.args if expr.is_Add else factors or ():
        other = _coefficients(part, x)
        if other is None or (factors and len(total) + len(other) > 4):
            return None
        if expr.is_Add:
            total = [a + b for a, b in zip_longest(total, other, fillvalue=0)]
        else:
            terms = [(i + j, a * b) for i, a in enumerate(total) for j, b in enumerate(other)]
            total = [sum(t for k, t in terms if k == n) for n in range(terms[-1][0] + 1)]
    return total if len(total) > 1 else None


def _turning_parts(expr: sp.Expr, x: sp.Symbol) -> Iterator[tuple[sp.Expr, bool]]:
    """Functions of x whose zeros may be a kink, a pole or a peak; and whether it is an edge."""
    for total in expr.atoms(sp.Add):
        yield total, False
    for node in expr.atoms(sp.Abs, sp.sign, sp.Heaviside):
        yield node.args[0], True
    for node in expr.atoms(*_KINKS):
        for a, b in combinations([arg for arg in node.args if not arg.is_infinite], 2):
            yield a - b, True


def cuts(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Points at which to split the range. One that is out of range, or not real, does no harm."""
    found, outer = {sp.S.Zero}, expr.free_symbols - {x}
    for part, is_edge in _turning_parts(expr, x):
        sizes = [size for size in part.atoms(sp.Abs) if size.has_free(x)][:1]
        sides = [part.xreplace({size: s * size.args[0]}) for size in sizes for s in (1, -1)]
        for side in sides or [part]:
            c = _coefficients(side, x) or []
            if len(c) == 2:
                found.add(-c[0] / c[1])
            elif len(c) == 3:
                spread = sp.sqrt(c[1] ** 2 - 4 * c[0] * c[2])
                found.update(
                    (s * spread - c[1]) / (2 * c[2]) for s in (0, 1, -1)[: 1 + 2 * is_edge]
                )
    usable = (p for p in found if p.free_symbols <= outer and not p.has(sp.I, sp.zoo, sp.nan))
    return sorted(usable, key=sp.default_sort_key)


def anchored(expr: sp.Expr, x: sp.Symbol, anchor: sp.Symbol, offset: sp.Symbol) -> sp.Expr:
    """`expr` at x = anchor + offset, keeping the offset's digits where the anchor cancels."""
    forms = {x: sp.UnevaluatedExpr(anchor + offset)}
    for total in expr.atoms(sp.Add):
        if len(c := _coefficients(total, x) or []) == 2:
            exact_first = sp.UnevaluatedExpr(c[0] + c[1] * anchor)
            forms[total] = sp.UnevaluatedExpr(exact_first + c[1] * offset)
    return replaced(expr, forms)


def replaced(expr: sp.Basic, forms: dict[sp.Basic, sp.Basic]) -> sp.Basic:
    """As `xreplace`, but without the work, or the rewriting, of sympy's automatic evaluation."""
    if expr not in forms:
        args = tuple(replaced(arg, forms) for arg in expr.args)
        if args == expr.args:
            forms[expr] = expr
        elif isinstance(expr, sp.Function | sp.Rel | sp.Max | sp.Min):
            forms[expr] = expr.func(*args, evaluate=False)
        else:
            forms[expr] = expr.func(*args)
    return forms[expr]

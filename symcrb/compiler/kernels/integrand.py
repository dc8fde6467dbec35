"""The linear parts of an integrand, which keep their digits near a cut far from the origin."""

from itertools import zip_longest

import sympy as sp

from symcrb.compiler.kernels.rewrite import Held


def coefficients(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr] | None:
    """Of a polynomial in x of degree 2 at most, lowest power first."""
    if not expr.has_free(x):
        return [expr]
    if expr == x:
        return [sp.S.Zero, sp.S.One]
    factors = [expr.base] * 2 if expr.is_Pow and expr.exp == 2 else expr.is_Mul and expr.args
    total = [sp.S.Zero if expr.is_Add else sp.S.One]
    for part in expr.args if expr.is_Add else factors or ():
        other = coefficients(part, x)
        if other is None or (factors and len(total) + len(other) > 4):
            return None
        if expr.is_Add:
            total = [a + b for a, b in zip_longest(total, other, fillvalue=0)]
        else:
            terms = [(i + j, a * b) for i, a in enumerate(total) for j, b in enumerate(other)]
            total = [sum(t for k, t in terms if k == n) for n in range(terms[-1][0] + 1)]
    return total if len(total) > 1 else None


def polynomial_roots(c: list[sp.Expr]) -> list[sp.Expr]:
    """A line's root; or a parabola's vertex, and then its roots."""
    if len(c) < 3:
        return [-c[0] / c[1]] if len(c) == 2 else []
    spread = sp.sqrt(c[1] ** 2 - 4 * c[0] * c[2])
    return [(sign * spread - c[1]) / (2 * c[2]) for sign in (0, 1, -1)]


def anchored(expr: sp.Expr, x: sp.Symbol, anchor: sp.Symbol, offset: sp.Symbol) -> sp.Expr:
    """`expr` at x = anchor + offset, keeping the offset's digits where the anchor cancels."""
    forms = {x: Held(anchor + offset)}
    for part in expr.atoms(sp.Add, sp.Rel):
        line = part if part.is_Add else sp.Add(part.lhs, -part.rhs)
        if len(c := coefficients(line, x) or []) == 2:
            scale = c[1] if c[1].is_nonzero and _is_exact(-c[0] / c[1]) else sp.S.One
            exact_first = Held(c[0] / scale + c[1] / scale * anchor)
            form = scale * Held(exact_first + c[1] / scale * offset)
            forms[part] = form if part.is_Add else part.func(form, 0, evaluate=False)
    return replaced(expr, forms)


def _is_exact(centre: sp.Expr) -> bool:
    return centre.is_Symbol or (centre.is_Rational and centre.q & (centre.q - 1) == 0)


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

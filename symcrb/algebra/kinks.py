"""Where an expression switches from one smooth formula to another."""

from collections.abc import Iterator

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.logs import is_log_abs
from symcrb.algebra.terms import depends

Case = tuple[Boolean, sp.Expr]


def first_kink(expr: sp.Basic, x: sp.Expr) -> sp.Expr | None:
    """An outermost Abs, sign, Heaviside, Max, Min or Piecewise that switches with x."""
    if not depends(expr, x):
        return None
    if is_log_abs(expr):
        return first_kink(expr.args[0].args[0], x)
    if isinstance(expr, sp.Abs | sp.sign | sp.Heaviside | sp.Max | sp.Min | sp.Piecewise):
        return expr
    inner = (kink for part in expr.args if (kink := first_kink(part, x)) is not None)
    # One that holds the variable of an integral or a sum cannot be taken out of it.
    return next((kink for kink in inner if kink.free_symbols <= expr.free_symbols), None)


def cases(kink: sp.Expr) -> Iterator[Case]:
    """Disjoint conditions that cover everything, and the kink's value under each."""
    first = kink.args[0]
    if isinstance(kink, sp.Abs):
        yield from [(first >= 0, first), (first < 0, -first)]
    elif isinstance(kink, sp.sign | sp.Heaviside):
        yield from [(first > 0, sp.S.One), (first < 0, kink.func(-1, *kink.args[1:]))]
        yield sp.Eq(first, 0), kink.func(0, *kink.args[1:])
    elif isinstance(kink, sp.Piecewise):
        untaken = sp.true
        for value, condition in kink.args:
            yield untaken & condition, value
            untaken &= ~condition
        if kink.args[-1].cond is not sp.true:
            yield untaken, sp.nan
    else:
        rest = kink.func(*kink.args[1:])
        wins = first >= rest if isinstance(kink, sp.Max) else first <= rest
        yield from [(wins, first), (~wins, rest)]


def smooth_cases(exprs: sp.Tuple, x: sp.Expr) -> Iterator[tuple[Boolean, sp.Tuple]]:
    """Disjoint conditions, with the expressions as they are, free of kinks, under each."""
    if (kink := first_kink(exprs, x)) is None:
        yield sp.true, exprs
        return
    for where, value in cases(kink):
        for inner, smooth in smooth_cases(exprs.xreplace({kink: value}), x):
            yield where & inner, smooth


def switches(expr: sp.Basic, x: sp.Expr) -> set[sp.Expr]:
    """Functions of x whose changes of sign include every kink and every edge of a condition."""
    found = set()
    for node in expr.atoms(sp.Rel, sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min):
        if isinstance(node, sp.Rel | sp.Max | sp.Min):
            found |= {a - b for i, a in enumerate(node.args) for b in node.args[:i]}
        else:
            found.add(node.args[0])
    return {gap for gap in found if depends(gap, x) and not gap.has(sp.oo, -sp.oo)}

"""A condition on one variable as disjoint intervals, even when the thresholds' order is unknown."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.errors import NoFormulaError

_MOST_SPANS = 64


class Span(NamedTuple):
    """From `lo` up to, but without, `hi`. It is empty unless `possible` holds."""

    lo: sp.Expr
    hi: sp.Expr
    possible: Boolean = sp.true


def spans(condition: Boolean, x: sp.Expr, within: Span, discrete: bool) -> list[Span]:
    """The part of `within` where the condition holds."""
    found: list[Span] = []
    formula = thresholds(condition, x, discrete) & within.possible
    for span in _split(formula, (within.lo,), (within.hi,)):
        if found and found[-1].hi == span.lo and found[-1].possible is span.possible is sp.true:
            span = span._replace(lo=found.pop().lo)
        found.append(span)
        if len(found) > _MOST_SPANS:
            raise NoFormulaError(f"the region for {x} falls into more than {_MOST_SPANS} cases")
    return found


def _split(
    formula: Boolean,
    lows: tuple[sp.Expr, ...],
    highs: tuple[sp.Expr, ...],
    decided: frozenset[Boolean] = frozenset(),
) -> Iterator[Span]:
    """Decide one threshold at a time. The outcomes are disjoint whatever the symbols' values."""
    if formula is sp.false or any(_at_most(hi, lo) for lo in lows for hi in highs):
        return
    undecided = formula.atoms(Above)
    if not undecided:
        ordered = (_before(lo, hi) for lo in lows for hi in highs)
        lo, hi = sp.Max(*lows, evaluate=False), sp.Min(*highs, evaluate=False)
        if (possible := sp.And(formula, *ordered)) is not sp.false:
            yield Span(lo, hi, possible)
        return
    for test in sp.ordered(formula.atoms(sp.Eq) - decided):
        # A threshold that was divided by this coefficient has no value when it is zero.
        signed = (rel for rel in formula.atoms(sp.Rel) if set(rel.args) == set(test.args))
        at_zero = {rel: rel.func(0, 0) for rel in signed}
        if formula.xreplace(at_zero).atoms(Above) != undecided:
            yield from _split(formula.xreplace(at_zero) & test, lows, highs, decided | {test})
            nonzero = formula.xreplace({test: sp.false})
            nonzero &= sp.true if nonzero.xreplace(at_zero) is sp.false else ~test
            yield from _split(nonzero, lows, highs, decided | {test})
            return
    atom = min(undecided, key=sp.default_sort_key)
    (cut,) = atom.args
    tighter_highs = tuple(hi for hi in highs if not _at_most(cut, hi))
    tighter_lows = tuple(lo for lo in lows if not _at_most(lo, cut))
    below = highs if any(_at_most(hi, cut) for hi in highs) else (*tighter_highs, cut)
    above = lows if any(_at_most(cut, lo) for lo in lows) else (*tighter_lows, cut)
    yield from _split(formula.xreplace({atom: sp.false}), lows, below, decided)
    yield from _split(formula.xreplace({atom: sp.true}), above, highs, decided)


def _at_most(a: sp.Expr, b: sp.Expr) -> bool:
    """Whether a <= b is certain."""
    return a == b or a == -sp.oo or b == sp.oo or bool((b - a).is_extended_nonnegative)


def _before(lo: sp.Expr, hi: sp.Expr) -> Boolean:
    unbounded = lo == -sp.oo or hi == sp.oo
    if unbounded and not (lo.has(sp.Piecewise) or hi.has(sp.Piecewise)):
        return sp.true
    if not unbounded and (hi - lo).is_positive:
        return sp.true
    test = lo < hi
    # sympy turns some inequalities round for ever, in search of their canonical form.
    unstable = test.is_Relational and test.canonical.canonical != test.canonical
    return hi - lo > 0 if unstable else test

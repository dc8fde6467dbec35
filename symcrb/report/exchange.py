"""Cells that differ only in their symbols, as those of a rule that picks the largest do."""

from typing import Any

import sympy as sp

from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.declared import quantities
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimator
from symcrb.problem import Cell

Pairs = list[tuple[sp.Symbol, sp.Symbol]]


def exchange(one: Cell, other: Cell, estimator: Estimator | None) -> Pairs | None:
    """The symbols to swap, if that keeps the model and turns one cell into the other."""
    source = one.source
    if not (isinstance(source, DeclaredSource) and source.model.is_whole):
        return None
    gone, come = (sorted({*a.support} - {*b.support}) for a, b in ((one, other), (other, one)))
    if not gone or len(gone) != len(come) or (pairs := _symmetry(source, gone, come)) is None:
        return None
    pairs = [(source.names.outward(a), source.names.outward(b)) for a, b in pairs]
    places = dict(zip(gone + come, come + gone, strict=True))
    try:
        if _swapped(one.condition, pairs) != other.condition:
            return None
        if estimator is None:
            return pairs
        mine, theirs = (cell.formula(quantities.ESTIMATE, estimator) for cell in (one, other))
    except NoFormulaError:
        return None
    alike = (_swapped(mine[m], pairs) == theirs[places.get(m, m)] for m in one.support)
    return pairs if all(alike) else None


def _symmetry(source: DeclaredSource, gone: list[int], come: list[int]) -> Pairs | None:
    """Each parameter takes along the observations and the constants that only its score has."""
    model, pairs = source.model, []
    for m, n in zip(gone, come, strict=True):
        a, b = model.params[m], model.params[n]
        if (m in model.true) != (n in model.true) or model.nulls[a] != model.nulls[b]:
            return None
        first, second = (sp.Add(*(o.score(p) for o in model.free)).free_symbols for p in (a, b))
        mine, theirs = (
            sorted(x - y - {a, b}, key=str) for x, y in ((first, second), (second, first))
        )
        if len(mine) != len(theirs):
            return None
        pairs += [(a, b), *zip(mine, theirs, strict=True)]
    symbols = [symbol for pair in pairs for symbol in pair]
    if len(set(symbols)) < len(symbols) or any(a.assumptions0 != b.assumptions0 for a, b in pairs):
        return None
    # A parameter's role, and its null value, must go with it.
    moved = {model.params[m] for m in gone + come}
    others = sp.Tuple(*({*model.params, *model.nuisance} - moved), *model.nulls.values())
    scalars = (o.single for o in model.free if isinstance(o.single, Scalar))
    whole = sp.Tuple(
        sp.Add(*(o.log_density for o in model.free)),
        sp.FiniteSet(*(sp.Tuple(law.symbol, law.lo, law.hi, law.discrete) for law in scalars)),
    )
    return pairs if not others.has(*symbols) and _swapped(whole, pairs) == whole else None


def _swapped(expr: Any, pairs: Pairs) -> Any:
    return expr.xreplace({a: b for pair in pairs for a, b in (pair, pair[::-1])})

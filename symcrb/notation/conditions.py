"""The conditions that are stated once, so that no formula has to carry them."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.notation.facts import Facts, is_inequality, margin
from symcrb.notation.nodes import is_calculation, nodes
from symcrb.notation.windows import TRUNCATED, regular_where

_COMPARING = sp.Max | sp.Min | TRUNCATED  # a window compares its ends


def worth_stating(values: Sequence[Any], variables: set[sp.Symbol]) -> list[Boolean]:
    """Where the values are defined and no interval is empty, if that can all hold at once."""
    stated: list[Boolean] = []
    for search in (_defined_where, _divisors, _regular_where):
        known = Facts().given(sp.And(*stated))
        found = {known.decide(part): None for value in values for part in search(value)}
        candidates = [
            part
            for part in found
            if is_inequality(part) and not part.has(sp.Max, sp.Min, sp.Piecewise, *variables)
        ]
        for candidate in candidates:
            facts = Facts().given(sp.And(*stated))
            rivals = any(facts.given(candidate).decide(other) is sp.false for other in candidates)
            if not rivals and is_inequality(facts.decide(candidate)):
                stated.append(candidate)
    return stated


def cases_of(value: sp.Expr, facts: Facts, variables: set[sp.Symbol]) -> list[Boolean]:
    """The cases to write it in, if all its branches, maxima and minima turn on one sign."""
    tests = [node for node in nodes(value) if is_inequality(node)]
    comparisons = list(tests)
    for node in nodes(value):
        if isinstance(node, sp.Max | sp.Min):
            comparisons += [sp.Lt(*pair, evaluate=False) for pair in combinations(node.args, 2)]
    plain = (c for c in comparisons if not c.has(sp.Max, sp.Min, *variables))
    undecided = [c for c in map(facts.decide, plain) if is_inequality(c)]
    distinct = {frozenset((m.value, -m.value)) for m in map(margin, undecided)}
    if len(distinct) != 1:
        return []
    written = [c for c in undecided if c in set(map(facts.decide, tests))]
    return list(dict.fromkeys(written or undecided[:1]))


def _is_guard(node: sp.Basic) -> bool:
    return bool(node.is_Piecewise and len(node.args) == 2 and node.args[1].expr is sp.nan)


def _unconditional(value: Any) -> Iterator[sp.Basic]:
    def enter(node: sp.Basic) -> bool:
        return is_calculation(node) or _is_guard(node) or isinstance(node, sp.Tuple | sp.MatrixBase)

    return nodes(value, enter)


def _defined_where(value: Any) -> Iterator[Boolean]:
    for node in filter(_is_guard, _unconditional(value)):
        yield from sp.And.make_args(node.args[0].cond)


def _divisors(value: Any) -> Iterator[Boolean]:
    """A comparison that divides by n - 1 means nothing at n = 1."""
    comparisons = (n for n in nodes(value) if is_inequality(n) or isinstance(n, _COMPARING))
    for comparison in comparisons:
        for node in nodes(comparison):
            if node.is_Pow and node.exp.is_negative and node.base.is_nonnegative:
                yield node.base > 0


def _regular_where(value: Any) -> Iterator[Boolean]:
    for node in _unconditional(value):
        yield from regular_where(node)

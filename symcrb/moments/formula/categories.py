"""A sample from a listed law, as the counts of its categories."""

from dataclasses import replace

import sympy as sp

from symcrb.algebra.logs import log_of
from symcrb.algebra.probe import vanishes
from symcrb.algebra.terms import terms, tidy
from symcrb.model.multinomial import Counts
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar


def categories(law: Observation) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
    """The values and their chances, for a sample of like members that has counts."""
    is_alike = isinstance(law, Repeated) and law.index is None and law.is_whole
    table = law.single.table if is_alike and isinstance(law.single, Scalar) else ()
    has_counts = len(table) > 2 or isinstance(law, Counts)
    return table if has_counts and all(value.is_number for value, _ in table) else ()


def _indicators(law: Observation) -> list[sp.Expr]:
    (x,) = law.symbols
    return [sp.Piecewise((1, sp.Eq(x, value)), (0, True)) for value, _ in categories(law)]


def linear_in_counts(law: Observation) -> Observation:
    """With its log density in that form, if it has counts."""
    if not (isinstance(law, Repeated) and isinstance(law.copy, Scalar) and categories(law)):
        return law
    pairs = zip(_indicators(law), categories(law), strict=True)
    log_density = sp.Add(*(one * log_of(chance) for one, (_, chance) in pairs if chance != 0))
    return replace(law, copy=replace(law.copy, log_density=log_density))


def with_total(estimate: sp.Expr, law: Observation) -> sp.Expr:
    """Its shortest form, given that the counts add up to the sample's size."""
    if not (isinstance(law, Repeated) and categories(law)):
        return estimate
    counts = {law.sum(one): sp.Dummy(nonnegative=True) for one in _indicators(law)}
    plain, rest = estimate.xreplace(counts), law.size - sum(counts.values())
    forms = (sp.factor(plain.xreplace({count: count + rest})) for count in counts.values())
    best = min([plain, *forms], key=lambda form: (sp.count_ops(form), not form.is_nonnegative))
    if not isinstance(law, Counts) and (mean := _in_sum(best, law, [*counts.values()])) is not None:
        return mean
    return best.xreplace({dummy: count for count, dummy in counts.items()})


def _in_sum(estimate: sp.Expr, law: Repeated, counts: list[sp.Dummy]) -> sp.Expr | None:
    """In the sum of the members, if each count is weighted by a line in its value."""
    parts = terms(estimate, *counts)
    if parts.keys() - {sp.S.One, *counts}:
        return None
    points = [
        (v, parts.get(c, sp.S.Zero)) for (v, _), c in zip(categories(law), counts, strict=True)
    ]
    (first, start), (second, end) = points[:2]
    slope = (end - start) / (second - first)
    if not all(vanishes(start + slope * (value - first) - weight) for value, weight in points):
        return None
    line = start + slope * (law.symbols[0] - first)
    return tidy(parts.get(sp.S.One, 0) + law.sum(line))

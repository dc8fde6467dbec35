"""The reducer for a sample of which a condition only counts the members of one class."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import sympy as sp
from sympy import stats
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import smooth_cases
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.model.families import read_scalar
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.independent import Reduction
from symcrb.moments.formula.law import Law, where
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.formula.sums import is_plain_sum, sums_of
from symcrb.moments.formula.unsolved import is_closed


def reduce_to_counts(sample: Repeated, exprs: sp.Tuple) -> Reduction:
    """The count is binomial. Given it, the class and the rest are each a sample."""
    scalar, (condition, *statistics) = sample.copy, exprs
    if not isinstance(scalar, Scalar) or sample.index is not None:
        raise NoFormulaError("only like scalars are counted")
    curved = (g for g in statistics if not is_plain_sum(sample, g))
    counted = list(sp.ordered(sums_of(sample, sp.Tuple(condition, *curved))))
    classes = _classes(scalar, [total.body for total in counted])
    laws = [scalar_law(scalar, event, True) for event in classes.values()]
    chances = list(map(partial(_chance, scalar), classes.values(), laws))
    if len(unclosed := [m for m, chance in enumerate(chances) if not is_closed(chance)]) > 1:
        raise NoFormulaError("the chance that a member is counted has no closed form")
    for m in unclosed:
        chances[m] = 1 - sp.Add(*chances[:m], *chances[m + 1 :])
    free = [sp.Dummy("n", real=True) for _ in laws[1:]]
    counts = [*free, sample.size - sum(free)]
    variables = [_binomial(count, sample.size, chances[0]) for count in free]
    rule = {
        total: sp.expand(sum(map(sp.Mul, values, counts)))
        for total, values in zip(counted, zip(*classes, strict=True), strict=True)
    }

    return Reduction(
        variables, [_GivenCounts(sample, counts, laws)], lambda expr: expr.xreplace(rule)
    )


def _classes(scalar: Scalar, bodies: Sequence[sp.Expr]) -> dict[tuple[sp.Expr, ...], Boolean]:
    """The events on which the bodies take each of their values."""
    x, classes = scalar.symbol, dict[tuple[sp.Expr, ...], Boolean]()
    steps = sp.Tuple(*bodies).replace(sp.KroneckerDelta, lambda a, b: where(sp.Eq(a, b), sp.S.One))
    listed = [(sp.Eq(x, value), steps.xreplace({x: value})) for value, _ in scalar.table]
    for event, values in listed or smooth_cases(steps, x):
        if values.has(x, SampleSum):
            raise NoFormulaError("the condition does not only count members")
        if scalar_law(scalar, event, True).possible is not sp.false:
            classes[tuple(values)] = classes.get(tuple(values), sp.false) | event
        if len(classes) > 2:
            raise NoFormulaError("members are counted in more than two classes")
    return classes


def _chance(scalar: Scalar, event: Boolean, law: Law) -> sp.Expr:
    if (
        scalar.discrete
        and isinstance(event, sp.Eq)
        and event.lhs == scalar.symbol
        and event.rhs.is_Integer
    ):
        return where(
            sp.And(event.rhs >= scalar.lo, event.rhs <= scalar.hi),
            scalar.density.xreplace({event.lhs: event.rhs}),
        )
    return where(law.possible, sp.exp(law.log_probability))


@cache
def _generic_binomial() -> tuple[Scalar, sp.Tuple]:
    size, chance = sp.Dummy(integer=True, positive=True), sp.Dummy(positive=True)
    law = read_scalar(stats.Binomial("count", size, chance))
    return law, sp.Tuple(law.symbol, size, chance)


def _binomial(count: sp.Symbol, size: sp.Expr, chance: sp.Expr) -> Scalar:
    law, slots = _generic_binomial()
    return law.xreplace(dict(zip(slots, (count, size, chance), strict=True)))


class _GivenCounts(Law):
    """Sums over the sample, given how many members each class holds."""

    def __init__(self, sample: Repeated, counts: Sequence[sp.Expr], laws: Sequence[Law]) -> None:
        self.sample, self.classes = sample, list(zip(counts, laws, strict=True))

    @property
    def provisos(self) -> set[Boolean]:
        return set().union(*(law.provisos for _, law in self.classes))

    def mean(self, g: sp.Expr) -> sp.Expr:
        rest, parts = self._split(g)
        return rest + sp.Add(*(c * self._total(lambda law, f=f: law.mean(f)) for f, c in parts))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        first, second = (sp.Add(*(c * f for f, c in self._split(each)[1])) for each in (g, h))
        return self._total(lambda law: law.covariance(first, second))

    def _total(self, moment: Any) -> sp.Expr:
        return sp.Add(*(count * where(law.possible, moment(law)) for count, law in self.classes))

    def _split(self, g: sp.Expr) -> tuple[sp.Expr, list[tuple[sp.Expr, sp.Expr]]]:
        if not is_plain_sum(self.sample, g):
            raise NoFormulaError("a statistic multiplies sums over a sample whose law is not known")
        parts = terms(g, *sums_of(self.sample, g))
        return parts.pop(sp.S.One, sp.S.Zero), [(total.body, c) for total, c in parts.items()]

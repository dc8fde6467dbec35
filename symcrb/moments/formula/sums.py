"""The reducers for samples that are not normal."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp

from symcrb.algebra.index_sums import IndexSum, constant_factor
from symcrb.algebra.terms import cleaned, terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.model.sample import Repeated, SampleSum, summed
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.independent import MOST_NESTED, Reduction
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.members import Members
from symcrb.moments.formula.quadratic import QuadraticLaw, degree
from symcrb.moments.formula.recognise import whole_match


def sums_of(sample: Repeated, expr: sp.Basic) -> set[SampleSum]:
    return {node for node in expr.atoms(SampleSum) if node.args[2] == sp.Tuple(*sample.symbols)}


def is_plain_sum(sample: Repeated, statistic: sp.Expr) -> bool:
    sums = sums_of(sample, statistic)
    return degree(statistic, sums) <= 1 and not any(node.body.has(SampleSum) for node in sums)


def is_varied(sample: Repeated, exprs: sp.Basic) -> bool:
    """Whether its law, or a term that is summed over it, changes from member to member."""
    return sample.varies or any(sample.index in s.body.free_symbols for s in sums_of(sample, exprs))


def with_unknowns_outside(expr: sp.Expr, unknowns: Sequence[sp.Symbol]) -> sp.Expr:
    """An indexed sum comes whole. Part it into sums of data and of constants, for each factor."""

    def parted(node: SampleSum) -> sp.Expr:
        (_, size, symbols, index), parts = node.args, []
        for atom, coefficient in terms(node.body, *unknowns).items():
            data = terms(coefficient, *symbols)
            scale, known = constant_factor(atom * data.pop(sp.S.One, sp.S.Zero), [index])
            parts.append(scale * (size if known == 1 else IndexSum(known, (index, 0, size - 1))))
            seen = tidy(sp.Add(*(c * function for function, c in data.items())))
            parts.append(summed(atom * seen, size, symbols, index))
        return sp.Add(*parts)

    whole = (node for node in expr.atoms(SampleSum) if node.index is not None)
    return expr.xreplace({node: parted(node) for node in whole})


def _split(sample: Repeated, g: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A constant, and the term whose sum is the rest."""
    if not is_plain_sum(sample, g):
        raise NoFormulaError("a statistic multiplies sums over a sample whose law is not known")
    parts = terms(g, *sums_of(sample, g))
    constant = parts.pop(sp.S.One, sp.S.Zero)
    return constant, sp.Add(*(c * node.body for node, c in parts.items()))


class PlainSums(Law):
    """Sums over a sample that no condition looks at: the total of the members' moments."""

    def __init__(self, members: Members, one_copy: Law) -> None:
        self.members, self.sample, self.one_copy = members, members.sample, one_copy

    def mean(self, g: sp.Expr) -> sp.Expr:
        constant, term = _split(self.sample, g)
        return constant + self.members.total(self.one_copy.mean(term))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        first, second = (_split(self.sample, each)[1] for each in (g, h))
        return self.members.total(self.one_copy.covariance(first, second))


class _Multinomial(Law):
    """Poisson members given their total, whose mean is `rate`."""

    def __init__(self, members: Members, own_rate: sp.Expr, count: sp.Expr) -> None:
        self.members, self.own_rate, self.count = members, own_rate, count
        self.rate = members.total(own_rate)

    def mean(self, g: sp.Expr) -> sp.Expr:
        level, slope = self.line(g)
        return level + self.count * self._average(slope)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        a, b = self.line(g)[1], self.line(h)[1]
        return self.count * cleaned(self._average(a * b) - self._average(a) * self._average(b))

    def line(self, g: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """Its value when no member counts anything, and each member's weight in it."""
        (x,), (constant, term) = self.members.sample.symbols, _split(self.members.sample, g)
        parts = terms(term, x)
        if parts.keys() - {sp.S.One, x}:
            raise NoFormulaError(f"only a weighted sum of {x} is known, given the total")
        level, slope = (parts.get(atom, sp.S.Zero) for atom in (sp.S.One, x))
        return constant + self.members.total(level), slope

    def _average(self, weight: sp.Expr) -> sp.Expr:
        if self.members.index not in weight.free_symbols:
            return weight
        return self.members.total(weight * self.own_rate) / self.rate


def reduce_to_count(members: Members) -> Reduction:
    """For Poisson members of any rates, whose total is Poisson too."""
    sample = members.sample
    match = whole_match(sample.copy) if isinstance(sample.copy, Scalar) else None
    if match is None or not isinstance(match.shape, shapes.Poisson) or match.change != match.x:
        raise NoFormulaError(f"the law of a sum over the members {sample.symbols[0]} is not known")
    count, rate = sp.Dummy("t", real=True), sp.Dummy(positive=True)
    law = _Multinomial(members, match.shape.centre, count)

    def in_total(node: SampleSum) -> sp.Expr:
        level, slope = law.line(node)
        if slope.free_symbols & {sample.index, *members.observed}:
            raise NoFormulaError(f"the law of {node} is not known, only that of the total count")
        return level + slope * count

    def rewrite(expr: Any) -> Any:
        is_plain = isinstance(expr, sp.Expr) and is_plain_sum(sample, expr)
        return expr if is_plain else _replacing(sample, in_total)(expr)

    log_density = shapes.Poisson(rate).log_density(count)
    variable = Scalar(count, sp.exp(log_density), log_density, sp.S.Zero, sp.oo, True)
    return Reduction([variable], [law], rewrite, {rate: law.rate})


def reduce_to_total(sample: Repeated, exprs: sp.Tuple) -> Reduction:
    """For a gamma, Poisson, binomial or negative binomial shape, whose total has the same shape."""
    n, match = sample.size, whole_match(sample.copy) if isinstance(sample.copy, Scalar) else None
    if match is None or (shape := match.shape.total(n)) is None:
        raise NoFormulaError(f"the law of a sum over copies of {sample.symbols[0]} is not known")
    total, rest = sp.Dummy("t", real=True), sp.Dummy(real=True)
    known, residuals = {sp.S.One: n, match.u: total}, []
    if isinstance(shape, shapes.Gamma):
        # The proportions x_i / total are independent of it. `rest` sums their logs.
        known[sp.log(match.u)] = n * sp.log(total) + rest
        k = match.shape.centre
        mean = n * (sp.polygamma(0, k) - sp.polygamma(0, n * k))
        variance = n * sp.polygamma(1, k) - n**2 * sp.polygamma(1, n * k)
        residuals.append(QuadraticLaw([rest], sp.Matrix([mean]), sp.Matrix([variance]), [1]))

    def in_total(node: SampleSum) -> sp.Expr:
        parts = terms(match.in_u(node.body), match.u)
        if parts.keys() - known.keys() or node.body.has(SampleSum):
            raise NoFormulaError(
                f"the law of {node} is not known, only that of {match.change}'s sum"
            )
        return sp.Add(*(c * known[atom] for atom, c in parts.items()))

    rewrite = _replacing(sample, in_total)
    for expr in map(rewrite, exprs):
        if degree(expr, {rest}) > 1:
            raise NoFormulaError("the law of a sum of logs over a gamma sample is not known")
    log_density = shape.log_density(total)
    variable = Scalar(total, sp.exp(log_density), log_density, *shape.support, shape.discrete)
    return Reduction([variable], residuals, rewrite)


def reduce_to_members(sample: Repeated, exprs: sp.Tuple) -> Reduction:
    """A sample so small that quadrature can take each member."""
    scalar, n = sample.copy, sample.size
    if not (isinstance(scalar, Scalar) and n.is_Integer and n <= MOST_NESTED + 1):
        raise NoFormulaError("the sample is too large to integrate over member by member")
    rules = [{scalar.symbol: sp.Dummy(f"{scalar.symbol}_{i}", real=True)} for i in range(n)]
    rewrite = _replacing(sample, lambda node: sp.Add(*(node.body.xreplace(rule) for rule in rules)))
    return Reduction([scalar.xreplace(rule) for rule in rules], [], rewrite)


def _replacing(sample: Repeated, value: Callable[[SampleSum], sp.Expr]) -> Callable[[Any], Any]:
    symbols = sp.Tuple(*sample.symbols)
    return lambda expr: expr.replace(
        lambda e: isinstance(e, SampleSum) and e.args[2] == symbols, value
    )

"""The reducers for samples that are not normal."""

from collections.abc import Callable
from typing import Any

import sympy as sp

from symcrb.algebra.index_sums import index_sum
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.independent import MOST_NESTED, Reduction
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.quadratic import QuadraticLaw, degree
from symcrb.moments.formula.recognise import whole_match


def sums_of(sample: Repeated, expr: sp.Basic) -> set[SampleSum]:
    return {node for node in expr.atoms(SampleSum) if node.args[2] == sp.Tuple(*sample.symbols)}


def is_plain_sum(sample: Repeated, statistic: sp.Expr) -> bool:
    sums = sums_of(sample, statistic)
    return degree(statistic, sums) <= 1 and not any(node.body.has(SampleSum) for node in sums)


class PlainSums(Law):
    """Sums over a sample that no condition looks at: n times one copy's moments."""

    def __init__(self, sample: Repeated, one_copy: Law) -> None:
        self.sample, self.one_copy = sample, one_copy

    def mean(self, g: sp.Expr) -> sp.Expr:
        constant, term = self._split(g)
        return constant + self._total(self.one_copy.mean(term))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self._total(self.one_copy.covariance(self._split(g)[1], self._split(h)[1]))

    def _total(self, term: sp.Expr) -> sp.Expr:
        return index_sum(term, self.sample.index, self.sample.size)

    def _split(self, g: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        if not is_plain_sum(self.sample, g):
            raise NoFormulaError("a statistic multiplies sums over a sample whose law is not known")
        parts = terms(g, *sums_of(self.sample, g))
        constant = parts.pop(sp.S.One, sp.S.Zero)
        return constant, sp.Add(*(c * node.body for node, c in parts.items()))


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

    def summed(node: SampleSum) -> sp.Expr:
        parts = terms(match.in_u(node.body), match.u)
        if parts.keys() - known.keys() or node.body.has(SampleSum):
            raise NoFormulaError(
                f"the law of {node} is not known, only that of {match.change}'s sum"
            )
        return sp.Add(*(c * known[atom] for atom, c in parts.items()))

    rewrite = _replacing(sample, summed)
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

"""Replace our own functions by named quantities, and drop the branches that cannot be taken."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import sympy as sp

from symcrb.algebra.index_sums import constant_factor
from symcrb.algebra.terms import terms
from symcrb.moments.formula.unsolved import Moment, outermost
from symcrb.notation import windows
from symcrb.notation.averages import average, chi_square_part, with_means_joined
from symcrb.notation.conditions import cases_of
from symcrb.notation.facts import Facts
from symcrb.notation.glossary import Glossary
from symcrb.notation.layout import width
from symcrb.notation.nodes import (
    Applied,
    Average,
    InverseOf,
    Slope,
    TraceOf,
    entrywise,
    is_calculation,
    nodes,
)
from symcrb.notation.tidy import cancelled, merge_complements, tidy
from symcrb.special import InverseForm, LogSumExp, NormalGap, NormalWindow, Primitive
from symcrb.special.inverse import InverseTrace

_LONGEST_INVERSE = 24  # operations
_SHORT_SUM = 16  # characters


class Rewriter:
    """`values` are all the formulas that it will be given."""

    def __init__(self, glossary: Glossary, values: Sequence[Any]) -> None:
        self.glossary, self.statistic = glossary, glossary.letters.symbol("statistic")
        entries = (e for v in values for e in dict.fromkeys(v if v.is_Matrix else [v]))
        self._uses = Counter(node for entry in entries for node in nodes(entry))
        # Past the variance, moments are shorter than cumulants.
        normal = (node for node in self._uses if isinstance(node, NormalWindow | NormalGap))
        self._in_moments = any(node.order > 2 for node in normal)
        self._complements: dict[sp.Expr, sp.Expr] = {}
        self._write = cache(self._rewritten)
        self.formula = cache(self._formula)

    def _formula(self, value: Any, facts: Facts) -> Any:
        """An expression or a matrix that equals this one wherever the facts hold."""
        return entrywise(partial(self._scalar, facts=facts), value)

    def _scalar(self, expr: sp.Expr, facts: Facts) -> sp.Expr:
        conditions = cases_of(expr, facts, self.glossary.variables)
        return self._cases([(expr, case) for case in (*conditions, sp.true)], facts, self._finished)

    def _finished(self, expr: sp.Expr, facts: Facts) -> sp.Expr:
        written = merge_complements(self._write(expr, facts), self._complements)
        written = self._with_moments_collected(written) if self._in_moments else written
        return with_means_joined(tidy(written))

    def _with_moments_collected(self, expr: sp.Expr) -> sp.Expr:
        named = self.glossary.definitions.items()
        moments = [name for name, (_, role, *_) in named if role in ("mean", "moment")]
        if not (is_calculation(expr) and expr.has(*moments)):
            return expr
        collected = sp.Add(*(atom * c for atom, c in terms(expr, *moments).items()))
        return min(expr, collected, key=lambda form: sp.count_ops(tidy(form)))

    def _rewritten(self, node: sp.Basic, facts: Facts) -> sp.Basic:
        if node.is_Piecewise:
            return self._cases(node.args, facts, self._write)
        if isinstance(node, sp.Integral | sp.Sum):
            return self._integral(node, facts)
        if isinstance(node, Moment):
            return self._moment(node, facts)
        if isinstance(node, InverseForm):
            return self._inverse(node, facts)
        if isinstance(node, InverseTrace):
            return self._trace(node, facts)
        if isinstance(node, sp.exp):
            return self._exponential(node.exp, facts)
        if isinstance(node, LogSumExp):
            total = sp.Add(*(self._exponential(term, facts) for term in node.args))
            return sp.log(self.glossary.name("union", tidy(total)) if total.is_Add else total)
        if not (is_calculation(node) or isinstance(node, sp.Rel | sp.And | sp.Or | sp.Not)):
            return node
        args = tuple(self._write(arg, facts) for arg in node.args)
        if isinstance(node, sp.Max | sp.Min):
            return _extreme(node.func, args, facts)
        if isinstance(node, Primitive):
            return (
                self._primitive(node, facts)
                if args == node.args
                else self._write(node.func(*args), facts)
            )
        return node if args == node.args else node.func(*args)

    def _primitive(self, node: Primitive, facts: Facts) -> sp.Expr:
        if not isinstance(node, windows.TRUNCATED):
            written = node.explicit()
            return node if written == node else self._write(written, facts)
        if isinstance(node, NormalWindow | NormalGap):
            facts = facts.given(node.args[2] > 0)
        write = partial(self._write, facts=facts)
        if (standard := windows.standardised(node, self.glossary)) != node:
            return write(standard)
        if self._in_moments and node.order > 1 and isinstance(node, NormalWindow | NormalGap):
            return windows.by_moments(node, self.glossary, write)
        written = windows.written(node, self.glossary, write)
        if node.order == 0 and isinstance(rest := windows.complement(node), windows.TRUNCATED):
            other = windows.written(rest, self.glossary, write)
            self._complements[sp.exp(written)] = sp.exp(other)
        return written

    def _cases(
        self, branches: Iterable[Any], facts: Facts, write: Callable[[sp.Expr, Facts], sp.Expr]
    ) -> sp.Expr:
        cases = []
        for value, condition in branches:
            condition = facts.decide(self._write(condition, facts))
            if condition is not sp.false:
                cases.append((write(value, facts.given(condition)), condition))
                facts = facts.given(~condition)
            if condition is sp.true:
                break
        return sp.Piecewise(*cases) if cases else sp.nan

    def _exponential(self, exponent: sp.Expr, facts: Facts) -> sp.Expr:
        """With each logarithm in the exponent brought down as a factor."""
        factors, rest = [], []
        for term in sp.Add.make_args(exponent):
            if term.is_Piecewise:
                cases = sp.Piecewise(*((sp.exp(value), where) for value, where in term.args))
                factors.append(self._write(cases, facts))
                continue
            for part in sp.Add.make_args(self._write(term, facts)):
                logs = [factor for factor in sp.Mul.make_args(part) if isinstance(factor, sp.log)]
                if len(logs) == 1:
                    factors.append(logs[0].args[0] ** (part / logs[0]))
                else:
                    rest.append(part)
        return sp.Mul(*factors) * sp.exp(sp.Add(*rest))

    def _inside(self, node: sp.Integral | sp.Sum, facts: Facts) -> tuple[list[Any], Facts]:
        """Its limits, and what is known between them."""
        inside = facts.without(set(node.variables))
        limits = [(x, *(self._write(end, inside) for end in ends)) for x, *ends in node.limits]
        # An end has no weight in an integral.
        between = sp.Le if isinstance(node, sp.Sum) else sp.Lt
        for x, lo, hi in limits:
            if inside.at_most(lo, hi):
                inside = inside.given(between(lo, x) & between(x, hi))
        return limits, inside

    def _integral(self, node: sp.Integral | sp.Sum, facts: Facts) -> sp.Expr:
        limits, inside = self._inside(node, facts)
        (x, *ends), *others = limits
        is_half_line = isinstance(node, sp.Integral) and ends == [0, sp.oo] and not others
        law, body = (is_half_line and chi_square_part(node.function, x)) or (None, node.function)
        scale, body = constant_factor(self._finished(body, inside), node.variables)
        if scale == 0:
            return scale
        if isinstance(node, sp.Integral):  # its constants belong to a density
            scale, body = sp.S.One, scale * body
        whole = node.func(body, *limits) if law is None else Average(law, x, body)
        # A name for what stands only once, or is short, would save nothing.
        if self._uses[node] < 2 or (width(whole) <= _SHORT_SUM and isinstance(node, sp.Sum)):
            return scale * whole
        return scale * self.glossary.name("integral", whole)

    def _moment(self, node: Moment, facts: Facts) -> sp.Expr:
        """Its law is defined by the mean that it gives to any function."""
        total, mass, x, *statistics = node.args
        g = Applied(self.statistic, x)
        parts = outermost(total, sp.Integral | sp.Sum)
        weighted = total.xreplace({p: p.func(g * p.function, *p.limits) for p in parts})
        law = self.glossary.name("law", self._write(weighted, facts) / self._finished(mass, facts))
        inside = self._inside(parts[0], facts)[1] if parts == [total] else facts.without({x})
        return average(law, x, *(self._finished(g, inside) for g in statistics))

    def _trace(self, node: InverseTrace, facts: Facts) -> sp.Expr:
        """A factor that is a derivative of the inverted matrix is written as one."""

        def named(matrix: sp.ImmutableMatrix) -> sp.Expr:
            return self.glossary.name("factor", self.formula(matrix, facts))

        halves = [half for half in map(_complex_form, node.args) if half is not None]
        is_real_form = len(halves) == len(node.args)
        R, *factors = halves if is_real_form else node.args
        slopes = {slope: Slope(named(R), symbol) for slope, symbol in _slopes(R).items()}
        names = (slopes.get(factor.expand()) or named(factor) for factor in factors)
        return (1 + is_real_form) * TraceOf(named(R), *names)

    def _inverse(self, node: InverseForm, facts: Facts) -> sp.Expr:
        matrix, *columns = (self.formula(part, facts) for part in node.args)
        if (quotient := _short_inverse(matrix, *columns)) is not None:
            return quotient
        name = self.glossary.name("matrix", matrix)
        entries = [column.todok() for column in columns]
        if any(len(nonzero) != 1 for nonzero in entries):
            return InverseOf(name, *(self.glossary.name("column", column) for column in columns))
        (((i, _), left),), (((j, _), right),) = (nonzero.items() for nonzero in entries)
        first = self.glossary.letters.first
        return left * right * InverseOf(name, *sorted((i + first, j + first)))


@lru_cache(maxsize=32)
def _complex_form(matrix: sp.ImmutableMatrix) -> sp.ImmutableMatrix | None:
    """The covariance of a circular vector, from that of its real and its imaginary parts."""
    size = matrix.rows // 2
    real, imaginary = matrix[:size, :size], matrix[size:, :size]
    if (
        matrix[size:, size:] != real
        or not (matrix[:size, size:] + imaginary).expand().is_zero_matrix
    ):
        return None
    if imaginary.is_zero_matrix:
        return 2 * real
    whole = (2 * (real + sp.I * imaginary)).expand()
    waves = {f: f.rewrite(sp.exp, deep=False) for f in whole.atoms(sp.sin, sp.cos)}
    return min(whole, whole.xreplace(waves).expand(), key=sp.count_ops)


@lru_cache(maxsize=8)
def _slopes(R: sp.ImmutableMatrix) -> dict[sp.ImmutableMatrix, sp.Symbol]:
    return {R.diff(symbol).expand(): symbol for symbol in sp.ordered(R.free_symbols)}


def _short_inverse(J: sp.ImmutableMatrix, u: Any, v: Any) -> sp.Expr | None:
    """`u' inv(J) v` by Cramer's rule, if that comes to a product of a few factors."""
    if J.rows > 2 or any(part.has(sp.Piecewise, sp.nan) for part in (J, u, v)):
        return None
    if J.rows == 1:
        top, determinant = u[0] * v[0], J[0]
    else:
        top = (u.T * sp.Matrix([[J[1, 1], -J[0, 1]], [-J[1, 0], J[0, 0]]]) * v)[0]
        determinant = J[0, 0] * J[1, 1] - J[0, 1] * J[1, 0]
    if cancelled(determinant).is_zero:  # the form may still be finite
        return None
    quotient = cancelled(top / determinant)
    return quotient if J.rows == 1 or sp.count_ops(quotient) <= _LONGEST_INVERSE else None


def _extreme(kind: type, args: tuple[sp.Expr, ...], facts: Facts) -> sp.Expr:
    """Max or Min of those arguments that can win."""
    sign, kept = 1 if kind is sp.Max else -1, list(args)
    for arg in args:
        others = [other for other in kept if other != arg]
        if any(facts.at_most(sign * arg, sign * other) for other in others):
            kept = others
    return kind(*kept)

"""A linear problem as a general one, which derives its formulas and takes unusual questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import sympy as sp
from sympy import stats

from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model import ComplexGaussianVector, GaussianVector, Sample, otherwise
from symcrb.model.estimators import MSL, declared_estimates
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.column_space import pairs
from symcrb.model.linear.points import Points, mentioned
from symcrb.model.selection import Support
from symcrb.moments.linear import algebra
from symcrb.moments.linear.rules import GIC, squared
from symcrb.problem import Problem

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem

MOST_COLUMNS, MOST_ROWS, MOST_CELLS = 12, 32, 16


class General:
    """The same problem in real parameters, with regions for the given supports.

    If `observed`, it is in x itself, as an event or an estimator that mentions x needs. Otherwise
    it is in the coordinates of x in the span of the columns, whatever the number of rows.
    """

    def __init__(self, problem: LinearProblem, supports: Sequence[Support], observed: bool) -> None:
        design = problem.design
        if design.size > MOST_COLUMNS:
            raise NoFormulaError(f"formulas are derived for at most {MOST_COLUMNS} columns")
        if observed and design.rows > MOST_ROWS:
            raise NoFormulaError(f"formulas in x are derived for at most {MOST_ROWS} rows")
        self.linear, self.parts, self.supports = problem, design.parts, supports
        self._meanings: dict[sp.Symbol, sp.Expr] = {}
        self._twins = dict(problem.names.twins)
        self.params = [
            s for p in problem.params for s in (real_parts(p) if self.parts == 2 else [p])
        ]
        self.problem: Problem = TimeLimit.LINEAR_REGIONS.require(lambda: self._build(observed))

    def _build(self, observed: bool) -> Problem:
        linear, rule = self.linear, self.linear.rule
        if observed:
            matrix = algebra.entries(linear.design)
        else:
            chain = sorted(rule.supports, key=len) if isinstance(rule, GIC) else []
            order = dict.fromkeys([*(m for s in chain for m in s), *range(linear.design.size)])
            matrix, self._meanings = algebra.triangular(linear.design, list(order))
        sigma = linear.sigma.xreplace(self._twins)
        theta = sp.Matrix(self.params).reshape(len(linear.params), self.parts)
        theta *= sp.Matrix([1, sp.I][: self.parts])
        kind = ComplexGaussianVector if self.parts == 2 else GaussianVector
        unit = sigma if rule.uses_sigma and not observed else 1  # as papers write such a rule
        x = kind("x", (matrix * theta / unit).expand(), (sigma / unit) ** 2 * sp.eye(matrix.rows))
        observations: list[Any] = [x]
        # The rule is written in real symbols, so that its algebra is plain.
        split = {} if self.parts == 1 else {entry: real_parts(entry) for entry in x}
        data = unit * x.xreplace({entry: a + sp.I * b for entry, (a, b) in split.items()})
        back = {
            s: f(z) for z, two in split.items() for s, f in zip(two, (sp.re, sp.im), strict=True)
        }
        energy = sp.Add(*map(squared, data))
        if linear.nuisance and (hidden := linear.design.rows - matrix.rows):
            noise = stats.Normal("_residual", 0, sigma / sp.sqrt(self.parts))
            observations.append(Sample(noise, self.parts * hidden))
            energy += observations[-1].sum(noise**2)
        inner = (algebra.adjoint(matrix) * matrix.row_join(data)).expand()

        @cache
        def rss(support: Support) -> sp.Expr:
            ordered = support if observed else [m for m in order if m in support]
            steps = algebra.orthogonalised(inner, ordered, lambda pivot, m: pivot == 0)
            left = energy - sp.Add(*(pivot * squared(row[-1]) for _, pivot, row in steps))
            return left if linear.nuisance else left / sigma**2

        regions = {
            self.real(s): rule.condition(s, list(inner[:, -1]), rss).xreplace(self._twins | back)
            for s in self.supports
        }
        if len(regions) < rule.count() and regions:
            spare = next(s for s in rule.candidates() if s not in self.supports)
            regions[self.real(spare)] = otherwise
        return Problem(
            observations,
            self.params,
            regions or None,
            true_support=self.real(linear.true),
            nuisance=[self._twins[symbol] for symbol in linear.nuisance],
        )

    def real(self, support: Support) -> Support:
        return tuple(self.parts * m + part for m in support for part in range(self.parts))

    def inward(self, expr: Any) -> Any:
        """A user's event or statistic, in this problem's symbols."""
        if isinstance(expr, list | tuple):
            expr = sp.ImmutableMatrix(expr)
        if not isinstance(expr, sp.Basic | sp.MatrixBase):
            return expr
        named = {s.name: twin for s, twin in self._twins.items()}
        for m, parameter in enumerate(self.linear.params):
            real, *imaginary = self.params[self.parts * m : self.parts * (m + 1)]
            named[parameter.name] = real + sp.I * sum(imaginary)
        return expr.xreplace({s: named[s.name] for s in expr.free_symbols if s.name in named})

    def estimator(self, estimator: Any) -> Any:
        if isinstance(estimator, MSL):
            return MSL({key: self.inward(ends) for key, ends in (estimator.within or {}).items()})
        if not isinstance(estimator, Mapping):
            return estimator
        everything = tuple(range(len(self.linear.params)))
        tables = {}
        for support in self.supports or [everything]:
            declared = declared_estimates(estimator, support, self.linear.params)
            parts = (sp.re, sp.im) if self.parts == 2 else (sp.Id,)
            estimates = [part(self.inward(declared[m])) for m in support for part in parts]
            tables[self.real(support)] = dict(zip(self.real(support), estimates, strict=True))
        return tables

    def values(self, points: Points, *declared: Any) -> dict[str, Any]:
        """Those that this problem, or these events and estimators, have a use for."""
        known = {symbol.name for symbol in mentioned(declared).union(self.problem.names.twins)}
        values = dict(zip(map(str, self.params), pairs(points.theta).T, strict=True))
        return values | {name: array for name, array in points.constants.items() if name in known}

    def outward(self, formula: Any, rows: bool = False, columns: bool = False) -> Any:
        """In the user's symbols, with these axes folded from real parts to complex entries."""
        if self.parts == 2 and rows:
            fold = sp.diag(*[sp.Matrix([[1, sp.I]])] * (formula.rows // 2))
            formula = sp.ImmutableMatrix(fold * formula * fold.H if columns else fold * formula)
        parts = {
            s: f(p)
            for p in self.linear.params
            for s, f in zip(real_parts(p), (sp.re, sp.im), strict=True)
        }
        return self.linear.names.outward(formula.xreplace(self._meanings)).xreplace(parts)

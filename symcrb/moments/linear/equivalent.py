"""A linear problem as a general one, which derives its formulas and takes unusual questions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy import stats

from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model import ComplexGaussianVector, GaussianVector, Sample, otherwise
from symcrb.model.constants import value_of
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.column_space import folded, pairs, unpaired
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import squared
from symcrb.model.names import Names
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.linear import algebra
from symcrb.moments.result import KINDS, Estimate, Result

MOST_COLUMNS, MOST_ROWS, MOST_CELLS = 12, 32, 16


def _paired(diagonal: np.ndarray, parts: int) -> np.ndarray:
    return diagonal.reshape(*diagonal.shape[:-1], -1, parts).sum(axis=-1)


_FOLDS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    **dict.fromkeys(["crb", *KINDS], folded),
    **dict.fromkeys(["bias", "bias_gradient"], unpaired),
    **{f"{kind}_diagonal": _paired for kind in KINDS},
}


class Equivalent:
    """The same problem in real parameters, with regions for the given supports.

    If `observed`, it is in x itself, as an event or an estimator that mentions x needs. Otherwise
    it is in the coordinates of x in the span of the columns, whatever the number of rows.
    """

    def __init__(self, model: LinearModel, supports: Sequence[Support], observed: bool) -> None:
        design = model.design
        if design.size > MOST_COLUMNS:
            raise NoFormulaError(f"formulas are derived for at most {MOST_COLUMNS} columns")
        if observed and design.rows > MOST_ROWS:
            raise NoFormulaError(f"formulas in x are derived for at most {MOST_ROWS} rows")
        self.linear, self.parts, self.supports = model, design.parts, supports
        self._meanings: dict[sp.Symbol, sp.Expr] = {}
        self._twins = dict(model.names.twins)
        self.params = [s for p in model.params for s in (real_parts(p) if self.parts == 2 else [p])]
        self.source = TimeLimit.LINEAR_REGIONS.require(lambda: self._build(observed))

    def _build(self, observed: bool) -> DeclaredSource:
        linear, rule = self.linear, self.linear.rule
        if observed:
            matrix = algebra.entries(linear.design)
        else:
            chain = []
            with suppress(NoFormulaError):  # nested candidates then add one coordinate each
                chain = sorted(rule.criterion().supports, key=len)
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
        return DeclaredSource(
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
        if expr is None:
            return None
        named = {s.name: twin for s, twin in self._twins.items()}
        for m, parameter in enumerate(self.linear.params):
            real, *imaginary = self.params[self.parts * m : self.parts * (m + 1)]
            named[parameter.name] = real + sp.I * sum(imaginary)
        return expr.xreplace({s: named[s.name] for s in expr.free_symbols if s.name in named})

    def estimator(self, estimator: Estimator | None) -> Estimator | None:
        supports = self.supports or [tuple(range(len(self.linear.params)))]
        return estimator and estimator.translated(
            self.linear.params, supports, self.parts, self.inward
        )

    def query(self, query: CellQuery) -> CellQuery:
        event, statistic = self.inward(query.event), self.inward(query.statistic)
        return CellQuery(
            self.real(query.support), event, self.estimator(query.estimator), statistic
        )

    def bound(self, bound: Bound) -> Bound:
        supports = bound.supports and tuple(map(self.real, bound.supports))
        cell, estimator = bound.cell and self.query(bound.cell), self.estimator(bound.estimator)
        bound = replace(
            bound.rewritten(self.inward), estimator=estimator, supports=supports, cell=cell
        )
        priors, averaged = (
            tuple((p, prior.xreplace(self._twins)) for p, prior in pairs)
            for pairs in (bound.priors, bound.averaged)
        )
        return replace(bound, priors=priors, averaged=averaged)

    def values(
        self, points: Points, names: Names, random: Collection[str] = ()
    ) -> dict[str, np.ndarray]:
        """Those that it has a use for. Some of its symbols stand for products of the columns."""
        values = dict(zip(map(str, self.params), pairs(points.theta).T, strict=True))
        for symbol in names.twins:
            if symbol in self._meanings:
                values[symbol.name] = value_of(self.outward(symbol), points.constants)
            elif symbol.name in points.constants:
                values[symbol.name] = points.constants[symbol.name]
        return {
            name: np.broadcast_to(array, len(points)).reshape(points.shape)
            for name, array in values.items()
            if name not in random
        }

    def result(self, result: Result, diagonal_only: bool = False) -> Result:
        """With pairs of real parts folded into complex entries."""

        def fold(name: str, field: Estimate) -> Estimate:
            if name not in _FOLDS:
                return field
            if diagonal_only and name in KINDS:
                return Estimate(*(_paired(part[..., 0], self.parts)[..., None] for part in field))
            value, error = (_FOLDS[name](part, self.parts) for part in field)
            return Estimate(value, 2 * np.abs(error))

        return result if self.parts == 1 else result.mapped(fold)

    def outward(self, formula: Any, axes: int = 0) -> Any:
        """In the user's symbols, with so many axes folded from real parts to complex entries."""
        if self.parts == 2 and axes:
            fold = sp.diag(*[sp.Matrix([[1, sp.I]])] * (formula.rows // 2))
            formula = sp.ImmutableMatrix(fold * formula * fold.H if axes == 2 else fold * formula)
        parts = {
            s: f(p)
            for p in self.linear.params
            for s, f in zip(real_parts(p), (sp.re, sp.im), strict=True)
        }
        return self.linear.names.outward(formula.xreplace(self._meanings)).xreplace(parts)

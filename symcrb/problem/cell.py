"""A cell: the observations, given one event."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.bounds.barankin import BarankinBound
from symcrb.bounds.risk import Risk
from symcrb.bounds.selective import BiasedBound, UnbiasedBound
from symcrb.errors import ModelError, MovingRegionError
from symcrb.estimators import EstimatorLike, optional_estimator, read_estimator
from symcrb.model.names import Given, as_statistic
from symcrb.model.selection import label
from symcrb.moments.bound import Bound
from symcrb.moments.declared import quantities
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.request import Method, Options
from symcrb.moments.result import Result
from symcrb.moments.source import Source
from symcrb.problem.arguments import Arguments, Constraints, Target, TestPoints
from symcrb.problem.display import explained, notebook
from symcrb.problem.error_matrix import ErrorMatrix

Statistic: TypeAlias = sp.Basic | sp.MatrixBase | list[sp.Expr] | float


class Cell:
    """The formulas are derived on first use, and kept.

    The unknowns are the true parameters, then the nuisance ones. For a complex design they run
    (re, im) for each true parameter: `fim` is real over those, `bias` and `bias_gradient` are
    complex, and `crb` is `E[e e^H]`.
    """

    def __init__(self, source: Source, query: CellQuery) -> None:
        self.source, self.support, self._query = source, query.support, query
        self.names = source.cell_names(self._query)

    @cached_property
    def condition(self) -> Boolean:
        """The event, in plain symbols."""
        return self.formula(quantities.CONDITION)

    @cached_property
    def probability(self) -> sp.Expr:
        return self.formula(quantities.PROBABILITY)

    @cached_property
    def log_probability(self) -> sp.Expr:
        return self.formula(quantities.LOG_PROBABILITY)

    @cached_property
    def density(self) -> sp.Expr:
        """The conditional density, which is zero outside the event."""
        return self.formula(quantities.DENSITY)

    @cached_property
    def score(self) -> sp.ImmutableMatrix:
        """The conditional score, over the unknowns."""
        return self.formula(quantities.SCORE)

    @cached_property
    def fim(self) -> sp.ImmutableMatrix:
        """The selective Fisher information, over the unknowns."""
        return self.formula(quantities.FIM)

    @cached_property
    def crb(self) -> sp.ImmutableMatrix:
        """The conditional CRB on the true parameters, with the nuisance ones eliminated."""
        return self.formula(quantities.CRB)

    def expect(self, g: Statistic) -> sp.Expr | sp.ImmutableMatrix:
        """The conditional expectation of an expression, or a matrix, in the observations."""
        return self.formula(quantities.EXPECTATION, None, as_statistic(g))

    def bias(self, estimator: EstimatorLike) -> sp.ImmutableMatrix:
        """The selective bias: a column of M entries, zero outside the support."""
        return self.formula(quantities.BIAS, read_estimator(estimator))

    def bias_gradient(self, estimator: EstimatorLike) -> sp.ImmutableMatrix:
        """M rows, and a column for each unknown."""
        return self.formula(quantities.BIAS_GRADIENT, read_estimator(estimator))

    def bound(
        self,
        estimator: EstimatorLike | None = None,
        *,
        target: Target | None = None,
        constraints: Constraints = (),
    ) -> ErrorMatrix:
        """This cell's term of the selective CRB, not weighted by its probability.

        With a `target`, it is the bound on that function of the unknowns, or on a list of them.
        """
        if estimator is not None and target is not None:
            raise ModelError(
                "a bound on a target is for unbiased estimators: leave the estimator out"
            )
        read, kind = Arguments(self.source), UnbiasedBound if estimator is None else BiasedBound
        aim = {"target": read.target(target), "constraints": read.constraints(constraints)}
        return self._errors(kind, optional_estimator(estimator), **aim)

    def risk(self, estimator: EstimatorLike) -> ErrorMatrix:
        """The estimator's actual error, given this cell."""
        if estimator is None:
            raise ModelError("a risk needs an estimator")
        return self._errors(Risk, read_estimator(estimator))

    def barankin_bound(self, points: TestPoints) -> ErrorMatrix:
        """This cell's term of `problem.barankin_bound`, not weighted by its probability."""
        return self._errors(BarankinBound, None, points=Arguments(self.source).points(points))

    def _errors(self, kind: type[Bound], estimator: Estimator | None, **more: Any) -> ErrorMatrix:
        return ErrorMatrix(self.source, kind(estimator, (self.support,), self._query, **more))

    def evaluate(
        self,
        values: Given,
        *,
        estimator: EstimatorLike | None = None,
        expect: Statistic | None = None,
        method: Method = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
        max_draws: int | None = None,
    ) -> Result:
        """`.probability`, `.log_probability`, `.fim` and `.crb` at the values, which broadcast.

        `estimator` adds `.bias` and `.bias_gradient`, and `expect` adds `.expectation`.
        """
        query = replace(
            self._query,
            estimator=optional_estimator(estimator),
            statistic=None if expect is None else as_statistic(expect),
        )
        options = Options(method, rtol, seed, executor, max_draws)
        result = self.source.evaluate_cell(query, values, options)
        result.rows, result.positions = self.source.params, self.source.true
        return result

    def formula(
        self, quantity: quantities.Quantity, estimator: Estimator | None = None, g: Any = None
    ) -> Any:
        query = replace(self._query, estimator=estimator, statistic=g)
        return explained(f"the {quantity.title}", lambda: self.source.cell_formula(query, quantity))

    def _repr_latex_(self) -> str | None:
        def shown() -> dict[str, Any]:
            try:
                return {"pi": self.probability, "J": self.fim}
            except MovingRegionError:
                return {"pi": self.probability}

        return notebook(shown)

    def __repr__(self) -> str:
        event = self._query.event
        chosen_by = self.source.describe(self._query) if event is None else event
        return f"Cell({label(self.support, self.source.params)}: {chosen_by})"

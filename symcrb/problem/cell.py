"""A cell: the observations, given one event."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import MovingRegionError
from symcrb.estimators import EstimatorLike, optional_estimator, read_estimator
from symcrb.model.names import Given, as_statistic
from symcrb.model.selection import label
from symcrb.moments.declared import quantities
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.request import Method, Options
from symcrb.moments.result import Result
from symcrb.moments.source import Source
from symcrb.problem.display import explained, notebook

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
        return self.source.evaluate_cell(
            query, values, Options(method, rtol, seed, executor, max_draws)
        )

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

"""A cell: the observations, given one event."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb import bounds
from symcrb.algebra.matrices import symmetric
from symcrb.algebra.singular import Pinned
from symcrb.algebra.terms import tidy
from symcrb.deadline import kept
from symcrb.errors import ModelError, MovingRegionError, NoFormulaError
from symcrb.model.names import Names, as_sympy
from symcrb.model.selection import Support
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.law import where
from symcrb.moments.quadrature.numbers import Estimate, Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import Field, Result
from symcrb.problem.derived import Exact, notebook, published, undefined
from symcrb.problem.estimates import Estimates
from symcrb.problem.simulation import sample_cell
from symcrb.problem.sweep import Sweep

if TYPE_CHECKING:
    from symcrb.problem.problem import Problem

_MOST_KEPT = 64  # derivations, counting those for special values


class CellMoments:
    """A cell's formulas in the model's own symbols. They hold where `law.possible` does."""

    def __init__(self, cell: Cell, closed: bool, pinned: Pinned) -> None:
        self.cell, self.model = cell, cell.problem.model
        if cell.event is None:
            raise NoFormulaError("the selection rule is a Python function")
        self.law = Conditioned(self.model.observations, cell.event, closed, pinned)
        law = self.law
        self.probability = law.guarded(where(law.possible, sp.exp(law.log_probability)))
        self.log_probability = law.guarded(where(law.possible, law.log_probability, -sp.oo))
        self.selector = bounds.selector(
            cell.support, self.model.true, len(self.model.params), len(self.model.unknowns)
        )

    def defined(self, formula: Any) -> Any:
        """NaN where the cell is empty, or a proviso fails."""
        if isinstance(formula, sp.MatrixBase):
            return formula.applyfunc(self.defined)
        return where(sp.And(self.law.possible, *self.law.provisos), formula, sp.nan)

    @property
    def fim(self) -> sp.ImmutableMatrix:
        self.cell.require_fixed()
        return self.law.information(self.model.unknowns)

    @cached_property
    def crb(self) -> sp.ImmutableMatrix:
        return bounds.least_spread(sp.eye(len(self.model.true), len(self.model.unknowns)), self.fim)

    @property
    def missed(self) -> sp.ImmutableMatrix:
        truth = self.model.truth
        return sp.ImmutableMatrix(
            [0 if m in self.cell.support else truth[m] for m in range(len(truth))]
        )

    def _column(self, estimates: Estimates) -> tuple[sp.Expr, ...]:
        special = estimates.pinned(self.law.pinned)
        column = special.column
        self.law.assume(special.provisos)
        return column

    def bias(self, estimates: Estimates) -> sp.ImmutableMatrix:
        errors = sp.ImmutableMatrix(self._column(estimates)) - self.model.truth + self.missed
        return errors.applyfunc(lambda error: tidy(self.law.mean(error)))

    def mean_gradient(self, estimates: Estimates) -> sp.ImmutableMatrix:
        """The gradient of the estimate's conditional mean: its covariance with the score."""
        self.cell.require_fixed()
        column, score = self._column(estimates), self.model.score
        return sp.ImmutableMatrix(
            len(column), len(score), lambda m, k: self.law.covariance(column[m], score[k])
        )

    def spread(self, estimates: Estimates) -> sp.ImmutableMatrix:
        column = self._column(estimates)
        return symmetric(len(column), lambda i, j: self.law.covariance(column[i], column[j]))


class Cell:
    """The formulas are derived on first use, and kept. `checks` are for an event of its own."""

    def __init__(
        self,
        problem: Problem,
        support: Support,
        event: Boolean | None,
        names: Names,
        checks: Checks | None = None,
    ) -> None:
        self.problem, self.support, self.event, self.names = problem, support, event, names
        self.checks = checks
        self._moments = kept(partial(CellMoments, self), _MOST_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cell, (self.problem, self.support, self.event, self.names, self.checks)

    def moments(self, closed: bool, pinned: Pinned = ()) -> CellMoments:
        return self._moments(closed, pinned)

    @property
    def condition(self) -> Boolean:
        """The event, in plain symbols."""
        if self.event is None:
            raise NoFormulaError("the region has no formula: the rule is a Python function")
        return self.names.outward(self.event)

    @cached_property
    def probability(self) -> sp.Expr:
        return self._formula("the probability", lambda m: m.probability)

    @cached_property
    def log_probability(self) -> sp.Expr:
        return self._formula("the probability", lambda m: m.log_probability)

    @cached_property
    def density(self) -> sp.Expr:
        """The conditional density, which is zero outside the event."""
        density, domain = self.problem.model.density
        return self._formula(
            "the density", lambda m: where(self.event & domain, density / m.probability)
        )

    @cached_property
    def score(self) -> sp.ImmutableMatrix:
        """The conditional score, over the true parameters and then the nuisance ones."""
        self.require_fixed()
        score = sp.ImmutableMatrix(self.problem.model.score).applyfunc(tidy)
        if self.event is sp.true:
            return published("the score", self.names, lambda: score)
        return self._formula("the score", lambda m: m.defined(score - score.applyfunc(m.law.mean)))

    @cached_property
    def fim(self) -> sp.ImmutableMatrix:
        """The selective Fisher information, in the same order as the score."""
        return self._formula("the FIM", lambda m: m.defined(m.fim))

    @cached_property
    def crb(self) -> sp.ImmutableMatrix:
        """The conditional CRB on the true parameters, with the nuisance ones eliminated."""
        return self._formula("the CRB", lambda m: m.defined(m.crb))

    def expect(self, g: Any) -> Any:
        """The conditional expectation of an expression, or a matrix, in the observations."""
        statistic, names = self._statistic(g, self.names)
        return self._formula("the expectation", lambda m: _expectation(m, statistic), names)

    def bias(self, estimator: Any) -> sp.ImmutableMatrix:
        """The selective bias: a column of M entries, zero outside the support."""
        estimates = self.estimates(estimator)
        return self._formula("the bias", lambda m: m.defined(m.bias(estimates)), estimates.names)

    def bias_gradient(self, estimator: Any) -> sp.ImmutableMatrix:
        """M rows, and a column for each true and each nuisance parameter."""
        estimates = self.estimates(estimator)
        return self._formula(
            "the bias gradient", lambda m: _bias_gradient(m, estimates), estimates.names
        )

    def evaluate(
        self,
        values: Mapping[Any, Any],
        *,
        estimator: Any = None,
        expect: Any = None,
        method: str = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        """`.probability`, `.log_probability`, `.fim` and `.crb` at the values, which broadcast.

        `estimator` adds `.bias` and `.bias_gradient`, and `expect` adds `.expectation`.
        """
        estimates = None if estimator is None else self.estimates(estimator)
        names = self.names if estimates is None else estimates.names
        statistic, names = (None, names) if expect is None else self._statistic(expect, names)
        bound = self.problem.bind(values, names)
        if self.checks is not None:
            self.checks.check_values(bound)

        asked: dict[str, Any] = {"estimates": estimates, "statistic": statistic}
        exact, sampled = partial(self._exact, **asked), partial(sample_cell, self, **asked)
        routes = {"formula": exact, "quadrature": exact, "sampling": sampled}
        divisors = self.problem.model.divisors
        return Sweep(routes, divisors, method, rtol, seed, executor).evaluate(bound)

    def _exact(
        self,
        values: Values,
        request: Request,
        pinned: Pinned,
        estimates: Estimates | None,
        statistic: Any,
    ) -> Result:
        def wanted(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
            m, items = self.moments(closed, pinned), {}
            if not self.moves:
                items["fim"] = Wanted(m.defined(m.fim), symmetric=True)
            if estimates is not None:
                items["bias"] = Wanted(m.defined(m.bias(estimates)), strict=False)
                items["bias_gradient"] = Wanted(_bias_gradient(m, estimates), strict=False)
            if statistic is not None:
                items["expectation"] = Wanted(_expectation(m, statistic), strict=False)
            return {
                "probability": Wanted(m.probability, provisos=m.law.provisos),
                "log_probability": Wanted(m.log_probability, strict=False),
            } | items

        def crb(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
            m = self.moments(closed, pinned)
            return {"crb": Wanted(m.defined(m.crb), symmetric=True)}

        exact = Exact(wanted, values, request, pinned)
        occupied = exact.found["log_probability"].value != -np.inf
        exact.pass_on(occupied & undefined(exact.found.values(), np.ndim(occupied)))

        def inverted() -> Estimate:  # with no FIM, this says why
            return exact.more(crb)["crb"]

        fields: dict[str, Field] = {"fim": inverted, **exact.found, "crb": inverted}
        return Result(request.method, fields)

    @property
    def moves(self) -> bool:
        """Whether the event mentions a parameter."""
        model = self.problem.model
        return self.event is not None and self.event.has(*model.unknowns)

    def require_fixed(self) -> None:
        if self.moves:
            raise MovingRegionError(
                f"the event {self.event} moves with a parameter, so it has a probability and "
                "expectations, but no score, FIM or bound"
            )

    def estimates(self, estimator: Any) -> Estimates:
        return Estimates(self.problem.model, estimator, self.support, self.names, self.event)

    def _statistic(self, g: Any, names: Names) -> tuple[Any, Names]:
        model, g = self.problem.model, as_statistic(g)
        names = names.covering([g])
        return model.read(g, names).xreplace(model.null), names

    def _formula(self, what: str, derive: Any, names: Names | None = None) -> Any:
        self.problem.checks.require_normalised()
        return published(what, names or self.names, lambda: derive(self.moments(True)))

    def _repr_latex_(self) -> str | None:
        shown = {"pi": "probability"} if self.moves else {"pi": "probability", "J": "fim"}
        return notebook(lambda: {name: getattr(self, field) for name, field in shown.items()})

    def __repr__(self) -> str:
        return f"Cell({self.problem.label(self.support)}: {self.event})"


def as_statistic(g: Any) -> Any:
    """An expression or a matrix. A condition becomes its indicator."""
    g = (
        sp.ImmutableMatrix(g)
        if isinstance(g, sp.MatrixBase | list | tuple)
        else as_sympy(g, "an expectation's argument")
    )
    if isinstance(g, Boolean) and not g.is_Symbol:
        g = sp.Piecewise((1, g), (0, True))
    if not isinstance(g, sp.Expr):
        raise ModelError(f"an expectation needs an expression or a matrix, not {g!r}")
    return g


def _expectation(m: CellMoments, statistic: Any) -> Any:
    return m.defined(
        statistic.applyfunc(m.law.mean) if statistic.is_Matrix else m.law.mean(statistic)
    )


def _bias_gradient(m: CellMoments, estimates: Estimates) -> sp.ImmutableMatrix:
    return m.defined(m.mean_gradient(estimates) - m.selector)

"""A cell of a declared problem, and its conditional moments in sympy."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import symmetric
from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.algebra.terms import tidy
from symcrb.deadline import kept
from symcrb.errors import MovingRegionError, NoFormulaError
from symcrb.model.names import Names
from symcrb.model.selection import Support
from symcrb.moments.aim import Aim
from symcrb.moments.declared.seen import SeenModel
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.estimates import Estimates, Estimator
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.information import least_spread, selector
from symcrb.moments.formula.law import where
from symcrb.moments.formula.unsolved import is_closed

_MOST_KEPT = 64  # derivations, counting those for special values


class Region:
    """A support and the event that selects it, which is None if the rule is a function.

    What is derived of it is kept. `checks` are for an event that is no part of the rule.
    """

    def __init__(
        self,
        model: SeenModel,
        support: Support,
        event: Boolean | None,
        names: Names,
        checks: Checks | None = None,
    ) -> None:
        self.model, self.support, self.event, self.names = model, support, event, names
        self.checks = checks
        self._moments = kept(partial(RegionMoments, self), _MOST_KEPT)
        self.estimates = lru_cache(_MOST_KEPT)(
            partial(Estimates, model, support=support, names=names, event=event)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.model, self.support, self.event, self.names, self.checks)

    def moments(self, closed: bool = True, pinned: Pinned = ()) -> RegionMoments:
        """With or without closed forms, and with some symbols pinned to values."""
        return self._moments(closed, pinned)

    @property
    def condition(self) -> Boolean:
        if self.event is None:
            raise NoFormulaError(
                "the selection rule is a Python function, or needs a numerical fit"
            )
        return self.event

    @property
    def moves(self) -> bool:
        """Whether the event mentions a parameter."""
        return self.event is not None and self.event.has(*self.model.unknowns, *self.model.own)

    def require_fixed(self) -> None:
        if self.moves:
            raise MovingRegionError(
                f"the event {self.event} moves with a parameter, so it has a probability and "
                "expectations, but no score, FIM or bound"
            )

    def score(self) -> sp.ImmutableMatrix:
        self.require_fixed()
        score = sp.ImmutableMatrix(self.model.score).applyfunc(tidy)
        return (
            score
            if self.event is sp.true
            else self.moments().defined(score - self.moments().mean(score))
        )


class RegionMoments:
    """In the model's own symbols. They hold where `law.possible` does."""

    def __init__(self, region: Region, closed: bool, pinned: Pinned) -> None:
        self.region, self.model, self.support = region, region.model, region.support
        self.closed, self.pinned = closed, pinned
        self.size = len(self.model.params)
        self.selector = selector(self.support, self.model.true, self.size, len(self.model.unknowns))
        self.law = law = Conditioned(
            self.model.inner_first(self.model.observations), region.condition, closed, pinned
        )
        self.probability = law.guarded(where(law.possible, sp.exp(law.log_probability)))
        self.log_probability = law.guarded(where(law.possible, law.log_probability, -sp.oo))

    def defined(self, formula: Any) -> Any:
        """NaN where the cell is empty, or a proviso fails."""
        if isinstance(formula, sp.MatrixBase):
            return formula.applyfunc(self.defined)
        return where(sp.And(self.law.possible, *self.law.provisos), formula, sp.nan)

    @property
    def fim(self) -> sp.ImmutableMatrix:
        self.region.require_fixed()
        if not self.model.is_linked:
            return self.law.information(self.model.unknowns)
        score = self.model.score
        return symmetric(len(score), lambda i, j: self.law.covariance(score[i], score[j]))

    @cached_property
    def score_mean(self) -> list[sp.Expr]:
        """Of the ordinary score."""
        if self.model.is_linked and self.region.event is not sp.true:
            return list(map(self.law.mean, self.model.score))
        return self.law.score_mean(self.model.unknowns)

    @cached_property
    def crb(self) -> sp.ImmutableMatrix:
        return least_spread(sp.eye(len(self.model.true), len(self.model.unknowns)), self.fim)

    @property
    def is_empty(self) -> bool:
        return self.law.possible is sp.false

    def density(self) -> sp.Expr:
        if not self.model.is_whole:
            raise NoFormulaError("part of the data is not seen")
        density, domain = self.model.density
        return where(self.region.condition & domain, density / self.probability)

    def mean(self, statistic: Any) -> Any:
        mean = self.law.mean
        return statistic.applyfunc(mean) if statistic.is_Matrix else mean(statistic)

    def missed(self, positions: Support | None = None) -> sp.ImmutableMatrix:
        """How far from null the parameters are: at these positions, or outside the support."""
        truth = self.model.truth - sp.ImmutableMatrix([*self.model.nulls.values()])
        missed = set(range(self.size)) - set(self.support) if positions is None else positions
        return sp.ImmutableMatrix([truth[m] if m in missed else 0 for m in range(self.size)])

    def _column(self, estimator: Estimator) -> tuple[sp.Expr, ...]:
        special = self.region.estimates(estimator).pinned(self.law.pinned)
        column = special.integrands
        self.law.assume(special.provisos)
        return column

    def bias(self, estimator: Estimator) -> sp.ImmutableMatrix:
        errors = sp.ImmutableMatrix(self._column(estimator)) - self.model.truth
        return sp.ImmutableMatrix(
            [tidy(self.law.mean(errors[m])) if m in self.support else 0 for m in range(self.size)]
        )

    def mean_gradient(self, estimator: Estimator) -> sp.ImmutableMatrix:
        """The gradient of the estimate's conditional mean: its covariance with the score."""
        self.region.require_fixed()
        column, score = self._column(estimator), self.model.score
        return sp.ImmutableMatrix(
            len(column), len(score), lambda m, k: self.law.covariance(column[m], score[k])
        )

    def covariance(self, estimator: Estimator) -> sp.ImmutableMatrix:
        column = self._column(estimator)
        return symmetric(len(column), lambda i, j: self.law.covariance(column[i], column[j]))

    def least_covariance(
        self, estimator: Estimator | None, aim: Aim | None = None
    ) -> sp.ImmutableMatrix:
        self.region.require_fixed()
        gradient = self.selector if estimator is None else self.mean_gradient(estimator)
        gradient = aim.gradient if aim and aim.target else gradient
        if not gradient.todok():
            return gradient * gradient.T
        # Both the FIM and the gradient are zero where the score is constant: in a cell of one
        # count, or on one side of a kink.
        flat = self.model.has_counts or self.fim.has(sp.Piecewise) or not is_closed(self.fim)
        least = aim.least_spread if aim else least_spread
        return least(gradient, self.fim, estimator is not None and flat)

    def ordinary_crb(self) -> sp.ImmutableMatrix:
        model, support = self.model, self.support
        unknowns = (*(model.params[position] for position in support), *model.nuisance)
        law = Conditioned(model.inner_first(model.free), sp.true, self.closed, self.pinned)
        if model.is_linked:
            score = [sp.Add(*(each.score(p) for each in model.free)) for p in unknowns]
            fim = symmetric(len(score), lambda i, j: law.covariance(score[i], score[j]))
        else:
            fim = law.information(unknowns)
        padding = selector(support, support, self.size, len(unknowns))
        return least_spread(padding, pinned_to(fim, tuple(model.null.items())))

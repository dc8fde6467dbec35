"""Each kind of bound, and the risk, as a sum over events."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb import bounds
from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.errors import RegularityError
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.problem.cell import Cell, CellMoments
from symcrb.problem.errormatrix import ErrorMatrix, Shares
from symcrb.problem.estimates import Estimates, supports_named

if TYPE_CHECKING:
    from symcrb.problem.problem import Problem


class SelectiveBound(ErrorMatrix):
    """For every estimator with this one's bias; with none, for the selectively unbiased."""

    def __init__(
        self, problem: Problem, cells: Sequence[Cell], estimator: Any, partial: bool = False
    ) -> None:
        super().__init__(problem, f"{'unbiased' if estimator is None else 'biased'} selective CRB")
        self.cells, self.estimator = cells, estimator
        self.supports = [cell.support for cell in cells] if partial else None
        self.exhaustive = not partial
        if estimator is not None and problem.select_function is not None and not partial:
            cells = list(map(problem.given, supports_named(problem.model, estimator)))
        for cell in cells if estimator is not None else ():
            estimates = Estimates(problem.model, estimator, cell.support, self.names, cell.event)
            self.estimates[cell], self.names = estimates, estimates.names

    def _shares(self, closed: bool, pinned: Pinned) -> Shares:
        for cell in self.cells:
            m, estimates = cell.moments(closed, pinned), self.estimates.get(cell)
            if m.law.possible is not sp.false:
                bias = 0 * m.missed if estimates is None else m.bias(estimates)
                yield m.law, bounds.second_moments(self._spread(m, estimates), bias, m.missed)

    def _spread(self, m: CellMoments, estimates: Estimates | None) -> sp.ImmutableMatrix:
        gradient = m.selector if estimates is None else m.mean_gradient(estimates)
        if not gradient.todok():
            return gradient * gradient.T
        # Both the FIM and the gradient are zero where the score is constant: in a cell of one
        # count, or on one side of a kink.
        flat = m.model.has_counts or m.fim.has(sp.Piecewise) or not is_closed(m.fim)
        return bounds.least_spread(gradient, m.fim, estimates is not None and flat)


class Risk(SelectiveBound):
    """The same sum, with the estimate's own covariance in place of the least possible."""

    kind = "risk"

    def __init__(self, problem: Problem, cells: Sequence[Cell], estimator: Any) -> None:
        super().__init__(problem, cells, estimator)
        self.title = "estimator's risk"

    def _spread(self, m: CellMoments, estimates: Estimates | None) -> sp.ImmutableMatrix:
        assert estimates is not None
        return m.spread(estimates)

    def _diverged(self, diagonal: Estimate, lost: np.ndarray) -> Estimate:
        value, error = diagonal
        return Estimate(np.where(lost, np.inf, value), np.where(lost, 0.0, error))


class OracleBound(SelectiveBound):
    """One cell, which selects the true support."""

    kind = "oracle"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, [Cell(problem, problem.model.true, sp.true, problem.names)], None)
        self.title, self.exhaustive = "oracle CRB", False


class SmsBound(ErrorMatrix):
    """The ordinary CRB of each candidate that holds the true support, times its probability."""

    kind = "sms"
    exhaustive = False

    def __init__(self, problem: Problem, cells: Sequence[Cell]) -> None:
        super().__init__(problem, "SMS bound")
        self.cells = [cell for cell in cells if set(problem.model.true) <= set(cell.support)]

    def _shares(self, closed: bool, pinned: Pinned) -> Shares:
        model = self.problem.model
        for cell in self.cells:
            unknowns = (*(model.params[position] for position in cell.support), *model.nuisance)
            fim = Conditioned(model.free, sp.true, closed, pinned).information(unknowns)
            padding = bounds.selector(cell.support, cell.support, len(model.params), len(unknowns))
            crb = bounds.least_spread(padding, pinned_to(fim, tuple(model.null.items())))
            yield cell.moments(closed, pinned).law, (crb, crb)

    def _with_divergence(self, diagonal: Estimate) -> Estimate:
        if np.isinf(diagonal.value).any():
            raise RegularityError(
                "the SMS bound does not exist here: a candidate's ordinary FIM is singular"
            )
        return super()._with_divergence(diagonal)


class InclusionBound(ErrorMatrix):
    """For each true parameter, conditions on the one event that it is selected."""

    diagonal_only = True
    kind = "inclusion"
    exhaustive = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, "inclusion bound")
        self.events = {}
        for position in problem.model.true:
            event = sp.Or(*(r for support, r in problem.regions.items() if position in support))
            event = sp.simplify_logic(event, deep=False)
            self.events[position] = [
                Cell(problem, (position,), e, self.names) for e in (event, ~event)
            ]

    def _shares(self, closed: bool, pinned: Pinned) -> Shares:
        truth = self.problem.model.truth
        for position, cells in self.events.items():
            selected, dropped = (cell.moments(closed, pinned) for cell in cells)
            unit = sp.ImmutableMatrix.eye(len(truth))[:, position]
            if selected.law.possible is not sp.false:
                least = unit * bounds.least_spread(selected.selector[position, :], selected.fim)
                yield selected.law, (least, least)
            yield dropped.law, (0 * unit, truth[position] ** 2 * unit)

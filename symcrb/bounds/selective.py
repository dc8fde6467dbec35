"""The selective Cramér-Rao bound."""

from __future__ import annotations

from collections.abc import Iterator

from symcrb.errors import NoFormulaError
from symcrb.model.linear.points import Points
from symcrb.moments.bound import Bound, Cells, Term
from symcrb.moments.linear.orthogonal_threshold import ThresholdedEntries
from symcrb.moments.request import Request
from symcrb.moments.result import Fields
from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.simulator import Layout


class UnbiasedBound(Bound):
    title, audience = "unbiased selective CRB", "for selectively unbiased estimators"
    name, part = "unbiased", "bound"
    uses_every_cell = is_entrywise = True

    def terms(self, cells: Cells) -> Iterator[Term]:
        for cell in (cell for cell in cells if not cell.is_empty):
            bias = None if self.estimator is None else cell.bias(self.estimator)
            yield Term(cell, cells.least_covariance(cell, self.estimator), bias)

    def question(self, layout: Layout) -> ErrorQuestion:
        layout.require_means()
        return BoundQuestion(layout, False, self.estimator is not None, self.supports)

    def linear_shortcut(self, points: Points, request: Request) -> Fields:
        if self.is_aimed:
            raise NoFormulaError("a target or a constraint ties the entries together")
        entries = ThresholdedEntries(points, request, self.estimator)
        return entries.summed(entries.least_variance(), self.supports, self.cell is None)


class BiasedBound(UnbiasedBound):
    title, audience = "biased selective CRB", "for estimators with this bias"
    name, part = "biased", "biased_bound"

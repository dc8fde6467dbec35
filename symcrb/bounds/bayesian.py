"""Van Trees' inequality in each cell, under the joint law of the observations and the unknowns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from symcrb.bounds.selective import UnbiasedBound
from symcrb.moments.bound import Bound, Term
from symcrb.moments.formula.information import least_spread
from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.joint import JointQuestion
from symcrb.moments.sampling.simulator import Layout


class BayesianBound(Bound):
    title, audience = "Bayesian bound", "for every estimator, on average over the priors"
    name = part = "bayesian"
    diagonal_only = is_entrywise = True
    divergence = (
        "the information is infinite. A prior may have a cusp or a zero, or reach values at which "
        "the FIM has no mean"
    )

    def terms(self, cells: Any) -> Iterator[Term]:
        for cell in (cells.joint(cell) for cell in cells if not cell.is_empty):
            selector = cell.selector
            least = least_spread(selector, cell.fim) if selector.todok() else selector * selector.T
            yield Term(cell, least)

    def question(self, layout: Layout) -> ErrorQuestion:
        return BayesianQuestion(layout)

    @property
    def plain(self) -> Bound:
        """With no prior, as one entry of a linear model may have, it is the selective CRB."""
        return self if self.priors else UnbiasedBound()


class HybridBound(BayesianBound):
    """Some unknowns have no prior."""

    title = "hybrid bound"
    audience = "for estimators whose mean error in a cell ignores the unknowns with no prior"


class BayesianQuestion(JointQuestion, BoundQuestion):
    """The scores include the priors'."""

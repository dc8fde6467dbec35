"""Van Trees' inequality in each cell, under the joint law of the observations and the unknowns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from symcrb.bounds.selective import UnbiasedBound
from symcrb.moments.bound import Bound, Term
from symcrb.moments.formula.information import least_spread
from symcrb.moments.result import Estimate
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.question import SPREAD, Answer, Evidence, Fields, Question, relative
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tally import Tally, squares


class BayesianBound(Bound):
    title, audience = "Bayesian bound", "for every estimator, on average over the priors"
    name = part = "bayesian"
    diagonal_only = is_entrywise = True

    def terms(self, cells: Any) -> Iterator[Term]:
        for cell in (cells.joint(cell) for cell in cells if not cell.is_empty):
            selector = cell.selector
            least = least_spread(selector, cell.fim) if selector.todok() else selector * selector.T
            yield Term(cell, least)

    def question(self, layout: Layout) -> ErrorQuestion:
        return BayesianQuestion(layout, selected=UnbiasedBound().question(layout))

    @property
    def plain(self) -> Bound:
        """With no prior, as one entry of a linear model may have, it is the selective CRB."""
        return self if self.priors else UnbiasedBound()


class HybridBound(BayesianBound):
    """Some unknowns have no prior."""

    title = "hybrid bound"
    audience = "for estimators whose mean error in a cell ignores the unknowns with no prior"


@dataclass(frozen=True)
class BayesianQuestion(ErrorQuestion):
    """The scores include the priors', and the statistics are the true coordinates, less null."""

    selected: Question = None  # type: ignore[assignment]  # the selective CRB's, with none missed

    @property
    def counted(self) -> tuple[int, ...]:
        return self.layout.true

    @property
    def width(self) -> int:
        return self.selected.width + len(self.rows)

    def taught(self, strangers: np.ndarray) -> Self:
        return replace(self, selected=self.selected.taught(strangers))

    def tally(self, draws: Draws) -> Tally:
        tally = self.selected.tally(draws._replace(statistics=None))
        missed = np.where(self.chosen(draws), 0.0, draws.statistics)  # type: ignore[arg-type]
        tally.sums["left out"] = squares(missed, draws.weights, False)
        return tally

    def answer(self, evidence: Evidence) -> Answer:
        answer, missed = (
            self.selected.answer(evidence),
            self.fields({"mse": evidence.means("left out")}),
        )

        def charged(fields: Fields) -> Fields:
            return fields | {
                name: Estimate(fields[name].value + value, np.hypot(fields[name].error, error))
                for name, (value, error) in missed.items()
            }

        answer.fields, answer.plug_in = charged(answer.fields), charged(answer.plug_in)
        value, error = answer.fields["mse_diagonal"].value, missed["mse_diagonal"].error
        answer.shortfall = max(answer.shortfall, relative(SPREAD * error, value))
        return answer

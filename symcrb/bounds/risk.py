"""An estimator's actual error."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symcrb.model.linear.points import Points
from symcrb.moments.bound import Bound, Cells, Term
from symcrb.moments.linear.orthogonal_threshold import ThresholdedEntries
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Fields
from symcrb.moments.sampling.errors import HEAVY_TAILS, ErrorQuestion
from symcrb.moments.sampling.joint import JointQuestion
from symcrb.moments.sampling.question import Answer, Evidence
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally, squares


class Risk(Bound):
    """The selective bound's sum, with the estimate's own covariance in place of the least."""

    title, audience = "estimator's risk", ""
    name = part = "risk"
    is_risk = uses_every_cell = is_entrywise = True

    def terms(self, cells: Cells) -> Iterator[Term]:
        assert self.estimator is not None
        for cell in (cell for cell in cells if not cell.is_empty):
            bias = cell.bias(self.estimator)
            yield Term(cell, cell.covariance(self.estimator), bias)

    def question(self, layout: Layout) -> ErrorQuestion:
        kind = AverageRiskQuestion if self.averaged else RiskQuestion
        return kind(layout, selects=self.supports != ((),))

    def linear_shortcut(self, points: Points, request: Request) -> Fields:
        entries = ThresholdedEntries(points, request, self.estimator)
        return entries.summed(entries.variance, self.supports, self.cell is None)

    def with_divergence(self, diagonal: Estimate) -> Estimate:
        lost = np.isnan(diagonal.value)
        return Estimate(np.where(lost, np.inf, diagonal.value), np.where(lost, 0.0, diagonal.error))


@dataclass(frozen=True)
class RiskQuestion(ErrorQuestion):
    selects: bool = True  # whether any parameter can be selected

    @property
    def width(self) -> int:
        return 2 * len(self.rows)

    def tally(self, draws: Draws) -> Tally:
        assert draws.errors is not None
        sums = {
            "msse": squares(draws.errors, draws.weights, self.full),
            "mse": squares(draws.errors - self.missed(draws), draws.weights, self.full),
        }
        return Tally(sums, Tails.of(draws.errors, draws.weights))

    def answer(self, evidence: Evidence) -> Answer:
        assert evidence.tails is not None
        infinite = np.isin(self.rows // self.layout.parts, self.layout.meanless)
        unseen = evidence.tails.unseen(2, evidence.draws, self.layout.has_moments)
        outliers = self.layout.outliers
        if outliers:
            unseen[np.any([part.bounded for part in outliers], axis=0)] = 0
            unseen += np.max([part.unseen(evidence.draws) for part in outliers], axis=0)
        unseen[infinite] = 0
        fields = self.fields({kind: evidence.means(kind) for kind in KINDS})
        fields = self.amended(fields, infinite=infinite, doubt=unseen)
        answer = self.judged(
            fields,
            evidence.draws,
            upper=fields,
            selects=self.selects,
            may_miss=self.layout.may_miss,
        )
        if np.isinf(unseen).any():
            answer.obstacle = HEAVY_TAILS
        return answer


class AverageRiskQuestion(JointQuestion, RiskQuestion):
    def tally(self, draws: Draws) -> Tally:
        """A prior with heavy tails gives them to what is missed."""
        assert draws.errors is not None
        tally = super().tally(draws)
        tally.tails = Tails.of(draws.errors - self.missed(draws), draws.weights)
        return tally

"""An estimator's actual error: a plain average."""

from dataclasses import dataclass

import numpy as np

from symcrb.moments.sampling.errors import HEAVY_TAILS, KINDS, ErrorQuestion
from symcrb.moments.sampling.question import Answer, Evidence
from symcrb.moments.sampling.simulator import Draws
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally, squares


@dataclass(frozen=True)
class RiskQuestion(ErrorQuestion):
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
        unseen, outliers = evidence.tails.unseen(2, evidence.draws), self.layout.outliers
        if outliers:
            unseen[np.any([part.bounded for part in outliers], axis=0)] = 0
            unseen += np.max([part.unseen(evidence.draws) for part in outliers], axis=0)
        unseen[infinite] = 0
        fields = self.fields({kind: evidence.means(kind) for kind in KINDS})
        fields = self.amended(fields, infinite=infinite, doubt=unseen)
        answer = self.judged(
            fields, evidence.draws, upper=fields, selects=True, may_miss=self.layout.may_miss
        )
        if np.isinf(unseen).any():
            answer.obstacle = HEAVY_TAILS
        return answer

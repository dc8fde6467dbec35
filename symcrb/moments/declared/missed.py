"""The part of an average MSE that comes of true parameters being left out.

At a high SNR that happens only in slivers of the priors' range, and costs a great deal. Values at
a few thousand draws would pass them by. Draws with one observation each are cheap enough to find
them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound, Cells, Term
from symcrb.moments.sampling.errors import HEAVY_TAILS, ErrorQuestion
from symcrb.moments.sampling.joint import JointQuestion
from symcrb.moments.sampling.question import Answer, Evidence
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally, squares


@dataclass(frozen=True)
class MissedPart(Bound):
    """Added to the MSSE's diagonal, which is known, so that its tolerance is that of the sum."""

    msse: tuple[float, ...] = ()
    counted: tuple[Support, ...] | None = None  # the cells that are summed, if not all

    title, audience = "missed part", ""
    name = part = "missed"
    is_risk = diagonal_only = True
    counts_misses = False  # it has no others to look for

    def terms(self, cells: Cells) -> Iterator[Term]:
        raise NoFormulaError(f"the {self.title} is only sampled")

    def question(self, layout: Layout) -> ErrorQuestion:
        return _MissedQuestion(layout, msse=self.msse, supports=self.counted)


@dataclass(frozen=True)
class _MissedQuestion(JointQuestion):
    msse: tuple[float, ...] = ()
    supports: tuple[Support, ...] | None = None

    @property
    def width(self) -> int:
        return len(self.rows)

    def tally(self, draws: Draws) -> Tally:
        missed = self.missed(draws)
        if self.supports is not None:
            masks = map(self.layout.mask, self.supports)
            missed *= np.any([(draws.selected == mask).all(axis=1) for mask in masks], 0)[:, None]
        sums = {"missed": squares(missed, draws.weights, False)}
        return Tally(sums, Tails.of(missed, draws.weights))

    def answer(self, evidence: Evidence) -> Answer:
        assert evidence.tails is not None
        missed, parts = evidence.means("missed"), self.layout.parts
        msse = np.broadcast_to(np.repeat(self.msse, parts) / parts, missed.shape)
        unseen = evidence.tails.unseen(2, evidence.draws)
        fields = self.amended(self.fields({"msse": msse, "mse": msse + missed}), doubt=unseen)
        answer = self.judged(
            fields, evidence.draws, upper=fields, selects=False, may_miss=self.layout.may_miss
        )
        if np.isinf(unseen).any():
            answer.obstacle = HEAVY_TAILS
        return answer

"""The bound of Sando, Mitra and Stoica, for nested candidates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from symcrb.errors import ModelError, RegularityError
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound, Cells, Term
from symcrb.moments.result import KINDS, Estimate
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.inverse import solve
from symcrb.moments.sampling.question import Answer, Evidence, pseudo_folds
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tally import Tally, products


class SmsBound(Bound):
    """The ordinary CRB of each candidate that holds the true support, times its probability."""

    title, audience = "SMS bound", "for estimators unbiased in each model; ignores underfitting"
    name = part = "sms"
    scores_nulls, counts_misses = True, False

    def terms(self, cells: Cells) -> Iterator[Term]:
        return (Term(c, c.ordinary_crb()) for c in cells if set(cells.true) <= set(c.support))

    def question(self, layout: Layout) -> ErrorQuestion:
        return SmsQuestion(layout)

    def require_candidates(
        self, candidates: Iterable[Support], size: int, label: Callable[[Support], str]
    ) -> None:
        # A chain has at most M + 1 members, so a rule with more shows a clash among the first.
        for smaller, larger in pairwise(sorted(islice(candidates, size + 2), key=len)):
            if not set(smaller) < set(larger):
                raise ModelError(
                    f"the SMS bound needs nested candidates, but neither of {label(smaller)} and "
                    f"{label(larger)} contains the other. Use bound() instead"
                )

    def with_divergence(self, diagonal: Estimate) -> Estimate:
        if np.isinf(diagonal.value).any():
            raise RegularityError(
                "the SMS bound does not exist here: a candidate's ordinary FIM is singular"
            )
        return super().with_divergence(diagonal)


@dataclass(frozen=True)
class SmsQuestion(ErrorQuestion):
    """Nested candidates differ in size, so the draws are counted by the size that they select."""

    @property
    def width(self) -> int:
        return 2 * self.layout.unknowns

    def tally(self, draws: Draws) -> Tally:
        sizes = draws.selected.sum(axis=1)[:, None] == np.arange(self.layout.size + 1)
        sums = {
            "sizes": draws.weights @ sizes,
            "members": products(sizes, draws.selected, draws.weights),
            "fim": products(draws.scores, draws.scores, draws.weights),
        }
        return Tally(sums)

    def answer(self, evidence: Evidence) -> Answer:
        masks = self._candidates(evidence.sums)

        def bound(sums: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            total = np.zeros((len(self.rows),) * 2)
            for mask in masks:
                total += sums["sizes"][mask.sum()] * self._crb(mask, sums["fim"])
            return {"bound": total}

        folds = pseudo_folds(bound, evidence.sums)["bound"]
        fields = self.fields(
            dict.fromkeys(KINDS, folds if self.full else np.einsum("fii->fi", folds))
        )
        answer = self.judged(fields, evidence.draws, upper=fields, selects=True, may_miss=False)
        answer.plug_in = fields
        return answer

    def _candidates(self, sums: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Those seen that hold the true support."""
        seen = np.flatnonzero(sums["sizes"].sum(axis=0))
        masks = sums["members"].sum(axis=0)[seen] > 0
        if (masks.sum(axis=1) != seen).any() or (masks[:-1] & ~masks[1:]).any():
            raise ModelError(
                "the SMS bound needs nested candidates, but the rule selected two supports of "
                "which neither contains the other. Use bound() instead"
            )
        return [mask for mask in masks if mask[list(self.layout.true)].all()]

    def _crb(self, mask: np.ndarray, fim: np.ndarray) -> np.ndarray:
        inside = np.flatnonzero(mask[self.rows // self.layout.parts])
        kept = np.r_[inside, len(self.rows) : len(fim)]
        padding, block = np.eye(len(self.rows), len(fim))[:, kept], fim[np.ix_(kept, kept)]
        solved = solve(padding, block, np.diag(block))
        if (solved.singular | solved.blurred).any():
            raise RegularityError(
                "the SMS bound does not exist here: a candidate's ordinary FIM is singular, or too "
                "close to it for sampling to invert"
            )
        return solved.slopes @ padding.T

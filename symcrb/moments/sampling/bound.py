"""The selective CRB and its relatives, estimated from below."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from symcrb.model.selection import Support
from symcrb.moments.sampling.buckets import Buckets
from symcrb.moments.sampling.cell_index import CellIndex, keys_of
from symcrb.moments.sampling.errors import HEAVY_TAILS, ErrorQuestion
from symcrb.moments.sampling.mask_regression import MaskRegression
from symcrb.moments.sampling.projection import Packing
from symcrb.moments.sampling.question import Answer, Evidence, Fields
from symcrb.moments.sampling.simulator import Draws
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally, squares

_TABLE_NUMBERS, _MOST_BUCKETS = 1 << 21, 1 << 16  # for one fold
_LEAST_TAIL_POWER = 1.75  # the product of error and score needs a variance, nearly


@dataclass(frozen=True)
class BoundQuestion(ErrorQuestion):
    biased: bool = False
    supports: tuple[Support, ...] | None = None  # the cells to sum, if not all
    cell_index: CellIndex | None = field(default_factory=CellIndex)  # None pools all the draws
    regression: MaskRegression | None = None
    is_scouting: bool = False

    @property
    def sums_every_cell(self) -> bool:
        return self.supports is None

    @property
    def counted(self) -> Support:
        return super().counted if self.biased else self.layout.true

    @cached_property
    def packing(self) -> Packing:
        unknowns, gradient = self.layout.unknowns, self.layout.gradient
        if gradient is None:
            gradient = np.eye(len(self.rows), unknowns)
        return Packing(unknowns, len(self.rows), None if self.biased else gradient)

    @property
    def width(self) -> int:
        return self.packing.width

    def taught(self, strangers: np.ndarray) -> Self:
        if self.cell_index is None:
            return self
        points = len(self.layout.score_scales)
        capacity = np.clip(_TABLE_NUMBERS // (points * (self.width + 1)), 4, _MOST_BUCKETS)
        grouped = len(self.layout.true) < self.layout.size
        return replace(self, cell_index=self.cell_index.extended(strangers, int(capacity), grouped))

    @staticmethod
    def pooled(sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A copy, as it would be with no cell index."""
        return {
            name: total.sum(axis=1, keepdims=True) if name in ("buckets", "noise") else total.copy()
            for name, total in sums.items()
        }

    def tally(self, draws: Draws) -> Tally:
        draws = self._wanted(draws)
        centred = self._centred(draws)
        tally, missed = self._bucket_sums(centred), self.missed(draws)
        if self.is_scouting:
            tally.sums["selected"] = draws.weights[:1] @ draws.selected
        # What the MSE adds to the MSSE is a plain average, since a cell fixes the missed part.
        if draws.errors is None:
            tally.sums["excess"] = squares(missed, draws.weights, self.full)
        else:
            tally.sums["excess"] = squares(draws.errors - missed, draws.weights, self.full)
            tally.sums["excess"] -= (own := squares(draws.errors, draws.weights, self.full))
            if centred is not draws and centred.errors is not None:
                tally.sums["explained"] = own - squares(centred.errors, draws.weights, self.full)
            tally.tails = Tails.of(draws.errors, draws.weights)
        return tally

    def _centred(self, draws: Draws) -> Draws:
        if self.regression is None:
            return draws
        means, unknowns = self.regression.predicted(draws.selected), self.layout.unknowns
        if draws.errors is not None:
            draws = draws._replace(errors=draws.errors - means[:, unknowns:] * self.chosen(draws))
        return draws._replace(scores=draws.scores - means[:, :unknowns])

    def _wanted(self, draws: Draws) -> Draws:
        if self.supports is None:
            return draws
        masks = np.array([self.layout.mask(s) for s in self.supports], bool)
        keep = np.isin(keys_of(draws.selected), keys_of(masks.reshape(-1, self.layout.size)))
        errors = None if draws.errors is None else draws.errors[keep]
        labels = None if draws.labels is None else draws.labels[keep]
        selected, scores = draws.selected[keep], draws.scores[keep]
        return Draws(selected, scores, draws.weights[:, keep], errors, labels=labels)

    def _bucket_sums(self, draws: Draws) -> Tally:
        cells = (
            draws.selected if draws.labels is None else np.hstack([draws.selected, draws.labels])
        )
        index = self.cell_index or CellIndex()
        buckets, strangers = index.place(cells, np.array(self.layout.true, int))
        targets = self.chosen(draws) if draws.errors is None else draws.errors
        packed, size = self.packing.pack(draws.scores, targets), len(index.parents)
        starts = np.arange(len(buckets) + 1, dtype=np.int32)
        members = sparse.csc_array((draws.weights[0], buckets, starts), (size, len(buckets)))
        sums, noise, places = [], [], buckets.astype(np.intp)
        for members.data in draws.weights:
            sums.append(members @ packed)
            noise.append(np.bincount(places, np.square(members.data), size))
        return Tally({"buckets": np.stack(sums), "noise": np.stack(noise)}, None, strangers)

    def buckets(self, evidence: Evidence) -> Buckets:
        size = evidence.sums["noise"].shape[1]  # the index may since have grown
        index = self.cell_index or CellIndex()
        parents, is_cell = np.array(index.parents[:size]), index.is_cell()[:size]
        return Buckets(self.packing, evidence, parents, is_cell, self.full, bool(self.regression))

    def _in_units(self, msse: np.ndarray, evidence: Evidence) -> np.ndarray:
        if not self.biased:
            return msse / evidence.score_scale**2
        return msse + evidence.means("explained") if "explained" in evidence.sums else msse

    def merged_diagonal(self, evidence: Evidence) -> np.ndarray:
        """The low estimate of each row's MSSE."""
        msse = self._in_units(self.buckets(evidence).safe(), evidence).mean(axis=0)
        return np.diag(msse) if self.full else msse

    def answer(self, evidence: Evidence) -> Answer:
        buckets = self.buckets(evidence)
        usual = buckets.plug_in()

        def fields(folds: np.ndarray) -> Fields:
            msse = self._in_units(folds, evidence)
            return self.fields({"msse": msse, "mse": msse + evidence.means("excess")})

        rest = usual.rest if self.biased else usual.rest / evidence.score_scale**2
        blur = np.where(usual.blurred, np.inf, 0.0)
        answer = self.bracketed(
            fields(buckets.safe()),
            fields(usual.folds),
            evidence,
            buckets.infinite_rows(not self.layout.has_thin_cells),
            rest,
            blur,
        )
        answer.covered, answer.wary = usual.covered, usual.wary
        if usual.blurred.any():
            answer.obstacle = "a FIM is too close to singular for sampling to invert"
        elif answer.fields["msse_trace"].value and answer.obstacle != HEAVY_TAILS:
            answer.obstacle = (
                f"the bound may be up to its .plug_in, as the cells with enough draws cover "
                f"{usual.covered:.2%} of the probability"
            )
        return answer

    def bracketed(
        self,
        low: Fields,
        high: Fields,
        evidence: Evidence,
        infinite: np.ndarray,
        rise: np.ndarray,
        doubt: np.ndarray | float,
        may_miss: bool = True,
    ) -> Answer:
        """`rise` is added to the diagonal of `high`, and `doubt` to the errors of `low`."""
        heavy = np.zeros(len(self.rows), bool)
        if evidence.tails is not None and not self.layout.has_moments:
            heavy = np.isinf(evidence.tails.unseen(_LEAST_TAIL_POWER, evidence.draws))
        upper = self.amended(high, infinite=infinite, rise=rise)
        supports = [self.counted, ()] if self.supports is None else self.supports  # the extremes
        may_miss &= self.layout.may_miss and any(set(self.layout.true) - set(s) for s in supports)
        answer = self.judged(
            self.amended(low, infinite=infinite, doubt=np.where(heavy, np.inf, doubt)),
            evidence.draws,
            upper=upper,
            selects=any(set(self.counted) & set(s) for s in supports),
            may_miss=may_miss,
        )
        answer.plug_in = upper
        if heavy.any():
            answer.obstacle = HEAVY_TAILS
        return answer
